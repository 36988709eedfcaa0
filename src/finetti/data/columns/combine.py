"""Giving each wanted column one type, and stacking the parts of the input."""

import re
from collections.abc import Sequence

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.columns.ids import with_whole_ids
from finetti.data.columns.numbers import holds_categories, read_numbers
from finetti.data.columns.times import local_days, read_times, with_ordered_times
from finetti.data.hoping import FIRST_ROWS, watched
from finetti.data.labels import NULL_IDS, ROUNDED_ID
from finetti.data.part import Part
from finetti.data.table import Origin, Table, Wanted, seconds_note
from finetti.errors import DataError

_TEXT = (pl.String, pl.Categorical, pl.Enum)
_EXACT = (pl.Float64, pl.Int64, pl.UInt64)
_TIME = pl.Datetime("us")


def combine(parts: Sequence[Part], name: str, decimal: str | None, *, hopes: bool = False) -> Table:
    """One table of ``parts``, which all have the same columns.

    If it ``hopes``, ids and times that begin tidy are taken to stay so, and are `watched`.
    """
    wanted = parts[0].header.wanted
    schemas = [part.rows.collect_schema() for part in parts]
    types = {column: [schema[column] for schema in schemas] for column in schemas[0]}
    ids = (each for each in wanted.ids if each not in wanted.numbers + wanted.times)
    tidy = [each for each in ids if each in types and _are_tidy(each, types[each], parts, hopes)]
    changes = [
        [_watch(column, own[0], hopes)] * len(parts)
        if column in tidy
        else _conversions(column, own, parts, decimal, hopes)
        for column, own in types.items()
    ]
    days = [each for each in wanted.days if each in schemas[0]]
    origins = []
    for part, *conversions in zip(parts, *changes, strict=True):
        needed = [conversion for conversion in conversions if conversion is not None]
        needed += [local_days(each, part.rows.collect_schema()[each]) for each in days]
        rows = part.rows.with_columns(needed) if needed else part.rows
        origins.append(Origin(part.name, rows, part.place))
    _check_times(origins, wanted, name)
    lasting = [n for schema in schemas for n in wanted.numbers if schema.get(n) == pl.Duration]
    notes = [*(note for part in parts for note in part.notes), *map(seconds_note, lasting)]
    sizes = [part.size for part in parts if part.size is not None]
    samplers = tuple(part.sampler for part in parts if part.sampler)
    table = Table(
        nw.from_native(_stacked([origin.rows for origin in origins])),
        name,
        sum(sizes) if len(sizes) == len(parts) else None,
        tuple(dict.fromkeys(notes)),
        wanted,
        tuple(origins),
        sum(part.totals for part in parts),
        parts[0].header.names,
        is_hopeful=hopes,
        samplers=samplers if len(samplers) == len(parts) else (),
        sound_ids=frozenset(each for each in tidy if _are_filled(each, parts)),
    )
    return with_ordered_times(with_whole_ids(table))


def _check_times(origins: Sequence[Origin], wanted: Wanted, name: str) -> None:
    for column in wanted.times:
        if len({o.rows.collect_schema().get(column) == pl.Datetime for o in origins}) > 1:
            raise DataError(
                f"Column {column!r} holds times in part of {name}, numbers in the rest."
            )


def _conversions(
    name: str, types: list[pl.DataType], parts: Sequence[Part], decimal: str | None, hopes: bool
) -> list[pl.Expr | None]:
    """For each part, what gives column ``name`` its final type, or None if it has that."""
    wanted, pairs = parts[0].header.wanted, list(zip(parts, types, strict=True))
    texts = [Origin(part.name, part.rows, part.place) for part, dtype in pairs if dtype in _TEXT]
    is_named = bool(texts) and name in wanted.categories and holds_categories(name, texts)
    if is_named or name not in wanted.numbers + wanted.times:
        mixed = any(dtype != types[0] for dtype in types)
        return [_named(name, dtype, mixed, wanted, part.name) for part, dtype in pairs]
    parsed = None
    if texts and name in wanted.numbers:
        points = max(part.points for part, dtype in pairs if dtype in _TEXT)
        parsed = read_numbers(name, texts, decimal=decimal, points=points).alias(name)
    elif texts:
        parsed = read_times(name, texts, hopes=hopes).alias(name)
    return [parsed if t in _TEXT else _measured(name, t, wanted, part.name) for part, t in pairs]


