"""The exact distribution of the mean, or ratio of means, of a Dirichlet process."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats, Ints, in_batches
from finetti.stats.dirichlet.atoms import Atoms, reduce_all, stacked
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.distributions.distribution import CdfTable, Distribution
from finetti.stats.distributions.tabulate import tabulate

_ATOMS_AT_ONCE = 2**13
# A ratio whose denominators can be zero is unbounded, so its table stops this many SDs out.
_RATIO_REACH = 1e6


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
    pairs = list(zip(posteriors, reduce_all(posteriors), strict=True))
    tables = in_batches(_tables, pairs, lambda pair: pair[1].likeness, _ATOMS_AT_ONCE)
    return list(map(DirichletMean, posteriors, tables))


def _tables(batch: list[tuple[Atoms, Atoms]]) -> list[CdfTable]:
    """The tables of posteriors, each of which comes with its reduced atoms."""
    values, sizes, masses = stacked([reduced for _, reduced in batch])
    typical = masses.sum(axis=1) / masses.shape[1]
    total, size, present = typical.sum(axis=1), np.vecdot(typical, sizes), typical > 1e-14
    mean = np.vecdot(typical, values) / size
    squares = np.vecdot(typical, (values - mean[:, None] * sizes) ** 2)
    sd = np.sqrt(squares * total / (total + 1)) / size
    if batch[0][0].denominators is None:
        low = values.min(axis=1, where=present, initial=np.inf)
        high = values.max(axis=1, where=present, initial=-np.inf)
    else:
        ends = np.array([_support(atoms) for atoms, _ in batch]).T
        low, high = ends.clip(mean - _RATIO_REACH * sd, mean + _RATIO_REACH * sd)
    varies = _resolvable(low, high)
    points = iter(mean[~varies].tolist())
    values, sizes, masses = values[varies], sizes[varies], (masses * present[:, None])[varies]

    def log_odds(owner: Ints, t: Floats) -> Floats:
        return log_odds_positive(t[:, None] * sizes[owner] - values[owner], masses[owner])

    tables = iter(tabulate(log_odds, low[varies], high[varies], mean[varies], sd[varies]))
    return [next(tables) if spread else CdfTable.discrete([next(points)]) for spread in varies]


def _support(atoms: Atoms) -> tuple[float, float]:
    ratios = atoms.values
    if atoms.denominators is not None:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = ratios / np.abs(atoms.denominators)
    ratios = ratios[atoms.components.any(axis=0)]
    return float(np.fmin.reduce(ratios)), float(np.fmax.reduce(ratios))


def _resolvable(low: Floats, high: Floats) -> np.typing.NDArray[np.bool_]:
    return np.asarray(high - low > 1e-13 * (np.abs(low) + np.abs(high)) + 1e-150)
