"""The sketch: all that later steps know of an experiment's rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from finetti.notes import Note
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Dimension, Group, Place, across, collapse, label_in
from finetti.sketching.strata import Strata, strata_of
from finetti.sketching.terms import Term, conversion, converted
from finetti.sketching.timing import Timing
from finetti.spec.metric import Metric
from finetti.stats.dirichlet.quantile import Ranks

T = TypeVar("T")


@dataclass(frozen=True)
class RowCount:
    """Every row read is either used or left out for a stated reason."""

    read: int
    used: int
    left_out: Mapping[str, int] = field(default_factory=dict)


class Bounds(NamedTuple):
    """The least value that a unit may keep, if there is one, and the greatest."""

    floor: float | None
    cap: float

    @property
    def is_crossed(self) -> bool:
        """Whether no value is within them."""
        return self.floor is not None and self.floor > self.cap


@dataclass(frozen=True, eq=False)
class MetricSketch:
    """One metric's cells in every group that has a value for it.

    The cells' columns are the numerator, then the denominator if ``is_ratio``, then any
    covariates. A mean over clustered rows is a ratio of each cluster's total to its size.
    ``groups`` may hold several partitions of the units. ``ranks`` holds what further passes learnt
    about a quantile; without it, the cells' bins bound the quantile. ``is_binary`` marks a mean of
    zeros and ones that cluster totals have hidden. ``terms`` says what each covariate's
    column holds. A ``cap`` may come with a ``floor``, or with each experiment's own ``bounds``.
    With strata, ``ranks`` are weighted and add over them, and ``below`` is the
    share of rows below each arm's quantile, whose error is the quantile's in ranks.
    """

    metric: Metric
    groups: Mapping[Group, Cells]
    is_ratio: bool = False
    cap: float | None = None
    uncapped: MetricSketch | None = None
    ranks: Mapping[Group, Ranks] = field(default_factory=dict)
    is_binary: bool = False
    terms: tuple[Term, ...] = ()
    floor: float | None = None
    bounds: Mapping[str, Bounds] = field(default_factory=dict)
    below: MetricSketch | None = None

    @property
    def name(self) -> str:
        return self.metric.name

    @property
    def words(self) -> str:
        """What the metric is, as in "revenue per user, capped at 480"; empty if that is unknown."""
        words = self.metric.words
        ends = " and ".join(f"{end:,.10g}" for end in (self.floor, self.cap) if end is not None)
        return f"{words}, capped at {ends}" if words and ends else words

    @property
    def covariates(self) -> tuple[str, ...]:
        """The covariate behind each of the ``terms``."""
        return tuple(term.covariate for term in self.terms)

    def cells(self, arm: str, place: Place = ()) -> Cells | None:
        """An arm's cells in one place, or in all; None if it has no units there."""
        return self.by(dimension for dimension, _ in place).get(Group(arm, place))

    def by(self, dimensions: Iterable[Dimension]) -> Mapping[Group, Cells]:
        """The cells of each arm in each place of these dimensions alone."""
        if (kept := frozenset(dimensions)) not in self._collapsed:
            self._collapsed[kept] = collapse(self.groups, kept, Cells.merge)
        return self._collapsed[kept]

    def strata(self, place: Place = ()) -> Strata | None:
        """The strata in which the arms of one place are compared; None if there are none."""
        if not self._stratifying:
            return None
        kept = self._stratifying | {dimension for dimension, _ in place}
        if kept not in self._strata:
            self._strata[kept] = strata_of({group: c.n for group, c in self.by(kept).items()})
        return self._strata[kept].get(place)

    def cells_by_stratum(self, arm: str, place: Place = ()) -> list[Cells]:
        """An arm's cells in each of the place's `strata`, or else all its cells there as one."""
        strata = self.strata(place)
        if strata is None or arm not in strata.units:
            return list(filter(None, [self.cells(arm, place)]))
        cells = self.by(self._stratifying | {dimension for dimension, _ in place})
        return [cells[Group(arm, each)] for each in strata.places]

    def compared_cells(self, arm: str, place: Place = ()) -> Cells | None:
        """An arm's `cells`, less those of strata that lack another arm."""
        strata = self.strata(place)
        if strata is None or not strata.left_out:
            return self.cells(arm, place)
        return Cells.merge(parts) if (parts := self.cells_by_stratum(arm, place)) else None

    def regrouped(self, change: Callable[[Group], Group | None]) -> MetricSketch:
        """The same cells under other groups, and without those that ``change`` gives none."""
        return replace(
            self,
            groups=_regrouped(self.groups, change),
            ranks=_regrouped(self.ranks, change),
            uncapped=self.uncapped and self.uncapped.regrouped(change),
            below=self.below and self.below.regrouped(change),
        )

    def with_terms(self, terms: tuple[Term, ...]) -> MetricSketch:
        """The same units with these terms, which are some of its own or `shared_terms`."""
        if terms == self.terms:
            return self
        matrix = conversion(self.terms, terms)
        groups = {group: converted(cells, matrix) for group, cells in self.groups.items()}
        return replace(self, groups=groups, terms=terms)

    def without_covariates(self, cells: Cells) -> Cells:
        """Some of this metric's ``cells``, with only the metric's own columns."""
        covariates = cells.width - 1 - self.is_ratio
        return converted(cells, np.zeros((0, covariates))) if covariates else cells

    @cached_property
    def is_rate(self) -> bool:
        """Whether the metric is a share, or the mean of a column of zeros and ones."""
        if self.metric.kind != "mean" or self.is_ratio or not self.groups:
            return self.is_binary or self.metric.kind in ("any", "share")
        # An arm of one unit, such as a Total line, has no say.
        arms = [cells for cells in self.by(()).values() if cells.n > 1]
        cells = Cells.merge(arms or self.by(()).values())
        mean, comoment = cells.moments()
        ones = cells.n - cells.zeros.sum()
        # Non-zero values are all one just when they, and their squares, sum to their count.
        sums = cells.n * mean[0], cells.n * mean[0] ** 2 + comoment[0, 0]
        return bool(ones > 0) and all(math.isclose(total, ones) for total in sums)

    @cached_property
    def _stratifying(self) -> frozenset[Dimension]:
        return across(self.groups, "stratum")

    @cached_property
    def _strata(self) -> dict[frozenset[Dimension], dict[Place, Strata]]:
        return {}

    @cached_property
    def _collapsed(self) -> dict[frozenset[Dimension], dict[Group, Cells]]:
        return {}


