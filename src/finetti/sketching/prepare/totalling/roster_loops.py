"""The compiled loops behind a roster and its totals. An id is a row of words, compared whole.

A roster's *index* is its slots, a mask, and a tuple with an item for each word of an id, since a
tuple's length is compiled in. A free slot is zero. Any other has an id's number plus one in the
bits of the mask, and in the rest a tag from that id's hash.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats, Ints
from finetti.stats.jit import load_soon, machine_code

Words = NDArray[np.uint64]
Numbers = NDArray[np.int32]
Slots = NDArray[np.uint32]

SUM, MIN, MAX = range(3)
# Nearly every id is within this many slots of the one where its search begins.
NEAR = 4
# A loop is compiled for its number of totals, so it is given at most this many at a time.
TOTALS_AT_ONCE = 8
# Memory is asked for this many rows before it is needed, so that the cache misses overlap.
_AHEAD = 128
_STRIP = 4096
_MOSTLY_NEW = _STRIP * 7 // 8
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
def _next(slots: Slots, slot: Any) -> Any:
    return slot + _ONE if slot + _ONE < np.uint64(len(slots)) else np.uint64(0)


@machine_code
def _slot_of(
    ids: Words,
    row: Any,
    clue: Any,
    slots: Slots,
    mask: np.uint32,
    words: tuple[int, ...],
    known: Words,
) -> Any:
    """The slot that has an id's number, or the free one where that belongs."""
    slot, tag = clue >> _HALF, np.uint32(clue)
    while slots[slot] and not (
        slots[slot] ^ tag <= mask and _is_same(ids, row, known, (slots[slot] & mask) - _ONE, words)
    ):
        slot = _next(slots, slot)
    return slot


@machine_code
def _load_soon(rows: NDArray[Any], numbers: Numbers, row: Any, places: tuple[int, ...]) -> None:
    """Start loading these places in the row for a number that is soon to come."""
    coming: Any = min(np.int64(row) + _AHEAD, len(numbers) - 1)
    start = np.int64(numbers[np.uint64(coming)]) * rows.shape[1]
    for place in places:
        load_soon(rows, start + place)


@machine_code
def guess(
    ids: Words, slots: Slots, mask: np.uint32, words: tuple[int, ...], sure: bool, numbers: Numbers
) -> None:
    """Write the number in a slot with each id's tag, or -1: if ``sure``, only for a stranger."""
    clues = np.zeros(_STRIP + _AHEAD, np.uint64)
    for first in range(0, len(ids), _STRIP):
        own, found, coming = ids[first : first + _STRIP], numbers[first:], clues[_AHEAD:]
        for row in range(np.uint64(len(own))):
            clues[row] = _clue(own, row, words, len(slots), mask)
        # This loop waits for memory, so it has no branch that the processor could mistake.
        for row in range(np.uint64(len(own))):
            load_soon(slots, np.int64(coming[row] >> _HALF))
            load_soon(slots, np.int64(coming[row] >> _HALF) + NEAR - 1)
            home, tag, nearest = clues[row] >> _HALF, np.uint32(clues[row]), np.uint32(0)
            for step in range(NEAR - 1, -1, -1):
                entry = np.uint32(slots[home + np.uint64(step)] ^ tag)
                nearest = entry if entry <= mask else nearest
            found[row] = np.int32(nearest) - 1
        for row in range(np.uint64(len(own) if sure else 0)):
            if found[row] < 0:
                slot, tag = clues[row] >> _HALF, np.uint32(clues[row])
                while slots[slot] and slots[slot] ^ tag > mask:
                    slot = _next(slots, slot)
                found[row] = np.int64(slots[slot] & mask) - 1


@machine_code
def look_up(
    ids: Words,
    slots: Slots,
    mask: np.uint32,
    words: tuple[int, ...],
    known: Words,
    size: int,
    adds: bool,
    numbers: Numbers,
) -> int:
    """Write each id's number: -1 for a stranger, or if it ``adds`` the next. Return how many exist.

    The first ``size`` rows of ``known`` are the ids, by number.
    """
    clues, were_new = np.zeros(_STRIP + _AHEAD, np.uint64), False
    for first in range(0, len(ids), _STRIP):
        own, found, before = ids[first : first + _STRIP], numbers[first : first + _STRIP], size
        # Guessing is wasted on ids that are nearly all new, as a table of units has them.
        if were_new:
            for row in range(np.uint64(len(own))):
                clues[row] = _clue(own, row, words, len(slots), mask)
        else:
            guess(own, slots, mask, words, False, found)
        for row in range(np.uint64(len(own))):
            if were_new:
                load_soon(slots, np.int64(clues[row + np.uint64(_AHEAD)] >> _HALF))
            else:
                _load_soon(known, found, row, (0, len(words) - 1))
                if found[row] >= 0 and _is_same(own, row, known, found[row], words):
                    continue
            clue = clues[row] if were_new else _clue(own, row, words, len(slots), mask)
            slot = _slot_of(own, row, clue, slots, mask, words, known)
            if adds and not slots[slot]:
                for at in range(len(words)):
                    known[np.uint64(size), at] = own[row, at]
                size += 1
                slots[slot] = np.uint32(clue) | size
            found[row] = np.int64(slots[slot] & mask) - 1
        were_new = size - before > _MOSTLY_NEW
    return size


