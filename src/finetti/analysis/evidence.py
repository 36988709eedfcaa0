"""From the cells of the arms being compared to atoms on one scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.sketch.cells import Cells
from finetti.sketch.model import MetricSketch
from finetti.stats.arrays import Floats
from finetti.stats.atoms import Atoms, two_point_rule
from finetti.stats.prior import default_prior_masses

# With fewer units than this for each covariate, a regression mostly fits noise.
_UNITS_PER_COVARIATE = 10
_ROUNDING = 1e-15
_RATIO_ROUNDING = 1e-13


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

    @cached_property
    def extremes(self) -> tuple[Floats, Floats, Floats]:
        """The residuals, numerators and denominators of the lowest and the highest unit."""
        cells = self.residuals
        low, high = self.offset + cells.low, self.offset + cells.high
        bins = np.array([low.argmin(), high.argmax()])
        residuals = np.array([low[bins[0]], high[bins[1]]])
        if cells.width == 1:
            return residuals, residuals, np.ones(2)
        spread = residuals - (self.offset + cells.mean[:, 0])[bins]
        sizes = np.maximum(
            cells.mean[bins, 1] + _denominator_regression(cells)[0][bins] * spread, 0
        )
        return residuals, self._numerators(residuals, sizes), sizes

    @property
    def total_size(self) -> float:
        """The sum of the denominators, or the number of units for a mean."""
        cells = self.residuals
        return self.n if cells.width == 1 else float(cells.count @ cells.mean[:, 1])

    def _numerators(self, residuals: Floats, sizes: Floats) -> Floats:
        numerators = residuals + self.slope * sizes
        # Zeros must come back as zeros, or a share could seem to be negative.
        return np.where(np.abs(numerators) > 1e-9 * np.abs(residuals), numerators, 0.0)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arms on a common scale, measured from ``origin`` so that 1e9 ± 1 keeps its digits."""

    samples: tuple[Sample, ...]
    origin: float
    is_ratio: bool

    @property
    def moments_only(self) -> bool:
        """Whether a summary table is all that is known of some arm."""
        return any(sample.residuals.moments_only for sample in self.samples)

    @cached_property
    def _extremes(self) -> Floats:
        """Residuals, numerators and denominators at the four points of the default prior."""
        found = np.array([sample.extremes for sample in self.samples])
        varied = found[[sample.raw_variance > 0 for sample in self.samples]]
        ends = []
        for side, order in ((0, slice(None)), (1, slice(None, None, -1))):
            furthest = _ordered(found[..., side])[order][0]
            # An arm with no events says nothing of how large an event is.
            ends += [
                furthest,
                _ordered(varied[..., side])[order][1] if len(varied) > 1 else furthest,
            ]
        return np.array(ends).T

    @cached_property
    def default_prior(self) -> Atoms:
        """About one more observation, on the arms' units with the most extreme pooled residuals."""
        _, numerators, sizes = self._extremes
        units = [sample.n for sample in self.samples]
        masses = default_prior_masses(min(units), max(units))
        return Atoms(numerators, masses, sizes if self.is_ratio else None)

    @cached_property
    def varies(self) -> bool:
        """Whether the units differ by more than rounding."""
        if self.moments_only:
            return any(sample.variance > 0 for sample in self.samples)
        low, _, high, _ = self._extremes[0]
        noise = _ROUNDING * max(abs(low), abs(high))
        for sample in self.samples:
            if sample.residuals.width > 1:
                largest = sample.residuals.mean[:, 1].max()
                noise += _RATIO_ROUNDING * abs(self.origin + sample.slope) * largest
        adjusted = sum(sample.variance for sample in self.samples)
        explained = adjusted < 1e-20 * sum(sample.raw_variance for sample in self.samples)
        return bool(high - low > noise) and not explained


def _ordered(units: Floats) -> Floats:
    """Sorting on every column makes the choice among equal residuals the same in any arm order."""
    return units[np.lexsort(units.T[::-1])]


def gather_evidence(metric: MetricSketch, *arms: Cells) -> Evidence:
    """Put the arms' cells on one scale. Only these arms affect the result.

    Covariates are taken out as ``numerator - theta * (covariates - their pooled mean)``, with
    ``theta`` from the regression within arms, so the metric keeps its level.
    """
    if arms[0].width == 1:
        origin = _origin_of_means(arms)
        return Evidence(tuple(_mean_sample(cells, origin) for cells in arms), origin, False)
    means, comoments = map(np.array, zip(*(cells.moments() for cells in arms), strict=True))
    counts = np.array([cells.n for cells in arms])
    pooled = counts @ means / counts.sum()
    first = 2 if metric.is_ratio else 1
    weights = np.eye(arms[0].width)[:first]
    weights[0, first:] = -_covariate_slopes(means, comoments, counts.sum(), first)
    level = -float(weights[0, first:] @ pooled[first:])
    if metric.is_ratio:
        weights[0, 1] = -pooled[0] / pooled[1] if pooled[1] > 0 else 0.0
    residuals = [cells.combine(weights) for cells in arms]
    if metric.is_ratio:
        ratio = -float(weights[0, 1])
        origin = _origin_of_ratios(residuals, ratio, level)
        samples = [
            _ratio_sample(cells, rest, ratio - origin, level)
            for cells, rest in zip(arms, residuals, strict=True)
        ]
    else:
        origin = _origin_of_means(residuals, level)
        samples = [
            _mean_sample(adjusted, origin, level, raw=cells)
            for cells, adjusted in zip(arms, residuals, strict=True)
        ]
    return Evidence(tuple(samples), origin, metric.is_ratio)


