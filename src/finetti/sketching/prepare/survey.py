"""A first look at the rows: their labels, and every cell that is empty or unusable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from finetti import limits
from finetti.data.labels import arm_text, fold_spellings, label_text
from finetti.data.table import Table
from finetti.errors import DataError
from finetti.sketching.groups import NULL_SEGMENT, ONLY_ARM, Dimension
from finetti.sketching.ledger import NO_ARM, Ledger
from finetti.sketching.request import Request
from finetti.sketching.scan import bins, query
from finetti.sketching.scan.dialects import looked_up, with_looked_up
from finetti.sketching.scan.query import Frame, fetch_streamed
from finetti.sketching.scan.scanner import bad_counts
from finetti.sketching.scan.tally import check_groups, labels_of

# What Excel saves in place of an id of 12 or more digits.
_ROUNDED_ID = r"^[1-9][.,][0-9]{1,5}E\+[0-9]{2}$"
_LEAST_RELATIVE_RANGE = 1e-9
_NO_NUMBER = nw.lit(None, nw.Int32)


@dataclass(frozen=True)
class Coding:
    """A column's labels, one spelling each, and the position among them of each raw value."""

    column: str | None
    labels: tuple[str, ...]
    codes: Mapping[Any, int]

    @classmethod
    def of(
        cls,
        column: str,
        rows: Mapping[Any, int],
        ledger: Ledger,
        spell: Callable[[object], str | None] = label_text,
    ) -> Coding:
        """Fold the spellings of raw values that each fill so many ``rows``."""
        texts = {raw: text for raw in rows if (text := spell(raw)) is not None}
        sizes: Counter[str] = Counter()
        for raw, text in texts.items():
            sizes[text] += rows[raw]
        kept, notes = fold_spellings(sizes)
        ledger.notes += notes
        places = {label: place for place, label in enumerate(sorted(set(kept.values())))}
        return cls(column, tuple(places), {raw: places[kept[t]] for raw, t in texts.items()})

    def numbered(self, frame: Frame) -> nw.Expr:
        """Each row's position among the labels; null where it has none."""
        if self.column is None or not self.codes:
            return nw.lit(0 if self.labels else None, nw.Int32)
        return looked_up(frame, self._key(self.column), self.codes, _NO_NUMBER, nw.Int32)

    def with_numbers(self, frame: Frame, name: str) -> Frame:
        """Add ``numbered`` as a column, which suits thousands of labels."""
        if self.column is None or not self.codes:
            return frame.with_columns(self.numbered(frame).alias(name))
        key = self._key(self.column)
        return with_looked_up(frame, key, {name: self.codes}, _NO_NUMBER, nw.Int32)

    def _key(self, column: str) -> nw.Expr:
        is_text = isinstance(next(iter(self.codes)), str)
        return nw.col(column).cast(nw.String) if is_text else nw.col(column)


@dataclass(frozen=True)
class Survey:
    """What one pass found. ``frame`` holds the rows that have an arm and every id and time."""

    frame: Frame
    arms: Coding
    segments: Coding
    categories: Mapping[str, Coding]
    missing: Mapping[str, int]


def survey(
    table: Table,
    request: Request,
    ledger: Ledger,
    *,
    numbers: Sequence[str],
    categories: Sequence[str],
    required: Mapping[str, str],
    ranked: Sequence[str] = (),
) -> Survey:
    """Count the rows, and refuse values that cannot be used.

    ``numbers`` and ``categories`` are the metrics' columns. ``required`` maps the reason for
    leaving a row out to the column that must not be empty. ``ranked`` have quantiles taken.
    """
    frame, checked = table.frame, list(dict.fromkeys([*numbers, *request.adjust]))
    absent = [is_absent(frame, column) for column in required.values()]
    found = _counts(table, request, checked, absent)
    _refuse_rounded_ids(table, found, request)
    ledger.enter(table, int(found["rows"].sum()))
    found, arms, segments = _labelled(found, request, ledger)
    for place, reason in enumerate(required):
        ledger.leave_out(reason, int(found.filter(f"absent{place}")["rows"].sum()))
        found, frame = found.filter(~pl.col(f"absent{place}")), frame.filter(~absent[place])
    ledger.check_rows_remain(table.name)
    if request.arm is not None and NO_ARM in ledger.left_out:
        frame = frame.filter(~arms.numbered(frame).is_null())
    if request.count is not None and (bad := int(found["bad_counts"].sum())):
        raise bad_counts(table, request.count, bad)
    # Only the scan keeps a huge integer whole, and totals, caps and ranks come before it.
    rounded = numbers if request.unit or request.cluster or request.cap else ranked
    missing = {}
    for j, column in enumerate(checked):
        _refuse_infinite(table, column, int(found[f"infinite{j}"].sum()))
        missing[column] = int(found[f"missing{j}"].sum())
        if found[f"huge{j}"].sum() and column in rounded:
            _refuse_lost_digits(frame, column)
    codings = {}
    for column in categories:
        codings[column], missing[column] = _categories(frame, column, ledger)
    empty = {column: missing[column] for column in (*numbers, *categories)}
    refuse_missing(table, empty, request)
    ledger.note_missing(empty, request.missing)
    return Survey(frame, arms, segments, codings, missing)


