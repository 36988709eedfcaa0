"""How much of a lift is left once values are capped."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.distributions.distribution import STANDARD_NORMAL


@dataclass(frozen=True, eq=False)
class Capping:
    """Uncapped values and their bounds. Each bin is taken as lognormal, by its mean and SD."""

    cap: float
    counts: Floats
    means: Floats
    variances: Floats
    floor: float | None

    @classmethod
    def of(cls, cap: float, uncapped: Cells, floor: float | None) -> Capping:
        values = uncapped.combine(np.eye(uncapped.width)[0])
        variances = values.comoment[:, 0, 0].clip(0) / values.count
        return cls(cap, values.count, values.origin + values.mean[:, 0], variances, floor)

    def felt(self, lift: float) -> float:
        """The capped mean's lift, when values grow by ``lift`` and are capped only then."""
        before, after = self._after(0.0)[0], self._after(lift)[0]
        return (after - before) / abs(before)

    def lifted(self, capped: Atoms, lift: float) -> Atoms:
        """The ``capped`` units, moved and stretched as that would move and stretch them."""
        mean = np.average(capped.values, weights=capped.masses)
        stretch = self._after(lift)[1] / (self._after(0.0)[1] or 1.0)
        values = mean + abs(mean) * self.felt(lift) + stretch * (capped.values - mean)
        return replace(capped, values=values)

    def _after(self, lift: float) -> tuple[float, float]:
        """The mean and SD of the values, lifted and then capped."""
        floor = -math.inf if self.floor is None else self.floor
        if self.means.min() < -1e-6 * abs(self.means).max():
            shift = lift * abs(float(np.average(self.means, weights=self.counts)))
            mean, sd = self._capped_at(self.cap - shift, floor - shift)
            return mean + shift, sd
        mean, sd = self._capped_at(*(end / max(1 + lift, 1e-9) for end in (self.cap, floor)))
        return (1 + lift) * mean, (1 + lift) * sd

    def _capped_at(self, cap: float, floor: float) -> tuple[float, float]:
        first = np.minimum(self.means, cap)
        second = first**2 + self.variances * (self.means < cap)
        if cap > 0:
            spread = (self.means > 1e-9 * cap) & (self.variances > 1e-12 * self.means**2)
            means, cdf = self.means[spread], STANDARD_NORMAL.cdf
            sigma = np.sqrt(np.log1p(self.variances[spread] / means**2))
            score = np.log(cap / means) / sigma + sigma / 2
            over, squares = cdf(-score), means**2 + self.variances[spread]
            first[spread] = means * cdf(score - sigma) + cap * over
            second[spread] = squares * cdf(score - 2 * sigma) + cap**2 * over
        second, first = np.where(first < floor, floor * floor, second), np.maximum(first, floor)
        mean, square = np.average([first, second], axis=1, weights=self.counts).tolist()
        return mean, math.sqrt(max(square - mean**2, 0.0))
