"""Covariates from each unit's own events before its exposure."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from finetti.sketching.prepare.job import Job
from finetti.sketching.terms import TOTAL, Term
from finetti.spec.events import TRIED_LOOKBACK, Window
from finetti.spec.expression import Call, Column, Constant, Count, Node

if TYPE_CHECKING:
    from finetti.sketching.prepare.measures import Measure

# "Recent" is the last sixth of the lookback, and "latest" the last sixth of that.
_RECENT = 6
# A smaller share of a table's events before exposure are strays, and no history.
_WORTH_USING = 0.05


def history_terms(
    measures: Iterable[Measure], lookback: Window, name: Callable[[Measure], str]
) -> dict[Term, Node]:
    """For a metric's measures of events, each term as a formula of the totals that ``name`` adds.

    Recency is the number of the three spans that hold an event. So all are plain sums, which every
    engine adds in the pass that adds the metric.
    """
    whole, recent, latest = (Window(-lookback.closes // _RECENT**k, 0) for k in range(3))
    terms: dict[Term, Node] = {}
    for at, measure in enumerate(measures):
        covariate = f"earlier {measure.table}"
        rows = type(measure)(Count(measure.table))
        counts = [Column(name(replace(rows, window=span))) for span in (whole, recent, latest)]
        first, second, third = (Call(">", (count, Constant(0))) for count in counts)
        terms[Term(covariate, "count")], terms[Term(covariate, "recent count")] = counts[:2]
        terms[Term(covariate, "recency")] = Call("+", (Call("+", (first, second)), third))
        for form, span in ((f"{TOTAL} {at}", whole), (f"recent {TOTAL} {at}", recent)):
            terms[Term(covariate, form)] = Column(name(replace(measure, window=span)))
    return terms


def note_history(job: Job, table: str, early: int, recalled: int, events: int) -> None:
    """Say so if earlier events go unused, or if the lookback found none."""
    readers = [asked for asked in job.recipe.metrics if table in asked.formula.tables]
    if all(asked.formula.kind == "quantile" for asked in readers):
        return
    if (lookback := job.spec.lookback) and not recalled:
        job.ledger.note(
            "no_history",
            f"--lookback finds no row of {table} in the {lookback} before any unit's exposure. "
            "Export the events from further back.",
        )
    elif not lookback and early > _WORTH_USING * events and "lookback" in job.spec.options():
        job.ledger.note(
            "history_unused",
            f"{early:,} rows of {table} are from before exposure, and go unused. --lookback "
            f"{TRIED_LOOKBACK} would make covariates of them, which usually narrows the intervals.",
        )
