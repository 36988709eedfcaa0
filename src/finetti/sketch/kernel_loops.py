"""The kernel's compiled loops. Each takes one signature, so that a cold cache compiles it once."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from finetti.limits import LARGEST_VALUE, SMALLEST_SPREAD
from finetti.sketch.bins import (
    BAD_COUNT,
    BINS_PER_DOUBLING,
    COUNT,
    EDGE,
    FIXED,
    HIGH,
    LARGEST_COUNT,
    LEFT_OUT,
    LOW,
    NO_UNITS,
    ROWS,
    S1,
    S2,
    S3,
    S4,
    ZEROS,
    cell_key,
)

FULL = -1
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

_loop: Any = njit(cache=True, nogil=True, error_model="numpy")
_inline: Any = njit(inline="always")
_cell_key = _inline(cell_key)


@_inline
def _place(key, slots, keys, shift):
    """The slot that holds ``key``'s position in ``keys``, or the free one where it belongs."""
    slot = (np.uint64(key) * _GOLDEN) >> shift
    while slots[slot] and keys[np.uint64(slots[slot] - 1)] != key:
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@_inline
def _signed_bin(value, together):
    square = value * value
    exponent = (np.float64(square * square * EDGE).view(np.int64) >> 52) // together
    return -exponent if value < 0 else exponent


@_loop
def number_groups(hashes, slots, shift, keys, first_rows, numbers):
    """Number each row's hash by first appearance. Returns how many there are, or FULL."""
    used = 0
    for row in range(len(hashes)):
        slot = _place(hashes[row], slots, keys, shift)
        if not slots[slot]:
            if used == len(keys):
                return FULL
            keys[used], first_rows[used] = hashes[row], row
            used += 1
            slots[slot] = used
        numbers[row] = slots[slot] - 1
    return used


@_loop
def add_rows(columns, weights, numbers, fits, is_ratio, missing_is_zero, slots, shift, keys, sums):
    """Add each row to its cell's sums. Returns the number of cells, or FULL."""
    k = len(columns)
    used = 0
    u = np.empty(k)
    for row in range(len(numbers)):
        group = np.uint64(numbers[row])
        complete, flawed = True, False
        for j in range(k):
            value = columns[j][row]
            size = abs(value)
            if not size <= LARGEST_VALUE:
                complete &= missing_is_zero and value != value
                flawed, size = True, 0.0
            u[j] = value if size >= SMALLEST_SPREAD else 0.0
        is_zero = u[0] == 0
        denominator = _signed_bin(u[1], BINS_PER_DOUBLING) if k > 1 and is_ratio else 0
        for j in range(1, k):
            u[0] -= fits[group, k + j - 1] * u[j]
        for j in range(k):
            u[j] -= fits[group, j]
        lead = u[0] if abs(u[0]) >= SMALLEST_SPREAD else 0.0
        lead_bin = _signed_bin(lead, 1) if complete else LEFT_OUT
        weight = 1.0
        if len(weights):
            weight = weights[row]
            if not 0 <= weight <= LARGEST_COUNT or weight != np.floor(weight):
                lead_bin, weight = BAD_COUNT, 0.0
            elif weight == 0 and complete:
                lead_bin = NO_UNITS

        key = _cell_key(np.int64(group), lead_bin, denominator)
        slot = _place(key, slots, keys, shift)
        if not slots[slot]:
            if used == len(keys):
                return FULL
            for place in range(sums.shape[1]):
                sums[used, place] = 0.0
            keys[used], sums[used, LOW], sums[used, HIGH] = key, lead, lead
            used += 1
            slots[slot] = used
        cell = np.uint64(slots[slot] - 1)

        square = lead * lead
        sums[cell, COUNT] += weight
        sums[cell, S1] += weight * lead
        sums[cell, S2] += weight * square
        sums[cell, S3] += weight * (square * lead)
        sums[cell, S4] += weight * (square * square)
        sums[cell, ZEROS] += weight * is_zero
        sums[cell, LOW] = min(sums[cell, LOW], lead)
        sums[cell, HIGH] = max(sums[cell, HIGH], lead)
        sums[cell, ROWS] += 1.0
        place = FIXED + 3 * k - 1
        for i in range(1, k):
            sums[cell, FIXED + 2 * k + i - 1] += weight * u[i]
            for j in range(i + 1):
                sums[cell, place] += weight * (u[i] * u[j])
                place += 1
        if flawed:
            for j in range(k):
                value = columns[j][row]
                sums[cell, FIXED + j] += value != value
                sums[cell, FIXED + k + j] += abs(value) > LARGEST_VALUE
    return used
