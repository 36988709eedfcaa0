"""A large local table's totals for each unit, batch by batch, in memory that follows the units.

Threads prepare the batches, and these are added in order, so a total is the same on every run.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti import progress
from finetti.data.table import Table
from finetti.sketching.prepare import roster_loops as loops
from finetti.sketching.prepare.ids import STRANGERS_TO_TRY
from finetti.sketching.prepare.roster import LongIdError as LongIdError
from finetti.sketching.prepare.roster import Roster, words_of
from finetti.sketching.prepare.roster_loops import Numbers, Words
from finetti.sketching.prepare.totals import Events, Total

T = TypeVar("T")

BATCH_ROWS = 2**19
_MOST_THREADS = 8
# A roster starts with room for every row, up to this many, since most tables have one to a unit.
_EXPECTED_UNITS = 2**25


class _Tally:
    """One total for each unit. Whole numbers and times stay whole."""

    def __init__(self, total: Total, dtype: pl.DataType) -> None:
        self.total, self.dtype = total, dtype
        kind = np.float64 if dtype.is_float() else np.int32 if dtype == pl.Int32 else np.int64
        most = np.inf if dtype.is_float() else np.iinfo(kind).max  # type: ignore[type-var]
        self.blank = {"sum": 0, "min": most, "max": -most}[total.how]
        self.totals: NDArray[Any] = np.empty(0, kind)

    def values(self, batch: pl.DataFrame) -> NDArray[Any]:
        column = batch[self.total.column].to_physical()
        values = (column.fill_null(self.blank) if column.has_nulls() else column).to_numpy()
        values = values.astype(self.totals.dtype, copy=False)
        values.flags.writeable = False
        return values

    def add(self, numbers: Numbers, values: NDArray[Any], units: int, room: int) -> None:
        if (known := len(self.totals)) < units:
            store = self.totals.base
            if store is None or len(store) < units:
                store = np.empty(room if units <= room else 2 * units, self.totals.dtype)
                store[:known] = self.totals
            self.totals = store[:units]
            self.totals[known:] = self.blank
        how = {"sum": loops.SUM, "min": loops.MIN, "max": loops.MAX}[self.total.how]
        loops.add(numbers, values, how, self.totals)

    def column(self, name: str) -> pl.Series:
        column = pl.Series(name, self.totals)
        if self.blank and (is_blank := column == self.blank).any():
            column = column.set(is_blank, None)
        return column.cast(self.dtype)


def by_unit(rows: Table, keys: Sequence[str], totals: Mapping[str, Total]) -> tuple[Table, Roster]:
    """The keys and totals of each unit, in the order of the roster. Clusters become numbers."""
    frame, room = rows.frame.to_native(), min(rows.size or 0, _EXPECTED_UNITS)
    roster, clusters = Roster(room), Roster(0)
    schema = {**frame.collect_schema(), "cluster": pl.Int32()}
    tallies = {name: _Tally(total, schema[total.column]) for name, total in totals.items()}
    firsts = []

    def prepared(batch: pl.DataFrame) -> tuple[pl.DataFrame, Words]:
        return batch, words_of([batch[key] for key in keys])

    for batch, ids in _in_order(prepared, rows):
        known, numbers = roster.size, roster.enrol(ids)
        named, are_new = batch.select(keys), roster.size - known == batch.height
        firsts.append(named if are_new else named[loops.first_rows(numbers, known, roster.size)])
        if any(total.column == "cluster" for total in totals.values()):
            batch = batch.with_columns(cluster=clusters.enrol(words_of([batch["cluster"]])))
        for tally in tallies.values():
            tally.add(numbers, tally.values(batch), roster.size, room)
    return _table(rows, pl.concat(firsts, rechunk=True), tallies), roster


def with_events(
    units: Table, roster: Roster, events: Events
) -> tuple[Table, dict[str, int], list[str]]:
    """The units with their events' totals, the overall sums, and some ids that met no unit."""
    held: pl.DataFrame = units.frame.to_native().collect()
    beside = held.select(events.beside)

    def placed(batch: pl.DataFrame) -> pl.DataFrame:
        rows: pl.LazyFrame = events.placed(nw.from_native(batch.lazy())).to_native()
        return rows.collect(engine="in-memory")

    def prepared(
        batch: pl.DataFrame,
    ) -> tuple[Numbers, list[NDArray[Any]], dict[str, int], list[str]]:
        ids, batch = batch["unit"], batch.drop("unit")
        numbers, strangers = roster.find(ids), []
        if not (is_known := numbers >= 0).all():
            strangers = ids.gather(np.flatnonzero(~is_known)[:STRANGERS_TO_TRY]).to_list()
            numbers, batch = numbers[is_known], batch.filter(is_known)
        batch = placed(batch.hstack(beside[numbers.view(np.uint32)]) if beside.width else batch)
        sums = {name: int(batch[name].sum()) for name in events.overall}
        return numbers, [tally.values(batch) for tally in tallies.values()], sums, strangers

    schema = placed(events.table.frame.to_native().clear().collect().hstack(beside.clear())).schema
    tallies = {name: _Tally(total, schema[total.column]) for name, total in events.totals.items()}
    overall: Counter[str] = Counter(dict.fromkeys(events.overall, 0))
    lost: list[str] = []
    for numbers, values, sums, strangers in _in_order(prepared, events.table):
        for tally, each in zip(tallies.values(), values, strict=True):
            tally.add(numbers, each, roster.size, roster.size)
        overall.update(sums)
        lost = lost or strangers
    table = _table(units, held, tallies)
    return (
        replace(table, frame=table.frame.with_columns(nw.col(*tallies).fill_null(0))),
        overall,
        lost,
    )


def _table(source: Table, units: pl.DataFrame, tallies: Mapping[str, _Tally]) -> Table:
    held = units.hstack([tally.column(name) for name, tally in tallies.items()])
    return replace(source, frame=nw.from_native(held.lazy()), size=held.height)


def _in_order(prepare: Callable[[pl.DataFrame], T], table: Table) -> Iterator[T]:
    """What threads make of each batch, with few batches in memory at once."""
    threads, done = min(pl.thread_pool_size(), _MOST_THREADS), 0
    pending: deque[Future[T]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for batch in table.frame.to_native().collect_batches(chunk_size=BATCH_ROWS):
            pending.append(pool.submit(prepare, batch))
            progress.report("Totalling units", done := done + batch.height, table.size)
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
