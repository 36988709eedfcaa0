"""One metric's effects: each arm against the control, overall and in every segment."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from finetti.inference.comparing import remarks
from finetti.inference.effect import Effect
from finetti.inference.kinds import Kind, kind_of
from finetti.sketching.groups import Place, label_in, segment_column
from finetti.sketching.model import MetricSketch
from finetti.sketching.strata_notes import left_out
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import in_batches
from finetti.stats.distributions.contrast import chances_of_best

_EFFECTS_AT_ONCE = 128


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
    return next(estimate_each([metric], arms, control, places, spec, ranked=ranked))


def estimate_each(
    metrics: Sequence[MetricSketch],
    arms: Sequence[str],
    control: str,
    places: Sequence[Place],
    spec: VerdictSpec,
    *,
    ranked: bool = True,
) -> Iterator[list[Effect]]:
    """`estimate_effects` for each metric in turn. Those with few effects share batches."""
    compared = [(arm, control, place) for place in places for arm in arms]

    def together(kinds: list[Kind]) -> list[list[Effect]]:
        asked = [(k, [_blank(k.sketched, *each, spec) for each in compared]) for k in kinds]
        found = zip(kinds, kinds[0].effects_together(asked, spec), strict=True)
        return [
            _finished(kind, effects, len(arms) if ranked else 1, spec) for kind, effects in found
        ]

    step = max(_EFFECTS_AT_ONCE // max(len(compared), 1), 1)
    for some in (metrics[start : start + step] for start in range(0, len(metrics), step)):
        kinds = [kind_of(each) for metric in some for each in (metric, metric.uncapped) if each]
        found = iter(in_batches(together, kinds, lambda kind: (type(kind), 1), len(kinds)))
        for metric in some:
            effects = next(found)
            if metric.uncapped:
                both = zip(effects, next(found), strict=True)
                effects = [e.but(cap=metric.cap, floor=metric.floor, uncapped=u) for e, u in both]
            yield effects


def _finished(kind: Kind, effects: list[Effect], rivals: int, spec: VerdictSpec) -> list[Effect]:
    """With notes on strata, and each run of so many ``rivals`` ranked among themselves."""
    effects = [_with_strata(kind.sketched, effect) for effect in effects]
    runs = (effects[start : start + rivals] for start in range(0, len(effects), rivals))
    return [effect for run in runs for effect in _ranked(kind, run, spec)]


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
