"""Quantiles of a CDF that is costly to evaluate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from finetti.stats.arrays import Floats, Ints

_MOST_STEPS = 200
# A Newton step from this near, in log-odds, leaves about the square of it, so it may be the last.
_NEAR = 3e-3
# Where the CDF only jumps, the next jump after a point this little short of p is as good as any.
_JUST_SHORT = 4e-5
# Secants find that point soon where the jumps are small, and never where they are large.
_MOST_SECANTS = 8


class QuantileSearch:
    """Newton's method on a CDF's log-odds, falling back on bisection between sure bounds.

    It works on plain floats, since NumPy is slow on the three quantiles that are usually wanted.
    The last step goes unchecked, so it must be shorter than ``last_step``.
    """

    def __init__(
        self,
        p: float,
        guess: float,
        low: float,
        high: float,
        last_step: float,
        *,
        is_discrete: bool,
    ) -> None:
        margin = 1e-9 * (high - low) + 1e-15 * abs(low)
        self.p, self.low, self.high = p, low - margin, high + margin
        # A smooth CDF may rise steeply within bounds that are vast.
        self._is_discrete, self._finest = is_discrete, 1e-10 if is_discrete else 1e-16
        self.x = self._centre = min(max(guess, low), high)
        self._scale = max(min(self.x - self.low, self.high - self.x), 1e-300)
        self._last_step, self._miss = last_step, math.inf
        self._before, self._secants = (math.nan, math.nan), 0

    def narrow(self, low: float, high: float) -> None:
        """Take in further sure bounds."""
        self.low, self.high = max(self.low, low), min(self.high, high)
        if not self.low <= self.x <= self.high:
            self._bisect()

    def step(self, chance: float, density: float) -> bool:
        """Move ``x``, given the CDF and the density there. Returns whether to go on."""
        if chance < self.p:
            self.low = self.x
            if self._is_discrete and self.p - chance < _JUST_SHORT * self.p * (1 - self.p):
                return False
        else:
            self.high = self.x
        if self._is_discrete and 0 < chance < 1 and self._secant(chance):
            return True
        before, self._miss = self._miss, math.inf
        if 0 < chance < 1 and density > 0:
            miss = self._short_by(chance)
            step = miss * chance * (1 - chance) / density
            # Steps that do not halve the miss may be hopping to and fro across a steep rise.
            if abs(miss) <= before / 2 and self.low <= self.x + step <= self.high:
                self.x, self._miss = self.x + step, abs(miss)
                return abs(miss) >= _NEAR or abs(step) > self._last_step + 1e-15 * abs(self.x)
        return self._bisect() >= self._finest and self.low < self.x < self.high

    def _short_by(self, chance: float) -> float:
        return math.log(self.p / (1 - self.p) * (1 - chance) / chance)

    def _secant(self, chance: float) -> bool:
        """Aim just short of ``p``, along the line through the last two points, if that may help."""
        miss = self._short_by(chance) - _JUST_SHORT / 2
        (x, missed), self._before = self._before, (self.x, miss)
        aim = self.x + miss * (self.x - x) / (missed - miss or math.nan)
        if moves := self._secants < _MOST_SECANTS and self.low < aim < self.high:
            self.x, self._secants = aim, self._secants + 1
        return moves

    def _bisect(self) -> float:
        """Move midway between the bounds, on a scale that shrinks far ones. Returns their gap."""
        low, high = (math.asinh((x - self._centre) / self._scale) for x in (self.low, self.high))
        self.x = self._centre + self._scale * math.sinh((low + high) / 2)
        return high - low


def find_quantiles(
    searches: Sequence[QuantileSearch],
    cdf_and_density: Callable[[Ints, Floats], tuple[Floats, Floats]],
) -> None:
    """Run the searches to their ends, evaluating the points of all that go on together.

    ``cdf_and_density`` is given the indices of those searches, in rising order, and their points.
    """
    going = list(range(len(searches)))
    for _ in range(_MOST_STEPS):
        if not going:
            return
        points = np.array([searches[at].x for at in going])
        chances, densities = cdf_and_density(np.array(going), points)
        found = zip(going, chances.tolist(), densities.tolist(), strict=True)
        going = [at for at, chance, density in found if searches[at].step(chance, density)]
