"""One metric's effects: each arm against the control, overall and in every segment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from finetti.inference import remarks
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.inference.evidence import Evidence, gather_evidence, observed_value
from finetti.inference.posterior import contrasts, gaussian_contrast, is_gaussian, posteriors
from finetti.inference.quantiles import quantile_arms
from finetti.sketching.groups import (
    Place,
    label_in,
)
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.contrast import Contrast, chances_of_best
from finetti.stats.distributions.distribution import Affine, Distribution

FEWEST_UNITS = 2


def estimate_effects(
    metric: MetricSketch,
    arms: Sequence[str],
    control: str,
    segments: Sequence[Place],
    spec: VerdictSpec,
) -> list[Effect]:
    """The effect of each of ``arms`` in each of ``segments``, where no labels stand for all."""
    falls = (name := metric.metric.name) in spec.lower_is_better
    blanks = [
        Effect(
            name,
            arm,
            control,
            label_in(place, "segment"),
            0,
            0,
            None,
            None,
            place=place,
            lower_is_better=falls,
        )
        for place in segments
        for arm in arms
    ]
    if metric.metric.kind == "quantile":
        effects = [_quantile_effect(metric, blank, spec) for blank in blanks]
    else:
        effects = _mean_effects(metric, blanks, spec)
    rivals = [effects[start : start + len(arms)] for start in range(0, len(effects), len(arms))]
    effects = [effect for rival in rivals for effect in _ranked(metric, rival, spec)]
    if metric.uncapped is None:
        return effects
    uncapped = estimate_effects(metric.uncapped, arms, control, segments, spec)
    return [replace(e, cap=metric.cap, uncapped=u) for e, u in zip(effects, uncapped, strict=True)]


def with_contrast(
    effect: Effect, contrast: Contrast, level: float, *, centre: float | None = None
) -> Effect:
    """``effect`` with all that follows from the two arms' posteriors.

    Expected losses take the difference to have mean ``centre``, if that is given.
    """
    lift = contrast.lift if effect.observed_control != 0 else None
    p_better = 1 - contrast.p_greater if effect.lower_is_better else contrast.p_greater
    gain = contrast.treatment.tabulated.mean - contrast.control.tabulated.mean
    shift = 0.0 if centre is None else centre - gain
    below = contrast.shortfall(shift)
    above = max(below + gain + shift, 0.0)
    return replace(
        effect,
        difference=Estimate.of(contrast.difference, level),
        lift=Estimate.of(lift, level) if lift else None,
        p_better=p_better,
        p_best=p_better,
        p_best_control=1 - p_better,
        expected_loss=above if effect.lower_is_better else below,
        expected_loss_control=below if effect.lower_is_better else above,
        posterior=_from_zero(contrast.treatment, contrast.origin),
        posterior_control=_from_zero(contrast.control, contrast.origin),
        notes=effect.notes if lift else (*effect.notes, remarks.no_lift(effect)),
    )


def _from_zero(posterior: Distribution, origin: float) -> Distribution:
    return Affine(posterior, origin) if origin else posterior


def _mean_effects(metric: MetricSketch, blanks: list[Effect], spec: VerdictSpec) -> list[Effect]:
    observed = [_observe(metric, blank) for blank in blanks]
    ready = [(effect, evidence) for effect, evidence in observed if evidence]
    streams = None
    if spec.resamples:
        streams = [spec.rng_for(e.metric, e.segment, e.arm).spawn(2) for e, _ in ready]
    found = iter(contrasts([evidence for _, evidence in ready], spec, streams))
    return [
        _inferred(metric, effect, evidence, next(found), spec) if evidence else effect
        for effect, evidence in observed
    ]


def _observe(metric: MetricSketch, blank: Effect) -> tuple[Effect, Evidence | None]:
    """What the data show, and the evidence if they allow any inference."""
    arm, control = (metric.cells(label, blank.place) for label in (blank.arm, blank.control))
    evidence = gather_evidence(metric, arm, control) if arm and control else None
    if evidence:
        values = [sample.observed for sample in evidence.samples]
    else:
        values = [observed_value(metric, cells) if cells else None for cells in (arm, control)]
    effect = replace(
        blank,
        n=round(arm.n) if arm else 0,
        n_control=round(control.n) if control else 0,
        observed=values[0],
        observed_control=values[1],
    )
    obstacle = remarks.too_little_data(effect, FEWEST_UNITS)
    if evidence and not obstacle:
        obstacle = remarks.nothing_to_infer(effect, evidence)
    return (replace(effect, notes=(obstacle,)), None) if obstacle else (effect, evidence)


def _inferred(
    metric: MetricSketch, effect: Effect, evidence: Evidence, contrast: Contrast, spec: VerdictSpec
) -> Effect:
    arm, control = evidence.samples
    # The default prior raises a small arm's posterior mean, which must not pass for a gain.
    centre = arm.estimate - control.estimate if spec.prior == "default" else None
    effect = with_contrast(effect, contrast, spec.level, centre=centre)
    gaussian = gaussian_contrast(evidence)
    notes = remarks.about_data(effect, evidence, metric)
    if is_gaussian(evidence, spec):
        notes += remarks.gaussian_lift_disagrees(effect)
    else:
        notes += remarks.gaussian_disagrees(effect, gaussian, spec.level)
    chance = contrast.p_greater
    drawn = spec.resamples and not evidence.moments_only
    return replace(
        effect,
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


def _quantile_effect(metric: MetricSketch, blank: Effect, spec: VerdictSpec) -> Effect:
    labels = [label for label in (blank.arm, blank.control) if metric.cells(label, blank.place)]
    present = quantile_arms(metric, labels, blank.place, spec) if labels else None
    found = dict(zip(labels, present or (), strict=False))
    arm, control = found.get(blank.arm), found.get(blank.control)
    effect = replace(
        blank,
        n=arm.n if arm else 0,
        n_control=control.n if control else 0,
        observed=arm.observed if arm else None,
        observed_control=control.observed if control else None,
    )
    if obstacle := remarks.too_little_data(effect, FEWEST_UNITS):
        return replace(effect, notes=(obstacle,))
    assert arm and control
    evidence = _evidence_in(metric, (blank.arm, blank.control), blank.place)
    if not evidence.varies:
        return replace(effect, notes=(remarks.NO_VARIATION,))
    contrast = Contrast(arm.posterior, control.posterior)
    notes = tuple(dict.fromkeys(arm.notes + control.notes))
    effect = replace(effect, p_equal=contrast.p_equal, notes=notes)
    return with_contrast(effect, contrast, spec.level)


def _evidence_in(metric: MetricSketch, arms: Sequence[str], place: Place) -> Evidence:
    return gather_evidence(metric, *filter(None, (metric.cells(arm, place) for arm in arms)))


def _ranked(metric: MetricSketch, effects: list[Effect], spec: VerdictSpec) -> list[Effect]:
    """The effects of one segment, with the chance of being best taken over all its arms."""
    inferred = [e for e in effects if e.p_better is not None]
    # An arm that is constant like the control has no effect of its own, but is still a rival.
    rivals = [e.arm for e in effects if e.p_better is not None or remarks.NO_VARIATION in e.notes]
    if not inferred or len(rivals) < 2:
        return effects
    first = inferred[0]
    labels = [first.control, *rivals]
    if metric.metric.kind == "quantile":
        arms = [a.posterior for a in quantile_arms(metric, labels, first.place, spec) or ()]
    else:
        streams = [spec.rng_for(first.metric, first.segment).spawn(len(labels))]
        (arms,) = posteriors([_evidence_in(metric, labels, first.place)], spec, streams)
    chances = chances_of_best(arms, lowest=first.lower_is_better).tolist()
    best = dict(zip(labels, chances, strict=True))
    return [
        e if e.p_better is None else replace(e, p_best=best[e.arm], p_best_control=chances[0])
        for e in effects
    ]
