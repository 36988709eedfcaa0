"""A first look at a table's rows: their labels, and every cell that is empty or unusable."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import narwhals.stable.v2 as nw
import polars as pl

from finetti import limits
from finetti.data.engines.backends import Frame, fetch_streamed, rows_in
from finetti.data.labels import ROUNDED_ID, arm_text
from finetti.data.table import Table
from finetti.errors import DataError
from finetti.sketching.groups import ONLY_ARM, Dimension
from finetti.sketching.ledger import NO_ARM
from finetti.sketching.prepare.categories import categorical, commonest_categories
from finetti.sketching.prepare.coding import Coding, count_labels, rows_of
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Measure, needed, non_zero
from finetti.sketching.prepare.regular import as_hoped, if_regular
from finetti.sketching.prepare.translate import Translator, as_number, is_absent, readings
from finetti.sketching.recipe import Asked
from finetti.sketching.scan import bins, query
from finetti.sketching.scan.scanner import bad_counts
from finetti.sketching.scan.tally import check_groups, labels_of
from finetti.spec.expression import (
    CONDITIONS,
    MAIN,
    Call,
    Column,
    Constant,
    Node,
    is_call,
    rewritten,
    tables_of,
)

_LEAST_RELATIVE_RANGE = 1e-9


@dataclass(frozen=True)
class Survey:
    """What one pass found. ``table`` holds the rows that have an arm and are not unusable."""

    table: Table
    arms: Coding
    labels: Mapping[Dimension, Coding]
    categories: Mapping[Node, Coding]
    missing: Mapping[Node, int]

    def values(self, measure: Measure) -> nw.Expr:
        """The measure in each row: null where a cell that it needs was dropped."""
        frame, node = self.table.frame, measure.value
        empty = [cell for cell in measure.needs if self.missing.get(cell)]
        if measure.how == "share":
            coding = self.categories[node]
            value = as_number(coding.numbered(frame) == coding.labels.index(str(measure.category)))
            return value.fill_null(0.0) if measure.missing == "zero" else value
        if measure.how == "covariate" and node in self.categories:
            return self.categories[node].numbered(frame)
        value = self._number(node, empty if measure.missing == "zero" else [])
        if measure.how == "count" or (measure.how == "any" and not is_call(node, *CONDITIONS)):
            value = value.cast(nw.Float64)
            value = non_zero(value) if measure.how == "any" else value * 0 + 1
        if measure.missing == "drop" and empty:
            value = nw.when(~reduce(or_, (_is_empty(frame, cell) for cell in empty))).then(value)
        return value

    def _number(self, node: Node, zeroed: Sequence[Node]) -> nw.Expr:
        frame = self.table.frame
        # An integer stays one, since the scan can keep more of its digits than a float has.
        if isinstance(node, Column):
            cell = nw.col(node.name)
            if self.missing.get(node) == 0 or frame.collect_schema()[node.name].is_integer():
                return cell.fill_null(0) if zeroed else cell
        zeros = {cell: Call("coalesce", (cell, Constant(0))) for cell in zeroed}
        filled = {cell for cell, rows in self.missing.items() if not rows}
        return Translator(frame, filled).number(rewritten(node, zeros.get))


def survey(job: Job, name: str, table: Table, unusable: Mapping[str, nw.Expr]) -> Survey:
    """Count the rows of the table called ``name``, and refuse values that cannot be used.

    ``unusable`` maps each reason for leaving a row out to its condition, which is never null.
    """
    ledger, is_main = job.ledger, name == MAIN
    roles = (
        bins.Roles(job.spec.arm, job.recipe.dimensions, job.spec.count) if is_main else bins.Roles()
    )
    named = categorical(job, table.frame) if is_main else []
    cells, columns, categories = _looked_at(job, name, named)
    flags = _flags(job, name, table, cells, columns)
    if not (is_main or job.spec.until) and (
        hoped := as_hoped(table, [*unusable.values(), *flags.values()])
    ):
        zeros = dict.fromkeys(_apart(unusable, flags), 0)
        table, found = hoped, pl.DataFrame({"rows": table.size or rows_in(table.frame)} | zeros)
    else:
        found = _counts(table, roles, _apart(unusable, flags))
    ledger.enter(table, rows := int(found["rows"].sum()))
    _refuse_rounded_ids(table, found)
    found, frame, arms = _with_an_arm(job, found, table.frame, roles)
    for place, (reason, flag) in enumerate(unusable.items()):
        if left_out := int(found[f"unusable{place}"].sum()):
            ledger.leave_out(reason, left_out)
            found = found.with_columns(pl.col("rows") - pl.col(f"unusable{place}"))
            found, frame = found.filter(pl.col("rows") > 0), frame.filter(~flag)
    usable = replace(table, frame=frame, size=int(found["rows"].sum()))
    if not usable.size and (is_main or not rows):
        ledger.refuse_emptied(table.name, rows)
    _refuse_bad_values(job, usable, found, columns)
    missing = {cell: int(found[f"missing{j}"].sum()) for j, cell in enumerate(cells)}
    codings = commonest_categories(job, frame, named)
    for column in categories:
        codings[column], missing[column] = _categories(frame, column, job)
    settle_missing(job, table, missing)
    labels = {
        dimension: Coding.of(column, rows_of(found, f"label{at}"), ledger)
        for at, (dimension, column) in enumerate(roles.dimensions.items(), 1)
    }
    return Survey(usable, arms, labels, codings, missing)


def settle_missing(job: Job, table: Table, missing: Mapping[Node, int]) -> None:
    """Say what becomes of the metrics' empty cells, or stop if the user has not said."""
    fates: dict[str | None, dict[str, int]] = {}
    for asked in job.recipe.metrics:
        for cell in _cells_of(asked, job):
            if missing.get(cell):
                fates.setdefault(asked.missing, {})[str(cell)] = missing[cell]
    if unexplained := fates.get(None):
        empty = ", ".join(f"{rows:,} in column {name!r}" for name, rows in unexplained.items())
        raise DataError(
            f"There are empty, NA or NaN cells in {table.name}: {empty}. Give --missing zero if "
            "they mean that nothing happened, or --missing drop if they are unknown."
        )
    for policy, cells in fates.items():
        fate = "were left out of its metrics" if policy == "drop" else "count as zero"
        for name, rows in cells.items():
            job.ledger.note("missing_values", f"Empty values of {name!r} {fate}: {rows:,} in all.")


