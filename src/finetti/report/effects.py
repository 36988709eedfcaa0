"""Effects as tables, sentences and notes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from finetti.inference.effect import Effect, Heterogeneity, Verdict
from finetti.inference.estimate import Estimate
from finetti.inference.experiment import counting_order
from finetti.inference.unsound import UNSOUND
from finetti.notes import Note
from finetti.report import numbers, plots
from finetti.report.document import Block, Figure, Grid, Heading, Notes, Text
from finetti.report.parts import Units, shading
from finetti.words import listed

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

_NOTES_OF_A_KIND = 3
# Notes without which the size of an effect would mislead.
_CAVEATS = ("one_value_dominates", "few_events")


def worth(
    verdict: Verdict, effect: Effect | None, level: float, units: Mapping[str, Units]
) -> list[str]:
    """An effect's size in the metric's own units, unless the verdict is withheld."""
    if effect is None or effect.difference is None or verdict.decision == "withheld":
        return []
    spell = units[effect.metric]
    lift = f", a lift of {numbers.median(effect.lift, numbers.lift)}" if effect.lift else ""
    estimate = (
        f"Best estimate: {effect.arm} changes {effect.metric} by "
        f"{numbers.median(effect.difference, spell.change)}{spell.per} "
        f"({numbers.level(level)} interval {numbers.interval(effect.difference, spell.change)})"
        f"{lift}."
    )
    if effect.shrunk and effect.segment is None:
        shrunk = numbers.estimate(effect.shrunk.estimate, numbers.lift)
        estimate = estimate.replace("Best estimate", "From this test alone", 1)
        estimate += f" In the light of past experiments, expect {shrunk}."
    return [" ".join([estimate, *(note.message for note in effect.notes if note.code in _CAVEATS)])]


def lift_figure(effect: Effect, level: float) -> Figure:
    """The plot of an effect's posterior."""
    return Figure(shading(level), partial(plots.lift, effect))


def segment_blocks(
    effects: Sequence[Effect],
    level: float,
    units: Mapping[str, Units],
    heterogeneity: Sequence[Heterogeneity],
) -> Iterator[Block]:
    """The segments of each metric, column and arm, raw and shrunk."""
    differ = {(each.metric, each.by, each.arm): each.p_differ for each in heterogeneity}
    within = [effect for effect in effects if effect.segment is not None]
    for (metric, by, arm), segments in grouped(within, lambda e: (e.metric, e.by, e.arm)).items():
        yield Heading(f"{metric} by {by}: {arm} against {segments[0].control}")
        segments.sort(key=lambda effect: counting_order(str(effect.segment)))
        yield from _segments(segments, level, units[metric], differ.get((metric, by, arm)))


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items that share each ``key``, in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def overall_blocks(effects: Sequence[Effect], level: float, units: Units) -> Iterator[Block]:
    """One metric's arms against the control, and their notes."""
    first = effects[0]
    asides = ["lower is better"] if first.lower_is_better else []
    asides += [] if first.cap is None else [numbers.capped(first.floor, first.cap)]
    yield Heading(f"{first.metric} ({', '.join(asides)})" if asides else first.metric)
    versions = [("", effects), (", uncapped", [e.uncapped for e in effects if e.uncapped])]
    shown = [(suffix, arms) for suffix, arms in versions if arms]
    yield _lifts(shown, level, units)
    if any(effect.shrunk for effect in effects):
        yield _shrunk_lifts(shown, level)
    if any(effect.difference for effect in effects):
        yield _differences(shown, level, units)
    if len(rivals := [effect for effect in effects if effect.p_best is not None]) > 1:
        yield _chances_of_best(rivals)
    remarks = [(effect.arm, note) for effect in effects for note in _remarks(effect)]
    yield attributed(remarks, everyone=len(effects))


def _lifts(shown: Sequence[tuple[str, Sequence[Effect]]], level: float, units: Units) -> Grid:
    rows = []
    for suffix, effects in shown:
        first, spread = effects[0], min(map(_spread, effects))
        control = numbers.count(first.n_control), units.value(first.observed_control, spread)
        rows.append([first.control + suffix, *control, "", "", ""])
        rows += [
            [
                effect.arm + suffix,
                numbers.count(effect.n),
                units.value(effect.observed, spread),
                numbers.median(effect.lift, numbers.lift),
                numbers.interval(effect.lift, numbers.lift),
                numbers.chance(effect.p_better),
            ]
            for effect in effects
        ]
    interval = f"{numbers.level(level)} interval"
    return Grid(["Arm", "Units", "Observed", "Lift", interval, "Chance better"], rows)


def _shrunk_lifts(shown: Sequence[tuple[str, Sequence[Effect]]], level: float) -> Grid:
    rows = [
        [
            effect.arm + suffix,
            numbers.median(effect.shrunk.estimate, numbers.lift),
            numbers.interval(effect.shrunk.estimate, numbers.lift),
        ]
        for suffix, effects in shown
        for effect in effects
        if effect.shrunk
    ]
    return Grid(["Arm", "Lift, shrunk by the past", f"{numbers.level(level)} interval"], rows)


