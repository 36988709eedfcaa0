"""Ramps, small blocks and pairs: false alarms, coverage and power, and how well ramps are found.

The runs pass through `finetti.portfolio` as experiments, so each finds its own phases.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import (
    false_alarms,
    percent,
    print_table,
    sides,
    simulation_error,
)
from finetti.stats.phases import phase_starts

RUNS = 800
LIFTED_RUNS = 400
POOLED_RUNS = 100
STEADY_RUNS = 1000
_ROWS_AT_ONCE = 2_000_000
DAYS = 15
TIME, BLOCK = {"time": "day"}, {"strata": "block"}


def conversions(rng, level):
    return 1.0 * (rng.random(level.shape) < 0.1 * level)


def revenue(rng, level):
    return level * (rng.random(level.shape) < 0.3) * rng.lognormal(0, 1, level.shape)


def latency(rng, level):
    return level * rng.lognormal(0, 0.5, level.shape)


def scores(rng, level):
    return 10 * level + rng.normal(size=level.shape)


def ramp(shares, n, rows_each=1):
    """Units that arrive evenly, while the base rate doubles."""

    def design(rng, runs):
        day = np.tile(np.arange(n) * DAYS // n, (runs, 1))
        arm = rng.random(day.shape) < np.array(shares)[day * len(shares) // DAYS]
        level = (1 + day / DAYS) * (rng.lognormal(0, 0.3, day.shape) if rows_each > 1 else 1)
        units = {"arm": arm, "level": level, "day": day, "who": np.arange(n) + 0 * day}
        return {name: column.repeat(rows_each, axis=1) for name, column in units.items()}

    return design


def blocks(count, sizes, spread=0.1):
    """Blocks that take these (arm, control) ``sizes`` in turn, at levels of their own."""
    each = [sizes[at % len(sizes)] for at in range(count)]
    block = np.repeat(np.arange(count), [sum(size) for size in each])
    arm = np.concatenate([np.repeat([True, False], size) for size in each])

    def design(rng, runs):
        level = rng.lognormal(0, spread, (runs, count))[:, block]
        return {"arm": np.tile(arm, (runs, 1)), "level": level, "block": np.tile(block, (runs, 1))}

    return design


@dataclass(frozen=True)
class Scenario:
    name: str
    design: Callable
    outcome: Callable
    lift: float
    options: dict = field(default_factory=dict)
    metric: str = "y"

    def frames(self, runs, rng, lift):
        at_once = _ROWS_AT_ONCE // self.design(rng, 1)["arm"].size
        for start in range(0, runs, at_once):
            columns = self.design(rng, min(at_once, runs - start))
            columns["y"] = self.outcome(rng, columns["level"] * (1 + lift * columns["arm"]))
            columns["orders"] = 1 + rng.poisson(1, columns["y"].shape)
            columns["run"] = np.indices(columns["y"].shape)[0]
            yield pl.DataFrame({name: column.ravel() for name, column in columns.items()})

    def effects(self, frame, *, pooled=False):
        options = {k: v for k, v in self.options.items() if not pooled or k == "unit"}
        found = finetti.portfolio(frame, experiment="run", metrics=self.metric, **options)
        return list(found.effects)


SMALL = [(2, 2), (2, 4), (3, 5), (5, 2), (1, 3)]
STEEP, GENTLE = (0.01, 0.1, 0.5), (0.1, 0.25, 0.5)
SCENARIOS = [
    Scenario("1%, 10%, 50% of 9,000: conversions", ramp(STEEP, 9000), conversions, 0.35, TIME),
    Scenario("1%, 10%, 50% of 9,000: revenue", ramp(STEEP, 9000), revenue, 0.4, TIME),
    Scenario(
        "10%, 25%, 50% of 3,000: a ratio", ramp(GENTLE, 3000), revenue, 0.35, TIME, "y/orders"
    ),
    Scenario("10%, 25%, 50% of 3,000: p90", ramp(GENTLE, 3000), latency, 0.1, TIME, "p90(y)"),
    Scenario(
        "10%, 25%, 50% of 900 with 3 rows each: median",
        ramp(GENTLE, 900, 3),
        latency,
        0.12,
        TIME | {"unit": "who"},
        "median(y)",
    ),
    Scenario("80 blocks of 4 to 8: scores", blocks(80, SMALL), scores, 0.03, BLOCK),
    Scenario("80 blocks of 4 to 8: revenue", blocks(80, SMALL, 0.5), revenue, 1.0, BLOCK),
    Scenario("50 pairs: scores", blocks(50, [(1, 1)]), scores, 0.05, BLOCK),
    Scenario("50 pairs: latency", blocks(50, [(1, 1)], 0.5), latency, 0.3, BLOCK),
    Scenario("50 pairs: median", blocks(50, [(1, 1)], 0.5), latency, 0.4, BLOCK, "median(y)"),
    Scenario("10 pairs: scores", blocks(10, [(1, 1)]), scores, 0.13, BLOCK),
]


def analysed(scenario, runs, rng, lift):
    """Each run's stratified effect, and those of the first frame with the strata ignored."""
    effects, pooled = [], []
    for frame in scenario.frames(runs, rng, lift):
        effects += scenario.effects(frame)
        pooled = pooled or scenario.effects(frame.filter(pl.col("run") < POOLED_RUNS), pooled=True)
    return effects, pooled


