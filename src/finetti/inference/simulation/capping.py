"""How much of a lift is left once values are capped."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import Normal


@dataclass(frozen=True, eq=False)
class Capping:
    """Uncapped values and their ``cap``. Each bin is taken as lognormal, by its mean and SD."""

    cap: float
    counts: Floats
    means: Floats
    variances: Floats

    @classmethod
    def of(cls, cap: float, uncapped: Cells) -> Capping:
        values = uncapped.combine(np.eye(uncapped.width)[0])
        variances = values.comoment[:, 0, 0].clip(0) / values.count
        return cls(cap, values.count, values.origin + values.mean[:, 0], variances)

    def felt(self, lift: float) -> float:
        """The capped mean's lift, when values grow by ``lift`` and are capped only then."""
        before = self._mean_capped_at(self.cap)
        if self.means.min() < -1e-6 * abs(self.means).max():
            shift = lift * abs(float(np.average(self.means, weights=self.counts)))
            after = self._mean_capped_at(self.cap - shift) + shift
        else:
            after = (1 + lift) * self._mean_capped_at(self.cap / max(1 + lift, 1e-9))
        return float((after - before) / abs(before))

    def _mean_capped_at(self, cap: float) -> float:
        capped = np.minimum(self.means, cap)
        if cap > 0:
            spread = (self.means > 1e-9 * cap) & (self.variances > 1e-12 * self.means**2)
            means, normal = self.means[spread], Normal(0.0, 1.0)
            sigma = np.sqrt(np.log1p(self.variances[spread] / means**2))
            score = np.log(cap / means) / sigma + sigma / 2
            capped[spread] = means * normal.cdf(score - sigma) + cap * normal.cdf(-score)
        return float(np.average(capped, weights=self.counts))
