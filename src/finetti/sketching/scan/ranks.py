"""The further passes that a quantile needs, as GROUP BYs that run where the rows are.

The sketch says which window of values can hold each group's quantile. While they hold many rows, a
pass cuts them into equal slices and keeps what matters. The last pass ranks the distinct values
left and returns them in bins that are single values near the quantile and widen away from it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti import limits
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Dimension, Group
from finetti.sketching.model import MetricSketch
from finetti.sketching.scan.dialects import computed_once, with_looked_up
from finetti.sketching.scan.query import Frame, fetch, fetch_streamed
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import two_point_rule
from finetti.stats.dirichlet.quantile import Excesses, Ranks, target_rank_share

Window = tuple[float, float]

# Bins to each standard deviation of the quantile's rank, which keeps any bin's chance near 0.001.
_BINS_PER_SD = 400
# The window's half-width in ranks: standard deviations, plus room for an explicit prior's mass.
_REACH_SDS, _REACH_ROWS = 8, 1_000
_SLICES = 512
# A window would hold much of a group this small, so it is not worth looking one up.
_SMALL_GROUP = 10_000
# Sorting this many rows costs less than another pass over a large table.
_ROWS_TO_SORT = 1_000_000
# Clusters are pooled into this many classes, the largest alone or in pairs.
_CLASSES = 16
_POWERS = (1, 2, 3)

_VALUE, _COUNT = nw.col("value"), nw.col("count")
_BIN = (nw.col("low").min(), nw.col("high").max(), _COUNT.sum())


@dataclass(frozen=True)
class Rows:
    """Clean rows, and which of their columns mean what. Values are finite and ids are not null."""

    frame: Frame
    value: str
    count: str | None = None
    cluster: str | None = None

    def grouped(self, number: nw.Expr) -> Frame:
        """The rows that count, under this module's own names, each with its group's number."""
        value = nw.col(self.value).cast(nw.Float64)
        # Not a literal 1.0, which PostgreSQL would add up as a decimal.
        count = nw.col(self.count).cast(nw.Float64) if self.count else value * 0 + 1
        cluster = {"cluster": nw.col(self.cluster)} if self.cluster else {}
        frame = self.frame.select(value=value, count=count, group=number, **cluster)
        return frame.filter(_COUNT > 0) if self.count else frame


class Coded(NamedTuple):
    """A column of positions in ``labels``."""

    column: str
    labels: Sequence[str]


def rank_groups(
    rows: Rows,
    sketch: MetricSketch,
    arms: Coded,
    dimensions: Mapping[Dimension, Coded],
    partitions: Iterable[Collection[Dimension]],
) -> dict[Group, Ranks]:
    """The bins that fix a quantile in each group of each partition, for quantiles do not add up.

    The partition with no dimensions gives each arm whole.
    """
    probability = sketch.metric.probability
    assert probability is not None
    found: dict[Group, Ranks] = {}
    for partition in map(sorted, partitions):
        codings = [arms, *(dimensions[dimension] for dimension in partition)]
        number = nw.col(arms.column).cast(nw.Int64)
        for column, labels in codings[1:]:
            number = number * len(labels) + nw.col(column)
        shape = [len(coding.labels) for coding in codings]
        if rows.cluster:
            ranked = _clustered_ranks(rows.grouped(number), probability)
        else:
            places = [{label: at for at, label in enumerate(c.labels)} for c in codings]
            known = {}
            for (arm, place), cells in sketch.by(partition).items():
                at = [p[x] for p, x in zip(places, (arm, *dict(place).values()), strict=True)]
                known[int(np.ravel_multi_index(at, shape))] = ranks_of(cells)
            ranked = _refined_ranks(rows.grouped(number), probability, known)
        for g, ranks in ranked.items():
            positions = zip(codings, np.unravel_index(g, shape), strict=True)
            arm, *labels = (coding.labels[int(position)] for coding, position in positions)
            found[Group(arm, tuple(zip(partition, labels, strict=True)))] = ranks
    return found


def pooled_percentile(rows: Rows, probability: float) -> float | None:
    """The least non-zero value with this share of non-zero values at or below it, if there is one.

    >>> frame = nw.from_native(pl.LazyFrame({"spend": [0, 0, 0, 10, 20, 30, 900]}))
    >>> pooled_percentile(Rows(frame, "spend"), 0.75)
    30.0
    """
    frame = rows.grouped(nw.lit(0, nw.Int32)).filter(_VALUE != 0)
    known = _fetch_ranks(_binned(frame, _VALUE > 0))
    return _refined_ranks(frame, probability, known)[0].observed(probability) if known else None


def ranks_of(cells: Cells) -> Ranks:
    """What one column's cells say of its ranks."""
    return Ranks(cells.origin + cells.low, cells.origin + cells.high, cells.count)


