"""Effects as the normal readings that a mixture learns from, and back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from finetti.inference.estimate import Estimate
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import STANDARD_NORMAL, Distribution
from finetti.stats.distributions.normal_mixture import NormalMixtures

_LEAST_ERROR = 1e-150


@dataclass(frozen=True)
class LiftFromLogRatio(Distribution):
    """The law of exp(base) - 1."""

    base: Distribution

    def _cdf(self, x: Floats) -> Floats:
        return self.base._cdf(np.log1p(np.maximum(x, -1 + 1e-16)))

    def _quantile(self, p: Floats) -> Floats:
        return np.expm1(np.minimum(self.base._quantile(p), 700))

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return np.expm1(np.minimum(self.base._draws(n, rng), 700))


@dataclass(frozen=True, eq=False)
class Readings:
    """Effects' ``medians``, with the standard errors that their intervals show on either side.

    If ``logarithmic``, they are lifts as log(1 + lift). A sparse lift is skewed and its width grows
    with it; its log ratio is neither.
    """

    medians: Floats
    below: Floats
    above: Floats
    logarithmic: bool

    @classmethod
    def of(cls, ends: Floats, level: Floats | float, *, logarithmic: bool) -> Readings:
        """From (G, 3) ``ends``: each effect's lower end, median and upper end."""
        lower, median, upper = ends.T
        if logarithmic:
            median, upper = np.log1p(median), np.log1p(upper)
            # Adjustment or a refund can take a sparse lift's lower end past -100%.
            lower = np.log1p(lower, out=2 * median - upper, where=lower > -1)
        score = STANDARD_NORMAL.quantile((1 + np.atleast_1d(level)) / 2)
        # A quantile's median can sit on an end of its interval, and is not exact for that.
        least = np.maximum((upper - lower) / 4, _LEAST_ERROR)
        below, above = np.maximum([median - lower, upper - median], least) / score
        return cls(median, below, above, logarithmic)

    def errors(self, centres: Floats | float = 0.0) -> Floats:
        """Each reading's standard error on the side that it would be drawn toward."""
        return np.where(self.medians > centres, self.below, self.above)


def ends_of(estimates: list[Estimate]) -> Floats:
    """(G, 3): each estimate's lower end, median and upper end."""
    return np.array([[each.lower, each.median, each.upper] for each in estimates])


def estimates_of(posteriors: NormalMixtures, level: float, *, logarithmic: bool) -> list[Estimate]:
    """Each posterior with its median and interval, as a lift again if it is ``logarithmic``."""
    tail = (1 - level) / 2
    ends = posteriors.quantiles([0.5, tail, 1 - tail])
    rows = (np.expm1(np.minimum(ends, 700)) if logarithmic else ends).tolist()
    return [
        Estimate(
            median, lower, upper, LiftFromLogRatio(posteriors[i]) if logarithmic else posteriors[i]
        )
        for i, (median, lower, upper) in enumerate(rows)
    ]
