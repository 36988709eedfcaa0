"""Reading a column of text as moments, and refusing numbers that are none."""

from collections.abc import Sequence

import polars as pl

from finetti.data.columns.numbers import MISSING_WORDS
from finetti.data.engines.backends import fetch
from finetti.data.table import Origin, Table, day_column
from finetti.errors import DataError

_CLOCKS = ("", "T%H:%M", "T%H:%M:%S%.f", "T%H:%M%#z", "T%H:%M:%S%.f%#z")
_YEAR_LAST = "^([1-9]|[12][0-9]|3[01])(0[1-9]|[12][0-9]|3[01])(19[7-9]|20[0-9])[0-9]$"
_FIRST_ROWS = 1000


def read_times(name: str, origins: Sequence[Origin]) -> pl.Expr:
    """The expression that reads column ``name``: all numbers, or all times with the year first.

    No other form is guessed at, since 03/04/2025 is a different day in different countries.
    """
    text = pl.col(name).cast(pl.String).str.strip_chars()
    filled = ~text.str.to_lowercase().is_in(MISSING_WORDS)
    numbers = text.cast(pl.Float64, strict=False)
    if not any(origin.locate(name, filled & numbers.is_null()) for origin in origins):
        return numbers.fill_nan(None)
    iso = text.str.replace_all("/", "-", literal=True)
    iso = iso.str.replace(r"^([0-9]{4}-[0-9-]+) ", "${1}T").str.replace(" ?UTC$", "Z")
    iso = pl.when(text.str.contains("^[0-9]{4}[-/]")).then(iso)
    moments = pl.coalesce(
        iso.str.to_datetime(f"%Y-%m-%d{clock}", time_unit="us", time_zone="UTC", strict=False)
        for clock in _CLOCKS
    ).dt.replace_time_zone(None)
    for origin in origins:
        if found := origin.locate(name, filled & moments.is_null()):
            raise DataError(
                f"Column {name!r} should hold times, but has {found}. "
                "Write them all as 2025-03-31 or 2025-03-31 14:05:00, or all as numbers."
            )
    return moments


def with_ordered_times(table: Table) -> Table:
    """``table``, unless its times are numbers such as 28022025, which comes after 02032025."""
    schema = table.frame.collect_schema() if table.wanted.times else {}
    for name in (each for each in table.wanted.times if schema[each].is_numeric()):
        first = fetch(table.frame.select(name).head(_FIRST_ROWS))[name]
        digits = first.cast(pl.Int64, strict=False).drop_nulls().cast(pl.String)
        if 2 * digits.str.contains(_YEAR_LAST).sum() > len(digits):
            raise DataError(
                f"Column {name!r} in {table.name} has dates with the day or month first, such as "
                f"{digits.filter(digits.str.contains(_YEAR_LAST))[0]}, which do not sort as "
                "numbers. Write them year first, as 2025-03-31 or 20250331."
            )
    return table


def local_days(name: str, dtype: pl.DataType) -> pl.Expr:
    """The date that each time had in its own zone, which is the date that a bare one means."""
    times = pl.col(name)
    if dtype in (pl.Date, pl.Datetime):
        days = times.dt.date()
    else:
        written = times.cast(pl.String).str.extract(r"^\s*([0-9]{4}[-/][0-9]+[-/][0-9]+)")
        days = written.str.replace_all("/", "-").str.to_date("%Y-%m-%d", strict=False)
    return days.cast(pl.Datetime("us")).alias(day_column(name))
