"""Beside an arm whose units are all alike: parting the units that are like them from the events.

Bins made about a regression mix the two, and the default prior must tell them apart.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from finetti.inference.arms.sample import raw_estimates, raw_variances
from finetti.inference.arms.stack import Stack
from finetti.sketching.cells import Cells
from finetti.sketching.model import MetricSketch
from finetti.stats.arrays import Floats, Ints, quotient

# A variance under this share of another is rounding.
_FLAT = 1e-12
_ROUNDING = 1e-14


@dataclass(frozen=True)
class Flat:
    """The ``value`` or ratio of a flat arm's units. An *event* is a unit with any other.

    ``noise`` is a squared distance from it that may be rounding alone.
    """

    value: float
    is_ratio: bool
    noise: float = 0.0

    @classmethod
    def in_each(cls, metric: MetricSketch, stack: Stack) -> list[Flat | None]:
        """For each place, that of its largest flat arm; None if it has none."""
        spreads = raw_variances(stack, metric.is_ratio) * stack.n
        if not (is_flat := _are_flat(spreads)).any():
            return [None] * spreads.shape[1]
        values, sizes = raw_estimates(stack, metric.is_ratio)
        # Any arm looks flat beside a whale, so it must also be flat on the scale of its own bins.
        cells = stack.cells
        leads = stack.fold(cells.count * cells.mean[:, 0] ** 2 + cells.comoment[:, 0, 0]) / stack.n
        is_flat &= spreads <= _FLAT * (quotient(leads, sizes**2) + _FLAT * values**2)
        # Parting a rate's zeros also parts its ones.
        values *= metric.is_ratio or not metric.is_rate
        arms, noises = (stack.n * is_flat).argmax(axis=0), _FLAT * (spreads * sizes**2).max(axis=0)
        return [
            cls(values.item(arm, at), metric.is_ratio, noises[at]) if is_flat[arm, at] else None
            for at, arm in enumerate(arms)
        ]

    def parted(self, cells: Cells) -> tuple[Cells, Ints]:
        """The same counts, means and co-moments with the events apart, and each bin's old place.

        A bin that holds the flat value becomes up to three, each with one value in the first
        column. The other columns follow their regression on it.
        """
        origin, slopes = self.value * (not self.is_ratio), np.zeros(cells.width - 1)
        slopes[:1] = self.value * self.is_ratio
        gaps = replace(cells, origin=cells.origin - origin, slopes=cells.slopes - slopes)
        gaps = gaps.combine(np.eye(cells.width))
        events = self._fewest_events(gaps) if self.value else cells.count - cells.zeros
        if not (is_mixed := events < cells.count).any():
            return cells, np.arange(len(events))
        parts, places = _parts(gaps.taken(is_mixed), events[is_mixed])
        parts = replace(parts, origin=parts.origin + origin, slopes=parts.slopes + slopes)
        places = np.r_[np.flatnonzero(~is_mixed), np.flatnonzero(is_mixed)[places]]
        return Cells.merge([cells.taken(~is_mixed), parts]), places

    def _fewest_events(self, gaps: Cells) -> Floats:
        """How few events could give each bin its moments, since only zeros were counted.

        That is right for up to two, or for equal ones. Unless most units are in bins with no
        events, they are not rare, and every unit is taken for one.
        """
        mean, sizes = gaps.mean[:, 0] + gaps.origin, gaps.mean[:, 1] if self.is_ratio else 1.0
        square = mean**2 + gaps.comoment[:, 0, 0] / gaps.count
        has_events = square > self.noise + (_ROUNDING * self.value * sizes) ** 2
        if gaps.count @ has_events > gaps.n / 2:
            return gaps.count
        equal = (gaps.count * quotient(mean**2, square)).round(6)
        return np.where(equal < 1, 2, np.ceil(equal)) * has_events


def has_flat_arm(stack: Stack, is_ratio: bool) -> NDArray[np.bool_]:
    """The places in which one arm varies and another does not, as when it has no events."""
    return np.asarray(_are_flat(raw_variances(stack, is_ratio) * stack.n).any(axis=0))


def _are_flat(spreads: Floats) -> NDArray[np.bool_]:
    return np.asarray(spreads < _FLAT * spreads.max(axis=0))


def _parts(mixed: Cells, events: Floats) -> tuple[Cells, Ints]:
    """The parts of bins in which all but the ``events`` are zero, and the bin of each."""
    mean, products = mixed.mean[:, 0] + mixed.origin, mixed.comoment[:, 0]
    values, counts = _three_values(mixed.count, mixed.count - events, mean, products[:, 0])
    # What varies without events is rounding.
    slopes = quotient(products, products[:, :1] * (events > 0)[:, None])
    means = mixed.mean + (values - mean)[..., None] * slopes
    means[..., 0] = values
    left = mixed.comoment - slopes[:, :, None] * products[:, None]
    left[:, 0] = left[:, :, 0] = 0
    part, places = (counts > 0).nonzero()
    parts = Cells.of_values(means[part, places], counts[part, places])
    comoment = (parts.count / mixed.count[places])[:, None, None] * left[places]
    # From here on only an arm's total of true zeros is read.
    return replace(parts, comoment=comoment, zeros=mixed.zeros[places] * (part == 0)), places


def _three_values(n: Floats, zeros: Floats, mean: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """The (3, B) values and counts of the zeros, and of two that stand for the events.

    They are exact for up to two events. More lie an SD to each side of their mean, unless that
    would take one over half way to zero.
    """
    events = n - zeros
    centre = quotient(n * mean, events)
    variance = quotient(squares - zeros * centre * mean, events) * (events > 1)
    sd = np.sqrt(variance * (variance > 1e-12 * centre**2))
    # With a whole unit at the far value, events of one sign keep it.
    near = np.minimum(sd, np.maximum(abs(centre) / 2, sd / np.sqrt(np.maximum(events - 1, 1))))
    far, sign = quotient(sd**2, near), np.copysign(1, centre)
    at_far = events * quotient(near, near + far)
    values = np.array([np.zeros(len(n)), centre - sign * near, centre + sign * far])
    return values, np.array([zeros, events - at_far, at_far])
