"""The compiled inner loops of the two bootstraps, for values that few units share.

Each draw has a random 64-bit key, and its i-th random number is a hash of the key and i
(SplitMix64). No number depends on the one before, so the loops compile to vector instructions.
Rows are visited a block at a time, for all draws, so that they are read from memory once.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats, Ints

BLOCK = 2048

_ONE = np.uint64(np.float64(1).view(np.uint64))
_ROOT_HALF = np.int64(np.float64(np.sqrt(0.5)).view(np.int64))
_LOG_2 = float(np.log(2))

_compiled: Any = numba.njit(
    nogil=True, cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz"}
)


@_compiled
def random_bits(key: np.uint64, position: int) -> np.uint64:
    """The 64 bits at ``position`` in the SplitMix64 stream that ``key`` seeds."""
    z = key + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@_compiled
def exponential(bits: np.uint64) -> float:
    """``-log(u)`` to 1e-13, for the ``u`` in (0, 1] that the top 52 bits spell.

    The C library's logarithm does not vectorise. Here u = m * 2**e with m near 1, and
    log(m) = 2 * artanh((m - 1) / (m + 1)), whose series is short.
    """
    uniform = 2.0 - np.uint64((bits >> np.uint64(12)) | _ONE).view(np.float64)
    word = np.float64(uniform).view(np.int64)
    exponent = (word - _ROOT_HALF) >> 52
    mantissa = np.int64(word - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    tail = 1 / 9 + t * (1 / 11 + t * (1 / 13 + t * (1 / 15)))
    series = 1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * tail)))
    return float(-2 * s * series - np.int32(exponent) * _LOG_2)


@_compiled
def weighted_totals(rows: Floats, keys: NDArray[np.uint64]) -> Floats:
    """For each key, the totals of both columns of ``rows`` (2, n) under Exponential(1) weights."""
    totals = np.zeros((len(keys), 2))
    for start in range(0, rows.shape[1], BLOCK):
        top, bottom = rows[0, start : start + BLOCK], rows[1, start : start + BLOCK]
        for draw, key in enumerate(keys):
            above = below = 0.0
            for row in range(len(top)):
                weight = exponential(random_bits(key, start + row))
                above += weight * top[row]
                below += weight * bottom[row]
            totals[draw, 0] += above
            totals[draw, 1] += below
    return totals


@_compiled
def resampled_totals(rows: Floats, keys: NDArray[np.uint64], picks: Ints, both: bool) -> Floats:
    """For each key, the totals of ``picks[draw, block]`` rows taken at random from each block.

    Unless ``both``, the second column is all ones and need not be read.
    """
    totals = np.zeros((len(keys), 2))
    words = np.empty(picks.max() // 2 + 1, np.uint64)
    for block in range(picks.shape[1]):
        start = block * BLOCK
        top, bottom = rows[0, start : start + BLOCK], rows[1, start : start + BLOCK]
        for draw, key in enumerate(keys):
            count = picks[draw, block]
            for word in range(count // 2 + 1):
                words[word] = random_bits(key, (block << 32) + word)
            chosen = words.view(np.uint32)[:count]
            totals[draw, 0] += _gathered(top, chosen)
            totals[draw, 1] += _gathered(bottom, chosen) if both else count
    return totals


@_compiled
def _gathered(values: Floats, chosen: NDArray[np.uint32]) -> float:
    total, size = 0.0, np.uint64(len(values))
    for pick in range(len(chosen)):
        total += values[(np.uint64(chosen[pick]) * size) >> np.uint64(32)]
    return total