@dataclass(frozen=True, eq=False)
class Joint:
    """The cross-products of all metrics' columns in each arm, for draws that keep correlation.

    ``columns`` gives, for each metric's name, where its columns are in the cells.
    """

    columns: Mapping[str, tuple[int, ...]]
    groups: Mapping[Group, Cells]


class Age(NamedTuple):
    """From ``first`` up to ``last`` days after exposure, for units ``followed`` so many days."""

    first: int
    last: int
    followed: int


@dataclass(frozen=True, eq=False)
class Sketch:
    """A mergeable summary of an experiment, whose size does not depend on its rows.

    Attributes
    ----------
    metrics
        In the order asked for.
    sizes
        The randomized units (rows, units or clusters) in each group.
    units_in_two_arms
        Units or clusters that were left out for appearing in more than one arm.
    settings
        The options that shaped the sketch, as JSON values. Never holds a password.
    experiments
        The experiment's name, if it was given one. Several are a dimension of the groups.
    shards
        A fingerprint of each scan that went into the sketch, so that none is merged twice.
    timed
        The tables of events whose times were held against each unit's exposure.
    exposed
        The first and last days on which a unit was exposed, if the times show them.
    mixed_units
        With a dimension of experiments, each one's ``units_in_two_arms``.
    timing, sharpened
        For a plan from rows: what their times show, and the first metric as `sharpening` has it.
    days, ages
        For a timeline, the sketch as it stood at the end of each day, and that of the events in
        each span after exposure. Neither is merged or saved.
    failures
        For a portfolio, why the rows of some experiments cannot be analysed.
    pooled_ramps
        The experiments whose split changed while their running totals built up. None has no name.
    id_samples
        Hashes of a few ids, by which a merge sees shared units: under "", or with several
        experiments under each one's name.
    """

    metrics: tuple[MetricSketch, ...]
    sizes: Mapping[Group, int]
    rows: RowCount
    settings: Mapping[str, Any] = field(default_factory=dict)
    units_in_two_arms: int = 0
    notes: tuple[Note, ...] = ()
    joint: Joint | None = None
    experiments: tuple[str, ...] = ()
    shards: tuple[str, ...] = ()
    timed: tuple[str, ...] = ()
    exposed: tuple[str, ...] = ()
    mixed_units: Mapping[str, int] = field(default_factory=dict)
    days: Mapping[str, Sketch] = field(default_factory=dict)
    ages: Mapping[Age, Sketch] = field(default_factory=dict)
    failures: Mapping[str, str] = field(default_factory=dict)
    pooled_ramps: frozenset[str | None] = frozenset()
    id_samples: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    timing: Timing | None = None
    sharpened: MetricSketch | None = None

    @cached_property
    def units(self) -> dict[str, int]:
        """The randomized units in each arm, in the order of their labels."""
        arms = collapse(self.side_by_side().sizes, (), sum)
        return {group.arm: arms[group] for group in sorted(arms)}

    @property
    def arms(self) -> tuple[str, ...]:
        """The arms' labels, sorted."""
        return tuple(self.units)

    @cached_property
    def segments(self) -> tuple[Place, ...]:
        """Each label of each column of segments, sorted; none without ``by``."""
        pairs = {pair for metric in self.metrics for group in metric.groups for pair in group.place}
        return tuple((pair,) for pair in sorted(pairs) if pair[0].role == "segment")

    def regrouped(self, change: Callable[[Group], Group | None]) -> Sketch:
        """The same summaries under other groups, and without those that ``change`` gives none."""
        return replace(
            self,
            metrics=tuple(metric.regrouped(change) for metric in self.metrics),
            sizes=_regrouped(self.sizes, change),
            joint=self.joint and replace(self.joint, groups=_regrouped(self.joint.groups, change)),
        )

    def side_by_side(self) -> Sketch:
        """Several experiments as one, whose arms are called ``name/arm``."""
        if len(self.experiments) < 2:
            return self

        def named(group: Group) -> Group:
            return group._replace(arm=f"{label_in(group.place, 'experiment')}/{group.arm}")

        return replace(self.regrouped(named), experiments=())


def _regrouped(
    values: Mapping[Group, T], change: Callable[[Group], Group | None]
) -> dict[Group, T]:
    return {new: value for group, value in values.items() if (new := change(group))}
