"""Ranking local rows. They have a value, and perhaps a group, a count and a cluster.

A sample gives each group a window of values about its quantile. One pass counts the rows on each
side of it and copies the few inside, which are sorted. The counts show if a window was too narrow.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from finetti import limits
from finetti.sketching.scan import slots
from finetti.sketching.scan.kernel.owners import Clusters, Owners
from finetti.sketching.scan.kernel.sift_loop import INSIDE
from finetti.sketching.scan.kernel.sifting import Batch, Reader, Sifted
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.arrays import Floats, run_starts
from finetti.stats.dirichlet.quantile import Ranks, target_rank_share

# A prime, so that arms which take turns are all sampled.
_STRIDE = 61
# Several times this many rows are sampled at an odd multiple of it, which bounds the sample.
_LONG_TABLE = 2**26
_FEWEST_SAMPLED = 100
# The room that a window leaves for the sample's error: at first, and if it proves too narrow.
_SAMPLING_SDS = (3.5, 20.0, np.inf)


def ranked(
    reader: Reader, probability: float, groups: int, *, ignores_zeros: bool = False
) -> dict[int, Ranks]:
    """The bins about the quantile in each group with rows. Groups' numbers are below ``groups``.

    Values that are missing or past the limit are ignored.
    """
    owners = Owners(reader) if "cluster" in reader.columns else None
    stride = _STRIDE * (reader.size // _LONG_TABLE | 1)
    samples = _samples(reader, stride, owners, ignores_zeros)
    reach = owners.reach(groups, probability) if owners else np.zeros(groups)
    windows, narrow = np.tile([[-np.inf], [np.inf]], groups), set(samples)
    for sds in _SAMPLING_SDS:
        for g in narrow & samples.keys():
            windows[:, g] = _window(samples[g], stride, reach[g], sds, probability)
        spread = owners.spread() if owners else None
        witness = spread.add if spread else None
        sifted = reader.sifted(windows, ignores_zeros=ignores_zeros, witness=witness)
        clusters = spread.grouped() if spread else None
        having = np.flatnonzero(sifted.counts.sum(axis=1)).tolist()
        found = {g: _ranks(sifted, g, probability, reach[g], clusters) for g in having}
        if not (narrow := {g for g, ranks in found.items() if ranks is None}):
            return {g: ranks for g, ranks in found.items() if ranks}
    raise rows_changed()


def _samples(
    reader: Reader, stride: int, owners: Owners | None, ignores_zeros: bool
) -> dict[int, Batch]:
    """A sample of each group that is worth a window. The same pass takes the ``owners``' sizes."""
    taken, seen = [], 0
    for rows in reader.batches():
        # Where batches are cut depends on the number of threads, and the sample must not.
        some = Batch(*rows[:3]).take(slice(-seen % stride, None, stride))
        seen += len(rows.values)
        values = some.values.copy()
        is_kept = (abs(values) <= limits.LARGEST_VALUE) & (values != 0 if ignores_zeros else True)
        taken.append(some._replace(values=values).take(is_kept.nonzero()[0]))
        if owners:
            owners.add(rows)
    groups = Batch.of(taken).by_group().items()
    return {g: sample for g, sample in groups if len(sample.values) >= _FEWEST_SAMPLED}


def _window(sample: Batch, stride: int, reach: float, sds: float, probability: float) -> Floats:
    sample = sample.in_order()
    counts, through = sample.weights, np.append(0, sample.weights.cumsum())
    reach = reach or slots.reach(through[-1] * stride, probability)
    sd = np.sqrt((counts * counts).sum() * probability * (1 - probability)) + counts.max()
    ranks = through[-1] * probability + np.array([-1, 1]) * (reach / stride + sds * sd)
    ends: Floats = np.concatenate([[-np.inf], sample.values, [np.inf]])
    return np.asarray(ends[through.searchsorted(ranks)])


def _ranks(
    sifted: Sifted, g: int, probability: float, reach: float, clusters: Clusters | None
) -> Ranks | None:
    """One group's bins, with excesses if it has clusters. None if its window was too narrow."""
    inside = sifted.inside.get(g, Batch(np.zeros(0))).in_order()
    first = run_starts(inside.values)
    count = _around(sifted.counts[g], np.add.reduceat(inside.weights, first))
    slot = _slots(count, probability, reach)
    if slot is None:
        return None
    (filled,) = count.nonzero()
    begins = run_starts(slot[filled])
    low, high = (_around(ends, inside.values[first])[filled] for ends in sifted.ends[g].T)
    totals = np.add.reduceat(count[filled], begins)
    ranks = Ranks(low[begins], np.maximum.reduceat(high, begins), totals)
    if clusters is None:
        return ranks
    # Each run's bin. An empty run has that of the one before.
    at, bins = np.zeros(len(count), np.int64), slot[filled[begins]]
    at[filled[begins[1:]]] = 1
    at = at.cumsum()
    inner = at[INSIDE:-INSIDE].repeat(np.diff(first, append=len(inside.values)))
    outer = np.concatenate([at[:INSIDE], at[-INSIDE:]])
    return replace(ranks, excesses=clusters.excesses(g, inside, inner, outer, bins, probability))


def _around(sides: Floats, inside: Any) -> Any:
    return np.concatenate([sides[:INSIDE], inside, sides[INSIDE + 1 :]])


def _slots(count: Floats, probability: float, reach: float) -> Floats | None:
    """The slot of each run of rows; None if the first run or the last comes within reach."""
    through = count.cumsum()
    before, rows = np.append(0, through[:-1]), through[-1]
    target, reach = rows * target_rank_share(probability), reach or slots.reach(rows, probability)
    if count[0] > max(target - reach, 0) or count[-1] > max(rows - target - reach, 0):
        return None
    distance = np.minimum(np.abs((before + through) / 2 - target), reach)
    side = 1.0 * (before >= target) - (through < target)
    return np.asarray(side * np.floor(slots.slots_away(distance, rows, probability)))
