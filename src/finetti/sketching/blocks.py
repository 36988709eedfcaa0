"""From units to each metric's cells: covariates, cluster totals, caps and the scan itself."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from finetti import limits
from finetti.errors import DataError
from finetti.sketching.cells import Cells
from finetti.sketching.finish import finished
from finetti.sketching.groups import Dimension, Group, across, collapse, crossed
from finetti.sketching.model import Joint, MetricSketch, Sketch
from finetti.sketching.prepare.caps import Caps, cap_units, under_caps
from finetti.sketching.prepare.clusters import as_cluster_terms, cluster_totals
from finetti.sketching.prepare.covariates import with_terms
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.plain import account_for_plain_rows, check_plain_scan
from finetti.sketching.prepare.survey import is_binary
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.quantiles import with_ranks
from finetti.sketching.saved.merge import check_mergeable
from finetti.sketching.scan.bins import Block
from finetti.sketching.scan.scanner import Scan, scan
from finetti.sketching.scan.tally import rows_changed
from finetti.sketching.terms import Term
from finetti.spec.metric import Metric

# Cross-products grow as the square of the columns, so more than these are not kept.
_JOINT_COLUMNS = 24


@dataclass(frozen=True)
class _Scanned:
    """Each block's cells, and the randomized units in each group, in one partition or several.

    ``spellings`` are as a scan gives them.
    """

    groups: Mapping[Block, Mapping[Group, Cells]] = field(default_factory=dict)
    sizes: Mapping[Group, int] = field(default_factory=dict)
    spellings: Mapping[str | None, Mapping[object, str]] = field(default_factory=dict)

    def __or__(self, other: _Scanned) -> _Scanned:
        groups = {b: {**self.groups.get(b, {}), **cells} for b, cells in other.groups.items()}
        return _Scanned(
            groups, {**self.sizes, **other.sizes}, {**self.spellings, **other.spellings}
        )

    def metric(self, metric: Metric, block: Block, terms: Mapping[str, Term]) -> MetricSketch:
        return MetricSketch(metric, self.groups[block], block.is_ratio, terms=tuple(terms.values()))

    def joint(self, blocks: Mapping[Metric, Block], joint: Block | None) -> Joint | None:
        """The cross-products of the metrics' columns, if ``joint`` was scanned for them."""
        if joint is None:
            return None
        together = MetricSketch(Metric("", "mean", ""), self.groups[joint])
        columns = {
            metric.name: tuple(map(joint.columns.index, block.columns))
            for metric, block in blocks.items()
            if metric.kind != "quantile"
        }
        return Joint(columns, together.by(across(self.sizes)))


def sketch_units(job: Job, units: UnitTable) -> Sketch:
    """Scan the units for every metric, both with and without any cap."""
    spec, keeping = job.spec, job.recipe.keeping
    if keeping.mergeable:
        check_mergeable(units.layout.metrics if spec.cluster else units.layout.ranked)
    units, caps = cap_units(job, with_terms(job, units))
    randomized = units if spec.cluster is None else as_cluster_terms(units)
    layout = randomized.layout
    plain = _blocks(layout.metrics, layout.terms)
    capped = _blocks(layout.capped, layout.capped_terms)
    for metric, block in capped.items():
        if block.width == 1 and (bounds := caps[metric].get(None)):
            floor = -math.inf if bounds.floor is None else float(bounds.floor)
            plain[metric] = replace(plain[metric], bounds=(floor, float(bounds.cap)))
            capped[metric] = replace(block, uncapped=plain[metric])
    joint = _joint_block(plain | capped) if keeping.joint else None
    blocks = list(dict.fromkeys(filter(None, [*plain.values(), *capped.values(), joint])))
    scanned = _scan(job, randomized, blocks, caps)
    metrics = []
    for metric, block in plain.items():
        sketched = scanned.metric(metric, block, layout.terms.get(metric, {}))
        if metric.kind == "ratio":
            _check_denominator(job, sketched)
        if metric in caps:
            limited = scanned.metric(metric, capped[metric], layout.capped_terms[metric])
            sketched = under_caps(limited, sketched, caps[metric])
        if metric.kind == "mean" and spec.cluster is not None:
            binary = is_binary(units.table.frame, *units.layout.metrics[metric])
            sketched = replace(sketched, is_binary=binary)
        metrics.append(sketched)
    if not keeping.mergeable and any(metric.kind == "quantile" for metric in plain):
        coded = units if units.is_surveyed else units.numbered(scanned.spellings)
        metrics = list(with_ranks(job, coded, metrics))
    sketch = finished(
        metrics, scanned.sizes, spec, job.ledger, scanned.joint(plain | capped, joint)
    )
    return replace(
        sketch,
        timing=units.timing,
        exposed=tuple(job.exposed),
        timed=tuple(sorted(job.recipe.times.keys() & job.recipe.events)),
    )