def error_rows(rng):
    for scenario in SCENARIOS:
        alike, alike_pooled = analysed(scenario, RUNS, rng, 0.0)
        lifted, lifted_pooled = analysed(scenario, LIFTED_RUNS, rng, scenario.lift)
        covers = [e.lift is None or e.lift.lower <= scenario.lift <= e.lift.upper for e in lifted]
        yield (
            scenario.name,
            *false_alarms(sides(alike)),
            percent(np.mean(sides(alike_pooled) != 0)),
            f"{scenario.lift:+.0%}",
            percent(np.mean(covers), least=0.93),
            percent(np.mean(sides(lifted) > 0)),
            "" if "time" in scenario.options else percent(np.mean(sides(lifted_pooled) > 0)),
        )


def narrowing_rows(rng):
    """The blocks' levels vary as much as the units do within them."""
    for name, count, size in ("20 blocks of 200", 20, 100), ("500 pairs", 500, 1):
        scenario = Scenario(name, blocks(count, [(size, size)]), scores, 0.0, BLOCK)
        widths = [
            np.mean([e.difference.upper - e.difference.lower for e in effects])
            for effects in analysed(scenario, 50, rng, 0.0)
        ]
        yield name, percent(1 - widths[0] / widths[1], least=0.26, most=0.32)


def cut_share(rng, units, shares, runs):
    """How often slots of about so many ``units``, with these (slots, arms) shares, are cut."""
    counts = rng.multinomial(rng.poisson(units, (runs, len(shares))), shares)
    return np.mean([len(phase_starts(each)) > 1 for each in counts])


def finding_rows(rng):
    for name, slots, units, split in (
        ("3 days, 50/50", 3, 1000, (0.5, 0.5)),
        ("30 days, 50/50", 30, 1000, (0.5, 0.5)),
        ("30 days, 99/1", 30, 200, (0.99, 0.01)),
        ("30 days, 4 arms", 30, 20, (0.25,) * 4),
        ("7 days by the hour, 50/50", 168, 3, (0.5, 0.5)),
        ("18 days by the hour, 90/10", 432, 100, (0.9, 0.1)),
    ):
        steady = np.tile(split, (slots, 1))
        changed = steady.copy()
        changed[slots // 2 :, -1] *= 2
        changed /= changed.sum(axis=1, keepdims=True)
        false, true = (
            cut_share(rng, units, steady, STEADY_RUNS),
            cut_share(rng, units, changed, 200),
        )
        yield name, f"{slots * units:,}", percent(false, most=0.01), percent(true)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    print_table(
        f"Ramps under drift, blocks and pairs (A/A: {simulation_error(RUNS)}; lifted: "
        f"{LIFTED_RUNS} runs; pooled: {POOLED_RUNS})",
        [
            *("Design", "False alarms", "Worse side", "False alarms if pooled"),
            *("Lift", "Coverage", "Power", "Power if pooled"),
        ],
        error_rows(rng),
    )
    print_table(
        "How much narrower strata that explain half the variance make the interval (29% in theory)",
        ["Design", "Narrower by"],
        narrowing_rows(rng),
    )
    print_table(
        f"Splits taken for a ramp ({simulation_error(STEADY_RUNS, 0.01)})",
        ["Design", "Units", "If steady", "If an arm's odds double halfway"],
        finding_rows(rng),
    )
