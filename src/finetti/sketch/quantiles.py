"""The further passes that a quantile needs, as GROUP BYs that run where the rows are.

The sketch says which window of values can hold the quantile. While that window holds many rows, a
pass cuts it into equal slices and keeps those that matter. The last pass ranks the distinct values
left and returns them in bins that are single values near the quantile and widen away from it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti.sketch.cells import Cells
from finetti.sketch.model import Group
from finetti.sketch.query import Frame, fetch
from finetti.stats.arrays import Floats
from finetti.stats.atoms import two_point_rule
from finetti.stats.quantile import Excesses, Ranks, target_rank_share

Window = tuple[float, float]

# Bins to each standard deviation of the quantile's rank, which keeps any bin's chance near 0.001.
_BINS_PER_SD = 400
# The window's half-width in ranks: standard deviations, plus room for an explicit prior's mass.
_REACH_SDS, _REACH_ROWS = 8, 1_000
_SLICES = 512
# Sorting this many rows costs less than another pass over a large table.
_ROWS_TO_SORT = 1_000_000
# Clusters are pooled into this many classes, the largest alone or in pairs.
_CLASSES = 16
_POWERS = (1, 2, 3)

_VALUE, _COUNT = nw.col("value"), nw.col("count")
_BIN = (nw.col("low").min(), nw.col("high").max(), _COUNT.sum())


@dataclass(frozen=True)
class Rows:
    """Clean rows, and which of their columns mean what.

    Values are finite numbers, arms and clusters are not null, and each label has one spelling.
    """

    frame: Frame
    value: str
    arm: str | None = None
    segment: str | None = None
    count: str | None = None
    cluster: str | None = None

    def renamed(self) -> Frame:
        """The rows that count, under this module's own names."""
        labels = {"arm": self.arm, "segment": self.segment, "cluster": self.cluster}
        value = nw.col(self.value).cast(nw.Float64)
        # Not a literal 1.0, which PostgreSQL would add up as a decimal.
        count = nw.col(self.count).cast(nw.Float64) if self.count else value * 0 + 1
        named = {name: nw.col(column) for name, column in labels.items() if column}
        frame = self.frame.select(value=value, count=count, **named)
        return frame.filter(_COUNT > 0) if self.count else frame


def rank_groups(
    rows: Rows,
    probability: float,
    groups: Mapping[Group, Cells],
    group_of: Callable[..., Group],
) -> dict[Group, Ranks]:
    """The bins that fix one quantile in each arm (segment None) and in each of its segments.

    ``groups`` holds the cells of the same rows, and goes unused with clusters. ``group_of`` names
    the group of a raw arm label, or of a raw arm label and a raw segment label.
    """
    frame, found = rows.renamed(), {}
    for keys in [["arm"], ["arm", "segment"]] if rows.segment else [["arm"]]:
        if rows.cluster:
            ranked = _clustered_ranks(frame, keys, probability)
        else:
            parts: dict[Group, list[Cells]] = {}
            for group, cells in groups.items():
                parts.setdefault(Group(*group[: len(keys)]), []).append(cells)
            known = [ranks_of(Cells.merge(part)) for part in parts.values()]
            ranked = _refined_ranks(frame, keys, probability, known)
        found |= {group_of(*labels): ranks for labels, ranks in ranked.items()}
    return found


def pooled_percentile(rows: Rows, probability: float) -> float | None:
    """The least non-zero value with this share of non-zero values at or below it, if there is one.

    >>> frame = nw.from_native(pl.LazyFrame({"spend": [0, 0, 0, 10, 20, 30, 900]}))
    >>> pooled_percentile(Rows(frame, "spend"), 0.75)
    30.0
    """
    frame = rows.renamed().filter(_VALUE != 0).with_columns(everyone=nw.lit(True))
    known = _fetch_ranks(_binned(frame, ["everyone"], _VALUE > 0), ["everyone"])
    ranked = _refined_ranks(frame, ["everyone"], probability, known.values())
    return next((ranks.observed(probability) for ranks in ranked.values()), None)


def ranks_of(cells: Cells) -> Ranks:
    """What one column's cells say of its ranks."""
    return Ranks(cells.origin + cells.low, cells.origin + cells.high, cells.count)


