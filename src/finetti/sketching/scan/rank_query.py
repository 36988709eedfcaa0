"""Ranking rows that another engine holds, in GROUP BYs. They have a group, a value and a count.

Bins that are known say which window of values can hold each group's quantile. While the windows
hold many rows, a pass cuts them into equal slices. The last pass ranks the distinct values left.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import narwhals.stable.v2 as nw
import polars as pl

from finetti import limits
from finetti.data.engines.backends import Frame, computed_once, fetch
from finetti.sketching.scan import slots
from finetti.sketching.scan.dialects import with_looked_up
from finetti.sketching.scan.power_sums import (
    PowerSums,
    Start,
    Step,
    add_start,
    add_step,
    start_of,
    step_of,
)
from finetti.stats.dirichlet.quantile import Ranks, target_rank_share

Window = tuple[float, float]

_SLICES = 512
# A window would hold much of a group this small, so it is not worth looking one up.
SMALL_GROUP = 10_000
# Sorting this many rows costs less than another pass over a large table.
ROWS_TO_SORT = 1_000_000

_VALUE, _COUNT = nw.col("value"), nw.col("count")
_BIN = (nw.col("low").min(), nw.col("high").max(), _COUNT.sum())


def ranked(frame: Frame, probability: float, known: Mapping[int, Ranks] | None) -> dict[int, Ranks]:
    """Each group's bins about its quantile, starting from coarser ones if they are ``known``."""
    if known is None:
        known = _fetch_ranks(_binned(frame, (_VALUE > 0).cast(nw.Int32)))
    floor, ceiling = nw.col("floor"), nw.col("ceiling")
    clipped = _VALUE.clip(floor, ceiling)
    slices = ((clipped - floor) / (ceiling - floor) * _SLICES).ceil()
    slices += (clipped == ceiling).cast(nw.Int32)
    before = math.inf
    while True:
        windows = {g: _window(r, probability) for g, r in known.items() if r.rows > SMALL_GROUP}
        windowed = _with_windows(frame, windows)
        inside = sum(_rows_to_sort(known[g], window) for g, window in windows.items())
        if not ROWS_TO_SORT < inside < before / 2:
            break
        known, before = _fetch_ranks(_binned(windowed.filter(floor < ceiling), slices)), inside
    values = (
        _binned(windowed, clipped)
        .with_columns(through=_COUNT.cum_sum().over("group", order_by="low"))
        .with_columns(before=nw.col("through") - _COUNT)
    )
    slotted = _slotted(values, slots.reach(nw.col("rows"), probability), probability)
    return _fetch_ranks(slotted.group_by("group", "slot").agg(*_BIN))


def ranked_in_clusters(frame: Frame, probability: float) -> dict[int, Ranks]:
    """Ranks with power sums of the excesses in each class; the clusters stay in the engine."""
    running, size = nw.col("running"), nw.col("size")
    values = (
        _binned(frame, _VALUE, "cluster")
        .with_columns(size=_COUNT.sum().over("group", "cluster"))
        .with_columns(running=_COUNT.cum_sum().over("group", order_by="bin"))
        .with_columns(
            before=(running - _COUNT).min().over("group", "bin"),
            through=running.max().over("group", "bin"),
            squares=(_COUNT * size).sum().over("group"),
            largest=size.max(),
        )
    )
    reach = slots.clustered_reach(nw.col("squares"), nw.col("largest"), probability)
    steps = _slotted(values, reach, probability).group_by("group", "cluster", "slot")
    changes = _changes(_classified(steps.agg(*_BIN, size.max())), probability)
    return {g: _with_excesses(part, probability) for g, part in _by_group(fetch(changes)).items()}


def _window(ranks: Ranks, probability: float) -> Window:
    """Values strictly between which the quantile is all but certain to lie."""
    reach = slots.reach(ranks.rows, probability)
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


def _slotted(values: Frame, reach: nw.Expr, probability: float) -> Frame:
    """Add the slot of each value, which has the ranks from ``before`` to ``through``."""
    before, through, rows = nw.col("before"), nw.col("through"), nw.col("rows")
    target = rows * target_rank_share(probability)
    distance = nw.min_horizontal(((before + through) / 2 - target).abs(), reach)
    side = (before >= target).cast(nw.Int32) - (through < target).cast(nw.Int32)
    slot = side * slots.slots_away(distance, rows, probability).floor()
    counted = values.with_columns(rows=_COUNT.sum().over("group"))
    return counted.with_columns(slot=slot.cast(nw.Int32))


def _classified(steps: Frame) -> Frame:
    """Add each cluster's rows ``so_far``, and the ``kind`` of clusters that are like it."""
    return (
        steps.with_columns(so_far=_COUNT.cum_sum().over("group", "cluster", order_by="slot"))
        # In one step, MariaDB would give both windows the order of this one, which has none.
        .with_columns(slots=(_COUNT * nw.col("slot")).sum().over("group", "cluster"))
        .with_columns(order=slots.cluster_order(nw.col("size"), nw.col("slots")))
        .with_columns(place=nw.col("order").rank("dense", descending=True).over("group"))
        .with_columns(kind=slots.cluster_class(nw.col("place")).floor().cast(nw.Int32))
    )


def _changes(steps: Frame, probability: float) -> Frame:
    so_far, size = nw.col("so_far"), nw.col("size")
    # Weighted rows add up to their cluster's size only within rounding.
    is_last = (so_far > size * (1 - 1e-12)).cast(nw.Int32)
    terms = step_of(_COUNT, so_far, size, probability)._asdict()
    terms |= start_of(size, is_last, probability)._asdict()
    sums = nw.col(*terms.keys() - {"before", "after"}).sum()
    grouped = steps.with_columns(**terms).group_by("group", "slot", "kind")
    return grouped.agg(*_BIN, sums, nw.col("after").max(), nw.col("before", "size").min())


def _with_excesses(changes: pl.DataFrame, probability: float) -> Ranks:
    bins = changes.group_by("slot").agg(pl.min("low"), pl.max("high"), pl.sum("count")).sort("slot")
    terms = {column.name: column.cast(pl.Float64).to_numpy() for column in changes}
    kind = changes["kind"].cast(pl.Int64).to_numpy()
    at = bins["slot"].to_numpy().searchsorted(terms["slot"])
    sums = PowerSums.blank(bins.height, kind.max(), terms["size"].min(), probability)
    add_start(sums, Start._make(terms[name] for name in Start._fields), kind)
    add_step(sums, Step._make(terms[name] for name in Step._fields), at, kind, 1.0)
    return replace(_ranks(bins), excesses=sums.excesses())


def _by_group(result: pl.DataFrame) -> dict[int, pl.DataFrame]:
    return {
        g: part for (g,), part in result.sort("low").partition_by("group", as_dict=True).items()
    }


def _fetch_ranks(query: Frame) -> dict[int, Ranks]:
    return {g: _ranks(part) for g, part in _by_group(fetch(query)).items()}


def _ranks(bins: pl.DataFrame) -> Ranks:
    return Ranks(bins["low"].to_numpy(), bins["high"].to_numpy(), bins["count"].to_numpy())
