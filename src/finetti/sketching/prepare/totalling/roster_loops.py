"""The compiled loops behind a roster. An id is a row of words, and is always compared whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.stats.jit import load_soon, machine_code

Words = NDArray[np.uint64]
Numbers = NDArray[np.int32]
Slots = NDArray[np.uint32]

SUM, MIN, MAX = range(3)
# Nearly every id is within this many slots of the one where its search begins.
NEAR = 4
# Memory is asked for this many rows before it is needed, so that the cache misses overlap.
_AHEAD = 64
_STRIP = 4096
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
def _clue(ids: Words, row: Any, words: tuple[int, ...], slots: int, mask: np.uint32) -> np.uint64:
    """Where an id's search begins, and in the lower half its tag. Words of zeros change nothing."""
    mixed = np.uint64(0)
    for at in range(len(words)):
        word = ids[row, at] * _ODD
        mixed += (word ^ word >> _HALF) * (_ODD + np.uint64(2 * at))
    home = (mixed >> _HALF) * np.uint64(slots - NEAR) >> _HALF
    return np.uint64(home << _HALF | np.uint32(np.uint32(mixed) & ~mask))


@machine_code
def _is_same(ids: Words, row: Any, known: Words, number: Any, words: tuple[int, ...]) -> Any:
    differs = np.uint64(0)
    for at in range(len(words)):
        differs |= known[np.uint32(number), at] ^ ids[row, at]
    return differs == 0


@machine_code
def _guess(clues: Words, slots: Slots, mask: np.uint32, numbers: Numbers) -> None:
    """The number in a near slot with each id's tag, or -1. It has no branch to be mistaken."""
    coming = clues[_AHEAD:]
    for row in range(np.uint64(len(numbers))):
        load_soon(slots, np.int64(coming[row] >> _HALF))
        load_soon(slots, np.int64(coming[row] >> _HALF) + NEAR - 1)
        home, tag, least = clues[row] >> _HALF, np.uint32(clues[row]), np.uint32(2**32 - 1)
        for step in range(NEAR):
            least = min(least, np.uint32(slots[home + np.uint64(step)] ^ tag))
        numbers[row] = np.int32(least) - 1 if least <= mask else -1


@machine_code
def look_up(
    ids: Words,
    words: tuple[int, ...],
    slots: Slots,
    mask: np.uint32,
    known: Words,
    size: int,
    adds: bool,
    numbers: Numbers,
) -> int:
    """Write each id's number: -1 for a stranger, or if it ``adds`` the next. Return how many exist.

    The first ``size`` rows of ``known`` are the ids by number. A free slot is zero. Any other has a
    number plus one in the bits of ``mask``, and in the rest a tag from that id's hash. ``words``
    has an item for each word of an id, since a tuple's length is compiled in.
    """
    clues, guesses = np.zeros(_STRIP + _AHEAD, np.uint64), np.zeros(_STRIP + _AHEAD, np.int32)
    for first in range(0, len(ids), _STRIP):
        own, found, coming = ids[first : first + _STRIP], numbers[first:], guesses[_AHEAD:]
        for row in range(np.uint64(len(own))):
            clues[row] = _clue(own, row, words, len(slots), mask)
        _guess(clues, slots, mask, guesses[: len(own)])
        for row in range(np.uint64(len(own))):
            load_soon(known, np.int64(coming[row]) * len(words))
            if len(words) > 1:
                load_soon(known, np.int64(coming[row] + 1) * len(words) - 1)
            if guesses[row] >= 0 and _is_same(own, row, known, guesses[row], words):
                found[row] = guesses[row]
                continue
            slot, tag = clues[row] >> _HALF, np.uint32(clues[row])
            while slots[slot] and not (
                slots[slot] ^ tag <= mask
                and _is_same(own, row, known, (slots[slot] & mask) - _ONE, words)
            ):
                slot = slot + _ONE if slot + _ONE < np.uint64(len(slots)) else np.uint64(0)
            if adds and not slots[slot]:
                for at in range(len(words)):
                    known[size, at] = own[row, at]
                size += 1
                slots[slot] = tag | size
            found[row] = np.int64(slots[slot] & mask) - 1
    return size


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
def take(values: Words, numbers: Numbers) -> Words:
    """The value for each number."""
    taken = np.empty(len(numbers), np.uint64)
    for row in range(len(numbers)):
        load_soon(values, np.int64(numbers[min(row + _AHEAD, len(numbers) - 1)]))
        taken[row] = values[np.uint32(numbers[row])]
    return taken


@machine_code
def zero_unless(flags: NDArray[np.uint8], values: NDArray[np.float64]) -> None:
    """Clear each value that has no flag."""
    for row in range(len(values)):
        values[row] = values[row] if flags[row] else 0.0


@machine_code
def add(
    numbers: Numbers, values: NDArray[Any], hows: tuple[int, ...], totals: NDArray[Any]
) -> None:
    """Take each column of ``values`` into its unit's row of ``totals``, in order."""
    only_sums = max(hows) == SUM
    for row in range(np.uint64(len(numbers))):
        coming = np.int64(numbers[min(row + np.uint64(_AHEAD), np.uint64(len(numbers) - 1))])
        load_soon(totals, coming * len(hows))
        for at in range(8, len(hows) + 7, 8):
            load_soon(totals, coming * len(hows) + min(at, len(hows) - 1))
        unit = np.uint32(numbers[row])
        for at in range(len(hows)):
            own, new = totals[unit, at], values[at, row]
            if only_sums or hows[at] == SUM:
                totals[unit, at] = own + new
            else:
                totals[unit, at] = min(own, new) if hows[at] == MIN else max(own, new)


@machine_code
def transpose(rows: NDArray[Any], columns: NDArray[Any]) -> None:
    """Copy a strip at a time, so that ``rows`` come from memory once and not once a column."""
    for first in range(0, len(rows), 256):
        strip = rows[first : first + 256]
        for at in range(len(columns)):
            column = columns[at, first:]
            for row in range(np.uint64(len(strip))):
                column[row] = strip[row, at]
