"""The kernel's loops. NumPy runs them as they stand, and Numba compiles the same text.

Compiled, rows go through in strips that stay in the fastest cache, one simple loop for each step.
That is several times faster than one loop that takes each row through every step.
"""

from __future__ import annotations

import numpy as np

from finetti.limits import LARGEST_VALUE, SMALLEST_SPREAD
from finetti.sketching.scan.bins import (
    BAD_COUNT,
    BINS_PER_SIZE,
    COUNT,
    EDGE,
    FIXED,
    HIGH,
    LARGEST_COUNT,
    LEFT_OUT,
    LOW,
    NO_UNITS,
    S1,
    cell_key,
)
from finetti.sketching.scan.kernel.steps import (
    FULL,
    HashTable,
    Numbers,
    add,
    add_products,
    bits,
    choose,
    each,
    find_cells,
    how_many,
    keep_least,
    prefetch,
)
from finetti.stats.arrays import Floats, Ints

# One bin often takes most of a strip: the centre's, or any in sorted rows. It gets several cells,
# so that their additions can overlap.
LANES = 8
# These leave a float's exponent, or that over BINS_PER_SIZE.
_LEAD_SHIFT, _SIZE_SHIFT = 52, 51 + BINS_PER_SIZE.bit_length()


def add_rows(
    columns: tuple[Floats, ...],
    counts: Floats,
    numbers: Numbers,
    fits: Floats,
    bounds: tuple[float, float],
    flags: tuple[bool, bool, bool, bool],
    scratch: tuple[Floats, Floats, Floats, Floats, Ints, Ints, Ints],
    table: HashTable,
    sums: Floats,
) -> int:
    """Add each row to its cell's sums. Returns the number of cells, or FULL.

    ``counts`` is empty if each row is one unit. ``flags`` say whether cells have sizes, a missing
    value is zero, neighbours tend to share a bin, and any fit is not zero. If none is, the first
    two of ``scratch`` are one array. It holds a strip's values, deviations, fits, weights (all
    ones), lanes, sizes (all zeros) and cells. ``fits`` has a column for each group, or no rows if
    all groups share the fit that the strip already holds.
    """
    has_sizes, missing_is_zero, in_runs, has_fits = flags
    x, u, own, weights, lanes, sizes, strip = scratch
    k, used = len(columns), 0
    for start in range(0, len(numbers), len(strip)):
        stop = start + len(strip)
        groups = numbers[start:stop]
        cells = strip[: len(groups)]
        if used + len(cells) > len(sums):
            return FULL
        flaws = 0
        for j in range(k):
            flaws += _clean(columns[j][start:stop], x[j])
        for j in range(len(fits)):
            _look_up(fits[j], groups, own[j])
        if has_fits:
            _centre(x, u, own, len(cells), k)
        _fill_bins(u[0], _LEAD_SHIFT, cells)
        if has_sizes:
            _fill_bins(u[1], _SIZE_SHIFT, sizes[: len(cells)])
        _fill_sides(x[0], bounds[0], bounds[1], sizes[: len(cells)])
        for j in range(k if flaws else 0):
            _leave_out(columns[j][start:stop], missing_is_zero, cells)
        _check_counts(counts[start:stop], weights, cells)
        _fill_keys(cells, groups, sizes, lanes, in_runs)
        known, used = used, find_cells(cells, table, used)
        _empty(sums[known:used])
        _add_terms(sums, cells, u, x[0], weights, columns, stop)
        for j in range(k if flaws else 0):
            _add_flaws(sums, cells, columns[j][start:stop], FIXED + j, FIXED + k + j)
    for cell in each(used):
        sums[cell, HIGH] = -sums[cell, HIGH]
    return used


def _clean(values: Floats, x: Floats) -> int:
    """Copy a column with zero for each unusable value. Returns how many there were."""
    flaws = len(values)
    for row in each(len(values)):
        size = abs(values[row])
        is_finite = size <= LARGEST_VALUE
        x[row] = choose((size >= SMALLEST_SPREAD) & is_finite, values[row], 0.0)
        flaws -= how_many(is_finite)
    return flaws


