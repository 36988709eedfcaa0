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
from finetti.sketching.scan.tally import rows_changed
from finetti.stats.dirichlet.quantile import Ranks


@dataclass(frozen=True)
class Rows:
    """Clean rows, and which of their columns mean what. Values are finite and ids are not null."""

    frame: Frame
    value: str
    count: str | None = None
    cluster: str | None = None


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
        cells = {} if rows.cluster else sketch.by(partition)
        known = {(arm, *dict(place).values()): ranks_of(c) for (arm, place), c in cells.items()}
        for (arm, *labels), ranks in _by_labels(rows, probability, codings, known).items():
            found[Group(arm, tuple(zip(partition, labels, strict=True)))] = ranks
        if any(group not in found or found[group].rows != c.n for group, c in cells.items()):
            raise rows_changed()
    return found


def percentiles(
    rows: Rows, probability: float, apart: Coded | None = None
) -> dict[str | None, float]:
    """The least non-zero value with this share of non-zero values at or below it, if there is one.

    It is found for each label of ``apart``, or under None for all rows.

    >>> import polars as pl
    >>> frame = nw.from_native(pl.LazyFrame({"spend": [0, 0, 0, 10, 20, 30, 900]}))
    >>> percentiles(Rows(frame, "spend"), 0.75)
    {None: 30.0}
    """
    rows = replace(rows, frame=rows.frame.filter(nw.col(rows.value) != 0), cluster=None)
    number, labels = (
        (nw.col(apart.column), apart.labels) if apart else (nw.lit(0, nw.Int16), [None])
    )
    found = _ranked(rows, probability, number, [len(labels)], None)
    return {labels[at]: ranks.observed(probability) for at, ranks in found.items()}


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
    found = _ranked(rows, probability, number, shape, numbered)
    if None in found:
        raise rows_changed()
    return {names[g]: ranks for g, ranks in found.items()}


def _ranked(
    rows: Rows,
    probability: float,
    number: nw.Expr,
    shape: Sequence[int],
    known: Mapping[int, Ranks] | None,
) -> dict[int, Ranks]:
    value = nw.col(rows.value).cast(nw.Float64)
    columns = {"cluster": nw.col(rows.cluster)} if rows.cluster else {}
    columns |= {"count": nw.col(rows.count).cast(nw.Float64)} if rows.count else {}
    frame = rows.frame.select(value=value, group=number, **columns)
    frame = frame.filter(nw.col("count") > 0) if rows.count else frame
    if is_local(frame):
        return ranking.ranked(
            frame.to_native(), probability, math.prod(shape), clusters_span_groups=len(shape) > 1
        )
    # Not a literal 1.0, which PostgreSQL would add up as a decimal.
    frame = frame if rows.count else frame.with_columns(count=nw.col("value") * 0 + 1)
    if rows.cluster:
        return rank_query.ranked_in_clusters(frame, probability)
    return rank_query.ranked(frame, probability, known)
