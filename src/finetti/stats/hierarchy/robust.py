"""Borrowing for one control group that may or may not resemble the others."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import CdfTable, Distribution
from finetti.stats.distributions.mixture import Mixture

# A control unlike the others has a flat prior, as high as a uniform one this many errors wide.
_FLAT_WIDTH = 10


@dataclass(frozen=True)
class Robust:
    """The own control's ``posterior``, and the chance that it is exchangeable with the others."""

    posterior: CdfTable
    p_exchangeable: float


def safe_chance(
    own_error: float,
    treatment_error: float,
    predictive: Mixture,
    *,
    skewness: float = 0.0,
    units: float = math.inf,
) -> float:
    """The prior chance of being exchangeable: a half, or less where a half would not cover.

    The stake is the share of the difference's variance that trusting the other groups would
    remove. Coverage at the worst conflict depends on little but that, the ``skewness`` of the own
    control's posterior, its ``units``, and the prior odds. The odds against are
    ``max(1, 8 * stake - 2.6 + 4 * skewness**2 + 20 / units)``, which was fitted by simulation to
    keep a 95% interval's coverage above 92%.

    >>> from finetti.stats.distributions.normal_mixture import NormalMixture
    >>> exact = NormalMixture(np.zeros(1), np.full(1, 1e-9), np.ones(1))
    >>> safe_chance(1, 2, exact), round(safe_chance(3, 1, exact), 3)
    (0.5, 0.179)
    """
    own = own_error**2
    shrinkage = float(predictive.weights @ (own / (own + predictive.scales**2)))
    stake = shrinkage * own / (own + treatment_error**2)
    return 1 / (1 + max(1.0, 8 * stake - 2.6 + 4 * skewness**2 + 20 / units))


def table_skewness(table: CdfTable) -> float:
    """The third standardised moment."""
    middles = (table.values[1:] + table.values[:-1]) / 2
    return float(table.weights @ ((middles - table.mean) / table.sd) ** 3)


def robust_update(own: Distribution, error: float, predictive: Mixture, chance: float) -> Robust:
    """Multiply ``own`` by the prior ``chance * predictive + (1 - chance) / (10 * error)``.

    ``own`` is the control's posterior from its data alone. It stands in for the likelihood, and
    keeps whatever shape it has. ``predictive`` is what the other groups expect of a new one.
    """
    table = own.tabulated
    run = np.diff(table.values)
    expected = np.diff(predictive.cdf(table.values))
    alike = chance * table.weights * np.divide(expected, run, np.zeros_like(run), where=run > 0)
    totals = np.cumsum(np.maximum(alike, 0) + (1 - chance) / (_FLAT_WIDTH * error) * table.weights)
    posterior = CdfTable(table.values, np.concatenate([[0.0], totals / totals[-1]]))
    return Robust(posterior, float(alike.sum() / totals[-1]))


@dataclass(frozen=True)
class Student(Distribution):
    """The posterior of a mean whose SD is estimated too, on ``freedom`` degrees of freedom."""

    location: float
    scale: float
    freedom: float

    def _cdf(self, x: Floats) -> Floats:
        from scipy.special import stdtr

        chances: Floats = stdtr(self.freedom, (x - self.location) / self.scale)
        return chances

    def _quantile(self, p: Floats) -> Floats:
        from scipy.special import stdtrit

        scores: Floats = stdtrit(self.freedom, np.clip(p, 1e-12, 1 - 1e-12))
        return self.location + self.scale * scores


def mix(first: CdfTable, second: CdfTable, share: float) -> CdfTable:
    """``first`` with chance ``share``, and otherwise ``second``; both must be continuous."""
    values = np.union1d(first.values, second.values)
    chances = share * first.cdf(values) + (1 - share) * second.cdf(values)
    chances[[0, -1]] = 0, 1
    return CdfTable(values, chances)
