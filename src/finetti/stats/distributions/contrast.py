"""Differences, lifts and rankings of independent posteriors, as integrals over their tables."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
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
from finetti.stats.distributions.search import QuantileSearch, find_quantiles

# Lift is undefined once the control's less likely sign has this much chance.
_DOUBTFUL_SIGN = 1e-3
_POINTS_AT_ONCE = 256
_MOST_KNOTS = 4096
# Which of the arms' quantiles pair up: both medians, each arm moved alone, then the corners.
_OF_TREATMENT, _OF_CONTROL = np.array([[2, 3, 2, 0, 0, 0, 1, 1, 1], [2, 2, 4, 0, 1, 3, 0, 1, 3]])


def _in_parts(function: Callable[[Floats], Floats], points: Floats) -> Floats:
    """Each point costs an array as long as a table, so many points go a few at a time."""
    if points.size <= _POINTS_AT_ONCE:
        return function(points)
    starts = range(0, points.size, _POINTS_AT_ONCE)
    return np.concatenate([function(points[start : start + _POINTS_AT_ONCE]) for start in starts])


@dataclass(frozen=True, eq=False)
class _Relative(Distribution):
    """The law of (treatment - control) / unit(control)."""

    treatment: Distribution
    control: Distribution

    def _unit(self, control: Floats) -> Floats:
        return np.ones(control.shape)

    def _of(self, treatment: Floats, control: Floats) -> Floats:
        return (treatment - control) / self._unit(control)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self._of(self.treatment._draws(n, rng), self.control._draws(n, rng))

    def _cdf(self, x: Floats) -> Floats:
        finite = np.minimum(np.maximum(x, -1e150), 1e150)
        return _in_parts(lambda part: self._cdf_and_density(part)[0], finite)

    @cached_property
    def _units(self) -> Floats:
        return self._unit(self.control.tabulated.values)

    @cached_property
    def _weighted_units(self) -> Floats:
        return self.control.tabulated.weights * (self._units[1:] + self._units[:-1]) / 2

    def _cdf_and_density(self, x: Floats) -> tuple[Floats, Floats]:
        """Average the treatment's CDF, exactly, over each straight piece of the control's."""
        control = self.control.tabulated
        if self._discrete:
            limit = control.values[control.jumps] + x[:, None] * self._units[control.jumps]
            chance = self.treatment.tabulated._cdf(limit) @ control.weights[control.jumps]
            return np.minimum(chance, 1.0), np.zeros(len(x))
        limit = control.values + x[:, None] * self._units
        chance, area, slope = self.treatment.tabulated.cdf_and_area(limit)
        left, right, run = chance[:, :-1], chance[:, 1:], limit[:, 1:] - limit[:, :-1]
        run[run == 0] = np.inf
        # Where a piece is too short to divide by, the CDF at its two ends pins the average.
        average = np.maximum((area[:, 1:] - area[:, :-1]) / run, np.minimum(left, right))
        average = np.minimum(average, np.maximum(left, right))
        density = (right - left) / run @ self._weighted_units
        if (jumps := control.jumps).size:
            density += slope[:, jumps] @ self._weighted_units[jumps]
        return np.minimum(average @ control.weights, 1.0), density

    def _quantile(self, p: Floats) -> Floats:
        return _in_parts(self._solve, np.minimum(np.maximum(p, 1e-12), 1 - 1e-12))

    def _searches(self, p: Floats) -> list[QuantileSearch]:
        """Each starts within sure bounds, at a guess that adds the arms' spreads in quadrature."""
        tail = np.minimum(p, 1 - p) / 5
        chances = np.array([tail, 1 - tail, p * 0 + 0.5, p, 1 - p])
        t, c = (
            self.treatment.tabulated._quantile(chances),
            self.control.tabulated._quantile(chances),
        )
        c[3] = self._least_unit(c[0], c[1])
        sd = math.hypot(self.treatment.tabulated.sd, self.control.tabulated.sd)
        sd, share = sd / self._unit(c[2, :1]).item(), 1e-7 if self._both_jump else 2e-3
        searches = []
        if self._both_jump:
            # A bound may be a jump itself, and must then clear it by more than the arms' rounding.
            t[:2] += 1e-15 * (abs(t[:2]) + abs(c[:2]).max(axis=0)) * [[-1], [1]]
        values = self._of(t[_OF_TREATMENT], c[_OF_CONTROL]).T.tolist()
        for chance, (middle, moved, other, *corners) in zip(p.tolist(), values, strict=True):
            spread = math.hypot(moved - middle, other - middle)
            guess = middle + math.copysign(spread, chance - 0.5)
            low, high = min(corners), max(corners)
            last_step = share * min(sd, (high - low) / 3)
            searches.append(QuantileSearch(chance, guess, low, high, last_step, self._discrete))
        return searches

    def _least_unit(self, low: Floats, high: Floats) -> Floats:
        return low

    def _solve(self, p: Floats) -> Floats:
        searches = self._searches(p)
        if self._both_jump:
            return self._among_jumps(searches)
        find_quantiles(searches, self._cdf_and_density)
        return np.array([search.x for search in searches])

    def _among_jumps(self, searches: list[QuantileSearch]) -> Floats:
        """Quantiles where both arms jump, so that the answer may be a jump itself."""
        t, c = self.treatment.tabulated, self.control.tabulated
        # Only bisection would find the greatest jump, which is usually the tie, so it goes first.
        new, old = (arm.values[arm.jumps[[arm.weights[arm.jumps].argmax()]]] for arm in (t, c))
        jump, rounding = self._of(new, old), 1e-15 * (abs(new) + abs(old)) / self._unit(old)
        sides = jump + (rounding + 1e-300) * [-1, 1]
        below, above = self._cdf_and_density(sides)[0].tolist()
        ends = (-math.inf, sides.item(0)), (sides.item(1), math.inf)
        found, apart = np.full(len(searches), jump[0]), []
        for index, search in enumerate(searches):
            if not below < search.p <= above:
                search.narrow(*ends[search.p > above])
                apart.append(index)
        find_quantiles([searches[index] for index in apart], self._cdf_and_density)
        for index in apart:
            search = searches[index]
            stuck = self._discrete or search.high - search.low <= 1e-9 * abs(search.x)
            found[index] = self._next_atom(search.low, search.x) if stuck else search.x
        return found

    @cached_property
    def _both_jump(self) -> bool:
        return bool(self.treatment.tabulated.jumps.size and self.control.tabulated.jumps.size)

    @cached_property
    def _discrete(self) -> bool:
        return self.treatment.tabulated.is_discrete and self.control.tabulated.is_discrete

    def _next_atom(self, low: float, x: float) -> float:
        """The least jump above ``low``, so that a tie is exactly zero; else ``x``, if it is far."""
        t, c = (arm.values[arm.jumps] for arm in (self.treatment.tabulated, self.control.tabulated))
        units = self._unit(c)
        values = self._of(np.append(t, np.inf)[t.searchsorted(c + low * units, "right")], c)
        best = values.argmin()
        near = abs(values[best] - x) <= 1e-12 * (abs(x) + abs(c[best]) / units[best])
        return float(values[best]) if near or (self._discrete and values[best] < np.inf) else x


