"""The steps that the kernel's loops are made of, as NumPy takes them: a strip of rows at once.

`compiled` gives each of them a second form, for one row. Both forms add in row order, so they give
the same bits.
"""

from __future__ import annotations

from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats, Ints, run_starts

FULL = -1
STRIP = 2**14
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SPARE_BITS = 3
Numbers = NDArray[np.unsignedinteger[Any]]
# Slots, the shift that turns a hash into a slot, and the keys found so far.
HashTable = tuple[Numbers, np.uint64, NDArray[Any]]


def each(rows: int) -> Iterable[Any]:
    """What a loop indexes its rows by: here one slice, and once compiled, each number."""
    return (slice(rows),) if rows else ()


def choose(condition: Any, then: Any, otherwise: Any) -> Any:
    """``then if condition else otherwise``, for each row."""
    return np.where(condition, then, otherwise)


def how_many(condition: Any) -> int:
    """The number of rows for which the condition holds."""
    return int(np.count_nonzero(condition))


def bits(value: Any) -> Any:
    """A float's bits, as an integer."""
    return value.view(np.int64)


def add(sums: Floats, cell: Any, start: int, terms: tuple[Any, ...]) -> None:
    """Add the terms to a cell's sums, from place ``start`` on."""
    for place, term in enumerate(terms, start):
        np.add.at(sums[:, place], cell, term)


def add_products(
    sums: Floats, cell: Any, start: int, u: Floats, row: Any, weight: Any, columns: Sized
) -> None:
    """Add a row's deviations after the lead's, and then the products of `bins.pairs_of`."""
    k = len(columns)
    for i in range(1, k):
        weighted = weight * u[i, row]
        add(sums, cell, start + i - 1, (weighted,))
        for j in range(i + 1):
            add(sums, cell, start + k - 2 + i * (i + 1) // 2 + j, (weighted * u[j, row],))


def keep_least(sums: Floats, cell: Any, start: int, terms: tuple[Any, ...]) -> None:
    """As `add`, with the minimum in place of the sum."""
    for place, term in enumerate(terms, start):
        np.minimum.at(sums[:, place], cell, term)


def prefetch(values: Floats, row: Any, ahead: int) -> None:
    """Start loading a value from memory, which NumPy has no need to do."""


def find_cells(cells: Ints, table: HashTable, used: int) -> int:
    """Replace each key in ``cells`` by its position among the table's keys, and count those."""
    keys = table[2]
    distinct, found = _numbered(np.concatenate([keys[:used], cells]))
    places = np.full(len(distinct), used)
    places[found[:used]] = np.arange(used)
    (new,) = (places == used).nonzero()
    places[new] += np.arange(len(new))
    keys[places], cells[:] = distinct, places[found[used:]]
    return len(distinct)


def number_groups(
    words: NDArray[np.uint64], table: HashTable, some_rows: Ints, numbers: Numbers
) -> int:
    """Number the rows' labels, and find a row with each. Returns how many differ, or FULL."""
    keys, found = _numbered(words)
    # Whoever asked counts the labels of these rows, even when there are too many.
    found = np.minimum(found, len(some_rows) - 1)
    numbers[:], some_rows[found] = found, np.arange(len(found))
    return len(keys) if len(keys) <= len(some_rows) else FULL


def set_zeros_aside(
    columns: tuple[Floats, ...], numbers: Numbers, kept: Floats, kept_numbers: Numbers, zeros: Ints
) -> int:
    """Count each group's rows of zeros and copy the others. Returns how many were copied."""
    (rows,) = np.logical_or.reduce([column != 0 for column in columns]).nonzero()
    for source, copy in zip((*columns, numbers), (*kept, kept_numbers), strict=True):
        copy[: len(rows)] = source[rows]
    zeros += np.bincount(numbers, minlength=len(zeros))
    zeros -= np.bincount(kept_numbers[: len(rows)], minlength=len(zeros))
    return len(rows)


def count_rows(owners: Ints, sides: NDArray[Any], counts: Floats, totals: NDArray[Any]) -> None:
    """Add each row to its owner's total on its side. ``counts`` is empty if each is one."""
    places = owners * np.int64(totals.shape[1]) + sides
    np.add.at(totals.reshape(-1), places, counts if len(counts) else totals.dtype.type(1))


def _numbered(keys: NDArray[Any]) -> tuple[NDArray[Any], Ints]:
    """As ``np.unique(keys, return_inverse=True)``, which takes several times as long."""
    ordered = np.sort(keys)
    distinct = ordered[run_starts(ordered)]
    size = len(distinct).bit_length() + _SPARE_BITS
    places = np.zeros(1 << size, np.int64)
    places[_hashed(distinct, size)] = np.arange(len(distinct))
    found = places[_hashed(keys, size)]
    (clashes,) = (distinct[found] != keys).nonzero()
    found[clashes] = distinct.searchsorted(keys[clashes])
    return distinct, found


def _hashed(keys: NDArray[Any], size: int) -> Ints:
    return (keys.view(np.uint64) * GOLDEN >> 64 - size).view(np.int64)
