"""The Gaussian random-effects model, by quadrature over the spread between groups."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from finetti.errors import DataError, OptionError
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import CdfTable, Normal
from finetti.stats.distributions.normal_mixture import NormalMixture, NormalMixtures

SigmaFamily = Literal["uniform", "half-normal", "half-cauchy"]

_NODES = 48
_SEARCH_POINTS = 48
_TABLE_POINTS = 2001
_NEGLIGIBLE_LOG_DENSITY = 25.0


class _Pooled(Protocol):
    @property
    def sigmas(self) -> Floats: ...
    @property
    def log_likelihood(self) -> Floats: ...


P = TypeVar("P", bound=_Pooled)


@dataclass(frozen=True)
class SigmaPrior:
    """A prior on the SD between groups. A uniform prior's ``scale`` is its upper bound, A."""

    family: SigmaFamily
    scale: float

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise OptionError(f"The scale of the prior on sigma must be positive, not {self}.")

    def __str__(self) -> str:
        return f"{self.family}:{self.scale:.6g}"

    def log_density(self, sigma: Floats) -> Floats:
        """The log of the prior's density, for values up to any bound."""
        squared = (sigma / self.scale) ** 2
        if self.family == "half-normal":
            return math.log(math.sqrt(2 / math.pi) / self.scale) - squared / 2
        if self.family == "half-cauchy":
            return math.log(2 / math.pi / self.scale) - np.log1p(squared)
        return np.full_like(sigma, -math.log(self.scale))


@dataclass(frozen=True, eq=False, repr=False)
class Pooling:
    """Groups with (G,) ``estimates`` and ``errors``, pooled at each of (K,) ``sigmas``.

    Given sigma the means integrate out, so everything here is in closed form.
    """

    estimates: Floats
    errors: Floats
    sigmas: Floats
    mean_prior: Normal | None = None

    @cached_property
    def precisions(self) -> Floats:
        """(G, K): what each estimate says of the common mean."""
        return 1 / (self.errors[:, None] ** 2 + self.sigmas**2)

    @cached_property
    def variance(self) -> Floats:
        """(K,): the posterior variance of the common mean."""
        prior = self.mean_prior.scale**-2 if self.mean_prior else 0.0
        variance: Floats = 1 / (self.precisions.sum(axis=0) + prior)
        return variance

    @cached_property
    def centre(self) -> Floats:
        """(K,): the posterior mean of the common mean."""
        origin, prior = self.estimates[0], self.mean_prior
        pull = (prior.location - origin) / prior.scale**2 if prior else 0.0
        centre: Floats = origin + self.variance * (
            (self.estimates - origin) @ self.precisions + pull
        )
        return centre

    @cached_property
    def residuals(self) -> Floats:
        """(G, K): each estimate less the common mean."""
        return self.estimates[:, None] - self.centre

    @cached_property
    def kept(self) -> Floats:
        """(G, K): the share of its own residual that each group keeps."""
        return self.sigmas**2 * self.precisions

    @property
    def log_likelihood(self) -> Floats:
        """(K,): the log-likelihood of sigma, up to a constant."""
        terms = np.log(self.precisions) - self.precisions * self.residuals**2
        total: Floats = terms.sum(axis=0) + np.log(self.variance)
        if prior := self.mean_prior:
            total -= ((self.centre - prior.location) / prior.scale) ** 2
        return total / 2

    def mean(self, weights: Floats) -> NormalMixture:
        """The common mean, when the sigmas have these ``weights``."""
        return NormalMixture(self.centre, np.sqrt(self.variance), weights)

    def new_group(self, weights: Floats) -> NormalMixture:
        """The true mean of a group not yet seen."""
        return NormalMixture(self.centre, np.sqrt(self.variance + self.sigmas**2), weights)

    def groups(self, weights: Floats) -> NormalMixtures:
        """Each group's true mean."""
        variances = self.kept * self.errors[:, None] ** 2 + (1 - self.kept) ** 2 * self.variance
        return NormalMixtures(self.centre + self.kept * self.residuals, np.sqrt(variances), weights)


