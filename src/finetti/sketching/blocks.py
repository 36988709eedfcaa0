"""From units to each metric's cells: covariates, cluster totals, caps and the scan itself."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.labels import arm_text
from finetti.errors import DataError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import DAY, EXPERIMENT, Dimension, Group, collapse, crossed, label_in
from finetti.sketching.ledger import NO_ARM, NO_VALUE, Ledger
from finetti.sketching.merge import check_mergeable
from finetti.sketching.model import Joint, MetricSketch, Sketch
from finetti.sketching.options import settings_of
from finetti.sketching.prepare.caps import Caps, cap_units, under_caps
from finetti.sketching.prepare.clusters import as_cluster_terms, cluster_totals
from finetti.sketching.prepare.covariates import with_terms
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.survey import is_binary, settle_missing
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.ranks import Rows, rank_groups
from finetti.sketching.scan.scanner import Block, Scan, scan
from finetti.sketching.scan.tally import rows_changed
from finetti.sketching.terms import Term
from finetti.sketching.weighted_ranks import with_weighted_ranks
from finetti.spec.measuring import MeasureSpec
from finetti.spec.metric import Metric
from finetti.words import folded

# Cross-products grow as the square of the columns, so more than these are not kept.
_JOINT_COLUMNS = 24


class NeedsSurveyError(Exception):
    """Rows that were scanned as they stand have turned out to need a survey first."""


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
        groups = self.groups[block]
        if metric.kind == "ratio" and any((c.mean[:, 1] < 0).any() for c in groups.values()):
            raise DataError(
                f"Column {metric.denominator!r} is negative for some units, so {metric.name!r} is "
                "not a ratio of totals. Correct those rows, or compare the two columns apart."
            )
        return MetricSketch(metric, groups, block.is_ratio, terms=tuple(terms.values()))

    def joint(self, blocks: Mapping[Metric, Block], joint: Block | None) -> Joint | None:
        """The cross-products of the metrics' columns, if ``joint`` was scanned for them."""
        if joint is None:
            return None
        together = MetricSketch(Metric("", "mean", ""), self.groups[joint])
        return Joint(
            {
                metric.name: tuple(map(joint.columns.index, block.columns))
                for metric, block in blocks.items()
                if metric.kind != "quantile"
            },
            together.by(
                {d for group in self.sizes for d in group.dimensions if d.role != "segment"}
            ),
        )


def sketch_units(job: Job, units: UnitTable) -> Sketch:
    """Scan the units for every metric, both with and without any cap."""
    spec, keeping = job.spec, job.recipe.keeping
    if keeping.mergeable:
        check_mergeable(units.layout.metrics if spec.cluster else units.ranked)
    units, caps = cap_units(job, with_terms(job, units))
    randomized = units if spec.cluster is None else as_cluster_terms(units)
    layout = randomized.layout
    plain, capped = (
        _blocks(layout.metrics, layout.terms),
        _blocks(layout.capped, layout.capped_terms),
    )
    joint = _joint_block(plain | capped) if keeping.joint else None
    blocks = list(dict.fromkeys(filter(None, [*plain.values(), *capped.values(), joint])))
    scanned = _scan(job, randomized, blocks, caps)
    metrics = []
    for metric, block in plain.items():
        sketched = scanned.metric(metric, block, layout.terms.get(metric, {}))
        if metric in caps:
            limited = scanned.metric(metric, capped[metric], layout.capped_terms[metric])
            sketched = under_caps(limited, sketched, caps[metric])
        if metric.kind == "quantile" and not keeping.mergeable:
            coded = units if units.is_surveyed else units.numbered(scanned.spellings)
            sketched = _ranked(job, coded, sketched)
        if metric.kind == "mean" and spec.cluster is not None:
            binary = is_binary(units.table.frame, *units.layout.metrics[metric])
            sketched = replace(sketched, is_binary=binary)
        metrics.append(sketched)
    sketch = finished(
        metrics, scanned.sizes, spec, job.ledger, scanned.joint(plain | capped, joint)
    )
    return replace(
        sketch,
        timing=units.timing,
        exposed=tuple(job.exposed),
        timed=tuple(sorted(job.recipe.times.keys() & job.recipe.events)),
    )


