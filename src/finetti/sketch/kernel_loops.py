"""The kernel's compiled loops.

Rows go through in strips that stay in the fastest cache, one simple loop for each step. That is
several times faster than one loop that takes each row through every step.

Numba's cache notices changes to this file alone: touch it after changing a constant it imports.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import extending, njit, types
from numpy.typing import NDArray

from finetti.limits import LARGEST_VALUE, SMALLEST_SPREAD
from finetti.sketch.bins import (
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
from finetti.stats.arrays import Floats, Ints

FULL = -1
STRIP = 512
# One bin often takes most of a strip: the centre's, or any in sorted rows. It gets several cells,
# so that their additions can overlap.
LANES = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

Numbers = NDArray[np.unsignedinteger[Any]]
# Slots, the shift that turns a hash into a slot, and the keys found so far.
HashTable = tuple[Numbers, np.uint64, NDArray[Any]]
F = TypeVar("F", bound=Callable[..., Any])

# Numba's own annotations lack these options, and misdescribe an intrinsic's arguments.
_jit: Any = njit
_intrinsic: Callable[[Any], Callable[..., None]] = extending.intrinsic
# The loops allocate nothing, so they do without Numba's reference counts.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _loop(function: F) -> F:
    compiled: F = _jit(function, cache=True, nogil=True, **_OPTIONS)
    return compiled


def _helper(function: F) -> F:
    compiled: F = _jit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)
    return compiled


_cell_key = _helper(cell_key)


def _lanewise(combine: Callable[..., Any]) -> Callable[..., None]:
    """A function of (array, start, terms) that combines terms into the array as one vector.

    Numba would store each number on its own, and stores are what the kernel waits for.
    """

    def typed(_: Any, array: Any, start: Any, terms: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            vector = ir.Constant(ir.VectorType(ir.DoubleType(), len(terms)), None)
            for lane in range(len(terms)):
                term = builder.extract_value(arguments[2], lane)
                vector = builder.insert_element(vector, term, ir.IntType(32)(lane))
            data = context.make_array(array)(context, builder, arguments[0]).data
            place = builder.bitcast(builder.gep(data, [arguments[1]]), vector.type.as_pointer())
            builder.store(combine(builder, builder.load(place, align=8), vector), place, align=8)

        return types.void(array, types.intp, terms), emit

    return _intrinsic(typed)


_add = _lanewise(lambda builder, a, b: builder.fadd(a, b))
_keep_least = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))


@_intrinsic
def _prefetch(_: Any, array: Any, place: Any) -> Any:
    """Start loading a value from memory. It is harmless past the array's end."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        word, address = ir.IntType(32), builder.gep(data, [arguments[1]])
        signature = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
        builder.call(prefetch, [address, word(0), word(3), word(1)])

    return types.void(array, types.intp), emit


@_helper
def _place(key: Any, slots: Numbers, keys: NDArray[Any], shift: np.uint64) -> np.uint64:
    """The slot that holds ``key``'s position in ``keys``, or the free one where it belongs."""
    slot = (np.uint64(key) * _GOLDEN) >> shift
    while slots[slot] and keys[np.uint64(slots[slot] - 1)] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@_helper
def _scrambled(word: np.uint64) -> np.uint64:
    word *= _GOLDEN
    return word ^ (word >> np.uint64(32))


@_helper
def _signed_bin(value: float, together: int) -> np.int64:
    square = value * value
    exponent = (np.float64(square * square * EDGE).view(np.int64) >> 52) // together
    return -exponent if value < 0 else exponent


@_helper
def _number_groups(
    words: NDArray[np.uint64], width: int, table: HashTable, first_rows: Ints, numbers: Numbers
) -> int:
    (slots, shift, keys), used = table, 0
    for row in range(len(numbers)):
        _prefetch(words, (row + STRIP) * width)
        key = words[row] if width == 1 else _scrambled(words[2 * row]) + words[2 * row + 1]
        slot = _place(key, slots, keys, shift)
        if not slots[slot]:
            if used == len(keys):
                return FULL
            keys[used], first_rows[used] = key, row
            used += 1
            slots[slot] = used
        numbers[row] = slots[slot] - 1
    return used


