"""One file, sheet or frame of the input, once its header is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from finetti.data.header import Header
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
    points_may_group
        Whether it comes from where 1.234 may well mean 1234.
    closing
        The cells of the lines, such as Total, with which it ends.
    totals
        How many such lines were taken off ``rows``.
    """

    name: str
    header: Header
    rows: pl.LazyFrame
    size: int | None
    place: Callable[[int], str] = row_number
    strict_rows: pl.LazyFrame | None = None
    label: str = ""
    points_may_group: bool = False
    notes: tuple[Note, ...] = ()
    closing: Sequence[Sequence[str]] = ()
    totals: int = 0


def pick(rows: pl.LazyFrame, header: Header) -> pl.LazyFrame:
    """The wanted columns of ``rows``, under the wanted names."""
    return rows.select(pl.nth(at).alias(name) for name, at in header.positions.items())
