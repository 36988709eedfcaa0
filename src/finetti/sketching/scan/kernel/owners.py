"""The clusters behind ranked local rows. An owner is a cluster within one group."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.sketching.scan import slots
from finetti.sketching.scan.kernel.runner import Runner
from finetti.sketching.scan.kernel.sift_loop import IGNORED, INSIDE, SIDES, Whole
from finetti.sketching.scan.kernel.sifting import Batch, Reader, grown, positions
from finetti.sketching.scan.power_sums import PowerSums
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.arrays import Floats, Ints
from finetti.stats.dirichlet.quantile import Excesses

_OUTSIDE = [side for side in range(SIDES) if side != INSIDE]


class Owners:
    """Each owner's size and group, as a first pass finds them.

    Whole counts are kept in narrow numbers, of which the cache holds more.
    """

    def __init__(self, reader: Reader) -> None:
        kind = np.float64 if "count" in reader.columns else np.uint32
        self._sizes: NDArray[Any] = np.zeros(reader.clusters or 0, kind)
        self._groups: Whole = np.zeros(len(self._sizes), np.int32)
        self._runner = reader.runner

    def add(self, rows: Batch) -> None:
        """Take in some rows."""
        room, sides = int(rows.owners.max(initial=0)) + 1, np.zeros(len(rows.owners), np.uint8)
        self._sizes, self._groups = grown(self._sizes, room), grown(self._groups, room)
        self._runner.count_rows(rows.owners, sides, rows.counts, self._sizes.reshape(-1, 1))
        self._groups[rows.owners.astype(np.intp, copy=False)] = rows.groups

    def reach(self, groups: int, probability: float) -> Floats:
        """Each group's `slots.clustered_reach`."""
        squares = np.bincount(self._groups, np.square(self._sizes, dtype=float), groups)
        largest = float(self._sizes.max(initial=0))
        return np.asarray(slots.clustered_reach(squares, largest, probability))

    def spread(self) -> Spread:
        """Room for a second pass."""
        kind = self._sizes.dtype
        kind = kind if kind == np.float64 else np.min_scalar_type(self._sizes.max(initial=0))
        return Spread(self._groups, np.zeros((len(self._groups), IGNORED + 1), kind), self._runner)


@dataclass(frozen=True)
class Spread:
    """Each owner's group, and its rows on each side of that group's window."""

    groups: Whole
    counts: NDArray[Any]
    runner: Runner

    def add(self, rows: Batch, sides: Whole) -> None:
        """Take in some rows."""
        if len(sides) and rows.owners.max() >= len(self.counts):
            raise rows_changed()
        self.runner.count_rows(rows.owners, sides, rows.counts, self.counts)

    def grouped(self) -> Clusters:
        """The owners, once all their rows are in."""
        sides = {f"side{side}": self.counts[:, side] for side in range(SIDES)}
        away = pl.LazyFrame({"group": self.groups, **sides}).filter(pl.col(f"side{INSIDE}") == 0)
        ways = away.group_by(pl.all()).len().collect().to_numpy().astype(float)
        ways = ways[ways[:, 1:-1].any(axis=1)]
        ways = ways[np.lexsort(ways.T)]
        places = positions(ways[:, 0].astype(np.int64))
        return Clusters(self.counts, {g: ways[at, 1:] for g, at in places.items()}, self.runner)


@dataclass(frozen=True)
class Clusters:
    """Each owner's rows on each side of its window.

    Most owners have no row inside, and many of those are ``alike``. For each group, that has the
    ways in which they are spread over the sides, each followed by how many are so.
    """

    counts: NDArray[Any]
    alike: dict[int, Floats]
    runner: Runner

    def excesses(
        self, g: int, inside: Batch, inner: Ints, outer: Ints, slot: Floats, probability: float
    ) -> Excesses:
        """A group's excesses, given the bins of its rows ``inside`` and of the sides outside.

        The rows are in order of value, and ``slot`` has each bin's.
        """
        near, owner, order = _by_owner(inside.owners)
        alike = self.alike.get(g, np.zeros((0, SIDES + 1))).T
        counts = np.empty((SIDES, len(near) + alike.shape[1]))
        np.concatenate(
            [self.counts.take(near, axis=0).T[:SIDES], alike[:SIDES]], axis=1, out=counts
        )
        copies, through = np.append(np.ones(len(near)), alike[SIDES]), list(accumulate(counts))
        count, at, size = inside.weights[order], inner[order], through[-1]
        sides = {side: to for side, to in zip(_OUTSIDE, outer, strict=True) if counts[side].any()}
        outside = sum(counts[side] * slot[to] for side, to in sides.items())
        kind = _classes(size, np.add(outside, np.bincount(owner, count * slot[at], len(size))))
        sums = PowerSums.blank(len(slot), kind.max(), size.min(), probability)
        so_far = count.cumsum() + (through[INSIDE] - counts[INSIDE].cumsum())[owner]
        steps = [(owner, count, so_far, at)]
        for side, to in sides.items():
            some = np.flatnonzero(counts[side] > 0)
            steps.append((some, counts[side][some], through[side][some], np.full(len(some), to)))
        for turn, each in enumerate(steps):
            self.runner.add_excesses((size, copies, kind), each, turn == 0, probability, sums)
        return sums.excesses()


def _by_owner(owners: Whole) -> tuple[Whole, Ints, Ints]:
    """The distinct owners, each row's among them once sorted by owner, and that stable order.

    They come as their first rows do, since their numbers depend on the batches and the runner.
    """
    is_first, order = _runs(owners, np.arange(len(owners)))
    is_first, order = _runs(order[is_first][is_first.cumsum() - 1], order)
    return owners[order[is_first]], is_first.cumsum() - 1, order


def _runs(labels: Whole, rows: Ints) -> tuple[NDArray[np.bool_], Ints]:
    """Where each label begins among the ``rows`` in order of label, and those rows."""
    # Both numbers in one key sort several times faster than a stable sort of the labels.
    keys = np.sort(labels.astype(np.int64) << 32 | rows)
    return np.diff(keys >> 32, prepend=-1) > 0, keys & 2**32 - 1


def _classes(size: Floats, total_of_slots: Floats) -> Ints:
    order = slots.cluster_order(size, total_of_slots)
    # Every place past these has the last class, which is nearly every cluster's.
    top = np.unique(order)[-slots.PLACES :]
    place = np.full(len(order), len(top))
    some = np.flatnonzero(order > top[0])
    place[some] -= top.searchsorted(order[some])
    return np.asarray(slots.cluster_class(place).astype(np.int64))
