"""The compiled loops behind a roster. An id is a row of words, and is always compared whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.stats.jit import load_soon, machine_code

Words = NDArray[np.uint64]
Numbers = NDArray[np.int32]

SUM, MIN, MAX = range(3)
# Memory is asked for this many rows before it is needed, so that the cache misses overlap.
_AHEAD = 32
_STRIP = 1024
_ODD, _HALF, _ONE = np.uint64(0x9E3779B97F4A7C15), np.uint64(32), np.uint64(1)


@machine_code
def pack(offsets: NDArray[np.int64], windows: Words, out: Words) -> None:
    """Copy each text that fits into its row, inverted: UTF-8 has no 255, so zeros only pad.

    ``windows`` holds the eight bytes from each place in the texts on, as far as there are eight.
    """
    for at in range(out.shape[1]):
        for row in range(len(out)):
            start, length = offsets[row] + 8 * at, offsets[row + 1] - offsets[row]
            place, bits = min(start, len(windows) - 1), 8 * min(length - 8 * at, 8)
            word = ~windows[np.uint64(place)] >> np.uint64(8 * (start - place) & 63)
            kept = word & ~np.uint64(0) >> np.uint64(64 - bits & 63)
            out[row, at] = kept if bits > 0 and length <= 8 * out.shape[1] else np.uint64(0)


@machine_code
def _home(ids: Words, row: Any, words: tuple[int, ...], slots: int) -> np.uint64:
    """Where an id's search begins: never at the last slot. Words of zeros change nothing."""
    mixed = np.uint64(0)
    for at in range(len(words)):
        word = ids[row, at] * _ODD
        mixed += (word ^ word >> _HALF) * (_ODD + np.uint64(2 * at))
    return np.uint64((mixed >> _HALF) * np.uint64(slots - 1) >> _HALF)


@machine_code
def _is_taken_by_another(
    slots: Words, slot: Any, ids: Words, row: Any, words: tuple[int, ...]
) -> Any:
    differs = np.uint64(0)
    for at in range(len(words)):
        differs |= slots[slot, at + 1] ^ ids[row, at]
    return min(differs, slots[slot, 0]) != 0


@machine_code
def look_up(
    ids: Words, words: tuple[int, ...], slots: Words, known: int, adds: bool, numbers: Numbers
) -> int:
    """Write each id's number: -1 for a stranger, or if it ``adds`` the next. Return how many exist.

    A slot holds its id's number plus one, or zero if it is free, and then the id. ``words`` has an
    item for each word of an id, since a tuple's length is compiled in, which halves the time.
    """
    for row in range(len(ids)):
        coming = _home(ids, np.uint64(min(row + _AHEAD, len(ids) - 1)), words, len(slots))
        load_soon(slots, np.int64(coming) * (len(words) + 1))
        load_soon(slots, np.int64(coming + _ONE) * (len(words) + 1) + len(words))
        slot = _home(ids, row, words, len(slots))
        # The first step has no branch for the processor to mistake, and most searches need no more.
        slot += np.uint64(_is_taken_by_another(slots, slot, ids, row, words))
        while _is_taken_by_another(slots, slot, ids, row, words):
            slot = slot + _ONE if slot + _ONE < np.uint64(len(slots)) else np.uint64(0)
        if adds and not slots[slot, 0]:
            known += 1
            slots[slot, 0] = known
            for at in range(len(words)):
                slots[slot, at + 1] = ids[row, at]
        numbers[row] = np.int64(slots[slot, 0]) - 1
    return known


@machine_code
def move(old: Words, words: tuple[int, ...], new: Words) -> None:
    """Put the ids of a table of slots into an empty one that is longer or wider."""
    ids = old[:, 1:]
    for row in range(len(old)):
        if old[row, 0]:
            slot = int(np.int64(_home(ids, row, words, len(new))))
            while new[slot, 0]:
                slot = slot + 1 if slot + 1 < len(new) else 0
            for at in range(old.shape[1]):
                new[slot, at] = old[row, at]


@machine_code
def first_rows(numbers: Numbers, known: int, now: int) -> NDArray[np.uint32]:
    """The row in which each of the numbers from ``known`` up to ``now`` was given out."""
    rows, wanted = np.empty(now - known, np.uint32), known
    for row in range(len(numbers)):
        if numbers[row] == wanted:
            rows[wanted - known] = row
            wanted += 1
    return rows


@machine_code
def add(numbers: Numbers, values: NDArray[Any], hows: Numbers, totals: NDArray[Any]) -> None:
    """Take each column of ``values`` into its unit's row of ``totals``, in order."""
    for first in range(0, len(numbers), _STRIP):
        units, coming = numbers[first : first + _STRIP], numbers[first + _AHEAD :]
        # The first total waits for memory, and the others find their unit in the cache.
        for at in range(len(hows)):
            own, new, how = totals[:, at], values[at, first:], hows[at]
            ahead = 0 if at else len(coming)
            for row in range(len(units)):
                if row < ahead:
                    load_soon(totals, np.int64(coming[row]) * len(hows))
                    load_soon(totals, np.int64(coming[row] + 1) * len(hows) - 1)
                unit = np.uint32(units[row])
                if how == SUM:
                    own[unit] += new[row]
                else:
                    own[unit] = min(own[unit], new[row]) if how == MIN else max(own[unit], new[row])
