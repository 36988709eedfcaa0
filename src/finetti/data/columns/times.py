"""Reading a column of text as moments, and refusing numbers that are none."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import partial

import polars as pl

from finetti.data.columns.numbers import MISSING_WORDS
from finetti.data.engines.backends import fetch
from finetti.data.hoping import FIRST_ROWS, watched
from finetti.data.table import Origin, Table, day_column
from finetti.errors import DataError

_CLOCKS = ("", "T%H:%M", "T%H:%M:%S%.f", "T%H:%M%#z", "T%H:%M:%S%.f%#z")
_ISO_PARTS = re.compile(
    r"\d{4}([-/])\d+\1\d+(?:([ T])\d+:\d+(:\d+)?(?:\.\d+)?(Z| ?UTC|[-+][\d:]+)?)?"
)
# Dates as spreadsheets write them. A year of two digits could also be the day.
_LOCAL_DATE = r"^(\w+)[-/. ](\w+),?[-/. ]([0-9]{4}),?( .*)?$"
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%d/%B/%Y", "%B/%d/%Y")
_LOCAL_CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %I:%M %p", " %I:%M:%S %p")
# The usual spellings, which spare putting every cell in lower case.
_MISSING = [*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "NaN", "None"]
_REMEDY = "Write them all as 2025-03-31 or 2025-03-31 14:05:00, or all as numbers."
_YEAR_LAST = "^([1-9]|[12][0-9]|3[01])(0[1-9]|[12][0-9]|3[01])(19[7-9]|20[0-9])[0-9]$"


def read_times(name: str, origins: Sequence[Origin], *, hopes: bool) -> pl.Expr:
    """The expression that reads column ``name``: all numbers, or all times written in one order.

    Nearly always, every cell is written just as the first are, which is many times quicker to
    read. If it ``hopes`` so, the rest are only `watched`.
    """
    text = pl.col(name).cast(pl.String)
    head = origins[0].rows.select(text).head(FIRST_ROWS).collect()
    if (found := _as_first_written(text, head.filter(~text.is_in(_MISSING))[name])) is not None:
        values, is_read, dtype = found
        is_unlike = (~is_read.fill_null(False) & ~text.is_in(_MISSING)).fill_null(False)
        if hopes and not head.select(is_unlike.any()).item():
            return watched(values, is_unlike, dtype)
        if not _first(name, origins, is_unlike):
            return values
    return _in_any_form(name, origins)


def _as_first_written(
    text: pl.Expr, cells: pl.Series
) -> tuple[pl.Expr, pl.Expr, pl.DataType] | None:
    """The values in the one form that these cells have, where they are sound, and their type."""
    if cells.is_empty():
        return None
    if not (parts := _ISO_PARTS.fullmatch(cells[0])):
        numbers = text.cast(pl.Float64, strict=False).fill_nan(None)
        return numbers, numbers.is_finite(), pl.Float64()
    dash, gap, seconds, zone = parts.groups("")
    form = f"%Y{dash}%m{dash}%d" + (gap and f"{gap}%H:%M") + (seconds and ":%S")
    form += "%.f" * bool(seconds and cells.str.contains(".", literal=True).any())
    moments = _parsed(text, form, ["%#z" if zone.startswith(("+", "-")) else zone])
    # The parser would take a year of two digits, which could also be the day.
    return moments, moments >= datetime(1000, 1, 1), pl.Datetime("us")


def _first(name: str, origins: Sequence[Origin], where: pl.Expr) -> str | None:
    return next(filter(None, (origin.locate(name, where) for origin in origins)), None)


def _in_any_form(name: str, origins: Sequence[Origin]) -> pl.Expr:
    """03/04/2025 is a different day in different countries, so other cells must show which."""
    first = partial(_first, name, origins)
    text = pl.col(name).cast(pl.String).str.strip_chars()
    filled = ~text.str.to_lowercase().is_in(MISSING_WORDS)
    numbers = text.cast(pl.Float64, strict=False)
    if not first(filled & numbers.is_null()):
        return numbers.fill_nan(None)
    iso, others = _year_first(text), [_year_last(text, order) for order in _ORDERS]
    if not first(filled & iso.is_null()):
        return iso
    fitting = [moments for moments in others if not first(filled & moments.is_null())]
    if len(fitting) > 1 and (found := first(fitting[0] != fitting[1])):
        raise DataError(
            f"Column {name!r} has {found}, and no date there shows whether the day or the month "
            f"comes first. {_REMEDY}"
        )
    if fitting:
        return fitting[0]
    if found := first(filled & pl.coalesce(iso, *others).is_null()):
        raise DataError(f"Column {name!r} should hold times, but has {found}. {_REMEDY}")
    unfit = dict.fromkeys(first(filled & moments.is_null()) for moments in (iso, *others))
    raise DataError(
        f"Column {name!r} has dates in different orders: {' and '.join(map(str, unfit))}. {_REMEDY}"
    )


def _year_first(text: pl.Expr) -> pl.Expr:
    iso = text.str.replace_all("/", "-", literal=True)
    iso = iso.str.replace(r"^([0-9]{4}-[0-9-]+) ", "${1}T").str.replace(" ?UTC$", "Z")
    iso = pl.when(text.str.contains("^[0-9]{4}[-/]")).then(iso)
    return _parsed(iso, "%Y-%m-%d", _CLOCKS)


def _year_last(text: pl.Expr, order: str) -> pl.Expr:
    slashed = text.str.replace(_LOCAL_DATE, "${1}/${2}/${3}${4}")
    return _parsed(pl.when(text.str.contains(_LOCAL_DATE)).then(slashed), order, _LOCAL_CLOCKS)


def _parsed(text: pl.Expr, date: str, clocks: Sequence[str]) -> pl.Expr:
    return pl.coalesce(
        text.str.to_datetime(
            date + clock, time_unit="us", time_zone="UTC", strict=False, cache=False
        )
        for clock in clocks
    ).dt.replace_time_zone(None)


def with_ordered_times(table: Table) -> Table:
    """``table``, unless its times are numbers such as 28022025, which comes after 02032025."""
    schema = table.frame.collect_schema() if table.wanted.times else {}
    for name in (each for each in table.wanted.times if schema[each].is_numeric()):
        first = fetch(table.frame.select(name).head(FIRST_ROWS))[name]
        digits = first.cast(pl.Int64, strict=False).drop_nulls().cast(pl.String)
        if 2 * digits.str.contains(_YEAR_LAST).sum() > len(digits):
            raise DataError(
                f"Column {name!r} in {table.name} has dates with the day or month first, such as "
                f"{digits.filter(digits.str.contains(_YEAR_LAST))[0]}, which do not sort as "
                "numbers. Write them year first, as 2025-03-31 or 20250331."
            )
    return table


def local_days(name: str, dtype: pl.DataType) -> pl.Expr:
    """The date that each time had in its own zone, which is the date that a bare one means.

    It is null for text with the year last, which has no zone.
    """
    times = pl.col(name)
    if dtype in (pl.Date, pl.Datetime):
        days = times.dt.date()
    else:
        written = times.cast(pl.String).str.extract(r"^\s*([0-9]{4}[-/][0-9]+[-/][0-9]+)")
        days = written.str.replace_all("/", "-").str.to_date("%Y-%m-%d", strict=False)
    return days.cast(pl.Datetime("us")).alias(day_column(name))
