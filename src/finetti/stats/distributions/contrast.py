"""Differences, lifts and rankings of independent posteriors, as integrals over their tables."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.stats.arrays import TWO_POINT_GAUSS, Floats, run_starts
from finetti.stats.distributions.distribution import (
    Affine,
    CdfTable,
    Distribution,
    Normal,
    normal_density,
)
from finetti.stats.distributions.relative import Difference, Lift, cdfs_of

# Lift is undefined once the control's less likely sign has this much chance.
_DOUBTFUL_SIGN = 1e-3
_MOST_KNOTS = 4096


@dataclass(frozen=True, eq=False)
class Contrast:
    """Two arms' independent posteriors, both measured from ``origin``.

    ``origin_error`` is the SD of an error that both arms share, which only lift feels.

    >>> from finetti.stats.distributions.distribution import Normal
    >>> round(Contrast(Normal(11, 3), Normal(6, 4)).p_greater, 4)  # one SD of the difference
    0.8413
    """

    treatment: Distribution
    control: Distribution
    origin: float = 0.0
    origin_error: float = 0.0

    @cached_property
    def difference(self) -> Distribution:
        return Difference(self.treatment, self.control)

    @cached_property
    def lift(self) -> Distribution | None:
        """The lift, or None where the control may be zero or of either sign."""
        table, stretch = self.control.tabulated, self._stretch()
        origin = self.origin + (self.origin + table.mean) * (1 / stretch - 1)
        if table.values[0] <= -origin <= table.values[-1]:
            zero = np.array([-origin])
            if min(table._cdf(zero)[0], 1 - table.below(zero)[0]) > _DOUBTFUL_SIGN:
                return None
        lift = Lift(self.treatment, self.control, origin)
        return lift if stretch == 1 else Affine(lift, scale=1 / abs(stretch))

    def _stretch(self) -> float:
        """The factor on the divisor's deviations that gives lift the shared error's variance too.

        With lift L, that is the k for which (1 + k L)**2 = (1 + L)**2 + (L error / control SD)**2.
        """
        t, c = self.treatment.tabulated, self.control.tabulated
        if not (self.origin_error and c.sd and self.origin + c.mean):
            return 1.0
        lift, error = (t.mean - c.mean) / (self.origin + c.mean), self.origin_error / c.sd
        root = math.copysign(math.hypot(1 + lift, lift * error), 1 + lift)
        return 1 + lift * error**2 / (root + 1 + lift) or 1e-9

    @cached_property
    def p_equal(self) -> float:
        """The chance of a tie."""
        t, c = self.treatment.tabulated, self.control.tabulated
        if not c.jumps.size:
            return 0.0
        points = c.values[c.jumps]
        return float(c.weights[c.jumps] @ (t._cdf(points) - t.below(points)))

    @cached_property
    def p_greater(self) -> float:
        """The chance that the treatment is greater, with ties counting half."""
        return self._p_greater(self.difference._cdf(np.zeros(1)).item())

    def _p_greater(self, at_most_zero: float) -> float:
        return min(max(1 - at_most_zero + self.p_equal / 2, 0.0), 1.0)

    def p_better(self, lower_is_better: bool) -> float:
        """The chance that the treatment is better, with ties counting half."""
        return 1 - self.p_greater if lower_is_better else self.p_greater

    def shortfall(self, shift: float = 0.0) -> float:
        """E[max(-(difference + shift), 0)]: what choosing the treatment is expected to lose."""
        return expected_shortfall(self.treatment, self.control, shift)


@dataclass(frozen=True, eq=False)
class GaussianContrast(Contrast):
    """Draper's Gaussian approximation, with lift by the delta method.

    For means t and c, the lift has variance ``(var(t) + (t / c)**2 * var(c)) / c**2``.
    """

    treatment: Normal
    control: Normal

    @cached_property
    def difference(self) -> Normal:
        t, c = self.treatment, self.control
        return Normal(t.location - c.location, math.hypot(t.scale, c.scale))

    @cached_property
    def lift(self) -> Normal | None:
        t, c = self.treatment, self.control
        level = self.origin + c.location
        if level == 0 or Normal(abs(level), c.scale).cdf(0.0) > _DOUBTFUL_SIGN:
            return None
        lift = self.difference.location / level
        spread = math.hypot(t.scale, c.scale * (1 + lift), self.origin_error * lift)
        return Normal(self.difference.location / abs(level), spread / abs(level))

    @cached_property
    def p_equal(self) -> float:
        return float(self.difference == Normal(0, 0))

    def shortfall(self, shift: float = 0.0) -> float:
        gain = Normal(self.difference.location + shift, self.difference.scale)
        score = gain.location / gain.scale if gain.scale else math.inf
        return max(gain.scale * normal_density(score) - gain.location * gain.cdf(0.0), 0.0)


def chances_greater(contrasts: Sequence[Contrast]) -> list[float]:
    """Each contrast's `p_greater`, at less cost than one by one."""
    chances = cdfs_of([each.difference for each in contrasts], np.zeros((len(contrasts), 1)))
    return list(map(Contrast._p_greater, contrasts, chances[:, 0].tolist()))


def expected_shortfall(treatment: Distribution, control: Distribution, shift: float = 0.0) -> float:
    """E[max(control - (treatment + shift), 0)]: the area under F_treatment (1 - F_control)."""
    t, c = treatment.tabulated, control.tabulated
    t = CdfTable(t.values + shift, t.chances)
    knots = np.sort(np.concatenate([t.values, c.values]))
    run = knots[1:] - knots[:-1]
    points = knots[:-1] + TWO_POINT_GAUSS[:, None] * run
    return max(float((t._cdf(points) * (1 - c._cdf(points))).sum(axis=0) @ run) / 2, 0.0)


def chances_of_best(arms: Sequence[Distribution], *, lowest: bool = False) -> Floats:
    """Each arm's chance of being the greatest, or the ``lowest``. Tied arms share the chance."""
    tables = [arm.tabulated for arm in arms]
    if lowest:
        tables = [CdfTable(-t.values[::-1], 1 - t.chances[::-1]) for t in tables]
    knots = np.sort(np.concatenate([t.values for t in tables]))
    # np.unique would import numpy.ma, which is a noticeable part of a short run.
    knots = knots[run_starts(knots)]
    knots = knots[knots >= max(t.values[0] for t in tables)]
    # The knots of many arms lie far closer than any one of them needs.
    knots = np.append(knots[: -1 : knots.size // _MOST_KNOTS + 1], knots[-1])
    # All the CDFs rise together along one path, which climbs each jump as a straight piece.
    path = np.array([np.stack([t.below(knots), t._cdf(knots)], axis=1).ravel() for t in tables])
    rise = np.diff(path, axis=1)
    moving = rise.any(axis=0)
    start, rise = path[:, :-1][:, moving], rise[:, moving]
    nodes, weights = np.polynomial.legendre.leggauss(min(len(tables) // 2 + 1, 8))
    chances = np.zeros(len(tables))
    for node, weight in zip((nodes + 1) / 2, weights / 2, strict=True):
        level = np.maximum(start + node * rise, 1e-300)
        chances += weight * np.vecdot(rise, level.prod(axis=0) / level)
    return chances / float(chances.sum())
