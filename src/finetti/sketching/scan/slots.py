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
# Those of the `excess_terms` that are not added up.
EXTREMES = frozenset({"most", "least", "smallest"})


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


def excess_terms(
    count: Any, so_far: Any, size: Any, is_last: Any, probability: float
) -> dict[str, Any]:
    """What a cluster's rows in one slot add to its class's power sums, and its extremes.

    The ``start`` terms total to the sums before any slot.
    """
    start = size * -probability
    after, before = so_far + start, so_far - count + start
    terms = {"most": after, "least": before, "smallest": size, "start0": is_last}
    high, low = after, before
    for k in (1, 2, 3):
        terms |= {f"change{k}": high - low, f"start{k}": terms[f"start{k - 1}"] * start}
        high, low = high * after, low * before
    return terms


def excesses(terms: Mapping[str, Floats], at: Ints, kind: Ints, probability: float) -> Excesses:
    """Total `excess_terms` that each belong to the bin ``at`` and the class ``kind``, from 1."""
    bins, classes = at.max() + 1, kind.max()
    cell = (at + 1) * classes + kind - 1
    sums = np.zeros((4, bins + 1, classes))
    for k in range(4):
        if k:
            sums[k].flat = np.bincount(cell, terms[f"change{k}"], sums[k].size)
        sums[k, 0] = np.bincount(kind, terms[f"start{k}"])[1:]
    # Excesses only rise, from -p to 1 - p times the cluster's size.
    smallest = terms["smallest"].min()
    most = np.full(bins + 1, -probability * smallest)
    least = np.full(bins + 1, (1 - probability) * smallest)
    np.maximum.at(most[1:], at, terms["most"])
    np.minimum.at(least, at, terms["least"])
    most, least = np.maximum.accumulate(most), np.minimum.accumulate(least[::-1])[::-1]
    values, masses = _two_atoms(*sums.cumsum(axis=1))
    values = np.clip(values, least[:, None], most[:, None])
    # An excess of exactly zero counts as reaching the quantile, so rounding must not hide one.
    values, least, most = (np.round(excess, 9) for excess in (values, least, most))
    return Excesses(round(sums[0].sum()), values, masses, least, most)


def _two_atoms(n: Floats, first: Floats, second: Floats, third: Floats) -> tuple[Floats, Floats]:
    mean = first / n
    variance = np.maximum(second / n - mean**2, 0) * (n > 1)
    m3 = third - n * mean * (3 * variance + mean**2)
    offsets, masses = two_point_rule(n.ravel(), variance.ravel(), m3.ravel())
    pairs = (2, *n.shape)
    return np.hstack(list(mean + offsets.reshape(pairs))), np.hstack(list(masses.reshape(pairs)))
