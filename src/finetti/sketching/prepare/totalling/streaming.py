"""A large local table's totals for each unit, batch by batch, in memory that follows the units.

Threads prepare the batches, and these are added in order, so a total is the same on every run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti import progress
from finetti.data.pieces import array_of, read_only
from finetti.data.table import Table
from finetti.sketching.pool import in_threads
from finetti.sketching.prepare.totalling import roster_loops as loops
from finetti.sketching.prepare.totalling.roster import LongIdError as LongIdError
from finetti.sketching.prepare.totalling.roster import Roster, words_of
from finetti.sketching.prepare.totalling.roster_loops import Numbers, Words
from finetti.sketching.prepare.totalling.totals import Total

# A batch, with its rows' numbers and how many units there are by then.
_Numbered = tuple[Numbers, pl.DataFrame, int]
# Is shown each batch in order, with its rows' numbers and their values for each accumulator.
_Witness = Callable[[Numbers, pl.DataFrame, list[NDArray[Any]]], None]

BATCH_ROWS = 2**19
_HOWS = {"sum": loops.SUM, "min": loops.MIN, "max": loops.MAX}
# A roster starts with room for every row, up to this many, since most tables have one to a unit.
_EXPECTED_UNITS = 2**25
_UNITS_A_BLOCK = 2**17


class Accumulator:
    """Totals of one type, side by side, so that a unit's are fetched from memory together."""

    def __init__(self, totals: Mapping[str, Total], kind: type[Any], room: int) -> None:
        most = np.inf if kind is np.float64 else np.iinfo(kind).max
        self._totals, self._units = totals, 0
        self._hows = tuple(_HOWS[total.how] for total in totals.values())
        self._blanks = np.array([0, most, -most], kind)[list(self._hows)]
        self._store: NDArray[Any] = np.zeros((room, len(totals)), kind)

    def values(self, batch: pl.DataFrame) -> Sequence[NDArray[Any]]:
        """The batch's column for each total, in which a null changes nothing."""
        array = cache(partial(_filled, batch, self._store.dtype))
        blanks = (
            blank if batch[total.column].has_nulls() else 0
            for total, blank in zip(self._totals.values(), self._blanks, strict=True)
        )
        return [array(t.column, b) for t, b in zip(self._totals.values(), blanks, strict=True)]

    def add(self, numbers: Numbers, values: Iterable[NDArray[Any]], units: int) -> None:
        """Take in `values` of rows whose ``numbers`` are below ``units``."""
        if units > len(self._store):
            old = self._store
            self._store = np.zeros((2 * units, old.shape[1]), old.dtype)
            self._store[: len(old)] = old
        if self._blanks.any():
            self._store[self._units : units] = self._blanks
        self._units = units
        columns = tuple(map(read_only, values))
        for some in few_at_a_time(len(columns)):
            loops.add(numbers, columns[some], self._hows[some], self._store, some.start)

    def columns(self, units: slice | Numbers, *, is_last: bool = False) -> Iterator[pl.Series]:
        """These units' totals. If this ``is_last``, they take over the accumulator's memory."""
        rows = self._store[units]
        columns = turned_to_columns(rows if is_last or rows.base is None else rows.copy())
        for name, column, blank in zip(self._totals, columns, self._blanks, strict=True):
            if blank and (is_blank := column == blank).any():
                column = column.set(is_blank, None)
            yield column.alias(name)

    def types(self, of_columns: Mapping[str, pl.DataType]) -> dict[str, pl.DataType]:
        """The totals' proper types, which are their columns'. Flags sum to floats."""
        found = {name: of_columns[total.column] for name, total in self._totals.items()}
        return {name: dtype for name, dtype in found.items() if dtype != pl.Boolean}


def few_at_a_time(totals: int) -> list[slice]:
    """Runs of the totals, each short enough for one compiled loop."""
    return [slice(at, at + loops.TOTALS_AT_ONCE) for at in range(0, totals, loops.TOTALS_AT_ONCE)]


def _filled(batch: pl.DataFrame, kind: np.dtype[Any], name: str, blank: float) -> NDArray[Any]:
    """A column in this type, with ``blank`` for null."""
    column = batch[name].to_physical().cast(pl.Float64 if kind == np.float64 else pl.Int64)
    return array_of(column, blank)


def turned_to_columns(rows: NDArray[Any], first: int = 0) -> list[pl.Series]:
    """The columns from the ``first`` on, which take the place of ``rows`` in memory."""

    def turned(block: NDArray[Any]) -> NDArray[Any]:
        columns = np.empty((block.shape[1] - first, len(block)), rows.dtype)
        loops.transpose(block, columns)
        place = block.reshape(-1)[: columns.size].reshape(columns.shape)
        place[:] = columns
        return place

    blocks = (rows[at : at + _UNITS_A_BLOCK] for at in range(0, len(rows) or 1, _UNITS_A_BLOCK))
    chunks = zip(*in_threads(turned, blocks), strict=True)
    return [pl.concat(map(pl.Series, each), rechunk=False) for each in chunks]


