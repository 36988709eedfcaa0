"""From units to each metric's cells: covariates, cluster totals, caps and the scan itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_

import narwhals.stable.v2 as nw

from finetti.errors import DataError
from finetti.sketch.caps import cap_units
from finetti.sketch.cells import Cells
from finetti.sketch.ledger import Ledger
from finetti.sketch.merge import check_mergeable
from finetti.sketch.model import Group, Joint, Metric, MetricSketch, Sketch
from finetti.sketch.quantiles import Rows, rank_groups
from finetti.sketch.query import Frame, fetch
from finetti.sketch.request import Request
from finetti.sketch.scan import Block, Scan, scan
from finetti.sketch.units import Units, hold
from finetti.stats.quantile import Ranks

# Cross-products grow as the square of the columns, so more than these are not kept.
_JOINT_COLUMNS = 24


@dataclass(frozen=True)
class Scanned:
    """Each block's cells, and the randomized units in each arm."""

    groups: Mapping[Block, Mapping[Group, Cells]]
    whole: Mapping[Block, Mapping[str, Cells]]
    units: Mapping[str, int]

    @classmethod
    def of(cls, blocks: Sequence[Block], found: Scan) -> Scanned:
        """A scan of ``blocks`` whose groups bear their final labels."""
        units: dict[str, int] = {}
        for group, n in found.units.items():
            units[group.arm] = units.get(group.arm, 0) + n
        return cls(dict(zip(blocks, found.cells, strict=True)), {}, units)

    def metric(self, metric: Metric, block: Block) -> MetricSketch:
        """One metric's sketch."""
        groups = self.groups[block]
        if metric.kind == "ratio" and any(
            (cells.mean[:, 1] < 0).any() for cells in groups.values()
        ):
            raise DataError(
                f"Column {metric.denominator!r} is negative for some units, so {metric.name!r} is "
                "not a ratio of totals. Correct those rows, or compare the two columns apart."
            )
        return MetricSketch(metric, groups, block.is_ratio, self.whole.get(block, {}))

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
            {arm: cells for arm in self.units if (cells := together.cells(arm)) is not None},
        )


def joint_block(blocks: Mapping[Metric, Block], request: Request) -> Block | None:
    """The block of all metrics' columns, where it is asked for and has something to say."""
    parts = [block for metric, block in blocks.items() if metric.kind != "quantile"]
    columns = tuple(dict.fromkeys(column for block in parts for column in block.columns))
    is_wanted = request.joint and len(parts) > 1 and len(columns) <= _JOINT_COLUMNS
    return Block(columns, is_joint=True) if is_wanted else None


def sketch_units(units: Units, request: Request, ledger: Ledger) -> Sketch:
    """Scan the units for every metric, and again for those that take a cap."""
    if request.mergeable:
        check_mergeable(units.layout.metrics, request.settings())
    units, covariates = _with_covariates(units, request, ledger)
    plain = _blocks(units, covariates)
    capped: dict[Metric, Block] = {}
    caps: dict[Metric, float] = {}
    if request.cap is not None:
        units, caps = cap_units(units, request, ledger)
        capped = _blocks(units, covariates)
    randomized = units
    if request.cluster is not None:
        randomized, names = _cluster_totals(units, [*plain.values(), *capped.values()], request)
        totalled, capped = ({m: names[b] for m, b in each.items()} for each in (plain, capped))
    uncapped = plain if request.cluster is None else totalled
    joint = joint_block(uncapped | capped, request)
    scanned = _scan(
        randomized, [*uncapped.values(), *capped.values(), *filter(None, [joint])], request
    )
    metrics = []
    for metric, block in uncapped.items():
        sketched = scanned.metric(metric, block)
        if metric in caps:
            limited = scanned.metric(metric, capped[metric])
            sketched = replace(limited, cap=caps[metric], uncapped=sketched)
        if metric.kind == "quantile" and not request.mergeable:
            sketched = replace(sketched, ranks=_ranks(units, sketched, plain[metric], request))
        metrics.append(sketched)
    return finished(
        metrics, scanned.units, request, ledger, scanned.joint(uncapped | capped, joint)
    )


def finished(
    metrics: Sequence[MetricSketch],
    units: Mapping[str, int],
    request: Request,
    ledger: Ledger,
    joint: Joint | None = None,
) -> Sketch:
    """The sketch, with its account of the rows."""
    return Sketch(
        metrics=tuple(metrics),
        units=dict(sorted(units.items())),
        rows=ledger.row_count(),
        settings=request.settings(),
        units_in_two_arms=ledger.units_in_two_arms,
        notes=ledger.all_notes(),
        joint=joint,
    )


