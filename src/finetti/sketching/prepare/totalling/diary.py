"""A large local table's rows, filed by day as they are first totalled, to be totalled again.

Each has a number in place of its id, so any day's totals take no second reading or join. Those that
do not fit wait in temporary files, so memory follows the units.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.table import Table
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.times.calendar import AGES, Calendar
from finetti.sketching.prepare.times.clock import ticks_of
from finetti.sketching.prepare.totalling import joining, streaming
from finetti.sketching.prepare.totalling.roster_loops import Numbers
from finetti.sketching.prepare.totalling.totals import Events, Total, Totals
from finetti.spec.expression import MAIN
from finetti.stats.jit import machine_code

_Values = list[NDArray[Any]]
_Pages = NDArray[np.int16]
_Runs = Sequence[tuple[int, int]]
_Kept = slice | NDArray[Any]
# Rows past this many bytes for each unit wait in files.
BYTES_A_UNIT = 128
_PAGES_A_DAY = len(AGES) + 1
# A day's page for each whole number of days since exposure, from -1. The first is for all before.
_AGE_PAGES = np.searchsorted(AGES, np.arange(-1, AGES[-1] + 1), "right").astype(np.int16)


@machine_code
def _deal(pages: _Pages, starts: NDArray[np.int64], rows: Any, out: Any) -> None:
    """Copy each column of ``rows`` to its page's next free place."""
    for field_at in range(len(rows)):
        free, source, target = starts.copy(), rows[field_at], out[field_at]
        for row in range(len(pages)):
            target[free[pages[row]]] = source[row]
            free[pages[row]] += 1


@machine_code
def _starts(pages: _Pages, count: int) -> NDArray[np.int64]:
    sizes = np.zeros(count + 1, np.int64)
    for page in pages:
        sizes[page + 1] += 1
    return sizes.cumsum()


@dataclass
class _Book:
    """One table's rows, with each batch in order of day and then of age.

    ``batches`` has the row at which each page begins, and the fields or the files that hold them.
    """

    new_path: Callable[[], Path]
    totals: Mapping[str, Total]
    days: int
    types: Mapping[str, pl.DataType]
    batches: list[tuple[NDArray[np.int64], list[NDArray[Any] | Path]]] = field(default_factory=list)
    bytes_held: int = 0
    running: Sequence[streaming.Accumulator] = ()
    days_added: int = 0

    def write(self, pages: _Pages, numbers: Numbers, values: _Values) -> None:
        if not len(numbers):
            return
        starts, room = _starts(pages, self.days * _PAGES_A_DAY), BYTES_A_UNIT * int(numbers.max())
        fields = []
        for rows in (numbers[None], *values):
            _deal(pages, starts, rows, dealt := np.empty_like(rows))
            fields.append(self._kept(dealt, room))
        self.batches.append((starts, fields))

    def _kept(self, rows: NDArray[Any], room: int) -> NDArray[Any] | Path:
        if self.bytes_held + rows.nbytes <= room:
            self.bytes_held += rows.nbytes
            return rows
        np.save(path := self.new_path().with_suffix(".npy"), rows)
        return path

    def up_to(self, day: int, units: int) -> Sequence[streaming.Accumulator]:
        """The totals to the end of a day, which is not before the last one asked for."""
        self.running = self.running or streaming.accumulators_for(self.totals, self.types, units)
        self._add(self.running, [(self.days_added * _PAGES_A_DAY, (day + 1) * _PAGES_A_DAY)], units)
        self.days_added = day + 1
        return self.running

    def between(self, ages: tuple[int, int], units: int) -> Sequence[streaming.Accumulator]:
        """The totals of the rows between two ages, and of those before exposure."""
        first, last = (AGES.index(age) + 1 for age in ages)
        days = range(0, self.days * _PAGES_A_DAY, _PAGES_A_DAY)
        runs = [(day + a, day + b) for day in days for a, b in ((0, 1), (first, last))]
        accumulators = streaming.accumulators_for(self.totals, self.types, units)
        self._add(accumulators, runs, units)
        return accumulators

    def _add(self, accumulators: Sequence[streaming.Accumulator], runs: _Runs, units: int) -> None:
        for starts, fields in self.batches:
            pieces = [(a, b) for a, b in starts[np.array(runs)].tolist() if a < b] or [(0, 0)]
            opened = (np.load(f, mmap_mode="r") if isinstance(f, Path) else f for f in fields)
            numbers, *values = (np.hstack([rows[:, a:b] for a, b in pieces]) for rows in opened)
            for accumulator, each in zip(accumulators, values, strict=True):
                accumulator.add(numbers[0], each, units)

    def columns(
        self, accumulators: Sequence[streaming.Accumulator], kept: _Kept
    ) -> list[pl.Series]:
        return [
            column.cast(accumulator.types(self.types).get(column.name, column.dtype))
            for accumulator in accumulators
            for column in accumulator.columns(kept)
        ]


