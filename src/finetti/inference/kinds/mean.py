"""The mean of a value that each unit has: revenue, a conversion, a category's share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from finetti.inference.arms.evidence import Evidence, evidence_in, evidence_in_each, observed_value
from finetti.inference.arms.posterior import (
    contrasts,
    gaussian_contrast,
    is_gaussian,
    posteriors,
    prior_pulls,
)
from finetti.inference.arms.summaries import CONSTANT, ArmSummary, summarise
from finetti.inference.comparing import remarks
from finetti.inference.comparing.contrasting import with_contrasts
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.inference.forecast.arm_means import ArmMean, arm_means, evidence_for
from finetti.inference.forecast.prediction import Total, predicted_total
from finetti.inference.kinds.base import Kind
from finetti.inference.simulation.baseline import Baseline, Runs, simulated_prior
from finetti.inference.simulation.means import extended_means, mean_baseline
from finetti.notes import Note
from finetti.sketching.groups import Group, Place, label_in
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.spec.prior import parse_prior
from finetti.stats.distributions.contrast import Contrast
from finetti.stats.distributions.distribution import Affine, Distribution

_JEFFREYS = parse_prior("beta:0.5,0.5")


class _Ready(NamedTuple):
    """An effect that has its observed values, and evidence enough for the rest."""

    metric: MetricSketch
    effect: Effect
    evidence: Evidence


class Mean(Kind):
    """Its posterior is that of a Dirichlet process's mean."""

    # Why there are no values whose shape could be described, if there are none.
    shapeless: ClassVar[Note | None] = None

    def summaries(self, groups: Sequence[Group], spec: VerdictSpec) -> list[ArmSummary]:
        # An arm with no ones at all could still have had some.
        if self.sketched.is_rate and not self.shapeless and spec.prior == "default":
            spec = spec.replace(prior=_JEFFREYS)
        observed = summarise(self.sketched, groups, self.shapeless)
        has_prior = not isinstance(spec.prior, str)
        ready = {
            index: evidence
            for index, (summary, evidence) in enumerate(observed)
            if evidence
            and (CONSTANT not in summary.notes or (has_prior and not evidence.moments_only))
        }
        summaries = [summary for summary, _ in observed]
        for index, (found,) in zip(ready, posteriors(list(ready.values()), spec), strict=True):
            posterior = Estimate.of(Affine(found, ready[index].origin), spec.level)
            summaries[index] = replace(summaries[index], posterior=posterior)
        return summaries

    def effects(self, blanks: Sequence[Effect], spec: VerdictSpec) -> list[Effect]:
        return self.effects_together([(self, blanks)], spec)[0]

    @classmethod
    def effects_together(
        cls, asked: Sequence[tuple[Self, Sequence[Effect]]], spec: VerdictSpec
    ) -> list[list[Effect]]:
        observed = [_observe_each(kind.sketched, blanks) for kind, blanks in asked]
        ready = [each for own in observed for each in own if isinstance(each, _Ready)]
        inferred = iter(_inferred(ready, spec))
        return [[next(inferred) if isinstance(e, _Ready) else e for e in own] for own in observed]

    def rivals(self, arms: Sequence[str], place: Place, spec: VerdictSpec) -> list[Distribution]:
        rng = spec.rng_for(self.sketched.name, label_in(place, "segment"))
        evidence = evidence_in(self.sketched, arms, place)
        return posteriors([evidence], spec, [rng.spawn(len(arms))])[0]

    def baseline(self, arms: Sequence[str], spec: VerdictSpec) -> Baseline | Note:
        return mean_baseline(self.sketched, arms, spec)

    def extended(
        self, effect: Effect, growth: float, runs: int, rng: np.random.Generator, spec: VerdictSpec
    ) -> Iterator[Runs]:
        evidence = evidence_for(self.sketched, effect)
        return extended_means(evidence, growth, runs, rng, simulated_prior(spec))

    def arm_means(self, effect: Effect) -> list[ArmMean]:
        return arm_means(self.sketched, effect)

    def total(self, effect: Effect, units: int, spec: VerdictSpec) -> Total:
        total = predicted_total(self.sketched, effect, units, spec)
        return replace(total, notes=total.notes + self.population_notes) if total.total else total


def _observe_each(metric: MetricSketch, blanks: Sequence[Effect]) -> list[Effect | _Ready]:
    asked = [((blank.arm, blank.control), blank.place) for blank in blanks]
    full = [(arms, at) for arms, at in asked if all(metric.compared_cells(a, at) for a in arms)]
    known = evidence_in_each(metric, full)
    return [_observe(metric, b, known.get(at)) for b, at in zip(blanks, asked, strict=True)]


def _observe(metric: MetricSketch, blank: Effect, evidence: Evidence | None) -> Effect | _Ready:
    """What the data show, with the evidence if they allow any inference."""
    if evidence:
        units, values = zip(*((each.n, each.observed) for each in evidence.samples), strict=True)
    else:
        arms = [metric.compared_cells(label, blank.place) for label in (blank.arm, blank.control)]
        seen = [(cells.n, observed_value(metric, cells)) if cells else (0, None) for cells in arms]
        units, values = zip(*seen, strict=True)
    effect = blank.but(
        n=round(units[0]), n_control=round(units[1]), observed=values[0], observed_control=values[1]
    )
    obstacle = remarks.too_little_data(effect)
    if evidence and not (obstacle := obstacle or remarks.nothing_to_infer(effect, evidence)):
        return _Ready(metric, effect, evidence)
    return effect.but(notes=(obstacle,))


def _inferred(ready: list[_Ready], spec: VerdictSpec) -> list[Effect]:
    streams = None
    if spec.resamples:
        streams = [spec.rng_for(e.metric, e.segment, e.arm).spawn(2) for _, e, _ in ready]
    found = contrasts([each.evidence for each in ready], spec, streams)
    pulled = [
        effect.but(pulls=prior_pulls(evidence, contrast, spec.prior))
        for (_, effect, evidence), contrast in zip(ready, found, strict=True)
    ]
    filled = zip(ready, with_contrasts(pulled, found, spec.level), found, strict=True)
    return [
        _annotated(metric, effect, evidence, contrast, spec)
        for (metric, _, evidence), effect, contrast in filled
    ]


def _annotated(
    metric: MetricSketch, effect: Effect, evidence: Evidence, contrast: Contrast, spec: VerdictSpec
) -> Effect:
    gaussian = gaussian_contrast(evidence)
    notes = remarks.about_data(effect, evidence, metric)
    if is_gaussian(evidence, spec):
        notes += remarks.gaussian_lift_disagrees(effect)
    else:
        notes += remarks.gaussian_disagrees(effect, gaussian, spec.level)
    chance = effect.p_better or 0.0
    drawn = spec.resamples and not evidence.moments_only
    return effect.but(
        p_equal=contrast.p_equal if drawn and spec.method == "bootstrap" else None,
        variance_reduction=_variance_reduction(evidence),
        monte_carlo_error=math.sqrt(chance * (1 - chance) / spec.draws) if drawn else None,
        gaussian_lift=gaussian.lift,
        gaussian_difference=gaussian.difference,
        notes=(*effect.notes, *notes),
    )


def _variance_reduction(evidence: Evidence) -> float | None:
    slopes, samples = evidence.adjustment.slopes, evidence.samples
    if not slopes.any():
        return 0.0 if slopes.size else None
    raw = sum(sample.raw_variance for sample in samples)
    return 1 - sum(sample.variance for sample in samples) / raw if raw else 0.0
