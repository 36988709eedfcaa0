"""What the best of several uncertain payoffs is expected to be."""

from collections.abc import Sequence

import numpy as np

from finetti.stats.arrays import TWO_POINT_GAUSS
from finetti.stats.distributions.distribution import CdfTable


def rescaled(table: CdfTable, scale: float, mean: float) -> CdfTable:
    """The law of ``scale`` times a variable, of either sign, moved to have this ``mean``."""
    values = mean + scale * (table.values - table.mean)
    if scale < 0:
        return CdfTable(values[::-1], 1 - table.chances[::-1])
    return CdfTable(values, table.chances)


def expected_maximum(tables: Sequence[CdfTable]) -> float:
    """E[max] of independent variables: the best mean, plus the area under F_best - prod(F).

    >>> uniform = CdfTable(np.array([0.0, 3.0]), np.array([0.0, 1.0]))
    >>> round(expected_maximum([uniform, uniform]), 9)
    2.0
    """
    best = max(tables, key=lambda table: table.mean)
    knots = np.unique(np.concatenate([table.values for table in tables]))
    run = np.diff(knots)
    points = knots[:-1] + TWO_POINT_GAUSS[:, None] * run
    product = np.ones_like(points)
    for table in tables:
        product *= table.cdf(points)
    return best.mean + float((best.cdf(points) - product).sum(axis=0) @ run) / 2
