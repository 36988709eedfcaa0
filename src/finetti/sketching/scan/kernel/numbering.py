"""Small numbers for a batch's labels, and for any integers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti import limits
from finetti.data.pieces import array_of, joined, read_only
from finetti.sketching.scan.bins import Labels, Roles
from finetti.sketching.scan.kernel.runner import Runner
from finetti.sketching.scan.kernel.steps import FULL, HashTable, Numbers
from finetti.sketching.scan.tally import check_groups, labels_of
from finetti.stats.arrays import Ints

_FEW_GROUPS = 1024
_SHORT_NUMBERS = 2**16
_KEYS_AT_ONCE = 2**15


class Numbering:
    """Numbers integers from 0 with no gaps, and gives one that comes again the same number."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._used = runner, 0
        self._table = hash_table(0, np.int64, runner)

    def of(self, keys: NDArray[Any]) -> Ints:
        """Each key's number."""
        numbers = keys.astype(np.int64)
        step = _KEYS_AT_ONCE if self._runner.is_compiled else max(len(keys), 1)
        for start in range(0, len(keys), step):
            if self._used + step > len(known := self._table[2]):
                self._table = hash_table(2 * (self._used + step), np.int64, self._runner)
                self._table[2][: self._used] = known[: self._used]
                # Compiled, this fills the slots again. Either way, known keys keep their places.
                again = 0 if self._runner.is_compiled else self._used
                self._runner.find_cells(known[: self._used], self._table, again)
            part = numbers[start : start + step]
            self._used = self._runner.find_cells(part, self._table, self._used)
        return numbers


def number_groups(
    batch: pl.DataFrame, roles: Roles, runner: Runner
) -> tuple[list[Labels], Numbers]:
    """The batch's groups, and each row's position among them."""
    if not roles.labels:
        return [(None,)], np.zeros(batch.height, np.uint16)
    labels = [batch.get_column(name) for name in roles.labels]
    for words, room in _identities(labels, runner):
        numbers: Numbers = np.empty(batch.height, "u2" if room <= _SHORT_NUMBERS else "u4")
        some_rows, table = np.empty(room, np.int64), hash_table(room, np.uint64, runner)
        used = runner.number_groups(read_only(words), table, some_rows, numbers)
        groups = labels_of(batch, roles.naming, some_rows if used == FULL else some_rows[:used])
        check_groups(groups, roles)
        if used != FULL and (len(words) == batch.height or len(set(groups)) == used):
            break
    return groups, numbers


def _identities(
    labels: Sequence[pl.Series], runner: Runner
) -> Iterator[tuple[NDArray[np.uint64], int]]:
    """Ways to tell rows' labels apart by 64-bit words, quickest first, and the groups to allow for.

    A string's two-word view holds all of a short one. For a long one it holds an address, which
    will do only if equal labels share it. Hashes always do: two of 2,000 labels share a hash with
    a chance of 1e-13, and two of a million with a chance of 3e-8.
    """
    column, rows = labels[0], len(labels[0])
    is_plain = len(labels) == 1 and rows > 0 and not column.has_nulls()
    # Views come through PyArrow, which is slow to import.
    if runner.is_compiled and is_plain and column.dtype == pl.String:
        yield from ((views, _FEW_GROUPS) for views in _views(column))
    if len(labels) <= 2 and all(each.dtype == pl.Int32 and not each.has_nulls() for each in labels):
        column = _side_by_side(labels)
    elif len(labels) > 1:
        column = pl.DataFrame(labels).hash_rows()
    elif not (is_plain and column.dtype == pl.Int64):
        column = column.to_physical().hash()
    words = array_of(column).view(np.uint64)
    yield words, _FEW_GROUPS
    yield words, _SHORT_NUMBERS
    # If this fills up too, the groups are past their limit.
    yield words, min(rows, limits.GROUPS.most + 1)


def _views(text: pl.Series) -> Iterator[NDArray[np.uint64]]:
    """The views, unless chunks have their own buffers, in which one address may mean two texts."""
    chunks = [each.to_arrow(compat_level=pl.CompatLevel.newest()) for each in text.get_chunks()]
    if len({tuple(data.address for data in each.buffers()[2:] if data) for each in chunks}) == 1:
        yield joined(
            [np.frombuffer(c.buffers()[1], np.uint64, 2 * len(c), 16 * c.offset) for c in chunks]
        )


def _side_by_side(labels: Sequence[pl.Series]) -> pl.Series:
    """One or two columns of half words as one of whole ones."""
    halves = np.zeros((len(labels[0]), 2), np.int32)
    for at, column in enumerate(labels):
        np.concatenate([chunk.to_numpy() for chunk in column.get_chunks()], out=halves[:, at])
    return pl.Series(halves.view(np.uint64)[:, 0])


def hash_table(room: int, key_type: type[Any], runner: Runner) -> HashTable:
    """Empty slots, which NumPy does without, their hash's shift, and a place for ``room`` keys."""
    bits = (4 * room + 1).bit_length() if runner.is_compiled else 0
    return np.zeros(2**bits, np.uint32), np.uint64(64 - bits), np.empty(room, key_type)
