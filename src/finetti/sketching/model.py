"""The sketch: all that later steps know of an experiment's rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.spec.metric import Metric
from finetti.stats.dirichlet.quantile import Ranks

ONLY_ARM = "all"
NULL_SEGMENT = "(missing)"
SEVERAL_SEGMENTS = "(several)"


class Group(NamedTuple):
    """An arm's units in one segment. Without segments, ``segment`` is None."""

    arm: str
    segment: str | None = None


@dataclass(frozen=True)
class RowCount:
    """Every row read is either used or left out for a stated reason."""

    read: int
    used: int
    left_out: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class MetricSketch:
    """One metric's cells in every group that has a value for it.

    The cells' columns are the numerator, then the denominator if ``is_ratio``, then any
    covariates. A mean over clustered rows is a ratio of each cluster's total to its size.
    ``whole`` holds each arm's cells where they are not the union of its segments' cells, as when a
    cluster spans segments. ``ranks`` holds what further passes learnt about a quantile; without
    it, the cells' bins bound the quantile. ``is_binary`` marks a mean of zeros and ones that
    cluster totals have hidden.
    """

    metric: Metric
    groups: Mapping[Group, Cells]
    is_ratio: bool = False
    whole: Mapping[str, Cells] = field(default_factory=dict)
    cap: float | None = None
    uncapped: MetricSketch | None = None
    ranks: Mapping[Group, Ranks] = field(default_factory=dict)
    is_binary: bool = False

    def cells(self, arm: str, segment: str | None = None) -> Cells | None:
        """An arm's cells in one segment, or in all of them; None if it has no units there."""
        return self._arms.get(arm) if segment is None else self.groups.get(Group(arm, segment))

    def without_covariates(self, cells: Cells) -> Cells:
        """Some of this metric's ``cells``, with only the metric's own columns."""
        own = 1 + self.is_ratio
        return cells.combine(np.eye(cells.width)[:own]) if cells.width > own else cells

    @cached_property
    def is_rate(self) -> bool:
        """Whether the metric is a share, or the mean of a column of zeros and ones."""
        if self.metric.kind != "mean" or self.is_ratio or not self.groups:
            return self.is_binary or self.metric.kind in ("any", "share")
        # An arm of one unit, such as a Total line, has no say.
        arms = [cells for cells in self._arms.values() if cells.n > 1]
        cells = Cells.merge(arms or self._arms.values())
        mean, comoment = cells.moments()
        ones = cells.n - cells.zeros.sum()
        # Non-zero values are all one just when they, and their squares, sum to their count.
        sums = cells.n * mean[0], cells.n * mean[0] ** 2 + comoment[0, 0]
        return bool(ones > 0) and all(math.isclose(total, ones) for total in sums)

    @cached_property
    def _arms(self) -> dict[str, Cells]:
        parts: dict[str, list[Cells]] = {}
        for group, cells in self.groups.items():
            parts.setdefault(group.arm, []).append(cells)
        return {arm: Cells.merge(cells) for arm, cells in parts.items()} | dict(self.whole)


@dataclass(frozen=True, eq=False)
class Joint:
    """The cross-products of all metrics' columns in each arm, for draws that keep correlation.

    ``columns`` gives, for each metric's name, where its columns are in the cells.
    """

    columns: Mapping[str, tuple[int, ...]]
    arms: Mapping[str, Cells]


@dataclass(frozen=True, eq=False)
class Sketch:
    """A mergeable summary of an experiment, whose size does not depend on its rows.

    Attributes
    ----------
    metrics
        In the order asked for.
    units
        The randomized units (rows, units or clusters) in each arm.
    units_in_two_arms
        Units or clusters that were left out for appearing in more than one arm.
    settings
        The options that shaped the sketch, as JSON values. Never holds a password.
    experiments
        The experiment's name, if it was given one. With several, each arm is ``name/arm``.
    shards
        A fingerprint of each scan that went into the sketch, so that none is merged twice.
    """

    metrics: tuple[MetricSketch, ...]
    units: Mapping[str, int]
    rows: RowCount
    settings: Mapping[str, Any] = field(default_factory=dict)
    units_in_two_arms: int = 0
    notes: tuple[Note, ...] = ()
    joint: Joint | None = None
    experiments: tuple[str, ...] = ()
    shards: tuple[str, ...] = ()

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms' labels, sorted."""
        return tuple(sorted(self.units))

    @cached_property
    def segments(self) -> tuple[str, ...]:
        """The segments' labels, sorted; none without ``by``."""
        found = {group.segment for metric in self.metrics for group in metric.groups}
        return tuple(sorted(segment for segment in found if segment is not None))
