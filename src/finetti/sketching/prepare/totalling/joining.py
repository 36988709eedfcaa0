"""A large local table of events, added to its units in one pass and in the order of its rows.

A unit's id, times and totals lie side by side, since fetching them is what an event costs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.pieces import array_of, read_only
from finetti.data.table import Table
from finetti.sketching.pool import in_threads
from finetti.sketching.prepare.ids import STRANGERS_TO_TRY
from finetti.sketching.prepare.times.clock import ticks_of
from finetti.sketching.prepare.totalling import roster_loops as loops
from finetti.sketching.prepare.totalling import streaming
from finetti.sketching.prepare.totalling.roster import Roster, words_of
from finetti.sketching.prepare.totalling.roster_loops import Numbers, Words
from finetti.sketching.prepare.totalling.totals import EVENT, Events
from finetti.stats.arrays import Floats, aligned


class Added(NamedTuple):
    """A batch's events that met a unit: their times, ages, and what each added to each total."""

    numbers: Numbers
    times: NDArray[Any]
    ages: NDArray[Any]
    terms: Floats


_Witness = Callable[[Added], None]


class _Batch(NamedTuple):
    """``anchors`` say which of its unit's times each event is held against, if there are two."""

    ids: Words
    numbers: Numbers
    times: NDArray[Any] | None
    anchors: NDArray[np.uint8] | None
    values: tuple[Floats, ...]


@dataclass(frozen=True)
class _Spans:
    """The spans of age between ``edges``, and the flags that the events in each of them have."""

    edges: tuple[Any, ...]
    flags: pl.DataFrame

    @classmethod
    def of(cls, events: Events, times: pl.DataType, kind: type[Any]) -> _Spans:
        """The flags are read from one made-up event in each span, so they have one definition."""
        ages = pl.Series("time", [events.edges[0] - 1, *events.edges])
        clock = times if times.is_temporal() else ages.dtype
        zeros = {name: pl.lit(0).cast(clock) for name in events.beside}
        rows = nw.from_native(
            ages.cast(clock).to_frame().lazy().with_columns(**zeros, **{EVENT: 1.0})
        )
        return cls(tuple(map(kind, events.edges)), events.flagged(rows).to_native().collect())

    def masks(self, flags: Sequence[str | None]) -> Words:
        """For each span and flag, all ones or all zeros."""
        held = np.ones((self.flags.height, len(flags)), bool)
        for at, flag in enumerate(flags):
            held[:, at] = self.flags[flag].to_numpy() if flag else True
        return held * ~np.uint64(0)


class _Join:
    """The units' records, and how many events have been added in each span."""

    def __init__(self, units: pl.DataFrame, roster: Roster, events: Events) -> None:
        self._roster, self._events = roster, events
        clock = events.table.frame.to_native().collect_schema()["time"] if events.beside else None
        types = [clock or pl.Int64(), *(units.schema[name] for name in events.beside)]
        self._kind: type[Any] = np.float64 if any(t.is_float() for t in types) else np.int64
        self._spans = _Spans.of(events, types[0], self._kind)
        self._masks = self._spans.masks([total.where for total in events.totals.values()])
        self._columns = [total.column for total in events.totals.values()]
        self._ones = lru_cache(1)(lambda rows: read_only(np.ones(rows)))
        self._counts = np.zeros(self._spans.flags.height, np.int64)
        starts = [self._ticks(units[name]) for name in events.beside]
        self._records = _records(roster, starts, len(self._columns))

    @property
    def rows(self) -> pl.LazyFrame:
        """The events, in the columns that `prepared` reads."""
        events = self._events
        anchors = [] if events.anchor is None else [events.anchor.cast(nw.UInt8).alias("anchor")]
        named = {"unit", *self._columns, *["time"] * bool(events.beside)} - {EVENT}
        rows: pl.LazyFrame = events.table.frame.select(*named, *anchors).to_native()
        return rows

    def prepared(self, batch: pl.DataFrame) -> tuple[pl.Series, _Batch]:
        """Some events' ids, and their arrays. Several threads may do this at once."""
        ids = read_only(words_of([batch["unit"]], self._roster.width))
        times = self._ticks(batch["time"]) if "time" in batch else None
        anchors = array_of(batch["anchor"]) if "anchor" in batch else None
        arrays = {
            name: self._ones(len(ids)) if name == EVENT else array_of(batch[name], 0.0)
            for name in set(self._columns)
        }
        values = tuple(arrays[name] for name in self._columns)
        return batch["unit"], _Batch(ids, self._roster.guess(ids), times, anchors, values)

    def add(self, batch: _Batch, witness: _Witness | None) -> bool:
        """Add the events to their units, and say whether all had one."""
        rows, records, trace = len(batch.ids), self._records, None
        if witness:
            trace = np.empty(rows, self._kind), np.empty((len(self._columns), rows))
        starts, first = records.view(self._kind).reshape(-1), records.shape[1] - len(self._columns)
        for some in streaming.few_at_a_time(len(self._columns)):
            counts = np.zeros_like(self._counts)
            loops.add_events(
                *batch._replace(values=batch.values[some]),
                *self._roster.index,
                records,
                starts,
                first + some.start,
                self._spans.edges,
                self._masks[:, some].copy(),
                counts,
                (trace[0], trace[1][some]) if trace else None,
            )
        self._counts += counts
        are_all_known = bool(counts.sum() == rows)
        if witness and trace:
            known = slice(None) if are_all_known else batch.numbers >= 0
            traced: Any = batch.numbers, batch.times, *trace
            witness(Added._make(each[..., known] for each in traced))
        return are_all_known

    def finished(self) -> tuple[list[pl.Series], dict[str, int]]:
        """Each unit's totals, which use up the records, and the overall sums."""
        first, flags = self._records.shape[1] - len(self._columns), self._spans.flags
        totals = streaming.turned_to_columns(self._records.view(np.float64), first)
        overall = {n: int(self._counts @ flags[n].to_numpy()) for n in self._events.overall}
        return list(map(pl.Series.alias, totals, self._events.totals)), overall

    def _ticks(self, times: pl.Series) -> NDArray[Any]:
        return read_only(ticks_of(times).astype(self._kind, copy=False))


def with_events(
    units: Table, roster: Roster, events: Events, witness: _Witness | None = None
) -> tuple[Table, dict[str, int], list[str]]:
    """The units with their events' totals, the overall sums, and some ids that met no unit."""
    held: pl.DataFrame = units.frame.to_native().collect()
    join, lost = _Join(held, roster, events), list[str]()
    for ids, batch in in_threads(join.prepared, streaming.batches(join.rows, events.table.size)):
        if not (join.add(batch, witness) or lost):
            lost = ids.gather(np.flatnonzero(batch.numbers < 0)[:STRANGERS_TO_TRY]).to_list()
    totals, overall = join.finished()
    return units.holding(held.hstack(totals)), overall, lost


def _records(roster: Roster, starts: Sequence[NDArray[Any]], totals: int) -> Words:
    """A row of words for each unit: its id, its times, and its totals."""
    records = aligned(np.zeros, (roster.size, roster.width + len(starts) + totals), np.uint64)
    times = tuple(read_only(each.view(np.uint64)) for each in starts or [np.empty(0)])

    def fill(first: int) -> None:
        last = min(first + streaming.BATCH_ROWS, roster.size)
        loops.fill_records(records, roster.ids, times, first, last)

    list(in_threads(fill, range(0, roster.size, streaming.BATCH_ROWS)))
    return records