def _check_denominator(job: Job, sketched: MetricSketch) -> None:
    metric = sketched.metric
    error = DataError(
        f"Column {metric.denominator!r} is negative for some units, so {metric.name!r} is "
        "not a ratio of totals. Correct those rows, or compare the two columns apart."
    )
    for group, cells in sketched.groups.items():
        if (cells.mean[:, 1] < 0).any():
            job.ledger.fail(group, error)


def _blocks(
    metrics: Mapping[Metric, tuple[str, ...]], terms: Mapping[Metric, Collection[str]]
) -> dict[Metric, Block]:
    return {
        metric: Block((*names, *terms.get(metric, ())), len(names) > 1)
        for metric, names in metrics.items()
    }


def _joint_block(blocks: Mapping[Metric, Block]) -> Block | None:
    """The block of all metrics' columns, where it has something to say."""
    parts = [block for metric, block in blocks.items() if metric.kind != "quantile"]
    columns = tuple(dict.fromkeys(column for block in parts for column in block.columns))
    is_useful = len(parts) > 1 and len(columns) <= _JOINT_COLUMNS
    return Block(columns, is_joint=True) if is_useful else None


def _scan(
    job: Job, units: UnitTable, blocks: Sequence[Block], caps: Mapping[Metric, Caps]
) -> _Scanned:
    """Scan each partition, and the units whole too if some cluster spans segments."""
    scans = []

    def run(partition: Sequence[Dimension]) -> _Scanned:
        rows = cluster_totals(job, units, partition) if job.spec.cluster else units
        found = scan(
            rows.table,
            blocks,
            arm=rows.arm,
            dimensions={dimension: rows.dimensions[dimension] for dimension in partition},
            count=rows.count,
            missing=None if units.is_surveyed else job.spec.missing,
            distinct=job.recipe.keeping.distinct,
        )
        if units.is_surveyed:
            _check_surveyed_scan(job, units, found)
        else:
            check_plain_scan(job, units, found, caps)
        scans.append(found)
        cells = ({units.group(g): c for g, c in each.items()} for each in found.cells)
        sizes = {units.group(group): n for group, n in found.units.items()}
        return _Scanned(dict(zip(blocks, cells, strict=True)), sizes, found.spellings)

    scanned, (shared, *by_segment) = _Scanned(), crossed(units.dimensions)
    for partition in by_segment or [shared]:
        scanned |= run(partition)
    if not units.is_surveyed:
        account_for_plain_rows(job, units, scans[0])
    if job.spec.cluster is None or not job.spec.by:
        return scanned
    whole = run(shared)
    return scanned if whole.sizes == collapse(scanned.sizes, shared, sum) else scanned | whole


def _check_surveyed_scan(job: Job, units: UnitTable, found: Scan) -> None:
    if any(found.infinite.values()):
        raise DataError(f"A metric is past {limits.LARGEST_VALUE:g} for some unit. Rescale it.")
    are_rows = not (job.spec.unit or job.spec.cluster)
    if found.no_arm or (are_rows and found.rows != units.table.size):
        raise rows_changed()