@_loop
def number_groups(
    words: NDArray[np.uint64], table: HashTable, first_rows: Ints, numbers: Numbers
) -> int:
    """Number rows of one or two words by first appearance. Returns how many differ, or FULL."""
    # A constant width halves the time.
    if len(words) == len(numbers):
        return _number_groups(words, 1, table, first_rows, numbers)
    return _number_groups(words, 2, table, first_rows, numbers)


@_loop
def set_zeros_aside(
    columns: tuple[Floats, ...], numbers: Numbers, kept: Floats, kept_numbers: Numbers, zeros: Ints
) -> int:
    """Count each group's rows of zeros and copy the others. Returns how many were copied."""
    rows = np.uint64(0)
    for row in range(len(numbers)):
        # Every row is copied and the next overwrites a zero, since a branch would be mispredicted.
        is_zero = True
        for j in range(len(columns)):
            _prefetch(columns[j], row + STRIP)
            kept[j, rows] = value = columns[j][row]
            is_zero &= value == 0
        kept_numbers[rows] = numbers[row]
        zeros[numbers[row]] += is_zero
        rows += np.uint64(not is_zero)
    return int(rows)


@_helper
def _clean(values: Floats, x: Floats) -> int:
    """Copy a column with zero for each unusable value. Returns how many there were."""
    flaws = 0
    for row in range(len(values)):
        size = abs(values[row])
        x[row] = values[row] if (size >= SMALLEST_SPREAD) & (size <= LARGEST_VALUE) else 0.0
        flaws += not size <= LARGEST_VALUE
    return flaws


@_helper
def _subtract(source: Floats, numbers: Numbers, centres: Floats, result: Floats) -> None:
    for row in range(len(numbers)):
        value = source[row] - centres[numbers[row]]
        result[row] = value if abs(value) >= SMALLEST_SPREAD else 0.0


@_helper
def _centre(x: Floats, u: Floats, numbers: Numbers, fits: Floats, k: int) -> None:
    """Fill ``u`` with the lead and the other columns' deviations."""
    for j in range(k):
        _subtract(x[j], numbers, fits[j], u[j])
    for j in range(1, k):
        for row in range(len(numbers)):
            u[0, row] -= fits[k + j - 1, numbers[row]] * x[j, row]


@_helper
def _leave_out(values: Floats, missing_is_zero: bool, lead_bins: Ints) -> None:
    for row in range(len(values)):
        value = values[row]
        if not (abs(value) <= LARGEST_VALUE or (missing_is_zero and value != value)):
            lead_bins[row] = LEFT_OUT


@_helper
def _check_counts(counts: Floats, weights: Floats, lead_bins: Ints) -> None:
    for row in range(len(counts)):
        weights[row] = count = counts[row]
        if not 0 <= count <= LARGEST_COUNT or count != np.floor(count):
            weights[row], lead_bins[row] = 0.0, BAD_COUNT
        elif count == 0 and lead_bins[row] != LEFT_OUT:
            lead_bins[row] = NO_UNITS


@_helper
def _find_cells(
    cells: Ints, slots: Numbers, shift: np.uint64, keys: NDArray[Any], used: int
) -> int:
    """Replace each key in ``cells`` by its position in ``keys``. Returns the new ``used``."""
    for row in range(len(cells)):
        slot = _place(cells[row], slots, keys, shift)
        if not slots[slot]:
            keys[used] = cells[row]
            used += 1
            slots[slot] = used
        cells[row] = slots[slot] - 1
    return used


