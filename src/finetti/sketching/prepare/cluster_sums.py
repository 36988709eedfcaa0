"""Sums for each cluster: as a query, or for a large local table by numbering its clusters once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.data.table import Table
from finetti.sketching.prepare.totalling import totals
from finetti.sketching.scan.kernel import sifting
from finetti.sketching.scan.kernel.sifting import grown
from finetti.sketching.scan.kernel.threads import in_threads

BATCH_ROWS = 2**17
# Every combination of a cluster and its labels gets a place, unless there are more than this to a
# cluster. Then only those that occur do.
_MOST_PLACES = 4
# Unused numbers cost time too, so there must be this many rows to each.
_ROWS_TO_A_NUMBER = 4


def with_numbered_clusters(table: Table, *, is_held: bool) -> tuple[Table, int | None]:
    """The table with numbers from 0 for its clusters, where that pays, and a bound on those.

    It is then in memory, so a table that ``is_held`` there already may be of any length.
    """
    size = table.size or 0
    if not table.local or size < totals.ROSTER_ROWS or (size > sifting.ROWS_HELD and not is_held):
        return table, None
    rows = fetch_streamed(table.frame)
    if rows.is_empty() or (numbers := _numbers(rows["cluster"])) is None:
        return table, None
    return table.holding(rows.with_columns(cluster=numbers)), cast(int, numbers.max()) + 1


def _numbers(ids: pl.Series) -> pl.Series | None:
    """None if the ids are too long. Whole ones that lie close together need only be shifted."""
    if ids.dtype in (pl.Int32, pl.UInt32, pl.Int64, pl.UInt64):
        least, most = cast(int, ids.min()), cast(int, ids.max())
        if most - least < len(ids) // _ROWS_TO_A_NUMBER:
            return (ids - least).cast(pl.Int32)
    from finetti.sketching.prepare.totalling.roster import LongIdError, Roster, words_of

    roster, parts = Roster(0), ids.to_frame().iter_slices(BATCH_ROWS)
    with suppress(LongIdError):
        spelt = in_threads(lambda part: words_of(part.get_columns()), parts)
        return pl.concat((pl.Series(roster.enrol(words)) for words in spelt), rechunk=True)
    return None


def in_several_arms(rows: Frame, clusters: int) -> Frame | None:
    """The rows of those numbered ``clusters`` that have more than one ``arm``, if any has."""
    held: pl.DataFrame = rows.to_native().collect()
    numbers, arms = held["cluster"].to_numpy(), held["arm"].to_numpy()
    some_arm = np.empty(clusters, arms.dtype)
    some_arm[numbers] = arms
    if not len(mixed := numbers[some_arm.take(numbers) != arms]):
        return None
    return nw.from_native(held.filter(pl.col("cluster").is_in(pl.Series(mixed).implode())).lazy())


def cluster_sums(
    rows: Frame, clusters: int | None, labels: Mapping[str, Sequence[str]], names: Sequence[str]
) -> Frame:
    """The sums of some columns for each ``cluster`` and its labels; null where there is no value.

    ``clusters`` bounds their numbers, if they have any. ``labels`` has the columns that hold
    positions, with what those stand for.
    """
    shape = {"cluster": clusters or 0} | {column: len(each) for column, each in labels.items()}
    if 0 < math.prod(shape.values()) < 2**63:
        return nw.from_native(_by_number(rows.to_native(), shape, names).lazy())
    counts = {f"known_{name}": nw.col(name).count() for name in names}
    sums = rows.group_by(*shape).agg(nw.col(*names).sum(), **counts)
    # Polars would call a sum of no values zero.
    return sums.select(*shape, **{n: nw.when(nw.col(f"known_{n}") > 0).then(n) for n in names})


def _by_number(rows: pl.LazyFrame, shape: Mapping[str, int], names: Sequence[str]) -> pl.DataFrame:
    """The sums, added in row order."""
    key, found = pl.lit(0, pl.Int64), _Sums(names)
    for column, size in shape.items():
        key = key * size + pl.col(column)
    batches = rows.select(pl.col(names).cast(pl.Float64), key=key).collect_batches(
        chunk_size=BATCH_ROWS
    )
    if (room := math.prod(shape.values())) <= _MOST_PLACES * shape["cluster"]:
        for batch in batches:
            found.add(batch["key"].to_numpy(), batch, room)
        keys = places = found.places()
    else:
        from finetti.sketching.prepare.totalling.roster import Roster, words_of

        roster, keys = Roster(0), np.zeros(0, np.int64)
        for batch in batches:
            numbers = roster.enrol(words_of([batch["key"]]))
            keys = grown(keys, roster.size)
            keys[numbers] = batch["key"].to_numpy()
            found.add(numbers, batch, roster.size)
        keys = keys[places := found.places()]
    positions = (each.astype(np.int32) for each in np.unravel_index(keys, [*shape.values()]))
    return pl.DataFrame([*map(pl.Series, shape, positions), *found.columns(places)])


class _Sums:
    """The rows in each place, and each column's sum and nulls there."""

    def __init__(self, names: Sequence[str]) -> None:
        self._rows = np.zeros(0, np.int64)
        self._sums = {name: np.zeros(0) for name in names}
        self._nulls = {name: np.zeros(0, np.int64) for name in names}

    def add(self, places: NDArray[Any], batch: pl.DataFrame, room: int) -> None:
        self._rows = grown(self._rows, room)
        np.add.at(self._rows, places, 1)
        for name in self._sums:
            column, self._sums[name] = batch[name], grown(self._sums[name], room)
            if column.has_nulls():
                self._nulls[name] = grown(self._nulls[name], room)
                np.add.at(self._nulls[name], places[column.is_null().to_numpy()], 1)
                column = column.fill_null(0.0)
            np.add.at(self._sums[name], places, column.to_numpy())

    def places(self) -> NDArray[Any]:
        """Those that have rows."""
        return np.flatnonzero(self._rows > 0)

    def columns(self, places: NDArray[Any]) -> Iterator[pl.Series]:
        for name, sums in self._sums.items():
            column = pl.Series(name, sums[places])
            if len(nulls := self._nulls[name]):
                is_empty = grown(nulls, len(self._rows))[places] == self._rows[places]
                column = column.set(pl.Series(is_empty), None)
            yield column
