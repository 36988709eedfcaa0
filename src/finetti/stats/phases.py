"""The runs of time over which units were shared among the arms in one way."""

from __future__ import annotations

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.significance import chi_square_point

# The aim for the chance that a steady split is cut. The bound on it is not tight.
_FALSE_ALARM = 0.004
# Cuts between neighbouring slots are so alike that any number count as at most this many tests.
_MOST_TESTS = 100
# More slots than this are taken several at a time, and each cut is then placed exactly.
_MOST_SLOTS = 400


def phase_starts(counts: Floats) -> list[int]:
    """The first slot of each phase, from the (slots, arms) counts of units in order of time.

    The phases maximise the multinomial likelihood, less a price for each cut that chance seldom
    pays. Outcomes play no part, so the cuts cannot bias an effect.

    >>> phase_starts(np.array([[990, 10], [1020, 8], [905, 95], [510, 490], [495, 505]]))
    [0, 2, 3]
    """
    slots, arms = counts.shape
    if slots < 2 or arms < 2:
        return [0]
    price = chi_square_point(_FALSE_ALARM / min(slots - 1, _MOST_TESTS), arms - 1) / 2
    before = np.vstack([np.zeros(arms), counts.cumsum(axis=0)])
    edges = np.unique(np.linspace(0, slots, min(slots, _MOST_SLOTS) + 1).astype(int))
    cuts = edges[_best_cuts(before[edges], price)].tolist()
    if len(edges) > slots:
        return list(cuts[:-1])
    near = [_best_cut(before, *pair) for pair in zip(cuts, cuts[2:], strict=False)]
    edges = np.unique(cuts + near)
    return list(edges[_best_cuts(before[edges], price)].tolist()[:-1])


def _fit(counts: Floats) -> Floats:
    """The log-likelihood of each row of counts under its own shares."""
    shares = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    return np.asarray(np.vecdot(counts, np.log(np.maximum(shares, 1e-300))))


def _best_cuts(before: Floats, price: float) -> list[int]:
    """The best partition of cumulative counts, with both its ends, by dynamic programming."""
    scores, last = np.zeros(len(before)), [0]
    for end in range(1, len(before)):
        totals = scores[:end] + _fit(before[end] - before[:end])
        last.append(int(totals.argmax()))
        scores[end] = totals[last[end]] - price
    cuts = [len(before) - 1]
    while cuts[-1]:
        cuts.append(last[cuts[-1]])
    return cuts[::-1]


def _best_cut(before: Floats, start: int, end: int) -> int:
    inside = before[start + 1 : end]
    return start + 1 + int((_fit(inside - before[start]) + _fit(before[end] - inside)).argmax())
