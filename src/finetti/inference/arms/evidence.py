"""The arms being compared, on one scale, and the default prior that they set."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from finetti.inference.arms.adjustment import Adjustment, fit_adjustment
from finetti.inference.arms.balance import unbalanced
from finetti.inference.arms.sample import Sample, raw_estimate
from finetti.inference.arms.weighting import Weighting
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Place
from finetti.sketching.model import MetricSketch
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.prior import DefaultPrior

_ROUNDING = 1e-15
# Totals over a cluster gather more rounding than a single value has.
_RATIO_ROUNDING = 1e-13
_WHOLES: WeakKeyDictionary[MetricSketch, dict[object, list[Cells]]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arms on a common scale, measured from ``origin`` so that 1e9 ± 1 keeps its digits.

    ``slope`` is a ratio's pooled value, measured from the origin too, and zero for a mean.
    With a ``weighting`` of strata, the samples hold its weighted cells. ``arms`` are their labels,
    where those are known.
    """

    samples: tuple[Sample, ...]
    origin: float
    is_ratio: bool
    slope: float
    adjustment: Adjustment
    weighting: Weighting | None = None
    arms: tuple[str, ...] = ()

    @cached_property
    def moments_only(self) -> bool:
        """Whether a summary table is all that is known of some arm."""
        return any(sample.residuals.moments_only for sample in self.samples)

    @cached_property
    def level_error(self) -> float:
        """The standard error that the mix of covariates and strata adds to all the arms alike."""
        size = sum(s.total_size for s in self.samples) / sum(s.n for s in self.samples)
        of_strata = self.weighting.level_error if self.weighting else 0.0
        return math.hypot(self.adjustment.level_error / (size or 1.0), of_strata)

    @cached_property
    def default_prior(self) -> DefaultPrior:
        """About one more observation for each arm, set by the units' pooled residuals."""
        return DefaultPrior.of(self.samples, self.slope)

    def default_atoms(self, arm: int) -> Atoms:
        """What the default prior adds to an arm: once, and in the strata where it is thinnest."""
        seen = self.weighting and self.weighting.seen_by(arm)
        source = _on_one_scale(seen, self.adjustment, self.is_ratio) if seen else self
        atoms = source.default_prior.atoms(arm, is_ratio=self.is_ratio)
        return atoms if source is self else atoms.shifted(source.origin - self.origin)

    @property
    def explained(self) -> bool:
        """Whether the covariates leave nothing of the metric's variation."""
        left = sum(sample.variance for sample in self.samples)
        return left < 1e-20 * sum(sample.raw_variance for sample in self.samples)

    @cached_property
    def varies(self) -> bool:
        """Whether the units differ by more than rounding."""
        if self.moments_only:
            return any(
                s.variance > 0 or s.estimate != self.samples[0].estimate for s in self.samples
            )
        ends = np.array([sample.extremes(self.slope)[0] for sample in self.samples])
        low, high = ends.min(), ends.max()
        noise = _ROUNDING * max(abs(low), abs(high))
        if self.is_ratio:
            largest = sum(sample.residuals.mean[:, 1].max() for sample in self.samples)
            noise += _RATIO_ROUNDING * abs(self.origin + self.slope) * largest
        else:
            # 0.1 + 0.2 is no more than 0.3, but whole numbers differ however large they are.
            noise += min(_ROUNDING * abs(self.origin), 0.5)
        return bool(high - low > noise) and not self.explained


def gather_evidence(metric: MetricSketch, *arms: Cells, whole: Sequence[Cells] = ()) -> Evidence:
    """Put the arms' cells, less any covariates, on one scale. Only these arms affect the result.

    If they are part of ``whole`` arms, a covariate must be balanced there too.
    """
    terms = metric.terms if arms[0].width > 1 + metric.is_ratio else ()
    names = [term.covariate for term in terms]
    set_aside = unbalanced(arms, names) | unbalanced(whole, names)
    adjustment = fit_adjustment(arms, terms, set_aside, is_ratio=metric.is_ratio)
    return _on_one_scale(arms, adjustment, metric.is_ratio)


def evidence_in(metric: MetricSketch, arms: Sequence[str], place: Place) -> Evidence:
    """The evidence of those of ``arms`` that have units in ``place``, within any strata."""
    present, cells, weighting = _compared(metric, arms, place)
    # A segment alone may be too small to show that the treatment moves a covariate.
    wider = tuple((dimension, label) for dimension, label in place if dimension.role != "segment")
    whole = _whole(metric, arms, wider) if metric.covariates and wider != place else ()
    return replace(gather_evidence(metric, *cells, whole=whole), weighting=weighting, arms=present)


