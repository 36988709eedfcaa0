"""Giving each wanted column one type, and stacking the parts of the input."""

from collections.abc import Sequence

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.numbers import read_numbers
from finetti.data.part import Part, column
from finetti.data.table import Origin, Table, Wanted
from finetti.data.times import read_times
from finetti.errors import DataError

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_EXACT = (pl.Float64, pl.Int64, pl.UInt64)


def combine(parts: Sequence[Part], name: str, decimal: str | None) -> Table:
    """One table of ``parts``, which all have the same columns."""
    wanted = parts[0].header.wanted
    origins = [Origin(part.name, part.rows, part.place) for part in parts]
    schemas = [part.rows.collect_schema() for part in parts]
    changes: list[dict[str, pl.Expr]] = [{} for _ in parts]
    for each in schemas[0]:
        types = [schema[each] for schema in schemas]
        if each in wanted.numbers or each in wanted.times:
            texts = [origin for origin, t in zip(origins, types, strict=True) if t in _TEXT]
            parsed = _parsed(each, texts, parts, decimal) if texts else None
            columns = [parsed if t in _TEXT else _measured(each, t, wanted, name) for t in types]
        else:
            columns = [_named(each, dtype, set(types), wanted, name) for dtype in types]
        for change, converted in zip(changes, columns, strict=True):
            if converted is not None:
                change[each] = converted
    origins = [
        Origin(part.name, part.rows.with_columns(**change) if change else part.rows, part.place)
        for part, change in zip(parts, changes, strict=True)
    ]
    sizes = [part.size for part in parts if part.size is not None]
    return Table(
        nw.from_native(_stacked([origin.rows for origin in origins])),
        name,
        sum(sizes) if len(sizes) == len(parts) else None,
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        wanted,
        tuple(origins),
    )


def _stacked(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="vertical_relaxed")


def _parsed(name: str, texts: list[Origin], parts: Sequence[Part], decimal: str | None) -> pl.Expr:
    if name not in parts[0].header.wanted.numbers:
        return read_times(name, texts)
    doubt = any(part.points_may_group for part in parts)
    return read_numbers(name, texts, decimal=decimal, points_may_group=doubt)


def _measured(name: str, dtype: pl.DataType, wanted: Wanted, source: str) -> pl.Expr | None:
    """The conversion of a column of numbers or times that is not text, if it needs one."""
    if dtype in _EXACT:
        return None
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return column(name).cast(pl.Float64)
    if name not in wanted.numbers and dtype in (pl.Date, pl.Datetime):
        return column(name).dt.epoch("us").cast(pl.Datetime("us"))
    kind = "numbers" if name in wanted.numbers else "times"
    raise DataError(
        f"Column {name!r} in {source} has the type {dtype}, but should hold {kind}. Convert it."
    )


def _named(
    name: str, dtype: pl.DataType, types: set[pl.DataType], wanted: Wanted, source: str
) -> pl.Expr | None:
    """The conversion of a column of labels or ids, if it needs one."""
    if dtype.is_nested() or dtype == pl.Object:
        raise DataError(
            f"Column {name!r} in {source} has the type {dtype}. It should hold text or numbers."
        )
    values = column(name)
    if dtype == pl.String and name in wanted.ids:
        return values.str.strip_chars().replace("", None)
    if dtype.is_float() and name in wanted.ids:
        values = values.fill_nan(None)
    elif len(types) == 1 and dtype != pl.Null:
        return None
    if len(types) == 1 and dtype != pl.Null:
        return values
    text = values.cast(pl.String)
    return text.str.strip_suffix(".0") if dtype.is_float() else text