def finished(
    metrics: Sequence[MetricSketch],
    sizes: Mapping[Group, int],
    spec: MeasureSpec,
    ledger: Ledger,
    joint: Joint | None = None,
) -> Sketch:
    """The sketch, with its account of the rows."""
    experiments = sorted({name for g in sizes if (name := label_in(g.place, "experiment"))})
    sketch = Sketch(
        metrics=tuple(metrics),
        sizes=dict(sorted(sizes.items())),
        rows=ledger.row_count(),
        settings=settings_of(spec),
        units_in_two_arms=ledger.units_in_two_arms,
        notes=ledger.all_notes(),
        joint=joint,
        experiments=tuple(experiments),
        mixed_units=dict(ledger.mixed_units),
    )
    if len(experiments) != 1:
        return sketch
    return sketch.regrouped(lambda g: Group(g.arm, tuple(p for p in g.place if p[0] != EXPERIMENT)))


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
    return (
        Block(columns, is_joint=True) if len(parts) > 1 and len(columns) <= _JOINT_COLUMNS else None
    )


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
        _check_scan(job, units, found, caps)
        scans.append(found)
        cells = ({units.group(g): c for g, c in each.items()} for each in found.cells)
        sizes = {units.group(group): n for group, n in found.units.items()}
        return _Scanned(dict(zip(blocks, cells, strict=True)), sizes, found.spellings)

    scanned, (across, *by_segment) = _Scanned(), crossed(units.dimensions)
    for partition in by_segment or [across]:
        scanned |= run(partition)
    if not units.is_surveyed:
        _account(job, units, scans[0])
    if job.spec.cluster is None or not job.spec.by:
        return scanned
    whole = run(across)
    return scanned if whole.sizes == collapse(scanned.sizes, across, sum) else scanned | whole


def _check_scan(job: Job, units: UnitTable, found: Scan, caps: Mapping[Metric, Caps]) -> None:
    """Unsurveyed rows must have labels of one spelling, finite values and a clear account."""
    if units.is_surveyed:
        if any(found.infinite.values()):
            raise DataError(f"A metric is past {limits.LARGEST_VALUE:g} for some unit. Rescale it.")
        are_rows = not (job.spec.unit or job.spec.cluster)
        if found.no_arm or (are_rows and found.rows != units.table.size):
            raise rows_changed()
        return
    arms = collapse(found.units, (), sum)
    labels = {(None, g.arm) for g in arms} | {pair for g in found.units for pair in g.place}
    is_regular = (
        len(labels) == len({(dimension, folded(label)) for dimension, label in labels})
        and all(arm_text(group.arm) for group in arms)
        and not any(found.infinite.values())
        and not any(found.missing[column] for column in units.layout.covariates)
        and (len(found.dropped) == 1 or min(found.dropped) == 0 or job.spec.missing is None)
    )
    # A cap was set on every row, before any was known to be fit for it.
    is_cap_sound = not any(asked.cap for asked in job.recipe.metrics) or not (
        found.no_arm
        or 1 in arms.values()
        or any(found.dropped)
        or any(
            abs(cap) > limits.EXACT_INTEGERS for each in caps.values() for _, cap in each.values()
        )
    )
    # Ranks need every row as it stands, and would round a huge integer.
    are_ranks_sound = not any(
        found.no_arm or found.missing[column] or _is_huge(found)
        for column in _ranked_columns(units)
    )
    if not (is_regular and is_cap_sound and are_ranks_sound):
        raise NeedsSurveyError


def _ranked_columns(units: UnitTable) -> list[str]:
    return [names[0] for metric, names in units.layout.metrics.items() if metric.kind == "quantile"]


def _is_huge(found: Scan) -> bool:
    sizes = (abs(c.origin + c.mean[:, 0]).max() for block in found.cells for c in block.values())
    return bool(max(sizes, default=0) > limits.EXACT_INTEGERS)


def _account(job: Job, units: UnitTable, found: Scan) -> None:
    """Enter what the scan found of rows that had no survey."""
    missing = {m.value: found.missing[name] for m, name in units.layout.measures.items()}
    settle_missing(job, units.table, missing)
    job.ledger.enter(units.table, found.rows)
    job.ledger.leave_out(NO_ARM, found.no_arm)
    job.ledger.leave_out(NO_VALUE, min(found.dropped))
    job.ledger.check_rows_remain(units.table.name)


def _ranked(job: Job, units: UnitTable, sketched: MetricSketch) -> MetricSketch:
    if (ranked := units.ranked.get(sketched.metric)) is not None:
        rows = Rows(job.hold(ranked, ranked.frame).frame, "value", cluster="cluster")
    else:
        (value,) = units.layout.metrics[sketched.metric]
        valued = units.table.frame.filter(~nw.col(value).is_null())
        rows = Rows(valued, value, units.count, job.spec.cluster and "cluster")
    dimensions = {dimension: units.coded(column) for dimension, column in units.dimensions.items()}
    partitions = crossed(dimensions.keys() - {DAY})
    if any(dimension.role == "stratum" for dimension in dimensions):
        return with_weighted_ranks(sketched, rows, units, partitions)
    ranks = rank_groups(rows, sketched, units.coded(units.arm), dimensions, partitions)
    return replace(sketched, ranks=ranks)
