"""Effects as tables, sentences and notes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from finetti.inference.effect import Effect, Heterogeneity, Verdict
from finetti.inference.estimate import Estimate
from finetti.inference.health.unsound import UNSOUND
from finetti.notes import Note
from finetti.report import numbers, plots
from finetti.report.document import Bar, Block, Cell, Figure, Grid, Heading, Notes, Text
from finetti.report.parts import Notation, marked, shading
from finetti.spec.guardrail import Guardrail
from finetti.words import counting_order, listed

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
# A metric's effects with and without its cap, each with a suffix for its rows' labels.
_Versions = Sequence[tuple[str, Sequence[Effect]]]

_NOTES_OF_A_KIND = 3
_ARMS_IN_A_PLOT, _MOST_PLOTS = 5, 4
# Notes without which the size of an effect would mislead.
_CAVEATS = ("one_value_dominates", "few_events")


def best_estimate(
    verdict: Verdict, effect: Effect | None, level: float, notations: Mapping[str, Notation]
) -> list[str]:
    """An effect's size in the metric's own units, unless the verdict is withheld."""
    if effect is None or effect.difference is None or verdict.decision == "withheld":
        return []
    spell = notations[effect.metric]
    kind = "an adjusted lift" if effect.variance_reduction else "a lift"
    lift = f", {kind} of {numbers.median(effect.lift, numbers.lift)}" if effect.lift else ""
    estimate = (
        f"Best estimate: {effect.arm} changes {'capped ' * (effect.cap is not None)}"
        f"{effect.metric} by "
        f"{numbers.median(effect.difference, spell.change)}{spell.per} "
        f"({numbers.level(level)} interval {numbers.interval(effect.difference, spell.change)})"
        f"{lift}."
    )
    if effect.shrunk and effect.segment is None:
        shrunk = numbers.estimate(effect.shrunk.estimate, numbers.lift)
        estimate = estimate.replace("Best estimate", "From this test alone", 1)
        estimate += f" In the light of past experiments, expect {shrunk}."
    return [" ".join([estimate, *(note.message for note in effect.notes if note.code in _CAVEATS)])]


def asides(effects: Sequence[Effect], *, brief: bool = False) -> list[str]:
    """What a reader must know of a metric, to read its overall effects."""
    first = effects[0]
    found = ["lower is better"] * first.lower_is_better
    found += ["adjusted"] * (brief and any(effect.variance_reduction for effect in effects))
    if first.cap is not None:
        found.append("capped" if brief else numbers.capped(first.floor, first.cap))
    return found


def title_of(effects: Sequence[Effect]) -> str:
    """A metric's name, with its `asides`."""
    found = asides(effects)
    return f"{effects[0].metric} ({', '.join(found)})" if found else effects[0].metric


def bounds_on(metric: str, guardrails: Sequence[Guardrail]) -> list[float]:
    """The lifts at which guardrails bound a metric."""
    return [each.bound for each in guardrails if each.metric == metric]


def lift_bars(effects: Sequence[Effect], guardrails: Sequence[Guardrail]) -> list[Bar | None]:
    """One metric's lifts as bars, on a scale that also holds its guardrails."""
    bounds = bounds_on(effects[0].metric, guardrails)
    ends = [end for e in effects if e.lift for end in (e.lift.lower, e.lift.upper)]
    reach = max(map(abs, [0.0, *ends, *bounds])) or 1.0
    return [Bar(effect.lift, reach, bounds) if effect.lift else None for effect in effects]


