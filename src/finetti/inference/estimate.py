"""A posterior's median and interval."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import CdfTable, Distribution


@dataclass(frozen=True)
class Estimate(Distribution):
    """A posterior with its median and equal-tailed interval."""

    median: float
    lower: float
    upper: float
    distribution: Distribution = field(repr=False, compare=False)

    @classmethod
    def of(cls, distribution: Distribution, level: float) -> Estimate:
        """Summarise ``distribution`` with an interval that holds ``level`` of its mass."""
        tail = (1 - level) / 2
        lower, median, upper = sorted(distribution.quantile([tail, 0.5, 1 - tail]).tolist())
        return cls(median, lower, upper, distribution)

    def _cdf(self, x: Floats) -> Floats:
        return self.distribution._cdf(x)

    def _quantile(self, p: Floats) -> Floats:
        return self.distribution._quantile(p)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self.distribution._draws(n, rng)

    @property
    def mean(self) -> float | None:
        return self.distribution.mean

    @property
    def sd(self) -> float | None:
        return self.distribution.sd

    @cached_property
    def tabulated(self) -> CdfTable:
        return self.distribution.tabulated
