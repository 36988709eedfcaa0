"""One batch of rows, made ready for the kernel's loops and tallied."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti import limits
from finetti.data.pieces import array_of, joined
from finetti.data.pieces import read_only as read_only
from finetti.sketching.scan.bins import COUNT, ROWS, S1, Labels, Roles
from finetti.sketching.scan.kernel.loops import LANES
from finetti.sketching.scan.kernel.runner import Runner
from finetti.sketching.scan.kernel.steps import FULL, HashTable, Numbers
from finetti.sketching.scan.tally import Binning, Tally, check_groups, labels_of
from finetti.stats.arrays import Floats, Ints, aligned

_FEW_GROUPS = 1024
_SHORT_NUMBERS = 2**16
_CELLS_PER_GROUP = 256
_KEYS_AT_ONCE = 2**15
_SAMPLE = 256
# Setting zeros aside would cost a shorter batch more than it saves.
_WORTH_SAMPLING = 8192
# With more rows than this to copy, setting zeros aside saves no time.
_MOST_NON_ZERO = 0.35
_IN_ORDER = 0.8
_NO_COUNTS = np.frombuffer(b"", np.float64)


def tally_batch(
    batch: pl.DataFrame,
    binnings: Sequence[Binning],
    roles: Roles,
    runner: Runner,
    each: Callable[..., Iterator[Any]] = map,
) -> list[Tally]:
    """Each binning's tally, in which a key may come more than once. ``each`` may use threads."""
    names = list(dict.fromkeys(name for binning in binnings for name in binning.block.columns))
    steps = [partial(_number_groups, batch, roles, runner)]
    (groups, numbers), *floats = each(call, steps + [partial(_floats, batch[n]) for n in names])
    counts = _NO_COUNTS if roles.count is None else _floats(batch.get_column(roles.count))

    def tally(binning: Binning) -> Tally:
        columns = tuple(floats[names.index(name)] for name in binning.block.columns)
        adder = _Adder(binning, groups, roles, runner)
        if roles.count is None and _mostly_zeros(columns):
            return adder.around_zeros(columns, numbers)
        return adder.rows(columns, counts, numbers)

    # The widest go first, so that threads finish together.
    ordered = sorted(binnings, key=lambda binning: -binning.block.width)
    found = dict(zip(ordered, each(tally, ordered), strict=True))
    return [found[binning] for binning in binnings]


class Numbering:
    """Numbers integers from 0 with no gaps, and gives one that comes again the same number."""

    def __init__(self, runner: Runner) -> None:
        self._runner, self._used = runner, 0
        self._table = _hash_table(0, np.int64, runner)

    def of(self, keys: NDArray[Any]) -> Ints:
        """Each key's number."""
        numbers = keys.astype(np.int64)
        step = _KEYS_AT_ONCE if self._runner.is_compiled else max(len(keys), 1)
        for start in range(0, len(keys), step):
            if self._used + step > len(known := self._table[2]):
                self._table = _hash_table(2 * (self._used + step), np.int64, self._runner)
                self._table[2][: self._used] = known[: self._used]
                # Compiled, this fills the slots again. Either way, known keys keep their places.
                again = 0 if self._runner.is_compiled else self._used
                self._runner.find_cells(known[: self._used], self._table, again)
            part = numbers[start : start + step]
            self._used = self._runner.find_cells(part, self._table, self._used)
        return numbers