def doubted_unit(job: Job, name: str, table: Table) -> str | None:
    """The column of units, unless the reader has vouched for it: ids are slow to read."""
    return None if job.recipe.unit_of(name) in table.sound_ids else job.spec.unit


def is_binary(frame: Frame, column: str) -> bool:
    """Whether every value in a column is 0 or 1."""
    value = nw.col(column)
    return fetch_streamed(
        frame.filter((value != 0) & (value != 1)).select(column).head(1)
    ).is_empty()


def _cells_of(asked: Asked, job: Job) -> list[Node]:
    parts = [job.recipe.in_main(part) for part in asked.formula.parts]
    return parts if asked.formula.kind == "share" else needed(*parts)


def _looked_at(
    job: Job, table: str, named: Sequence[Column]
) -> tuple[list[Node], list[str], list[Node]]:
    """One table's cells that must be filled, its columns of numbers, and those of categories."""
    recipe = job.recipe
    shares = [asked for asked in recipe.metrics if asked.formula.kind == "share"]
    parts = [recipe.in_main(p) for m in recipe.metrics if m not in shares for p in m.formula.parts]
    covariates = (Column(recipe.column(each.column)) for each in job.spec.covariates)
    parts += [column for column in covariates if column not in named]
    numbers = (
        c for part in parts for c, reading in readings(part, "numbers") if reading == "numbers"
    )
    categories = dict.fromkeys(cell for asked in shares for cell in _cells_of(asked, job))
    return (
        [cell for cell in needed(*parts) if tables_of(cell) == {table}],
        list(dict.fromkeys(column.name for column in numbers if column.table == table)),
        [column for column in categories if tables_of(column) == {table}],
    )


def _is_empty(frame: Frame, cell: Node) -> nw.Expr:
    if isinstance(cell, Column):
        return is_absent(frame, cell.name)
    return Translator(frame).number(cell).is_null()


def _flags(
    job: Job, name: str, table: Table, cells: Sequence[Node], columns: Sequence[str]
) -> dict[str, nw.Expr]:
    schema, spec = table.frame.collect_schema(), job.spec
    flags = {f"missing{j}": _is_empty(table.frame, cell) for j, cell in enumerate(cells)}
    for j, column in enumerate(columns):
        if schema[column].is_integer():
            flags[f"huge{j}"] = nw.col(column).cast(nw.Float64).abs() > float(limits.EXACT_INTEGERS)
        else:
            flags[f"infinite{j}"] = _is_infinite(column)
    for ids in (doubted_unit(job, name, table), job.recipe.cluster) if table.local else ():
        if ids and schema.get(ids) == nw.String:
            flags[f"rounded {ids}"] = nw.col(ids).str.contains(ROUNDED_ID).fill_null(False)
    if name == MAIN and spec.count is not None:
        flags["bad_counts"] = query.whole_count(nw.col(spec.count).cast(nw.Float64)) < 0
    return flags


def _apart(unusable: Mapping[str, nw.Expr], flags: Mapping[str, nw.Expr]) -> dict[str, nw.Expr]:
    """Flags by which a row that is left out counts under its first reason, and under no other."""
    reasons, apart = list(unusable.values()), {}
    ordered = [(f"unusable{at}", flag, reasons[:at]) for at, flag in enumerate(reasons)]
    for name, flag, earlier in [*ordered, *((name, flag, reasons) for name, flag in flags.items())]:
        apart[name] = flag & ~reduce(or_, earlier) if earlier else flag
    return apart


