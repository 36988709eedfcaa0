"""The kernel as machine code: each of its steps for one row, and its loops compiled with them."""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Sized
from typing import Any, cast

import numpy as np
from numba import extending
from numpy.typing import NDArray

from finetti import limits
from finetti.sketching.scan import bins, power_sums
from finetti.sketching.scan.kernel import loops, owner_loop, sift_loop, steps, vectors
from finetti.sketching.scan.kernel.runner import Runner
from finetti.sketching.scan.kernel.steps import FULL, GOLDEN, HashTable, Numbers
from finetti.stats.arrays import Floats, Ints
from finetti.stats.jit import F, load_soon, machine_code, stands_for

STRIP = 512
# Scattered memory is asked for this many rows before it is needed.
_AHEAD = 32
# The products of more columns than this would make a vector that is slow to compile.
_COLUMNS_IN_A_VECTOR = 8
_SOURCES = limits, bins, steps, vectors, loops, sift_loop, owner_loop, power_sums
_SOURCES_CHECKSUM = zlib.crc32("".join(map(inspect.getsource, _SOURCES)).encode())


def _stands_for(step: Callable[..., Any]) -> Callable[[F], F]:
    """Have compiled code call the decorated function where its text calls ``step``."""
    return lambda function: stands_for(step, function, error_model="numpy")


def _helper(function: F) -> F:
    return _stands_for(function)(function)


def _loop(function: Callable[..., Any]) -> Callable[..., Any]:
    version = _SOURCES_CHECKSUM
    _helper(function)

    def entry(*arguments: Any) -> Any:
        # Numba's cache watches only this file and the closure, so the closure speaks for the rest.
        _ = version
        return function(*arguments)

    entry.__qualname__ = function.__name__
    return machine_code(entry, error_model="numpy")


# Unsigned rows spare every access the test for a negative index.
_stands_for(steps.each)(lambda rows: range(np.uint64(rows)))
_stands_for(steps.choose)(lambda condition, then, otherwise: then if condition else otherwise)
_stands_for(steps.how_many)(lambda condition: int(condition))
_stands_for(steps.bits)(lambda value: np.float64(value).view(np.int64))
_stands_for(steps.prefetch)(lambda values, row, ahead: load_soon(values, np.int64(row) + ahead))


# Vectors and `load_soon` each save over a tenth of a scan: see docs/method/sketch.md.
@_stands_for(steps.add)
def _add(sums: Floats, cell: int, start: int, terms: tuple[float, ...]) -> None:
    vectors.add_terms(sums, cell * sums.shape[1] + start, terms)


def _add_products(
    sums: Floats, cell: int, start: int, u: Floats, row: int, weight: float, columns: Sized
) -> None:
    vectors.add_products(sums, cell * sums.shape[1] + start, u, row, weight, columns)


cast(Any, extending).overload(steps.add_products, strict=False)(
    lambda *given: (
        _add_products if 1 < len(given[-1]) <= _COLUMNS_IN_A_VECTOR else steps.add_products
    )
)


@_stands_for(steps.keep_least)
def _keep_least(sums: Floats, cell: int, start: int, terms: tuple[float, ...]) -> None:
    for j in range(len(terms)):
        at = np.uint64(cell), np.uint64(start + j)
        sums[at] = min(sums[at], terms[j])


@_helper
def _slot(key: Any, table: HashTable) -> np.uint64:
    """The slot that holds one more than ``key``'s position, or the free one where it belongs."""
    slots, shift, keys = table
    slot = (np.uint64(key) * GOLDEN) >> shift
    while slots[slot] and keys[np.uint64(slots[slot] - 1)] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@_stands_for(steps.find_cells)
def _find_cells(cells: Ints, table: HashTable, used: int) -> int:
    slots, shift, keys = table
    for row in range(np.uint64(len(cells) if used > STRIP else 0)):
        load_soon(slots, np.int64((np.uint64(cells[row]) * GOLDEN) >> shift))
    for row in range(np.uint64(len(cells))):
        key = cells[row]
        slot = _slot(key, table)
        cell = int(slots[slot]) - 1
        if cell < 0:
            cell, used = used, used + 1
            keys[cell], slots[slot] = key, used
        cells[row] = cell
    return used


@_helper
def _scrambled(word: np.uint64) -> np.uint64:
    word *= GOLDEN
    return word ^ (word >> np.uint64(32))


@_helper
def _number_rows(
    words: NDArray[np.uint64], width: int, table: HashTable, some_rows: Ints, numbers: Numbers
) -> int:
    (slots, _, keys), used = table, 0
    for row in range(len(numbers)):
        load_soon(words, (row + STRIP) * width)
        key = words[row] if width == 1 else _scrambled(words[2 * row]) + words[2 * row + 1]
        slot = _slot(key, table)
        if not slots[slot]:
            if used == len(keys):
                return FULL
            keys[used], slots[slot], some_rows[used] = key, used + 1, row
            used += 1
        numbers[row] = slots[slot] - 1
    return used


def _number_groups(
    words: NDArray[np.uint64], table: HashTable, some_rows: Ints, numbers: Numbers
) -> int:
    """As the step of this name, but a row's label may also be two words."""
    # A constant width halves the time.
    if len(words) == len(numbers):
        return _number_rows(words, 1, table, some_rows, numbers)
    return _number_rows(words, 2, table, some_rows, numbers)


def _set_zeros_aside(
    columns: tuple[Floats, ...], numbers: Numbers, kept: Floats, kept_numbers: Numbers, zeros: Ints
) -> int:
    """As the step of this name."""
    rows = np.uint64(0)
    for row in range(len(numbers)):
        # Every row is copied and the next overwrites a zero, since a branch would be mispredicted.
        is_zero = True
        for j in range(len(columns)):
            load_soon(columns[j], row + STRIP)
            kept[j, rows] = value = columns[j][row]
            is_zero &= value == 0
        kept_numbers[rows] = numbers[row]
        zeros[numbers[row]] += is_zero
        rows += np.uint64(not is_zero)
    return int(rows)


def _count_rows(owners: Ints, sides: NDArray[Any], counts: Floats, totals: NDArray[Any]) -> None:
    """As the step of this name."""
    for row in range(len(owners)):
        load_soon(totals, np.int64(owners[min(row + _AHEAD, len(owners) - 1)]) * totals.shape[1])
        if len(counts):
            totals[np.uint64(owners[row]), sides[row]] += counts[row]
        else:
            totals[np.uint64(owners[row]), sides[row]] += 1


_helper(bins.cell_key)
for _function in power_sums.start_of, power_sums.step_of, power_sums.add_start, power_sums.add_step:
    _helper(_function)
for _module in loops, sift_loop:
    for _name, _function in inspect.getmembers(_module, inspect.isfunction):
        if _name.startswith("_"):
            _helper(_function)
RUNNER = Runner(
    number_groups=_loop(_number_groups),
    set_zeros_aside=_loop(_set_zeros_aside),
    find_cells=_loop(_find_cells),
    sift=_loop(sift_loop.sift),
    count_rows=_loop(_count_rows),
    add_excesses=_loop(owner_loop.add_excesses),
    add_rows=_loop(loops.add_rows),
    strip=STRIP,
    is_compiled=True,
)
