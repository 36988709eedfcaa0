"""From units to each metric's cells: covariates, cluster totals, caps and the scan itself."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import narwhals.stable.v2 as nw

from finetti.errors import DataError
from finetti.sketching.cells import Cells
from finetti.sketching.groups import (
    Dimension,
    Group,
    collapse,
)
from finetti.sketching.ledger import Ledger
from finetti.sketching.merge import check_mergeable
from finetti.sketching.model import Joint, MetricSketch, Sketch
from finetti.sketching.prepare.caps import cap_units
from finetti.sketching.prepare.clusters import across_segments, cluster_totals
from finetti.sketching.prepare.survey import is_binary
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.request import Request
from finetti.sketching.scan.query import fetch_streamed
from finetti.sketching.scan.ranks import Coded, Rows, rank_groups
from finetti.sketching.scan.scanner import Block, Scan, scan
from finetti.spec.metric import Metric
from finetti.stats.dirichlet.quantile import Ranks

# Cross-products grow as the square of the columns, so more than these are not kept.
_JOINT_COLUMNS = 24


@dataclass(frozen=True)
class Scanned:
    """Each block's cells, and the randomized units in each group."""

    groups: Mapping[Block, Mapping[Group, Cells]]
    sizes: Mapping[Group, int]

    @classmethod
    def of(cls, blocks: Sequence[Block], found: Scan) -> Scanned:
        """A scan of ``blocks`` whose groups bear their final labels."""
        return cls(dict(zip(blocks, found.cells, strict=True)), found.units)

    def metric(self, metric: Metric, block: Block) -> MetricSketch:
        """One metric's sketch."""
        groups = self.groups[block]
        if metric.kind == "ratio" and any((c.mean[:, 1] < 0).any() for c in groups.values()):
            raise DataError(
                f"Column {metric.denominator!r} is negative for some units, so {metric.name!r} is "
                "not a ratio of totals. Correct those rows, or compare the two columns apart."
            )
        return MetricSketch(metric, groups, block.is_ratio)

    def joint(self, blocks: Mapping[Metric, Block], joint: Block | None) -> Joint | None:
        """The cross-products of the metrics' columns, if ``joint`` was scanned for them."""
        if joint is None:
            return None
        together = self.metric(Metric("", "mean", ""), joint)
        return Joint(
            {
                metric.name: tuple(map(joint.columns.index, block.columns))
                for metric, block in blocks.items()
                if metric.kind != "quantile"
            },
            together.by(()),
        )


def joint_block(blocks: Mapping[Metric, Block], request: Request) -> Block | None:
    """The block of all metrics' columns, where it is asked for and has something to say."""
    parts = [block for metric, block in blocks.items() if metric.kind != "quantile"]
    columns = tuple(dict.fromkeys(column for block in parts for column in block.columns))
    is_wanted = request.joint and len(parts) > 1 and len(columns) <= _JOINT_COLUMNS
    return Block(columns, is_joint=True) if is_wanted else None


def sketch_units(units: UnitTable, request: Request, ledger: Ledger) -> Sketch:
    """Scan the units for every metric, both with and without any cap."""
    if request.mergeable:
        check_mergeable(units.layout.metrics, request.settings())
    if request.adjust:
        units = _with_whole_covariates(units, request, ledger)
    units, caps = (units, {}) if request.cap is None else cap_units(units, request, ledger)
    randomized = units if request.cluster is None else cluster_totals(units, request)
    layout = randomized.layout
    plain, capped = (_blocks(each, layout.covariates) for each in (layout.metrics, layout.capped))
    joint = joint_block(plain | capped, request)
    scanned = _scan(randomized, [*plain.values(), *capped.values(), joint], request)
    metrics = []
    for metric, block in plain.items():
        sketched = scanned.metric(metric, block)
        if metric in caps:
            limited = scanned.metric(metric, capped[metric])
            sketched = replace(limited, cap=caps[metric], uncapped=sketched)
        if metric.kind == "quantile" and not request.mergeable:
            sketched = replace(sketched, ranks=_ranks(units, sketched, request))
        if metric.kind == "mean" and request.cluster is not None:
            binary = is_binary(units.table.frame, *units.layout.metrics[metric])
            sketched = replace(sketched, is_binary=binary)
        metrics.append(sketched)
    return finished(metrics, scanned.sizes, request, ledger, scanned.joint(plain | capped, joint))


