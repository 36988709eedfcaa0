"""Segments' effects drawn toward each other, with the evidence that they differ at all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from finetti.inference.effect import Effect, Heterogeneity, Shrunk
from finetti.inference.estimate import Estimate
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import Distribution, Normal
from finetti.stats.hierarchy.random_effects import RandomEffects, SigmaPrior, fit_random_effects

Scale = Literal["lift", "difference"]


@dataclass(frozen=True)
class _LiftFromLogRatio(Distribution):
    """The law of exp(base) - 1."""

    base: Distribution

    def _cdf(self, x: Floats) -> Floats:
        return self.base._cdf(np.log1p(np.maximum(x, -1 + 1e-16)))

    def _quantile(self, p: Floats) -> Floats:
        return np.expm1(self.base._quantile(p))


def shrink_segments(
    overall: Effect, segments: Sequence[Effect], level: float
) -> tuple[list[Effect], Heterogeneity | None]:
    """One arm's effects on one metric in its ``segments``, each with its shrunk estimate.

    Lift is shrunk where it is defined, since segments with different baselines often share a
    lift and seldom a difference. The others get their difference shrunk.
    """
    shrunk: dict[int, Shrunk] = {}
    evidence = None
    scales: tuple[Scale, ...] = ("lift", "difference") if overall.lift else ("difference",)
    for scale in scales:
        wanted = any(e.difference and i not in shrunk for i, e in enumerate(segments))
        found = {i: x for i, e in enumerate(segments) if (x := _spread_out(getattr(e, scale)))}
        # A sparse segment's lift is skewed and its width grows with it; its log ratio is neither.
        logarithmic = scale == "lift" and all(e.upper > -1 for e in found.values())
        found = {i: e for i, e in found.items() if e.median > -1 or not logarithmic}
        if not wanted or len(found) < 2:
            continue
        raw, first = list(found.values()), evidence is None
        fit, results = _shrink(raw, scale, level, logarithmic=logarithmic, may_differ=first)
        shrunk = dict(zip(found, results, strict=True)) | shrunk
        evidence = evidence or Heterogeneity(
            overall.metric, overall.arm, scale, _p_differ(fit), Estimate.of(fit.sigma, level)
        )
    return [replace(e, shrunk=shrunk.get(i)) for i, e in enumerate(segments)], evidence


def _spread_out(estimate: Estimate | None) -> Estimate | None:
    return estimate if estimate and estimate.upper > estimate.lower else None


def _shrink(
    raw: list[Estimate], scale: Scale, level: float, *, logarithmic: bool, may_differ: bool
) -> tuple[RandomEffects, list[Shrunk]]:
    lower, median, upper = np.array([[e.lower, e.median, e.upper] for e in raw]).T
    if logarithmic:
        median, upper = np.log1p(median), np.log1p(upper)
        # Adjustment or a refund can take a sparse segment's lower end past -100%.
        lower = np.log1p(lower, out=2 * median - upper, where=lower > -1)
    tail = (1 - level) / 2
    errors = np.maximum((upper - lower) / (2 * Normal(0, 1).quantile(1 - tail)), 1e-150)
    typical = math.sqrt(len(errors) / float(np.sum((errors.min() / errors) ** 2))) * errors.min()
    fit = fit_random_effects(median, errors, SigmaPrior("half-cauchy", float(typical)))
    chances = np.array([tail, 0.5, 1 - tail])
    estimates = fit.groups.quantiles(chances)
    deviations = fit.deviations.quantiles(chances[[0, 2]])
    differs = (deviations[:, 0] > 0) | (deviations[:, 1] < 0)
    results = []
    for index, row in enumerate((np.expm1(estimates) if logarithmic else estimates).tolist()):
        posterior = _LiftFromLogRatio(fit.groups[index]) if logarithmic else fit.groups[index]
        estimate = Estimate(row[1], row[0], row[2], posterior)
        results.append(Shrunk(scale, estimate, may_differ and bool(differs[index])))
    return fit, results


def _p_differ(fit: RandomEffects) -> float:
    """The chance that effects differ at all, from even prior odds."""
    return 1 / (1 + math.exp(min(-fit.log_bayes_factor, 700)))