@dataclass(frozen=True, eq=False)
class Difference(_Relative):
    """The law of treatment - control."""

    @property
    def mean(self) -> float | None:
        t, c = self.treatment.mean, self.control.mean
        return None if t is None or c is None else t - c

    @property
    def sd(self) -> float | None:
        t, c = self.treatment.sd, self.control.sd
        return None if t is None or c is None else math.hypot(t, c)


@dataclass(frozen=True, eq=False)
class Lift(_Relative):
    """The law of (treatment - control) / |control|, where both are measured from ``origin``.

    Its mean and SD are None where the control comes so near zero that they are infinite, or are
    set by the far tail alone.
    """

    origin: float = 0.0

    @cached_property
    def _smallest_unit(self) -> float:
        return 1e-12 * abs(self.origin + self.control.tabulated.mean) + 1e-150

    def _unit(self, control: Floats) -> Floats:
        return np.maximum(np.abs(self.origin + control), self._smallest_unit)

    def _least_unit(self, low: Floats, high: Floats) -> Floats:
        return np.minimum(np.maximum(low, -self.origin), high)

    @cached_property
    def _moments(self) -> tuple[float | None, float | None]:
        power = self.control.vanishing_power(-self.origin)
        t_mean, t_sd, table = self.treatment.mean, self.treatment.sd, self.control.tabulated
        if power < 2 or t_mean is None or t_sd is None:
            return None, None
        points = table.values[:-1] + TWO_POINT_GAUSS[:, None] * np.diff(table.values)
        means = self._of(np.array(t_mean), points)
        mean = float(means.mean(axis=0) @ table.weights)
        squares = (means - mean) ** 2 + (t_sd / self._unit(points)) ** 2
        return mean, math.sqrt(squares.mean(axis=0) @ table.weights) if power >= 4 else None

    @property
    def mean(self) -> float | None:
        return self._moments[0]

    @property
    def sd(self) -> float | None:
        return self._moments[1]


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
        return min(max(1 - self.difference._cdf(np.zeros(1)).item() + self.p_equal / 2, 0.0), 1.0)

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
