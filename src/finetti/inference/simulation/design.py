"""The size, lift, power and precision of an experiment, each found from the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from finetti import progress
from finetti.inference.judging.hurdles import Hurdle
from finetti.inference.judging.stopping import Look, StoppingRule
from finetti.inference.simulation.baseline import (
    ANY_LOOKS,
    BATCH,
    Baseline,
    batches,
    simulated_prior,
    simulation_error,
)
from finetti.inference.simulation.calendar import Calendar
from finetti.inference.simulation.split import Split
from finetti.spec.inference import VerdictSpec
from finetti.spec.values import MOST_UNITS
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import STANDARD_NORMAL, normal_density

# The search takes full steps for this many batches, then ever shorter ones, which averages them.
_FULL_STEPS = 5


class Performance(NamedTuple):
    """How often the verdict finds a lift, and the average units at which experiments end."""

    power: float
    units: float


@dataclass(frozen=True, eq=False)
class Design:
    """Experiments on a baseline's units. ``units`` always counts all arms together.

    The lift is planted in the metric of the ``goal``. Those of the ``guardrails`` are unchanged,
    and are drawn independently.
    """

    baseline: Baseline
    goal: Hurdle
    guardrails: Sequence[tuple[Hurdle, Baseline]]
    split: Split
    spec: VerdictSpec
    runs: int
    calendar: Calendar

    def performance(self, lift: float, units: float, runs: int) -> Performance:
        """A gain is found by "ship", and harm by "do not ship". Any verdict ends the test."""
        rule = self._rule(units)
        looks = self.split.looks(units, (rule.looks or ANY_LOOKS) if self.spec.is_planned else 1)
        ships, stops = np.concatenate(
            [self._verdicts(lift, rule, looks, count) for count in batches(runs)], axis=2
        )
        ended = np.logical_or(ships, stops)
        ended[-1] = True
        last = ended.argmax(axis=0)
        found = ships if (lift < 0) == self.baseline.lower_is_better else stops
        return Performance(
            float(found[last, np.arange(runs)].mean()), units * (last.mean() + 1) / len(looks)
        )

    def precision(self, units: float, runs: int) -> float:
        """The half-width of the lift's last interval, which half of experiments will better."""
        looks = [self.split.look(self.calendar.to_pilot_units(units))]
        prior = simulated_prior(self.spec)
        drawn = (self.baseline.runs(0.0, looks, count, self._rng)[0] for count in batches(runs))
        sds = np.concatenate([each.lift_sd(prior) for each in drawn])
        return self._score(units) * float(np.median(sds))

    def rough_power(self, lifts: Floats, units: float) -> Floats:
        """The chance of shipping at each of many ``lifts``, by the normal approximation."""
        gaps = (lifts - self.goal.lift) * (-1 if self.baseline.lower_is_better else 1)
        # An arm's variance is taken to grow with its level, as a rate's or a revenue's does.
        arm, control = self.split.pair
        variance = (
            np.maximum(1 + lifts, 0) / arm + (1 + self.goal.lift) ** 2 / control
        ) / self.calendar.to_pilot_units(units)
        scores = gaps / (self.baseline.noise * np.sqrt(variance))
        return STANDARD_NORMAL.cdf(scores - self._score(units, self.goal.keeping))

    def units_for_lift(self, lift: float, power: float) -> int | None:
        """The size at which ``lift`` is found with this ``power``; None if there is none."""
        margins = [(self.baseline.felt(lift) - self.goal.lift, self.baseline)]
        margins += [(hurdle.lift, each) for hurdle, each in self.guardrails if hurdle.lift]
        start = max(self._noise(each) / max(abs(margin), 1e-12) for margin, each in margins)
        return self._units(lambda n: self._shortfall(lift, n, power), self._signal(power) * start)

    def units_for_precision(self, precision: float) -> int | None:
        """The size at which the lift's interval reaches ``precision`` either way."""
        start = self._score(1e4) * self._noise(self.baseline) / precision
        return self._units(lambda units: self.precision(units, BATCH) / precision, start)

    def smallest_lift(self, units: int, power: float) -> float | None:
        """The smallest improvement that ``units`` find with this ``power``; None if none is."""
        sign, least = -1 if self.baseline.lower_is_better else 1, self.goal.lift
        if (most := self.baseline.lift_limit(sign > 0) - abs(least)) <= 0:
            return None
        root = math.sqrt(self.calendar.to_pilot_units(units))
        start = self._signal(power) * self._noise(self.baseline) / root
        size = self._search(lambda x: self._shortfall(least + sign * x, units, power), start, most)
        if size is None:
            return None
        if self.guardrails:
            # No lift makes up for guardrails that are too seldom shown to be kept.
            reached = self.performance(least + sign * size, units, self.runs).power
            if reached < power - 4 * simulation_error(power, self.runs):
                return None
        return least + sign * size

    def _rule(self, units: float) -> StoppingRule:
        rule = StoppingRule.of(self.spec)
        return replace(rule, planned_units=units) if self.spec.is_planned else rule

    def _verdicts(
        self, lift: float, rule: StoppingRule, looks: Sequence[Look], count: int
    ) -> Floats:
        """By look and run, whether the arm would ship, and whether it would be ruled out."""
        as_pilot = self.split.looks(self.calendar.to_pilot_units(looks[-1].units), len(looks))
        drawn = {self.baseline.metric: self.baseline.runs(lift, as_pilot, count, self._rng)}
        prior, shown = simulated_prior(self.spec), []
        for hurdle, baseline in ((self.goal, self.baseline), *self.guardrails):
            if baseline.metric not in drawn:
                drawn[baseline.metric] = baseline.runs(0.0, looks, count, self._rng)
            each = zip(drawn[baseline.metric], looks, strict=True)
            shown.append(
                [hurdle.shown(*r.sides(hurdle.lift, prior), rule, look) for r, look in each]
            )
        kept, broken = np.moveaxis(np.array(shown), 2, 0)
        return np.array([kept.all(axis=0), broken.any(axis=0)])

    @cached_property
    def _rng(self) -> np.random.Generator:
        return self.spec.rng_for("plan", self.baseline.metric)

    def _noise(self, baseline: Baseline) -> float:
        """The lift's standard error times the root of the units."""
        return baseline.noise * math.sqrt(sum(1 / share for share in self.split.pair))

    def _score(self, units: float, claims: float = 1) -> float:
        """The normal score that the last look needs."""
        return -STANDARD_NORMAL.quantile(self._rule(units).tail(self.split.look(units), claims))

    def _signal(self, power: float) -> float:
        """The standard errors that a Gaussian lift must span to have this power."""
        return STANDARD_NORMAL.quantile(power) + self._score(2e4, self.goal.keeping)

    def _shortfall(self, lift: float, units: float, power: float) -> float:
        """By what factor the signal must grow, from one batch: a Newton step on the power."""
        found, score = self.performance(lift, units, BATCH).power, STANDARD_NORMAL.quantile(power)
        return math.exp((power - found) / normal_density(score) / self._signal(power))

    def _units(self, factor: Callable[[float], float], start: float) -> int | None:
        """The size at which ``factor`` is 1. Signals grow with its root, so that is searched."""
        units = self.calendar.from_pilot_units
        root = self._search(lambda root: factor(units(root**2)), start, math.sqrt(MOST_UNITS))
        return None if root is None else max(math.ceil(units(root**2)), self.split.fewest_units)

    def _search(self, factor: Callable[[float], float], start: float, most: float) -> float | None:
        """Where the noisy ``factor`` by which x must grow is 1, by Robbins and Monro's method."""
        x, steps = min(start, most), _FULL_STEPS + math.ceil(self.runs / BATCH)
        settled = 0
        for _ in range(4 * steps):
            wanted = min(max(factor(x), 0.5), 2.0)
            if x == most and wanted > 1.1:
                return None
            # While the target is far off, the steps must not shrink.
            settled = settled + 1 if 0.7 < wanted < 1.4 or settled > _FULL_STEPS else 0
            x = min(x * wanted ** (1 / max(settled - _FULL_STEPS, 1)), most)
            progress.report(f"Planning for {self.baseline.metric}", settled, steps)
            if settled == steps:
                break
        return x
