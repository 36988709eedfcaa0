"""A column's chunks as one NumPy array.

Polars streams a table in memory as short slices, which need not be copied to be joined again.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray


class _Neighbours:
    """Shows NumPy arrays that follow each other in memory as one, and keeps them all alive."""

    def __init__(self, pieces: Sequence[NDArray[Any]]) -> None:
        self._pieces, first = pieces, pieces[0].__array_interface__
        whole = {"shape": (sum(map(len, pieces)),), "data": (first["data"][0], True)}
        self.__array_interface__ = first | whole


def joined(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Flat arrays of one type, each in one piece, end to end.

    >>> whole = np.arange(5)
    >>> np.shares_memory(joined([whole[:2], whole[2:]]), whole), joined([whole[3:], whole[:1]])
    (True, array([3, 4, 0]))
    """
    if all(a.ctypes.data + a.nbytes == b.ctypes.data for a, b in pairwise(pieces)):
        return np.asarray(_Neighbours(pieces))
    return np.concatenate(pieces)


def array_of(column: pl.Series, blank: float | None = None) -> NDArray[Any]:
    """A column of numbers, with ``blank`` or else NaN for null. It may not be written to."""
    # Even a step that changes nothing would queue for Polars' threads, which are busy reading.
    if blank is not None and column.has_nulls():
        column = column.fill_null(blank)
    if column.n_chunks() == 1 or column.has_nulls():
        return read_only(column.to_numpy())
    return read_only(joined([chunk.to_numpy() for chunk in column.get_chunks()]))


def whole_numbers(column: pl.Series) -> NDArray[np.int64]:
    """Integers or timestamps as 64 signed bits, into which larger unsigned ones wrap."""
    numbers = column.to_physical()
    is_ready = numbers.dtype == pl.Int64
    return array_of(numbers if is_ready else numbers.cast(pl.Int64, wrap_numerical=True))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba would compile a loop again for an array that can be written to."""
    array.flags.writeable = False
    return array
