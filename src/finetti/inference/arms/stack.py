"""The cells of many arms and places end to end, so that each step is taken for all at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats, Ints, quotient


@dataclass(frozen=True, eq=False)
class Stack:
    """The B bins of A arms in each of R places. ``lengths``, (A, R), has those of each group."""

    cells: Cells
    lengths: Ints

    @classmethod
    def of(cls, places: Sequence[Sequence[Cells]]) -> Stack:
        """From each place's arms, of which all have the same number."""
        arms = list(zip(*places, strict=True))
        lengths = np.array([[len(cells.count) for cells in arm] for arm in arms])
        return cls(Cells.merge(chain(*arms)), lengths)

    @cached_property
    def starts(self) -> Ints:
        """Each group's first bin, (A, R)."""
        ends: Ints = self.lengths.cumsum().reshape(self.lengths.shape)
        return ends - self.lengths

    def bins(self, arm: int, place: int) -> slice:
        """Where one group's bins are."""
        start = self.starts.item(arm, place)
        return slice(start, start + self.lengths.item(arm, place))

    def fold(self, values: NDArray[Any], join: np.ufunc = np.add) -> NDArray[Any]:
        """(..., B) values of bins, joined into (..., A, R) values of groups."""
        joined: NDArray[Any] = join.reduceat(values, self.starts.ravel(), axis=-1)
        return joined.reshape(values.shape[:-1] + self.lengths.shape)

    def unfold(self, values: NDArray[Any]) -> NDArray[Any]:
        """(..., A, R) values of groups, repeated as (..., B) values of bins."""
        flat = values.reshape((*values.shape[:-2], self.lengths.size))
        return flat.repeat(self.lengths.ravel(), axis=-1)

    def argmax(self, values: Floats) -> Ints:
        """For (m, B) values, the (m, A, R) bins at which each group first has its greatest."""
        rows, bins = values.shape
        greatest = (~(values < self.unfold(self.fold(values, np.maximum)))).ravel().nonzero()[0]
        starts = self.starts + bins * np.arange(rows)[:, None, None]
        return np.asarray(greatest[greatest.searchsorted(starts)] % bins)

    @cached_property
    def n(self) -> Floats:
        """The (A, R) units."""
        return self.fold(self.cells.count)

    @cached_property
    def zeros(self) -> Floats:
        """The (A, R) units whose first column is zero."""
        return self.fold(self.cells.zeros)

    def moments(self, origin: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The (A, R, k) means, the first measured from ``origin``, and (A, R, k, k) co-moments."""
        means, comoments, origins = self._moments
        means = means.copy()
        means[..., 0] += origins - origin
        return means, comoments

    @cached_property
    def _moments(self) -> list[Floats]:
        found = self.cells.moments_of_runs(self.lengths.ravel())
        return [each.reshape(self.lengths.shape + each.shape[1:]) for each in found]

    @cached_property
    def about_ratios(self) -> Stack:
        """With the first column less the second times each group's ratio of their totals.

        Totals such as 1e9 * size ± 1 must lose that multiple before anything is squared.
        """
        means, slopes = self.moments()[0], self.cells.slopes.copy(order="K")
        slopes[:, 0] -= self.unfold(quotient(means[..., 0], means[..., 1]))
        return Stack(replace(self.cells, slopes=slopes), self.lengths)

    def combine(self, weights: Floats) -> Stack:
        """`Cells.combine`, with (A, R, m, k) ``weights`` of each group's own."""
        each = self.unfold(weights.transpose(2, 3, 0, 1)).transpose(2, 0, 1)
        return Stack(self.cells.combine(each), self.lengths)
