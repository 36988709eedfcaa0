"""What an experiment can expect of an idea like the past ones."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from finetti.inference.portfolio.lifts import PastLifts
from finetti.inference.simulation.design import Design
from finetti.stats.arrays import Floats, expit, significant

# Chances at which the past's lifts are read, closer together in the tails, where the gains are.
_EDGES = expit(np.linspace(-10, 10, 401))
_SIZES = 120
# For a rate, the events in the smaller arm.
_LEAST_PRECISION = 10


@dataclass(frozen=True)
class Prospects:
    """The chance that a typical idea ships, and the lift that testing one is expected to gain.

    Attributes
    ----------
    best_units
        The size that gains the most over ``population`` units, of which the test takes the first.
    best_gain
        The expected lift at that size, averaged over all those units.
    """

    p_win: float
    expected_gain: float
    population: int | None = None
    best_units: int | None = None
    best_gain: float | None = None


@dataclass(frozen=True, eq=False)
class Ideas:
    """Ideas drawn from the past, each put through a design."""

    design: Design
    lifts: Floats
    weights: Floats

    @classmethod
    def of(cls, design: Design, past: PastLifts) -> Ideas:
        weights = np.diff(_EDGES)
        lifts = past.distribution.quantile((_EDGES[1:] + _EDGES[:-1]) / 2)
        return cls(design, lifts, weights / weights.sum())

    def prospects(self, units: int, population: int | None) -> Prospects:
        """At this many ``units``, and at the best number if the ``population`` is known."""
        wins = self.weights * self.design.rough_power(self.lifts, units)
        best = self.best_size(population) if population else (None, None)
        return Prospects(float(wins.sum()), float(wins @ self.lifts), population, *best)

    def best_size(self, population: int) -> tuple[int, float]:
        """A larger test picks better, and leaves fewer units to gain from its pick."""
        design, worth = self.design, self.weights * self.lifts
        # Below this, the normal approximation would promise wins that no verdict gives.
        fewest = min(
            _LEAST_PRECISION * design.baseline.noise**2 / min(design.split.pair), population
        )
        fewest = max(fewest, design.split.fewest_units)
        sizes = np.geomspace(fewest, population, _SIZES)
        shipped = np.array([worth @ design.rough_power(self.lifts, n) for n in sizes.tolist()])
        tested = sizes / population
        gains = (1 - tested) * shipped + tested * design.split.pair[0] * worth.sum()
        best = gains.argmin() if design.baseline.lower_is_better else gains.argmax()
        units = min(round(significant(sizes[best], 2)), population)
        return max(units, math.ceil(fewest)), float(gains[best])