@dataclass(frozen=True, eq=False, repr=False)
class RandomEffects:
    """The posterior of the random-effects model. `fit_random_effects` makes one.

    Attributes
    ----------
    pooling, weights
        The quadrature's nodes in sigma, and their posterior weights.
    sigma
        The SD between the groups' true means.
    """

    pooling: Pooling
    weights: Floats
    sigma: CdfTable

    @cached_property
    def mean(self) -> NormalMixture:
        """The common mean, which Draper calls the reservoir's."""
        return self.pooling.mean(self.weights)

    @cached_property
    def new_group(self) -> NormalMixture:
        """The true mean of a group not yet seen."""
        return self.pooling.new_group(self.weights)

    @cached_property
    def groups(self) -> NormalMixtures:
        """Each group's shrunk mean. Index it, or ask for all ``quantiles`` at once."""
        return self.pooling.groups(self.weights)


def fit_random_effects(
    estimates: ArrayLike,
    errors: ArrayLike,
    sigma_prior: SigmaPrior,
    *,
    mean_prior: Normal | None = None,
) -> RandomEffects:
    """Fit ``estimate_i ~ N(mu_i, error_i^2)`` with ``mu_i ~ N(eta, sigma^2)``.

    This is Draper's model. The prior on eta is flat unless ``mean_prior`` is given.
    Given sigma every posterior is Gaussian, which leaves one integral for Gauss-Legendre.

    Examples
    --------
    >>> fit = fit_random_effects([9.203, 9.204], [0.04226, 0.04006], SigmaPrior("uniform", 0.05))
    >>> round(fit.mean.sd, 4), round(fit.sigma.mean, 3)
    (0.0348, 0.023)
    """
    y, se = np.asarray(estimates, dtype=float), np.asarray(errors, dtype=float)
    if not (y.size and np.isfinite(y).all() and np.isfinite(se).all() and (se > 0).all()):
        raise DataError("Every group needs a finite estimate and a positive standard error.")
    pooling, weights, sigma = integrate_sigma(
        lambda sigmas: Pooling(y, se, sigmas, mean_prior),
        sigma_prior,
        least_error=float(se.min()),
        most=1e9 * max(sigma_prior.scale, float(np.ptp(y))),
    )
    return RandomEffects(pooling, weights, sigma)


def integrate_sigma(
    pooled: Callable[[Floats], P], prior: SigmaPrior, *, least_error: float, most: float
) -> tuple[P, Floats, CdfTable]:
    """The groups ``pooled`` at nodes in sigma, the nodes' weights, and sigma's posterior."""
    # sigma = unit * sinh(u) is linear where the likelihood is flat, and logarithmic beyond.
    unit = min(least_error, prior.scale)

    def log_density(at: P) -> Floats:
        jacobian = np.hypot(unit, at.sigmas)
        return at.log_likelihood + prior.log_density(at.sigmas) + np.log(jacobian)

    bound = min(prior.scale, most) if prior.family == "uniform" else most
    low, high = bulk(
        lambda u: log_density(pooled(unit * np.sinh(u))), 0.0, math.asinh(bound / unit)
    )
    nodes, node_weights, running_integral = _gauss_legendre()
    pooling = pooled(unit * np.sinh(low + (high - low) * nodes))
    logs = log_density(pooling)
    heights = np.exp(logs - logs.max())
    area = float(heights @ node_weights)
    chances = np.maximum.accumulate(np.clip(running_integral @ heights / area, 0, 1))
    chances[[0, -1]] = 0, 1
    sigma = CdfTable(unit * np.sinh(np.linspace(low, high, _TABLE_POINTS)), chances)
    return pooling, heights * node_weights / area, sigma


def bulk(log_density: Callable[[Floats], Floats], low: float, high: float) -> tuple[float, float]:
    """The part of [low, high] outside which a smooth density is negligible."""
    while True:
        points = np.linspace(low, high, _SEARCH_POINTS)
        logs = log_density(points)
        kept = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE_LOG_DENSITY)
        first, last = max(kept[0] - 1, 0), min(kept[-1] + 1, _SEARCH_POINTS - 1)
        low, high = float(points[first]), float(points[last])
        if last - first > _SEARCH_POINTS // 4 or high - low < 1e-9:
            return low, high


@cache
def _gauss_legendre() -> tuple[Floats, Floats, Floats]:
    """Nodes and weights on [0, 1], and the map from heights there to a running integral."""
    from numpy.polynomial import legendre

    nodes, weights = legendre.leggauss(_NODES)
    series = (legendre.legvander(nodes, _NODES - 1) * (np.arange(_NODES) + 0.5)).T * weights
    grid = legendre.legvander(np.linspace(-1, 1, _TABLE_POINTS), _NODES)
    return (nodes + 1) / 2, weights / 2, grid @ legendre.legint(series, lbnd=-1) / 2