@_helper
def _add_leads(
    sums: Floats, cells: Ints, leads: Floats, values: Floats, weights: Floats, coming: Floats
) -> None:
    """Update the sums from LOW to ROWS, in their order. HIGH is kept negated."""
    for row in range(len(cells)):
        cell, lead, weight = sums[np.uint64(cells[row])], leads[row], weights[row]
        _keep_least(cell, LOW, (lead, -lead))
        _prefetch(coming, row)
        s1 = weight * lead
        s2 = s1 * lead
        s3 = s2 * lead
        _add(cell, S1, (s1, s2, s3, s3 * lead))
        _add(cell, COUNT, (weight, weight if values[row] == 0 else 0.0, 1.0, 0.0))


@_helper
def _add_others(sums: Floats, cells: Ints, u: Floats, weights: Floats, k: int) -> None:
    for row in range(len(cells)):
        cell, place = sums[np.uint64(cells[row])], FIXED + 3 * k - 1
        for i in range(1, k):
            weighted = weights[row] * u[i, row]
            cell[FIXED + 2 * k + i - 1] += weighted
            for j in range(i + 1):
                cell[place] += weighted * u[j, row]
                place += 1


@_helper
def _add_flaws(sums: Floats, cells: Ints, values: Floats, missing: int, infinite: int) -> None:
    for row in range(len(values)):
        if not abs(values[row]) <= LARGEST_VALUE:
            sums[cells[row], missing if values[row] != values[row] else infinite] += 1.0


@_helper
def _fill_keys(cells: Ints, groups: Numbers, seconds: Floats, has_sizes: bool) -> None:
    """Replace each lead's bin in ``cells`` by its cell's key, with its lane in the last bits."""
    busiest = cells[0] if cells[0] == cells[len(cells) // 2] == cells[-1] else 0
    for row in range(len(cells)):
        size = _signed_bin(seconds[row], BINS_PER_SIZE) if has_sizes else 0
        lane = row & (LANES - 1) if cells[row] == busiest else 0
        cells[row] = _cell_key(np.int64(groups[row]), cells[row], size) * LANES + lane


@_helper
def _empty(sums: Floats) -> None:
    for cell in range(len(sums)):
        for place in range(sums.shape[1]):
            sums[cell, place] = 0.0
        sums[cell, LOW] = sums[cell, HIGH] = np.inf


@_loop
def add_rows(
    columns: tuple[Floats, ...],
    counts: Floats,
    numbers: Numbers,
    fits: Floats,
    has_sizes: bool,
    missing_is_zero: bool,
    scratch: tuple[Floats, Floats, Floats, Ints],
    table: HashTable,
    sums: Floats,
) -> int:
    """Add each row to its cell's sums. Returns the number of cells, or FULL.

    ``counts`` is empty if each row is one unit, and ``fits`` has a column for each group.
    ``scratch`` is room for a strip's values, deviations, weights (all ones) and cells. If the fits
    are all zero, ``fits`` may be empty and the first two of those the same array.
    """
    (x, u, weights, strip), (slots, shift, keys) = scratch, table
    k, used = len(columns), 0
    for start in range(0, len(numbers), STRIP):
        stop = start + STRIP
        groups = numbers[start:stop]
        cells = strip[: len(groups)]
        if used + len(cells) > len(keys):
            return FULL
        flaws = 0
        for j in range(k):
            flaws += _clean(columns[j][start:stop], x[j])
        if fits.size:
            _centre(x, u, groups, fits, k)
        for row in range(len(cells)):
            cells[row] = _signed_bin(u[0, row], 1)
        for j in range(k if flaws else 0):
            _leave_out(columns[j][start:stop], missing_is_zero, cells)
        _check_counts(counts[start:stop], weights, cells)
        _fill_keys(cells, groups, u[int(k > 1)], has_sizes)
        known, used = used, _find_cells(cells, slots, shift, keys, used)
        _empty(sums[known:used])
        _add_leads(sums, cells, u[0], x[0], weights, columns[0][stop:])
        _add_others(sums, cells, u, weights, k)
        for j in range(k if flaws else 0):
            _add_flaws(sums, cells, columns[j][start:stop], FIXED + j, FIXED + k + j)
    for cell in range(used):
        sums[cell, HIGH] = -sums[cell, HIGH]
    return used
