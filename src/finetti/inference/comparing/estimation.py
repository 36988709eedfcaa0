"""One metric's effects: each arm against the control, overall and in every segment."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from finetti.inference.comparing import remarks
from finetti.inference.effect import Effect
from finetti.inference.kinds import Kind, kind_of
from finetti.sketching.groups import Place, label_in, segment_column
from finetti.sketching.model import MetricSketch
from finetti.sketching.strata_notes import left_out
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.contrast import chances_of_best


def estimate_effects(
    metric: MetricSketch,
    arms: Sequence[str],
    control: str,
    places: Sequence[Place],
    spec: VerdictSpec,
    *,
    ranked: bool = True,
) -> list[Effect]:
    """The effect of each of ``arms`` in each of ``places``, of which ``()`` is overall.

    Unless ``ranked``, each chance of being best is against the control alone.
    """
    blanks = [_blank(metric, arm, control, place, spec) for place in places for arm in arms]
    kind = kind_of(metric)
    effects = [_with_strata(metric, effect) for effect in kind.effects(blanks, spec)]
    rivals = [effects[start : start + len(arms)] for start in range(0, len(effects), len(arms))]
    if ranked:
        effects = [effect for rival in rivals for effect in _ranked(kind, rival, spec)]
    if metric.uncapped is None:
        return effects
    uncapped = estimate_effects(metric.uncapped, arms, control, places, spec, ranked=ranked)
    return [
        replace(e, cap=metric.cap, floor=metric.floor, uncapped=u)
        for e, u in zip(effects, uncapped, strict=True)
    ]


def _blank(metric: MetricSketch, arm: str, control: str, place: Place, spec: VerdictSpec) -> Effect:
    """An effect that only says what it is of."""
    return Effect(
        metric.name,
        arm,
        control,
        by=segment_column(place),
        segment=label_in(place, "segment"),
        n=0,
        n_control=0,
        observed=None,
        observed_control=None,
        lower_is_better=metric.name in spec.lower_is_better,
        place=place,
    )


def _with_strata(metric: MetricSketch, effect: Effect) -> Effect:
    """The units' worth, and a note on strata that a segment leaves out, or if none are left."""
    strata = metric.strata(effect.place)
    if strata and strata.places:
        effect = replace(effect, worth=strata.worth)
    if not (strata and strata.left_out and (effect.segment is not None or not strata.places)):
        return effect
    others = effect.notes if strata.places else ()
    return replace(effect, notes=(left_out(strata), *others))


def _ranked(kind: Kind, effects: list[Effect], spec: VerdictSpec) -> list[Effect]:
    """The effects of one segment, with the chance of being best taken over all its arms."""
    inferred = [e for e in effects if e.p_better is not None]
    # An arm that is constant like the control has no effect of its own, but is still a rival.
    rivals = [e.arm for e in effects if e.p_better is not None or remarks.NO_VARIATION in e.notes]
    if not inferred or len(rivals) < 2:
        return effects
    first = inferred[0]
    labels = [first.control, *rivals]
    arms = kind.rivals(labels, first.place, spec)
    chances = chances_of_best(arms, lowest=first.lower_is_better).tolist()
    best = dict(zip(labels, chances, strict=True))
    return [
        e if e.p_better is None else replace(e, p_best=best[e.arm], p_best_control=chances[0])
        for e in effects
    ]
