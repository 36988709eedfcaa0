"""Totals for each unit: as queries, or for a large local table through a roster of its ids."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import (
    Frame,
    fetch_streamed,
    groups_a_join_quickly,
    hashes_on_disk,
    sums_of,
)
from finetti.data.table import Table
from finetti.sketching.prepare.ids import STRANGERS_TO_TRY
from finetti.sketching.prepare.job import Job

if TYPE_CHECKING:
    from finetti.sketching.prepare.totalling.roster import Roster

# From this many rows on, the roster's compiled loops save more time than they take to load.
ROSTER_ROWS = 1_000_000
# Grouping events by so many columns of their units is quicker than joining the units a second time.
_FEW_COLUMNS = 4
# PostgreSQL's hash tables of so many units spill to disk, and integers then sort in half the time.
# With more events than these to a unit, most may be strangers', which a hash join drops sooner.
_UNITS_TO_SORT, _EVENTS_TO_SORT = 200_000, 20
# The column of ones in a table of events.
EVENT = "event"


class Total(NamedTuple):
    """How a column's values in a unit's rows become one. Nulls are skipped.

    A sum may take only the rows that have the flag called ``where``.
    """

    column: str
    how: Literal["sum", "min", "max"] = "sum"
    where: str | None = None


@dataclass(frozen=True)
class Events:
    """A table of events, and what is wanted of it.

    Attributes
    ----------
    table
        It has the columns ``unit``, `EVENT`, those to be totalled, and ``time`` if
        there is anything ``beside``.
    beside, anchor
        The columns of a unit that its events' times are held against. If there are two, ``anchor``
        says which events take the second.
    flagged, edges
        Adds flags that depend only on an event's age, and the ages at which they can change.
    totals
        Each unit's sums, which are zero for a unit with no event.
    overall
        The flags that are to be counted over all units' events.
    """

    name: str
    table: Table
    beside: tuple[str, ...]
    anchor: nw.Expr | None
    flagged: Callable[[Frame], Frame]
    edges: Sequence[int]
    totals: Mapping[str, Total]
    overall: tuple[str, ...]


@dataclass(frozen=True)
class Totals:
    """A table with a row for each combination of ``keys``, of which the last is ``unit``."""

    table: Table
    keys: Sequence[str]
    roster: Roster | None = None

    @classmethod
    def of(cls, job: Job, rows: Table, keys: Sequence[str], totals: Mapping[str, Total]) -> Totals:
        """Total the ``rows``."""
        if job.diary and (filed := job.diary.own_totals(rows, totals)):
            return filed
        if rows.local and (rows.size or 0) >= ROSTER_ROWS:
            from finetti.sketching.prepare.totalling import streaming

            with suppress(streaming.LongIdError):
                held, roster = streaming.by_unit(rows, keys, totals)
                return cls(held, keys, roster)
        return cls(job.hold(rows, _grouped(rows.frame, keys, totals), keys), keys)

    def with_events(self, job: Job, events: Events) -> tuple[Totals, dict[str, int], list[str]]:
        """The units with their events' totals, the overall sums, and some ids that met no unit."""
        size = max(events.table.size or 0, self.table.size or 0)
        if self.table.local and len(self.keys) == 1 and size >= ROSTER_ROWS:
            from finetti.sketching.prepare.totalling import joining, streaming

            with suppress(streaming.LongIdError):
                roster = self.roster or streaming.by_unit(self.table, self.keys, {})[1]
                held, sums, strangers = joining.with_events(self.table, roster, events)
                return Totals(held, self.keys, roster), sums, strangers
        return self._joined(job, events)

    def _joined(self, job: Job, events: Events) -> tuple[Totals, dict[str, int], list[str]]:
        frame, units, rows = self.table.frame, self.table.size or 0, events.table.size or 0
        is_many = units >= max(_UNITS_TO_SORT, rows / _EVENTS_TO_SORT)
        sorts = is_many and hashes_on_disk(frame) and frame.collect_schema()["unit"].is_integer()
        joined = self._with_totals(events, sorts=sorts)
        # A local table is added in order if its events are few. An engine's keeps its own size.
        source = replace(self.table, size=events.table.size) if self.table.local else self.table
        held = job.hold(source, joined, self.keys, sorts=sorts)
        sums = sums_of(held.frame, **{name: nw.col(name) for name in events.overall})
        kept = replace(held, frame=held.frame.drop(*events.overall))
        return Totals(kept, self.keys), sums, []

    def _with_totals(self, events: Events, *, sorts: bool) -> Frame:
        units, rows = self.table.frame, events.table.frame
        totals = {**events.totals, **{name: Total(name) for name in events.overall}}
        own = units.collect_schema().names()
        if events.beside and len(own) <= _FEW_COLUMNS and (sorts or groups_a_join_quickly(units)):
            # The join leaves its rows sorted by unit, so any other key would need another sort.
            keys = self.keys if sorts else own
            carried = {name: Total(name, "min") for name in own if name not in keys}
            joined = events.flagged(units.join(rows, on="unit", how="left"))
            joined = _grouped(joined, keys, carried | totals)
        else:
            if events.beside or len(self.keys) > 1:
                rows = rows.join(units.select(*self.keys, *events.beside), on="unit", how="inner")
            grouped = _grouped(events.flagged(rows), self.keys, totals)
            joined = units.join(grouped, on=list(self.keys), how="left")
        return joined.with_columns(nw.col(*totals).fill_null(0))

    def with_frame(self, frame: Frame) -> Totals:
        """The same units in the same order, with other columns."""
        return replace(self, table=replace(self.table, frame=frame))

    def strangers(self, events: Table) -> list[str]:
        """The ids of some events that meet no unit."""
        lost = events.frame.select("unit").join(self.table.frame.select("unit"), "unit", "anti")
        return fetch_streamed(lost.head(STRANGERS_TO_TRY))["unit"].to_list()


def _grouped(rows: Frame, keys: Sequence[str], totals: Mapping[str, Total]) -> Frame:
    """The totals. Flags are counted, since engines widen a sum to 128 bits or to a decimal."""
    types, queries, marks = rows.collect_schema(), {}, {}
    for name, total in totals.items():
        queries[name] = getattr(nw.col(total.column), total.how)()
        if total.where:
            marks[f"marked_{name}"] = nw.when(nw.col(total.where)).then(total.column).otherwise(0.0)
            queries[name] = nw.col(f"marked_{name}").sum()
        elif total.how == "sum" and types[total.column] == nw.Boolean:
            marks[f"marked_{name}"] = nw.when(nw.col(total.column)).then(nw.lit(1, nw.Int32))
            queries[name] = nw.col(f"marked_{name}").count()
    grouped = (rows.with_columns(**marks) if marks else rows).group_by(*keys).agg(**queries)
    whole = [n for n, t in totals.items() if t.how == "sum" and _is_whole(types[t.column])]
    return grouped.with_columns(nw.col(*whole).cast(nw.Int64)) if whole else grouped


def _is_whole(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_integer() or dtype == nw.Boolean
