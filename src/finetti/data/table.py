"""What a command asks of its input, and the clean lazy rows that it gets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.engines.backends import fetch, is_local
from finetti.notes import Note
from finetti.words import spell_cell

# The names that stand in where the user gave none: for the arm, and for a bare array's values.
ARM = "arm"
VALUE = "value"


def day_column(time: str) -> str:
    """Where a table has the midnight that began each time's own date, as if that were UTC."""
    return f"finetti_day_of_{time}"


def seconds_note(column: str) -> Note:
    """What to say of a column of durations, whatever unit its type counts in."""
    return Note("durations_as_seconds", f"The durations in {column!r} are read as seconds.")


@dataclass(frozen=True)
class Wanted:
    """The columns to read, named as the user typed them.

    Attributes
    ----------
    labels
        Columns that name groups. The first is the arm. Where the input lacks it, a mapping's
        keys fill it, and so do the names of several files or sheets if it is called "arm".
    ids
        Columns that name units. Text stays text, so that 007 is not 7.
    numbers
        Measurements. A column that also has another role is read as numbers.
    categories
        Those of ``numbers`` that keep their own type if they turn out to hold categories.
    times
        Moments, as timestamps or numbers.
    days
        Those of ``times`` whose dates in their own zones are wanted too, under `day_column`.
        Only a local table has them.
    clues
        Columns that have no role, but show what a row is. They keep their own type, and are left
        out unless all of the input has them.
    optional
        Names that are left out of the table if the input lacks them.
    counted
        Whether a row may stand for many units.
    """

    labels: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    optional: frozenset[str] = frozenset()
    counted: bool = False
    categories: tuple[str, ...] = ()
    days: tuple[str, ...] = ()
    clues: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Every wanted name, once."""
        return tuple(dict.fromkeys(self.labels + self.ids + self.numbers + self.times + self.clues))


# What is wanted may depend on the names in a header, as "revenue/orders" does.
Ask = Callable[[Sequence[str]], Wanted]
# A column's cells in about the given share of a text file's lines, taken at random.
Sampler = Callable[[str, float], pl.Series]


@dataclass(frozen=True)
class Origin:
    """The rows of one file, sheet or frame, and words for where each stands, as "line 7"."""

    name: str
    rows: pl.LazyFrame
    place: Callable[[int], str]

    def locate(self, column: str, where: pl.Expr) -> str | None:
        """The value and place of the first cell of ``column`` for which ``where`` holds."""
        numbered = self.rows.with_row_index("\0row").filter(where)
        for cells in numbered.head(1).collect().iter_rows(named=True):
            place = self.place(cells["\0row"])
            return f"{spell_cell(cells[column])} in {place} of {self.name}"
        return None


@dataclass(frozen=True)
class Table:
    """Lazy rows whose columns are named as in `Wanted`. It lasts while its source is open.

    Attributes
    ----------
    frame
        Numbers are Float64, with null or NaN where missing; 64-bit integers stay as they are.
        Labels and ids keep their own type. Times are numbers, or microsecond timestamps in UTC
        with no zone.
    name
        What messages call the input.
    size
        The number of rows, where that is cheap to know.
    wanted
        What was asked for, once the header was known.
    totals
        The closing lines, such as Total, that were read but are not in ``frame``.
    header
        All the input's column names.
    careful
        If ``frame`` hopes that a text file's numbers are plain, or the table ``is_hopeful``, what
        makes a table that does not.
    is_hopeful
        Whether its rows may be taken for regular, so long as they are `watched`.
    samplers
        One for each file, if all are delimited text.
    sound_ids
        The columns of ids that are known to have none empty and none rounded.
    """

    frame: nw.LazyFrame[Any]
    name: str = "the table"
    size: int | None = None
    notes: tuple[Note, ...] = ()
    wanted: Wanted = field(default_factory=Wanted)
    origins: tuple[Origin, ...] = field(default=(), repr=False)
    totals: int = 0
    header: Sequence[str] = ()
    careful: "Callable[[], Table] | None" = field(default=None, repr=False)
    is_hopeful: bool = False
    samplers: tuple[Sampler, ...] = field(default=(), repr=False)
    sound_ids: frozenset[str] = frozenset()

    @property
    def local(self) -> bool:
        """Whether Polars runs the frame, in this process."""
        return is_local(self.frame)

    def holding(self, rows: pl.DataFrame) -> "Table":
        """The table with these ``rows``, which were made from its own, in their place."""
        return replace(self, frame=nw.from_native(rows.lazy()), size=rows.height)

    def locate(self, column: str, where: nw.Expr) -> str:
        """Words for the first cell of ``column`` where the condition on that column holds.

        They read "inf in line 7 of orders.csv", or "inf in the table" where rows have no order.
        """
        for origin in self.origins:
            if column in origin.rows.collect_schema():
                marked = nw.from_native(origin.rows).with_columns(where.alias("\0bad")).to_native()
                found = Origin(origin.name, marked, origin.place).locate(column, pl.col("\0bad"))
                if found:
                    return found
        values = fetch(self.frame.filter(where).select(column).head(1))[column].to_list()
        return f"{spell_cell(values[0]) if values else 'a value'} in {self.name}"
