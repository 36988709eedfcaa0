"""One arm's cells as an estimate, and as atoms that match their moments."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats, run_starts
from finetti.stats.dirichlet.atoms import Atoms, two_point_rule
from finetti.stats.dirichlet.prior import OUTWARD
from finetti.stats.dirichlet.units import past_cut

_ROUNDING = 1e-15


@dataclass(frozen=True, eq=False)
class Sample:
    """One arm's data for one metric, adjusted for any covariates.

    Attributes
    ----------
    observed
        The metric in the data, unadjusted; None for a ratio with nothing to divide by.
    estimate, variance
        The adjusted metric, measured from the evidence's origin, and its sampling variance.
    raw_variance
        The sampling variance without adjustment.
    """

    n: float
    observed: float | None
    estimate: float
    variance: float
    raw_variance: float
    # Columns: each unit's numerator less `slope` times its denominator, then any denominator.
    residuals: Cells
    slope: float
    # What to add to each bin's residuals to measure them from the evidence's origin.
    offset: Floats

    @classmethod
    def of(cls, raw: Cells, residuals: Cells, shift: float, slope: float = 0.0) -> Sample:
        """The arm whose numerators are ``residuals + shift + slope * denominators``."""
        is_ratio = residuals.width == 2
        mean, comoment = residuals.moments(-shift)
        excess, variance = _mean_or_ratio(mean, comoment, raw.n, is_ratio)
        observed, raw_variance = raw_estimate(raw, is_ratio)
        if raw.width == residuals.width:
            # The residuals keep more digits, and show where all that varies is rounding.
            varies = not is_ratio or variance * raw.n > (_ROUNDING * (observed or 0.0)) ** 2
            raw_variance = variance = variance if varies and observed is not None else 0.0
        estimate, offset = slope + (excess or 0.0), residuals.origin + shift
        return cls(raw.n, observed, estimate, variance, raw_variance, residuals, slope, offset)

    @cached_property
    def atoms(self) -> Atoms:
        """Two atoms for each bin, or four for a ratio, that match its count and moments."""
        cells = self.residuals
        variance = np.maximum(cells.comoment[:, 0, 0], 0) / cells.count
        spread, masses = two_point_rule(cells.count, variance, cells.m3)
        residuals = self.offset + cells.mean[:, 0] + spread
        if cells.width == 1:
            return _without_repeats(residuals, masses, None)
        along, across = _denominator_regression(cells)
        sizes = np.maximum(cells.mean[:, 1] + along * spread + across * [[[-1]], [[1]]], 0)
        masses = np.broadcast_to(masses / 2, sizes.shape)
        return _without_repeats(self._numerators(residuals, sizes), masses, sizes)

    def extremes(self, slope: Floats | float) -> Floats:
        """The (3, 2, 1) residual, numerator and denominator of the lowest and the highest unit.

        A residual is the numerator less ``slope`` times the denominator.
        """
        numerators, sizes = self._edges.reshape(2, -1)
        residuals = numerators - slope * sizes
        ends = [[residuals.argmin()], [residuals.argmax()]]
        return np.array([residuals, numerators, sizes])[:, ends]

    def beyond(self, slope: Floats, cuts: Floats) -> Floats:
        """The (3, C, 2, 1) count and two totals of the units whose residuals are past ``cuts``."""
        cells, edges = self.residuals, self._edges
        first, last = (edges[0] - slope * edges[1])[:, None, None] * OUTWARD - cuts
        found = ((first > 0) & (last > 0)) @ self._totals
        cut, end, bins = np.nonzero((first > 0) != (last > 0))
        if bins.size:
            # Each bin that a cut passes through is read from its inner edge to its outer one.
            first, last = first[cut, end, bins], last[cut, end, bins]
            outer = (last > 0).astype(int)
            leads = np.array([cells.low, cells.high])
            start, width = leads[1 - outer, bins], leads[outer, bins] - leads[1 - outer, bins]
            central = np.array([cells.comoment[:, 0, 0], cells.m3, cells.m4])[:, bins]
            count, place = past_cut(
                cells.count[bins],
                (cells.mean[bins, 0] - start) / width,
                central / width ** np.array([[2], [3], [4]]),
                -np.minimum(first, last) / abs(last - first),
            )
            unit = edges[:, 1 - outer, bins] * (1 - place) + edges[:, outer, bins] * place
            np.add.at(found, (cut, end), np.array([count, *(count * unit)]).T)
        return np.asarray(found.transpose(2, 0, 1)[..., None])

    @property
    def total_size(self) -> float:
        """The sum of the denominators, or the number of units for a mean."""
        cells = self.residuals
        return self.n if cells.width == 1 else float(cells.count @ cells.mean[:, 1])

    @cached_property
    def _edges(self) -> Floats:
        """The (2, 2, B) numerators and denominators of the units at the two ends of each bin."""
        cells = self.residuals
        ends = np.array([cells.low, cells.high])
        if cells.width == 1:
            return np.array([self.offset + ends, np.ones(ends.shape)])
        along, _ = _denominator_regression(cells)
        sizes = np.maximum(cells.mean[:, 1] + along * (ends - cells.mean[:, 0]), 0)
        return np.array([self._numerators(self.offset + ends, sizes), sizes])

    @cached_property
    def _totals(self) -> Floats:
        """Each bin's count, and its totals of numerators and of denominators."""
        cells, ones = self.residuals, np.ones(len(self.offset))
        sizes = ones if cells.width == 1 else cells.mean[:, 1]
        numerators = self._numerators(self.offset + cells.mean[:, 0], sizes)
        return np.asarray((cells.count * [ones, numerators, sizes]).T)

    def _numerators(self, residuals: Floats, sizes: Floats) -> Floats:
        numerators = residuals + self.slope * sizes
        # Zeros must come back as zeros, or a share could seem to be negative.
        return np.where(np.abs(numerators) > 1e-13 * np.abs(residuals), numerators, 0.0)


