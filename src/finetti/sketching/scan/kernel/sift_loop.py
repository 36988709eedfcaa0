"""The loop that sifts values about a window. As in `loops`, NumPy and Numba run the same text."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.limits import LARGEST_VALUE
from finetti.sketching.scan.kernel.steps import add, choose, each, keep_least, prefetch
from finetti.stats.arrays import Floats

Sides = NDArray[np.uint8]
Whole = NDArray[np.integer[Any]]

# A value is below a window, at its floor, inside it, at its ceiling, or above. Or it is ignored.
SIDES, INSIDE = 5, 2
IGNORED = SIDES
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
    """Write each row's side of its group's window, and keep every side's count and extremes.

    ``rows`` are values, groups (empty if there is one) and counts (empty if each is one).
    ``scratch`` holds a strip's floors and ceilings (the first group's), lanes and cells. ``sums``
    has a row for each side of each group in each lane; lanes let neighbours' additions overlap.
    """
    (values, groups, counts), (floors, ceilings, lanes, cells) = rows, scratch
    zero = 0.0 if ignores_zeros else np.nan
    for start in range(0, len(values), len(cells)):
        stop = start + len(cells)
        strip, own = values[start:stop], groups[start:stop]
        _look_up(own, windows, floors, ceilings)
        _place(strip, own, floors, ceilings, zero, lanes, sides[start:stop], cells)
        _keep(strip, counts[start:stop], cells, sums)


def _look_up(groups: Whole, windows: Floats, floors: Floats, ceilings: Floats) -> None:
    for row in each(len(groups)):
        group = np.uint32(groups[row])
        floors[row], ceilings[row] = windows[0][group], windows[1][group]
        # This keeps the compiler from vector gathers, which take several times as long.
        prefetch(floors, row, 0)


def _place(
    values: Floats,
    groups: Whole,
    floors: Floats,
    ceilings: Floats,
    zero: float,
    lanes: Whole,
    sides: Sides,
    cells: Whole,
) -> None:
    for row in each(len(values)):
        value, floor, ceiling = values[row], floors[row], ceilings[row]
        side = 1 * (value >= floor) + (value > floor) * (1 + (value >= ceiling) + (value > ceiling))
        sides[row] = side = choose((abs(value) <= LARGEST_VALUE) & (value != zero), side, IGNORED)
        cells[row] = lanes[row] + (groups[row] if len(groups) else 0) * (SIDES + 1) + side


def _keep(values: Floats, counts: Floats, cells: Whole, sums: Floats) -> None:
    for row in each(len(values)):
        value, cell = values[row], cells[row]
        prefetch(values, row, _AHEAD)
        keep_least(sums, cell, LEAST, (value, -value))
        add(sums, cell, COUNT, (counts[row] if len(counts) else 1.0,))
