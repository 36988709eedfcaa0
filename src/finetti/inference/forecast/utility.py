"""Joint draws of several metrics, and any utility of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from finetti.errors import DataError, OptionError
from finetti.inference.arms.evidence import evidence_in, level_evidence
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.arm_means import ArmMean
from finetti.inference.kinds import kind_of
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group, collapse
from finetti.sketching.model import MetricSketch
from finetti.spec.forecast import Draws, Utility
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import Floats
from finetti.stats.checks import draw_count

# With less than this share of its terms' variance left, a residual's correlations are out by 0.005.
_LEAST_LEFT = 1e-13


def joint_draws(
    experiment: Experiment, arm_means: Mapping[str, Mapping[str, ArmMean]], spec: VerdictSpec
) -> Draws:
    """Draws of each metric in each arm, as ``draws[arm][metric]``.

    Each metric keeps its own posterior. Within an arm their ranks are tied by a Gaussian copula,
    with the correlation of the metrics' influence values. Arms are independent, but for the doubt
    about an adjusted metric's covariates, which moves them all alike.
    """
    count = draw_count(spec.draws, sum(map(len, arm_means.values())))
    strata = (np.arange(count) + 0.5) / count
    shared = {m.name: _shared(m.uncapped or m, count, spec) for m in experiment.sketch.metrics}
    draws = {}
    for arm, own in arm_means.items():
        metrics = [metric for metric in experiment.sketch.metrics if metric.name in own]
        scores = spec.rng_for("joint", arm).multivariate_normal(
            np.zeros(len(metrics)), _correlation(experiment, arm, metrics), count, method="eigh"
        )
        ranks = scores.argsort(axis=0).argsort(axis=0).T
        draws[arm] = {
            name: own[name].centred().tabulated.quantile(strata)[rank] + shared[name]
            for name, rank in zip((m.name for m in metrics), ranks, strict=True)
        }
    return draws


def utilities(utility: Utility, actions: Sequence[Any], draws: Draws, count: int) -> Floats:
    """Each action's utility in each of the ``count`` draws."""
    rows = []
    for action in actions:
        # Copies, so that a utility that works in place cannot change the next action's draws.
        own = {arm: {name: x.copy() for name, x in each.items()} for arm, each in draws.items()}
        returned = utility(action, own)
        try:
            row = np.broadcast_to(np.asarray(returned, dtype=float), count)
        except (TypeError, ValueError):
            row = np.array([np.nan])
        if not np.isfinite(row).all():
            raise OptionError(
                f"The utility of {action!r} must be a finite number, or an array of {count:,} of "
                "them, one for each draw."
            )
        rows.append(row)
    return np.array(rows)


def _shared(metric: MetricSketch, count: int, spec: VerdictSpec) -> Floats | float:
    """Draws of the error in the mix of covariates and strata, in the metric's units."""
    arms = sorted(strata.units if (strata := metric.strata()) else (g.arm for g in metric.by(())))
    is_shared = strata.places if strata else metric.covariates
    if kind_of(metric).no_total or not (arms and is_shared):
        return 0.0
    noise: Floats = spec.rng_for("shared", metric.name).standard_normal(count)
    return evidence_in(metric, arms, ()).level_error * (noise - float(noise.mean()))


def _correlation(experiment: Experiment, arm: str, metrics: Sequence[MetricSketch]) -> Floats:
    """The correlation of the metrics' influence values. A quantile is tied to nothing."""
    joint = experiment.sketch.joint
    tied = [i for i, metric in enumerate(metrics) if not kind_of(metric).no_total]
    correlation = np.eye(len(metrics))
    if len(tied) < 2:
        return correlation
    if joint is None or Group(arm) not in (arms := collapse(joint.groups, (), Cells.merge)):
        raise OptionError(
            "A utility of several metrics needs their cross-products, which these data lack. "
            "Pass the rows, or one sketch of all the metrics, to decide itself."
        )
    mean, comoment = arms[Group(arm)].moments()
    weights = np.array(
        [_influence(metrics[i], arm, joint.columns[metrics[i].name], mean, comoment) for i in tied]
    )
    covariance = weights @ comoment @ weights.T
    scale = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.inf))
    correlation[np.ix_(tied, tied)] = covariance / np.outer(scale, scale)
    np.fill_diagonal(correlation, 1)
    return correlation


def _influence(
    metric: MetricSketch, arm: str, columns: Sequence[int], mean: Floats, comoment: Floats
) -> Floats:
    """A metric's influence value as a combination of the joint columns, of which it has these."""
    row, (first, *others) = np.zeros(len(mean)), columns
    row[first] = 1
    if metric.is_ratio and mean[below := others.pop(0)]:
        row[below] -= mean[first] / mean[below]
    if row @ comoment @ row < _LEAST_LEFT * (abs(row) @ np.sqrt(abs(comoment.diagonal()))) ** 2:
        if not level_evidence(metric, arm, ()).varies:
            return 0 * row
        raise DataError(
            f"The values of {metric.name!r} vary too little for their size, so its correlation "
            "with the other metrics, which a utility needs, is lost in rounding. Subtract a "
            "constant from the metric."
        )
    row[others] -= np.linalg.lstsq(comoment[np.ix_(others, others)], comoment[others] @ row)[0]
    return row
