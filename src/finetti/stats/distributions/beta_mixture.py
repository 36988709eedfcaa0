"""Mixtures of Betas: what quadrature over a spread of rates leaves behind."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.distributions.distribution import CdfTable
from finetti.stats.distributions.mixture import Mixture
from finetti.stats.distributions.tabulate import tabulate

_NEGLIGIBLE = 1e-9


class BetaMixture(Mixture):
    """Betas with (K,) means ``locations`` and SDs ``scales``, mixed by ``weights``.

    >>> flat = BetaMixture(np.full(1, 0.5), np.full(1, 12**-0.5), np.ones(1))
    >>> round(flat.quantile(0.25), 4)
    0.25
    """

    def _cdf(self, x: Floats) -> Floats:
        return self.tabulated._cdf(x)

    def _quantile(self, p: Floats) -> Floats:
        return self.tabulated._quantile(p)

    @cached_property
    def tabulated(self) -> CdfTable:
        from scipy.special import betainc

        kept = self.weights > _NEGLIGIBLE
        means, weights = self.locations[kept], self.weights[kept]
        mass = np.maximum(means * (1 - means) / self.scales[kept] ** 2 - 1, 1e-6)

        def log_odds(_: Ints, x: Floats) -> Floats:
            below = betainc(mass * means, mass * (1 - means), x[:, None]) @ weights / weights.sum()
            odds: Floats = np.log(np.maximum(below, 1e-300) / np.maximum(1 - below, 1e-16))
            return odds

        return tabulate(log_odds, *np.array([[0.0], [1.0], [self.mean], [self.sd]]))[0]
