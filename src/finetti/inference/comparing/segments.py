"""Segments' effects drawn toward each other, with the evidence that they differ at all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from finetti.inference.comparing.shrinkage import Readings, ends_of, estimates_of
from finetti.inference.effect import Effect, Heterogeneity, Shrunk
from finetti.inference.estimate import Estimate
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import STANDARD_NORMAL, Normal
from finetti.stats.distributions.relative import cdfs_of
from finetti.stats.hierarchy.mixture import learn_mixture, typical_error
from finetti.stats.hierarchy.oddity import chance_of_differing, sums_of_others
from finetti.stats.hierarchy.random_effects import SigmaPrior, fit_random_effects

Scale = Literal["lift", "difference"]

# Posteriors are not tabulated past this tail.
_LEAST_TAIL = 1e-9


def with_segments_shrunk(
    effects: Sequence[Effect], level: float
) -> tuple[list[Effect], list[Heterogeneity]]:
    """One metric's effects, with each arm's segments shrunk one column at a time."""
    overall = {effect.arm: effect for effect in effects if not effect.place}
    columns: dict[tuple[str | None, str], list[int]] = {}
    for at, effect in enumerate(effects):
        if effect.place:
            columns.setdefault((effect.by, effect.arm), []).append(at)
    found, heterogeneity = list(effects), []
    for (_, arm), rows in columns.items():
        shrunk, evidence = shrink_segments(overall[arm], [effects[at] for at in rows], level)
        for at, effect in zip(rows, shrunk, strict=True):
            found[at] = effect
        heterogeneity += [evidence] if evidence else []
    return found, heterogeneity


def shrink_segments(
    overall: Effect, segments: Sequence[Effect], level: float
) -> tuple[list[Effect], Heterogeneity | None]:
    """One arm's effects on one metric in its ``segments``, each with its shrunk estimate.

    Lift is shrunk where it is defined, since segments with different baselines often share a
    lift and seldom a difference. The others get their difference shrunk.
    """
    usable = {i: e for i, e in enumerate(segments) if _spread_out(e.difference)}
    shrunk: dict[int, Shrunk] = {}
    evidence = None
    scales: tuple[Scale, ...] = ("lift", "difference") if overall.lift else ("difference",)
    for scale in scales:
        if usable.keys() <= shrunk.keys() or not (column := _Column.of(usable, scale, level)):
            continue
        results, p_differ, spread = column.shrunk(level, may_differ=evidence is None)
        shrunk = results | shrunk
        if evidence is None:
            by = segments[0].by
            evidence = Heterogeneity(overall.metric, overall.arm, scale, p_differ, spread, by=by)
    return [e.but(shrunk=shrunk.get(i)) for i, e in enumerate(segments)], evidence


def _spread_out(estimate: Estimate | None) -> Estimate | None:
    return estimate if estimate and estimate.upper > estimate.lower else None


@dataclass(frozen=True, eq=False)
class _Pool:
    """The effect that segments share: the one at which their weighted differences balance.

    It rests on the data, not the posteriors, whose pull from the prior would add up over many
    sparse segments. A segment's weight comes from both its arms together, so it does not depend on
    which of them did better. On conversions this is Mantel and Haenszel's ratio.
    """

    differences: Floats
    # What each difference is a multiple of: the control's size for lift, and otherwise one.
    bases: Floats
    weights: Floats
    # (2, G): the variances of the arm and of the control.
    variances: Floats
    # The control's sign for lift, whose error grows with the effect, and otherwise zero.
    signs: Floats
    # The SD of each difference, were both arms alike.
    errors: Floats

    @classmethod
    def of(cls, effects: Sequence[Effect], scale: Scale) -> _Pool:
        n, observed, sds = np.array([_arms(effect) for effect in effects]).transpose(1, 2, 0)
        differences = np.array([_adjusted_difference(effect) for effect in effects])
        shares, variances = n / n.sum(axis=0), sds**2
        pooled = (shares * observed).sum(axis=0)
        noise = np.maximum((shares * n * variances).sum(axis=0) * (1 / n).sum(axis=0), 1e-300)
        weights, ones = noise.min() / noise, np.ones(len(effects))
        if scale == "difference":
            return cls(differences, ones, weights, variances, 0 * ones, np.sqrt(noise))
        controls, signs = pooled - shares[0] * differences, np.sign(pooled)
        weights = weights * np.abs(pooled)
        return cls(differences, signs * controls, weights, variances, signs, np.sqrt(noise))

    def without_each(self, included: Floats) -> tuple[Floats, Floats]:
        """For each segment, the effect that the other ``included`` ones share, and its error."""
        weights, (arm, control) = included * self.weights / self.weights.max(), self.variances
        gains, bases = sums_of_others(weights * np.array([self.differences, self.bases]))
        bases = np.maximum(bases, 1e-150)
        shared = gains / bases
        # The variance of a difference less `shared` bases is a quadratic in `shared`.
        terms = np.array([arm + control, 2 * self.signs * control, self.signs**2 * control])
        variance = (sums_of_others(weights**2 * terms) * [shared * 0 + 1, shared, shared**2]).sum(0)
        return shared, np.sqrt(np.maximum(variance, 0)) / bases


def _arms(effect: Effect) -> list[list[float]]:
    """The units, observed value and posterior SD of the arm and of the control."""
    assert effect.posterior and effect.posterior_control
    return [
        [effect.n, effect.n_control],
        [effect.observed or 0.0, effect.observed_control or 0.0],
        [effect.posterior.tabulated.sd, effect.posterior_control.tabulated.sd],
    ]


def _adjusted_difference(effect: Effect) -> float:
    if isinstance(effect.gaussian_difference, Normal):
        return effect.gaussian_difference.location
    return (effect.observed or 0.0) - (effect.observed_control or 0.0)


@dataclass(frozen=True, eq=False)
class _Column:
    """The segments that have an estimate on one ``scale``. ``rows`` place them in the pool."""

    scale: Scale
    raw: dict[int, Estimate]
    readings: Readings
    pool: _Pool
    rows: list[int]

    @classmethod
    def of(cls, effects: dict[int, Effect], scale: Scale, level: float) -> _Column | None:
        raw = {i: x for i, e in effects.items() if (x := _spread_out(getattr(e, scale)))}
        logarithmic = scale == "lift" and all(each.upper > -1 for each in raw.values())
        raw = {i: each for i, each in raw.items() if each.median > -1 or not logarithmic}
        if len(raw) < 2:
            return None
        readings = Readings.of(ends_of(list(raw.values())), level, logarithmic=logarithmic)
        # A segment whose control had no events has no lift of its own, but it counts in the pool.
        rows = [row for row, index in enumerate(effects) if index in raw]
        return cls(scale, raw, readings, _Pool.of(list(effects.values()), scale), rows)

    def shrunk(
        self, level: float, *, may_differ: bool
    ) -> tuple[dict[int, Shrunk], float, Estimate]:
        """Each segment's shrunk effect, the chance that they differ, and the SD between them."""
        readings, needed = (
            self.readings,
            STANDARD_NORMAL.quantile(1 - (1 - level) / 2 / len(self.raw)),
        )
        centres, doubts = self._centres_of_the_ordinary(needed)
        own = readings.errors(centres)
        errors = np.hypot(own, doubts)
        scores = self._scores(centres) * own / errors
        p_differ = chance_of_differing(scores, errors)
        differs = ((np.abs(scores) > needed) & (may_differ and p_differ > 0.5)).tolist()
        learnt = learn_mixture(readings.medians - centres, errors, symmetric=True)
        posteriors = learnt.posteriors(centres, doubts)
        estimates = estimates_of(posteriors, level, logarithmic=readings.logarithmic)
        found = zip(self.raw, estimates, differs, strict=True)
        prior = SigmaPrior("half-cauchy", typical_error(own))
        spread = Estimate.of(fit_random_effects(readings.medians, own, prior).sigma, level)
        return {i: Shrunk(self.scale, each, odd) for i, each, odd in found}, p_differ, spread

    def _centres_of_the_ordinary(self, needed: float) -> tuple[Floats, Floats]:
        """What the others expect of each segment, and its error, once the odd are set aside."""
        pool, included = self.pool, np.ones(len(self.pool.weights))
        while True:
            centres, doubts = pool.without_each(included)
            scores = np.abs(pool.differences - centres * pool.bases) / pool.errors
            centres, doubts = centres[self.rows], doubts[self.rows]
            if self.readings.logarithmic:
                # A ratio within its error of zero has no useful logarithm.
                ratios = np.maximum(1 + centres, np.maximum(doubts / 2, 1e-12))
                centres, doubts = np.log(ratios), doubts / ratios
            errors = np.hypot(self.readings.errors(centres), doubts)
            # The last two stay, as each other's centre.
            may_leave = included[self.rows].sum() > 2
            scores[self.rows] = may_leave * np.abs(self.readings.medians - centres) / errors
            scores *= included
            if scores.max() <= needed:
                return centres, doubts
            included[scores.argmax()] = 0

    def _scores(self, centres: Floats) -> Floats:
        """How far each segment lies above its centre, as the normal score of its exact tail."""
        points, raw = (
            np.expm1(centres) if self.readings.logarithmic else centres,
            [*self.raw.values()],
        )
        # A quantile may have mass on the centre itself, which speaks for neither side.
        sides = cdfs_of(raw, points[:, None] + np.outer([e.width for e in raw], [-1e-9, 1e-9]))
        chances: Floats = np.clip(0.5, sides[:, 0], sides[:, 1])
        chances = np.clip(chances, _LEAST_TAIL, 1 - _LEAST_TAIL)
        return -STANDARD_NORMAL.quantile(chances)
