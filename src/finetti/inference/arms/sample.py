"""Each arm's cells as an estimate, and as atoms that match their moments."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from finetti.inference.arms.residuals import Residuals, mean_or_ratio
from finetti.inference.arms.stack import Stack
from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms

_ROUNDING = 1e-15


@dataclass(frozen=True, eq=False)
class Sample:
    """One arm's data for one metric in one place, adjusted for any covariates.

    Attributes
    ----------
    zeros
        The units whose numerator was zero.
    total_size
        The sum of the denominators, or the number of units for a mean.
    observed
        The metric in the data, unadjusted; None for a ratio with nothing to divide by.
    estimate, variance
        The adjusted metric, measured from the evidence's origin, and its sampling variance.
    raw_variance
        The sampling variance without adjustment.
    """

    n: float
    zeros: float
    total_size: float
    observed: float | None
    estimate: float
    variance: float
    raw_variance: float
    # The batch that it was worked out in, and its arm and place there.
    _batch: Residuals = field(repr=False)
    _at: tuple[int, int]

    @cached_property
    def residuals(self) -> Cells:
        """Each unit's numerator less `slope` times its denominator, then any denominator."""
        return self._batch.stack.cells.taken(self._batch.stack.bins(*self._at))

    @property
    def slope(self) -> float:
        """The ratio that the `residuals` are taken about, and zero for a mean."""
        return self._batch.slopes.item(self._at)

    @property
    def offset(self) -> Floats:
        """What to add to each bin's `residuals` to measure them from the evidence's origin."""
        return self.residuals.origin + self._batch.shifts.item(self._at)

    @cached_property
    def atoms(self) -> Atoms:
        """Up to two atoms for each bin, or four for a ratio, that match its count and moments."""
        return self._batch.atoms(*self._at).joined()

    @property
    def unsorted_atoms(self) -> Atoms:
        """The `atoms`, but sorted and joined only for discrete data, where few may be left."""
        atoms = self._batch.atoms(*self._at)
        return atoms.joined() if self._batch.is_discrete.item(self._at) else atoms

    def atoms_of(self, kept: NDArray[np.bool_]) -> Atoms:
        """The `atoms` of the bins that are ``kept``."""
        shift, slope = np.array([[[self._batch.shifts[self._at]]], [[self.slope]]])
        return (
            Residuals(Stack.of([[self.residuals.taken(kept)]]), shift, slope).atoms(0, 0).joined()
        )

    @property
    def farthest(self) -> list[float]:
        """The residual about the estimate, numerator and denominator of the farthest unit."""
        arm, place = self._at
        ends: list[list[float]] = self._batch.own_extremes[:, arm, :, place].T.tolist()
        return max(ends, key=lambda unit: abs(unit[0]))


def samples_of(raw: Stack, batch: Residuals) -> list[tuple[Sample, ...]]:
    """The arms of each place, from their cells as they were and as residuals."""
    is_adjusted = raw.cells.width > batch.stack.cells.width
    observed = raw_estimates(raw, batch.is_ratio)[0]
    _, variances, sizes = batch.estimated
    if batch.is_ratio and not is_adjusted:
        variances = _past_rounding(variances, raw)
    unadjusted = raw_variances(raw, batch.is_ratio) if is_adjusted else variances
    figures = [raw.n, raw.zeros, raw.n * sizes, observed, batch.estimates, variances, unadjusted]

    def sample(row: list[float], at: tuple[int, int]) -> Sample:
        n, zeros, size, value, estimate, variance, raw_variance = row
        seen = value if size > 0 else None
        return Sample(n, zeros, size, seen, estimate, variance, raw_variance, batch, at)

    return [
        tuple(sample(row, (arm, place)) for arm, row in enumerate(arms))
        for place, arms in enumerate(np.array(figures).T.tolist())
    ]


def raw_estimates(stack: Stack, is_ratio: bool) -> tuple[Floats, Floats]:
    """The (A, R) unadjusted metrics and mean sizes, as `mean_or_ratio` gives them."""
    values, _, sizes = mean_or_ratio(*stack.moments(), stack.n, is_ratio)
    values[stack.zeros == stack.n] = 0
    return values, sizes


def raw_variances(stack: Stack, is_ratio: bool) -> Floats:
    """The (A, R) sampling variances of the unadjusted metrics."""
    moments = (stack.about_ratios if is_ratio else stack).moments()
    variances = mean_or_ratio(*moments, stack.n, is_ratio)[1] * (stack.zeros < stack.n)
    return _past_rounding(variances, stack) if is_ratio else variances


def _past_rounding(variances: Floats, raw: Stack) -> Floats:
    """The variances of ratios, with zero where all that varies is rounding."""
    rounding = _ROUNDING * raw_estimates(raw, True)[0]
    return np.asarray(variances * (variances * raw.n > rounding**2))