def _refined_ranks(
    frame: Frame, probability: float, known: Mapping[int, Ranks]
) -> dict[int, Ranks]:
    floor, ceiling = nw.col("floor"), nw.col("ceiling")
    clipped = _VALUE.clip(floor, ceiling)
    slices = ((clipped - floor) / (ceiling - floor) * _SLICES).ceil()
    slices += (clipped == ceiling).cast(nw.Int32)
    before = math.inf
    while True:
        windows = {g: _window(r, probability) for g, r in known.items() if r.rows > _SMALL_GROUP}
        windowed = _with_windows(frame, windows)
        inside = sum(_rows_to_sort(known[g], window) for g, window in windows.items())
        if not _ROWS_TO_SORT < inside < before / 2:
            break
        known, before = _fetch_ranks(_binned(windowed.filter(floor < ceiling), slices)), inside
    values = (
        _binned(windowed, clipped)
        .with_columns(through=_COUNT.cum_sum().over("group", order_by="low"))
        .with_columns(before=nw.col("through") - _COUNT)
    )
    slotted = _slotted(values, probability, is_clustered=False)
    return _fetch_ranks(slotted.group_by("group", "slot").agg(*_BIN))


def _window(ranks: Ranks, probability: float) -> Window:
    """Values strictly between which the quantile is all but certain to lie."""
    reach = _REACH_SDS * math.sqrt(ranks.rows * probability * (1 - probability)) + _REACH_ROWS
    low, _ = ranks.at_rank(probability * ranks.rows - reach)
    _, high = ranks.at_rank(probability * ranks.rows + reach)
    # Cells keep values as distances from an origin, which rounds them.
    margin = 16 * math.ulp(max(-ranks.low.min(), ranks.high.max(), limits.SMALLEST_SPREAD))
    return low - margin, high + margin


def _with_windows(frame: Frame, windows: Mapping[int, Window]) -> Frame:
    """Add each row's ``floor`` and ``ceiling``: its own value, where its group has no window."""
    sides = enumerate(["floor", "ceiling"])
    ends = {name: {g: window[side] for g, window in windows.items()} for side, name in sides}
    return with_looked_up(computed_once(frame), nw.col("group"), ends, _VALUE, nw.Float64)


def _rows_to_sort(ranks: Ranks, window: Window) -> float:
    inside = (ranks.low < ranks.high) & (ranks.high > window[0]) & (ranks.low < window[1])
    return float(ranks.count[inside].sum())


def _binned(frame: Frame, key: nw.Expr, *apart: str) -> Frame:
    rows = frame.with_columns(bin=key, low=_VALUE, high=_VALUE)
    return rows.group_by("group", *apart, "bin").agg(*_BIN)


def _slotted(values: Frame, probability: float, *, is_clustered: bool) -> Frame:
    """Number the bins from the observed quantile, which is alone in slot 0.

    Each value has the ranks from ``before`` to ``through``. Slots widen in step with their distance
    from the quantile, so they are equally fine for a posterior that clustering has widened.
    """
    before, through, total = nw.col("before"), nw.col("through"), nw.col("total")
    target = total * target_rank_share(probability)
    sd = (total * (probability * (1 - probability))) ** 0.5
    distance = ((before + through) / 2 - target).abs()
    if not is_clustered:
        distance = nw.min_horizontal(distance, sd * _REACH_SDS + _REACH_ROWS)
    # A small power stands in for the logarithm, which PostgreSQL would take in decimals.
    steps = (((distance / (sd + 2) + 1) ** (1 / 32) - 1) * (32 * _BINS_PER_SD)).floor() + 1
    side = (before >= target).cast(nw.Int32) - (through < target).cast(nw.Int32)
    return values.with_columns(total=_COUNT.sum().over("group")).with_columns(
        slot=(side * steps).cast(nw.Int32)
    )


def _clustered_ranks(frame: Frame, probability: float) -> dict[int, Ranks]:
    """Ranks with power sums of the excesses in each class; the clusters stay in the engine."""
    values = _binned(frame, _VALUE, "cluster")
    running = nw.col("running")
    values = values.with_columns(
        running=_COUNT.cum_sum().over("group", order_by="bin")
    ).with_columns(
        before=(running - _COUNT).min().over("group", "bin"),
        through=running.max().over("group", "bin"),
    )
    slotted = _slotted(values, probability, is_clustered=True)
    steps = slotted.group_by("group", "cluster", "slot").agg(*_BIN)
    changes = _changes(_classified(steps), probability)
    return {g: _with_excesses(part, probability) for g, part in _by_group(fetch(changes)).items()}


