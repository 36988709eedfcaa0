"""One file, sheet or frame of the input, once its header is known."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from finetti.data.columns.numbers import Points
from finetti.data.header import Header, fitting
from finetti.data.table import Sampler
from finetti.notes import Note


def row_number(row: int) -> str:
    """Where a row stands in a table that has no lines."""
    return f"row {row + 1:,}"


@dataclass(frozen=True)
class Part:
    """Rows that are yet to be given their types and joined to the rest of the input.

    Attributes
    ----------
    name
        What messages call it.
    rows
        The wanted columns, under the wanted names.
    strict_rows
        The same with numbers parsed during the scan, which is quick but fails on any surprise.
    label
        The arm of its rows, should no column say.
    points
        How likely 1.234 is to mean 1234 where it comes from.
    totals
        How many lines such as Total were taken off ``rows``.
    """

    name: str
    header: Header
    rows: pl.LazyFrame
    size: int | None
    place: Callable[[int], str] = row_number
    strict_rows: pl.LazyFrame | None = None
    label: str = ""
    points: Points = Points.MOSTLY_DECIMAL
    notes: tuple[Note, ...] = ()
    totals: int = 0
    sampler: Sampler | None = None

    def changed(self, change: Callable[[pl.LazyFrame], pl.LazyFrame]) -> "Part":
        """The part with the same change made to both readings of its rows."""
        strict = None if self.strict_rows is None else change(self.strict_rows)
        return replace(self, rows=change(self.rows), strict_rows=strict)


def pick(rows: pl.LazyFrame, header: Header, *more: pl.Expr) -> pl.LazyFrame:
    """The wanted columns of ``rows``, under the wanted names."""
    return rows.select(*(pl.nth(at).alias(name) for name, at in header.positions.items()), *more)


def folder_names(folders: Mapping[str, object], names: Sequence[str]) -> list[str]:
    """The columns that only a file's folders hold."""
    return [key for key in folders if not fitting(key, names)]


def with_folders(
    rows: pl.LazyFrame, folders: Mapping[str, str | None], names: Sequence[str]
) -> pl.LazyFrame:
    """``rows`` with those columns after its own, which the file calls ``names``."""
    keys = folder_names(folders, names)
    return rows.with_columns(pl.lit(folders[key], pl.String).alias(f"\0{key}") for key in keys)
