"""Quantiles of a CDF that is costly to evaluate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from finetti.stats.arrays import Floats

_MOST_STEPS = 100
# A Newton step from this near, in log-odds, leaves about the square of it, so it is the last.
_NEAR = 3e-3


class QuantileSearch:
    """Newton's method on a CDF's log-odds, falling back on bisection between sure bounds.

    It works on plain floats, since NumPy is slow on the three quantiles that are usually wanted.
    """

    def __init__(self, p: float, guess: float, low: float, high: float, finest: float) -> None:
        margin = 1e-9 * (high - low) + 1e-15 * abs(low)
        self.p, self.finest, self.low, self.high = p, finest, low - margin, high + margin
        self.x = self._centre = min(max(guess, low), high)
        self._scale = max(min(self.x - self.low, self.high - self.x), 1e-300)

    def step(self, chance: float, density: float) -> bool:
        """Move ``x``, given the CDF and the density there. Returns whether to go on."""
        if chance < self.p:
            self.low = self.x
        else:
            self.high = self.x
        if 0 < chance < 1 and density > 0:
            miss = math.log(self.p / (1 - self.p) * (1 - chance) / chance)
            newton = self.x + miss * chance * (1 - chance) / density
            if self.low <= newton <= self.high:
                self.x = newton
                return abs(miss) >= _NEAR
        low, high = (math.asinh((x - self._centre) / self._scale) for x in (self.low, self.high))
        self.x = self._centre + self._scale * math.sinh((low + high) / 2)
        return high - low >= self.finest


def find_quantiles(
    searches: Sequence[QuantileSearch], cdf_and_density: Callable[[Floats], tuple[Floats, Floats]]
) -> None:
    """Run the searches to their ends, evaluating the points of all that go on together."""
    for _ in range(_MOST_STEPS):
        if not searches:
            return
        chances, densities = cdf_and_density(np.array([search.x for search in searches]))
        found = zip(searches, chances.tolist(), densities.tolist(), strict=True)
        searches = [search for search, chance, density in found if search.step(chance, density)]
