"""Whether daily looks with no planned end are safe, in simulation and on real histories."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import (
    percent,
    print_table,
    public_data,
    simulation_error,
)
from finetti.inference.judging.verdict import judge
from finetti.spec.inference import VerdictSpec
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.trials import SimulatedArm, Trials
from finetti.stats.sequential import sequential_tail

WATCHED, LOOKS = 1000, 30


def daily_looks(rng):
    """Counts on a fine grid of values, analysed as `finetti.check` analyses them."""
    scores = np.linspace(-4, 6, 101)
    masses = np.exp(-(scores**2) / 2)
    heavy = Atoms(np.r_[0, np.exp(2 * scores)], np.r_[0.7, 0.3 * masses / masses.sum()])
    for name, population, daily in [
        ("Normal", Atoms(scores, masses), (1000, 1000)),
        ("0.2% conversions", Atoms(np.array([0.0, 1.0]), np.array([0.998, 0.002])), (100, 900)),
        ("70% zeros, lognormal tail", heavy, (500, 500)),
        ("70% zeros, lognormal tail", heavy, (10, 990)),
    ]:
        counts, smallest = [0.0, 0.0], []
        for look in range(1, LOOKS + 1):
            days = [SimulatedArm.sampled(population, n, WATCHED, rng).counts for n in daily]
            counts = [so_far + day for so_far, day in zip(counts, days, strict=True)]
            arms = [SimulatedArm.on(population, each) for each in counts]
            exact, gaussian = (Trials(*arms, prior).chance_above() for prior in ("default", None))
            tail = sequential_tail(0.025, *(look * n for n in daily))
            demands = [(exact, tail), (exact, 0.025), (gaussian, tail)]
            smallest.append([np.minimum(p, 1 - p) < needed for p, needed in demands])
        ours, *others = np.any(smallest, axis=0).mean(axis=1)
        yield (
            name,
            f"{daily[0]:,} and {daily[1]:,}",
            percent(ours, most=0.05),
            *map(percent, others),
        )


def asos_histories(rows):
    """For each variant and metric, its effect at every look that has a variance."""
    rows = rows.drop_nulls().drop_nans().sort("time_since_start")
    for _, series in rows.group_by("experiment_id", "variant_id", "metric_id"):
        looks = series.with_row_index("look")
        table = pl.concat(
            looks.select(
                "look", arm=pl.lit(s), n=f"count_{s}", mean=f"mean_{s}", variance=f"variance_{s}"
            )
            for s in "ct"
        )
        yield finetti.compare(table, control="c", time="look", totals="running").timeline


def asos(rows):
    histories = list(asos_histories(rows))

    def verdict(effect, **options):
        decision = judge([effect], VerdictSpec(**options)).decision
        return decision if decision in ("ship", "do not ship") else None

    finals = [verdict(history[-1]) for history in histories]
    yield "Once, at the end", len(histories), sum(map(bool, finals)), 0, 0
    for name, sequential in [("At every look", False), ("At every look, --sequential", True)]:
        firsts = [
            next(filter(None, (verdict(effect, sequential=sequential) for effect in history)), None)
            for history in histories
        ]
        unconfirmed = [h for h, a, b in zip(histories, firsts, finals, strict=True) if a and a != b]
        # Chance alone takes under 1 in 1,000 series this far, so their effects changed over time.
        real = sum(
            any(e.difference and abs(e.difference.mean) > 4.5 * e.difference.sd for e in history)
            for history in unconfirmed
        )
        yield name, len(histories), sum(map(bool, firsts)), len(unconfirmed), real


if __name__ == "__main__":
    random = np.random.default_rng(0)
    print_table(
        f"A/A tests with a verdict at any of {LOOKS} looks ({simulation_error(WATCHED)})",
        ["Simulated data", "Units a day", "--sequential", "Without it", "With --method gaussian"],
        daily_looks(random),
    )
    if (daily_rows := public_data("asos_digital_experiments_dataset.csv")) is not None:
        print_table(
            "Verdicts on the ASOS experiments' cumulative rows, each variant and metric alone",
            [
                *("Judged", "Series", "Reach a verdict", "Not the verdict at the end"),
                "Of those, passed 4.5 standard errors",
            ],
            asos(daily_rows),
        )
