"""Reading a column of text as moments."""

from collections.abc import Sequence

import polars as pl

from finetti.data.numbers import MISSING_WORDS
from finetti.data.table import Origin, day_column
from finetti.errors import DataError

_CLOCKS = ("", "T%H:%M", "T%H:%M:%S%.f", "T%H:%M%#z", "T%H:%M:%S%.f%#z")
_DAY_OR_MONTH_FIRST = ("%d%m%Y", "%m%d%Y")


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


def local_days(name: str, dtype: pl.DataType) -> pl.Expr:
    """The date that each time had in its own zone, which is the date that a bare one means."""
    times = pl.col(name)
    if dtype in (pl.Date, pl.Datetime):
        days = times.dt.date()
    else:
        written = times.cast(pl.String).str.extract(r"^\s*([0-9]{4}[-/][0-9]+[-/][0-9]+)")
        days = written.str.replace_all("/", "-").str.to_date("%Y-%m-%d", strict=False)
    return days.cast(pl.Datetime("us")).alias(day_column(name))


def refuse_day_first(name: str, origins: Sequence[Origin]) -> None:
    """Stop if numbers that stand for times are dates such as 28022025, which sort wrongly."""
    number = pl.col(name).cast(pl.Float64).fill_nan(None)
    digits = number.cast(pl.Int64, strict=False).cast(pl.String).str.zfill(8)
    is_date = number.is_between(1e6, 4e7) & (number % 10_000).is_between(1970, 2099)
    is_date &= pl.any_horizontal(
        digits.str.to_date(form, strict=False).is_not_null() for form in _DAY_OR_MONTH_FIRST
    )
    # The first rows clear nearly every column, and a placeholder such as 0 clears none.
    for rows in (origins[0].rows.head(1000), pl.concat(o.rows.select(number) for o in origins)):
        if not rows.select(is_date.filter(number > 0).all()).collect().item():
            return
    for origin in origins:
        if found := origin.locate(name, is_date):
            raise DataError(
                f"Column {name!r} has {found}, which seems to be a date with the day or the month "
                "first. Write its dates with the year first, as in 2025-02-28."
            )