def accumulators_for(
    totals: Mapping[str, Total], types: Mapping[str, pl.DataType], room: int
) -> list[Accumulator]:
    """Times stay whole numbers, of which a float would not keep every digit."""
    kinds: dict[type[Any], dict[str, Total]] = {}
    for name, total in totals.items():
        is_float = total.how == "sum" or types[total.column] not in (pl.Int64, pl.Datetime)
        kinds.setdefault(np.float64 if is_float else np.int64, {})[name] = total
    return [Accumulator(each, kind, room) for kind, each in kinds.items()]


def types_in(rows: Table) -> dict[str, pl.DataType]:
    """The types of the columns as they are totalled, when clusters are numbers."""
    return {**rows.frame.to_native().collect_schema(), "cluster": pl.Int32()}


def by_unit(
    rows: Table, keys: Sequence[str], totals: Mapping[str, Total], witness: _Witness | None = None
) -> tuple[Table, Roster]:
    """The keys and totals of each unit, in the order of the roster. Clusters become numbers."""
    room = min(rows.size or 0, _EXPECTED_UNITS)
    types = types_in(rows)
    roster, accumulators = Roster(room), accumulators_for(totals, types, room)
    firsts: list[pl.DataFrame] = []
    waiting: list[_Numbered] = []

    def to_add() -> Iterator[_Numbered]:
        """Nothing need be added up until some unit has a second row."""
        known = seen = 0
        for numbers, batch, units in _numbered(rows, keys, roster, totals):
            # A frame's own `select` would copy short chunks into one.
            named = pl.DataFrame([batch[key] for key in keys])
            are_new = units - known == batch.height
            firsts.append(named if are_new else named[loops.first_rows(numbers, known, units)])
            if witness:
                witness(numbers, batch, [np.array(each.values(batch)) for each in accumulators])
            waiting.append((numbers, batch, units))
            known, seen = units, seen + batch.height
            if seen > units:
                yield from waiting
                waiting.clear()

    _add_up(accumulators, to_add())
    if not waiting:
        return _table(rows, pl.concat(firsts), accumulators, types), roster
    lone = pl.concat(batch for _, batch, _ in waiting).lazy()
    held = lone.select(*keys, **{name: _of_one_row(total, types) for name, total in totals.items()})
    return rows.holding(held.collect(engine="streaming")), roster


def _numbered(
    rows: Table, keys: Sequence[str], roster: Roster, totals: Mapping[str, Total]
) -> Iterator[_Numbered]:
    def spelt(batch: pl.DataFrame) -> tuple[pl.DataFrame, Words]:
        return batch, words_of([batch[key] for key in keys])

    clusters = Roster(0)
    for batch, ids in in_threads(spelt, batches(rows.frame.to_native(), rows.size)):
        if any(total.column == "cluster" for total in totals.values()):
            batch = batch.with_columns(cluster=clusters.enrol(words_of([batch["cluster"]])))
        yield roster.enrol(ids), batch, roster.size


def _of_one_row(total: Total, types: Mapping[str, pl.DataType]) -> pl.Expr:
    column = pl.col(total.column)
    column = column.cast(pl.Float64) if types[total.column] == pl.Boolean else column
    return column.fill_null(0) if total.how == "sum" else column


def _add_up(accumulators: Sequence[Accumulator], numbered: Iterable[_Numbered]) -> None:
    """Add each batch in a thread, while the next is being numbered."""

    def add(numbers: Numbers, batch: pl.DataFrame, units: int) -> None:
        for accumulator in accumulators:
            accumulator.add(numbers, accumulator.values(batch), units)

    with ThreadPoolExecutor(1) as adder:
        adding: Future[None] = adder.submit(lambda: None)
        for batch in numbered:
            adding.result()
            adding = adder.submit(add, *batch)
        adding.result()


def _table(
    source: Table,
    units: pl.DataFrame,
    accumulators: Sequence[Accumulator],
    types: Mapping[str, pl.DataType],
) -> Table:
    """The casts are left to each query, which spares holding their results."""
    for accumulator in accumulators:
        units = units.hstack(list(accumulator.columns(slice(units.height), is_last=True)))
    casts: dict[Any, Any] = {
        name: dtype for each in accumulators for name, dtype in each.types(types).items()
    }
    return replace(source, frame=nw.from_native(units.lazy().cast(casts)), size=units.height)


def batches(rows: pl.LazyFrame, size: int | None) -> Iterator[pl.DataFrame]:
    """The rows, with their progress reported."""
    done = 0
    for batch in rows.collect_batches(chunk_size=BATCH_ROWS):
        yield batch
        progress.report("Totalling units", done := done + batch.height, size)
