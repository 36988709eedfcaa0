"""What both ways of ranking share: the bins about a quantile, and the classes of clusters.

Bins are single values near the quantile and widen away from it. Each has a *slot*, its number
counted from the quantile's own. The formulas take Narwhals expressions and arrays alike.
"""

from typing import Any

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