def _refined_ranks(
    frame: Frame, keys: list[str], probability: float, known: Collection[Ranks]
) -> dict[tuple[Any, ...], Ranks]:
    if not known:
        return {}
    low, high = _window(known, probability)
    before = math.inf
    while _ROWS_TO_SORT < (inside := _rows_to_sort(known, (low, high))) < before / 2:
        slices = ((_VALUE.clip(low, high) - low) / (high - low) * _SLICES).floor()
        slices = nw.when(nw.col("value") <= low).then(-1).otherwise(slices.cast(nw.Int32))
        known = _fetch_ranks(_binned(frame, keys, slices), keys).values()
        (low, high), before = _window(known, probability), inside
    values = _binned(frame, keys, _VALUE.clip(low, high))
    values = values.with_columns(through=_COUNT.cum_sum().over(*keys, order_by="low"))
    values = values.with_columns(before=nw.col("through") - _COUNT)
    slotted = _slotted(values, keys, probability, is_clustered=False)
    return _fetch_ranks(slotted.group_by(*keys, "slot").agg(*_BIN), keys)


def _window(known: Collection[Ranks], probability: float) -> Window:
    """Values strictly between which every group's quantile is all but certain to lie."""
    lows, highs = [], []
    for ranks in known:
        reach = _REACH_SDS * math.sqrt(ranks.rows * probability * (1 - probability)) + _REACH_ROWS
        lows.append(ranks.at_rank(probability * ranks.rows - reach)[0])
        highs.append(ranks.at_rank(probability * ranks.rows + reach)[1])
    low, high = min(lows), max(highs)
    # Cells keep values as distances from an origin, which rounds them.
    margin = 1e-9 * (high - low) + 16 * math.ulp(max(abs(low), abs(high), 1e-290))
    return low - margin, high + margin


def _rows_to_sort(known: Collection[Ranks], window: Window) -> float:
    low, high = window
    return sum(r.count[(r.low < r.high) & (r.low < high) & (r.high > low)].sum() for r in known)


def _binned(frame: Frame, keys: list[str], key: nw.Expr) -> Frame:
    return frame.with_columns(bin=key, low=_VALUE, high=_VALUE).group_by(*keys, "bin").agg(*_BIN)


def _slotted(values: Frame, keys: list[str], probability: float, *, is_clustered: bool) -> Frame:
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
    return values.with_columns(total=_COUNT.sum().over(*keys)).with_columns(
        slot=(side * steps).cast(nw.Int32)
    )


def _clustered_ranks(
    frame: Frame, keys: list[str], probability: float
) -> dict[tuple[Any, ...], Ranks]:
    """Ranks with power sums of the excesses in each class; the clusters stay in the engine."""
    values = _binned(frame, [*keys, "cluster"], _VALUE)
    running = nw.col("running")
    values = values.with_columns(running=_COUNT.cum_sum().over(*keys, order_by="bin")).with_columns(
        before=(running - _COUNT).min().over(*keys, "bin"),
        through=running.max().over(*keys, "bin"),
    )
    slotted = _slotted(values, keys, probability, is_clustered=True)
    steps = slotted.group_by(*keys, "cluster", "slot").agg(*_BIN)
    changes = _changes(_classified(steps, keys), keys, probability)
    return {
        labels: _with_excesses(part, probability)
        for labels, part in fetch(changes).partition_by(keys, as_dict=True).items()
    }


def _classified(steps: Frame, keys: list[str]) -> Frame:
    """Add each cluster's size, its rows ``so_far``, and a class of clusters that are like it."""
    size, place = nw.col("size"), nw.col("place")
    return (
        steps.with_columns(slots=_COUNT * nw.col("slot"))
        .with_columns(
            _COUNT.sum().over(*keys, "cluster").alias("size"),
            _COUNT.cum_sum().over(*keys, "cluster", order_by="slot").alias("so_far"),
            nw.col("slots").sum().over(*keys, "cluster"),
        )
        # Ties in size go by the rows' ranks, since engines sort ids differently.
        .with_columns(order=size + nw.col("slots") / size / 2**16)
        .with_columns(place=nw.col("order").rank("dense", descending=True).over(*keys))
        .with_columns(kind=(place * _CLASSES / (place + _CLASSES - 2)).floor().cast(nw.Int32))
    )


def _changes(steps: Frame, keys: list[str], probability: float) -> Frame:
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
        .group_by(*keys, "slot", "kind")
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


def _fetch_ranks(query: Frame, keys: list[str]) -> dict[tuple[Any, ...], Ranks]:
    parts = fetch(query).sort("low").partition_by(keys, as_dict=True)
    return {labels: _ranks(part) for labels, part in parts.items()}


def _ranks(bins: pl.DataFrame, excesses: Excesses | None = None) -> Ranks:
    low, high, count = (bins[name].to_numpy() for name in ("low", "high", "count"))
    return Ranks(low, high, count, excesses)
