"""The readout of a comparison."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from finetti.commands.compare import Comparison
from finetti.commands.earlier import notes_on_data
from finetti.inference.effect import Effect
from finetti.notes import Note
from finetti.report import parts
from finetti.report.document import Block, Document, Fold, Heading
from finetti.report.effects import (
    best_estimate,
    grouped,
    lift_figures,
    overall_blocks,
    segment_blocks,
    title_of,
)
from finetti.report.scorecard import Scorecard, standing_out, warnings
from finetti.report.timeline import timeline_blocks, trend_warnings

# Each plot takes a moment to draw, and the tables hold the same intervals.
_PLOTTED_METRICS = 30
_ARMS_IN_A_TITLE = 4

_METHOD = (
    "Each arm's values get a Dirichlet-process posterior, which assumes no shape for the data. "
    "Lift is the difference as a share of the control. Lift and difference are posterior "
    "medians, with equal-tailed intervals. Wins and losses are marked once false discoveries are "
    "controlled, so an interval can leave out zero and have no mark. Higher is better unless a "
    "metric says otherwise. Each metric's bars have a scale of their own, with zero in the middle "
    "and any guardrail as a red dash. Chance better is against the control, and the chance of "
    "being best weighs all arms together. Expected loss is what a choice between the arm and the "
    "control may give up: the shortfall if it is the wrong one, times the chance of that."
)
_SHRINKAGE = (
    " A segment's shrunk effect is drawn toward the others' as far as its noise warrants, which "
    "makes it the better guide."
)


def page(result: Comparison) -> Document:
    """The verdict and its worth, then one metric in full or a scorecard of several."""
    level, notations = result.settings["level"], parts.notations_of(result.experiment.sketch)
    overall = [effect for effect in result.effects if effect.segment is None]
    leader = next((effect for effect in overall if effect.arm == result.verdict.leader), None)
    if result.verdict.decision == "do not ship" and len(result.experiment.treatments) > 1:
        leader = None  # It is only the least bad.
    size = best_estimate(result.verdict, leader, level, notations)
    lead = parts.verdict_lead(result.verdict, *size, *trend_warnings(result))
    spoken = (e for e in overall if e is (leader or overall[0]))
    said = {n for e in spoken for n in e.notes if any(n.message in d for d in lead.details)}
    blocks = (_scorecard if len(notations) > 1 else _one_metric)(result, overall, said)
    method = _METHOD + (_SHRINKAGE if len(overall) < len(result.effects) else "")
    arms = result.experiment.treatments
    named = ", ".join(arms) if len(arms) <= _ARMS_IN_A_TITLE else f"{len(arms)} arms"
    return Document(f"{named} against {result.experiment.control}", [lead, *blocks], method)


def _one_metric(result: Comparison, overall: Sequence[Effect], said: set[Note]) -> Iterator[Block]:
    yield Heading(title_of(overall))
    yield from _detail(result, _without(overall, said), parts.guardrail_blocks(result.verdict))
    yield from parts.ending(result)


def _scorecard(result: Comparison, overall: Sequence[Effect], said: set[Note]) -> Iterator[Block]:
    spec, notations = result.experiment.spec, parts.notations_of(result.experiment.sketch)
    metrics, meanings = grouped(overall, lambda effect: effect.metric), result.meanings
    first = overall[0].metric
    unsaid = [*_without(metrics[first], said), *overall[len(metrics[first]) :]]
    notes, quoted = warnings(unsaid)
    is_judged = result.verdict.decision != "withheld"
    yield from Scorecard(metrics, notations, spec.guardrails, spec.level, is_judged).blocks()
    yield notes
    yield from parts.guardrail_blocks(result.verdict)
    yield from standing_out(result.effects, result.heterogeneity, notations, spec.level)
    # The chance of being best is in the folds, so the method explains it.
    yield from [*parts.checks(replace(result, notes=notes_on_data(result))), parts.MEASURED]
    for at, (metric, own) in enumerate(grouped(unsaid, lambda effect: effect.metric).items()):
        blocks = _detail(result, _without(own, quoted), plotted=at < _PLOTTED_METRICS)
        # Whoever asks for days wants to see some.
        is_open = bool(result.timeline) and metric == first
        yield Fold(metric, meanings.get(metric, ""), list(blocks), is_open)


def _detail(
    result: Comparison,
    effects: Sequence[Effect],
    guardrails: Sequence[Block] = (),
    *,
    plotted: bool = True,
) -> Iterator[Block]:
    """All that there is on one metric, given its overall ``effects``."""
    spec, metric = result.experiment.spec, effects[0].metric
    notation = parts.notations_of(result.experiment.sketch)[metric]
    yield from overall_blocks(effects, spec.level, notation, spec.guardrails)
    yield from lift_figures(effects, spec.level, spec.guardrails) if plotted else ()
    yield from guardrails
    yield from timeline_blocks(result, metric, notation, plotted=plotted)
    own = [effect for effect in result.effects if effect.metric == metric]
    yield from segment_blocks(own, spec.level, notation, result.heterogeneity)


def _without(effects: Sequence[Effect], said: set[Note]) -> list[Effect]:
    return [replace(e, notes=tuple(n for n in e.notes if n not in said)) for e in effects]
