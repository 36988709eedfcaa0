"""Passes over local rows, which have a value, and perhaps a group, a count and a cluster."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.data.pieces import array_of, read_only
from finetti.sketching.pool import in_threads
from finetti.sketching.scan.kernel.numbering import Numbering
from finetti.sketching.scan.kernel.runner import runner_for
from finetti.sketching.scan.kernel.sift_loop import (
    CEILING,
    COUNT,
    FLOOR,
    IGNORED,
    INSIDE,
    SIDES,
    Whole,
)
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.arrays import Floats, run_starts

# A longer table is read twice, and not held.
ROWS_HELD = 2**24
BATCH_ROWS = 2**19
# Chunks shorter than this on average cost more one by one than they do to copy.
_SHORTEST_CHUNKS = 2**12
_LANES = 4
# With this many groups, neighbouring rows seldom share one, so they need no lanes.
_MANY_GROUPS = 32
_NO_FLOATS, _NO_NUMBERS = read_only(np.empty(0)), read_only(np.empty(0, np.int32))


class Batch(NamedTuple):
    """Some rows. An owner is a cluster within a group. All but the values may be empty."""

    values: Floats
    groups: Whole = _NO_NUMBERS
    counts: Floats = _NO_FLOATS
    owners: Whole = _NO_NUMBERS

    @classmethod
    def of(cls, parts: Sequence[Batch]) -> Batch:
        """The parts end to end."""
        return cls(*map(np.concatenate, zip(*parts, strict=True))) if parts else cls(_NO_FLOATS)

    @property
    def weights(self) -> Floats:
        """The counts, which are ones if none were given."""
        return self.counts if len(self.counts) else np.ones(len(self.values))

    def take(self, at: NDArray[Any] | slice) -> Batch:
        """The rows at these places."""
        return Batch._make(column[at] if len(column) else column for column in self)

    def by_group(self) -> dict[int, Batch]:
        """The rows of each group that has any."""
        if not len(self.groups):
            return {0: self} if len(self.values) else {}
        return {g: self.take(at) for g, at in positions(self.groups).items()}

    def in_order(self) -> Batch:
        """One group's rows by value."""
        if len(self.counts) or len(self.owners):
            return self.take(self.values.argsort())
        return Batch(np.sort(self.values))


@dataclass(frozen=True)
class Sifted:
    """What lies about each group's window.

    Attributes
    ----------
    counts : (groups, SIDES)
    ends : (groups, SIDES, 2)
        The least and the greatest value on each side but the inside.
    inside
        The rows strictly inside the windows, by group.
    """

    counts: Floats
    ends: Floats
    inside: dict[int, Batch]


