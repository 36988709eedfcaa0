"""Units as days: the pace of exposure, the wait for a window, and totals that keep growing."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from finetti.inference.experiment import Experiment
from finetti.inference.kinds import kind_of
from finetti.notes import Note
from finetti.sketching.timing import Growth
from finetti.spec.events import DAY_SECONDS
from finetti.spec.inference import VerdictSpec
from finetti.spec.simulation import GoalSpec
from finetti.spec.values import MOST_UNITS
from finetti.stats.arrays import bisected

_GROWING = Note(
    "growth_allowed_for",
    "This total has no window, so it grows while the test runs. The plan takes it to go on growing "
    "as it has so far. The baseline is today's.",
)
_STILL_GROWING = Note(
    "still_growing",
    "This metric has no window, so it changes as units are watched for longer, which the plan "
    "cannot allow for here. For a firm plan, give the metric a --window.",
)


@dataclass(frozen=True, eq=False)
class Calendar:
    """How one metric's experiment runs in time.

    A unit watched for ``a`` days has a total whose mean grows as ``u = a**exponent``. Part of its
    variance is the chance arrival of events, which grows as u, and the rest is the lasting
    difference between units, which grows as u². So the first part fades beside the squared mean.

    Attributes
    ----------
    pace
        The units exposed each day, if that is known.
    wait, is_open
        The seconds after exposure until a unit's windows close, and whether the metric has none.
    variance
        With a ``growth``, that of the pilot's uncapped totals, over their squared mean.
    """

    pace: float | None
    wait: int = 0
    is_open: bool = False
    growth: Growth | None = None
    variance: float = 1.0

    def days(self, units: float) -> int | None:
        """How long until so many units have entered, and the last one's window has closed."""
        if self.pace is None:
            return None
        return math.ceil(units / self.pace + self.wait / DAY_SECONDS - 1e-9)

    def to_pilot_units(self, units: float) -> float:
        """How many of the pilot's units say as much as these will, once all have entered."""
        if self.growth is None or self.pace is None:
            return units
        growth, power = self.growth, self.exponent
        then, shape_then = (units / self.pace) ** power / (1 + power), (1 + power) ** 2
        now, square = (np.average(growth.ages ** (k * power), weights=growth.units) for k in (1, 2))
        scatter = min(growth.scatter, self.variance)
        # Units of unlike ages differ for that reason too.
        lasting = (self.variance - scatter + 1) * shape_then / (1 + 2 * power) * now**2 / square - 1
        return float(units * self.variance / (scatter * now / then + max(lasting, 0)))

    def from_pilot_units(self, pilot_units: float) -> float:
        """The inverse of `to_pilot_units`."""
        if self.growth is None or self.pace is None:
            return pilot_units
        most = math.log(MOST_UNITS)
        return math.exp(bisected(lambda x: self.to_pilot_units(math.exp(x)) < pilot_units, most))

    @cached_property
    def exponent(self) -> float:
        """From 0, if all events come at exposure, to 1, if they come steadily."""
        growth = self.growth
        assert growth is not None
        early = np.minimum(growth.ages, growth.early_days)

        def is_short(power: float) -> bool:
            expected = (growth.units @ early**power) / (growth.units @ growth.ages**power)
            return bool(growth.early_share < expected)

        return bisected(is_short, 1.0)

    @property
    def notes(self) -> tuple[Note, ...]:
        """What the days allow for, or the units cannot."""
        notes = [_GROWING if self.growth and self.pace else _STILL_GROWING] * self.is_open
        if self.wait and self.pace:
            days = self.wait / DAY_SECONDS
            message = f"The days include {days:.3g} for the last unit's window to close."
            notes.append(Note("window_wait", message))
        return tuple(notes)


def pace_of(pilot: Experiment | None, goal: GoalSpec) -> float | None:
    """The units that enter each day: as stated, or as the times of exposure show."""
    timing = pilot.sketch.timing if pilot else None
    return goal.units_per_day or (timing.units_per_day if timing else None)


def calendar_for(
    pilot: Experiment | None, name: str, spec: VerdictSpec, goal: GoalSpec
) -> Calendar:
    """The calendar of a metric, which also waits for the windows of its guardrails."""
    if pilot is None:
        return Calendar(goal.units_per_day)
    metrics, timing = {m.name: m for m in pilot.sketch.metrics}, pilot.sketch.timing
    metric, pace = metrics[name], pace_of(pilot, goal)
    waits = [metrics[rail.metric].metric.closes or 0 for rail in spec.guardrails]
    calendar = Calendar(
        pace, max([metric.metric.closes or 0, *waits]), metric.metric.closes is None
    )
    if timing and name in timing.growth:
        # Every arm's events went into the growth, so every arm's variance is set beside it.
        uncapped = kind_of(metric.uncapped or metric).baseline(pilot.sketch.arms, spec)
        if not isinstance(uncapped, Note):
            return replace(calendar, growth=timing.growth[name], variance=uncapped.noise**2)
    return calendar
