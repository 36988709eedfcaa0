"""The values in one of a sketch's bins, as near as its ends and four moments tell.

Two atoms for a bin give the posterior of a mean, but the total of a few units shows single values.
"""

from __future__ import annotations

import math

import numpy as np

from finetti.stats.arrays import Floats

_ROUNDING = 1e-6
# The steps that all bins share. One whose values huddle in a small part of it needs more.
_STEPS, _MOST_STEPS = 256, 512
# An end that may hold this much of a bin is taken to be a common value, such as a cap.
_COMMON_END = 0.6


def unbin(
    low: float, high: float, mean: float, m2: float, m3: float, m4: float, weight: float
) -> tuple[Floats, Floats] | None:
    """Values and their shares, given central moments; None if two atoms are as good.

    Up to three distinct values are recovered. More are spread out with their mean and variance,
    in steps that are finer the greater the bin's ``weight``, which is its share of the units.

    >>> values, shares = unbin(1, 3, 2, 0.5, 0, 0.5, weight=1)
    >>> values.tolist(), shares.round(9).tolist()
    ([1.0, 2.0, 3.0], [0.25, 0.5, 0.25])
    """
    sd = math.sqrt(max(m2, 0))
    if not (sd > 0 and low < mean < high):
        return None
    a, b, skew, fourth = (low - mean) / sd, (high - mean) / sd, m3 / m2 / sd, m4 / m2 / m2
    # Weighting by (x - a)(b - x) leaves only the values between the ends. These are its moments.
    w0, w1, w2 = -a * b - 1, a + b - skew, (a + b) * skew - a * b - fourth
    if w0 <= _ROUNDING:
        return np.array([low, high]), np.array([b, -a]) / (b - a)
    middle = w1 / w0
    if abs(w2 - w1 * middle) <= _ROUNDING * fourth and a < middle < b:
        nodes = np.array([a, middle, b])
        one, other = np.roll(nodes, 1), np.roll(nodes, 2)
        shares = (1 + one * other) / ((nodes - one) * (nodes - other))
        return np.array([low, mean + sd * middle, high]), shares.clip(0)
    for end, value in ((a, low), (b, high)):
        # The most that four moments allow at a point is the Christoffel function there.
        room = max(fourth - skew**2 - 1, _ROUNDING)
        share = 1 / (1 + end**2 + (end**2 - skew * end - 1) ** 2 / room)
        if share > _COMMON_END:
            moved = -share * end / (1 - share)
            variance = m2 * ((1 - share * end**2) / (1 - share) - moved**2)
            if rest := _spread(low, high, mean + sd * moved, variance, weight):
                return np.append(rest[0], value), np.append(rest[1] * (1 - share), share)
    found = _spread(low, high, mean, m2, weight)
    return found and (found[0], _tilted((found[0] - mean) / sd, found[1], skew, fourth))


def _tilted(scores: Floats, shares: Floats, skew: float, fourth: float) -> Floats:
    """The shares nearest in entropy that have all four moments, if Newton's method finds them."""
    errors, tilted = scores ** np.arange(1, 5)[:, None] - [[0], [1], [skew], [fourth]], shares
    for _ in range(30):
        missed = errors @ tilted
        if np.abs(missed).max() < _ROUNDING:
            return tilted
        change = np.linalg.lstsq((errors * tilted) @ errors.T, -missed)[0] @ errors
        tilted = tilted * np.exp(change / max(change.max() / 3, 1))
        tilted /= tilted.sum()
    return shares


def _spread(
    low: float, high: float, mean: float, variance: float, weight: float
) -> tuple[Floats, Floats] | None:
    """A beta-binomial on even steps from ``low`` to ``high``: whole ones, if both are whole."""
    span, most = high - low, (mean - low) * (high - mean)
    if not 0 < variance < most:
        return None
    fewest = math.floor(most / variance) + 1
    is_whole = span % 1 == 0 and max(fewest, 3) <= span <= _MOST_STEPS
    steps = int(span) if is_whole else max(2 * fewest, math.ceil(_STEPS * min(weight, 1)))
    if steps > _MOST_STEPS:
        return None
    mass = steps * (most - variance) / (steps * variance - most)
    up, down, k = mass * (mean - low) / span, mass * (high - mean) / span, np.arange(steps)
    ratios = (steps - k) * (up + k) / ((k + 1) * (down + (steps - k - 1)))
    logs = np.append(0, np.log(ratios).cumsum())
    shares = np.exp(logs - logs.max())
    return np.linspace(low, high, steps + 1), shares / shares.sum()