def _with_covariates(units: Units, request: Request, ledger: Ledger) -> tuple[Units, list[str]]:
    """Give a unit with no history a zero, and a column that says so.

    A sketch meant for merging always has that column, since another shard may need it.
    """
    if not request.adjust:
        return units, []
    frame, columns = units.table.frame, {}
    names = units.layout.covariates
    lacks = {name: nw.col(name).is_null().cast(nw.Float64) for name in names.values()}
    lacking = fetch(frame.select(**lacks).select(nw.all().sum())).row(0, named=True)
    for column, name in names.items():
        columns[name] = nw.col(name).cast(nw.Float64).fill_null(0.0)
        if lacking[name] or request.mergeable:
            columns[f"no_{name}"] = lacks[name]
        if lacking[name]:
            ledger.note(
                "missing_covariate",
                f"Units with no value of {column!r} are kept, and adjusted as a group of their "
                f"own: {lacking[name]:,.0f} in all.",
            )
    frame = frame.with_columns(**columns)
    if request.cluster is not None:
        # A cluster's total of a centred covariate says nothing of the cluster's size.
        means = fetch(frame.select(nw.col(*columns).mean())).row(0, named=True)
        frame = frame.with_columns(nw.col(name) - mean for name, mean in means.items())
    return units.changed(frame), list(columns)


def _blocks(units: Units, covariates: Sequence[str]) -> dict[Metric, Block]:
    return {
        metric: Block(names if metric.kind == "quantile" else (*names, *covariates), len(names) > 1)
        for metric, names in units.layout.metrics.items()
    }


def _cluster_totals(
    units: Units, blocks: Sequence[Block], request: Request
) -> tuple[Units, dict[Block, Block]]:
    """Each cluster's totals in each segment, and the ratio of totals that each block becomes."""
    weight = nw.col("count").cast(nw.Float64) if request.count else nw.lit(1.0, nw.Float64)
    terms: dict[str, nw.Expr] = {}
    totalled = {}
    for b, block in enumerate(dict.fromkeys(blocks)):
        values = [nw.col(name) * weight for name in block.columns]
        complete = reduce(and_, (~nw.col(name).is_null() for name in block.columns))
        if not block.is_ratio:
            values.insert(1, weight)
        names = tuple(f"total{b}_{j}" for j in range(len(values)))
        kept = complete & (weight > 0)
        terms |= {name: nw.when(kept).then(v) for name, v in zip(names, values, strict=True)}
        totalled[block] = Block(names, is_ratio=True)
    keys = ["cluster", "arm", *(["segment"] if request.by else [])]
    frame = units.table.frame.filter(weight > 0) if request.count else units.table.frame
    rows = frame.select(*keys, **terms)
    return replace(units, table=hold(units.table, _summed(rows, keys), keys)), totalled


def _summed(rows: Frame, keys: Sequence[str]) -> Frame:
    """Sums that are null where there was nothing to add, which Polars would call zero."""
    names = [name for name in rows.collect_schema() if name.startswith("total")]
    counts = {f"known_{name}": nw.col(name).count() for name in names}
    sums = rows.group_by(*keys).agg(nw.col(*names).sum(), **counts)
    return sums.select(*keys, **{n: nw.when(nw.col(f"known_{n}") > 0).then(n) for n in names})


def _scan(units: Units, blocks: Sequence[Block], request: Request) -> Scanned:
    blocks = list(dict.fromkeys(blocks))
    count = "count" if request.count and not request.cluster else None

    def run(units: Units, segment: str | None) -> Scanned:
        found = scan(
            units.table, blocks, arm="arm", segment=segment, count=count, distinct=request.distinct
        )
        cells = tuple({units.group(*g): c for g, c in each.items()} for each in found.cells)
        named = {units.group(*group): n for group, n in found.units.items()}
        return Scanned.of(blocks, replace(found, cells=cells, units=named))

    scanned = run(units, "segment" if request.by else None)
    if request.cluster is None or request.by is None:
        return scanned
    keys = ["cluster", "arm"]
    whole = run(
        replace(units, table=hold(units.table, _summed(units.table.frame, keys), keys)), None
    )
    if whole.units == scanned.units:
        return scanned
    arms = {b: {group.arm: cells for group, cells in whole.groups[b].items()} for b in blocks}
    return Scanned(scanned.groups, arms, whole.units)


def _ranks(
    units: Units, sketched: MetricSketch, block: Block, request: Request
) -> dict[Group, Ranks]:
    (value,) = block.columns
    rows = Rows(
        units.table.frame.filter(~nw.col(value).is_null()),
        value,
        arm="arm",
        segment="segment" if request.by else None,
        count="count" if request.count else None,
        cluster="cluster" if request.cluster else None,
    )
    return rank_groups(rows, sketched.metric.probability or 0.0, sketched.groups, units.group)
