"""The further passes that a quantile needs within strata: weighted ranks, then the share below."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import narwhals.stable.v2 as nw
import numpy as np

from finetti.data.engines.backends import Frame
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Dimension, Group
from finetti.sketching.model import MetricSketch
from finetti.sketching.prepare.cluster_sums import cluster_sums
from finetti.sketching.prepare.translate import as_number
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.bins import Block
from finetti.sketching.scan.dialects import with_looked_up
from finetti.sketching.scan.ranks import Rows, rank_groups
from finetti.sketching.scan.scanner import scan
from finetti.sketching.strata import outside_strata
from finetti.spec.metric import Metric
from finetti.stats.dirichlet.quantile import Ranks


def with_weighted_ranks(
    sketched: MetricSketch, rows: Rows, units: UnitTable, partitions: Iterable[Sequence[Dimension]]
) -> MetricSketch:
    """The quantile's sketch with its ``ranks`` and ``below``, for partitions that have strata."""
    ranks: dict[Group, Ranks] = {}
    below: dict[Group, Cells] = {}
    for partition in partitions:
        passes = _Passes(sketched, rows, units, partition)
        if found := passes.ranks():
            ranks, below = ranks | found, below | passes.below(found)
    shares = MetricSketch(Metric("", "mean", ""), below, is_ratio=rows.cluster is not None)
    return replace(sketched, ranks=ranks, below=shares)


@dataclass(frozen=True)
class _Passes:
    sketched: MetricSketch
    rows: Rows
    units: UnitTable
    partition: Sequence[Dimension]

    def ranks(self) -> dict[Group, Ranks]:
        """Each arm's weighted rows, which total about as many as they are worth.

        A stratum that is left out weighs nothing, and an arm of one unit is not weighted.
        """
        units, weights = self.units, {}
        outside = [dimension for dimension in self.partition if dimension.role != "stratum"]
        for group in self.sketched.by(self.partition):
            strata = self.sketched.strata(outside_strata(group.place))
            weights[group] = float(not strata or group.arm not in strata.units)
        for arm, place in self.sketched.by(outside):
            if (strata := self.sketched.strata(place)) and strata.places and arm in strata.units:
                each = strata.unit_weights(arm) * strata.efficiency(arm)
                groups = (Group(arm, within) for within in strata.places)
                weights.update(zip(groups, each.tolist(), strict=True))
        if not any(weights.values()):
            return {}
        frame = self._with("weight", weights).with_columns(nw.col("weight") * self._count)
        return rank_groups(
            replace(self.rows, frame=frame, count="weight"),
            replace(self.sketched, groups={}),
            units.coded(units.arm),
            {dimension: units.coded(units.dimensions[dimension]) for dimension in outside},
            [outside],
        )

    def below(self, ranks: Mapping[Group, Ranks]) -> dict[Group, Cells]:
        """The cells of whether a row is at or below its arm's quantile, as a mean of its units."""
        cuts = {group: self._cut(each) for group, each in ranks.items()}
        groups = self.sketched.by(self.partition)
        cuts = {g: cuts.get(Group(g.arm, outside_strata(g.place)), 0.0) for g in groups}
        is_below = nw.col(self.rows.value).cast(nw.Float64) <= nw.col("cut")
        frame = self._with("cut", cuts).with_columns(below=as_number(is_below))
        block, count = Block(("below",)), self.rows.count
        if self.rows.cluster:
            below = nw.col("below")
            frame = frame.with_columns(
                below=below * self._count, size=(below * 0 + 1) * self._count
            )
            labels = {column: self.units.labels[column] for column in self._columns}
            frame = frame.filter(nw.col("size") > 0)
            frame = cluster_sums(frame, self.rows.clusters, labels, ["below", "size"])
            block, count = Block(("below", "size"), is_ratio=True), None
        (found,) = scan(
            replace(self.units.table, frame=frame, size=None),
            [block],
            arm=self.units.arm,
            dimensions=dict(zip(self.partition, self._columns[1:], strict=True)),
            count=count,
        ).cells
        return {self.units.group(group): cells for group, cells in found.items()}

    def _cut(self, ranks: Ranks) -> float:
        """The value that has nearest to the quantile's share at or below it, short of all."""
        shares = ranks.count.cumsum()[: max(len(ranks.count) - 1, 1)] / ranks.rows
        return float(ranks.high[np.abs(shares - (self.sketched.metric.probability or 0)).argmin()])

    @property
    def _count(self) -> nw.Expr | float:
        return nw.col(self.rows.count).cast(nw.Float64) if self.rows.count else 1.0

    @cached_property
    def _columns(self) -> list[str]:
        return [str(self.units.arm), *(self.units.dimensions[d] for d in self.partition)]

    def _with(self, name: str, values: Mapping[Group, float]) -> Frame:
        """The rows with each group's value, or zero, found by one number for all its labels."""
        number, keys = nw.lit(0, nw.Int64), [0] * len(values)
        labelled = [(arm, *dict(place).values()) for arm, place in values]
        for column, own in zip(self._columns, zip(*labelled, strict=True), strict=True):
            positions = {label: at for at, label in enumerate(self.units.labels[column])}
            number = number * len(positions) + nw.col(column).cast(nw.Int64)
            keys = [key * len(positions) + positions[x] for key, x in zip(keys, own, strict=True)]
        table = dict(zip(keys, values.values(), strict=True))
        return with_looked_up(self.rows.frame, number, {name: table}, nw.lit(0.0), nw.Float64)
