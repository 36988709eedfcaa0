"""The laws of the difference and the lift between two independent posteriors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.stats.arrays import TWO_POINT_GAUSS, Floats, in_batches
from finetti.stats.distributions.distribution import (
    Affine,
    Distribution,
    StandIn,
)
from finetti.stats.distributions.pairs import Pair, Pairs, Unit
from finetti.stats.distributions.search import QuantileSearch, find_quantiles

_POINTS_AT_ONCE = 256
_TERMS_IN_CACHE = 2**14


def _in_parts(function: Callable[[Floats], Floats], points: Floats) -> Floats:
    """Each point costs an array as long as a table, so many points go a few at a time."""
    if points.size <= _POINTS_AT_ONCE:
        return function(points) if points.size else points
    starts = range(0, points.size, _POINTS_AT_ONCE)
    return np.concatenate([function(points[start : start + _POINTS_AT_ONCE]) for start in starts])


def _finite(x: Floats) -> Floats:
    return np.minimum(np.maximum(x, -1e150), 1e150)


def _inside(p: Floats) -> Floats:
    return np.minimum(np.maximum(p, 1e-12), 1 - 1e-12)


@dataclass(frozen=True, eq=False)
class _Relative(Distribution):
    """The law of (treatment - control) / unit(control)."""

    treatment: Distribution
    control: Distribution

    @cached_property
    def _pair(self) -> Pair:
        return Pair(self.treatment.tabulated, self.control.tabulated, self._divisor())

    @cached_property
    def _alone(self) -> Pairs:
        return Pairs([self._pair])

    def _divisor(self) -> Unit:
        return Unit()

    def _unit(self, control: Floats) -> Floats:
        return self._divisor().at(control)

    def _of(self, treatment: Floats, control: Floats) -> Floats:
        return (treatment - control) / self._unit(control)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self._of(self.treatment._draws(n, rng), self.control._draws(n, rng))

    def _cdf(self, x: Floats) -> Floats:
        return _in_parts(lambda part: self._cdf_and_density(part)[0], _finite(x))

    def _cdf_and_density(self, x: Floats) -> tuple[Floats, Floats]:
        if not self._pair.is_discrete:
            return self._alone.cdf_and_density(np.zeros(len(x), np.int64), x)
        values, units, weights = self._control_atoms
        chance = self._pair.treatment._cdf(values + x[:, None] * units) @ weights
        return np.minimum(chance, 1.0), np.zeros(len(x))

    @cached_property
    def _control_atoms(self) -> tuple[Floats, Floats, Floats]:
        """Where the control jumps, the unit there, and each jump's chance."""
        control = self._pair.control
        values = control.values[control.jumps]
        return values, self._unit(values), control.weights[control.jumps]

    def _quantile(self, p: Floats) -> Floats:
        return _in_parts(self._solve, _inside(p))

    def _solve(self, p: Floats) -> Floats:
        if self._pair.both_jump:
            return self._among_jumps(self._alone.searches(p))
        return np.asarray(self._alone.quantiles(p)[0])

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
        find_quantiles([searches[index] for index in apart], lambda _, x: self._cdf_and_density(x))
        for index in apart:
            search = searches[index]
            stuck = self._pair.is_discrete or search.high - search.low <= 1e-9 * abs(search.x)
            found[index] = self._next_atom(search.low, search.x) if stuck else search.x
        return found

    def _next_atom(self, low: float, x: float) -> float:
        """The least jump above ``low``, so that a tie is exactly zero; else ``x``, if it is far."""
        table, (c, units, _) = self._pair.treatment, self._control_atoms
        t = table.values[table.jumps]
        values = self._of(np.append(t, np.inf)[t.searchsorted(c + low * units, "right")], c)
        best = values.argmin()
        near = abs(values[best] - x) <= 1e-12 * (abs(x) + abs(c[best]) / units[best])
        is_jump = near or (self._pair.is_discrete and values[best] < np.inf)
        return float(values[best]) if is_jump else x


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

    def _divisor(self) -> Unit:
        least = 1e-12 * abs(self.origin + self.control.tabulated.mean) + 1e-150
        return Unit(self.origin, 1.0, least)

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


def cdfs_of(laws: Sequence[Distribution], x: Floats) -> Floats:
    """Each law's CDF at its row of the (R, P) points. Differences and lifts go in batches."""

    def solve(rows: list[int]) -> Sequence[Floats]:
        if not (found := _together([laws[row] for row in rows])):
            return [laws[row]._cdf(x[row]) for row in rows]
        pairs, shifts, scales = found
        return list(pairs.cdfs(_finite((x[rows] - shifts) / scales)))

    rows = in_batches(solve, range(len(laws)), lambda row: _likeness(laws[row]), _TERMS_IN_CACHE)
    return np.array(rows).reshape(x.shape)


def quantiles_of(laws: Sequence[Distribution], p: Floats) -> Floats:
    """Every law's quantiles at a few chances, as (R, P). Differences and lifts go in batches."""

    def solve(batch: list[Distribution]) -> Sequence[Floats]:
        if not (found := _together(batch)):
            return [law._quantile(p) for law in batch]
        pairs, shifts, scales = found
        return list(shifts + scales * pairs.quantiles(_inside(p)))

    return np.array(in_batches(solve, laws, _likeness, _TERMS_IN_CACHE // len(p)))


def _as_pair(law: Distribution) -> tuple[Pair, float, float] | None:
    """The pair whose law this is, after a shift and a scale, unless its jumps need care."""
    law, shift, scale = law.original if isinstance(law, StandIn) else law, 0.0, 1.0
    if isinstance(law, Affine):
        shift, scale, law = law.shift, law.scale, law.base
    if isinstance(law, _Relative) and not law._pair.both_jump:
        return law._pair, shift, scale
    return None


def _likeness(law: Distribution) -> tuple[int, int]:
    knots = len(found[0].control.values) if (found := _as_pair(law)) else 0
    # A long table would make all the others of its batch as costly.
    return knots and max(knots, 511).bit_length(), knots


def _together(laws: list[Distribution]) -> tuple[Pairs, Floats, Floats] | None:
    if not (found := list(filter(None, map(_as_pair, laws)))):
        return None
    shifts, scales = np.array([each[1:] for each in found]).T[..., None]
    return Pairs([each[0] for each in found]), shifts, scales
