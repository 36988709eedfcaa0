"""The compiled loops over rows whose clusters are numbered."""

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats
from finetti.stats.jit import load_soon, machine_code

Numbers = NDArray[np.int32]

UNSEEN, SEVERAL = -1, -2
# Memory is asked for this many rows before it is needed, so that the cache misses overlap.
_AHEAD = 32


@machine_code
def note_arms(clusters: Numbers, arms: Numbers, seen: Numbers) -> None:
    """Keep each cluster's arm in ``seen``, or that it has SEVERAL."""
    for row in range(len(clusters)):
        cluster = np.uint32(clusters[row])
        is_same = (seen[cluster] == UNSEEN) | (seen[cluster] == arms[row])
        seen[cluster] = arms[row] if is_same else SEVERAL


@machine_code
def add(places: Numbers, columns: tuple[Floats, ...], sums: Floats) -> None:
    """Add each row to its place's ``sums``, which are NaN until they have a value."""
    for row in range(len(places)):
        load_soon(sums, np.int64(places[min(row + _AHEAD, len(places) - 1)]) * (len(columns) + 1))
        own = sums[np.uint32(places[row])]
        for j in range(len(columns)):
            value, before = columns[j][row], own[j]
            after = value if np.isnan(before) else before + value
            own[j] = before if np.isnan(value) else after
        # The last marks a place that has rows.
        own[len(columns)] = 0.0