def raw_estimate(cells: Cells, is_ratio: bool) -> tuple[float | None, float]:
    """The unadjusted metric and its sampling variance; None for a ratio with no denominator."""
    value, variance = _mean_or_ratio(*cells.moments(), cells.n, is_ratio)
    return (0.0, 0.0) if value is not None and cells.zeros.sum() == cells.n else (value, variance)


def _mean_or_ratio(
    mean: Floats, comoment: Floats, n: float, is_ratio: bool
) -> tuple[float | None, float]:
    """The first column's mean, or its ratio to the second's, and its delta-method variance."""
    size = float(mean[1]) if is_ratio else 1.0
    if size <= 0:
        return None, 0.0
    value, squares = float(mean[0]) / size, comoment[0, 0]
    if is_ratio:
        squares += value * (value * comoment[1, 1] - 2 * comoment[0, 1])
    return value, max(float(squares), 0.0) / (n * max(n - 1, 1)) / size**2


def _denominator_regression(cells: Cells) -> tuple[Floats, Floats]:
    """In each bin, the denominator's slope on the residual and its SD about that line."""
    squares, products, sizes = (cells.comoment[:, i, j] for i, j in ((0, 0), (0, 1), (1, 1)))
    along = np.divide(products, squares, np.zeros(len(squares)), where=squares > 0)
    left = sizes - along * products
    return along, np.sqrt(np.where(left > 1e-9 * np.abs(sizes), left, 0) / cells.count)


def _without_repeats(values: Floats, masses: Floats, sizes: Floats | None) -> Atoms:
    """Atoms with equal points joined, so that discrete data need no Gauss rule."""
    points = values.ravel() if sizes is None else values.ravel() + 1j * sizes.ravel()
    order = points.argsort(kind="stable")
    points = points[order]
    starts = run_starts(points)
    points, totals = points[starts], np.add.reduceat(masses.ravel()[order], starts)
    return Atoms(points.real, totals, None if sizes is None else points.imag)
