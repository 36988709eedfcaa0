"""One group's bins: all that is kept of its rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from finetti.stats.arrays import Floats, Ints

# For more rows than this, a call to BLAS for each bin is quicker than passes over all bins.
_FEW_ROWS = 4


@dataclass(frozen=True, eq=False)
class Cells:
    """Counts, extremes and moments of k columns, in B bins.

    A bin is any set of units with known moments, so cells from different scans merge by
    concatenation. Units are binned on a *lead*: the first column less ``slopes`` times the other
    columns, less ``origin``. With one column it is the value's distance from the origin; with
    more it is the residual of a ratio or a regression, whose tail is the one that matters.
    Measuring from an origin keeps every digit of 1e9 ± 1.

    Attributes
    ----------
    count, zeros : (B,)
        Units, always more than none, and those whose first column is zero.
    origin : (B,)
    slopes : (B, k - 1)
    low, high : (B,)
        The least and greatest lead; NaN where a summary table gave moments alone.
    mean : (B, k)
        Means of the lead, then of the other columns as they are.
    comoment : (B, k, k)
        Sums of products of deviations from ``mean``.
    m3, m4 : (B,)
        Sums of the third and fourth powers of the lead's deviations from its mean.
    """

    count: Floats
    zeros: Floats
    origin: Floats
    slopes: Floats
    low: Floats
    high: Floats
    mean: Floats
    comoment: Floats
    m3: Floats
    m4: Floats

    @classmethod
    def of_values(cls, values: ArrayLike, counts: ArrayLike | None = None) -> Cells:
        """A bin for each value, or for each row of a (B, k) array."""
        rows = np.asarray(values, dtype=float)
        rows = rows[:, None] if rows.ndim == 1 else rows
        count = np.ones(len(rows)) if counts is None else np.asarray(counts, dtype=float)
        rows, count = rows[count > 0], count[count > 0]
        bins, width = rows.shape
        lead, nothing = rows[:, 0], np.zeros(bins)
        return cls(
            count=count,
            zeros=count * (lead == 0),
            origin=nothing,
            slopes=np.zeros((bins, width - 1)),
            low=lead,
            high=lead,
            mean=rows,
            comoment=np.zeros((bins, width, width)),
            m3=nothing,
            m4=nothing,
        )

    @classmethod
    def of_moments(cls, n: float, mean: float, variance: float) -> Cells:
        """One bin from a summary table, whose ``variance`` has the divisor n - 1."""
        unknown = np.array([np.nan])
        return cls(
            count=np.array([float(n)]),
            zeros=unknown,
            origin=np.array([float(mean)]),
            slopes=np.zeros((1, 0)),
            low=unknown,
            high=unknown,
            mean=np.zeros((1, 1)),
            comoment=np.array([[[variance * (n - 1.0)]]]),
            m3=unknown,
            m4=unknown,
        )

    @classmethod
    def merge(cls, parts: Iterable[Cells]) -> Cells:
        """The cells of all the units in ``parts``, which must not be empty."""
        first, *rest = parts = list(parts)
        if not rest:
            return first
        return cls(*(_end_to_end([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @cached_property
    def n(self) -> float:
        """The number of units."""
        return float(self.count.sum())

    @property
    def width(self) -> int:
        """The number of columns, k."""
        return int(self.mean.shape[1])

    @cached_property
    def moments_only(self) -> bool:
        """Whether the shape of the values is unknown."""
        return bool(np.isnan(self.low).any())

    def taken(self, kept: NDArray[np.bool_] | slice) -> Cells:
        """The bins that are ``kept``."""
        return Cells(*(getattr(self, field.name)[kept] for field in fields(self)))

    def combine(self, weights: ArrayLike) -> Cells:
        """The cells of linear combinations of the columns, one for each row of ``weights``.

        Those are (m, k), or (B, m, k) where each bin has its own.
        Means and co-moments are exact. The extremes and higher moments of the first combination
        are exact when it is a multiple of the lead, and otherwise come from regression on it.
        """
        rows = np.array(weights, dtype=float, ndmin=3, copy=None).transpose(1, 2, 0)
        first, comoment = rows[:, 0], np.ascontiguousarray(self.comoment.T)
        basis = np.empty((*rows.shape[:2], len(self.count)))
        basis[:, 0], basis[:, 1:] = first, rows[:, 1:] + first[:, None] * self.slopes.T
        mean = np.einsum("ijb,jb->ib", basis, self.mean.T)
        mean[1:] += first[1:] * self.origin
        products, squares = _products(basis, comoment), comoment[0, 0]
        slope = np.divide(products[0, 0], squares, basis[0, 0].copy(), where=squares > 0)
        rest, squared = mean[0] - slope * self.mean[:, 0], slope * slope
        ends = slope * self.low + rest, slope * self.high + rest
        return Cells(
            count=self.count,
            zeros=self.zeros,
            origin=first[0] * self.origin,
            slopes=np.zeros((len(self.count), len(rows) - 1)),
            low=np.minimum(*ends),
            high=np.maximum(*ends),
            mean=mean.T,
            comoment=_products(products, basis).T,
            m3=squared * slope * self.m3,
            m4=squared * squared * self.m4,
        )

    def moments(self, origin: float = 0.0) -> tuple[Floats, Floats]:
        """The columns' means, the first measured from ``origin``, and their (k, k) co-moments."""
        means, comoments, origins = self._moments
        mean = means[0].copy()
        mean[0] += origins[0] - origin
        return mean, comoments[0]

    @cached_property
    def _moments(self) -> tuple[Floats, Floats, Floats]:
        return self.moments_of_runs(np.array([len(self.count)]))

    def moments_of_runs(self, lengths: Ints) -> tuple[Floats, Floats, Floats]:
        """For runs of so many bins: the means, the co-moments, and the first mean's origin."""
        starts = lengths.cumsum() - lengths
        total = partial(np.add.reduceat, indices=starts, axis=-1)
        centres, within, origins = self.mean.T.copy(), total(self.comoment.T), self.origin[starts]
        if self.slopes.any():
            # The first column, as a combination of each bin's lead and other columns.
            first = np.concatenate([np.ones((1, len(self.count))), self.slopes.T])
            products = np.einsum("ijb,jb->ib", self.comoment.T, first)
            within[0] = within[:, 0] = total(products)
            within[0, 0] = total(np.einsum("ib,ib->b", first, products))
            centres[0] = np.einsum("ib,ib->b", first, centres)
        centres[0] += self.origin - origins.repeat(lengths)
        means = total(self.count * centres) / total(self.count)
        centres -= means.repeat(lengths, axis=1)
        for row, weighted in zip(within, self.count * centres, strict=True):
            row += total(weighted * centres)
        within.flags.writeable = False
        return means.T, within.T, origins


def _products(left: Floats, right: Floats) -> Floats:
    """Each bin's (i, k) matrix times the transpose of its (j, k) one. The bins come last."""
    if len(left) <= _FEW_ROWS:
        return np.asarray(np.einsum("ikb,jkb->ijb", left, right))
    return np.moveaxis(np.moveaxis(left, 2, 0).copy() @ right.T.copy(), 0, 2)


def _end_to_end(parts: list[Floats]) -> Floats:
    """The parts joined, with each column in one run of memory, where NumPy is quickest on it."""
    joined = np.empty((sum(map(len, parts)), *parts[0].shape[1:]), order="F")
    return np.concatenate(parts, out=joined)
