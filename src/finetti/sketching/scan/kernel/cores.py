"""The smallest leads of a large group, which share one bin on each side of zero.

Most of its cells would lie there, a few rows in each, and tell nothing that their moments do not.
Sizes have no core. A whale can move the slope until the smallest of them are an arm's extremes,
and if bins hid those, the default prior would take like arms for unalike.
"""

from __future__ import annotations

import numpy as np

from finetti.sketching.scan.kernel.steps import Numbers
from finetti.stats.arrays import Floats, Ints

# The core holds this share of the leads that are not zero. Twice as much would blur the predicted
# total of a few units.
_SHARE = 0.1
# A group needs this many such values in the sample, and so `_CLOSEST` times as many in the batch.
_FEWEST_SAMPLED = 64
_CLOSEST = 31
_SAMPLED_A_GROUP = 256
# A shorter batch has few cells anyway.
_FEWEST_ROWS = 2**15


def cores_of(columns: tuple[Floats, ...], numbers: Numbers, fits: Floats) -> Floats:
    """How far each group's core reaches in its lead, from a sample of the rows, and then zeros.

    ``fits`` has a column for each group.
    """
    k, groups = len(columns), fits.shape[1]
    if len(numbers) < _FEWEST_ROWS:
        return np.zeros((2, groups))
    # The step is odd, so that arms which take turns are all sampled.
    step = max(len(numbers) // (_SAMPLED_A_GROUP * groups) | 1, _CLOSEST)
    group, x = numbers[::step].astype(np.int64), np.array([each[::step] for each in columns])
    fit = fits.take(group, axis=1)
    with np.errstate(all="ignore"):
        lead = x[0] - fit[0] - (fit[k:] * x[1:]).sum(axis=0)
        sizes = np.abs(lead).astype(np.float32)
    return np.array([_share_of(sizes, group, groups), np.zeros(groups)])


def _share_of(sizes: Floats, group: Ints, groups: int) -> Floats:
    """The `_SHARE` quantile of each group's positive sizes, or zero. They sort as their bits do."""
    keys = np.sort((group << 32 | sizes.view(np.int32))[(sizes > 0) & (sizes < np.inf)])
    starts = keys.searchsorted(np.arange(groups + 1) << 32)
    counts, found = np.diff(starts), np.zeros(groups)
    (large,) = (counts >= _FEWEST_SAMPLED).nonzero()
    chosen = keys[starts[large] + (counts[large] * _SHARE).astype(np.int64)]
    found[large] = chosen.astype(np.int32).view(np.float32)
    return found
