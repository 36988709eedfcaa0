"""What every one-dimensional posterior offers, and the two general forms of one."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike

from finetti import limits
from finetti.errors import OptionError
from finetti.stats.arrays import Floats, Ints, Seed, expit

# Evenly spaced in log-odds near the middle and sparser in the tails, out to 1e-12.
_LOG_ODDS = 2.5 * np.sinh(np.linspace(-3.1, 3.1, 1601))
_TABLE_PROBABILITIES = expit(_LOG_ODDS)


class Distribution(ABC):
    """A distribution on the real line.

    Subclasses give ``_cdf`` and ``_quantile`` on flat arrays, and override the rest where they
    know better.
    """

    @abstractmethod
    def _cdf(self, x: Floats) -> Floats: ...

    @abstractmethod
    def _quantile(self, p: Floats) -> Floats: ...

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self._quantile(rng.random(n))

    @overload
    def cdf(self, x: float) -> float: ...
    @overload
    def cdf(self, x: Floats | list[float]) -> Floats: ...
    def cdf(self, x: ArrayLike) -> Any:
        """The chance of a value at or below ``x``."""
        points = np.asarray(x, dtype=float)
        return _shaped_like(points, self._cdf(points.ravel()))

    @overload
    def quantile(self, p: float) -> float: ...
    @overload
    def quantile(self, p: Floats | list[float]) -> Floats: ...
    def quantile(self, p: ArrayLike) -> Any:
        """The least value that has chance ``p`` at or below it."""
        chances = np.asarray(p, dtype=float)
        if not ((chances >= 0) & (chances <= 1)).all():
            raise OptionError("A quantile needs a probability from 0 to 1, such as 0.975.")
        return _shaped_like(chances, self._quantile(chances.ravel()))

    def draws(self, n: int, *, rng: Seed = None) -> Floats:
        """``n`` independent draws. ``rng`` is a seed or a NumPy generator."""
        limits.DRAWS.check(n, "The request")
        if n < 0:
            raise OptionError("The number of draws cannot be negative.")
        return self._draws(n, np.random.default_rng(rng))

    @property
    def mean(self) -> float | None:
        """The mean, or None where it does not exist."""
        return self.tabulated.mean

    @property
    def sd(self) -> float | None:
        """The standard deviation, or None where it does not exist."""
        return self.tabulated.sd

    def vanishing_power(self, point: float) -> float:
        """The k for which the chance of lying within d of ``point`` shrinks like d**k, or less."""
        return 0.0

    @cached_property
    def tabulated(self) -> CdfTable:
        """The CDF as a polyline: the form in which distributions are combined."""
        return CdfTable.of_quantiles(self)


def _shaped_like(argument: Floats, result: Floats) -> Any:
    return result.reshape(argument.shape) if argument.ndim else float(result[0])


@dataclass(frozen=True, eq=False, repr=False)
class CdfTable(Distribution):
    """A CDF that is linear between knots. A repeated value is a jump, so it may be discrete.

    ``values`` and ``chances`` never fall, and ``chances`` runs from 0 to 1.

    >>> CdfTable.discrete([1, 2], [3, 1]).cdf([0.5, 1.0, 2.0]).tolist()
    [0.0, 0.75, 1.0]
    """

    values: Floats
    chances: Floats

    @classmethod
    def discrete(cls, values: ArrayLike, weights: ArrayLike | None = None) -> CdfTable:
        """The distribution on ``values``, with equal weights unless others are given."""
        points, index = np.unique(np.asarray(values, dtype=float), return_inverse=True)
        totals = np.cumsum(np.bincount(index, None if weights is None else np.asarray(weights)))
        chances = np.concatenate([[0.0], np.repeat(totals / totals[-1], 2)[:-1]])
        return cls(np.repeat(points, 2), chances)

    @classmethod
    def of_draws(cls, draws: Floats) -> CdfTable:
        """The distribution of the finite ``draws``, through their quantiles if they seldom tie."""
        table = cls.discrete(draws[np.isfinite(draws)])
        return table if len(table.values) <= 4 * len(_LOG_ODDS) else cls.of_quantiles(table)

    @classmethod
    def of_quantiles(cls, distribution: Distribution) -> CdfTable:
        """The polyline through a fixed set of the distribution's quantiles."""
        chances = _TABLE_PROBABILITIES.copy()
        values = np.maximum.accumulate(distribution._quantile(chances))
        chances[[0, -1]] = 0, 1
        return cls(values, chances)

    def _cdf(self, x: Floats) -> Floats:
        return np.interp(x, self.values, self.chances, left=0.0, right=1.0)

    def below(self, x: Floats) -> Floats:
        """The chance of a value strictly below ``x``."""
        return np.interp(-x, -self.values[::-1], self.chances[::-1], left=1.0, right=0.0)

    def _quantile(self, p: Floats) -> Floats:
        # Mirrored, so that a flat stretch of the CDF gives its left end.
        return np.interp(-p, -self.chances[::-1], self.values[::-1])

    @cached_property
    def weights(self) -> Floats:
        """The chance between each knot and the next."""
        return self.chances[1:] - self.chances[:-1]

    @cached_property
    def is_discrete(self) -> bool:
        """Whether all the chance lies in jumps."""
        return not self.weights[self.values[1:] > self.values[:-1]].any()

    @cached_property
    def jumps(self) -> Ints:
        """Which pieces are jumps."""
        return np.flatnonzero((self.values[1:] == self.values[:-1]) & (self.weights > 0))

    @cached_property
    def pieces(self) -> Floats:
        """Each piece's start, chance, density and area so far, with flat pieces at both ends."""
        run = self.values[1:] - self.values[:-1]
        pieces = np.zeros((4, len(self.values) + 1))
        pieces[0, 0], pieces[0, 1:], pieces[1, 1:] = self.values[0], self.values, self.chances
        np.divide(self.weights, run, out=pieces[2, 1:-1], where=run > 1e-290)
        np.cumsum(run * (self.chances[1:] + self.chances[:-1]) / 2, out=pieces[3, 2:])
        return pieces

    def vanishing_power(self, point: float) -> float:
        return 0.0 if self.values[0] <= point <= self.values[-1] else math.inf

    @cached_property
    def mean(self) -> float:
        return float(self.weights @ (self.values[1:] + self.values[:-1])) / 2

    @cached_property
    def sd(self) -> float:
        left, right = self.values[:-1] - self.mean, self.values[1:] - self.mean
        return math.sqrt(self.weights @ (left * left + left * right + right * right) / 3)

    @cached_property
    def tabulated(self) -> CdfTable:
        return self


