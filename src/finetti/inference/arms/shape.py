"""The shape of one column's values, from its cells."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from finetti.inference.arms.sample import Sample
from finetti.sketching.cells import Cells
from finetti.stats.dirichlet.cdf_band import CdfBand
from finetti.teaching.central_limit import central_limit_table, gaussian_n


def tail_figures(sample: Sample) -> dict[str, Any]:
    """The fields of a summary that need third and fourth moments, for values that vary."""
    cells, n = sample.residuals, sample.n
    # In standard deviations, so that no power overflows.
    scale = math.sqrt(sample.variance * (n - 1))
    gap = (sample.offset + cells.mean[:, 0] - sample.estimate) / scale
    m2, m3, m4 = cells.comoment[:, 0, 0] / scale**2, cells.m3 / scale**3, cells.m4 / scale**4
    skewness = float((m3 + 3 * gap * m2 + cells.count * gap**3).sum()) / n
    kurtosis = float((m4 + 4 * gap * m3 + 6 * gap**2 * m2 + cells.count * gap**4).sum()) / n - 3
    largest = (float((sample.offset + cells.high).max()) - sample.estimate) / scale
    # Atoms rise, and match each bin's variance, so only the bin that the cut splits is inexact.
    values, masses = sample.atoms.values[::-1], sample.atoms.masses[::-1]
    taken = np.diff(np.minimum(masses.cumsum(), math.ceil(n / 100)), prepend=0)
    top = float(taken @ ((values - sample.estimate) / scale) ** 2) if n > 100 else 0.0
    return {
        "skewness": skewness,
        "kurtosis": kurtosis,
        "variance_in_largest": largest**2 / n,
        "variance_in_top_percent": min(max(top, largest**2) / n, 1.0),
        "gaussian_n": gaussian_n(skewness, kurtosis),
        "central_limit": central_limit_table(skewness, kurtosis),
    }


def extremes(cells: Cells) -> tuple[float, float]:
    """The least and the greatest value."""
    return float((cells.origin + cells.low).min()), float((cells.origin + cells.high).max())


def cdf_band(cells: Cells, level: float) -> CdfBand:
    """Pointwise intervals for the CDF under DP(n, F_n), at the top of each bin.

    They are exact unless bins overlap, as those of merged sketches may; then they are wider.
    """
    low, high = cells.origin + cells.low, cells.origin + cells.high
    x = np.unique(high)

    def counting(edges: np.ndarray) -> CdfBand:
        below = np.bincount(np.searchsorted(x, edges), cells.count, len(x)).cumsum()
        return CdfBand.of(x, below, below[-1], level)

    surely, perhaps = counting(high), counting(low)
    return CdfBand(x, (surely.mean + perhaps.mean) / 2, surely.lower, perhaps.upper)
