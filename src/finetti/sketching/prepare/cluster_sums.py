"""Sums for each cluster: as a query, or for a large local table by numbering its clusters once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.engines.backends import Frame, fetch, fetch_streamed
from finetti.data.pieces import array_of, read_only
from finetti.data.table import Table
from finetti.sketching.pool import in_threads
from finetti.sketching.prepare.totalling import totals
from finetti.sketching.scan.kernel import sifting
from finetti.sketching.scan.kernel.sifting import grown, parts_of
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.arrays import Ints

# Every combination of a cluster and its labels gets a place, unless there are more than this to a
# cluster. Then only those that occur do.
_MOST_PLACES = 4
# A table is numbered if it has no more values than this many columns of the most rows held.
_COLUMNS_HELD = 4
# Unused numbers cost time too, so there must be this many rows to each.
_ROWS_TO_A_NUMBER = 4


def with_numbered_clusters(table: Table, *, is_held: bool) -> tuple[Table, int | None]:
    """The table with numbers from 0 for its clusters, where that pays, and a bound on those.

    It is then in memory, so a table that ``is_held`` there already may be of any length.
    """
    size, columns = table.size or 0, len(table.frame.collect_schema())
    fits = is_held or size * columns <= sifting.ROWS_HELD * _COLUMNS_HELD
    if not (table.local and fits and size >= totals.ROSTER_ROWS):
        return table, None
    rows, clusters = numbered(fetch_streamed(table.frame))
    return table.holding(rows), clusters


def numbered(rows: pl.DataFrame) -> tuple[pl.DataFrame, int | None]:
    """As `with_numbered_clusters`, for any rows whose ids are not too long."""
    from finetti.sketching.prepare.totalling.roster import LongIdError, Roster, words_of

    if (ids := rows["cluster"]).has_nulls() or rows["arm"].has_nulls():
        raise rows_changed()
    if rows.is_empty():
        return rows, None
    # Whole ids that lie close together need only be shifted.
    if ids.dtype in (pl.Int32, pl.UInt32, pl.Int64, pl.UInt64):
        least, most = cast(int, ids.min()), cast(int, ids.max())
        if most - least < len(ids) // _ROWS_TO_A_NUMBER:
            shifted = rows.lazy().with_columns((pl.col("cluster") - least).cast(pl.Int32))
            return shifted.collect(engine="streaming"), most - least + 1
    roster, spelt = Roster(0), in_threads(lambda part: words_of([part["cluster"]]), parts_of(rows))
    try:
        numbers = [pl.Series(roster.enrol(words)) for words in spelt]
    except LongIdError:
        return rows, None
    return rows.with_columns(cluster=pl.concat(numbers, rechunk=False)), roster.size


def in_several_arms(rows: Frame, clusters: int) -> Frame | None:
    """The rows of those numbered ``clusters`` that have more than one ``arm``, if any has."""
    from finetti.sketching.prepare import cluster_loops as loops

    held, seen = fetch(rows), np.full(clusters, loops.UNSEEN, np.int32)
    for part in parts_of(held.select(pl.col("cluster", "arm").cast(pl.Int32))):
        numbers, arms = map(array_of, part)
        loops.note_arms(numbers, arms, seen)
    if not len(mixed := np.flatnonzero(seen == loops.SEVERAL)):
        return None
    is_mixed = pl.col("cluster").is_in(pl.Series(mixed, dtype=pl.Int32).implode())
    return nw.from_native(held.lazy().filter(is_mixed))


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
    from finetti.sketching.prepare import cluster_loops as loops

    places, sums = _Places(shape), np.empty((0, len(names) + 1))
    rows = rows.select(places.key.alias("key"), pl.col(names).cast(pl.Float64))
    for batch in rows.collect_batches():
        if batch["key"].has_nulls():
            raise rows_changed()
        keys, *columns = map(array_of, batch)
        at = places.of(keys)
        sums = grown(sums, places.room, np.nan)
        loops.add(at, tuple(columns), sums)
    filled = np.flatnonzero(sums[:, -1] == 0)
    labels = np.unravel_index(places.keys_at(filled), [*shape.values()])
    found = pl.DataFrame(dict(zip(shape, labels, strict=True))).cast(pl.Int32)
    return found.hstack(
        [pl.Series(n, sums[:, j][filled], nan_to_null=True) for j, n in enumerate(names)]
    )


class _Places:
    """A place for each combination of labels, which has one ``key`` whose digits they are."""

    def __init__(self, shape: Mapping[str, int]) -> None:
        from finetti.sketching.prepare.totalling.roster import Roster

        every = math.prod(shape.values())
        is_dense = every <= min(_MOST_PLACES * shape["cluster"], np.iinfo(np.int32).max)
        self.room = every if is_dense else 0
        self._roster = None if is_dense else Roster(0)
        self._keys = np.zeros(0, np.int64)
        self.key = pl.lit(0, pl.Int32 if is_dense else pl.Int64)
        for column, size in shape.items():
            self.key = self.key * size + pl.col(column).cast(pl.Int32)

    def of(self, keys: NDArray[Any]) -> NDArray[np.int32]:
        """Each key's place, for which there is then ``room``."""
        if self._roster is None:
            return keys
        places = self._roster.enrol(keys.view(np.uint64)[:, None])
        self.room, self._keys = self._roster.size, grown(self._keys, self._roster.size)
        self._keys[places] = keys
        return read_only(places)

    def keys_at(self, places: Ints) -> Ints:
        """Each place's key."""
        return places if self._roster is None else self._keys[places]
