"""What the calibration topics share: simulated experiments, rates with limits, and tables."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

import finetti

FALSE_ALARMS = 0.065
FALSE_ALARMS_A_SIDE = 0.045
_ROWS_AT_ONCE = 4_000_000
_RUNS_AT_ONCE = 500

missed = []


def percent(rate, *, most=None, least=None):
    """A rate as text, marked and recorded if it is outside its limits."""
    text = f"{rate:.1%}"
    if (most is not None and rate > most) or (least is not None and rate < least):
        missed.append(text)
        return f"**{text} (missed)**"
    return text


def simulation_error(runs, rate=0.05):
    return f"{runs:,} runs, so a rate of {rate:.0%} is ±{math.sqrt(rate * (1 - rate) / runs):.1%}"


def print_table(title, columns, rows):
    """Print a Markdown table, a row at a time as ``rows`` yields them."""
    print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def public_data(name):
    """A public data file as a frame, or None where FINETTI_TEST_DATA is not set."""
    folder = os.environ.get("FINETTI_TEST_DATA")
    return pl.read_csv(Path(folder) / name, infer_schema_length=None) if folder else None


@dataclass(frozen=True)
class Scenario:
    """A kind of experiment. ``draw(rng, n, lift)`` gives the columns of n units."""

    name: str
    draw: Callable
    n: int
    n_control: int
    metric: str = "x"
    lift: float = 0.0
    options: dict = field(default_factory=dict)

    def frames(self, runs, rng, lift=0.0):
        """Frames that each hold many runs, told apart by the column ``run``."""
        at_once = max(min(_ROWS_AT_ONCE // (self.n + self.n_control), _RUNS_AT_ONCE), 1)
        for start in range(0, runs, at_once):
            parts = [
                self._arm(rng, run, arm, n, lift * arm)
                for run in range(start, min(start + at_once, runs))
                for arm, n in enumerate((self.n_control, self.n))
            ]
            yield pl.DataFrame({k: np.concatenate([p[k] for p in parts]) for k in parts[0]})

    def _arm(self, rng, run, arm, n, lift):
        columns = self.draw(rng, n, lift)
        rows = len(next(iter(columns.values())))
        if "cluster" in columns:
            columns["cluster"] = columns["cluster"] + (2 * run + arm) * 10**6
        return columns | {"run": np.full(rows, run), "arm": np.full(rows, arm)}

    def effects(self, frame, **options):
        """Each run's effect. The runs pass through `finetti.compare` as segments."""
        result = finetti.compare(
            frame, arm="arm", by="run", metrics=[self.metric], **self.options | options
        )
        return [effect for effect in result.effects if effect.segment is not None]


def sides(effects):
    """For each effect, 1 or -1 if its interval lies above or below zero, and otherwise 0."""
    intervals = [effect.difference for effect in effects]
    return np.array([(d.lower > 0) - (d.upper < 0) if d else 0 for d in intervals])


def false_alarms(signs):
    """The two cells for A/A results: the rate overall, and on the worse side."""
    worse = max(np.mean(signs > 0), np.mean(signs < 0))
    return percent(np.mean(signs != 0), most=FALSE_ALARMS), percent(worse, most=FALSE_ALARMS_A_SIDE)
