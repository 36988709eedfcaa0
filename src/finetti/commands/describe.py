"""What happened? Each arm's mean, spread and tail."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

from finetti import limits
from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.inference import shape
from finetti.inference.estimate import Estimate
from finetti.inference.estimation import FEWEST_UNITS
from finetti.inference.evidence import Evidence, gather_evidence
from finetti.inference.experiment import find_arm
from finetti.inference.posterior import posteriors
from finetti.inference.quantiles import quantile_arms
from finetti.notes import Note
from finetti.sketching.build import build_sketch
from finetti.sketching.cells import Cells
from finetti.sketching.groups import (
    Group,
    Place,
    label_in,
)
from finetti.sketching.model import MetricSketch, RowCount, Sketch
from finetti.spec.commands import DescribeSpec
from finetti.spec.inference import IntervalSpec, VerdictSpec
from finetti.spec.prior import parse_prior
from finetti.stats.dirichlet.cdf_band import CdfBand
from finetti.stats.distributions.distribution import Affine
from finetti.teaching.central_limit import MeanShape

_JEFFREYS = parse_prior("beta:0.5,0.5")

_EMPTY = Note("empty_arm", "There are no values here.")
_ONE_UNIT = Note("one_unit", "There is only one unit, which is too few for a spread or interval.")
_CONSTANT = Note("no_variation", "There is no variation: every unit has the same value.")
_NO_DENOMINATOR = Note("no_denominator", "The denominator totals zero, so there is no ratio.")
_NO_VARIANCE = Note("no_variance", "The summary gives no SD or variance, so there is no interval.")
_SUMMARY = Note(
    "gaussian_approximation",
    "A summary table does not show zeros or tails, and its interval is Gaussian.",
)
_RATIO = Note(
    "ratio_of_totals",
    "A ratio of totals, such as a mean over clusters, has no values of its own to give a spread "
    "or a tail. For those, describe each column alone and without --cluster.",
)
_COVARIATES = Note(
    "adjusted_sketch",
    "A sketch made with --adjust keeps the tail of the adjusted values, not of these. "
    "For the tail, describe the rows.",
)


@dataclass(frozen=True)
class ArmSummary:
    """One metric in one arm, overall or in one segment.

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
    notes: tuple[Note, ...] = ()
    cells: Cells | None = field(default=None, repr=False, compare=False)

    def cdf_band(self, *, level: float = 0.95) -> CdfBand | None:
        """Pointwise intervals for the values' CDF, or None where their shape is unknown."""
        return shape.cdf_band(self.cells, level) if self.cells else None


