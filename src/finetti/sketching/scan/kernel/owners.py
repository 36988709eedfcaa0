"""The clusters behind ranked local rows. An owner is a cluster within one group."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti.sketching.scan import slots
from finetti.sketching.scan.kernel.sift_loop import IGNORED, INSIDE, SIDES, Whole
from finetti.sketching.scan.kernel.sifting import Batch, positions
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.arrays import Floats, Ints, run_starts
from finetti.stats.dirichlet.quantile import Excesses

_OUTSIDE = [side for side in range(SIDES) if side != INSIDE]


@dataclass
class Owners:
    """Each owner's size and group, as a first pass finds them."""

    sizes: Floats = field(default_factory=lambda: np.zeros(0))
    groups: Whole = field(default_factory=lambda: np.zeros(0, np.int32))
    has_counts: bool = False

    def add(self, rows: Batch) -> None:
        """Take in some rows."""
        if (more := rows.owners.max(initial=-1) + 1 - len(self.sizes)) > 0:
            room = 0, more + len(self.sizes) // 4
            self.sizes, self.groups = np.pad(self.sizes, room), np.pad(self.groups, room)
        self.has_counts |= len(rows.counts) > 0
        np.add.at(self.sizes, rows.owners, rows.counts if self.has_counts else 1.0)
        self.groups[rows.owners] = rows.groups

    def reach(self, groups: int, probability: float) -> Floats:
        """Each group's `slots.clustered_reach`."""
        squares = np.bincount(self.groups, self.sizes * self.sizes, groups)
        return np.asarray(slots.clustered_reach(squares, self.sizes.max(initial=0), probability))

    def spread(self) -> Spread:
        """Room for a second pass, in the narrowest numbers, of which the cache holds most."""
        kind = np.float64 if self.has_counts else np.min_scalar_type(int(self.sizes.max(initial=0)))
        return Spread(self.groups, np.zeros((len(self.groups), SIDES), kind))


@dataclass(frozen=True)
class Spread:
    """Each owner's group, and its rows on each side of that group's window."""

    groups: Whole
    counts: NDArray[Any]

    def add(self, rows: Batch, sides: Whole) -> None:
        """Take in some rows."""
        if rows.owners.max(initial=-1) >= len(self.counts) or sides.max(initial=0) == IGNORED:
            raise rows_changed()
        counts = rows.counts if len(rows.counts) else self.counts.dtype.type(1)
        np.add.at(self.counts.reshape(-1), rows.owners * np.int64(SIDES) + sides, counts)

    def excesses(
        self, g: int, inside: Batch, inner: Ints, outer: Ints, slot: Floats, probability: float
    ) -> Excesses:
        """A group's excesses, given the bins of its rows ``inside`` and of the sides outside.

        The rows are in order of value, and ``slot`` has each bin's.
        """
        # Both numbers in one key sort several times faster than a stable sort of the owners.
        keys = np.sort(inside.owners.astype(np.int64) << 32 | np.arange(len(inner)))
        order, starts = keys & 2**32 - 1, run_starts(keys >> 32)
        alike = self._alike.get(g, np.zeros((0, SIDES)))
        outside = np.vstack([self.counts[keys[starts] >> 32][:, _OUTSIDE], alike[:, :-1]])
        copies = np.append(np.ones(len(starts)), alike[:, -1])
        # A cluster's steps, in order of value: two sides, its rows inside, and two more sides.
        within = np.append(np.diff(starts, append=len(keys)), np.zeros(len(alike), np.int64))
        lengths = np.column_stack([outside[:, :INSIDE] > 0, within, outside[:, INSIDE:] > 0])
        sides = np.tile(np.arange(SIDES, dtype=np.uint8), len(lengths)).repeat(lengths.ravel())
        count, at, is_inside = np.empty(len(sides)), np.empty(len(sides), np.int64), sides == INSIDE
        count[is_inside], at[is_inside] = inside.weights[order], inner[order]
        count[~is_inside] = outside[outside > 0]
        at[~is_inside] = np.broadcast_to(outer, outside.shape)[outside > 0]
        return _of_steps(count, at, lengths.sum(axis=1), copies, slot, probability)

    @cached_property
    def _alike(self) -> dict[int, Floats]:
        """Each way in which owners with no row inside are spread outside, and how many are so."""
        (away,) = (self.counts[:, INSIDE] == 0).nonzero()
        counts = self.counts.take(away, axis=0)
        sides = {f"side{side}": counts[:, side] for side in _OUTSIDE}
        ways = pl.DataFrame({"group": self.groups.take(away), **sides}).group_by(pl.all()).len()
        ways = ways.filter(pl.any_horizontal(pl.col(*sides) > 0)).sort(pl.all())
        table = ways.drop("group").cast(pl.Float64).to_numpy()
        return {g: table[at] for g, at in positions(ways["group"].to_numpy()).items()}


def _of_steps(
    count: Floats, at: Ints, steps: Ints, copies: Floats, slot: Floats, probability: float
) -> Excesses:
    """The excesses of clusters that each take so many ``steps``, of ``count`` rows in bin ``at``.

    Each stands for so many ``copies`` of itself.
    """
    starts = steps.cumsum() - steps
    size = np.add.reduceat(count, starts)
    so_far = count.cumsum() - (size.cumsum() - size).repeat(steps)
    ranking = slots.cluster_order(size, np.add.reduceat(count * slot[at], starts))
    place = np.unique(-ranking, return_inverse=True)[1] + 1
    kind = slots.cluster_class(place).astype(np.int64).repeat(steps)
    is_last = np.zeros(len(count), bool)
    is_last[starts + steps - 1] = True
    terms = slots.excess_terms(count, so_far, size.repeat(steps), is_last, probability)
    weights = copies.repeat(steps)
    terms |= {name: terms[name] * weights for name in terms.keys() - slots.EXTREMES}
    return slots.excesses(terms, at, kind, probability)
