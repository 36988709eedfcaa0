"""One batch of rows, made ready for the kernel's loops and tallied."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import call
from typing import Any

import numpy as np
import polars as pl

from finetti.data.pieces import array_of, read_only
from finetti.sketching.scan.bins import COUNT, ROWS, S1, Labels, Roles
from finetti.sketching.scan.kernel.loops import LANES
from finetti.sketching.scan.kernel.numbering import hash_table, number_groups
from finetti.sketching.scan.kernel.runner import Runner
from finetti.sketching.scan.kernel.steps import FULL, Numbers
from finetti.sketching.scan.tally import Binning, Tally
from finetti.stats.arrays import Floats, aligned

_CELLS_PER_GROUP = 256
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
    uses = Counter(name for binning in binnings for name in binning.block.columns)
    # A column of one block is made ready just before it is used, in memory that the last one left.
    names = [name for name, blocks in uses.items() if blocks > 1]
    steps = [partial(number_groups, batch, roles, runner)]
    (groups, numbers), *floats = each(call, steps + [partial(_floats, batch[n]) for n in names])
    shared = dict(zip(names, floats, strict=True))
    counts = _NO_COUNTS if roles.count is None else _floats(batch.get_column(roles.count))

    def tally(binning: Binning) -> Tally:
        columns = tuple(
            shared[n] if n in shared else _floats(batch[n]) for n in binning.block.columns
        )
        adder = _Adder(binning, groups, roles, runner)
        if roles.count is None and _mostly_zeros(columns):
            return adder.around_zeros(columns, numbers)
        return adder.rows(columns, counts, numbers)

    # The widest go first, so that threads finish together.
    ordered = sorted(binnings, key=lambda binning: -binning.block.width)
    found = dict(zip(ordered, each(tally, ordered), strict=True))
    return [found[binning] for binning in binnings]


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
            table = _, _, keys = hash_table(min(room, len(numbers)) + strip, np.int64, self.runner)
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


def _aligned(cells: int, places: int) -> Floats:
    """Room for the sums, in which no vector of four straddles two cache lines."""
    return aligned(np.empty, (cells, places + -places % 4), np.float64, S1 + 4)


def _floats(column: pl.Series) -> Floats:
    return array_of(column.cast(pl.Float64))
