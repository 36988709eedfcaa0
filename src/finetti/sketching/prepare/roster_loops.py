"""The compiled loops behind a roster. An id is a row of words, and is always compared whole."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.stats.jit import machine_code

Words = NDArray[np.uint64]
Numbers = NDArray[np.int32]

SUM, MIN, MAX = range(3)
# A strip's slots are all fetched before any is looked at, so that the cache misses overlap.
_STRIP = 512
_ODD, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


@machine_code
def pack(offsets: NDArray[np.int64], text: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """Copy each text that fits into its row, inverted: UTF-8 has no 255, so zeros only pad."""
    for row in range(len(out)):
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        if length <= out.shape[1]:
            own, source = out[row], text[start : start + length]
            for at in range(length):
                own[at] = ~source[at]


@machine_code
def home_slots(ids: Words, slots: int) -> NDArray[np.uint32]:
    """Where each id's search begins. Words of zeros change nothing, so ids may be widened."""
    homes = np.empty(len(ids), np.uint32)
    for row in range(len(ids)):
        mixed = np.uint64(0)
        for at in range(ids.shape[1]):
            word = ids[row, at] * _ODD
            mixed += (word ^ word >> _HALF) * (_ODD + np.uint64(2 * at))
        homes[row] = ((mixed ^ mixed >> _HALF) * _ODD >> _HALF) * np.uint64(slots) >> _HALF
    return homes


@machine_code
def look_up(ids: Words, slots: Words, known: int, adds: bool, numbers: Numbers) -> int:
    """Write each id's number: -1 for a stranger, or if it ``adds`` the next. Return how many exist.

    A slot holds its id's number plus one, or zero if it is free, and then the id.
    """
    places, searching = home_slots(ids, len(slots)), np.empty(_STRIP, np.uint32)
    for first in range(0, len(ids), _STRIP):
        left = min(_STRIP, len(ids) - first)
        for at in range(left):
            searching[at] = first + at
            numbers[first + at] = slots[places[first + at], 0] ^ slots[places[first + at], -1]
        # Each round takes every search one slot on, with no branch for the processor to mistake.
        while left:
            before, left = left, 0
            for at in range(before):
                row = searching[at]
                slot = places[row]
                numbers[row] = np.int64(slots[slot, 0]) - 1
                goes_on = _is_taken_by_another(slots, slot, ids, row)
                places[row] = 0 if slot + goes_on == len(slots) else slot + goes_on
                searching[left] = row
                left += goes_on
        if adds:
            strip = slice(first, first + _STRIP)
            known = _enrol(ids[strip], slots, places[strip], known, numbers[strip])
    return known


@machine_code
def _is_taken_by_another(slots: Words, slot: Any, ids: Words, row: Any) -> Any:
    differs = slots[slot, 1] ^ ids[row, 0]
    for at in range(1, ids.shape[1]):
        differs |= slots[slot, at + 1] ^ ids[row, at]
    return np.int64((differs != 0) & (slots[slot, 0] != 0))


@machine_code
def _enrol(ids: Words, slots: Words, places: NDArray[Any], known: int, numbers: Numbers) -> int:
    """Number the strangers. The free slot where a search ended may since have been taken."""
    for row in range(len(ids)):
        if numbers[row] < 0:
            slot = int(np.int64(places[row]))
            while _is_taken_by_another(slots, slot, ids, row):
                slot = slot + 1 if slot + 1 < len(slots) else 0
            if not slots[slot, 0]:
                known += 1
                slots[slot, 0] = known
                for at in range(ids.shape[1]):
                    slots[slot, at + 1] = ids[row, at]
            numbers[row] = np.int64(slots[slot, 0]) - 1
    return known


@machine_code
def move(old: Words, new: Words) -> None:
    """Put the ids of a table of slots into an empty one that is longer or wider."""
    homes = home_slots(old[:, 1:], len(new))
    for row in range(len(old)):
        if old[row, 0]:
            slot = int(np.int64(homes[row]))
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
    if not hows.any():
        for row in range(len(numbers)):
            unit = np.uint32(numbers[row])
            for at in range(len(hows)):
                totals[unit, at] += values[at, row]
        return
    for row in range(len(numbers)):
        unit = np.uint32(numbers[row])
        for at in range(len(hows)):
            old, new = totals[unit, at], values[at, row]
            end = min(old, new) if hows[at] == MIN else max(old, new)
            totals[unit, at] = old + new if hows[at] == SUM else end