class Reader:
    """A way to go through rows again and again.

    Parameters
    ----------
    size
        About how many rows there are at most, if that is known.
    clusters
        If the clusters are numbered from 0, a number above them all.
    spanned
        The number of groups, if a cluster may be in several.
    """

    def __init__(
        self, frame: pl.LazyFrame, size: int | None, clusters: int | None = None, spanned: int = 0
    ) -> None:
        self.columns, self.clusters = frame.collect_schema(), clusters
        self._frame, self._spanned = _with_whole_ids(frame), spanned
        if size is None or size <= ROWS_HELD:
            size = (held := self._frame.head(ROWS_HELD + 1).collect()).height
        self.size, self.runner = size, runner_for([], size)
        self._ids, self._pairs = Numbering(self.runner), Numbering(self.runner)
        self._held = list(map(self._batch, parts_of(held))) if size <= ROWS_HELD else None

    def batches(self) -> Iterable[Batch]:
        """The rows, in order."""
        if self._held is not None:
            return self._held
        return map(self._batch, self._frame.collect_batches(chunk_size=BATCH_ROWS))

    def _batch(self, part: pl.DataFrame) -> Batch:
        if "group" in part and part["group"].has_nulls():
            raise rows_changed()
        columns = {f"{column.name}s": array_of(column) for column in part}
        if (owners := columns.pop("clusters", None)) is None:
            return Batch(**columns)
        owners = self._ids.of(owners) if self.clusters is None else owners
        if self._spanned:
            owners = self._pairs.of(owners * np.int64(self._spanned) + columns["groups"])
        return Batch(**columns, owners=owners)

    def sifted(
        self,
        windows: Floats,
        *,
        ignores_zeros: bool,
        witness: Callable[[Batch, Whole], None] | None = None,
    ) -> Sifted:
        """One pass about the (2, groups) ``windows``. A ``witness`` is shown each row's side."""
        groups, kept = windows.shape[1], []
        lanes, strip = _LANES if groups < _MANY_GROUPS else 1, self.runner.strip
        blank = np.tile([np.inf, np.inf, 0.0], (lanes, groups, SIDES + 1, 1))
        starts = np.arange(strip, dtype=np.uint32) % lanes * (groups * (SIDES + 1))

        def sift(rows: Batch) -> tuple[Batch, Whole, Floats, Batch]:
            sums, sides = blank.copy(), np.empty(len(rows.values), np.uint8)
            floors, ceilings = windows[:, :1].repeat(strip, axis=1)
            scratch = floors, ceilings, starts, np.empty_like(starts)
            with np.errstate(invalid="ignore"):
                self.runner.sift(
                    rows[:3], windows, ignores_zeros, scratch, sums.reshape(-1, COUNT + 1), sides
                )
            return rows, sides, sums, rows.take((sides == INSIDE).nonzero()[0])

        counts, ends = blank[..., COUNT].copy(), blank[..., :COUNT].copy()
        each = in_threads if self.size > BATCH_ROWS else map
        for rows, sides, sums, inside in each(sift, self.batches()):
            counts += sums[..., COUNT]
            np.fmin(ends, sums[..., :COUNT], out=ends)
            kept.append(inside)
            if witness:
                witness(rows, sides)
        counts, ends = counts.sum(axis=0), ends.min(axis=0) * [1, -1]
        ends[:, [FLOOR, CEILING]] = windows.T[..., None]
        return Sifted(counts[:, :IGNORED], ends[:, :IGNORED], Batch.of(kept).by_group())


def _with_whole_ids(frame: pl.LazyFrame) -> pl.LazyFrame:
    dtype, cluster = frame.collect_schema().get("cluster"), pl.col("cluster")
    if dtype is None or dtype.is_integer():
        return frame
    text = cluster.bin.encode("hex") if dtype == pl.Binary else cluster.cast(pl.String)
    return frame.with_columns(text.cast(pl.Categorical(pl.Categories.random())).to_physical())


def positions(groups: Whole) -> dict[int, Whole]:
    """Where each group's entries are."""
    order = groups.astype(np.min_scalar_type(groups.max(initial=0))).argsort(kind="stable")
    starts = run_starts(groups[order])
    return dict(zip(groups[order[starts]].tolist(), np.split(order, starts[1:]), strict=False))


def grown(array: NDArray[Any], room: int, blank: float = 0) -> NDArray[Any]:
    """``array`` with blanks after it, if it is short of ``room``: enough for some to come, too."""
    if room <= len(array):
        return array
    longer = np.full((room + len(array) // 2, *array.shape[1:]), blank, array.dtype)
    longer[: len(array)] = array
    return longer


def parts_of(held: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Batches of the rows, cut where any long chunks end, so that those need not be copied."""
    edges = {edge for column in held for edge in accumulate(column.chunk_lengths(), initial=0)}
    if len(edges) > 2 + held.height // _SHORTEST_CHUNKS:
        held, edges = held.rechunk(), {0, held.height}
    for first, last in pairwise(sorted(edges)):
        for start in range(first, last, BATCH_ROWS):
            yield held.slice(start, min(BATCH_ROWS, last - start))
