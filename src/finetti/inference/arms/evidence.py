"""The arms being compared, on one scale, and the default prior that they set."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from finetti.inference.arms.adjustment import Adjustment, fit_adjustments
from finetti.inference.arms.balance import unbalanced
from finetti.inference.arms.parting import Flat
from finetti.inference.arms.sample import Sample, raw_estimates, samples_of
from finetti.inference.arms.scale import Scales
from finetti.inference.arms.stack import Stack
from finetti.inference.arms.weighting import Weighting
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group, Place
from finetti.sketching.model import MetricSketch
from finetti.sketching.terms import Term
from finetti.stats.arrays import in_batches
from finetti.stats.dirichlet.atoms import Atoms

T = TypeVar("T")
# Some arms, and the place in which they are compared.
Asked = tuple[tuple[str, ...], Place]

_MOMENTS_AT_ONCE = 2**19
_UNBALANCED: WeakKeyDictionary[MetricSketch, dict[Asked, Mapping[str, float]]] = WeakKeyDictionary()


class _Compared(NamedTuple):
    """Arms to put on one scale, with what was ``asked`` for, or else covariates to set aside."""

    own: Sequence[Cells]
    weighting: Weighting | None = None
    arms: tuple[str, ...] = ()
    asked: Asked | None = None
    set_aside: Mapping[str, float] = {}

    def weighted(self) -> Sequence[Cells]:
        return self.weighting.compared() if self.weighting else self.own

    def parted(self, flat: Flat | None) -> _Compared:
        if flat and self.weighting:
            return self._replace(weighting=self.weighting.parted(flat))
        return self._replace(own=[flat.parted(cells)[0] for cells in self.own]) if flat else self


@dataclass(frozen=True, eq=False)
class Evidence:
    """Arms on a common scale, measured from ``origin`` so that 1e9 ± 1 keeps its digits.

    With a ``weighting`` of strata, the samples hold its weighted cells. ``arms`` are their labels,
    where those are known.
    """

    samples: tuple[Sample, ...]
    adjustment: Adjustment
    # The batch that it was worked out in, and its place there.
    _batch: Scales = field(repr=False)
    _place: int
    weighting: Weighting | None = None
    arms: tuple[str, ...] = ()

    @property
    def origin(self) -> float:
        return self._batch.origins.item(self._place)

    @property
    def slope(self) -> float:
        """A ratio's pooled value, measured from the origin too, and zero for a mean."""
        return self._batch.pooled.item(self._place)

    @property
    def is_ratio(self) -> bool:
        return self._batch.residuals.is_ratio

    @property
    def moments_only(self) -> bool:
        """Whether a summary table is all that is known of some arm."""
        return self._batch.residuals.stack.cells.moments_only

    @cached_property
    def level_error(self) -> float:
        """The standard error that the mix of covariates and strata adds to all the arms alike."""
        size = sum(s.total_size for s in self.samples) / sum(s.n for s in self.samples)
        of_strata = self.weighting.level_error if self.weighting else 0.0
        return math.hypot(self.adjustment.level_error / (size or 1.0), of_strata)

    def default_atoms(self, arm: int) -> Atoms:
        """What the default prior adds to an arm: once, and in the strata where it is thinnest."""
        if not (seen := self.weighting and self.weighting.seen_by(arm)):
            return self._batch.default_prior.atoms(arm, self._place, is_ratio=self.is_ratio)
        scale = Scales.of(Stack.of([seen]), [self.adjustment], is_ratio=self.is_ratio)
        atoms = scale.default_prior.atoms(arm, is_ratio=self.is_ratio)
        return atoms.shifted(scale.origins.item() - self.origin)

    @property
    def explained(self) -> bool:
        """Whether the covariates leave nothing of the metric's variation."""
        left = sum(sample.variance for sample in self.samples)
        return left < 1e-20 * sum(sample.raw_variance for sample in self.samples)

    @cached_property
    def varies(self) -> bool:
        """Whether the units differ by more than rounding."""
        if self.moments_only:
            return any(
                s.variance > 0 or s.estimate != self.samples[0].estimate for s in self.samples
            )
        return self._batch.varies.item(self._place) and not self.explained


def gather_evidence(metric: MetricSketch, *arms: Cells, whole: Sequence[Cells] = ()) -> Evidence:
    """Put the arms' cells, less any covariates, on one scale. Only these arms affect the result.

    If they are part of ``whole`` arms, a covariate must be balanced there too.
    """
    set_aside = _unbalanced(metric, whole) if _terms(metric, arms[0]) else {}
    return _gathered(metric, [_Compared(arms, set_aside=set_aside)])[0]


def evidence_in(metric: MetricSketch, arms: Sequence[str], place: Place) -> Evidence:
    """The evidence of those of ``arms`` that have units in ``place``, within any strata."""
    return evidence_in_each(metric, [(tuple(arms), place)])[tuple(arms), place]


