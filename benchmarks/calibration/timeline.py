"""How often ``--daily`` says that an effect fades or grows, in simulated logs of visits.

Users arrive over 10 days and are watched until day 21, so the trend compares their first 7 days
with the next 7. Each has an own rate of visits, whose mean is 0.25 a day. The runs pass through
``compare`` as segments, so they share the phases that are found for a ramp.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import percent, print_table, simulation_error
from finetti.inference.comparing.estimation import estimate_effects
from finetti.inference.comparing.novelty import trend_of
from finetti.sketching.model import Age

RUNS, USERS, ARRIVAL_DAYS, DAYS = 400, 2_000, 10, 21
DATES = np.datetime64("2026-03-01") + np.arange(DAYS)


@dataclass(frozen=True)
class Log:
    """``lift`` and ``base`` are functions of the day of exposure and the days since."""

    name: str
    lift: Callable
    base: Callable = lambda start, age: 1.0
    share: Callable = lambda start: 0.5
    # The shape of the Gamma distribution of users' own rates.
    likeness: float = 2.0
    is_once: bool = False

    def tables(self, rng):
        user = np.arange(RUNS * USERS)
        start = rng.integers(ARRIVAL_DAYS, size=len(user))
        arm = (rng.random(len(user)) < self.share(start)).astype(np.int8)
        rate = 0.25 * rng.gamma(self.likeness, 1 / self.likeness, len(user))
        seen = pl.DataFrame({"user": user, "arm": arm, "run": user // USERS, "date": DATES[start]})
        days = []
        for day, date in enumerate(DATES):
            age = (day - start).clip(0)
            mean = (day >= start) * rate * self.base(start, age) * (1 + arm * self.lift(start, age))
            counts = rng.poisson(mean)
            if self.is_once:
                counts, rate = counts.clip(0, 1), rate * (counts == 0)
            active = np.flatnonzero(counts)
            dates = np.full(len(active), date)
            days.append(pl.DataFrame({"user": active, "date": dates, "visits": counts[active]}))
        return seen, pl.concat(days)

    def changes(self, rng):
        seen, visits = self.tables(rng)
        options = {"unit": "user", "metrics": "visits", "by": "run", "until": str(DATES[-1])}
        experiment = finetti.compare(seen, events=visits, daily=True, **options).experiment
        sketch, spec = experiment.sketch, experiment.spec
        early, late = (
            estimate_effects(sketch.ages[age].metrics[0], ["1"], "0", sketch.segments, spec)
            for age in (Age(0, 7, 14), Age(7, 14, 14))
        )
        return [trend_of(*pair, days=7, claims=1).change for pair in zip(early, late, strict=True)]


def dying(start, age):
    return 0.5 + 2 * 0.7**age


STEADY = [
    Log("No effect, users all alike", lambda start, age: 0.0, likeness=1e6),
    Log("A steady +30%, as activity dies down", lambda start, age: 0.3, dying),
    Log("A steady difference, as activity dies down", lambda s, a: 0.3 / dying(s, a), dying),
    Log("+60% for the first three days' users, and none after", lambda s, a: 0.6 * (s < 3)),
    Log(
        "A ramp from 10% to 50% with a steady +30%, as the base rate drifts",
        lambda start, age: 0.3,
        lambda start, age: 0.5 + (start + age) / 14,
        lambda start: np.where(start < 4, 0.1, 0.5),
    ),
    Log("No effect on a first purchase", lambda s, a: 0.0, lambda s, a: 0.3, is_once=True),
]
CHANGING = [
    Log("+20% for a week, then none", lambda start, age: 0.2 * (age < 7)),
    Log("+30% for a week, then none", lambda start, age: 0.3 * (age < 7)),
    Log("None for a week, then +30%", lambda start, age: 0.3 * (age >= 7)),
]


def rows(rng):
    for log in STEADY + CHANGING:
        changes = log.changes(rng)
        said = np.mean([change is not None for change in changes])
        named = (percent(changes.count(each) / RUNS) for each in ("fading", "growing"))
        yield log.name, percent(said, most=0.05 if log in STEADY else None), *named


if __name__ == "__main__":
    print_table(
        f"Trends in tests of {USERS:,} users ({simulation_error(RUNS, 0.02)})",
        ["Simulated effect", "Said to change", "Fading", "Growing"],
        rows(np.random.default_rng(0)),
    )