def _classified(steps: Frame) -> Frame:
    """Add each cluster's size, its rows ``so_far``, and a class of clusters that are like it."""
    size, place = nw.col("size"), nw.col("place")
    return (
        steps.with_columns(slots=_COUNT * nw.col("slot"))
        .with_columns(
            _COUNT.sum().over("group", "cluster").alias("size"),
            _COUNT.cum_sum().over("group", "cluster", order_by="slot").alias("so_far"),
            nw.col("slots").sum().over("group", "cluster"),
        )
        # Ties in size go by the rows' ranks, since engines sort ids differently.
        .with_columns(order=size + nw.col("slots") / size / 2**16)
        .with_columns(place=nw.col("order").rank("dense", descending=True).over("group"))
        .with_columns(kind=(place * _CLASSES / (place + _CLASSES - 2)).floor().cast(nw.Int32))
    )


def _changes(steps: Frame, probability: float) -> Frame:
    """What each slot adds to each class's power sums; ``start`` totals to their first values."""
    size = nw.col("size")
    after, before = nw.col("most"), nw.col("least")
    sums = {f"change{k}": after**k - before**k for k in _POWERS}
    last = (nw.col("so_far") == size).cast(nw.Int32)
    sums |= {f"start{k}": last * (size * -probability) ** k for k in (0, *_POWERS)}
    return (
        steps.with_columns(
            most=nw.col("so_far") - size * probability,
            least=nw.col("so_far") - _COUNT - size * probability,
        )
        .with_columns(smallest=size, **sums)
        .group_by("group", "slot", "kind")
        .agg(*_BIN, nw.col(*sums).sum(), after.max(), nw.col("least", "smallest").min())
    )


def _with_excesses(changes: pl.DataFrame, probability: float) -> Ranks:
    bins = (
        changes.group_by("slot")
        .agg(pl.min("low", "least"), pl.max("high", "most"), pl.sum("count"))
        .sort("slot")
    )
    slot, kind = (
        np.unique(changes[name].to_numpy(), return_inverse=True)[1] for name in ("slot", "kind")
    )
    sums = np.zeros((len(_POWERS) + 1, len(bins) + 1, kind.max() + 1))
    for k in (0, *_POWERS):
        sums[k, 0] = np.bincount(kind, changes[f"start{k}"].to_numpy())
        sums[k, slot + 1, kind] = changes[f"change{k}"].to_numpy() if k else 0
    # Excesses only rise, from -p to 1 - p times the cluster's size.
    smallest = changes["smallest"].to_numpy().min()
    most = np.maximum.accumulate(np.r_[-probability * smallest, bins["most"]])
    least = np.minimum.accumulate(np.r_[bins["least"], (1 - probability) * smallest][::-1])[::-1]
    values, masses = _two_atoms(*sums.cumsum(axis=1))
    values = np.clip(values, least[:, None], most[:, None])
    # An excess of exactly zero counts as reaching the quantile, so rounding must not hide one.
    values, least, most = (np.round(excess, 9) for excess in (values, least, most))
    return _ranks(bins, Excesses(round(sums[0].sum()), values, masses, least, most))


def _two_atoms(n: Floats, first: Floats, second: Floats, third: Floats) -> tuple[Floats, Floats]:
    mean = first / n
    variance = np.maximum(second / n - mean**2, 0) * (n > 1)
    m3 = third - n * mean * (3 * variance + mean**2)
    offsets, masses = two_point_rule(n.ravel(), variance.ravel(), m3.ravel())
    pairs = (2, *n.shape)
    return np.hstack(list(mean + offsets.reshape(pairs))), np.hstack(list(masses.reshape(pairs)))


def _by_group(result: pl.DataFrame) -> dict[int, pl.DataFrame]:
    parts = result.sort("low").partition_by("group", as_dict=True)
    return {g: part for (g,), part in parts.items()}


def _fetch_ranks(query: Frame) -> dict[int, Ranks]:
    return {g: _ranks(part) for g, part in _by_group(fetch_streamed(query)).items()}


def _ranks(bins: pl.DataFrame, excesses: Excesses | None = None) -> Ranks:
    low, high, count = (bins[name].to_numpy() for name in ("low", "high", "count"))
    return Ranks(low, high, count, excesses)
