"""A capped column's tally from the uncapped one's, whose cells were parted at the bounds."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from finetti.limits import SMALLEST_SPREAD
from finetti.sketching.scan import bins
from finetti.sketching.scan.bins import Block
from finetti.sketching.scan.tally import Tally


def within_bounds(tally: Tally, capped: Block) -> Tally:
    """The same cells, but that those past each bound become one, of units that all lie on it."""
    keys, sums = tally.keys.copy(), tally.sums.copy()
    (group, lead_bin), side = bins.split_key(keys), keys % bins.SIZES - bins.SIZES // 2
    (past,) = ((side != 0) & (lead_bin < bins.LEFT_OUT)).nonzero()
    group, side, count = group[past], side[past], sums[past, bins.COUNT]
    floor, cap = tally.binning.block.bounds
    value = np.where(side < 0, floor, cap)
    lead = value - tally.binning.fits(tally.groups)[group, 0]
    lead[abs(lead) < SMALLEST_SPREAD] = 0
    keys[past] = bins.cell_key(group, side * (bins.LEFT_OUT - 1), side)
    sums[past, bins.LOW] = sums[past, bins.HIGH] = lead
    sums[past, bins.S1 : bins.S4 + 1] = count[:, None] * lead[:, None] ** np.arange(1, 5)
    sums[past, bins.ZEROS] = count * (value == 0)
    return Tally.total([Tally(replace(tally.binning, block=capped), tally.groups, keys, sums)])
