"""Mixtures of Gaussians: what quadrature over a variance leaves behind."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from finetti.stats.arrays import Floats, Ints
from finetti.stats.distributions.distribution import CdfTable
from finetti.stats.distributions.mixture import Mixture
from finetti.stats.distributions.tabulate import tabulate

_MOST_STEPS = 100


class NormalMixture(Mixture):
    """Gaussians with (K,) ``locations`` and positive ``scales``, mixed by ``weights``.

    >>> both = NormalMixture(np.array([-1.0, 3.0]), np.ones(2), np.array([0.5, 0.5]))
    >>> round(both.quantile(0.5), 6), round(both.sd**2, 6)
    (1.0, 5.0)
    """

    def _cdf(self, x: Floats) -> Floats:
        from scipy.special import ndtr

        chances: Floats = ndtr((x[:, None] - self.locations) / self.scales) @ self.weights
        return np.minimum(chances, 1.0)

    def _quantile(self, p: Floats) -> Floats:
        rows = NormalMixtures(self.locations[None], self.scales[None], self.weights)
        return rows.quantiles(p).ravel()

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        chosen = rng.choice(len(self.weights), n, p=self.weights)
        return rng.normal(self.locations[chosen], self.scales[chosen])

    def vanishing_power(self, point: float) -> float:
        return self.tabulated.vanishing_power(point)

    @cached_property
    def tabulated(self) -> CdfTable:
        from scipy.special import ndtr

        def log_odds(_: Ints, x: Floats) -> Floats:
            scores = (x[:, None] - self.locations) / self.scales
            odds: Floats = (ndtr(scores) @ self.weights) / (ndtr(-scores) @ self.weights)
            return np.log(odds)

        low, lower, middle, upper, high = self.quantile([1e-12, 0.16, 0.5, 0.84, 1 - 1e-12])
        return tabulate(log_odds, *np.array([[low], [high], [middle], [(upper - lower) / 2]]))[0]


@dataclass(frozen=True, eq=False, repr=False)
class NormalMixtures:
    """One mixture for each row of (G, K) ``locations`` and ``scales``.

    ``weights`` are (G, K) too, or (K,) if the rows share them.
    """

    locations: Floats
    scales: Floats
    weights: Floats

    def __len__(self) -> int:
        return len(self.locations)

    def __getitem__(self, row: int) -> NormalMixture:
        weights = self.weights[row] if self.weights.ndim == 2 else self.weights
        return NormalMixture(self.locations[row], self.scales[row], weights)

    def quantiles(self, p: ArrayLike) -> Floats:
        """Every row's quantiles at once, as a (G, P) array."""
        from scipy.special import ndtri

        chances = np.clip(np.atleast_1d(np.asarray(p, dtype=float)), 1e-300, 1 - 1e-16)
        centres: Floats = np.vecdot(self.locations, self.weights)
        # Upper quantiles are lower ones of the mirror image, where small chances keep their digits.
        signs = np.where(chances > 0.5, -1.0, 1.0)
        offsets = signs[:, None] * (self.locations - centres[:, None])[:, None, :]
        parts = np.broadcast_arrays(offsets, self.scales[:, None], self.weights[..., None, :])
        targets = np.tile(ndtri(np.minimum(chances, 1 - chances)), len(self))
        locations, scales, weights = (part.reshape(len(targets), -1) for part in parts)
        roots = _solve(locations, scales, weights, targets)
        return centres[:, None] + signs * roots.reshape(len(self), -1)


def _solve(locations: Floats, scales: Floats, weights: Floats, targets: Floats) -> Floats:
    """Bracketed Newton steps on each row's normal score, which is nearly linear in x."""
    from scipy.special import ndtr, ndtri

    ends = locations + scales * targets[:, None]
    roots: Floats = np.vecdot(ends, weights)
    low, high = ends.min(axis=1), ends.max(axis=1)
    live = np.arange(len(roots))
    for _ in range(_MOST_STEPS):
        x, spread, shares = roots[live], scales[live], weights[live]
        z = (x[:, None] - locations[live]) / spread
        with np.errstate(all="ignore"):
            score = ndtri(np.minimum(np.vecdot(ndtr(z), shares), 1.0))
            miss = score - targets[live]
            step = miss / np.vecdot(np.exp((score[:, None] ** 2 - z * z) / 2) / spread, shares)
        low[live], high[live] = np.where(miss < 0, (x, high[live]), (low[live], x))
        inside = (x - step >= low[live]) & (x - step <= high[live])
        roots[live] = np.where(inside, x - step, (low[live] + high[live]) / 2)
        # The step from a miss of 1e-5 leaves one of about 1e-10.
        live = live[(np.abs(miss) > np.where(inside, 1e-5, 1e-10)) & (roots[live] != x)]
        if not live.size:
            break
    return roots
