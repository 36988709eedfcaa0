"""A roster gives each id a number, from zero in the order of arrival. No two ids share one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from finetti.data.pieces import read_only, whole_numbers
from finetti.sketching.prepare.totalling import roster_loops as loops
from finetti.sketching.prepare.totalling.roster_loops import Numbers, Words

# Every id is kept as wide as the longest, so longer ones than this are left to Polars' own join.
_LONGEST_ID = 64
_SLOTS_PER_ID = 2
# How often these first ids repeat shows how much room to make.
_TRIAL_IDS = 2**15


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
        last = whole_numbers(ids).view(np.uint64)[:, None]
    else:
        text = ids.bin.encode("hex") if ids.dtype == pl.Binary else ids.cast(pl.String)
        last = _packed(text, width)
    if not codes:
        return last
    return np.column_stack([*(each.to_numpy().astype(np.uint64) for each in codes), last])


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
        self._known: Words = np.zeros((0, 1), np.uint64)
        self._slots = np.zeros(loops.NEAR + 1, np.uint32)

    @property
    def width(self) -> int:
        """The words in the longest id."""
        return int(self._known.shape[1])

    @property
    def ids(self) -> Words:
        """The ids, by number."""
        return self._known[: self.size]

    @property
    def index(self) -> tuple[loops.Slots, np.uint32, tuple[int, ...]]:
        """What the compiled loops find a number by."""
        return self._slots, np.uint32(2 ** len(self._known).bit_length() - 1), (0,) * self.width

    def enrol(self, ids: Words) -> Numbers:
        """Each id's number, which is the next one if the id is new."""
        if not self._rows and len(ids) > _TRIAL_IDS:
            return np.concatenate([self.enrol(ids[:_TRIAL_IDS]), self.enrol(ids[_TRIAL_IDS:])])
        needed, room = self.size + len(ids), len(self._known)
        if needed > room:
            room = self._likely_size(needed)
        if room > len(self._known) or ids.shape[1] > self.width:
            self._make_room(room, max(self.width, ids.shape[1]))
        self._rows += len(ids)
        return self._look_up(ids, adds=True)

    def find(self, ids: pl.Series) -> Numbers:
        """Each id's number, or -1. Several threads may look at once."""
        return self._look_up(words_of([ids], self.width), adds=False)

    def guess(self, ids: Words) -> Numbers:
        """As `find`, but with no ids compared, so that a number may be wrong. A -1 never is."""
        loops.guess(ids, *self.index, True, numbers := np.empty(len(ids), np.int32))
        return numbers

    def _likely_size(self, needed: int) -> int:
        """Room for the ids to come. Spare slots would miss the cache, and growing takes a pass.

        Among n rows drawn at random from N ids, about n**2 / 2N repeat one. N gets a quarter more.
        """
        room, repeats = 2 * needed, self._rows - self.size
        if self.size and not repeats:
            room = self._expected
        elif self._rows == _TRIAL_IDS:
            room = max(needed + 5 * self._rows**2 // (8 * repeats), room)
        return min(room, self._expected) if needed <= self._expected else 2 * needed

    def _make_room(self, room: int, width: int) -> None:
        enrolled, self.size = self.ids, 0
        self._known = np.empty((room, width), np.uint64)
        self._slots = np.zeros(room * _SLOTS_PER_ID + loops.NEAR + 1, np.uint32)
        self._look_up(enrolled, adds=True)

    def _look_up(self, ids: Words, *, adds: bool) -> Numbers:
        if ids.shape[1] < self.width:
            ids = np.pad(ids, ((0, 0), (0, self.width - ids.shape[1])))
        numbers, known = np.empty(len(ids), np.int32), self._known
        self.size = loops.look_up(read_only(ids), *self.index, known, self.size, adds, numbers)
        return numbers
