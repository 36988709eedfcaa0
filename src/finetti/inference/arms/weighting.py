"""Strata folded into each arm's cells, so that what follows need not know of them.

An arm's stratified mean weighs its mean in each stratum by the weight that `Strata` gives it. Each
unit is replaced by that estimate plus the unit's influence on it: its distance from its own
stratum's mean, times its weight. The plain Dirichlet mean of such *weighted* cells has the
stratified estimate's mean, variance and skewness.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from finetti.inference.arms.parting import Flat, has_flat_arm
from finetti.inference.arms.stack import Stack
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group
from finetti.sketching.model import MetricSketch
from finetti.sketching.saved.compact import compacted
from finetti.sketching.strata import Strata
from finetti.stats.arrays import Floats, Ints, quotient

_ROUNDING = 4e-15
# An arm whose units all weigh less than this takes its prior from the weighted cells as they are.
_NEARLY_EVEN = 1.5


@dataclass(frozen=True, eq=False)
class _Arm:
    """One arm's bins, the stratum of each, and the ``units`` and ``weights`` of the strata.

    Its first column is read as a *residual*: less ``ratio`` times any denominator, less ``origin``.
    """

    cells: Cells
    stratum: Ints
    units: Floats
    weights: Floats
    is_ratio: bool
    ratio: float = 0.0
    origin: float = 0.0

    @classmethod
    def of(cls, parts: Sequence[Cells], weights: Floats, is_ratio: bool) -> _Arm:
        cells = Cells.merge(parts)
        stratum = np.repeat(np.arange(len(parts)), [len(part.count) for part in parts])
        arm = cls(
            cells, stratum, np.bincount(stratum, cells.count).astype(float), weights, is_ratio
        )
        if is_ratio:
            return replace(arm, ratio=float(quotient(*arm.level[:2])))
        return replace(arm, origin=float(arm.residuals(cells)[0, 0]))

    def parted(self, flat: Flat) -> _Arm:
        cells, places = flat.parted(self.cells)
        return replace(self, cells=cells, stratum=self.stratum[places])

    def residuals(self, cells: Cells) -> Floats:
        """The (B, k) means of any arm's bins, with the first column as this arm's residual."""
        means = cells.mean.copy()
        slopes = cells.slopes - self._ratio_slopes
        means[:, 0] += cells.origin - self.origin + np.vecdot(slopes, means[:, 1:])
        return means

    @cached_property
    def means(self) -> Floats:
        """The (S, k) means in each stratum."""
        totals = self.cells.count * self.residuals(self.cells).T
        return np.array([np.bincount(self.stratum, column) / self.units for column in totals]).T

    @cached_property
    def level(self) -> Floats:
        """The (k,) stratified means."""
        return self.weights @ self.means

    @cached_property
    def unit_weights(self) -> Floats:
        return self.weights * float(self.units.sum()) / self.units

    @cached_property
    def sizes(self) -> Floats:
        """What each column is divided by to be on the scale of the metric."""
        sizes = np.ones(self.cells.width)
        sizes[0] = (self.level[1] or 1.0) if self.is_ratio else 1.0
        return sizes

    def influences(
        self,
        cells: Cells,
        at: Ints,
        weights: Floats,
        stretches: Floats | float = 1.0,
        offsets: Floats | None = None,
    ) -> Cells:
        """Bins in the strata ``at``, as this arm's level plus weighted distances from its means.

        Each stratum's distances are also multiplied by ``stretches``, and moved by ``offsets``.
        A denominator is only weighted, so that it stays positive.
        """
        stretch = np.broadcast_to(stretches, weights.shape)[at]
        scale = weights[at] * stretch
        distances = scale[:, None] * _gaps(self.residuals(cells), self.means[at])
        if offsets is not None:
            distances += offsets[at]
        scales, slopes = np.repeat(scale[:, None], cells.width, axis=1), cells.slopes.copy()
        mean = self.level + distances
        if self.is_ratio:
            scales[:, 1], mean[:, 1] = weights[at], weights[at] * cells.mean[:, 1]
            slopes[:, 0] = self.ratio + stretch * (slopes[:, 0] - self.ratio)
        taken = np.vecdot(slopes - self._ratio_slopes, mean[:, 1:])
        typical = float(cells.count @ taken) / cells.n
        mean[:, 0] = lead = distances[:, 0] - (taken - typical)
        # A summary table need not give the variance of a single unit.
        comoment = np.where(scale[:, None, None] > 0, cells.comoment, np.nan_to_num(cells.comoment))
        weighted = replace(
            cells,
            origin=np.full(len(at), self.origin + self.level[0] - typical),
            slopes=slopes,
            low=lead + scale * (cells.low - cells.mean[:, 0]),
            high=lead + scale * (cells.high - cells.mean[:, 0]),
            mean=mean,
            comoment=comoment * scales[:, :, None] * scales[:, None, :],
            m3=cells.m3 * scale**3,
            m4=cells.m4 * scale**4,
        )
        return weighted if cells.moments_only else compacted(weighted, is_ratio=self.is_ratio)

    @cached_property
    def _ratio_slopes(self) -> Floats:
        return self.ratio * np.eye(self.cells.width)[1:, 1] if self.is_ratio else np.zeros(1)


@dataclass(frozen=True, eq=False)
class Weighting:
    """Some arms of one place, in two or more strata that all of them have."""

    _arms: tuple[_Arm, ...]

    @classmethod
    def of(
        cls, metric: MetricSketch, arms: Sequence[str], strata: Strata | None
    ) -> Weighting | None:
        """None unless there are two ``strata`` to weigh, and each of ``arms`` is in them all."""
        if not (strata and len(strata.places) > 1 and arms):
            return None
        cells, found = metric.by(dimension for dimension, _ in strata.places[0]), []
        for arm in arms:
            parts = [each for place in strata.places if (each := cells.get(Group(arm, place)))]
            if len(parts) < len(strata.places):
                return None
            found.append(_Arm.of(parts, strata.weights, metric.is_ratio))
        return cls(tuple(found))

    def parted(self, flat: Flat) -> Weighting:
        """The same arms, with their events apart."""
        return Weighting(tuple(arm.parted(flat) for arm in self._arms))

    def compared(self, *, evenly: bool = False) -> list[Cells]:
        """Each arm's weighted cells, less what a stratum gives all its arms alike.

        ``evenly`` gives the units as they would be, were the split the same in every stratum.
        """
        if len(self._arms) == 1 and not evenly:
            return [self._alone()]
        found = []
        for arm, departures in zip(self._arms, self._departures, strict=True):
            n, total = arm.units, arm.units.sum()
            weights = np.ones(len(n)) if evenly else arm.unit_weights
            # A stratum's own mean takes a degree of freedom, as the arm's does without strata.
            lost = math.sqrt(1 - 1 / total)
            stretches = lost * ~self._is_small * np.sqrt(n / np.maximum(n - 1, 1))
            offsets = lost * weights[:, None] * departures
            offsets -= n @ offsets / total
            found.append(arm.influences(arm.cells, arm.stratum, weights, stretches, offsets))
        return found

    def _alone(self) -> Cells:
        """A lone arm's weighted cells, whose doubt includes the differences between strata."""
        (arm,) = self._arms
        offsets = arm.unit_weights[:, None] * _gaps(arm.means, arm.level)
        return arm.influences(arm.cells, arm.stratum, arm.unit_weights, 1.0, offsets)

    def reweighted(self) -> list[Cells]:
        """Each arm's own values, counted as often as their strata are common in all arms."""
        return [
            _counted(a.cells, (a.unit_weights / a.unit_weights.min())[a.stratum])
            for a in self._arms
        ]

    def seen_by(self, index: int) -> list[Cells] | None:
        """Each arm's units as they would weigh in this arm, in the strata that make its variance.

        They show what the arm may have missed where it is thin. None where the weighted cells do.
        """
        own, totals = self._arms[index], self._units.sum(axis=0)
        weights = own.unit_weights
        is_even = weights.max() < _NEARLY_EVEN and (totals[self._is_small] == len(self._arms)).all()
        # Weighted by their own arm's means, others' zeros would lie beyond an arm with no events.
        cells_of_arms = [arm.cells for arm in self._arms]
        if is_even and not has_flat_arm(Stack.of([cells_of_arms]), own.is_ratio)[0]:
            return None
        # One unit is no centre, so in a small stratum all arms together give it.
        stretches = np.where(self._is_small, np.sqrt(totals / np.maximum(totals - 1, 1)), 1)
        offsets = (self._effects[index] - self._common) * own.sizes
        offsets *= (weights * stretches * self._is_small)[:, None]
        is_heavy = weights >= (own.units @ weights**3) / (own.units @ weights**2) / 2
        found = []
        for arm in self._arms:
            kept = is_heavy[arm.stratum]
            cells = arm.cells.taken(kept)
            found.append(own.influences(cells, arm.stratum[kept], weights, stretches, offsets))
        return found

    @cached_property
    def level_error(self) -> float:
        """The standard error that the mix of strata adds to all the arms alike."""
        # Small strata are drawn whole, and large ones unit by unit.
        draws = np.where(self._is_small, 1, self._units.sum(axis=0))
        return math.sqrt(np.sum((self._arms[0].weights * self._common[:, 0]) ** 2 / draws))

    @cached_property
    def _units(self) -> Floats:
        return np.array([arm.units for arm in self._arms])

    @cached_property
    def _is_small(self) -> np.typing.NDArray[np.bool_]:
        """The strata in which some arm has one unit, and so shows no spread."""
        return np.asarray(self._units.min(axis=0) < 2)

    @cached_property
    def _effects(self) -> Floats:
        """(arms, S, k): how far each arm's mean in each stratum lies from its level."""
        return np.array([_gaps(arm.means, arm.level) / arm.sizes for arm in self._arms])

    @cached_property
    def _shares(self) -> Floats:
        """(arms, S, 1): each arm's say in what a stratum gives all arms. A lone arm has none."""
        return np.asarray(self._units / self._units.sum(axis=0) * (len(self._arms) > 1))[..., None]

    @cached_property
    def _common(self) -> Floats:
        return np.asarray((self._shares * self._effects).sum(axis=0))

    @cached_property
    def _departures(self) -> list[Floats]:
        """For each arm, the (S, k) distance that stands for every unit of a small stratum.

        The variance of such a stratum's difference is taken as its squared distance from the
        overall difference, as for matched pairs, and is shared among its arms. Dividing by one
        less its weight undoes its own pull on that overall difference.
        """
        weights = self._arms[0].weights[:, None]
        factors = np.sqrt(self._units[..., None] / (1 - self._shares)) / (1 - weights)
        found = _gaps(self._effects, self._common) * factors * self._is_small[:, None]
        return [each * arm.sizes for each, arm in zip(found, self._arms, strict=True)]


def _gaps(values: Floats, centres: Floats) -> Floats:
    """The differences, with those that are only rounding made zero."""
    gaps = values - centres
    return np.where(abs(gaps) <= _ROUNDING * (abs(values) + abs(centres)), 0.0, gaps)


def _counted(cells: Cells, times: Floats) -> Cells:
    sums = {name: getattr(cells, name) * times for name in ("count", "zeros", "m3", "m4")}
    return replace(cells, comoment=cells.comoment * times[:, None, None], **sums)
