"""What the calibration topics share: simulated experiments, rates with limits, and tables."""

import itertools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from scipy import stats

import finetti

FALSE_ALARMS = 0.065
FALSE_ALARMS_A_SIDE = 0.045
_ROWS_AT_ONCE = 4_000_000
_RUNS_AT_ONCE = 500
_PERMUTATIONS = 399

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
    worse = worse_side(signs)
    return percent(np.mean(signs != 0), most=FALSE_ALARMS), percent(worse, most=FALSE_ALARMS_A_SIDE)


def permutation_signs(runs, n, rng):
    """The permutation test of a difference at 2.5% a side: 1, -1 or 0 for each run.

    Each run is a (2, N) array of numerators and denominators, with the arm's ``n`` units first.
    One matrix of relabellings serves all runs, each of which meets it at a random offset.
    """
    signs, labels = [], None
    for batch in itertools.batched(runs, 100):
        size = batch[0].shape[1]
        if labels is None:
            labels = np.zeros((_PERMUTATIONS, size), np.float32)
            for row in labels:
                row[rng.choice(size, n, replace=False, shuffle=False)] = 1
        rolled = np.array([np.roll(run, rng.integers(size), 1) for run in batch], np.float32)
        own, whole = (np.array([run[:, :k].sum(axis=1) for run in batch]) for k in (n, size))
        drawn = (rolled.reshape(-1, size) @ labels.T).reshape(len(batch), 2, -1)
        arm = np.concatenate([own[..., None], drawn], axis=2)
        rest = whole[..., None] - arm
        gaps = arm[:, 0] / arm[:, 1] - rest[:, 0] / rest[:, 1]
        ties = 1e-5 * gaps.std(axis=1, keepdims=True)
        tails = [np.mean(side * (gaps - gaps[:, :1]) >= -ties, axis=1) for side in (1, -1)]
        signs += list(1 * (tails[0] <= 0.025) - (tails[1] <= 0.025))
    return np.array(signs)


def chance_signs(chances):
    """1, -1 or 0 for each posterior chance of a rise, as the 95% interval would call it."""
    return 1 * (np.asarray(chances) > 0.975) - (np.asarray(chances) < 0.025)


def welch_signs(gap, variances, sizes):
    """Welch's test, from each run's difference and the (2, R) variances of the arms' estimates."""
    total = np.maximum(np.sum(variances, axis=0), 1e-150)
    parts = (variances / total) ** 2 / (np.array(sizes)[:, None] - 1)
    return chance_signs(stats.t.cdf(gap / np.sqrt(total), 1 / (parts.sum(axis=0) + 1e-12)))


def worse_side(signs):
    return max(np.mean(signs > 0), np.mean(signs < 0))


def both_rates(signs):
    """The cells of `false_alarms`, for a method that is held to no limit."""
    return percent(np.mean(signs != 0)), percent(worse_side(signs))


class Yardstick:
    """The default's power on uneven splits, beside the permutation test's."""

    def __init__(self):
        self.rows = []

    def cells(self, default, permutation, *, uneven):
        """The two powers as text. On an uneven split the first must be half of the second."""
        self.rows += [(default, permutation)] * uneven
        return percent(default, least=permutation / 2 if uneven else None), percent(permutation)

    def print_mean(self):
        default, permutation = np.mean(self.rows, axis=0)
        print(
            f"\nOver the {len(self.rows)} uneven rows, mean power is {default:.1%}, which is "
            f"{percent(default / permutation, least=0.85)} of the permutation test's."
        )
