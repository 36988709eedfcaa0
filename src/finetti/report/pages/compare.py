"""The readout of a comparison."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from finetti.analysis.compare import Comparison
from finetti.analysis.effect import Effect
from finetti.report import numbers, plots
from finetti.report.document import Block, Document, Figure, Heading, Notes
from finetti.report.effects import effect_blocks, worth
from finetti.report.parts import row_account, split_check, units_of, verdict_lead
from finetti.report.plots.effects import forest_height

# Past these, a plot is slow to draw and hard to read, and the tables hold the same intervals.
_FOREST_ROWS = 60
_POSTERIOR_PLOTS = 6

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
    primary = [e for e in overall if e.metric == overall[0].metric and e.difference]
    leading = max(primary, key=lambda e: (e.arm == result.verdict.arm, e.p_better), default=None)
    money = [worth(leading, level, units[leading.metric])] if leading else []
    blocks: list[Block] = [
        verdict_lead(result.verdict, *money),
        *_figures(result.effects, overall, level),
        *effect_blocks(result.effects, level, units, result.heterogeneity),
        Heading("Checks"),
        split_check(result.sample_ratio),
        row_account(result.rows),
        Notes(result.notes),
    ]
    method = _METHOD + (_SHRINKAGE if len(overall) < len(result.effects) else "")
    arms = ", ".join(dict.fromkeys(effect.arm for effect in overall))
    title = f"{arms} against {overall[0].control}" if overall else "Comparison"
    return Document(title, blocks, method, result.settings)


def _figures(
    effects: Sequence[Effect], overall: Sequence[Effect], level: float
) -> Iterator[Figure]:
    listed = effects if len(effects) <= _FOREST_ROWS else overall[:_FOREST_ROWS]
    if len(listed) > 1 and any(effect.lift for effect in listed):
        which = "" if len(listed) >= len(overall) else f" of the first {len(listed)} results"
        caption = f"Lift{which}, with {numbers.level(level)} intervals."
        yield Figure(caption, partial(plots.forest, listed), forest_height(listed))
    for effect in [effect for effect in overall if effect.difference][:_POSTERIOR_PLOTS]:
        caption = f"The shaded part is the {numbers.level(level)} interval."
        yield Figure(caption, partial(plots.lift, effect))
