"""The loop that sifts values about a window. As in `loops`, NumPy and Numba run the same text."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.limits import LARGEST_VALUE
from finetti.sketching.scan.kernel.steps import add, choose, each, how_many, keep_least, prefetch
from finetti.stats.arrays import Floats

Sides = NDArray[np.uint8]
Whole = NDArray[np.integer[Any]]

# Where a value lies about its window, unless it is ignored.
BELOW, FLOOR, INSIDE, CEILING, ABOVE, IGNORED = range(6)
SIDES = IGNORED
# What is kept of the values on a side. The greatest is kept negated.
LEAST, GREATEST, COUNT = range(3)
_AHEAD = 512


def sift(
    rows: tuple[Floats, Whole, Floats],
    windows: Floats,
    ignores_zeros: bool,
    scratch: tuple[Floats, Floats, Whole, Whole],
    sums: Floats,
    sides: Sides,
) -> None:
    """Write each row's side of its group's window, and keep the sides' counts and outer extremes.

    ``rows`` are values, groups (empty if there is one) and counts (empty if each is one).
    ``scratch`` holds a strip's floors and ceilings (the first group's), lanes and cells. ``sums``
    has a row for each side of each group in each lane; lanes let neighbours' additions overlap.
    """
    (values, groups, counts), (floors, ceilings, lanes, cells) = rows, scratch
    zero = 0.0 if ignores_zeros else np.nan
    for start in range(0, len(values), len(cells)):
        stop = start + len(cells)
        strip, own, placed = values[start:stop], groups[start:stop], sides[start:stop]
        _look_up(own, windows, floors, ceilings)
        _place(strip, floors, ceilings, zero, placed)
        if len(groups) or len(counts) or _has_new_extremes(strip, placed, sums):
            _keep(strip, own, counts[start:stop], placed, lanes, cells, sums)
        else:
            _count(placed, sums)


def _look_up(groups: Whole, windows: Floats, floors: Floats, ceilings: Floats) -> None:
    for row in each(len(groups)):
        group = np.uint32(groups[row])
        floors[row], ceilings[row] = windows[0][group], windows[1][group]
        # This keeps the compiler from vector gathers, which take several times as long.
        prefetch(floors, row, 0)


def _place(values: Floats, floors: Floats, ceilings: Floats, zero: float, sides: Sides) -> None:
    for row in each(len(values)):
        value, floor, ceiling = values[row], floors[row], ceilings[row]
        side = 1 * (value >= floor) + (value > floor) * (1 + (value >= ceiling) + (value > ceiling))
        sides[row] = choose((abs(value) <= LARGEST_VALUE) & (value != zero), side, IGNORED)


def _keep(
    values: Floats,
    groups: Whole,
    counts: Floats,
    sides: Sides,
    lanes: Whole,
    cells: Whole,
    sums: Floats,
) -> None:
    for row in each(len(values)):
        cells[row] = lanes[row] + (groups[row] if len(groups) else 0) * (SIDES + 1) + sides[row]
    for row in each(len(values)):
        value, cell = values[row], cells[row]
        prefetch(values, row, _AHEAD)
        keep_least(sums, cell, LEAST, (value, -value))
        add(sums, cell, COUNT, (counts[row] if len(counts) else 1.0,))


def _has_new_extremes(values: Floats, sides: Sides, sums: Floats) -> bool:
    """Most strips of one group have none, and then need only loops that vectorise."""
    least, below = sums[BELOW, LEAST], -sums[BELOW, GREATEST]
    above, greatest = sums[ABOVE, LEAST], -sums[ABOVE, GREATEST]
    new = 0
    for row in each(len(values)):
        value, side = values[row], sides[row]
        new += how_many((side == BELOW) & ((value < least) | (value > below)))
        new += how_many((side == ABOVE) & ((value < above) | (value > greatest)))
    return new > 0


def _count(sides: Sides, sums: Floats) -> None:
    for side in range(SIDES):
        count = np.uint16(0)  # More of these fit in a vector, and a strip is shorter.
        for row in each(len(sides)):
            count = np.uint16(count + how_many(sides[row] == np.uint8(side)))
        sums[side, COUNT] += count
