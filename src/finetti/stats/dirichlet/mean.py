"""The exact distribution of the mean, or ratio of means, of a Dirichlet process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.dirichlet.atoms import Atoms, reduce_rows
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.distributions.distribution import CdfTable, Distribution
from finetti.stats.distributions.tabulate import tabulate

_BATCH = 128
_CHEAP_PADDING = 512
# A ratio whose denominators can be zero is unbounded, so its table stops this many SDs out.
_RATIO_REACH = 1e6
_NEAR, _MANY_ATOMS = 11.0, 1_000
_POINTS = np.cos(np.pi * (np.arange(7) + 0.5) / 7)
_FIT = np.linalg.inv(np.vander(_POINTS))
# The most that an interpolant's highest power may add to the variance. Its error is far less.
_SMOOTH = 1e-4


@dataclass(frozen=True, eq=False)
class DirichletMean(Distribution):
    """The law of ``sum(g * values) / sum(g * denominators)`` for the given atoms.

    Build these with `dirichlet_means`.
    """

    atoms: Atoms = field(repr=False)
    _table: CdfTable = field(repr=False)

    @cached_property
    def tabulated(self) -> CdfTable:
        return self._table

    def _cdf(self, x: Floats) -> Floats:
        return self._table._cdf(x)

    def _quantile(self, p: Floats) -> Floats:
        return self._table._quantile(p)

    @cached_property
    def _moments(self) -> tuple[float, float] | tuple[None, None]:
        atoms = self.atoms
        if atoms.denominators is not None:
            bounded = np.isfinite(_support(atoms)).all()
            steady = atoms.components.min(axis=0) @ (atoms.denominators > 0) >= 4
            return (self._table.mean, self._table.sd) if bounded or steady else (None, None)
        total = atoms.components.sum(axis=1)
        means = atoms.components @ atoms.values / total
        squares = np.vecdot(atoms.components, (atoms.values - means[:, None]) ** 2)
        return float(means.mean()), math.sqrt((squares / total / (total + 1)).mean() + means.var())

    @property
    def mean(self) -> float | None:
        return self._moments[0]

    @property
    def sd(self) -> float | None:
        return self._moments[1]

    def vanishing_power(self, point: float) -> float:
        low, high = _support(self.atoms)
        if low < point < high:
            return 0.0
        if point not in (low, high):
            return math.inf
        sizes = self.atoms.sizes
        return float((self.atoms.components @ (self.atoms.values != point * sizes)).min())


def dirichlet_means(posteriors: Sequence[Atoms]) -> list[DirichletMean]:
    """The exact distribution of each posterior's mean or ratio, with no random numbers.

    P(mean > t) is the chance that sum(g * (values - t * denominators)) is positive. That is found
    at a few dozen t and tabulated; a batch costs much less than its members one by one.

    >>> (beta,) = dirichlet_means([Atoms(np.array([0.0, 1.0]), np.array([1.0, 2.0]))])
    >>> round(beta.cdf(0.5), 4)  # Beta(2, 1)
    0.25
    """
    tables: dict[int, CdfTable] = {}
    alike: dict[tuple[int, ...], list[int]] = {}
    for index, atoms in enumerate(posteriors):
        if atoms.denominators is not None:
            tables[index] = _ratio_table(atoms)
        else:
            padded = max(atoms.values.size, _CHEAP_PADDING).bit_length()
            alike.setdefault((len(atoms.components), padded), []).append(index)
    for members in alike.values():
        for start in range(0, len(members), _BATCH):
            batch = members[start : start + _BATCH]
            tables.update(zip(batch, _mean_tables([posteriors[i] for i in batch]), strict=True))
    return [DirichletMean(atoms, tables[index]) for index, atoms in enumerate(posteriors)]


def _mean_tables(batch: list[Atoms]) -> list[CdfTable]:
    values, masses = reduce_rows(*_stacked(batch))
    typical = masses.sum(axis=1) / masses.shape[1]
    total = typical.sum(axis=1)
    present = typical > 1e-14
    low = values.min(axis=1, where=present, initial=np.inf)
    high = values.max(axis=1, where=present, initial=-np.inf)
    mean = np.vecdot(typical, values) / total
    sd = np.sqrt(np.vecdot(typical, (values - mean[:, None]) ** 2) / total / (total + 1))
    varies = _resolvable(low, high)
    points = iter(mean[~varies].tolist())
    values, masses = values[varies], (masses * present[:, None])[varies]

    def log_odds(owner: Ints, t: Floats) -> Floats:
        return log_odds_positive(t[:, None] - values[owner], masses[owner])

    tables = iter(tabulate(log_odds, low[varies], high[varies], mean[varies], sd[varies]))
    return [next(tables) if spread else CdfTable.discrete([next(points)]) for spread in varies]


def _stacked(batch: list[Atoms]) -> tuple[Floats, Floats]:
    """Values and masses as arrays, padded in front with atoms of no mass."""
    size = max(atoms.values.size for atoms in batch)
    values = np.empty((len(batch), size))
    masses = np.zeros((len(batch), len(batch[0].components), size))
    for row, atoms in enumerate(batch):
        start = size - atoms.values.size
        values[row, :start], values[row, start:] = atoms.values[0], atoms.values
        masses[row, :, start:] = atoms.masses
    return values, masses


def _ratio_table(atoms: Atoms) -> CdfTable:
    assert atoms.denominators is not None
    values, sizes, typical = atoms.values, atoms.denominators, atoms.components.mean(axis=0)
    ratio = typical @ values / (typical @ sizes)
    sd = math.sqrt(typical @ (values - ratio * sizes) ** 2) / (typical @ sizes)
    low, high = np.clip(_support(atoms), ratio - _RATIO_REACH * sd, ratio + _RATIO_REACH * sd)
    if not _resolvable(low, high):
        return CdfTable.discrete([ratio])

    rules = _RatioRules(atoms, ratio, _NEAR * sd)
    return tabulate(rules.log_odds, *np.array([[low], [high], [ratio], [sd]]))[0]


@dataclass(frozen=True, eq=False)
class _RatioRules:
    """The reduced atoms of ``t * denominators - values``, for any t.

    Among many units they change so little within ``reach`` of the ``ratio`` that they are found at
    a few Chebyshev points there, and interpolated.
    """

    atoms: Atoms
    ratio: float
    reach: float

    def log_odds(self, _: Ints, t: Floats) -> Floats:
        """The log-odds that the ratio is below each t."""
        if self._curves is None:
            return log_odds_positive(self._terms(t), self.atoms.masses)
        is_near, typical = np.abs(t - self.ratio) <= self.reach, self.atoms.components.mean(axis=0)
        powers = np.vander((t - self.ratio).clip(-self.reach, self.reach) / self.reach, len(_FIT))
        values, masses = (np.tensordot(powers, curve, 1) for curve in self._curves)
        # The sum's mean is known, and an error in it would be magnified by the number of units.
        at_ratio, per_unit = self._terms(np.array([self.ratio]))[0], self.atoms.denominators
        mean = typical @ at_ratio + (t - self.ratio) * (typical @ np.asarray(per_unit))
        values += ((mean - np.vecdot(masses.mean(axis=1), values)) / typical.sum())[:, None]
        if not is_near.all():
            values[~is_near], masses[~is_near] = self._reduced(t[~is_near])
        return log_odds_positive(values, masses.clip(0))

    def _terms(self, t: Floats) -> Floats:
        return np.asarray(np.outer(t, np.asarray(self.atoms.denominators)) - self.atoms.values)

    def _reduced(self, t: Floats) -> tuple[Floats, Floats]:
        return reduce_rows(self._terms(t), self.atoms.components[None])

    @cached_property
    def _curves(self) -> tuple[Floats, Floats] | None:
        """Polynomials for the values and the masses, if they pay and cannot miss by much."""
        if self.atoms.values.size < _MANY_ATOMS:
            return None
        values, masses = self._reduced(self.ratio + self.reach * _POINTS)
        curves = np.tensordot(_FIT, values, 1), np.tensordot(_FIT, masses, 1)
        middle, typical = values[len(values) // 2], masses[len(masses) // 2].mean(axis=0)
        doubt = 2 * typical @ abs(curves[0][0] * middle) + abs(curves[1][0]).max(axis=0) @ middle**2
        return curves if doubt < _SMOOTH * (typical @ middle**2) else None


def _support(atoms: Atoms) -> tuple[float, float]:
    ratios = atoms.values
    if atoms.denominators is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = ratios / np.abs(atoms.denominators)
    ratios = ratios[atoms.components.any(axis=0)]
    return float(np.nanmin(ratios)), float(np.nanmax(ratios))


def _resolvable(low: Floats, high: Floats) -> np.typing.NDArray[np.bool_]:
    return np.asarray(high - low > 1e-13 * (np.abs(low) + np.abs(high)) + 1e-150)
