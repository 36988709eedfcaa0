"""Units to clusters: every metric becomes a ratio of each cluster's totals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import narwhals.stable.v2 as nw

from finetti.sketching.prepare.units import UnitTable, hold
from finetti.sketching.request import Request
from finetti.sketching.scan.query import Frame
from finetti.spec.metric import Metric


def cluster_totals(units: UnitTable, request: Request) -> UnitTable:
    """One row for each cluster in each segment. A mean's denominator is the cluster's size."""
    frame, layout = units.table.frame, units.layout
    weight = nw.col("count").cast(nw.Float64) if request.count else nw.lit(1, nw.Int64)
    terms = {f"total_{name}": nw.col(name).cast(nw.Float64) * weight for name in layout.covariates}
    terms["total_size"] = weight

    def as_ratios(metrics: Mapping[Metric, tuple[str, ...]]) -> dict[Metric, tuple[str, ...]]:
        ratios = {}
        for metric, names in metrics.items():
            complete = nw.when(reduce(and_, (~nw.col(name).is_null() for name in names)))
            values = [*(nw.col(name).cast(nw.Float64) * weight for name in names), weight][:2]
            ratios[metric] = tuple(f"total_{'_'.join(names)}_{j}" for j in range(2))
            terms.update(zip(ratios[metric], map(complete.then, values), strict=True))
        return ratios

    layout = replace(layout, metrics=as_ratios(layout.metrics), capped=as_ratios(layout.capped))
    keys = ["cluster", "arm", *(["segment"] if request.by else [])]
    rows = (frame.filter(weight > 0) if request.count else frame).select(*keys, **terms)
    return _summed(replace(units, layout=layout), rows, keys)


def across_segments(clusters: UnitTable) -> UnitTable:
    """One row for each cluster, however many segments it spans."""
    return _summed(clusters, clusters.table.frame, ["cluster", "arm"])


def _summed(units: UnitTable, rows: Frame, keys: Sequence[str]) -> UnitTable:
    names = [name for name in rows.collect_schema() if name.startswith("total_")]
    counts = {f"known_{name}": nw.col(name).count() for name in names}
    sums = rows.group_by(*keys).agg(nw.col(*names).sum(), **counts)
    # Polars would call a sum of no values zero.
    columns: dict[str, nw.Expr] = {n: nw.when(nw.col(f"known_{n}") > 0).then(n) for n in names}
    # A covariate's total would carry the cluster's size, which the treatment may have changed.
    for name in units.layout.covariates:
        columns[name] = nw.col(f"total_{name}") / nw.col("total_size")
    return replace(units, table=hold(units.table, sums.select(*keys, **columns), keys))