def _are_tidy(name: str, types: Sequence[pl.DataType], parts: Sequence[Part], hopes: bool) -> bool:
    """Whether ids need no cleaning. To look costs less than to clean, except in text files."""
    if any(part.strict_rows is not None for part in parts) or len(set(types)) > 1:
        return False
    if types[0] != pl.String:
        return types[0].is_integer()
    rows = _stacked([part.rows.select(name) for part in parts])
    rows = rows.head(FIRST_ROWS) if hopes else rows
    return not rows.select(_is_untidy(name).any()).collect(engine="streaming").item()


def _watch(name: str, dtype: pl.DataType, hopes: bool) -> pl.Expr | None:
    is_watched = hopes and dtype == pl.String
    return watched(pl.col(name), _is_untidy(name), pl.String) if is_watched else None


def _is_untidy(name: str) -> pl.Expr:
    ids, nulls = pl.col(name), "|".join(map(re.escape, NULL_IDS))
    front = ids.str.contains(rf"^(?:\s|(?:{nulls})$|{ROUNDED_ID.removeprefix('^')})")
    return front | ids.str.contains(r"(?:\s|\.0)$")


def _are_filled(name: str, parts: Sequence[Part]) -> bool:
    """Asked so that a Parquet file's statistics can answer, with no ids read."""
    empty = _stacked([part.rows.select(name).filter(pl.col(name).is_null()) for part in parts])
    return empty.head(1).collect(engine="streaming").is_empty()


def _stacked(frames: list[pl.LazyFrame]) -> pl.LazyFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="vertical_relaxed")


def _measured(name: str, dtype: pl.DataType, wanted: Wanted, source: str) -> pl.Expr | None:
    """The conversion of a column of numbers or times that is not text, if it needs one."""
    if dtype in _EXACT:
        return None
    if dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
        return pl.col(name).cast(pl.Float64)
    if dtype == pl.Duration:
        return pl.col(name).dt.total_seconds(fractional=True)
    if name not in wanted.numbers and dtype in (pl.Date, pl.Datetime):
        return None if dtype == _TIME else pl.col(name).dt.epoch("us").cast(_TIME)
    kind = "numbers" if name in wanted.numbers else "times"
    raise DataError(
        f"Column {name!r} in {source} has the type {dtype}, but should hold {kind}. Convert it."
    )


def _named(
    name: str, dtype: pl.DataType, mixed: bool, wanted: Wanted, source: str
) -> pl.Expr | None:
    """The conversion of a column of labels or ids, if it needs one."""
    if dtype.is_nested() or dtype == pl.Object:
        if name in wanted.clues:
            return pl.lit(None, pl.String).alias(name)
        raise DataError(
            f"Column {name!r} in {source} has the type {dtype}. It should hold text or numbers."
        )
    values = pl.col(name)
    if mixed or dtype == pl.Null:
        values = values.cast(pl.String)
        values = values.str.strip_suffix(".0") if dtype.is_float() else values
    elif name in wanted.ids and dtype in (pl.Categorical, pl.Enum):
        return pl.when(~values.cast(pl.String).is_in(NULL_IDS)).then(values)
    elif name not in wanted.ids or dtype != pl.String:
        return None
    if name in wanted.ids:
        # pandas writes the id 7 as 7.0 in any file where some other id is empty.
        values = values.str.strip_chars().str.strip_suffix(".0")
        # Otherwise all the rows whose id is NULL would be one unit.
        return pl.when(~values.is_in(NULL_IDS)).then(values)
    return values