def is_absent(frame: Frame, column: str) -> nw.Expr:
    """Whether a cell is null, NaN or empty text."""
    dtype, cell = frame.collect_schema()[column], nw.col(column)
    if dtype.is_float():
        return cell.is_nan().fill_null(True)
    return (cell == "").fill_null(True) if dtype == nw.String else cell.is_null()


def is_binary(frame: Frame, column: str) -> bool:
    """Whether every value in a column is 0 or 1."""
    value = nw.col(column)
    return fetch_streamed(
        frame.filter((value != 0) & (value != 1)).select(column).head(1)
    ).is_empty()


def refuse_missing(table: Table, missing: Mapping[str, int], request: Request) -> None:
    """Stop at empty metric cells, unless the user has said what they mean."""
    empty = [f"{rows:,} in column {column!r}" for column, rows in missing.items() if rows]
    if empty and request.missing is None:
        raise DataError(
            f"There are empty, NA or NaN cells in {table.name}: {', '.join(empty)}. Give --missing "
            "zero if they mean that nothing happened, or --missing drop if they are unknown."
        )


def _counts(
    table: Table, request: Request, numbers: Sequence[str], absent: Sequence[nw.Expr]
) -> pl.DataFrame:
    by = {Dimension("segment", request.by): request.by} if request.by else {}
    roles = bins.Roles(request.arm, by)
    query.probe_groups(table.frame, roles)
    keys = query.label_columns(roles)
    keys |= {f"absent{place}": flag for place, flag in enumerate(absent)}
    flags = {}
    for j, column in enumerate(numbers):
        flags[f"missing{j}"] = is_absent(table.frame, column)
        flags[f"infinite{j}"] = _is_infinite(column)
        flags[f"huge{j}"] = nw.col(column).cast(nw.Float64).abs() > float(limits.EXACT_INTEGERS)
    for j, column in enumerate(_text_ids(table, request)):
        flags[f"rounded{j}"] = nw.col(column).str.contains(_ROUNDED_ID).fill_null(False)
    if request.count is not None:
        flags["bad_counts"] = query.whole_count(nw.col(request.count).cast(nw.Float64)) < 0
    columns = keys | {name: flag.cast(nw.Int32).cast(nw.Int64) for name, flag in flags.items()}
    rows = table.frame.select(**columns) if columns else table.frame
    sums = [nw.len().alias("rows"), *(nw.col(name).sum() for name in flags)]
    counted = rows.group_by(*keys).agg(*sums) if keys else rows.select(*sums)
    found = fetch_streamed(counted.head(limits.RESULT_CELLS.most + 1))
    check_groups(list(set(query.result_labels(found, roles))), roles)
    return found.with_columns(pl.col("rows", *flags).cast(pl.Int64).fill_null(0))


def _labelled(
    found: pl.DataFrame, request: Request, ledger: Ledger
) -> tuple[pl.DataFrame, Coding, Coding]:
    """The counts of rows that have an arm, then the arms and the segments."""
    arms, segments = Coding(None, (ONLY_ARM,), {}), Coding(None, (NULL_SEGMENT,), {})
    if request.arm is not None:
        arms = Coding.of(request.arm, _rows_of(found, "arm"), ledger, arm_text)
        has_arm = pl.Series(
            [raw in arms.codes for (raw,) in labels_of(found, ["arm"])], dtype=pl.Boolean
        )
        ledger.leave_out(NO_ARM, int(found.filter(~has_arm)["rows"].sum()))
        found = found.filter(has_arm)
    if request.by is not None:
        segments = Coding.of(request.by, _rows_of(found, "label1"), ledger)
    return found, arms, segments


def _categories(frame: Frame, column: str, ledger: Ledger) -> tuple[Coding, int]:
    """A column's categories, and how many rows have none."""
    counted = frame.select(label=nw.col(column)).group_by("label").agg(rows=nw.len())
    found = fetch_streamed(counted.head(limits.RESULT_CELLS.most))
    rows = _rows_of(found, "label")
    coding = Coding.of(column, rows, ledger)
    limits.CATEGORIES.check(len(coding.labels), f"Column {column!r}")
    return coding, sum(n for raw, n in rows.items() if raw not in coding.codes)


def _rows_of(found: pl.DataFrame, label: str) -> dict[Any, int]:
    rows: dict[Any, int] = {}
    for (raw,), n in zip(labels_of(found, [label]), found["rows"], strict=True):
        rows[raw] = rows.get(raw, 0) + int(n)
    return rows


def _text_ids(table: Table, request: Request) -> list[str]:
    schema = table.frame.collect_schema() if table.local else {}
    return [
        name for name in (request.unit, request.cluster) if name and schema.get(name) == nw.String
    ]


def _refuse_rounded_ids(table: Table, found: pl.DataFrame, request: Request) -> None:
    for j, column in enumerate(_text_ids(table, request)):
        if found[f"rounded{j}"].sum():
            where = table.locate(column, nw.col(column).str.contains(_ROUNDED_ID))
            raise DataError(
                f"Column {column!r} has {where}. A spreadsheet has rounded its ids, so different "
                "ones now look the same. Export them again, as text."
            )


def _is_infinite(column: str) -> nw.Expr:
    value = nw.col(column).cast(nw.Float64)
    return ((value.abs() > limits.LARGEST_VALUE) & ~value.is_nan()).fill_null(False)


def _refuse_lost_digits(frame: Frame, column: str) -> None:
    if not frame.collect_schema()[column].is_integer():
        return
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
