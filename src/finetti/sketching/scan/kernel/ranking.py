"""Ranking local rows. They have a group and a value, and perhaps a count and a cluster.

A sample gives each group a window of values about its quantile. One pass counts the rows on each
side of it and copies the few inside, which are sorted. The counts show if a window was too narrow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from finetti.sketching.scan import slots
from finetti.sketching.scan.kernel import threads
from finetti.sketching.scan.kernel.batch import Numbering, read_only
from finetti.sketching.scan.kernel.loops import INSIDE, SIDES
from finetti.sketching.scan.kernel.runner import Runner, runner_for
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.arrays import Floats, Ints, run_starts
from finetti.stats.dirichlet.quantile import Ranks, target_rank_share

# A longer table is read twice, and not held.
ROWS_HELD = 2**24
# A prime, so that arms which take turns are all sampled.
_STRIDE = 61
_FEWEST_SAMPLED = 100
_SAMPLING_SDS = 4.5
_NO_COUNTS = read_only(np.empty(0))


class _Rows(NamedTuple):
    """A row's owner is its cluster within its group, or else its group. Counts may be empty."""

    values: Floats
    groups: Ints
    owners: Ints
    counts: Floats

    def take(self, at: Ints) -> _Rows:
        counts = self.counts[at] if len(self.counts) else np.ones(len(at))
        return _Rows(self.values[at], self.groups[at], self.owners[at], counts)


@dataclass(frozen=True)
class _Sifted:
    """Each owner's rows and each group's extremes on every side, and each group's inside rows."""

    counts: Floats
    ends: Floats
    inside: dict[int, _Rows]
    owners: dict[int, Ints]


def ranked(
    frame: pl.LazyFrame, probability: float, groups: int, *, clusters_span_groups: bool = False
) -> dict[int, Ranks]:
    """The bins about the quantile in each group with rows. Groups' numbers are below ``groups``."""
    is_clustered = "cluster" in frame.collect_schema()
    batches, runner = _reader(frame, groups * clusters_span_groups)
    samples, reach = _survey(batches(), groups, probability, is_clustered)
    windows = np.tile([[-np.inf], [np.inf]], groups)
    for g, sample in samples.items():
        windows[:, g] = _window(sample, reach[g], probability)
    while True:
        sifted = _sift(batches(), windows, runner, is_clustered)
        found = {
            g: _ranks(sifted, g, probability, reach[g] if is_clustered else None)
            for g in sifted.owners
        }
        narrow = [g for g, ranks in found.items() if ranks is None]
        if not narrow:
            return {g: ranks for g, ranks in found.items() if ranks}
        if np.isinf(windows[:, narrow]).all():
            raise rows_changed()
        windows[:, narrow] = [[-np.inf], [np.inf]]


def _reader(frame: pl.LazyFrame, spanned: int) -> tuple[Callable[[], Iterable[_Rows]], Runner]:
    """A way to go through the rows again and again."""
    dtype, cluster = frame.collect_schema().get("cluster"), pl.col("cluster")
    if dtype is not None and not dtype.is_integer():
        text = cluster.bin.encode("hex") if dtype == pl.Binary else cluster.cast(pl.String)
        frame = frame.with_columns(text.cast(pl.Categorical(pl.Categories.random())).to_physical())
    held = frame.head(ROWS_HELD + 1).collect()
    runner = runner_for([], held.height)

    def arrays(parts: Iterable[pl.DataFrame]) -> Iterator[_Rows]:
        clusters, pairs = Numbering(runner), Numbering(runner)
        for part in parts:
            if part["group"].has_nulls():
                raise rows_changed()
            columns = {column.name: read_only(column.to_numpy()) for column in part}
            owners = groups = columns["group"]
            if dtype is not None:
                owners = clusters.of(columns["cluster"])
                owners = read_only(pairs.of(owners * spanned + groups) if spanned else owners)
            yield _Rows(columns["value"], groups, owners, columns.get("count", _NO_COUNTS))

    if held.height <= ROWS_HELD:
        # Cut where its chunks end, so that no value is copied.
        edges = pairwise(accumulate(held["value"].chunk_lengths(), initial=0))
        return list(arrays(held[start:stop] for start, stop in edges)).copy, runner
    return lambda: arrays(frame.collect_batches(chunk_size=threads.BATCH_ROWS)), runner


def _survey(
    batches: Iterable[_Rows], groups: int, probability: float, is_clustered: bool
) -> tuple[dict[int, _Rows], Floats]:
    """A sample of each group that is worth a window, and each group's reach."""
    sizes, group_of, taken = np.zeros(0), np.zeros(0, np.int64), []
    for rows in batches:
        taken.append(rows.take(np.arange(0, len(rows.values), _STRIDE)))
        if is_clustered:
            sizes, group_of = (_grown(each, rows.owners) for each in (sizes, group_of))
            np.add.at(sizes, rows.owners, rows.counts if len(rows.counts) else 1.0)
            group_of[rows.owners] = rows.groups
    sample = _Rows(*map(np.concatenate, zip(*taken, strict=True)))
    places = _positions(sample.groups).items()
    samples = {g: sample.take(at) for g, at in places if len(at) >= _FEWEST_SAMPLED}
    if not is_clustered:
        rows_in = np.bincount(sample.groups, sample.counts, groups) * _STRIDE
        return samples, slots.reach(rows_in, probability)
    squares = np.bincount(group_of, sizes * sizes, groups)
    return samples, slots.clustered_reach(squares, sizes.max(initial=0), probability)