def observed_value(metric: MetricSketch, cells: Cells) -> float | None:
    """The mean or ratio in the data; None for a ratio with nothing to divide by."""
    return _raw_estimate(cells, metric.is_ratio)[0]


def _raw_estimate(cells: Cells, is_ratio: bool) -> tuple[float | None, float]:
    """The unadjusted metric and its sampling variance, by the delta method for a ratio."""
    mean, comoment = cells.moments()
    size = float(mean[1]) if is_ratio else 1.0
    if size <= 0:
        return None, 0.0
    if cells.zeros.sum() == cells.n:
        return 0.0, 0.0
    value = float(mean[0]) / size
    weights = np.array([1.0, -value][: 1 + is_ratio])
    squares = weights @ comoment[: len(weights), : len(weights)] @ weights
    return value, _variance_of_mean(squares, cells.n) / size**2


def _variance_of_mean(squares: float, n: float) -> float:
    return max(float(squares), 0.0) / (n * max(n - 1, 1))


def _covariate_slopes(means: Floats, comoments: Floats, units: float, first: int) -> Floats:
    covariates = comoments[:, first:, first:].sum(axis=0)
    with_metric = comoments[:, 0, first:].sum(axis=0)
    if first == 2:
        ratios = np.divide(means[:, 0], means[:, 1], np.zeros(len(means)), where=means[:, 1] > 0)
        with_metric = with_metric - ratios @ comoments[:, 1, first:]
    scale = np.sqrt(np.maximum(covariates.diagonal(), 0))
    useful = scale > 1e-13 * np.sqrt(units) * np.abs(means[:, first:]).max(axis=0, initial=0)
    if not useful.any() or units < _UNITS_PER_COVARIATE * (useful.sum() + 1):
        return np.zeros(len(scale))
    scale = np.where(useful, scale, np.inf)
    correlations = covariates / np.outer(scale, scale)
    slopes: Floats = np.linalg.lstsq(correlations, with_metric / scale, rcond=1e-10)[0] / scale
    return slopes


def _origin_of_means(arms: Sequence[Cells], level: float = 0.0) -> float:
    """The point of the range nearest zero."""
    if any(cells.moments_only for cells in arms):
        return 0.0
    low = min(float((cells.origin + cells.low).min()) for cells in arms) + level
    high = max(float((cells.origin + cells.high).max()) for cells in arms) + level
    return min(max(low, 0.0), high)


def _origin_of_ratios(arms: Sequence[Cells], ratio: float, level: float) -> float:
    """The pooled ratio if all units lie very near it, and otherwise zero."""
    cells = Cells.merge(arms)
    reach = np.abs(np.array([cells.low, cells.high]) + cells.origin + level).max(axis=0)
    return ratio if (reach <= 1e-3 * abs(ratio) * cells.mean[:, 1]).all() else 0.0


def _mean_sample(
    cells: Cells, origin: float, level: float = 0.0, *, raw: Cells | None = None
) -> Sample:
    mean, comoment = cells.moments(origin - level)
    estimate, variance = float(mean[0]), _variance_of_mean(comoment[0, 0], cells.n)
    if raw is not None:
        observed, raw_variance = _raw_estimate(raw, False)
    else:
        no_events = cells.zeros.sum() == cells.n
        observed, raw_variance = (0.0, 0.0) if no_events else (origin + estimate, variance)
    offset = cells.origin - (origin - level)
    return Sample(cells.n, observed, estimate, variance, raw_variance, cells, 0.0, offset)


def _ratio_sample(raw: Cells, cells: Cells, slope: float, level: float) -> Sample:
    observed, raw_variance = _raw_estimate(raw, True)
    (residual, size), comoment = cells.moments(-level)
    excess = float(residual / size) if size > 0 else 0.0
    weights = np.array([1.0, -excess])
    variance = _variance_of_mean(weights @ comoment @ weights, cells.n) / (float(size) or 1.0) ** 2
    if raw.width == 2 and raw_variance:
        raw_variance = variance
    offset = cells.origin + level
    return Sample(cells.n, observed, slope + excess, variance, raw_variance, cells, slope, offset)


def _denominator_regression(cells: Cells) -> tuple[Floats, Floats]:
    """In each bin, the denominator's slope on the residual and its SD about that line."""
    squares, products, sizes = (cells.comoment[:, i, j] for i, j in ((0, 0), (0, 1), (1, 1)))
    along = np.divide(products, squares, np.zeros(len(squares)), where=squares > 0)
    left = sizes - along * products
    return along, np.sqrt(np.where(left > 1e-9 * np.abs(sizes), left, 0) / cells.count)


def _without_repeats(values: Floats, masses: Floats, sizes: Floats | None) -> Atoms:
    """Atoms with equal points joined, so that data with few distinct values are their own atoms."""
    points = values.ravel() if sizes is None else values.ravel() + 1j * sizes.ravel()
    order = points.argsort(kind="stable")
    points = points[order]
    starts = np.flatnonzero(np.concatenate([[True], points[1:] != points[:-1]]))
    points, totals = points[starts], np.add.reduceat(masses.ravel()[order], starts)
    return Atoms(points.real, totals, None if sizes is None else points.imag)
