"""What one arm's cells show of its values: their mean, spread and tail."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from finetti.inference.arms import shape
from finetti.inference.arms.evidence import Evidence, level_evidence, own_evidence
from finetti.inference.arms.sample import Sample
from finetti.inference.comparing.remarks import FEWEST_UNITS
from finetti.inference.estimate import Estimate
from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group, label_in, segment_column
from finetti.sketching.model import MetricSketch
from finetti.stats.dirichlet.cdf_band import CdfBand
from finetti.teaching.central_limit import MeanShape

_EMPTY = Note("empty_arm", "There are no values here.")
_ONE_UNIT = Note("one_unit", "There is only one unit, which is too few for a spread or interval.")
CONSTANT = Note("no_variation", "There is no variation: every unit has the same value.")
_NO_DENOMINATOR = Note("no_denominator", "The denominator totals zero, so there is no ratio.")
_NO_VARIANCE = Note("no_variance", "The summary gives no SD or variance, so there is no interval.")
_SUMMARY = Note(
    "gaussian_approximation",
    "A summary table does not show zeros or tails, and its interval is Gaussian.",
)
_UNWEIGHTED = Note(
    "shape_unweighted",
    "Strata weigh the observed value and its interval. Zeros, spread and tail are of the values "
    "as they are.",
)
_COVARIATES = Note(
    "adjusted_sketch",
    "A sketch made with --adjust keeps the tail of the adjusted values, not of these. "
    "For the tail, describe the rows.",
)


@dataclass(frozen=True)
class ArmSummary:
    """One metric in one arm, overall or in one segment of the column ``by``.

    A value that cannot be given is None, and a note says why.

    Attributes
    ----------
    n
        Randomized units that have a value.
    observed, posterior
        The metric in the data and in the population: a mean, a ratio or a quantile.
    mean, sd
        Of the units' values, with the divisor n - 1. A ratio's ``mean`` is the ratio.
    skewness, kurtosis
        ``m3 / m2**1.5`` and the excess ``m4 / m2**2 - 3``, from moments with the divisor n.
    noise_to_signal
        ``sd / abs(mean)``.
    variance_in_largest, variance_in_top_percent
        The share of the variance held by the largest value, and by the largest 1% (rounded up).
    gaussian_n, central_limit
        The n from which the mean of such values is near enough Gaussian, and its way there.
    successes
        The number of ones, if every value of the metric is 0 or 1.
    """

    metric: str
    arm: str
    by: str | None = field(default=None, kw_only=True)
    segment: str | None
    n: int
    observed: float | None = None
    posterior: Estimate | None = None
    share_zero: float | None = None
    mean: float | None = None
    sd: float | None = None
    skewness: float | None = None
    kurtosis: float | None = None
    noise_to_signal: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    variance_in_largest: float | None = None
    variance_in_top_percent: float | None = None
    gaussian_n: int | None = None
    central_limit: tuple[MeanShape, ...] = ()
    successes: int | None = None
    cap: float | None = None
    floor: float | None = None
    notes: tuple[Note, ...] = ()
    cells: Cells | None = field(default=None, repr=False, compare=False)

    def cdf_band(self, *, level: float = 0.95) -> CdfBand | None:
        """Pointwise intervals for the values' CDF, or None where their shape is unknown."""
        return shape.cdf_band(self.cells, level) if self.cells else None


def summarise(
    metric: MetricSketch, groups: Sequence[Group], shapeless: Note | None = None
) -> list[tuple[ArmSummary, Evidence | None]]:
    """What each group's data show, and the evidence if there is enough of it for an interval.

    ``shapeless`` says why the metric has no values of its own, if it has none.
    """
    known = own_evidence(metric, groups)
    return [_summary(metric, group, known.get(group), shapeless) for group in groups]


def _summary(
    metric: MetricSketch, group: Group, evidence: Evidence | None, shapeless: Note | None
) -> tuple[ArmSummary, Evidence | None]:
    (arm, place), cells = group, metric.compared_cells(*group)
    summary = ArmSummary(
        metric.name,
        arm,
        label_in(place, "segment"),
        0,
        by=segment_column(place),
        cap=metric.cap,
        floor=metric.floor,
    )
    if cells is None or evidence is None:
        return replace(summary, notes=(_EMPTY,)), None
    has_covariates = cells.width > 1 + metric.is_ratio
    (sample,) = evidence.samples
    # Strata weigh the level, but the shape is of the values as they are.
    level = level_evidence(metric, arm, place) if metric.strata(place) else evidence
    observed = level.samples[0].observed
    summary = replace(summary, n=round(cells.n), observed=observed, mean=observed)
    obstacle = _obstacle(evidence)
    limit = shapeless or (_COVARIATES if has_covariates else None)
    limit = _SUMMARY if cells.moments_only else limit
    notes = tuple(filter(None, (obstacle, limit)))
    if not limit and not math.isclose(observed or 0, sample.observed or 0):
        notes += (_UNWEIGHTED,)
    figures = {} if shapeless else _spread(cells, sample, observed, obstacle, metric.is_rate)
    if not limit:
        figures["minimum"], figures["maximum"] = shape.extremes(cells)
        figures |= {"cells": cells} | ({} if obstacle else shape.tail_figures(sample))
    return replace(summary, notes=notes, **figures), level if obstacle in (None, CONSTANT) else None


def _spread(
    cells: Cells, sample: Sample, mean: float | None, obstacle: Note | None, is_rate: bool
) -> dict[str, Any]:
    """The fields of a summary on zeros and the SD, as far as the cells show them."""
    figures: dict[str, Any] = {}
    if not cells.moments_only:
        zeros = float(cells.zeros.sum())
        figures["share_zero"] = zeros / cells.n
        figures["successes"] = round(cells.n - zeros) if is_rate else None
    if obstacle in (None, CONSTANT):
        figures["sd"] = sd = 0.0 if obstacle else math.sqrt(sample.variance * cells.n)
        figures["noise_to_signal"] = sd / abs(mean) if mean else None
    return figures


def _obstacle(evidence: Evidence) -> Note | None:
    (sample,) = evidence.samples
    if sample.observed is None:
        return _NO_DENOMINATOR
    if sample.n < FEWEST_UNITS:
        return _ONE_UNIT
    if math.isnan(sample.variance):
        return _NO_VARIANCE
    return None if evidence.varies and sample.variance else CONSTANT
