"""Summary tables: a row for each arm, with its size and either its moments or its successes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from operator import contains
from typing import Any

import polars as pl

from finetti import limits
from finetti.data.engines.backends import fetch_streamed
from finetti.data.files.totals import is_total
from finetti.data.header import fitting
from finetti.data.labels import arm_text, label_text
from finetti.data.table import ARM, Table, Wanted
from finetti.errors import DataError, OptionError
from finetti.sketching.cells import Cells
from finetti.sketching.finish import finished, with_emptied_experiments
from finetti.sketching.groups import (
    DAY,
    EXPERIMENT,
    NULL_SEGMENT,
    ONLY_ARM,
    Dimension,
    Group,
    across,
    collapse,
    dimension_of,
    label_in,
)
from finetti.sketching.ledger import NO_ARM, NO_VALUE, TOTAL_LINE, Ledger
from finetti.sketching.model import MetricSketch, Sketch
from finetti.sketching.prepare.coding import Coding
from finetti.sketching.prepare.restrict import filtered
from finetti.sketching.prepare.translate import readings
from finetti.sketching.saved.reuse import selected
from finetti.sketching.summaries.days import Lines, column_of_days, over_time
from finetti.sketching.summaries.line import Line
from finetti.spec.expression import MAIN, Node, Scope
from finetti.spec.formula import parse_metric, read_condition
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import Metric
from finetti.words import folded

_Labels = list[str | None]

_ARM_COLUMNS = ("arm", "group", "variant")
# What pandas, SQL and testing tools call each figure. Its own name comes first.
_SPELLINGS = {
    "n": ("n", "count", "size", "units", "users", "visitors", "trials"),
    "mean": ("mean", "avg", "average"),
    "sd": ("sd", "std", "stdev", "stddev"),
    "variance": ("variance", "var"),
    "successes": ("successes", "conversions"),
}
_NEED_ROWS = ("count", "unit", "cluster", "adjust", "lookback", "cap", "window", "visitors")


def summary_columns(header: Sequence[str], spec: MeasureSpec) -> Wanted | None:
    """What to read if ``header`` is a summary table's, and the metrics are not its columns."""
    found = {} if spec.events else _figures(header)
    has_moments = "mean" in found and ("sd" in found or "variance" in found)
    if "n" not in found or not (has_moments or "successes" in found):
        return None
    named = ["metric"] if fitting("metric", header) else []
    columns = (c for each in spec.metrics for c in parse_metric(each.value, header).columns)
    if spec.metrics and (not named or any(fitting(column, header) for column in columns)):
        return None
    arm = spec.arm or next((name for name in _ARM_COLUMNS if fitting(name, header)), ARM)
    told_apart = [*(column for _, column in spec.dimensions()), column_of_days(header, spec)]
    labels = (arm, *named, *dict.fromkeys(filter(None, told_apart)))
    wanted = Wanted(
        labels,
        numbers=tuple(found.values()),
        optional=frozenset() if spec.arm else frozenset({ARM}),
    )
    for column, reading in readings(_condition(header, spec), "numbers") if spec.where else ():
        names: Any = tuple(dict.fromkeys((*getattr(wanted, reading), column.name)))
        wanted = replace(wanted, **{reading: names})
    return wanted


def _condition(header: Sequence[str], spec: MeasureSpec) -> Node:
    return read_condition(str(spec.where), Scope({MAIN: header}), "--where")


def _figures(header: Sequence[str]) -> dict[str, str]:
    """The column of each figure that has its own name, or just one other spelling."""
    found, names = {}, set(map(folded, header))
    for figure, spellings in _SPELLINGS.items():
        present = [name for name in spellings if name in names]
        if figure in present or len(present) == 1:
            found[figure] = present[0]
    return found


def sketch_summary(table: Table, spec: MeasureSpec) -> Sketch:
    """The sketch of a table for which ``summary_columns`` chose the columns."""
    _check_options(spec)
    dimensions = {dimension_of(role, name): name for role, name in spec.dimensions()}
    limit = limits.GROUPS if EXPERIMENT in dimensions else limits.RESULT_CELLS
    ledger = Ledger()
    if spec.where:
        table = filtered(table, _condition(table.header, spec), ledger)
    frame = fetch_streamed(table.frame.head(limit.most + 1))
    frame = frame.with_columns(**_figures(table.header))
    limit.check(frame.height, "The summary table")
    ledger.enter(table, frame.height)
    arm = table.wanted.labels[0] if table.wanted.labels[0] in frame.columns else None
    if (column := column_of_days(table.header, spec)) and column not in dimensions.values():
        dimensions[DAY] = column
    lines = list(_lines(frame, arm, dimensions, ledger, table.name))
    lines = _without_repeats(lines, ledger) if spec.has_experiments else lines
    dated = over_time(lines, spec.replace(arm=arm), column, ledger)
    sketch = _sketch(dated.final, dated.spec, ledger, table.name)
    days = {day: _sketch(own, dated.spec, Ledger(), table.name, sketch) for day, own in dated.days}
    sketch = with_emptied_experiments(sketch, table.frame, dimensions.get(EXPERIMENT))
    return replace(sketch, days=days)


def _without_repeats(lines: list[Line], ledger: Ledger) -> list[Line]:
    """Without the experiments that have a row twice. If all do, a later step gives the remedy."""
    copies = Counter((line.metric, line.group) for line in lines)
    repeats = [line for line in lines if copies[line.metric, line.group] > 1]
    spoilt = {label_in(line.group.place, "experiment") for line in repeats}
    if not (kept := [x for x in lines if label_in(x.group.place, "experiment") not in spoilt]):
        return lines
    for line in repeats:
        ledger.fail(line.group, line.error("appears twice. Keep one row"))
    ledger.leave_out("in an experiment with a repeated row", len(lines) - len(kept))
    return kept