def _window(sample: _Rows, reach: float, probability: float) -> Floats:
    order = sample.values.argsort()
    counts, through = sample.counts, np.append(0, sample.counts[order].cumsum())
    sd = np.sqrt(counts @ counts * probability * (1 - probability)) + counts.max()
    ranks = through[-1] * probability + np.array([-1, 1]) * (reach / _STRIDE + _SAMPLING_SDS * sd)
    ends: Floats = np.concatenate([[-np.inf], sample.values[order], [np.inf]])
    return np.asarray(ends[through.searchsorted(ranks)])


def _sift(batches: Iterable[_Rows], windows: Floats, runner: Runner, is_clustered: bool) -> _Sifted:
    groups, kept = windows.shape[1], []
    group_of = np.arange(0 if is_clustered else groups)
    counts, ends = np.zeros((len(group_of), SIDES)), np.full((groups, SIDES, 2), np.inf)
    for rows in batches:
        if is_clustered:
            counts, group_of = (_grown(each, rows.owners) for each in (counts, group_of))
            group_of[rows.owners] = rows.groups
        is_inside = np.empty(len(rows.values), bool)
        runner.sift(*rows, windows, counts.reshape(-1, 1), ends.reshape(-1, 2), is_inside)
        kept.append(rows.take(is_inside.nonzero()[0]))
    inside = _Rows(*map(np.concatenate, zip(*kept, strict=True)))
    places, nowhere = _positions(inside.groups), np.zeros(0, np.int64)
    owners = {g: at for g, at in _positions(group_of).items() if ends[g, :, 0].min() < np.inf}
    return _Sifted(
        counts, ends * [1, -1], {g: inside.take(places.get(g, nowhere)) for g in owners}, owners
    )


def _ranks(sifted: _Sifted, g: int, probability: float, reach: float | None) -> Ranks | None:
    """One group's bins, with excesses if it has clusters' ``reach``. None for a narrow window."""
    inside = sifted.inside[g].take(sifted.inside[g].values.argsort())
    first, outside = run_starts(inside.values), sifted.counts.take(sifted.owners[g], axis=0)
    count = _around(outside.sum(axis=0), np.add.reduceat(inside.counts, first))
    slot = _slots(count, probability, reach)
    if slot is None:
        return None
    low, high = (_around(ends, inside.values[first])[count > 0] for ends in sifted.ends[g].T)
    starts = run_starts(slot[count > 0])
    totals = np.add.reduceat(count[count > 0], starts)
    ranks = Ranks(low[starts], np.maximum.reduceat(high, starts), totals)
    if reach is None:
        return ranks
    # Each cluster's rows, in the order of their values.
    owners = [column.nonzero()[0] for column in outside.T]
    counts = [column[at] for column, at in zip(outside.T, owners, strict=True)]
    owners[INSIDE], counts[INSIDE] = sifted.owners[g].searchsorted(inside.owners), inside.counts
    repeats = _around(np.array([*map(len, owners)]), np.diff(first, append=len(inside.values)))
    bins = slot[count > 0][starts]
    steps = np.concatenate(owners), np.concatenate(counts), bins.searchsorted(slot).repeat(repeats)
    return _with_excesses(ranks, *steps, bins, probability)


def _around(sides: Floats, inside: Any) -> Any:
    return np.concatenate([sides[:INSIDE], inside, sides[INSIDE + 1 :]])


def _slots(count: Floats, probability: float, reach: float | None) -> Floats | None:
    """The slot of each run of rows; None if the first run or the last comes within reach."""
    through = count.cumsum()
    before, rows = np.append(0, through[:-1]), through[-1]
    target, reach = rows * target_rank_share(probability), reach or slots.reach(rows, probability)
    if count[0] > max(target - reach, 0) or count[-1] > max(rows - target - reach, 0):
        return None
    distance = np.minimum(np.abs((before + through) / 2 - target), reach)
    side = 1.0 * (before >= target) - (through < target)
    return np.asarray(side * np.floor(slots.slots_away(distance, rows, probability)))


def _with_excesses(
    ranks: Ranks, owner: Ints, count: Floats, at: Ints, slot: Floats, probability: float
) -> Ranks:
    """Add the power sums of clusters that have ``count`` rows in each bin ``at``, in order."""
    order = owner.argsort(kind="stable")
    owner, count, at = owner[order], count[order], at[order]
    size = np.bincount(owner, count)
    so_far = count.cumsum() - (size.cumsum() - size)[owner]
    ranking = slots.cluster_order(size, np.bincount(owner, count * slot[at]))
    place = np.unique(-ranking, return_inverse=True)[1] + 1
    kind, size = slots.cluster_class(place).astype(np.int64)[owner], size[owner]
    terms = slots.excess_terms(count, so_far, size, np.diff(owner, append=-1) != 0, probability)
    return replace(ranks, excesses=slots.excesses(terms, at, kind, probability))


def _positions(groups: Ints) -> dict[int, Ints]:
    """Where each group's entries are."""
    order = groups.astype(np.min_scalar_type(groups.max(initial=0))).argsort(kind="stable")
    starts = run_starts(groups[order])
    return dict(zip(groups[order[starts]].tolist(), np.split(order, starts[1:]), strict=False))


def _grown(array: Any, owners: Ints) -> Any:
    """``array``, with zeros for any owners that are new, and for some to come."""
    more = owners.max(initial=-1) + 1 - len(array)
    return np.pad(array, [(0, more + len(array) // 2), (0, 0)][: array.ndim]) if more > 0 else array
