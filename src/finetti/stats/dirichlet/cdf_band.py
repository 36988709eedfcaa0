"""Pointwise intervals for the CDF of a Dirichlet process."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.checks import interval_tail


@dataclass(frozen=True, eq=False)
class CdfBand:
    """The expected CDF at each of ``x``, and an equal-tailed interval for it there."""

    x: Floats
    mean: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, x: Floats, below: Floats, total: float, level: float) -> CdfBand:
        """F(x) is Beta(below, total - below), where ``below`` is the mass at or below x.

        >>> CdfBand.of(np.array([5.0]), np.array([1.0]), 2, 0.9).upper.round(6).tolist()
        [0.95]
        """
        from scipy import special

        tail, mean = interval_tail(level), np.minimum(below / total, 1)
        ends = special.betaincinv(below, total - below, [[tail], [1 - tail]])
        lower, upper = np.where((mean > 0) & (mean < 1), ends, mean)
        return cls(x, mean, lower, upper)
