"""Borrowing for one control group that may or may not resemble the others."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.distribution import Distribution, Table
from finetti.stats.normal_mixture import NormalMixture

# A control unlike the others has a flat prior, as high as a uniform one this many errors wide.
_FLAT_WIDTH = 10
# Even odds keep 92% coverage at the worst conflict only up to this stake.
_SAFE_STAKE = 0.45


@dataclass(frozen=True)
class Robust:
    """The own control's ``posterior``, and the chance that it is exchangeable with the others."""

    posterior: Table
    p_exchangeable: float


def safe_chance(
    own_error: float, treatment_error: float, predictive_sd: float, skewness: float = 0.0
) -> float:
    """The prior chance of being exchangeable: a half, or less where a half would not cover.

    The stake is the share of the difference's variance that trusting the other groups would
    remove. Coverage at the worst conflict depends on little but that, the ``skewness`` of the own
    control's posterior, and the prior odds. These are ``(0.45 / stake)**2 / (1 + 4 * skewness**2)``
    and never above 1; the constants come from simulation.

    >>> safe_chance(1, 1, 0.5), round(safe_chance(3, 1, 0), 3), round(safe_chance(3, 1, 0, 1), 3)
    (0.5, 0.2, 0.048)
    """
    own = own_error**2
    stake = own / (own + treatment_error**2) * own / (own + predictive_sd**2)
    return 1 / (1 + max(1.0, (stake / _SAFE_STAKE) ** 2 * (1 + 4 * skewness**2)))


def table_skewness(table: Table) -> float:
    """The third standardised moment."""
    middles = (table.values[1:] + table.values[:-1]) / 2
    return float(table.weights @ ((middles - table.mean) / table.sd) ** 3)


def robust_update(
    own: Distribution, error: float, predictive: NormalMixture, chance: float
) -> Robust:
    """Multiply ``own`` by the prior ``chance * predictive + (1 - chance) / (10 * error)``.

    ``own`` is the control's posterior from its data alone. It stands in for the likelihood, and
    keeps whatever shape it has. ``predictive`` is what the other groups expect of a new one.
    """
    table = own.table
    run = np.diff(table.values)
    expected = np.diff(predictive.cdf(table.values))
    alike = chance * table.weights * np.divide(expected, run, np.zeros_like(run), where=run > 0)
    totals = np.cumsum(np.maximum(alike, 0) + (1 - chance) / (_FLAT_WIDTH * error) * table.weights)
    posterior = Table(table.values, np.concatenate([[0.0], totals / totals[-1]]))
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


def mix(first: Table, second: Table, share: float) -> Table:
    """``first`` with chance ``share``, and otherwise ``second``; both must be continuous."""
    values = np.union1d(first.values, second.values)
    chances = share * first.cdf(values) + (1 - share) * second.cdf(values)
    chances[[0, -1]] = 0, 1
    return Table(values, chances)
