"""The compiled inner loops of the two bootstraps, for values that few units share.

Each draw has a random 64-bit key, and its i-th random number is a hash of the key and i
(SplitMix64). No number depends on the one before, so the loops compile to vector instructions.
Values come in blocks, between ``edges``, within which they all have the same count. A block is
visited once for all draws, while it is in the cache.
"""

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats, Ints
from finetti.stats.jit import F, machine_code

Keys = NDArray[np.uint64]

_ONE = np.uint64(np.float64(1).view(np.uint64))
_ROOT_HALF = np.int64(np.float64(np.sqrt(0.5)).view(np.int64))
_GUIDE_BITS = 10
_LOG_2 = float(np.log(2))


def _compiled(function: F) -> F:
    # Sums may be reordered, or they could not use vector instructions.
    return machine_code(function, error_model="numpy", fastmath={"reassoc", "contract", "nsz"})


@_compiled
def random_bits(key: np.uint64, position: int) -> np.uint64:
    """The 64 bits at ``position`` in the SplitMix64 stream that ``key`` seeds."""
    z = key + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@_compiled
def _uniform(bits: np.uint64) -> float:
    """The number in (0, 1] that the top 52 bits spell."""
    return float(2.0 - np.uint64((bits >> np.uint64(12)) | _ONE).view(np.float64))


@_compiled
def minus_log(u: float) -> float:
    """``-log(u)``, to 1e-13.

    The C library's logarithm does not vectorise. Here u = m * 2**e with m near 1, and
    log(m) = 2 * artanh((m - 1) / (m + 1)), whose series is short.
    """
    word = np.float64(u).view(np.int64)
    exponent = (word - _ROOT_HALF) >> 52
    mantissa = np.int64(word - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    tail = 1 / 9 + t * (1 / 11 + t * (1 / 13 + t * (1 / 15)))
    series = 1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * tail)))
    return float(-2 * s * series - np.int32(exponent) * _LOG_2)


@_compiled
def weighted_totals(columns: Floats, edges: Ints, keys: Keys, counts: Ints) -> Floats:
    """For each key, both columns' totals under Gamma weights of shape ``counts[block]``.

    Such a weight is minus the log of a product of that many uniform numbers.
    """
    totals = np.zeros((len(keys), 2))
    for block, count in enumerate(counts):
        start, stop = edges[block], edges[block + 1]
        top, bottom = columns[0, start:stop], columns[1, start:stop]
        products = np.empty(len(top))
        for draw, key in enumerate(keys):
            products[:] = 1.0
            for unit in range(count):
                for row in range(len(top)):
                    products[row] *= _uniform(random_bits(key, (unit << 32) + start + row))
            above = below = 0.0
            for row in range(len(top)):
                weight = minus_log(products[row])
                above += weight * top[row]
                below += weight * bottom[row]
            totals[draw, 0] += above
            totals[draw, 1] += below
    return totals


@_compiled
def resampled_totals(columns: Floats, edges: Ints, keys: Keys, picks: Ints, both: bool) -> Floats:
    """For each key, the totals of ``picks[draw, block]`` values taken at random from each block.

    Unless ``both``, the second column is all ones and need not be read.
    """
    totals = np.zeros((len(keys), 2))
    words = np.empty(picks.max() // 2 + 1, np.uint64)
    for block in range(picks.shape[1]):
        start, stop = edges[block], edges[block + 1]
        for draw, key in enumerate(keys):
            count = picks[draw, block]
            for word in range(count // 2 + 1):
                words[word] = random_bits(key, (block << 32) + word)
            chosen = words.view(np.uint32)[:count]
            totals[draw, 0] += _gathered(columns[0, start:stop], chosen)
            totals[draw, 1] += _gathered(columns[1, start:stop], chosen) if both else count
    return totals


@_compiled
def poisson_totals(columns: Floats, edges: Ints, keys: Keys, rates: Floats) -> Floats:
    """For each key, both columns' totals under Poisson(``rates[block]``) weights, and theirs."""
    totals = np.zeros((len(keys), 3))
    for block, rate in enumerate(rates):
        start, stop = edges[block], edges[block + 1]
        top, bottom = columns[0, start:stop], columns[1, start:stop]
        bounds, guide = _poisson_table(rate)
        for draw, key in enumerate(keys):
            above = below = units = 0.0
            for row in range(len(top)):
                bits = random_bits(key, start + row)
                weight = guide[bits >> np.uint64(64 - _GUIDE_BITS)]
                while bounds[weight] <= bits >> np.uint64(11):
                    weight += np.uint64(1)
                above += weight * top[row]
                below += weight * bottom[row]
                units += weight
            totals[draw, 0] += above
            totals[draw, 1] += below
            totals[draw, 2] += units
    return totals


@_compiled
def _poisson_table(rate: float) -> tuple[Keys, Keys]:
    """The CDF in 53-bit integers, and where to start searching it for each few leading bits."""
    bounds = np.empty(int(rate + 10 * np.sqrt(rate) + 25), np.uint64)
    guide = np.empty(2**_GUIDE_BITS, np.uint64)
    chance, total, filled = np.exp(-rate), 0.0, 0
    for value in range(len(bounds)):
        total = total + chance if value < len(bounds) - 1 else 1.0
        chance *= rate / (value + 1)
        bounds[value] = total * 2.0**53
        while filled < min(total * len(guide), len(guide)):
            guide[filled] = value
            filled += 1
    return bounds, guide


@_compiled
def _gathered(values: Floats, chosen: NDArray[np.uint32]) -> float:
    total, size = 0.0, np.uint64(len(values))
    for pick in range(len(chosen)):
        total += values[(np.uint64(chosen[pick]) * size) >> np.uint64(32)]
    return total
