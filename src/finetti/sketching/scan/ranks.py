"""The further passes that a quantile needs, made where the rows are."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.engines.backends import Frame, is_local
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Dimension, Group
from finetti.sketching.model import MetricSketch
from finetti.sketching.scan import rank_query
from finetti.sketching.scan.bins import Labels
from finetti.sketching.scan.kernel import ranking
from finetti.sketching.scan.kernel.sifting import Reader
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.dirichlet.quantile import Ranks


@dataclass(frozen=True)
class Rows:
    """Clean rows, and which of their columns mean what. Values are finite and ids are not null.

    Attributes
    ----------
    clusters
        If ``cluster`` holds numbers from 0, a number above them all.
    is_nested
        Whether all of a cluster's rows are known to have the same labels.
    size
        About how many rows there are at most, if that is known.
    """

    frame: Frame
    value: str
    count: str | None = None
    cluster: str | None = None
    clusters: int | None = None
    is_nested: bool = False
    size: int | None = None


class Coded(NamedTuple):
    """A column of positions in ``labels``."""

    column: str
    labels: Sequence[str]


class Percentile(NamedTuple):
    """The least of some values with a given share of them at or below it, and their extremes."""

    value: float
    least: float
    greatest: float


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
        cells = {} if rows.cluster else sketch.by(partition)
        known = {(arm, *dict(place).values()): ranks_of(c) for (arm, place), c in cells.items()}
        for (arm, *labels), ranks in _by_labels(rows, probability, codings, known).items():
            found[Group(arm, tuple(zip(partition, labels, strict=True)))] = ranks
        if any(group not in found or found[group].rows != c.n for group, c in cells.items()):
            raise rows_changed()
    return found


def percentiles(
    rows: Rows, probability: float, apart: Coded | None = None
) -> dict[str | None, Percentile]:
    """The percentile of the non-zero values, if there are any.

    It is found for each label of ``apart``, or under None for all rows. These rows need not be
    clean: values that are missing or past the limit are ignored.

    >>> import polars as pl
    >>> frame = nw.from_native(pl.LazyFrame({"spend": [0, 0, None, 10, 20, 30, 900]}))
    >>> percentiles(Rows(frame, "spend"), 0.75)
    {None: Percentile(value=30.0, least=10.0, greatest=900.0)}
    """
    labels = apart.labels if apart else [None]
    frame = _narrowed(replace(rows, cluster=None), apart and nw.col(apart.column))
    if is_local(frame):
        reader = Reader(frame.to_native(), rows.size)
        found = ranking.ranked(reader, probability, len(labels), ignores_zeros=True)
    else:
        value = nw.col("value")
        frame = frame.filter(value != 0, value.abs() <= limits.LARGEST_VALUE)
        found = rank_query.ranked(frame, probability, None)
    return {
        labels[at]: Percentile(r.observed(probability), float(r.low.min()), float(r.high.max()))
        for at, r in found.items()
    }


def ranks_of(cells: Cells) -> Ranks:
    """What one column's cells say of its ranks."""
    return Ranks(cells.origin + cells.low, cells.origin + cells.high, cells.count)


def _by_labels(
    rows: Rows, probability: float, codings: Sequence[Coded], known: Mapping[Labels, Ranks]
) -> dict[Labels, Ranks]:
    """Rank each group under one number, whose digits are its labels' positions."""
    number, shape = nw.col(codings[0].column), [len(coding.labels) for coding in codings]
    limits.GROUPS.check(math.prod(shape), "A quantile")
    for column, labels in codings[1:]:
        number = number.cast(nw.Int32) * len(labels) + nw.col(column).cast(nw.Int32)
    names = list(product(*(coding.labels for coding in codings)))
    numbered = {g: known[labels] for g, labels in enumerate(names) if labels in known}
    frame = _narrowed(rows, number)
    if is_local(frame):
        spanned = len(names) if len(shape) > 1 and not rows.is_nested else 0
        reader = Reader(frame.to_native(), rows.size, rows.clusters, spanned)
        found = ranking.ranked(reader, probability, len(names))
    elif rows.cluster:
        found = rank_query.ranked_in_clusters(frame, probability)
    else:
        found = rank_query.ranked(frame, probability, numbered)
    if None in found:
        raise rows_changed()
    return {names[g]: ranks for g, ranks in found.items()}


def _narrowed(rows: Rows, number: nw.Expr | None) -> Frame:
    """The columns that ranking reads. Local rows go without those that would be constant."""
    frame, columns = rows.frame, {"value": nw.col(rows.value).cast(nw.Float64)}
    if number is not None or not is_local(frame):
        columns["group"] = (nw.lit(0) if number is None else number).cast(nw.Int32)
    columns |= {"cluster": nw.col(rows.cluster)} if rows.cluster else {}
    if rows.count:
        frame = frame.select(**columns, count=nw.col(rows.count).cast(nw.Float64))
        return frame.filter(nw.col("count") > 0)
    frame = frame.select(**columns)
    # Not a literal 1.0, which PostgreSQL would add up as a decimal.
    return frame if is_local(frame) else frame.with_columns(count=nw.col("value") * 0 + 1)
