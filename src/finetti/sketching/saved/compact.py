"""Fewer bins with the same moments, so that merging many shards does not grow a sketch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from finetti.sketching.cells import Cells
from finetti.sketching.scan.bins import BINS_PER_DOUBLING, EDGE
from finetti.stats.arrays import Floats, Ints

# About what one scan of heavy-tailed values gives, for one column and for a ratio.
_BINS_LEFT_ALONE = {False: 500, True: 2_000}


def compacted(cells: Cells, *, is_ratio: bool) -> Cells:
    """Join the bins whose means are near, once there are many.

    Counts, means and co-moments stay exact, as do one column's extremes and higher moments.
    """
    if len(cells.count) <= _BINS_LEFT_ALONE[is_ratio]:
        return cells
    cells = _on_one_lead(cells)
    keys = [_bin(cells.mean[:, 0], 2 * BINS_PER_DOUBLING)]
    if is_ratio:
        keys.append(_bin(cells.mean[:, 1], 1))
    return _joined(cells, np.unique(np.array(keys).T, axis=0, return_inverse=True)[1].ravel())


def coarsened(values: Floats, counts: Floats) -> Cells:
    """A few dozen bins for weighted values, which grow wider away from their mean."""
    gaps = values - np.average(values, weights=counts)
    scale = np.sqrt(np.average(gaps**2, weights=counts)) or 1.0
    keys = np.floor(BINS_PER_DOUBLING * np.arcsinh(gaps / scale))[counts > 0]
    return _joined(Cells.of_values(values, counts), np.unique(keys, return_inverse=True)[1])


def _on_one_lead(cells: Cells) -> Cells:
    """Measure every bin as most units already are, which keeps the grid still between merges."""
    fits = np.column_stack([cells.origin, cells.slopes])
    distinct, place = np.unique(fits, axis=0, return_inverse=True)
    origin, *slopes = distinct[np.bincount(place.ravel(), cells.count).argmax()]
    weights = np.eye(cells.width)
    weights[0, 1:] -= slopes
    cells = cells.combine(weights)
    shift = cells.origin - origin
    return replace(
        cells,
        origin=np.full_like(shift, origin),
        slopes=cells.slopes + slopes,
        low=cells.low + shift,
        high=cells.high + shift,
        mean=cells.mean + shift[:, None] * np.eye(cells.width)[0],
    )


def _bin(values: Floats, per_doubling: int) -> Floats:
    size = np.log2(np.maximum(np.abs(values), np.finfo(float).tiny) * EDGE) + 1024
    signed: Floats = np.sign(values) * np.floor(size * per_doubling)
    return signed


def _joined(cells: Cells, place: Ints) -> Cells:
    first = np.unique(place, return_index=True)[1]

    def fold(join: np.ufunc, values: Floats, start: float = 0.0) -> Floats:
        joined = np.full((len(first), *values.shape[1:]), start)
        join.at(joined, place, values)
        return joined

    n, count = cells.count, fold(np.add, cells.count)
    # Measuring from one member keeps a bin of ties exactly tied.
    offsets = cells.mean - cells.mean[first][place]
    moved = fold(np.add, n[:, None] * offsets) / count[:, None]
    gaps = offsets - moved[place]
    d, m2 = gaps[:, 0], cells.comoment[:, 0, 0]
    return Cells(
        count=count,
        zeros=fold(np.add, cells.zeros),
        origin=cells.origin[first],
        slopes=cells.slopes[first],
        low=fold(np.minimum, cells.low, np.inf),
        high=fold(np.maximum, cells.high, -np.inf),
        mean=cells.mean[first] + moved,
        comoment=fold(np.add, cells.comoment + np.einsum("b,bi,bj->bij", n, gaps, gaps)),
        m3=fold(np.add, cells.m3 + d * (3 * m2 + n * d**2)),
        m4=fold(np.add, cells.m4 + d * (4 * cells.m3 + d * (6 * m2 + n * d**2))),
    )