@machine_code
def fill_records(
    records: Words, ids: Words, times: tuple[Words, ...], first: int, last: int
) -> None:
    """Begin these units' records with their ids, and then with any times."""
    for unit in range(np.uint64(first), np.uint64(last)):
        for at in range(ids.shape[1]):
            records[unit, at] = ids[unit, at]
        for at in range(len(times) if len(times[0]) else 0):
            records[unit, ids.shape[1] + at] = times[at][unit]


@machine_code
def add_events(
    ids: Words,
    numbers: Numbers,
    times: NDArray[Any] | None,
    anchors: NDArray[np.uint8] | None,
    values: tuple[Floats, ...],
    slots: Slots,
    mask: np.uint32,
    words: tuple[int, ...],
    records: Words,
    starts: NDArray[Any],
    first: int,
    edges: tuple[Any, ...],
    masks: Words,
    counts: Ints,
    trace: tuple[NDArray[Any], Floats] | None,
) -> None:
    """Correct the guessed ``numbers``, add each event to its unit, and count those in each span.

    ``starts`` is the ``records``, flat and in the times' type. An event's span is how many of the
    ``edges`` its age has reached. The totals from the ``first`` word on each take their own of the
    ``values``, under that span's mask. A ``trace`` gets each event's age and terms. What is None,
    and the tuples' lengths, are compiled in, which more than halves the time.
    """
    width, flat, masked = records.shape[1], records.reshape(-1), masks.reshape(-1)
    totals, spelt = flat.view(np.float64), ids.reshape(-1)
    for row in range(np.uint64(len(numbers))):
        _load_soon(records, numbers, row, (0, first, first + len(values) - 1))
        number, differs = numbers[row], np.uint64(0)
        for at in range(len(words) if number >= 0 else 0):
            differs |= (
                flat[np.uint64(number * width + at)]
                ^ spelt[np.uint64(np.int64(row) * len(words) + at)]
            )
        if differs:
            clue = _clue(ids, row, words, len(slots), mask)
            slot = _slot_of(ids, row, clue, slots, mask, words, records)
            number = numbers[row] = np.int64(slots[slot] & mask) - 1
        if number < 0:
            continue
        record, span = number * width, 0
        if times is not None:
            place = record + len(words) + (0 if anchors is None else anchors[row])
            age = times[row] - starts[np.uint64(place)]
            for edge in edges:
                span += age >= edge
            if trace is not None:
                trace[0][row] = age
        counts[np.uint64(span)] += 1
        for at in range(len(values)):
            bits = np.float64(values[at][row]).view(np.uint64)
            term = np.uint64(bits & masked[np.uint64(span * len(values) + at)]).view(np.float64)
            totals[np.uint64(record + first + at)] += term
            if trace is not None:
                trace[1][at, row] = term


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
def add(
    numbers: Numbers,
    values: tuple[NDArray[Any], ...],
    hows: tuple[int, ...],
    totals: NDArray[Any],
    first: int,
) -> None:
    """Take each row's ``values`` into its unit's ``totals`` from the ``first`` on, in order."""
    only_sums = max(hows) == SUM
    for row in range(np.uint64(len(numbers))):
        _load_soon(totals, numbers, row, (first, first + len(hows) - 1))
        for at in range(len(hows)):
            place = np.uint32(numbers[row]), np.uint64(first + at)
            own, new = totals[place], values[at][row]
            if only_sums or hows[at] == SUM:
                totals[place] = own + new
            else:
                totals[place] = min(own, new) if hows[at] == MIN else max(own, new)


@machine_code
def transpose(rows: NDArray[Any], columns: NDArray[Any]) -> None:
    """Copy the last columns of the rows, a strip at a time, so that each row is fetched once."""
    skipped = rows.shape[1] - len(columns)
    for start in range(0, len(rows), 256):
        strip = rows[start : start + 256]
        for at in range(len(columns)):
            column = columns[at, start:]
            for row in range(np.uint64(len(strip))):
                column[row] = strip[row, skipped + at]