def evidence_in_each(metric: MetricSketch, asked: Sequence[Asked]) -> dict[Asked, Evidence]:
    """`evidence_in` for each of some arms and places, at much less cost than one by one."""
    return _gathered_each(metric, {each: _compared(metric, *each) for each in asked})


def raw_evidence(metric: MetricSketch, arms: Sequence[str], place: Place) -> Evidence:
    """The units' own values, with no covariates taken out, in the mix of strata of all arms."""
    compared = _compared(metric, arms, place)
    (flat,) = _flats(metric, Stack.of([compared.own]))
    cells, weighting, present, *_ = compared.parted(flat)
    own = map(metric.without_covariates, weighting.reweighted() if weighting else cells)
    return replace(gather_evidence(metric, *own), arms=present)


def level_evidence(metric: MetricSketch, arm: str, place: Place) -> Evidence:
    """The evidence on one arm's own level, with no covariates taken out."""
    (cells,) = _compared(metric, [arm], place).weighted()
    return replace(gather_evidence(metric, metric.without_covariates(cells)), arms=(arm,))


def own_evidence(metric: MetricSketch, groups: Sequence[Group]) -> dict[Group, Evidence]:
    """The values of each group that has any, alone, with no covariates or strata taken out."""
    alone = {
        group: _Compared([metric.without_covariates(cells)], arms=(group.arm,))
        for group in groups
        if (cells := metric.compared_cells(*group))
    }
    return _gathered_each(metric, alone)


def observed_value(metric: MetricSketch, cells: Cells) -> float | None:
    """The mean or ratio in the data; None for a ratio with nothing to divide by."""
    values, sizes = raw_estimates(Stack.of([[cells]]), metric.is_ratio)
    return values.item() if sizes.item() > 0 else None


def _compared(metric: MetricSketch, arms: Sequence[str], place: Place) -> _Compared:
    found = {arm: cells for arm in arms if (cells := metric.compared_cells(arm, place))}
    weighting = Weighting.of(metric, list(found), metric.strata(place))
    return _Compared(list(found.values()), weighting, tuple(found), (tuple(arms), place))


def _flats(metric: MetricSketch, own: Stack) -> list[Flat | None]:
    """Each place's flat arm, if covariates may have mixed its value with others in the bins."""
    return Flat.in_each(metric, own) if _terms(metric, own.cells) else [None] * own.n.shape[1]


def _set_aside(
    metric: MetricSketch, stack: Stack, places: Sequence[_Compared]
) -> list[Mapping[str, float]]:
    """Each place's unbalanced covariates, with its whole's, which a segment may not show."""
    if not _terms(metric, stack.cells):
        return [{} for _ in places]
    return [
        {**own, **(_of_whole(metric, place.asked, own) if place.asked else place.set_aside)}
        for own, place in zip(unbalanced(stack, metric.covariates), places, strict=True)
    ]


def _of_whole(metric: MetricSketch, asked: Asked, own: Mapping[str, float]) -> Mapping[str, float]:
    """What is unbalanced over all segments of a place. Each of them asks, so it is kept."""
    whole = asked[0], tuple(pair for pair in asked[1] if pair[0].role != "segment")
    if whole not in (known := _UNBALANCED.setdefault(metric, {})):
        is_own = whole == asked
        known[whole] = own if is_own else _unbalanced(metric, _compared(metric, *whole).weighted())
    return known[whole]


def _unbalanced(metric: MetricSketch, arms: Sequence[Cells]) -> dict[str, float]:
    return unbalanced(Stack.of([arms]), metric.covariates)[0] if arms else {}


def _terms(metric: MetricSketch, cells: Cells) -> tuple[Term, ...]:
    return metric.terms if cells.width > 1 + metric.is_ratio else ()


def _gathered_each(metric: MetricSketch, places: dict[T, _Compared]) -> dict[T, Evidence]:
    found = in_batches(partial(_gathered, metric), [*places.values()], _likeness, _MOMENTS_AT_ONCE)
    return dict(zip(places, found, strict=True))


def _likeness(place: _Compared) -> tuple[tuple[int, bool], int]:
    arms = place.own
    return (len(arms), any(a.moments_only for a in arms)), sum(a.comoment.size for a in arms)


def _gathered(metric: MetricSketch, places: list[_Compared]) -> list[Evidence]:
    stack, is_ratio = Stack.of([place.own for place in places]), metric.is_ratio
    if any(flats := _flats(metric, stack)) or any(place.weighting for place in places):
        places = list(map(_Compared.parted, places, flats))
        stack = Stack.of([place.weighted() for place in places])
    terms, set_aside = _terms(metric, stack.cells), _set_aside(metric, stack, places)
    adjustments = fit_adjustments(stack, terms, set_aside, is_ratio=is_ratio)
    scales = Scales.of(stack, adjustments, is_ratio=is_ratio)
    each = zip(samples_of(stack, scales.residuals), adjustments, places, strict=True)
    return [
        Evidence(samples, adjustment, scales, at, place.weighting, place.arms)
        for at, (samples, adjustment, place) in enumerate(each)
    ]
