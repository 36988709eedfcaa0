"""A large local table's rows, filed by day as they are first totalled, to be totalled again.

The rows wait in temporary files, with a number in place of each id. So any day's totals take no
second reading or join, and memory follows the units.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.table import Table
from finetti.sketching.prepare import streaming
from finetti.sketching.prepare.calendar import AGES, Calendar
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.roster_loops import Numbers
from finetti.sketching.prepare.totals import Events, Total, Totals
from finetti.spec.expression import MAIN
from finetti.stats.jit import machine_code

_Values = list[NDArray[Any]]
# The page for each whole number of days since exposure, from -1. Page 0 is all before exposure.
_AGE_PAGES = np.searchsorted(AGES, np.arange(-1, AGES[-1] + 1), "right").astype(np.int16)


@machine_code
def _deal(pages: NDArray[np.int16], starts: NDArray[np.int64], rows: Any, out: Any) -> None:
    """Copy each column of ``rows`` to its page's next free place."""
    for field_at in range(len(rows)):
        free, source, target = starts.copy(), rows[field_at], out[field_at]
        for row in range(len(pages)):
            target[free[pages[row]]] = source[row]
            free[pages[row]] += 1


@machine_code
def _ends(pages: NDArray[np.int16], count: int) -> NDArray[np.int64]:
    sizes = np.zeros(count + 1, np.int64)
    for page in pages:
        sizes[page + 1] += 1
    return sizes.cumsum()


@dataclass
class _Book:
    """Rows on numbered pages in one file, and the totals of the pages that were last asked for."""

    file: IO[bytes]
    totals: Mapping[str, Total]
    types: Mapping[str, pl.DataType] = field(default_factory=dict)
    # For each page, where each batch's piece of it begins in the file, and the rows in it.
    pieces: dict[int, list[tuple[int, int]]] = field(default_factory=dict)
    shapes: Sequence[tuple[int, np.dtype[Any]]] = ()
    tallies: Sequence[streaming.Tally] = ()
    added: frozenset[int] = frozenset()

    def write(
        self, pages: NDArray[np.int16], numbers: Numbers, batch: pl.DataFrame, values: _Values
    ) -> None:
        fields, ends = [numbers[None], *values], _ends(pages, int(pages.max(initial=0)) + 1)
        self.types, self.shapes = batch.schema, [(len(each), each.dtype) for each in fields]
        dealt = [np.empty_like(each) for each in fields]
        for rows, out in zip(fields, dealt, strict=True):
            _deal(pages, ends, rows, out)
        for page in np.flatnonzero(np.diff(ends)).tolist():
            start, end = ends[page : page + 2].tolist()
            self.pieces.setdefault(page, []).append((self.file.tell(), end - start))
            self.file.writelines(row[start:end].data for each in dealt for row in each)

    def columns(self, pages: Sequence[int], kept: Numbers, units: int) -> list[pl.Series]:
        """The totals over some pages, for the ``kept`` among so many ``units``."""
        if not (self.added and self.added <= set(pages)):
            self.tallies = streaming.tallies_for(self.totals, self.types, units)
            self.added = frozenset()
        for page in sorted(set(pages) - self.added):
            for place, rows in self.pieces.get(page, ()):
                self.file.seek(place)
                numbers, *values = (self._read(width, rows, kind) for width, kind in self.shapes)
                for tally, each in zip(self.tallies, values, strict=True):
                    tally.add(numbers[0], each, units)
        self.added = frozenset(pages)
        return [column for tally in self.tallies for column in tally.columns(kept, self.types)]

    def _read(self, width: int, rows: int, kind: np.dtype[Any]) -> NDArray[Any]:
        found = np.empty((width, rows), kind)
        self.file.readinto(found.data.cast("B"))  # type: ignore[attr-defined]
        return found