@dataclass(frozen=True)
class _Adder:
    binning: Binning
    groups: list[Labels]
    roles: Roles
    runner: Runner

    def rows(self, columns: tuple[Floats, ...], counts: Floats, numbers: Numbers) -> Tally:
        block, fits = self.binning.block, self.binning.fits(self.groups).T.copy()
        room = len(self.groups) * _CELLS_PER_GROUP * (8 if block.has_sizes else 1)
        # NumPy sorts the known cells along with each strip, so its strips must not be the smaller.
        strip = self.runner.strip if self.runner.is_compiled else max(self.runner.strip, room)
        strip = min(strip, max(len(numbers), 1))
        x, u = np.empty((2, block.width, strip))
        own, has_fits = fits[:, :1].repeat(strip, axis=1), bool(fits.any())
        fits = fits if (fits != fits[:, :1]).any() else fits[:0]
        flags = block.has_sizes, self.roles.missing_is_zero, _in_runs(columns), has_fits
        lanes, found = np.arange(strip) & LANES - 1, np.zeros((2, strip), np.int64)
        scratch = x, u if has_fits else x, own, np.ones(strip), lanes, *found
        used = FULL
        while used == FULL:
            table = _, _, keys = _hash_table(min(room, len(numbers)) + strip, np.int64, self.runner)
            sums = _aligned(len(keys), block.products.stop)
            with np.errstate(all="ignore"):
                used = self.runner.add_rows(
                    columns, counts, numbers, fits, block.bounds, flags, scratch, table, sums
                )
            room *= 4
        # Lanes are later added up in the order that they have here.
        order = keys[:used].argsort()
        return Tally(
            self.binning, self.groups, keys[order] // LANES, sums[order, : block.products.stop]
        )

    def around_zeros(self, columns: tuple[Floats, ...], numbers: Numbers) -> Tally:
        """A group's rows of zeros are all alike, so they are counted and then tallied as one."""
        kept, kept_numbers = np.empty((len(columns), len(numbers))), np.empty_like(numbers)
        zeros = np.zeros(len(self.groups), np.int64)
        rows = self.runner.set_zeros_aside(columns, numbers, kept, kept_numbers, zeros)
        rest = self.rows(tuple(read_only(x[:rows]) for x in kept), _NO_COUNTS, kept_numbers[:rows])
        having = np.flatnonzero(zeros)
        nothing = (read_only(np.zeros(len(having))),) * len(columns)
        counts = read_only(zeros[having].astype(float))
        alike = self.rows(nothing, counts, having.astype(numbers.dtype))
        alike.sums[:, ROWS] = alike.sums[:, COUNT]
        return replace(
            rest, keys=np.append(rest.keys, alike.keys), sums=np.vstack([rest.sums, alike.sums])
        )


def _mostly_zeros(columns: tuple[Floats, ...]) -> bool:
    if len(columns[0]) < _WORTH_SAMPLING:
        return False
    sample = np.array([column[:: len(column) // _SAMPLE + 1] for column in columns])
    return bool(sample.any(axis=0).sum() < _MOST_NON_ZERO * sample.shape[1])


def _in_runs(columns: tuple[Floats, ...]) -> bool:
    """Whether a single column is sorted or nearly constant, so that neighbours share a bin."""
    step = len(columns[0]) // _SAMPLE + 1
    first, second = columns[0][:-1:step], columns[0][1::step]
    in_order = max((first <= second).sum(), (first >= second).sum())
    return len(columns) == 1 and bool(in_order > _IN_ORDER * len(first))


def _number_groups(
    batch: pl.DataFrame, roles: Roles, runner: Runner
) -> tuple[list[Labels], Numbers]:
    """The batch's groups, and each row's position among them."""
    if not roles.labels:
        return [(None,)], np.zeros(batch.height, np.uint16)
    labels = [batch.get_column(name) for name in roles.labels]
    for words, room in _identities(labels, runner):
        numbers: Numbers = np.empty(batch.height, "u2" if room <= _SHORT_NUMBERS else "u4")
        some_rows, table = np.empty(room, np.int64), _hash_table(room, np.uint64, runner)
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


def _hash_table(room: int, key_type: type[Any], runner: Runner) -> HashTable:
    """Empty slots, which NumPy does without, their hash's shift, and a place for ``room`` keys."""
    bits = (4 * room + 1).bit_length() if runner.is_compiled else 0
    return np.zeros(2**bits, np.uint32), np.uint64(64 - bits), np.empty(room, key_type)


def _aligned(cells: int, places: int) -> Floats:
    """Room for the sums, in which no vector of four straddles two cache lines."""
    return aligned(np.empty, (cells, places + -places % 4), np.float64, S1 + 4)


def _floats(column: pl.Series) -> Floats:
    return array_of(column.cast(pl.Float64))
