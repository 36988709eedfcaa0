"""The scanner for large local tables: batches from Polars, tallied by compiled loops in threads.

Batches depend only on the table and their tallies are added in order, so the sums do not depend
on the number of threads.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from finetti import limits, progress
from finetti.sketch import pilot
from finetti.sketch.bins import COUNT, ROWS, Labels, Roles
from finetti.sketch.kernel_loops import (
    FULL,
    LANES,
    STRIP,
    Numbers,
    add_rows,
    number_groups,
    set_zeros_aside,
)
from finetti.sketch.tally import Plan, Tally, check_groups, labels_of
from finetti.stats.arrays import Floats

# The most rows in a batch. It is halved for many columns, to bound the memory held.
BATCH_ROWS = 2**21
_FEWEST_BATCH_ROWS = 2**19
_BATCHES = 8
_MANY_COLUMNS = 4
_PILOT_ROWS = 2**15
# More threads than this would only wait for memory, and each holds a batch.
_MOST_THREADS = 8
_TALLIES_HELD = 16
_FEW_GROUPS = 1024
_CELLS_PER_GROUP = 256
_ZERO_SAMPLE = 256
# With more rows than this to copy, setting zeros aside saves no time.
_MOST_NON_ZERO = 0.35
_NO_COUNTS = np.frombuffer(b"", np.float64)


def tally(
    frame: pl.LazyFrame, plans: Sequence[Plan], *, roles: Roles, size: int | None = None
) -> list[Tally]:
    """Tally all the plans in one pass. Those with no fits yet get them from the first rows."""
    numbers = [name for plan in plans for name in plan.block.columns]
    names = dict.fromkeys([*roles.labels, *numbers, *([roles.count] if roles.count else [])])
    frame = frame.select(pl.selectors.by_name(*names))
    batches = iter(frame.collect_batches(chunk_size=_batch_rows(size, len(names))))
    first = next(batches, None)
    if first is None:
        first = frame.clear().collect()
    if all(plan.shared is None for plan in plans):
        head = partial(_tally_pilot, first.head(_PILOT_ROWS), roles=replace(roles, segment=None))
        plans = [pilot.from_pilot(found) for found in pilot.settled(head, plans)]
    held: list[list[Tally]] = []
    done = 0
    for rows, tallies in _in_threads(chain([first], batches), plans, roles):
        held.append(tallies)
        if len(held) == _TALLIES_HELD:
            held = [_totals(held, roles)]
        done += rows
        progress.report("Scanning rows", done, size and max(size, done))
    return _totals(held, roles)


def _batch_rows(size: int | None, columns: int) -> int:
    """Equal batches, enough to keep threads busy and few enough that each one's set-up is cheap."""
    most = BATCH_ROWS // 2 if columns > _MANY_COLUMNS else BATCH_ROWS
    if not size:
        return most
    wanted = min(max(size // _BATCHES + 1, _FEWEST_BATCH_ROWS), most)
    return math.ceil(size / (2 * math.ceil(size / wanted / 2)))


def _tally_pilot(rows: pl.DataFrame, plans: Sequence[Plan], roles: Roles) -> list[Tally]:
    return _totals([_tally_batch(rows, plans, roles)], roles)


def _totals(held: Sequence[Sequence[Tally]], roles: Roles) -> list[Tally]:
    totals = [Tally.total(parts) for parts in zip(*held, strict=True)]
    check_groups(totals[0].groups, roles)
    return totals


def _in_threads(
    batches: Iterable[pl.DataFrame], plans: Sequence[Plan], roles: Roles
) -> Iterator[tuple[int, list[Tally]]]:
    """Each batch's height and tallies, in order, with few batches in memory at once."""
    threads = min(pl.thread_pool_size(), _MOST_THREADS)
    pending: deque[tuple[int, Future[list[Tally]]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for batch in batches:
            pending.append((batch.height, pool.submit(_tally_batch, batch, plans, roles)))
            if len(pending) > threads + 1:
                rows, future = pending.popleft()
                yield rows, future.result()
        for rows, future in pending:
            yield rows, future.result()


def _tally_batch(batch: pl.DataFrame, plans: Sequence[Plan], roles: Roles) -> list[Tally]:
    groups, numbers = _number_groups(batch, roles)
    counts = _NO_COUNTS if roles.count is None else _floats(batch[roles.count])
    tallies = []
    for plan in plans:
        columns = tuple(_floats(batch[name]) for name in plan.block.columns)
        add = partial(_tally_rows, plan, groups, roles)
        if roles.count is None and _mostly_zeros(columns):
            tallies.append(_tally_around_zeros(add, columns, numbers, len(groups)))
        else:
            tallies.append(add(columns, counts, numbers))
    return tallies


def _tally_rows(
    plan: Plan,
    groups: list[Labels],
    roles: Roles,
    columns: tuple[Floats, ...],
    counts: Floats,
    numbers: Numbers,
) -> Tally:
    block, fits = plan.block, plan.fits(groups).T.copy()
    x, u = np.empty((2, block.width, STRIP))
    if not fits.any():
        u, fits = x, np.empty((0, 0))
    rows = columns, counts, numbers, fits, block.has_sizes, roles.missing_is_zero
    scratch = x, u, np.ones(STRIP), np.empty(STRIP, np.int64)
    room, used = len(groups) * _CELLS_PER_GROUP * (8 if block.has_sizes else 1), FULL
    while used == FULL:
        table = _, _, keys = _hash_table(min(room, len(numbers)) + STRIP, np.int64)
        sums = np.empty((len(keys), block.products.stop))
        used = add_rows(*rows, scratch, table, sums)
        room *= 4
    return Tally(plan, groups, keys[:used] // LANES, sums[:used])


def _mostly_zeros(columns: tuple[Floats, ...]) -> bool:
    sample = np.array([column[:: len(column) // _ZERO_SAMPLE + 1] for column in columns])
    return bool(sample.any(axis=0).sum() < _MOST_NON_ZERO * sample.shape[1])


def _tally_around_zeros(
    add: Callable[..., Tally], columns: tuple[Floats, ...], numbers: Numbers, groups: int
) -> Tally:
    """A group's rows of zeros are all alike, so they are counted and then tallied as one."""
    kept, kept_numbers = np.empty((len(columns), len(numbers))), np.empty_like(numbers)
    zeros = np.zeros(groups, np.int64)
    rows = set_zeros_aside(columns, numbers, kept, kept_numbers, zeros)
    rest = add(tuple(_read_only(x[:rows]) for x in kept), _NO_COUNTS, kept_numbers[:rows])
    having = np.flatnonzero(zeros)
    nothing = (_read_only(np.zeros(len(having))),) * len(columns)
    alike = add(nothing, _read_only(zeros[having].astype(float)), having.astype(numbers.dtype))
    alike.sums[:, ROWS] = alike.sums[:, COUNT]
    return replace(
        rest, keys=np.append(rest.keys, alike.keys), sums=np.vstack([rest.sums, alike.sums])
    )


def _number_groups(batch: pl.DataFrame, roles: Roles) -> tuple[list[Labels], NDArray[np.uint16]]:
    """The batch's groups, and each row's position among them, which the limits keep small."""
    if not roles.labels:
        return [(None, None)], np.zeros(batch.height, np.uint16)
    numbers = np.empty(batch.height, np.uint16)
    labels = [batch[name] for name in roles.labels]
    for words, room in _identities(labels):
        first_rows = np.empty(room, np.int64)
        used = number_groups(_read_only(words), _hash_table(room, np.uint64), first_rows, numbers)
        first_rows = first_rows if used == FULL else first_rows[:used]
        firsts = pl.DataFrame([column.gather(first_rows) for column in labels])
        groups = labels_of(firsts, roles.arm, roles.segment)
        check_groups(groups, roles)
        if used != FULL and (len(words) == batch.height or len(set(groups)) == used):
            break
    return groups, numbers


def _identities(labels: Sequence[pl.Series]) -> Iterator[tuple[NDArray[np.uint64], int]]:
    """Ways to tell rows' labels apart by 64-bit words, quickest first, and the groups to allow for.

    A string's two-word view holds all of a short one. For a long one it holds an address, which
    will do only if equal labels share it. Hashes always do: two of 2,000 labels share a hash with
    a chance of 1e-13.
    """
    column, rows = labels[0], len(labels[0])
    is_plain = len(labels) == 1 and rows > 0 and not column.has_nulls()
    if is_plain and column.dtype == pl.String and column.n_chunks() == 1:
        text = column.to_arrow(compat_level=pl.CompatLevel.newest())
        views = np.frombuffer(text.buffers()[1], np.uint64, 2 * rows, 16 * text.offset)
        yield views, _FEW_GROUPS
    if len(labels) > 1:
        column = pl.DataFrame(labels).hash_rows()
    elif not (is_plain and column.dtype == pl.Int64):
        column = column.to_physical().hash()
    words = column.to_numpy().view(np.uint64)
    yield words, _FEW_GROUPS
    # If this fills up too, the groups are past their limit.
    yield words, limits.RESULT_CELLS.most + 1


def _hash_table(room: int, key_type: type[Any]) -> tuple[NDArray[np.uint32], np.uint64, Any]:
    """Empty slots, the shift that turns a hash into a slot, and a place for ``room`` keys."""
    bits = (4 * room + 1).bit_length()
    return np.zeros(2**bits, np.uint32), np.uint64(64 - bits), np.empty(room, key_type)


def _floats(column: pl.Series) -> Floats:
    """The column with NaN for null, copied only if it must be."""
    return _read_only(column.cast(pl.Float64).to_numpy())


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Numba would compile a loop again for an array that can be written to."""
    array.flags.writeable = False
    return array
