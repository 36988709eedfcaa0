"""Units to clusters: every metric becomes a ratio of each cluster's totals."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_

import narwhals.stable.v2 as nw

from finetti.sketching.groups import Dimension
from finetti.sketching.prepare.cluster_sums import cluster_sums
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.units import UnitTable
from finetti.spec.metric import Metric


def as_cluster_terms(units: UnitTable) -> UnitTable:
    """What each unit adds to its cluster's totals. A mean's denominator is the cluster's size."""
    frame, layout = units.table.frame, units.layout
    weight = nw.col("count").cast(nw.Float64) if units.count else nw.lit(1, nw.Int64)
    terms = {f"total_{name}": nw.col(name).cast(nw.Float64) * weight for name in layout.regressors}
    terms |= {"total_size": weight} if terms else {}

    def as_ratios(metrics: Mapping[Metric, tuple[str, ...]]) -> dict[Metric, tuple[str, ...]]:
        ratios = {}
        for metric, names in metrics.items():
            complete = nw.when(reduce(and_, (~nw.col(name).is_null() for name in names)))
            values = [*(nw.col(name).cast(nw.Float64) * weight for name in names), weight][:2]
            ratios[metric] = tuple(f"total_{'_'.join(names)}_{j}" for j in range(2))
            terms.update(zip(ratios[metric], map(complete.then, values), strict=True))
        return ratios

    layout = replace(layout, metrics=as_ratios(layout.metrics), capped=as_ratios(layout.capped))
    keys = ["cluster", "arm", *units.dimensions.values()]
    rows = (frame.filter(weight > 0) if units.count else frame).select(*keys, **terms)
    return replace(units, table=replace(units.table, frame=rows), layout=layout, count=None)


def cluster_totals(job: Job, units: UnitTable, partition: Sequence[Dimension]) -> UnitTable:
    """One row for each cluster in each place of a partition, from `as_cluster_terms`."""
    rows, columns = units.table.frame, ["arm", *(units.dimensions[d] for d in partition)]
    names = [name for name in rows.collect_schema() if name.startswith("total_")]
    sums = cluster_sums(rows, units.clusters, {c: units.labels[c] for c in columns}, names)
    # A covariate's total would carry the cluster's size, which the treatment may have changed.
    means = {n: nw.col(f"total_{n}") / nw.col("total_size") for n in units.layout.regressors}
    order = [] if units.clusters else ["cluster", *columns]
    return replace(units, table=job.hold(units.table, sums.with_columns("cluster", **means), order))