def _look_up(values: Floats, groups: Numbers, found: Floats) -> None:
    """This is a loop of its own, since no loop that looks things up is vectorised."""
    for row in each(len(groups)):
        found[row] = values[groups[row]]


def _centre(x: Floats, u: Floats, fits: Floats, rows: int, k: int) -> None:
    """Fill ``u`` with the lead and the other columns' deviations."""
    for j in range(k):
        _subtract(x[j], fits[j], u[j][:rows])
    for j in range(1, k):
        lead, slope, other = u[0], fits[k + j - 1], x[j]
        for row in each(rows):
            lead[row] -= slope[row] * other[row]


def _subtract(source: Floats, centres: Floats, result: Floats) -> None:
    for row in each(len(result)):
        value = source[row] - centres[row]
        result[row] = choose(abs(value) >= SMALLEST_SPREAD, value, 0.0)


def _fill_bins(values: Floats, shift: int, found: Ints) -> None:
    for row in each(len(found)):
        value = values[row]
        square = value * value
        exponent = bits(square * square * EDGE) >> shift
        found[row] = choose(value < 0, -exponent, exponent)


def _fill_sides(values: Floats, floor: float, cap: float, found: Ints) -> None:
    for row in each(len(found) if cap < np.inf else 0):
        found[row] = choose(values[row] > cap, 1, choose(values[row] < floor, -1, 0))


def _leave_out(values: Floats, missing_is_zero: bool, lead_bins: Ints) -> None:
    for row in each(len(values)):
        is_kept = (abs(values[row]) <= LARGEST_VALUE) | (missing_is_zero & np.isnan(values[row]))
        lead_bins[row] = choose(is_kept, lead_bins[row], LEFT_OUT)


def _check_counts(counts: Floats, weights: Floats, lead_bins: Ints) -> None:
    for row in each(len(counts)):
        count, lead_bin = counts[row], lead_bins[row]
        is_whole = (count >= 0) & (count <= LARGEST_COUNT) & (count == np.floor(count))
        lead_bin = choose((count == 0) & (lead_bin != LEFT_OUT), NO_UNITS, lead_bin)
        weights[row] = choose(is_whole, count, 0.0)
        lead_bins[row] = choose(is_whole, lead_bin, BAD_COUNT)


def _fill_keys(cells: Ints, groups: Numbers, sizes: Ints, lanes: Ints, in_runs: bool) -> None:
    """Replace each lead's bin in ``cells`` by its cell's key, with its lane in the last bits."""
    for row in each(len(cells)):
        lane = lanes[row] if in_runs else choose(cells[row] == 0, lanes[row], 0)
        cells[row] = cell_key(np.int64(groups[row]), cells[row], sizes[row]) * LANES + lane


def _empty(sums: Floats) -> None:
    for cell in each(len(sums)):
        for place in each(sums.shape[1]):
            sums[cell, place] = 0.0
        sums[cell, LOW] = sums[cell, HIGH] = np.inf


def _add_terms(
    sums: Floats,
    cells: Ints,
    u: Floats,
    values: Floats,
    weights: Floats,
    columns: tuple[Floats, ...],
    coming: int,
) -> None:
    """Update the sums in their order, but for the counts of flaws. HIGH is kept negated."""
    for row in each(len(cells)):
        cell, lead, weight = cells[row], u[0, row], weights[row]
        keep_least(sums, cell, LOW, (lead, -lead))
        for j in range(len(columns)):
            prefetch(columns[j], row, coming)
        s1 = weight * lead
        s2 = s1 * lead
        s3 = s2 * lead
        add(sums, cell, S1, (s1, s2, s3, s3 * lead))
        add(sums, cell, COUNT, (weight, choose(values[row] == 0, weight, 0.0), 1.0))
        add_products(sums, cell, FIXED + 2 * len(columns), u, row, weight, columns)


def _add_flaws(sums: Floats, cells: Ints, values: Floats, missing: int, infinite: int) -> None:
    for row in each(len(values)):
        add(sums, cells[row], missing, (choose(np.isnan(values[row]), 1.0, 0.0),))
        add(sums, cells[row], infinite, (choose(abs(values[row]) > LARGEST_VALUE, 1.0, 0.0),))