def finished(
    metrics: Sequence[MetricSketch],
    sizes: Mapping[Group, int],
    request: Request,
    ledger: Ledger,
    joint: Joint | None = None,
) -> Sketch:
    """The sketch, with its account of the rows."""
    return Sketch(
        metrics=tuple(metrics),
        sizes=dict(sorted(sizes.items())),
        rows=ledger.row_count(),
        settings=request.settings(),
        units_in_two_arms=ledger.units_in_two_arms,
        notes=ledger.all_notes(),
        joint=joint,
    )


def _with_whole_covariates(units: UnitTable, request: Request, ledger: Ledger) -> UnitTable:
    """Give a unit with no history a zero, and a column that says so.

    A sketch meant for merging always has that column, since another shard may need it.
    """
    lacks = {name: nw.col(name).is_null().cast(nw.Int32) for name in units.layout.covariates}
    lacking = fetch_streamed(units.table.frame.select(**lacks).select(nw.all().sum())).row(
        0, named=True
    )
    columns, covariates = {}, {}
    for name, column in units.layout.covariates.items():
        columns[name], covariates[name] = nw.col(name).cast(nw.Float64).fill_null(0.0), column
        if lacking[name] or request.mergeable:
            columns[f"no_{name}"], covariates[f"no_{name}"] = lacks[name], f"no {column}"
        if lacking[name]:
            ledger.note(
                "missing_covariate",
                f"Units with no value of {column!r} are kept, and adjusted as a group of their "
                f"own: {lacking[name]:,.0f} in all.",
            )
    return units.with_columns(columns, replace(units.layout, covariates=covariates))


def _blocks(
    metrics: Mapping[Metric, tuple[str, ...]], covariates: Collection[str]
) -> dict[Metric, Block]:
    return {
        metric: Block(names if metric.kind == "quantile" else (*names, *covariates), len(names) > 1)
        for metric, names in metrics.items()
    }


def _scan(units: UnitTable, wanted: Sequence[Block | None], request: Request) -> Scanned:
    blocks = list(dict.fromkeys(filter(None, wanted)))
    count = "count" if request.count and not request.cluster else None

    def run(units: UnitTable, segment: str | None) -> Scanned:
        by = {Dimension("segment", request.by): segment} if segment and request.by else {}
        found = scan(
            units.table, blocks, arm="arm", dimensions=by, count=count, distinct=request.distinct
        )
        cells = tuple({units.group(g): c for g, c in each.items()} for each in found.cells)
        named = {units.group(group): n for group, n in found.units.items()}
        return Scanned.of(blocks, replace(found, cells=cells, units=named))

    scanned = run(units, "segment" if request.by else None)
    if request.cluster is None or request.by is None:
        return scanned
    whole = run(across_segments(units), None)
    if whole.sizes == collapse(scanned.sizes, (), sum):
        return scanned
    groups = {block: {**scanned.groups[block], **whole.groups[block]} for block in blocks}
    return Scanned(groups, {**scanned.sizes, **whole.sizes})


def _ranks(units: UnitTable, sketched: MetricSketch, request: Request) -> dict[Group, Ranks]:
    (value,) = units.layout.metrics[sketched.metric]
    rows = Rows(
        units.table.frame.filter(~nw.col(value).is_null()),
        value,
        count="count" if request.count else None,
        cluster="cluster" if request.cluster else None,
    )
    by = {d: Coded("segment", [x for ((_, x),) in units.segments]) for d, _ in units.segments[0]}
    return rank_groups(rows, sketched, Coded("arm", units.arms), by, {(), tuple(by)})