class _Final(NamedTuple):
    """Each unit's own totals at the end, and the day of its exposure."""

    units: pl.DataFrame
    days: NDArray[np.int16]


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
    new_path: Callable[[], Path]
    day: int | None = None
    ages: tuple[int, int] | None = None
    books: dict[str, _Book] = field(default_factory=dict)
    final: dict[str, _Final] = field(default_factory=dict)

    def own_totals(self, rows: Table, totals: Mapping[str, Total]) -> Totals | None:
        """As `Totals.of`; None if the ids are too long to be numbered."""
        if self.day is None:
            with suppress(streaming.LongIdError):
                return self._filed(rows, totals)
        if self.day is None or (final := self.final.get(MAIN)) is None:
            return None
        units, kept = final.units, slice(final.units.height)
        if self.day == len(self.calendar.sizes) - 1:
            return _Replayed(rows.holding(units), ["unit"], diary=self, kept=kept)
        is_exposed = final.days <= self.day
        held, exposed = units.filter(is_exposed), np.flatnonzero(is_exposed)
        if book := self.books.get(MAIN):
            held = held.with_columns(book.columns(book.up_to(self.day, units.height), exposed))
        return _Replayed(rows.holding(held), ["unit"], diary=self, kept=exposed)

    def _filed(self, rows: Table, totals: Mapping[str, Total]) -> Totals:
        book = self.book(MAIN, totals, streaming.types_in(rows))

        def file(numbers: Numbers, batch: pl.DataFrame, values: _Values) -> None:
            days = self.calendar.positions(ticks_of(batch["time"]))
            book.write(days * _PAGES_A_DAY, numbers, values)

        table, roster = streaming.by_unit(rows, ["unit"], totals, file)
        units: pl.DataFrame = table.frame.to_native().collect()
        self.final[MAIN] = _Final(units, self.calendar.positions(ticks_of(units["start"])))
        if roster.size == rows.size:
            del self.books[MAIN]  # A unit with one row has its final totals from the start.
        return _Filing(table, ["unit"], roster, diary=self)

    def book(
        self, table: str, totals: Mapping[str, Total], types: Mapping[str, pl.DataType]
    ) -> _Book:
        """An empty book for a table's rows."""
        book = _Book(self.new_path, totals, len(self.calendar.sizes), types)
        return self.books.setdefault(table, book)


@dataclass(frozen=True, kw_only=True)
class _Filing(Totals):
    diary: Diary

    def with_events(self, job: Job, events: Events) -> tuple[Totals, dict[str, int], list[str]]:
        if not events.beside:
            return super().with_events(job, events)
        calendar = self.diary.calendar
        types = {total.column: pl.Float64() for total in events.totals.values()}
        book = self.diary.book(events.name, events.totals, types)

        def file(added: joining.Added) -> None:
            pages = _AGE_PAGES.take(calendar.whole_days(added.ages) + 1, mode="clip")
            pages += calendar.positions(added.times) * _PAGES_A_DAY
            book.write(pages, added.numbers, [added.terms])

        assert self.roster is not None
        held, sums, strangers = joining.with_events(self.table, self.roster, events, file)
        return replace(self, table=held), sums, strangers


@dataclass(frozen=True, kw_only=True)
class _Replayed(Totals):
    diary: Diary
    kept: _Kept

    def with_events(self, job: Job, events: Events) -> tuple[Totals, dict[str, int], list[str]]:
        diary, units = self.diary, self.diary.final[MAIN].units.height
        if (book := diary.books.get(events.name)) is None or not book.batches:
            return super().with_events(job, events)
        accumulators = (
            book.between(diary.ages, units) if diary.ages else book.up_to(diary.day or 0, units)
        )
        frame = self.table.frame.to_native().with_columns(book.columns(accumulators, self.kept))
        return self.with_frame(nw.from_native(frame)), {}, []
