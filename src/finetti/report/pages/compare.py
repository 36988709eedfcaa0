"""The readout of a comparison."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from finetti.commands.compare import Comparison
from finetti.inference.effect import Effect, Verdict
from finetti.report import numbers, plots
from finetti.report.document import Block, Document, Facts, Figure, Grid, Heading
from finetti.report.effects import grouped, lift_figure, overall_blocks, segment_blocks, worth
from finetti.report.parts import checks, units_of, verdict_lead
from finetti.report.plots.effects import forest_height
from finetti.report.timeline import timeline_blocks, trend_warnings

# Past these, a plot is slow to draw and hard to read, and the tables hold the same intervals.
_FOREST_ROWS = 40
_POSTERIOR_PLOTS = 6
_ARMS_IN_A_TITLE = 4

_METHOD = (
    "Each arm's values get a Dirichlet-process posterior, which assumes no shape for the data. "
    "Lift is the difference as a share of the control. Lift and difference are posterior "
    "medians, with equal-tailed intervals. Chance better is against the control. Expected loss is "
    "what a choice between the arm and the control may give up: the shortfall if it is the wrong "
    "one, times the chance of that."
)
_SHRINKAGE = (
    " A segment's shrunk effect is drawn toward the others' as far as its noise warrants, which "
    "makes it the better guide."
)


def page(result: Comparison) -> Document:
    """The verdict and its worth, every metric and segment, then the health checks."""
    level, units = result.settings["level"], units_of(result.experiment.sketch)
    overall = [effect for effect in result.effects if effect.segment is None]
    plotted = [effect for effect in overall if effect.difference][:_POSTERIOR_PLOTS]
    primary = [e for e in overall if e.metric == overall[0].metric and e.difference]
    leading = max(primary, key=lambda e: (e.arm == result.verdict.arm, e.p_better), default=None)
    blocks: list[Block] = [
        verdict_lead(
            result.verdict, *worth(result.verdict, leading, level, units), *trend_warnings(result)
        ),
        *([lift_figure(leading, level)] if leading else []),
        *_forest(result.effects, overall, level),
    ]
    for metric, effects in grouped(overall, lambda effect: effect.metric).items():
        blocks += overall_blocks(effects, level, units[metric])
        blocks += [
            lift_figure(e, level) for e in plotted if e.metric == metric and e is not leading
        ]
    blocks += _guardrails(result.verdict)
    blocks += _discoveries(overall)
    blocks += segment_blocks(result.effects, level, units, result.heterogeneity)
    blocks += timeline_blocks(result, units)
    blocks += checks(result.rows, result.notes, result.sample_ratio)
    method = _METHOD + (_SHRINKAGE if len(overall) < len(result.effects) else "")
    arms = list(dict.fromkeys(effect.arm for effect in overall))
    named = ", ".join(arms) if len(arms) <= _ARMS_IN_A_TITLE else f"{len(arms)} arms"
    return Document(f"{named} against {result.experiment.control}", blocks, method, result.settings)


def _guardrails(verdict: Verdict) -> list[Block]:
    rows = [[g.guardrail, g.arm, g.status, numbers.chance(g.chance)] for g in verdict.guardrails]
    grid = Grid(["Guardrail", "Arm", "Status", "Chance kept"], rows, labels=3)
    return [Heading("Guardrails"), grid] if rows else []


def _discoveries(overall: Sequence[Effect]) -> list[Block]:
    """Which of many results stand, since some intervals leave out zero by chance alone."""
    judged = [effect for effect in overall if effect.p_better is not None]
    if len(judged) < 2:
        return []
    one_arm = len({effect.arm for effect in judged}) == 1
    named = [(e, e.metric if one_arm else f"{e.arm} on {e.metric}") for e in judged]
    named += [(e.uncapped, f"{name}, uncapped") for e, name in named if e.uncapped]
    found = {
        title: [name for effect, name in named if effect.discovery == kind]
        for title, kind in (("Wins", "win"), ("Losses", "loss"))
    }
    return [
        Heading("Wins and losses, with false discoveries controlled"),
        Facts({title: "; ".join(names) or "none" for title, names in found.items()}),
    ]


def _forest(effects: Sequence[Effect], overall: Sequence[Effect], level: float) -> list[Figure]:
    listed = effects if len(effects) <= _FOREST_ROWS else overall[:_FOREST_ROWS]
    if len(listed) < 2 or not any(effect.lift for effect in listed):
        return []
    which = "" if len(listed) >= len(overall) else f" of the first {len(listed)} results"
    caption = f"Lift{which}, with {numbers.level(level)} intervals."
    return [Figure(caption, partial(plots.forest, listed), forest_height(listed))]
