"""A roster gives each id a number, from zero in the order of arrival. No two ids share one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from finetti.sketching.prepare.totalling import roster_loops as loops
from finetti.sketching.prepare.totalling.roster_loops import Numbers, Words

# Every slot is as wide as the longest id, so longer ones than this are left to Polars' own join.
_LONGEST_ID = 64
_SLOTS_PER_ID = 2


class LongIdError(Exception):
    """An id is too long for a roster."""


def words_of(keys: Sequence[pl.Series], width: int | None = None) -> Words:
    """The ``keys``, of which only the last may be text, as a row of words for each.

    Given a ``width``, text that does not fit in it is written as if empty.
    """
    *codes, ids = keys
    if ids.dtype.is_float():
        last = (ids.cast(pl.Float64) + 0.0).to_numpy().view(np.uint64)[:, None]
    elif ids.dtype.is_integer() and ids.dtype != pl.Int128:
        signed = ids.cast(pl.Int64, wrap_numerical=True)
        last = signed.to_numpy().view(np.uint64)[:, None]
    else:
        text = ids.bin.encode("hex") if ids.dtype == pl.Binary else ids.cast(pl.String)
        last = _packed(text, width)
    words = (
        np.column_stack([*(c.to_numpy().astype(np.uint64) for c in codes), last]) if codes else last
    )
    words.flags.writeable = False  # Numba would compile again for an array that can be written to.
    return words


def _packed(text: pl.Series, width: int | None) -> Words:
    held = text.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())
    _, ends, content = held.buffers()
    offsets = np.frombuffer(ends, np.int64, len(held) + 1, 8 * held.offset)
    if width is None:
        if (longest := int(np.diff(offsets).max(initial=1))) > _LONGEST_ID:
            raise LongIdError
        width = -(-longest // 8)
    words = np.empty((len(held), width), np.uint64)
    content = content if len(content) >= 16 else bytes(content).ljust(16)
    loops.pack(offsets, np.ndarray(len(content) - 7, np.uint64, content, strides=1), words)
    return words


class Roster:
    """A hash table that holds the ids themselves, and not just their hashes."""

    def __init__(self, expected: int) -> None:
        self.size, self._rows, self._expected = 0, 0, expected
        self._slots: Words = np.zeros((1, 1), np.uint64)

    @property
    def width(self) -> int:
        """The words in the longest id."""
        return int(self._slots.shape[1]) - 1

    def enrol(self, ids: Words) -> Numbers:
        """Each id's number, which is the next one if the id is new."""
        needed, width = self.size + len(ids), max(self.width, ids.shape[1])
        if needed * _SLOTS_PER_ID > len(self._slots) or width > self.width:
            # Spare slots would miss the cache, so ids that repeat get room only as they come.
            room = self._expected if 0 < self.size == self._rows else 2 * needed
            room = min(room, self._expected) if needed <= self._expected else 2 * needed
            slots = np.zeros((room * _SLOTS_PER_ID + 2, width + 1), np.uint64)
            if self.size:
                loops.move(self._slots, (0,) * self.width, slots)
            self._slots = slots
        if ids.shape[1] < width:
            ids = np.pad(ids, ((0, 0), (0, width - ids.shape[1])))
            ids.flags.writeable = False
        numbers, self._rows = np.empty(len(ids), np.int32), self._rows + len(ids)
        self.size = loops.look_up(ids, (0,) * width, self._slots, self.size, True, numbers)
        return numbers

    def find(self, ids: pl.Series) -> Numbers:
        """Each id's number, or -1. Several threads may look at once."""
        numbers = np.empty(len(ids), np.int32)
        words = words_of([ids], self.width)
        loops.look_up(words, (0,) * self.width, self._slots, self.size, False, numbers)
        return numbers
