"""Many metrics at a glance: one grid, the segments that stand out, and what to beware of."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from finetti.inference.effect import Effect, Heterogeneity
from finetti.inference.estimate import Estimate
from finetti.inference.health.unsound import UNSOUND
from finetti.notes import Note
from finetti.report import numbers
from finetti.report.document import Bar, Block, Cell, Facts, Grid, Heading, Notes
from finetti.report.effects import asides, grouped, lift_bars, spread_of
from finetti.report.parts import Notation, marked
from finetti.spec.guardrail import Guardrail
from finetti.words import joined

_MOST_SEGMENTS = 4
_MOST_OWNERS = 4
# These change no figure's meaning, so they wait with the detail.
_MINOR = ("gaussian_disagrees", "gaussian_lift", "quantile_method")
_UNMARKED = Note(
    "unmarked", "Among many results, a win or loss needs more than an interval clear of zero."
)


@dataclass(frozen=True)
class Scorecard:
    """The overall effects of each metric, whose arms are in one order."""

    metrics: Mapping[str, Sequence[Effect]]
    notations: Mapping[str, Notation]
    guardrails: Sequence[Guardrail]
    level: float
    is_judged: bool

    def blocks(self) -> list[Block]:
        """The grid of metrics by arms."""
        first = next(iter(self.metrics.values()))
        control, level = first[0].control, numbers.level(self.level)
        if len(first) > 1:
            names = [Cell(e.arm, numbers.many(e.n, "unit"), numbers.count(e.n)) for e in first]
            columns: list[str | Cell] = ["Metric", *names]
            title = f"Lift over {control} ({numbers.many(first[0].n_control, 'unit')})"
        else:
            sizes = (control, first[0].n_control), (first[0].arm, first[0].n)
            names = [Cell(arm, numbers.many(n, "unit"), numbers.count(n)) for arm, n in sizes]
            columns = ["Metric", *names, "Lift", f"{level} interval", "Chance better"]
            title = f"Lift over {control}"
        rows = [row for effects in self.metrics.values() for row in self._rows(effects)]
        blocks: list[Block] = [Heading(f"{title}, with {level} intervals"), Grid(columns, rows)]
        unmarked = (e for effects in self.metrics.values() for e in effects if not e.discovery)
        is_odd = any(e.lift and e.lift.lower * e.lift.upper > 0 for e in unmarked)
        return [*blocks, Notes([_UNMARKED] * (is_odd and self.is_judged))]

    def _rows(self, effects: Sequence[Effect]) -> Iterator[list[str | Cell]]:
        """The metric, then without its cap if that matters, then in the light of any past."""
        metric = effects[0].metric
        label = Cell(metric, ", ".join(asides(effects, brief=True)), link=metric)
        yield [label, *self._cells(effects)]
        uncapped = [effect.uncapped for effect in effects if effect.uncapped]
        if metric == next(iter(self.metrics)) or any(each.discovery for each in uncapped):
            yield from [[Cell(f"{metric}, uncapped"), *self._cells(uncapped)]] if uncapped else []
        if any(shrunk := [e.shrunk.estimate if e.shrunk else None for e in effects]):
            cells = [_lift(each, numbers.lift, None) for each in shrunk]
            alone: list[str | Cell] = ["", "", cells[0].text, cells[0].below, ""]
            yield [Cell(f"{metric}, shrunk", "by the past"), *(cells if cells[1:] else alone)]

    def _cells(self, effects: Sequence[Effect]) -> list[str | Cell]:
        notation, cells = self.notations[effects[0].metric], []
        for effect, bar in zip(effects, lift_bars(effects, self.guardrails), strict=True):
            spell = numbers.lift if effect.lift else notation.change
            cell = _lift(effect.lift or effect.difference, spell, bar)
            cells.append(marked(cell, effect.discovery))
        if len(effects) > 1:
            return [*cells]
        (effect,), (cell,) = effects, cells
        values = effect.observed_control, effect.observed
        return [
            *(numbers.observed(value, spread_of(effect), notation.value) for value in values),
            marked(Cell(cell.text), effect.discovery),
            Cell(cell.below or numbers.ABSENT, tone=cell.tone, bar=cell.bar),
            numbers.chance(effect.p_better),
        ]


def _lift(estimate: Estimate | None, spell: numbers.Format, bar: Bar | None) -> Cell:
    interval = numbers.interval(estimate, spell) if estimate else ""
    terse = interval.replace("%", "").replace(" to ", "..")
    return Cell(numbers.median(estimate, spell), interval, terse, bar=bar)


def warnings(effects: Sequence[Effect]) -> tuple[Notes, set[Note]]:
    """The first note of each kind that matters, with where else it applies; and those it quotes."""
    remarks = [(e, note) for e in effects for note in e.notes if note.code not in _MINOR]
    notes, quoted = [], set()
    for code, alike in grouped(remarks, lambda remark: remark[1].code).items():
        first = alike[0][1]
        own = _owners([effect for effect, note in alike if note == first], effects)
        others = [effect for effect, note in alike if note != first]
        rest = f" Likewise for {_owners(others, effects) or 'the rest'}." if others else ""
        notes.append(Note(code, f"{own and f'{own}: '}{first.message}{rest}"))
        quoted.add(first)
    return Notes(notes), quoted


def _owners(some: Sequence[Effect], effects: Sequence[Effect]) -> str:
    """The metrics of ``some`` effects, with their arms unless they are all; nothing for all."""
    everyone, names = len({effect.arm for effect in effects}), []
    for metric, own in grouped(some, lambda effect: effect.metric).items():
        arms = list(dict.fromkeys(effect.arm for effect in own))
        names.append(metric if len(arms) == everyone else f"{metric} in {joined(arms, 3)}")
    return "" if set(map(id, some)) == set(map(id, effects)) else joined(names, _MOST_OWNERS)


def standing_out(
    effects: Sequence[Effect],
    heterogeneity: Sequence[Heterogeneity],
    notations: Mapping[str, Notation],
    level: float,
) -> Iterator[Block]:
    """Under each column's name, the segments that differ beyond what so many tests give anyway."""
    within, facts = (e for e in effects if e.segment is not None), {}
    several = len({effect.arm for effect in effects}) > 1
    for by, segments in grouped(within, lambda effect: effect.by).items():
        doubts = {(h.metric, h.arm): 1 - h.p_differ for h in heterogeneity if h.by == by}
        apart = [e for e in segments if e.shrunk and e.shrunk.differs]
        clear = [e for e in apart if doubts.get((e.metric, e.arm), 0) * len(doubts) < 1 - level]
        if rows := [_segment(e, notations[e.metric], several) for e in clear[:_MOST_SEGMENTS]]:
            shrunk = f"Shrunk lift ({numbers.level(level)} interval)"
            columns = [f"Standing out by {by}", "Metric", *["Arm"] * several, shrunk]
            yield Grid(columns, rows, labels=2 + several)
        if words := _the_rest(len(apart), len(clear), doubts, level):
            facts[f"By {by}"] = words
    yield from [Facts(facts)] if facts else []


def _segment(effect: Effect, notation: Notation, with_arm: bool) -> list[str | Cell]:
    assert effect.shrunk is not None
    is_lift = effect.shrunk.scale == "lift"
    size = numbers.estimate(effect.shrunk.estimate, numbers.lift if is_lift else notation.change)
    return [
        str(effect.segment) + " (unsound)" * (UNSOUND in effect.notes),
        Cell(effect.metric + " (difference)" * (not is_lift), link=effect.metric),
        *[effect.arm] * with_arm,
        size,
    ]


def _the_rest(apart: int, clear: int, doubts: Mapping[tuple[str, str], float], level: float) -> str:
    if clear > _MOST_SEGMENTS:
        return f"{apart - _MOST_SEGMENTS:,} more stand out, in their metrics' detail."
    if weak := apart - clear:
        return f"{numbers.many(weak, 'weak sign')} of a difference, perhaps chance; see the detail."
    if clear:
        return ""
    varied = [metric for (metric, _), doubt in doubts.items() if doubt < 1 - level]
    if names := joined(list(dict.fromkeys(varied)), _MOST_OWNERS):
        return f"Effects on {names} differ, though no segment stands out."
    return "No segment stands out."
