"""What both ways of ranking share: the bins about a quantile, and the clusters' sums in them.

Bins are single values near the quantile and widen away from it. Each has a *slot*, its number
counted from the quantile's own. The formulas take Narwhals expressions and arrays alike.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.dirichlet.atoms import two_point_rule
from finetti.stats.dirichlet.quantile import Excesses

# Bins to each standard deviation of the quantile's rank, which keeps any bin's chance near 0.001.
_BINS_PER_SD = 400
# How far the quantile's rank can stray: standard deviations, plus room for a prior's mass.
_REACH_SDS, _REACH_ROWS = 8, 1_000
# Clusters are pooled into this many classes, the largest alone or in pairs.
_CLASSES = 16
# The place from which all clusters are in the last class.
PLACES = (_CLASSES - 1) * (_CLASSES - 2)


def reach(rows: Any, probability: float) -> Any:
    """The distance in ranks past which a group's rows need not be told apart."""
    return (rows * (probability * (1 - probability))) ** 0.5 * _REACH_SDS + _REACH_ROWS


def clustered_reach(squares: Any, largest: Any, probability: float) -> Any:
    """As `reach`, from the clusters' squared sizes. The prior may add any group's ``largest``."""
    spread = (squares + largest * largest) ** 0.5 * max(probability, 1 - probability)
    return spread * _REACH_SDS + _REACH_ROWS


def slots_away(distance: Any, rows: Any, probability: float) -> Any:
    """The slots, before rounding down, between the quantile and a value so many ranks from it.

    They widen in step with the distance, so they suit a posterior that clustering has widened.
    """
    sd = (rows * (probability * (1 - probability))) ** 0.5
    # A small power stands in for the logarithm, which PostgreSQL would take in decimals.
    return ((distance / (sd + 2) + 1) ** (1 / 32) - 1) * (32 * _BINS_PER_SD) + 1


def cluster_order(size: Any, total_of_slots: Any) -> Any:
    """What clusters are sorted by. Ties in size go by ranks, since engines sort ids differently."""
    return size + total_of_slots / size / 2**16


def cluster_class(place: Any) -> Any:
    """The class, from 1 and before rounding down, of the cluster in this place from the top."""
    return place * _CLASSES / (place + (_CLASSES - 2))


def start_terms(size: Any, copies: Any, probability: float) -> dict[str, Any]:
    """What so many ``copies`` of a cluster add to its class's power sums before any slot."""
    start, terms = size * -probability, {"start0": copies}
    for k in (1, 2, 3):
        terms[f"start{k}"] = terms[f"start{k - 1}"] * start
    return terms


def step_terms(count: Any, so_far: Any, size: Any, probability: float) -> dict[str, Any]:
    """What a cluster's rows in one slot add to its class's power sums, and to the extremes."""
    start = size * -probability
    high, low = after, before = so_far + start, so_far - count + start
    terms = {"most": after, "least": before, "change1": high - low}
    for k in (2, 3):
        high, low = high * after, low * before
        terms[f"change{k}"] = high - low
    return terms


class PowerSums:
    """Totals one group's terms. Each belongs to a class, its ``kind``, counted from 1."""

    def __init__(self, bins: int, classes: int, smallest: float, probability: float) -> None:
        self._sums = np.zeros((4, classes, bins + 1))
        # Excesses only rise, from -p to 1 - p times the cluster's size.
        self._most = np.full(bins + 1, -probability * smallest)
        self._least = np.full(bins + 1, (1 - probability) * smallest)

    def start(self, terms: Mapping[str, Floats], kind: Ints) -> None:
        """Take in `start_terms`."""
        for k, sums in enumerate(self._sums):
            sums[:, 0] += np.bincount(kind, terms[f"start{k}"], len(sums) + 1)[1:]

    def step(self, terms: Mapping[str, Floats], at: Ints, kind: Ints, copies: Any = 1.0) -> None:
        """Take in so many ``copies`` of `step_terms`, which each belong to the bin ``at``."""
        cell = (kind - 1) * len(self._most) + at + 1
        for k in (1, 2, 3):
            np.add.at(self._sums[k].reshape(-1), cell, terms[f"change{k}"] * copies)
        np.maximum.at(self._most[1:], at, terms["most"])
        np.minimum.at(self._least, at, terms["least"])

    def excesses(self) -> Excesses:
        """Two atoms for each class, before any bin and after each."""
        most = np.maximum.accumulate(self._most)
        least = np.minimum.accumulate(self._least[::-1])[::-1]
        # The classes of a few large clusters change in few bins.
        is_new = (self._sums[0] != 0) | (self._sums[1] != 0)
        changes = zip(self._sums.swapaxes(0, 1), map(np.flatnonzero, is_new), strict=True)
        atoms = _two_atoms(*np.hstack([own.take(at, axis=1).cumsum(axis=1) for own, at in changes]))
        latest = is_new.cumsum().reshape(is_new.shape) - 1
        values, masses = (each.take(latest, axis=1).reshape(-1, len(most)) for each in atoms)
        # An excess of exactly zero counts as reaching the quantile, so rounding must not hide one.
        values, least, most = (np.round(x, 9) for x in (values.clip(least, most), least, most))
        return Excesses(round(self._sums[0].sum()), values.T, masses.T, least, most)


def _two_atoms(n: Floats, first: Floats, second: Floats, third: Floats) -> tuple[Floats, Floats]:
    mean = first / n
    variance = np.maximum(second / n - mean**2, 0) * (n > 1)
    m3 = third - n * mean * (3 * variance + mean**2)
    offsets, masses = two_point_rule(n, variance, m3)
    return mean + offsets, masses
