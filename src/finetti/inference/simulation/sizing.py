"""The size, lift, power and precision of an experiment, each found from the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti import progress
from finetti.inference.simulation.baseline import BATCH, Baseline, Split, simulated_prior
from finetti.spec.inference import VerdictSpec
from finetti.spec.values import MOST_UNITS
from finetti.stats.dirichlet.trials import Trials
from finetti.stats.distributions.distribution import Normal
from finetti.stats.sequential import sequential_tail

_STANDARD = Normal(0.0, 1.0)
# The search takes full steps for this many batches, then ever shorter ones, which averages them.
_FULL_STEPS = 5


@dataclass(frozen=True)
class Demand:
    """What a verdict requires of one arm against the control."""

    level: float
    treatments: int
    sequential: bool

    def tail(self, n: float, n_control: float) -> float:
        tail = (1 - self.level) / 2 / self.treatments
        return sequential_tail(tail, n, n_control) if self.sequential else tail


@dataclass(frozen=True, eq=False)
class Design:
    """Experiments on a baseline's units. ``units`` always counts all arms together."""

    baseline: Baseline
    split: Split
    spec: VerdictSpec
    sequential: bool
    runs: int

    def power(self, lift: float, units: float, runs: int) -> float:
        """The share of simulated experiments whose verdict finds ``lift``."""
        tail = self._demand.tail(*self.split.sizes(units))
        rises = np.concatenate([each.chance_above() for each in self._trials(lift, units, runs)])
        return float(np.mean(rises > 1 - tail if lift > 0 else rises < tail))

    def precision(self, units: float, runs: int) -> float:
        """The half-width of the lift's interval, which half of experiments will better."""
        sds = np.concatenate([each.lift_sd() for each in self._trials(0.0, units, runs)])
        return _STANDARD.quantile((1 + self.spec.level) / 2) * float(np.median(sds))

    def units_for_lift(self, lift: float, power: float) -> int | None:
        """The size at which ``lift`` is found with this ``power``; None if there is none."""
        start = self._signal(power) * self._noise / abs(lift)
        root = self._search(
            lambda root: self._shortfall(lift, root**2, power), start, math.sqrt(MOST_UNITS)
        )
        return None if root is None else self._whole(root**2)

    def units_for_precision(self, precision: float) -> int | None:
        """The size at which the lift's interval reaches ``precision`` either way."""
        start = _STANDARD.quantile((1 + self.spec.level) / 2) * self._noise / precision
        root = self._search(
            lambda root: self.precision(root**2, BATCH) / precision, start, math.sqrt(MOST_UNITS)
        )
        return None if root is None else self._whole(root**2)

    def smallest_lift(self, units: int, power: float) -> float | None:
        """The smallest improvement that ``units`` find with this ``power``; None if none is."""
        sign = -1 if self.baseline.lower_is_better else 1
        start = self._signal(power) * self._noise / math.sqrt(units)
        size = self._search(
            lambda size: self._shortfall(sign * size, units, power),
            start,
            self.baseline.lift_limit(sign > 0),
        )
        return None if size is None else sign * size

    @cached_property
    def _demand(self) -> Demand:
        return Demand(self.spec.level, len(self.split.shares) - 1, self.sequential)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return self.spec.rng_for("plan", self.baseline.metric)

    @cached_property
    def _noise(self) -> float:
        """The lift's standard error times the root of the units, if means were Gaussian."""
        return math.sqrt(self.baseline.moment(2) * sum(1 / share for share in self.split.pair))

    def _trials(self, lift: float, units: float, runs: int) -> Iterator[Trials]:
        prior = simulated_prior(self.spec, moments_only=self.baseline.moments_only)
        arms = self.baseline.arms(lift, self.split.sizes(units), runs, self._rng)
        return (Trials(*pair, prior) for pair in arms)

    def _signal(self, power: float) -> float:
        """The standard errors that a Gaussian lift must span to have this power."""
        return _STANDARD.quantile(power) - _STANDARD.quantile(self._demand.tail(1e4, 1e4))

    def _shortfall(self, lift: float, units: float, power: float) -> float:
        """By what factor the signal must grow, from one batch: a Newton step on the power."""
        found, score = self.power(lift, units, BATCH), _STANDARD.quantile(power)
        density = math.exp(-score * score / 2) / math.sqrt(2 * math.pi)
        return math.exp((power - found) / density / self._signal(power))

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

    def _whole(self, units: float) -> int:
        return math.ceil(max(units, 2 / min(self.split.pair)))