def lift_figures(
    effects: Sequence[Effect], level: float, guardrails: Sequence[Guardrail]
) -> Iterator[Figure]:
    """One metric's posteriors, with its guardrails, and a few arms to a plot."""
    bounds = bounds_on(effects[0].metric, guardrails)
    known = [effect for effect in effects if effect.difference]
    caption = shading(level)
    if any(effect.variance_reduction for effect in known):
        caption = f"After adjustment. {caption}"
    count = -(-len(known) // _ARMS_IN_A_PLOT)
    for at in range(min(count, _MOST_PLOTS)):
        arms = known[at * len(known) // count : (at + 1) * len(known) // count]
        yield Figure(caption, partial(plots.lift, arms, bounds=bounds), 2.6 + 0.1 * len(arms))


def segment_blocks(
    effects: Sequence[Effect],
    level: float,
    notation: Notation,
    heterogeneity: Sequence[Heterogeneity],
) -> Iterator[Block]:
    """One metric's segments in each column and arm, raw and shrunk."""
    differ = {(each.metric, each.by, each.arm): each.p_differ for each in heterogeneity}
    within = [effect for effect in effects if effect.segment is not None]
    for (metric, by, arm), segments in grouped(within, lambda e: (e.metric, e.by, e.arm)).items():
        yield Heading(f"{metric} by {by}: {arm} against {segments[0].control}")
        segments.sort(key=lambda e: (not _stands_out(e), counting_order(str(e.segment))))
        yield from _segments(segments, level, notation, differ.get((metric, by, arm)))


def _stands_out(effect: Effect) -> bool:
    return bool(effect.shrunk and effect.shrunk.differs)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items that share each ``key``, in order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def overall_blocks(
    effects: Sequence[Effect], level: float, notation: Notation, guardrails: Sequence[Guardrail]
) -> Iterator[Block]:
    """One metric's arms against the control, and their notes."""
    versions = [("", effects), (", uncapped", [e.uncapped for e in effects if e.uncapped])]
    shown = [(suffix, arms) for suffix, arms in versions if arms]
    yield _lifts(shown, level, notation, guardrails)
    if any(effect.shrunk for effect in effects):
        yield _shrunk_lifts(shown, level)
    if any(effect.difference for effect in effects):
        yield _differences(shown, level, notation)
    if len(rivals := [effect for effect in effects if effect.p_best is not None]) > 1:
        yield _chances_of_best(rivals)
    remarks = [(effect.arm, note) for effect in effects for note in _remarks(effect)]
    yield attributed(remarks, everyone=len(effects))


def _lifts(
    shown: _Versions, level: float, notation: Notation, guardrails: Sequence[Guardrail]
) -> Grid:
    everything = [effect for _, effects in shown for effect in effects]
    bars = iter(lift_bars(everything, guardrails))
    rows: list[list[str | Cell]] = []
    for suffix, effects in shown:
        first, spread = effects[0], min(map(spread_of, effects))
        control = numbers.observed(first.observed_control, spread, notation.value)
        rows.append([first.control + suffix, numbers.count(first.n_control), control, "", "", ""])
        for effect in effects:
            lift = marked(Cell(numbers.median(effect.lift, numbers.lift)), effect.discovery)
            interval = numbers.interval(effect.lift, numbers.lift)
            rows.append(
                [
                    effect.arm + suffix,
                    numbers.count(effect.n),
                    numbers.observed(effect.observed, spread, notation.value),
                    lift,
                    Cell(interval, tone=lift.tone, bar=next(bars)),
                    numbers.chance(effect.p_better),
                ]
            )
    name = "Adjusted lift" if any(effect.variance_reduction for effect in everything) else "Lift"
    interval = f"{numbers.level(level)} interval"
    return Grid(["Arm", "Units", "Observed", name, interval, "Chance better"], rows)


def _shrunk_lifts(shown: _Versions, level: float) -> Grid:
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


def _differences(shown: _Versions, level: float, notation: Notation) -> Grid:
    rows = [
        [
            effect.arm + suffix,
            numbers.median(effect.difference, notation.change),
            numbers.interval(effect.difference, notation.change),
            numbers.loss(effect.expected_loss, spread_of(effect) / 1000, notation.change),
            numbers.loss(effect.expected_loss_control, spread_of(effect) / 1000, notation.change),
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
    if effect.variance_reduction:
        share = f"{effect.variance_reduction:.1%}"
        yield Note("adjusted", f"Adjusting removed {share} of the difference's variance.")
    if effect.monte_carlo_error is not None:
        error = numbers.points(effect.monte_carlo_error).removeprefix("+")
        yield Note("noise", f"The chance of being better has a simulation error of {error}.")


def _segments(
    effects: Sequence[Effect], level: float, notation: Notation, p_differ: float | None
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
        spell = numbers.lift if own == "lift" else notation.change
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
    if apart := [str(e.segment) for e in effects if _stands_out(e)]:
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


def spread_of(effect: Effect) -> float:
    """The width of the difference's interval, if it has one."""
    return effect.difference.width if effect.difference else 0.0
