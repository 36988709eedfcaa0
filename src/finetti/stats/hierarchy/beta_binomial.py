"""Random effects for rates: Betas about a common mean, with each group's exact likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats, expit
from finetti.stats.distributions.beta_mixture import BetaMixture
from finetti.stats.distributions.distribution import CdfTable
from finetti.stats.hierarchy.random_effects import SigmaPrior, integrate_sigma

# Nodes for the common mean's log-odds, in rough SDs of it. They thin out in the tails.
_STEPS = np.linspace(-2.6, 2.6, 33)
_NODES, _WIDTHS = 2 * np.sinh(_STEPS), np.cosh(_STEPS)
# A rate's SD cannot reach a half.
_MOST_SIGMA = 0.49
_LEAST_MASS = 1e-9
_RULED_OUT = 100.0


@dataclass(frozen=True, eq=False, repr=False)
class RatePooling:
    """Groups with (G,) ``ones`` and ``zeros``, pooled at each of (K,) ``sigmas``.

    At each sigma the common mean is integrated over M nodes. ``log_prior`` is its log density.
    """

    ones: Floats
    zeros: Floats
    sigmas: Floats
    log_prior: Callable[[Floats], Floats]

    @cached_property
    def _nodes(self) -> tuple[Floats, Floats]:
        """The (K, M) means, and the log of the length that each stands for."""
        n = self.ones + self.zeros
        rate = np.full((len(self.sigmas), 1), (self.ones.sum() + 0.5) / (n.sum() + 1))
        for _ in range(3):
            # A group is worth fewer units, the more the groups differ.
            worth = n / (
                1 + (n - 1) * np.minimum(self.sigmas[:, None] ** 2 / (rate * (1 - rate)), 1)
            )
            units = worth.sum(axis=1, keepdims=True) + 1
            rate = ((worth @ (self.ones / n))[:, None] + 0.5) / units
        sd = (units * rate * (1 - rate)) ** -0.5
        means = np.clip(expit(np.log(rate / (1 - rate)) + sd * _NODES), 1e-15, 1 - 1e-15)
        return means, np.log(sd * _WIDTHS * means * (1 - means))

    @cached_property
    def _masses(self) -> Floats:
        """(K, M): the total mass of the Beta that has each mean and SD; tiny if there is none."""
        means = self._nodes[0]
        masses: Floats = np.maximum(
            means * (1 - means) / np.maximum(self.sigmas[:, None], 1e-30) ** 2 - 1, _LEAST_MASS
        )
        return masses

    @cached_property
    def _logs(self) -> Floats:
        (means, logs), masses = self._nodes, self._masses
        # No Beta has so large an SD about such a mean.
        logs = logs + self.log_prior(means) - _RULED_OUT * (masses <= _LEAST_MASS)
        alike, repeats = np.unique([self.ones, self.zeros], axis=1, return_counts=True)
        for (ones, zeros), times in zip(alike.T.tolist(), repeats.tolist(), strict=True):
            rising = _log_rising(masses * means, ones) + _log_rising(masses * (1 - means), zeros)
            at_mean = ones * np.log(means) + zeros * np.log1p(-means)
            logs += times * (rising - _log_rising(masses, ones + zeros) + at_mean)
        return logs

    @cached_property
    def log_likelihood(self) -> Floats:
        """(K,): the log-likelihood of sigma, up to a constant."""
        logs: Floats = np.logaddexp.reduce(self._logs, axis=1)
        return logs

    def mean(self, weights: Floats) -> BetaMixture:
        """The common mean, when the sigmas have these ``weights``."""
        return self._matched(self._nodes[0], np.inf, weights)

    def new_group(self, weights: Floats) -> BetaMixture:
        """The true rate of a group not yet seen."""
        return self._matched(self._nodes[0], self._masses, weights)

    def groups(self, weights: Floats) -> list[BetaMixture]:
        """Each group's true rate."""
        means, masses = self._nodes[0], self._masses
        return [
            self._matched((masses * means + ones) / (masses + n), masses + n, weights)
            for ones, n in zip(self.ones, self.ones + self.zeros, strict=True)
        ]

    def _matched(self, means: Floats, masses: Floats | float, weights: Floats) -> BetaMixture:
        """For each sigma, one Beta with the mean and SD of these Betas over its nodes."""
        shares = np.exp(self._logs - self.log_likelihood[:, None])
        centres = np.vecdot(shares, means)
        variances = means * (1 - means) / (masses + 1) + (means - centres[:, None]) ** 2
        return BetaMixture(centres, np.sqrt(np.vecdot(shares, variances)) + 1e-12, weights)


@dataclass(frozen=True, eq=False, repr=False)
class RateEffects:
    """The posterior of the model, with the parts that `RandomEffects` has."""

    mean: BetaMixture
    new_group: BetaMixture
    groups: list[BetaMixture]
    sigma: CdfTable


def fit_rates(
    ones: Floats, zeros: Floats, sigma_prior: SigmaPrior, log_prior: Callable[[Floats], Floats]
) -> RateEffects:
    """Fit ``ones_i ~ Binomial(n_i, p_i)``, where the p have a Beta with mean eta and SD sigma.

    ``log_prior`` is eta's log density.

    >>> same = np.full(4, 50.0), np.full(4, 450.0), SigmaPrior("uniform", 1e-6)
    >>> round(fit_rates(*same, np.zeros_like).mean.mean * 2002, 2)  # Beta(201, 1801)
    201.0
    """
    n, rate = ones + zeros, (ones.sum() + 0.5) / (ones.sum() + zeros.sum() + 1)
    pooling, weights, sigma = integrate_sigma(
        lambda sigmas: RatePooling(ones, zeros, sigmas, log_prior),
        sigma_prior,
        least_error=math.sqrt(rate * (1 - rate) / n.max()),
        most=_MOST_SIGMA,
    )
    return RateEffects(
        pooling.mean(weights), pooling.new_group(weights), pooling.groups(weights), sigma
    )


def _log_rising(x: Floats, count: float) -> Floats:
    """log(Gamma(x + count) / Gamma(x) / x**count), which keeps its digits however large x is."""
    from scipy.special import gammaln

    stirling = (x + count - 0.5) * np.log1p(count / x) - count - count / (12 * x * (x + count))
    return np.where(x > 1e3, stirling, gammaln(x + count) - gammaln(x) - count * np.log(x))
