"""The further passes that give each quantile's sketch its ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from finetti.sketching.groups import DAY, crossed
from finetti.sketching.model import MetricSketch
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.ranked_rows import ranked_rows
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.ranks import Rows, rank_groups
from finetti.sketching.weighted_ranks import with_weighted_ranks


def with_ranks(
    job: Job, units: UnitTable, metrics: Sequence[MetricSketch]
) -> Iterator[MetricSketch]:
    """The sketches in their order. Neighbouring quantiles of the same rows read them only once."""

    def source(sketched: MetricSketch) -> object:
        return units.layout.metrics[sketched.metric], units.layout.ranked.get(sketched.metric)

    for _, run in groupby(metrics, source):
        rows = None
        for sketched in run:
            if sketched.metric.kind == "quantile":
                rows = rows or ranked_rows(job, units, sketched.metric)
                sketched = _ranked(units, rows, sketched)
            yield sketched


def _ranked(units: UnitTable, rows: Rows, sketched: MetricSketch) -> MetricSketch:
    dimensions = {dimension: units.coded(column) for dimension, column in units.dimensions.items()}
    partitions = crossed(dimensions.keys() - {DAY})
    if any(dimension.role == "stratum" for dimension in dimensions):
        return with_weighted_ranks(sketched, rows, units, partitions)
    ranks = rank_groups(rows, sketched, units.coded(units.arm), dimensions, partitions)
    return replace(sketched, ranks=ranks)
