"""An arm's units as the default prior reads them: counted on points, or inside bins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from finetti.stats.arrays import Floats, quotient
from finetti.stats.dirichlet.atoms import two_point_rule

# The direction that leads away from the middle, at the bottom end and at the top.
OUTWARD = np.array([[-1.0], [1.0]])

_POWERS = np.arange(1.0, 6.0)
# Turns five moments on [0, 1] into the coefficients of the quartic density that has them.
_TO_DENSITY = np.linalg.inv(1 / (_POWERS[:, None] + _POWERS - 1))


class Arms(Protocol):
    """The units of A arms in each of R experiments. A mean's units have denominators of 1.

    A unit's *residual* is its numerator less ``slope`` times its denominator.
    """

    @property
    def n(self) -> Floats:
        """How many there are, (A, R)."""

    @property
    def estimates(self) -> Floats:
        """The (A, R) ratios of their totals."""

    @property
    def rounding(self) -> Floats | float:
        """The (R,) error that residuals took on before they were measured from an origin."""

    def extremes(self, slope: Floats) -> Floats:
        """The (3, A, 2, R) residual, numerator and denominator of the lowest and the highest.

        The ``slope`` is (R,) or (A, R).
        """

    def reach(self, slope: Floats) -> Floats:
        """The (A, 2, R) residuals, times `OUTWARD`, past which an arm surely has no unit."""

    def beyond(self, slope: Floats, cuts: Floats) -> Floats:
        """The (3, C, 2, R) count and two totals of all arms' units past the (C, 2, R) ``cuts``.

        A unit is past a cut if its residual about the (R,) ``slope``, times `OUTWARD`, is greater.
        """


@dataclass(frozen=True, eq=False)
class CountedUnits:
    """One arm in R experiments: (R, A) ``counts`` of units with these numerators and sizes."""

    values: Floats
    sizes: Floats
    counts: Floats

    @classmethod
    def each(cls, values: ArrayLike, counts: ArrayLike = 1.0) -> Self:
        """One experiment's values."""
        points = np.asarray(values, dtype=float)
        ones = np.ones(points.size)
        return cls(points, ones, ones[None] * np.asarray(counts))

    @cached_property
    def n(self) -> float:
        return float(self.counts[0].sum())

    @cached_property
    def totals(self) -> Floats:
        """The (2, R) sums of numerators and of denominators."""
        return np.array([self.values, self.sizes]) @ self.counts.T

    @cached_property
    def estimate(self) -> Floats:
        return quotient(*self.totals)

    def residuals(self, slope: Floats) -> Floats:
        return self.values - slope[:, None] * self.sizes

    def extremes(self, slope: Floats) -> Floats:
        residuals, seen = self.residuals(slope), self.counts > 0
        low = np.where(seen, residuals, np.inf).argmin(axis=1)
        ends = np.array([low, np.where(seen, residuals, -np.inf).argmax(axis=1)])
        values, sizes = self.values[ends], self.sizes[ends]
        return np.array([values - slope * sizes, values, sizes])

    def beyond(self, slope: Floats, cuts: Floats) -> Floats:
        past = self.residuals(slope) * OUTWARD[..., None] > cuts[..., None]
        columns = np.column_stack([np.ones(self.values.size), self.values, self.sizes])
        return np.asarray(np.moveaxis((past * self.counts) @ columns, -1, 0))


@dataclass(frozen=True, eq=False)
class CountedArms:
    """Several arms' `CountedUnits`, as `Arms`."""

    arms: Sequence[CountedUnits]
    rounding: float = 0.0

    @cached_property
    def n(self) -> Floats:
        return np.array([np.full(len(arm.counts), arm.n) for arm in self.arms])

    @cached_property
    def estimates(self) -> Floats:
        return np.array([arm.estimate for arm in self.arms])

    def extremes(self, slope: Floats) -> Floats:
        slopes = slope + np.zeros(self.n.shape)
        return np.stack(list(map(CountedUnits.extremes, self.arms, slopes)), axis=1)

    def reach(self, slope: Floats) -> Floats:
        return np.asarray(self.extremes(slope)[0] * OUTWARD)

    def beyond(self, slope: Floats, cuts: Floats) -> Floats:
        return np.asarray(np.add.reduce([arm.beyond(slope, cuts) for arm in self.arms]))


def past_cut(count: Floats, mean: Floats, central: Floats, cut: Floats) -> tuple[Floats, Floats]:
    """How many of each bin's units lie past a ``cut`` inside it, and their mean.

    Each bin runs from a unit at 0 to a unit at 1, and ``central`` holds its sums of the second to
    fourth powers of deviations from its ``mean``. The answer is exact where the other units take
    at most two values, and otherwise spreads them by the quartic density with their moments.

    >>> units = np.array([[0.0], [0.1], [0.7], [1.0]])
    >>> central = np.array([((units - 0.45) ** k).sum(axis=0) for k in (2, 3, 4)])
    >>> np.round(past_cut(np.array([4.0]), np.array([0.45]), central, np.array([0.5])), 9).tolist()
    [[2.0], [0.85]]
    """
    inner = np.maximum(count - 2, 1)
    centre = np.clip((count * mean - 1) / inner, 0, 1)
    powers, shift = _POWERS[1:4, None], mean - centre
    ends = (-centre) ** powers + (1 - centre) ** powers
    m2, m3, m4 = (_shifted(count, central, shift)[2:] - ends) / inner
    m2 = np.where(m2 > 1e-12, m2, 0)
    offsets, shares = two_point_rule(inner, m2, m3 * inner)
    past = shares * (centre + offsets > cut)
    exact = past.sum(axis=0), (past * (centre + offsets)).sum(axis=0)
    density = _TO_DENSITY @ _shifted(inner, np.array([m2, m3, m4]) * inner, centre)
    powers = np.array([_POWERS, _POWERS + 1])[..., None]
    smooth = (density * (1 - cut**powers) / powers).sum(axis=1)
    units, total = np.where(m2 * (m4 - m2**2) - m3**2 <= 1e-9 * m2**2, exact, smooth)
    place, units = np.clip(quotient(total, units), cut, 1), np.clip(units.round(), 0, count - 2)
    return units + 1, (units * place + 1) / (units + 1)


def _shifted(count: Floats, central: Floats, shift: Floats) -> Floats:
    """Sums of the powers 0 to 4 of deviations plus ``shift``, from the sums of powers 2 to 4."""
    s2, s3, s4 = central
    s1 = count * shift
    third = s3 + shift * (3 * s2 + shift * s1)
    fourth = s4 + shift * (4 * s3 + shift * (6 * s2 + shift * s1))
    return np.array([count, s1, s2 + shift * s1, third, fourth])