def _differences(shown: Sequence[tuple[str, Sequence[Effect]]], level: float, units: Units) -> Grid:
    rows = [
        [
            effect.arm + suffix,
            numbers.median(effect.difference, units.change),
            numbers.interval(effect.difference, units.change),
            numbers.loss(effect.expected_loss, _spread(effect) / 1000, units.change),
            numbers.loss(effect.expected_loss_control, _spread(effect) / 1000, units.change),
        ]
        for suffix, effects in shown
        for effect in effects
        if effect.difference
    ]
    interval = f"{numbers.level(level)} interval"
    return Grid(["Arm", "Difference", interval, "Expected loss if shipped", "If not"], rows)


def _chances_of_best(effects: Sequence[Effect]) -> Text:
    chances = {effect.arm: effect.p_best or 0.0 for effect in effects}
    chances[effects[0].control] = effects[0].p_best_control or 0.0
    ranked = sorted(chances, key=lambda arm: -chances[arm])
    named = ", ".join(f"{numbers.chance(chances[arm])} for {arm}" for arm in ranked)
    return Text(f"Chance of being best: {named}.")


def _remarks(effect: Effect) -> Iterator[Note]:
    yield from effect.notes
    if effect.p_equal is not None and effect.p_equal >= 0.001:
        tie = numbers.chance(effect.p_equal)
        yield Note("tie", f"The chance of an exact tie is {tie}; half of it counts as better.")
    if effect.variance_reduction is not None:
        share = f"{effect.variance_reduction:.1%}"
        yield Note("adjusted", f"Adjusting removed {share} of the difference's variance.")
    if effect.monte_carlo_error is not None:
        error = numbers.points(effect.monte_carlo_error).removeprefix("+")
        yield Note("noise", f"The chance of being better has a simulation error of {error}.")


def _segments(
    effects: Sequence[Effect], level: float, units: Units, p_differ: float | None
) -> Iterator[Block]:
    scales = [effect.shrunk.scale for effect in effects if effect.shrunk]
    is_lift = "lift" in scales if scales else any(effect.lift for effect in effects)
    scale = "lift" if is_lift else "difference"
    interval = f"({numbers.level(level)} interval)"
    columns = [f"Raw {scale} {interval}", *([f"Shrunk {scale} {interval}"] if scales else [])]
    rows, bars = [], []
    for effect in effects:
        own = effect.shrunk.scale if effect.shrunk else scale if effect.lift else "difference"
        shrunk = effect.shrunk.estimate if effect.shrunk else None
        shown: list[Estimate | None] = [getattr(effect, own), shrunk][: len(columns)]
        spell = numbers.lift if own == "lift" else units.change
        label = str(effect.segment) + (f" ({own})" if own != scale and shown[0] else "")
        label += " (unsound)" if UNSOUND in effect.notes else ""
        cells = (numbers.estimate(each, spell) for each in shown)
        rows.append([label, numbers.count(effect.n + effect.n_control), *cells])
        bars.append(shown[-1] if own == scale else None)
    if p_differ is not None:
        yield Text(_heterogeneity(effects, p_differ, level))
    yield Grid(["Segment", "Units", *columns], rows, bars=bars)
    remarks = [(str(effect.segment), note) for effect in effects for note in effect.notes]
    yield attributed(remarks, everyone=len(effects))


def _heterogeneity(effects: Sequence[Effect], p_differ: float, level: float) -> str:
    mixed = len({effect.shrunk.scale for effect in effects if effect.shrunk}) > 1
    among = "the segments that have a lift" if mixed else "segments"
    if apart := [str(e.segment) for e in effects if e.shrunk and e.shrunk.differs]:
        return f"Effects differ between {among}. Standing out: {listed(apart)}."
    if p_differ > level:
        return f"Effects differ between {among}, though no one segment stands out."
    return f"The data do not show that effects differ between {among}."


def attributed(remarks: Sequence[tuple[str, Note]], everyone: int) -> Notes:
    """Each message once, after the labels it applies to, and only the first few of a kind."""
    kinds: dict[str, dict[str, list[str]]] = {}
    for label, note in remarks:
        kinds.setdefault(note.code, {}).setdefault(note.message, []).append(label)
    notes = []
    for code, messages in kinds.items():
        for message, labels in list(messages.items())[:_NOTES_OF_A_KIND]:
            owners = "" if len(labels) == everyone else f"{', '.join(labels)}: "
            notes.append(Note(code, owners + message))
        if rest := [name for names in list(messages.values())[_NOTES_OF_A_KIND:] for name in names]:
            notes.append(Note(code, f"{', '.join(rest)}: likewise; --json has their figures."))
    return Notes(notes)


def _spread(effect: Effect) -> float:
    return effect.difference.upper - effect.difference.lower if effect.difference else 0.0