@dataclass(frozen=True)
class Diary:
    """Files the rows in a first pass, then gives the totals for a ``day`` or a span of ``ages``.

    Attributes
    ----------
    day
        The position in the calendar of the last day that counts; None in the first pass.
    ages
        The days after exposure between which events count, beside those before it.
    """

    calendar: Calendar
    stack: ExitStack
    new_path: Callable[[], Any]
    day: int | None = None
    ages: tuple[int, int] | None = None
    books: dict[tuple[str, str], _Book] = field(default_factory=dict)
    final: dict[str, Table] = field(default_factory=dict)

    def own_totals(self, rows: Table, totals: Mapping[str, Total]) -> Totals | None:
        """As `Totals.of`; None if the ids are too long to be numbered."""
        if self.day is None:
            with suppress(streaming.LongIdError):
                return self._filed(rows, totals)
        if self.day is None or (final := self.final.get(MAIN)) is None:
            return None
        units: pl.DataFrame = final.frame.to_native().collect()
        is_exposed = self.calendar.positions(units["start"]) <= self.day
        kept = np.flatnonzero(is_exposed).astype(np.int32)
        held = units if len(kept) == units.height else units.filter(is_exposed)
        if book := self.books.get((MAIN, "days")):
            held = held.with_columns(book.columns(range(self.day + 1), kept, units.height))
        return _Replayed(_holding(final, held), ["unit"], diary=self, kept=kept)

    def _filed(self, rows: Table, totals: Mapping[str, Total]) -> Totals:
        book = self.book(MAIN, "days", totals)

        def file(numbers: Numbers, batch: pl.DataFrame, values: _Values) -> None:
            book.write(self.calendar.positions(batch["time"]), numbers, batch, values)

        self.final[MAIN], roster = streaming.by_unit(rows, ["unit"], totals, file)
        if roster.size == rows.size:
            del self.books[MAIN, "days"]  # A unit with one row has its final totals from the start.
        return _Filing(self.final[MAIN], ["unit"], roster, diary=self)

    def book(self, table: str, order: str, totals: Mapping[str, Total]) -> _Book:
        """An empty book for a table's rows."""
        file = self.stack.enter_context(self.new_path().open("w+b"))
        return self.books.setdefault((table, order), _Book(file, totals))


@dataclass(frozen=True, kw_only=True)
class _Filing(Totals):
    diary: Diary

    def with_events(self, job: Job, events: Events) -> tuple[Totals, dict[str, int], list[str]]:
        if not events.beside:
            return super().with_events(job, events)
        calendar = self.diary.calendar
        days, ages = (self.diary.book(events.name, by, events.totals) for by in ("days", "ages"))
        origin = calendar.clock.origin(events.name, nw.col("time"))

        def file(numbers: Numbers, batch: pl.DataFrame, values: _Values) -> None:
            since = nw.from_native(batch).select(origin=origin).to_native()["origin"]
            age = calendar.days_between(since, batch["time"])
            days.write(calendar.positions(batch["time"]), numbers, batch, values)
            ages.write(_AGE_PAGES.take(age + 1, mode="clip"), numbers, batch, values)

        assert self.roster is not None
        held, sums, strangers = streaming.with_events(self.table, self.roster, events, file)
        return replace(self, table=held), sums, strangers


@dataclass(frozen=True, kw_only=True)
class _Replayed(Totals):
    diary: Diary
    kept: Numbers

    def with_events(self, job: Job, events: Events) -> tuple[Totals, dict[str, int], list[str]]:
        diary, order = self.diary, "days"
        pages: Sequence[int] = range((diary.day or 0) + 1)
        if diary.ages is not None:
            first, last = map(AGES.index, diary.ages)
            order, pages = "ages", [0, *range(first + 1, last + 1)]
        book = diary.books.get((events.name, order))
        if book is None or not book.pieces:
            return super().with_events(job, events)
        columns = book.columns(pages, self.kept, diary.final[MAIN].size or 0)
        frame = self.table.frame.to_native().with_columns(columns)
        return replace(self, table=replace(self.table, frame=nw.from_native(frame))), {}, []


def _holding(source: Table, units: pl.DataFrame) -> Table:
    return replace(source, frame=nw.from_native(units.lazy()), size=units.height)
