"""The regression on covariates that takes variance out of a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats

# With fewer units than this for each coefficient, a regression mostly fits noise.
_UNITS_PER_COEFFICIENT = 10
# How many times its chance value the covariates' imbalance must be, to be no accident.
_BEYOND_CHANCE = 20


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Each numerator becomes ``numerator - slopes @ covariates + level``.

    ``level`` is the pooled mean of what is taken out, so the metric keeps its level, and
    ``level_error`` is its standard error. ``refusal`` says why nothing is adjusted, if so.
    """

    slopes: Floats
    level: float = 0.0
    level_error: float = 0.0
    refusal: str | None = None


def fit_adjustment(arms: Sequence[Cells], *, is_ratio: bool) -> Adjustment:
    """Regress the metric, or a ratio's residual, on the covariates within the arms."""
    first = 1 + is_ratio
    nothing = np.zeros(arms[0].width - first)
    if not nothing.size:
        return Adjustment(nothing)
    means, comoments = map(np.array, zip(*(cells.moments() for cells in arms), strict=True))
    counts = np.array([cells.n for cells in arms])
    units = counts.sum()
    pooled = counts @ means[:, first:] / units
    gaps = means[:, first:] - pooled
    within, between = comoments[:, first:, first:].sum(axis=0), (counts * gaps.T) @ gaps
    scale = np.sqrt(np.maximum((within + between).diagonal(), 0))
    useful = scale > 1e-13 * np.sqrt(units) * np.abs(pooled)
    if not useful.any():
        return Adjustment(nothing, refusal="the covariates do not vary")
    if units < _UNITS_PER_COEFFICIENT * (useful.sum() + 1):
        return Adjustment(nothing, refusal="there are too few units to fit a regression")
    scale = np.where(useful, scale, np.inf)
    # This share of the arm is predicted by the covariates, so the slopes would have to extrapolate.
    imbalance = np.trace(_inverse(within + between, scale) @ between)
    if imbalance > np.clip(_BEYOND_CHANCE * useful.sum() * len(arms) / (2 * units), 0.05, 0.5):
        reason = "the covariates, or which units have them, differ too much between the arms"
        return Adjustment(nothing, refusal=reason)
    with_metric = comoments[:, 0, first:].sum(axis=0)
    if is_ratio:
        ratios = np.divide(means[:, 0], means[:, 1], np.zeros(len(means)), where=means[:, 1] > 0)
        with_metric = with_metric - ratios @ comoments[:, 1, first:]
    slopes = _inverse(within, scale) @ with_metric
    error = math.sqrt(max(slopes @ within @ slopes, 0)) / units
    return Adjustment(slopes, float(slopes @ pooled), float(error))


def _inverse(comoments: Floats, scale: Floats) -> Floats:
    """The inverse, leaving out covariates that are collinear or have an infinite ``scale``."""
    scales = np.outer(scale, scale)
    inverse: Floats = np.linalg.pinv(comoments / scales, rcond=1e-10, hermitian=True) / scales
    return inverse