@dataclass(frozen=True)
class Description(Result):
    """A summary of each metric in each arm, and then in each of the arm's segments."""

    command = "describe"
    records = "arms"

    arms: tuple[ArmSummary, ...]
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    sketch: Sketch = field(repr=False, compare=False)

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each arm, without its central-limit table."""
        return [
            {name: value for name, value in row.items() if name != "central_limit"}
            for row in super().to_rows()
        ]


@command(DescribeSpec)
def describe(data: Any, spec: DescribeSpec) -> Description:
    """Summarise each arm, or all rows as one group if there is no ``arm``.

    Examples
    --------
    >>> (deaths,) = describe({"patients": [1] * 72 + [0] * 328}).arms
    >>> deaths.mean, round(deaths.posterior.lower, 3), round(deaths.posterior.upper, 3)
    (0.18, 0.145, 0.22)
    """
    sketch, inference = build_sketch(data, spec), VerdictSpec.of(spec)
    control = None if spec.control is None else find_arm(spec.control, sketch.arms, "--control")
    labels = sorted(sketch.arms, key=lambda arm: arm != control)
    groups = [Group(arm, place) for place in ((), *sketch.segments) for arm in labels]
    limits.RESULT_CELLS.check(len(sketch.metrics) * len(groups), "The description")
    arms = [found for metric in sketch.metrics for found in _summaries(metric, groups, inference)]
    repeat = {**sketch.settings, **IntervalSpec.of(spec).replace(control=control).recorded()}
    return Description(tuple(arms), sketch.rows, sketch.notes, repeat, sketch)


def _summaries(metric: MetricSketch, groups: list[Group], spec: VerdictSpec) -> list[ArmSummary]:
    # An arm with no ones at all could still have had some.
    if metric.is_rate and not metric.is_ratio and spec.prior == "default":
        spec = spec.replace(prior=_JEFFREYS)
    observed = [_observe(metric, *group) for group in groups]
    if metric.metric.kind == "quantile":
        return [
            _with_quantile(metric, each[0], group, spec)
            for each, group in zip(observed, groups, strict=True)
        ]
    has_prior = not isinstance(spec.prior, str)
    ready = {
        index: evidence
        for index, (summary, evidence) in enumerate(observed)
        if evidence
        and (_CONSTANT not in summary.notes or (has_prior and not evidence.moments_only))
    }
    summaries = [summary for summary, _ in observed]
    for index, (found,) in zip(ready, posteriors(list(ready.values()), spec), strict=True):
        posterior = Estimate.of(Affine(found, ready[index].origin), spec.level)
        summaries[index] = replace(summaries[index], posterior=posterior)
    return summaries


def _observe(metric: MetricSketch, arm: str, place: Place) -> tuple[ArmSummary, Evidence | None]:
    """What the data show, and the evidence if there is enough of it for an interval."""
    cells = metric.cells(arm, place)
    summary = ArmSummary(metric.metric.name, arm, label_in(place, "segment"), 0, cap=metric.cap)
    if cells is None:
        return replace(summary, notes=(_EMPTY,)), None
    unadjusted = metric.without_covariates(cells)
    has_covariates = cells.width > unadjusted.width
    evidence = gather_evidence(metric, unadjusted)
    (sample,) = evidence.samples
    summary = replace(summary, n=round(cells.n), observed=sample.observed, mean=sample.observed)
    obstacle = _obstacle(evidence)
    limit = _RATIO if metric.is_ratio else _COVARIATES if has_covariates else None
    limit = _SUMMARY if cells.moments_only else limit
    figures: dict[str, Any] = {"notes": tuple(filter(None, (obstacle, limit)))}
    if not metric.is_ratio and not cells.moments_only:
        zeros = float(cells.zeros.sum())
        figures["share_zero"] = zeros / cells.n
        figures["successes"] = round(cells.n - zeros) if metric.is_rate else None
    if not metric.is_ratio and obstacle in (None, _CONSTANT):
        figures["sd"] = sd = 0.0 if obstacle else math.sqrt(sample.variance * cells.n)
        figures["noise_to_signal"] = sd / abs(summary.mean) if summary.mean else None
    if not limit:
        figures["minimum"], figures["maximum"] = shape.extremes(cells)
        figures |= {"cells": cells} | ({} if obstacle else shape.tail_figures(sample))
    return replace(summary, **figures), evidence if obstacle in (None, _CONSTANT) else None


def _obstacle(evidence: Evidence) -> Note | None:
    (sample,) = evidence.samples
    if sample.observed is None:
        return _NO_DENOMINATOR
    if sample.n < FEWEST_UNITS:
        return _ONE_UNIT
    if math.isnan(sample.variance):
        return _NO_VARIANCE
    return None if evidence.varies and sample.variance else _CONSTANT


def _with_quantile(
    metric: MetricSketch, summary: ArmSummary, group: Group, spec: VerdictSpec
) -> ArmSummary:
    found = quantile_arms(metric, [summary.arm], group.place, spec)
    if not found:
        return summary
    (arm,) = found
    summary = replace(summary, observed=arm.observed)
    if arm.n < FEWEST_UNITS or summary.sd == 0:
        return summary
    posterior = Estimate.of(arm.posterior, spec.level)
    return replace(summary, posterior=posterior, notes=summary.notes + arm.notes)