def _sketch(
    chosen: Lines,
    spec: MeasureSpec,
    ledger: Ledger,
    source: str,
    final: Sketch | None = None,
) -> Sketch:
    """An earlier day's sketch has the metrics of the ``final`` one."""
    metrics: dict[str, dict[Group, Cells]] = {}
    sizes: dict[str, dict[Group, int]] = {}
    for line in chosen.lines:
        if line.group in sizes.setdefault(line.metric, {}):
            or_by = ", or of segments with --by" if "by" in spec.options() else ""
            raise line.error(
                "appears twice. Rows may be running totals, so they are not added: keep one, as "
                f"with --where, or name their column of days with --time{or_by}"
            )
        cells = _cells(line, ledger, may_fail=spec.has_experiments or final is not None)
        sizes[line.metric][line.group] = int(line.n) if line.has_size else 0
        metrics.setdefault(line.metric, {}).update({line.group: cells} if cells else {})
    if final is None:
        ledger.check_rows_remain(source)
    sketched = [
        MetricSketch(Metric(name, "mean", name), dict(sorted(metrics.get(name, {}).items())))
        for name in ([each.metric.name for each in final.metrics] if final else metrics)
    ]
    sketch = finished(sketched, _group_sizes(sizes), spec.replace(metrics=None), ledger)
    sketch = replace(sketch, pooled_ramps=chosen.pooled_ramps)
    return sketch if final else selected(sketch, spec.metrics)


def _lines(
    frame: pl.DataFrame, arm: str | None, columns: dict[Dimension, str], ledger: Ledger, source: str
) -> Iterator[Line]:
    """The rows that name a metric and an arm, and are no totals."""
    names = _labels(frame, "metric", ledger, "rate" if "mean" not in frame.columns else "mean")
    arms = _labels(frame, arm, ledger, ONLY_ARM, arm_text)
    labels = {each: _labels(frame, columns[each], ledger, None) for each in sorted(columns)}
    _check_limits(names, arms, labels, columns, arm)
    totals = [_totals(each) for each in (arms, *labels.values())]
    figures = (
        frame[name].cast(float).fill_null(math.nan) if name in frame else [math.nan] * frame.height
        for name in _SPELLINGS
    )
    for metric, own, numbers in zip(
        names, zip(arms, *labels.values(), strict=True), zip(*figures, strict=True), strict=True
    ):
        if any(map(contains, totals, own)):
            ledger.leave_out(TOTAL_LINE, 1)
        elif own[0] is None or metric is None:
            ledger.leave_out(NO_ARM if own[0] is None else "no metric", 1)
        else:
            place = tuple(zip(labels, (label or NULL_SEGMENT for label in own[1:]), strict=True))
            yield Line(source, metric, Group(own[0], place), *numbers)


def _cells(line: Line, ledger: Ledger, *, may_fail: bool) -> Cells | None:
    """Among many experiments, one's impossible figures must not stop the rest."""
    try:
        cells = line.cells()
    except DataError as error:
        if not may_fail:
            raise
        ledger.leave_out("impossible figures", 1)
        ledger.note("impossible_figures", str(error))
        return None
    ledger.leave_out(NO_VALUE, cells is None)
    return cells


def _check_options(spec: MeasureSpec) -> None:
    for option in _NEED_ROWS:
        if getattr(spec, option):
            raise OptionError(f"--{option} needs rows, and this is a summary table. Leave it out.")
    if len(spec.by) > 1:
        raise OptionError("A summary table has one column of segments. Give --by once.")


def _labels(
    frame: pl.DataFrame,
    column: str | None,
    ledger: Ledger,
    absent: str | None,
    spell: Callable[[object], str | None] = label_text,
) -> _Labels:
    """Each row's label in one spelling, or ``absent`` if there is no such column."""
    if column is None or column not in frame:
        return [absent] * frame.height
    raw = frame[column].to_list()
    coding = Coding.of(column, Counter(raw), ledger, spell)
    return [coding.labels[coding.codes[each]] if each in coding.codes else None for each in raw]


def _check_limits(
    metrics: _Labels,
    arms: _Labels,
    labels: dict[Dimension, _Labels],
    columns: dict[Dimension, str],
    arm: str | None,
) -> None:
    limits.SEGMENTS.check(len(set(metrics)), "Column 'metric'")
    for dimension, own in labels.items():
        limits.LABELS[dimension.role].check(len(set(own)), f"Column {columns[dimension]!r}")
    pairs = set(zip(labels.get(EXPERIMENT, [None] * len(arms)), arms, strict=True))
    in_each = Counter(experiment for experiment, label in pairs if label is not None)
    limits.ARMS.check(max(in_each.values(), default=0), f"Column {arm!r}")


def _totals(labels: Sequence[str | None]) -> set[str]:
    """The labels, such as Total, that sum up two or more others."""
    named = set(filter(None, labels))
    totals = set(filter(is_total, named))
    return totals if len(named - totals) > 1 else set()


def _group_sizes(sizes: dict[str, dict[Group, int]]) -> dict[Group, int]:
    """A group's size is its largest n among the metrics, some of which may lack values."""
    largest: Counter[Group] = Counter()
    for groups in sizes.values():
        largest |= Counter(groups) | Counter(collapse(groups, across(groups), sum))
    return dict(largest)
