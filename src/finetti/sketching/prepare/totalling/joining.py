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
from finetti.sketching.prepare.ids import STRANGERS_TO_TRY
from finetti.sketching.prepare.times.clock import ticks_of
from finetti.sketching.prepare.totalling import roster_loops as loops
from finetti.sketching.prepare.totalling import streaming
from finetti.sketching.prepare.totalling.roster import Roster, words_of
from finetti.sketching.prepare.totalling.roster_loops import Numbers, Words
from finetti.sketching.prepare.totalling.totals import EVENT, Events
from finetti.sketching.scan.kernel.threads import in_strides, in_threads
from finetti.stats.arrays import Floats, aligned


class Added(NamedTuple):
    """A batch's events that met a unit: their times, ages, and what each added to each total."""

    numbers: Numbers
    times: NDArray[Any]
    ages: NDArray[Any]
    terms: Floats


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


def with_events(
    units: Table, roster: Roster, events: Events, witness: Callable[[Added], None] | None = None
) -> tuple[Table, dict[str, int], list[str]]:
    """The units with their events' totals, the overall sums, and some ids that met no unit."""
    held: pl.DataFrame = units.frame.to_native().collect()
    rows, columns = _wanted_rows(events)
    times = rows.collect_schema().get("time", pl.Int64()) if events.beside else pl.Int64()
    are_floats = any(each.is_float() for each in (times, *held.select(events.beside).dtypes))
    kind: type[Any] = np.float64 if are_floats else np.int64
    spans, totals = _Spans.of(events, times, kind), events.totals.values()
    starts = [ticks_of(held[name]).astype(kind, copy=False) for name in events.beside]
    records, first = _records(roster, starts, len(totals)), roster.width + len(starts)
    plan = (
        records.view(kind).reshape(-1),
        spans.edges,
        spans.masks([total.where for total in totals]),
    )
    counts, lost = np.zeros(spans.flags.height, np.int64), list[str]()

    ones = lru_cache(1)(lambda rows: read_only(np.ones(rows * (EVENT in columns))))

    def prepared(batch: pl.DataFrame) -> tuple[pl.Series, _Batch]:
        return batch["unit"], _arrays(batch, roster, columns, kind, ones)

    for ids, batch in in_threads(prepared, streaming.batches(rows, events.table.size)):
        trace = (np.empty(len(ids), kind), np.empty((len(totals), len(ids)))) if witness else None
        met = counts.sum()
        loops.add_events(*batch, *roster.index, records, *plan, counts, trace)
        are_all_known = counts.sum() - met == len(ids)
        if not (are_all_known or lost):
            lost = ids.gather(np.flatnonzero(batch.numbers < 0)[:STRANGERS_TO_TRY]).to_list()
        if witness and trace:
            known = slice(None) if are_all_known else batch.numbers >= 0
            traced: Any = batch.numbers, batch.times, *trace
            witness(Added._make(each[..., known] for each in traced))
    found = streaming.turned_to_columns(records.view(np.float64), first)
    overall = {name: int(counts @ spans.flags[name].to_numpy()) for name in events.overall}
    held = held.hstack(list(map(pl.Series.alias, found, events.totals)))
    return units.holding(held), overall, lost


def _wanted_rows(events: Events) -> tuple[pl.LazyFrame, list[str]]:
    """The events' ids, times, anchors and values, and the name of each total's column."""
    columns = [total.column for total in events.totals.values()]
    anchors = [] if events.anchor is None else [events.anchor.cast(nw.UInt8).alias("anchor")]
    rows = events.table.frame.select(
        "unit", *["time"] * bool(events.beside), *anchors, *set(columns) - {EVENT}
    )
    return rows.to_native(), columns


def _records(roster: Roster, starts: Sequence[NDArray[Any]], totals: int) -> Words:
    """A row of words for each unit: its id, its times, and its totals."""
    records = aligned(np.zeros, (roster.size, roster.width + len(starts) + totals), np.uint64)
    times = tuple(read_only(each.view(np.uint64)) for each in starts or [np.empty(0)])
    in_strides(lambda at: loops.fill_records(records, roster.ids, times, *at), roster.size)
    return records


def _arrays(
    batch: pl.DataFrame,
    roster: Roster,
    columns: Sequence[str],
    kind: type[Any],
    ones: Callable[[int], Floats],
) -> _Batch:
    ids = read_only(words_of([batch["unit"]], roster.width))
    times = read_only(ticks_of(batch["time"]).astype(kind, copy=False)) if "time" in batch else None
    anchors = array_of(batch["anchor"]) if "anchor" in batch else None
    arrays = {name: array_of(batch[name].fill_null(0.0)) for name in set(columns) - {EVENT}}
    arrays[EVENT] = ones(batch.height)
    values = tuple(arrays[name] for name in columns)
    return _Batch(ids, roster.guess(ids), times, anchors, values)