def _counts(table: Table, roles: bins.Roles, flags: Mapping[str, nw.Expr]) -> pl.DataFrame:
    """The rows, and the sum of each flag, for each combination of labels."""
    query.probe_groups(table.frame, roles)
    keys = query.label_columns(roles)
    columns = keys | {name: f if table.local else f.cast(nw.Int32) for name, f in flags.items()}
    rows = table.frame.select(**columns) if columns else table.frame
    sums = [nw.len().alias("rows"), *(nw.col(name).sum() for name in flags)]
    counted = rows.group_by(*keys).agg(*sums) if keys else rows.select(*sums)
    found = if_regular(table, rows, list(keys), list(flags)) if keys else None
    if found is None:
        found = fetch_streamed(counted.head(limits.GROUPS.most + 1))
    limits.GROUPS.check(found.height, "The analysis")
    check_groups(list(set(query.result_labels(found, roles))), roles)
    return found.with_columns(pl.col("rows", *flags).cast(pl.Int64).fill_null(0))


def _with_an_arm(
    job: Job, found: pl.DataFrame, frame: Frame, roles: bins.Roles
) -> tuple[pl.DataFrame, Frame, Coding]:
    """The counts and the rows that have an arm, and the arms."""
    if roles.arm is None:
        return found, frame, Coding(None, (ONLY_ARM,), {})
    arms = Coding.of(roles.arm, rows_of(found, "arm"), job.ledger, arm_text)
    has_arm = pl.Series(
        [raw in arms.codes for (raw,) in labels_of(found, ["arm"])], dtype=pl.Boolean
    )
    if not has_arm.all():
        job.ledger.leave_out(NO_ARM, int(found.filter(~has_arm)["rows"].sum()))
        found = found.filter(has_arm)
        frame = frame.filter(~arms.numbered(frame).is_null()) if arms.codes else frame
    return found, frame, arms


def _categories(frame: Frame, cell: Node, job: Job) -> tuple[Coding, int]:
    """A column's categories, and how many rows have none."""
    column = cell.name if isinstance(cell, Column) else ""
    rows = rows_of(count_labels(frame, column, limits.RESULT_CELLS.most), "label")
    coding = Coding.of(column, rows, job.ledger)
    limits.CATEGORIES.check(len(coding.labels), f"Column {column!r}")
    return coding, sum(n for raw, n in rows.items() if raw not in coding.codes)


def _refuse_rounded_ids(table: Table, found: pl.DataFrame) -> None:
    for flag in found.columns:
        if (column := flag.removeprefix("rounded ")) != flag and found[flag].sum():
            where = table.locate(column, nw.col(column).str.contains(ROUNDED_ID))
            raise DataError(
                f"Column {column!r} has {where}. A spreadsheet has rounded its ids, so different "
                "ones now look the same. Export them again, as text."
            )


def _refuse_bad_values(job: Job, table: Table, found: pl.DataFrame, columns: Sequence[str]) -> None:
    totals, spec = found.select(pl.selectors.by_dtype(pl.Int64).sum()).row(0, named=True), job.spec
    if bad := totals.get("bad_counts"):
        raise bad_counts(table, str(spec.count), bad)
    # Only the scan keeps a huge integer whole, and totals, caps and ranks come before it.
    rounded = {
        column.name
        for asked in job.recipe.metrics
        if spec.unit or spec.cluster or asked.cap or asked.formula.kind == "quantile"
        for part in asked.formula.parts
        for column, _ in readings(job.recipe.in_main(part), "numbers")
    }
    for j, column in enumerate(columns):
        _refuse_infinite(table, column, totals.get(f"infinite{j}", 0))
        if totals.get(f"huge{j}") and column in rounded:
            _refuse_lost_digits(table.frame, column)


def _is_infinite(column: str) -> nw.Expr:
    value = nw.col(column).cast(nw.Float64)
    return ((value.abs() > limits.LARGEST_VALUE) & ~value.is_nan()).fill_null(False)


def _refuse_lost_digits(frame: Frame, column: str) -> None:
    low, high = fetch_streamed(
        frame.select(low=nw.col(column).min(), high=nw.col(column).max())
    ).row(0)
    if 0 < high - low < _LEAST_RELATIVE_RANGE * abs(low):
        raise DataError(
            f"Column {column!r} runs only from {low:,} to {high:,}. Totals, caps and quantiles "
            f"keep 16 digits, which would blur them. Subtract {low:,} from the column first."
        )


def _refuse_infinite(table: Table, column: str, rows: int) -> None:
    if rows:
        raise DataError(
            f"Column {column!r} has {table.locate(column, _is_infinite(column))}. Correct or "
            f"remove each value that is infinite or past {limits.LARGEST_VALUE:g}: {rows:,} in all."
        )