@dataclass(frozen=True)
class Normal(Distribution):
    """A Gaussian distribution; with ``scale`` zero, a single point."""

    location: float
    scale: float

    def _cdf(self, x: Floats) -> Floats:
        if self.scale == 0:
            return (x >= self.location).astype(float)
        # The standard library's erfc spares the default analysis the import of SciPy.
        scaled = (self.location - x) / (self.scale * math.sqrt(2))
        return np.fromiter((math.erfc(z) / 2 for z in scaled.tolist()), np.float64, x.size)

    def _quantile(self, p: Floats) -> Floats:
        inside = np.clip(p, 1e-300, 1 - 1e-16).tolist()
        scores: Floats = np.fromiter(map(NormalDist().inv_cdf, inside), np.float64, p.size)
        return self.location + self.scale * scores

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.normal(self.location, self.scale, n)

    @property
    def mean(self) -> float:
        return self.location

    @property
    def sd(self) -> float:
        return self.scale


STANDARD_NORMAL = Normal(0.0, 1.0)


def normal_density(score: float) -> float:
    """The height of the standard normal density."""
    return math.exp(-score * score / 2) / math.sqrt(2 * math.pi)


@dataclass(frozen=True)
class Affine(Distribution):
    """The distribution of ``shift + scale * base``, for a positive ``scale``."""

    base: Distribution
    shift: float = 0.0
    scale: float = 1.0

    def _cdf(self, x: Floats) -> Floats:
        return self.base._cdf((x - self.shift) / self.scale)

    def _quantile(self, p: Floats) -> Floats:
        return self.shift + self.scale * self.base._quantile(p)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self.shift + self.scale * self.base._draws(n, rng)

    @property
    def mean(self) -> float | None:
        mean = self.base.mean
        return None if mean is None else self.shift + self.scale * mean

    @property
    def sd(self) -> float | None:
        sd = self.base.sd
        return None if sd is None else self.scale * sd

    def vanishing_power(self, point: float) -> float:
        return self.base.vanishing_power((point - self.shift) / self.scale)

    @cached_property
    def tabulated(self) -> CdfTable:
        base = self.base.tabulated
        return CdfTable(self.shift + self.scale * base.values, base.chances)


class StandIn(Distribution):
    """A distribution that is, in all but name, its ``original``."""

    @property
    @abstractmethod
    def original(self) -> Distribution: ...

    def _cdf(self, x: Floats) -> Floats:
        return self.original._cdf(x)

    def _quantile(self, p: Floats) -> Floats:
        return self.original._quantile(p)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self.original._draws(n, rng)

    @property
    def mean(self) -> float | None:
        return self.original.mean

    @property
    def sd(self) -> float | None:
        return self.original.sd

    @cached_property
    def tabulated(self) -> CdfTable:
        return self.original.tabulated
