"""From whatever a user passes as data to a sketch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.header import fitting
from finetti.data.labels import arm_text
from finetti.data.read import open_table, patiently
from finetti.data.table import VALUE, Table, Wanted
from finetti.errors import DataError, OptionError
from finetti.notes import Note
from finetti.sketching.blocks import Scanned, finished, joint_block, sketch_units
from finetti.sketching.groups import Dimension
from finetti.sketching.ledger import NO_ARM, NO_VALUE, Ledger
from finetti.sketching.model import Sketch
from finetti.sketching.prepare.events import sketch_events
from finetti.sketching.prepare.measures import sources, wanted_columns
from finetti.sketching.prepare.survey import refuse_missing
from finetti.sketching.prepare.units import prepare_units
from finetti.sketching.request import Request
from finetti.sketching.reuse import given_sketch, reused
from finetti.sketching.scan.scanner import Block, Scan, scan
from finetti.sketching.summary import sketch_summary, summary_columns
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import FORMS, Metric
from finetti.words import folded, listed

_SUMMARY_FORM = (
    "A summary table needs the columns n, mean and sd (or variance), or n and successes."
)


def build_sketch(
    data: Any,
    spec: MeasureSpec,
    *,
    joint: bool = False,
    distinct: bool = False,
    mergeable: bool = False,
) -> Sketch:
    """Summarise ``data``: rows in any form, a summary table, or sketches and sketch files.

    Parameters
    ----------
    joint
        Also keep the cross-products between metrics.
    distinct
        Give one cell for each distinct value or tuple, for resampling.
    mergeable
        Keep only what a file can hold, in a form that every shard shares.

    Examples
    --------
    >>> sketch = build_sketch({"old": [0, 0, 5], "new": [0, 9]}, MeasureSpec(metrics="any(spend)"))
    >>> sketch.units, float(sketch.metrics[0].cells("old").zeros.sum())
    ({'new': 2, 'old': 3}, 2.0)
    """
    request = Request.of(spec).replace(joint=joint, distinct=distinct, mergeable=mergeable)
    sketch = given_sketch(data)
    if sketch is not None:
        return reused(sketch if mergeable else sketch.side_by_side(), request)
    request.check_combination()
    if request.events is not None:
        return sketch_events(data, _with_metrics(request, []))
    keys = [str(key) for key in data] if isinstance(data, Mapping) else []
    is_summary = summary_columns(keys, request) is not None

    def ask(header: Sequence[str]) -> Wanted:
        if summary := summary_columns(keys if is_summary else header, request):
            return summary
        each = _with_metrics(request, header)
        return wanted_columns(each, *sources(each.parsed(header)))

    def consume(table: Table) -> Sketch:
        if summary_columns(keys if is_summary else table.header, request):
            return reused(sketch_summary(table, request), Request(distinct=distinct))
        asked = _with_metrics(request, table.header).for_table(table)
        return _not_totals(_sketch_rows(table, asked), request)

    with open_table(data, ask, request) as table:
        return patiently(consume, table)


def _with_metrics(request: Request, header: Sequence[str]) -> Request:
    if request.metrics:
        return request
    if fitting(VALUE, header):
        return request.replace(metrics=VALUE)
    columns = f" The columns are {listed(header)}." if header else ""
    raise OptionError(
        f"Name what to measure with --metric, as in {FORMS}.{columns} {_SUMMARY_FORM}"
    )


def _not_totals(sketch: Sketch, request: Request) -> Sketch:
    """Catch each arm's totals given as its rows: with --count they would seem beyond doubt."""
    if request.mergeable or not sketch.rows.used == len(sketch.units) > 1:
        return sketch
    advice = (
        "Each arm has only one row. If the rows hold totals, leave out --metric and --count to "
        f"read them as a summary table. {_SUMMARY_FORM}"
    )
    for each in sketch.metrics if request.count else ():
        values = {float(cells.moments()[0][0]) for cells in each.groups.values()}
        if len(values) > 1 and not each.is_rate:
            raise DataError(advice)
    return replace(sketch, notes=(*sketch.notes, Note("one_row_each", advice)))


def _sketch_rows(table: Table, request: Request) -> Sketch:
    metrics = request.parsed(table.frame.collect_schema())
    request.check_covariates(metrics)
    if sketch := _in_one_pass(table, metrics, request):
        return sketch
    ledger = Ledger()
    return sketch_units(prepare_units(table, metrics, request, ledger), request, ledger)


def _in_one_pass(table: Table, metrics: Sequence[Metric], request: Request) -> Sketch | None:
    """The sketch of rows that are ready to scan as they stand; None if they need a survey first."""
    is_regrouped = request.unit or request.cluster or request.cap
    is_plain = all(metric.kind in ("mean", "ratio", "any") for metric in metrics)
    if is_regrouped or not is_plain or (request.adjust and request.mergeable):
        return None
    names = {
        m: m.columns if m.kind != "any" else (f"finetti_any_{j}",) for j, m in enumerate(metrics)
    }
    flags = [_non_zero(m.column).alias(names[m][0]) for m in metrics if m.kind == "any"]
    blocks = {m: Block((*names[m], *request.adjust), m.kind == "ratio") for m in metrics}
    joint = joint_block(blocks, request)
    scanning = list(dict.fromkeys([*blocks.values(), *filter(None, [joint])]))
    found = scan(
        replace(table, frame=table.frame.with_columns(*flags)) if flags else table,
        scanning,
        arm=request.arm,
        dimensions={Dimension("segment", request.by): request.by} if request.by else {},
        count=request.count,
        missing=request.missing,
        distinct=request.distinct,
    )
    if not _is_regular(found, request):
        return None
    missing = {
        c: found.missing[n] for m in metrics for c, n in zip(m.columns, names[m], strict=True)
    }
    refuse_missing(table, missing, request)
    ledger = Ledger()
    ledger.enter(table, found.rows)
    ledger.leave_out(NO_ARM, found.no_arm)
    ledger.leave_out(NO_VALUE, min(found.dropped))
    ledger.note_missing(missing, request.missing)
    ledger.check_rows_remain(table.name)
    scanned = Scanned.of(scanning, found)
    sketched = [scanned.metric(metric, block) for metric, block in blocks.items()]
    return finished(sketched, scanned.sizes, request, ledger, scanned.joint(blocks, joint))


def _non_zero(column: str) -> nw.Expr:
    """1 or 0, except that an empty or infinite cell stays so for the scan to count."""
    value = nw.col(column).cast(nw.Float64)
    return nw.when((value != 0) & (value.abs() <= limits.LARGEST_VALUE)).then(1.0).otherwise(value)


def _is_regular(found: Scan, request: Request) -> bool:
    """Whether labels have one spelling, values are finite, and every row is accounted for."""
    arms = {group.arm for group in found.units}
    segments = {label for group in found.units for _, label in group.place}
    return (
        all(len(labels) == len(set(map(folded, labels))) for labels in (arms, segments))
        and all(map(arm_text, arms))
        and not any(found.infinite.values())
        and not any(found.missing[column] for column in request.adjust)
        and (len(found.dropped) == 1 or min(found.dropped) == 0 or request.missing is None)
    )