def raw_evidence(metric: MetricSketch, arms: Sequence[str], place: Place) -> Evidence:
    """The units' own values, with no covariates taken out, in the mix of strata of all arms."""
    present, cells, weighting = _compared(metric, arms, place)
    own = map(metric.without_covariates, weighting.reweighted() if weighting else cells)
    return replace(gather_evidence(metric, *own), arms=present)


def level_evidence(metric: MetricSketch, arm: str, place: Place) -> Evidence:
    """The evidence on one arm's own level, with no covariates taken out."""
    arms, (cells,), _ = _compared(metric, [arm], place)
    return replace(gather_evidence(metric, metric.without_covariates(cells)), arms=arms)


def observed_value(metric: MetricSketch, cells: Cells) -> float | None:
    """The mean or ratio in the data; None for a ratio with nothing to divide by."""
    return raw_estimate(cells, metric.is_ratio)[0]


def _compared(
    metric: MetricSketch, arms: Sequence[str], place: Place
) -> tuple[tuple[str, ...], list[Cells], Weighting | None]:
    found = {arm: cells for arm in arms if (cells := metric.compared_cells(arm, place))}
    weighting = Weighting.of(metric, list(found), metric.strata(place))
    return tuple(found), weighting.compared() if weighting else list(found.values()), weighting


def _whole(metric: MetricSketch, arms: Sequence[str], place: Place) -> list[Cells]:
    """The compared cells of a place that every segment asks for, and so are kept."""
    known = _WHOLES.setdefault(metric, {})
    if (key := (*arms, place)) not in known:
        known[key] = _compared(metric, arms, place)[1]
    return known[key]


def _on_one_scale(arms: Sequence[Cells], adjustment: Adjustment, is_ratio: bool) -> Evidence:
    if is_ratio:
        return _ratios(arms, adjustment)
    weights = [1.0, *-adjustment.slopes]
    residuals = [cells.combine(weights) if cells.width > 1 else cells for cells in arms]
    residuals = list(map(_stretched, residuals, adjustment.stretches))
    origin = _nearest_zero(residuals, adjustment.level)
    shift = adjustment.level - origin
    samples = (Sample.of(*pair, shift) for pair in zip(arms, residuals, strict=True))
    return Evidence(tuple(samples), origin, False, 0.0, adjustment)


def _stretched(residuals: Cells, factor: float) -> Cells:
    """The first column spread about its mean by this factor."""
    if factor == 1:
        return residuals
    wider = residuals.combine(np.diag([factor, 1.0][: residuals.width]))
    return replace(wider, origin=wider.origin - (factor - 1) * residuals.moments()[0][0])


def _nearest_zero(arms: Sequence[Cells], level: float) -> float:
    """The point of the range nearest zero."""
    if any(cells.moments_only for cells in arms):
        return 0.0
    low = min(float((cells.origin + cells.low).min()) for cells in arms) + level
    high = max(float((cells.origin + cells.high).max()) for cells in arms) + level
    return min(max(low, 0.0), high)


def _ratios(arms: Sequence[Cells], adjustment: Adjustment) -> Evidence:
    """Each arm is taken about its own ratio, so that a whale in one costs another no digits."""
    numerator, size = np.sum([cells.n * cells.moments()[0][:2] for cells in arms], axis=0).tolist()
    pooled, level = numerator / size if size > 0 else 0.0, adjustment.level
    ratios = [raw_estimate(cells, True)[0] or 0.0 for cells in arms]
    residuals = [
        cells.combine([[1, -ratio, *-adjustment.slopes], [0, 1, *0 * adjustment.slopes]])
        for cells, ratio in zip(arms, ratios, strict=True)
    ]
    residuals = list(map(_stretched, residuals, adjustment.stretches))
    cells = Cells.merge(residuals)
    reach = np.abs(np.array([cells.low, cells.high]) + cells.origin + level).max(axis=0)
    room = 1e-3 * abs(pooled) - (max(ratios) - min(ratios))
    # The origin is the pooled ratio only where every unit lies very near it.
    origin = pooled if (reach <= room * cells.mean[:, 1]).all() else 0.0
    samples = (
        Sample.of(raw, rest, level, ratio - origin)
        for raw, rest, ratio in zip(arms, residuals, ratios, strict=True)
    )
    return Evidence(tuple(samples), origin, True, pooled - origin, adjustment)
