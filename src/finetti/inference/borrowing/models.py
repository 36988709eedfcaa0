"""The models of how control groups resemble each other.

All share one guard. The own control is exchangeable with the others only with some chance, and
otherwise keeps the posterior that its own data give.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from finetti.inference.borrowing.controls import Controls
from finetti.spec.borrowing import PoolSpec
from finetti.stats.arrays import Floats, expit
from finetti.stats.distributions.beta_mixture import BetaMixture
from finetti.stats.distributions.distribution import CdfTable, Distribution, Normal
from finetti.stats.distributions.mixture import Mixture
from finetti.stats.distributions.normal_mixture import NormalMixture
from finetti.stats.hierarchy.beta_binomial import RateEffects, fit_rates
from finetti.stats.hierarchy.convergence import r_hat_and_effective_size
from finetti.stats.hierarchy.hdp import CHAINS, HdpPosterior, sample_hdp
from finetti.stats.hierarchy.mixture import typical_error
from finetti.stats.hierarchy.random_effects import (
    Pooling,
    RandomEffects,
    SigmaFamily,
    SigmaPrior,
    fit_random_effects,
)
from finetti.stats.hierarchy.robust import Robust, mix, robust_update, safe_chance

_Fit = RandomEffects | RateEffects

_MOST_R_HAT = 1.01
_FEWEST_EFFECTIVE_DRAWS = 400
_DRAWS_FOR_OTHER_GROUPS = 2_000
_SIGMA_NODES = 32
_KNOTS = np.concatenate([[0.0], expit(np.linspace(-9, 9, 401)), [1.0]])


@dataclass(frozen=True)
class Sampling:
    """How the sampler did: the worst figures over the concentration and the two control means."""

    chains: int
    draws: int
    classes: int
    acceptance: float
    r_hat: float
    effective_draws: float

    @property
    def trusted(self) -> bool:
        """Whether R-hat is at most 1.01, with at least 400 effective draws."""
        return self.r_hat <= _MOST_R_HAT and self.effective_draws >= _FEWEST_EFFECTIVE_DRAWS


@dataclass(frozen=True, eq=False)
class BorrowingModel(ABC):
    """A model's posterior, measured from the controls' origin. Parts are found when asked for."""

    default_family: ClassVar[SigmaFamily]

    controls: Controls
    pooling: PoolSpec
    sigma_prior: SigmaPrior

    @property
    @abstractmethod
    def predictive(self) -> Mixture:
        """What the other groups expect of the own control."""

    @property
    @abstractmethod
    def own(self) -> Distribution:
        """The own control's mean."""

    @property
    @abstractmethod
    def others(self) -> list[Distribution]:
        """The other groups' means."""

    @property
    @abstractmethod
    def reservoir(self) -> Distribution:
        """The mean of what all groups are drawn from."""

    @property
    @abstractmethod
    def new_group(self) -> Distribution:
        """The mean of a group not yet seen."""

    @property
    @abstractmethod
    def sigma(self) -> CdfTable:
        """The SD between the groups' true means."""

    @property
    def sampling(self) -> Sampling | None:
        """The sampler's diagnostics, if there is one."""
        return None

    @property
    def control(self) -> Distribution:
        """What the treatment is measured against."""
        return self.reservoir if self.pooling.against == "reservoir" else self.own

    @cached_property
    def prior_exchangeable(self) -> float:
        """The prior chance that the own control is like the others."""
        if self.pooling.takes_all_as_alike:
            return 1.0
        own, treatment = self.controls.own, self.controls.treatment
        # With no treatment, all that is uncertain is at stake.
        other_error = treatment.error if treatment else 0.0
        return self.pooling.exchangeable or safe_chance(
            own.error, other_error, self.predictive, skewness=own.skewness, units=own.sample.n
        )

    @property
    def p_exchangeable(self) -> float:
        """That chance given the data."""
        return 1.0 if self.prior_exchangeable == 1 else self._robust.p_exchangeable

    @cached_property
    def _robust(self) -> Robust:
        own = self.controls.own
        return robust_update(own.posterior, own.error, self.predictive, self.prior_exchangeable)


class GaussianModel(BorrowingModel):
    """Draper's model of means: ``estimate_i ~ N(mu_i, error_i²)``, ``mu_i ~ N(eta, sigma²)``."""

    default_family = "half-normal"

    def _fit(self, groups: slice) -> _Fit:
        controls, prior = self.controls, self.pooling.mean_prior
        return fit_random_effects(
            controls.estimates[groups],
            controls.errors[groups],
            self.sigma_prior,
            mean_prior=prior and Normal(prior.location - controls.evidence.origin, prior.scale),
        )

    @cached_property
    def _with_own(self) -> _Fit:
        return self._fit(slice(None))

    @cached_property
    def _without_own(self) -> _Fit:
        return self._fit(slice(1, None))

    def _averaged(self, part: Callable[[_Fit], Mixture]) -> Mixture:
        """A part of the posterior, over whether the own control belongs with the others."""
        found = part(self._with_own)
        chance = self.p_exchangeable
        return found if chance == 1 else found.blend(part(self._without_own), chance)

    @property
    def predictive(self) -> Mixture:
        return self._without_own.new_group

    @property
    def own(self) -> Distribution:
        return self._with_own.groups[0] if self.prior_exchangeable == 1 else self._robust.posterior

    @property
    def others(self) -> list[Distribution]:
        # Counted from the end, a group has the same place with the own control and without.
        places = range(1 - len(self.controls.groups), 0)
        return [self._averaged(partial(_group, place)) for place in places]

    @cached_property
    def reservoir(self) -> Distribution:
        return self._averaged(lambda fit: fit.mean)

    @property
    def new_group(self) -> Distribution:
        return self._averaged(lambda fit: fit.new_group)

    @property
    def sigma(self) -> CdfTable:
        if self.p_exchangeable == 1:
            return self._with_own.sigma
        return mix(self._with_own.sigma, self._without_own.sigma, self.p_exchangeable)


class RateModel(GaussianModel):
    """The same for zeros and ones, with Betas in place of Gaussians."""

    def _fit(self, groups: slice) -> _Fit:
        zeros, ones = self.controls.outcomes[groups].T
        return fit_rates(ones, zeros, self.sigma_prior, self._log_prior)

    @cached_property
    def own(self) -> Distribution:
        alike = self._with_own.groups[0]
        if self.p_exchangeable == 1:
            return alike
        return mix(alike.tabulated, self.controls.own.posterior.tabulated, self.p_exchangeable)

    @cached_property
    def _robust(self) -> Robust:
        """From the likelihood itself, since with no events the posterior is unbounded."""
        zeros, ones = self.controls.outcomes[0] + 1
        mean = np.array([ones / (ones + zeros)])
        likelihood = BetaMixture(mean, np.sqrt(mean * (1 - mean) / (ones + zeros + 1)), np.ones(1))
        error = self.controls.own.error
        return robust_update(likelihood, error, self.predictive, self.prior_exchangeable)

    def _log_prior(self, means: Floats) -> Floats:
        """A stated --prior is one on the reservoir, as it is in the hierarchical process."""
        if normal := self.pooling.mean_prior:
            return -(((means - normal.location) / normal.scale) ** 2) / 2
        ones = zeros = 0.5
        if self.controls.spec.prior != "default" and (atoms := self.controls.prior):
            masses, values = atoms.components.mean(axis=0), np.clip(atoms.values, 0, 1)
            ones, zeros = max(masses @ values, ones), max(masses @ (1 - values), zeros)
        logs: Floats = (ones - 1) * np.log(means) + (zeros - 1) * np.log1p(-means)
        return logs


class HdpModel(BorrowingModel):
    """Draper's model of distributions: ``F_i ~ DP(alpha, F_0)``, ``F_0 ~ DP(gamma, G)``."""

    # Classes tell far more of sigma than means do, so its prior can leave room for large values.
    default_family = "half-cauchy"

    def _rng(self, part: str) -> np.random.Generator:
        return self.controls.spec.rng_for("hdp", part)

    @cached_property
    def _draws(self) -> HdpPosterior:
        classes, draws = self.controls.classes, self.controls.spec.draws
        return sample_hdp(classes, self.sigma_prior, draws, rng=self._rng("chains"))

    @cached_property
    def _own_draws(self) -> Floats:
        return self._draws.group_means(slice(1), self._rng("own")).ravel()

    @cached_property
    def _base_draws(self) -> Floats:
        return self._draws.base_mean(self._rng("base"))

    @cached_property
    def predictive(self) -> NormalMixture:
        sigmas = self.sigma.quantile((np.arange(_SIGMA_NODES) + 0.5) / _SIGMA_NODES)
        others = Pooling(self.controls.estimates[1:], self.controls.errors[1:], sigmas)
        return others.new_group(np.full(_SIGMA_NODES, 1 / _SIGMA_NODES))

    @cached_property
    def own(self) -> Distribution:
        alone = self.controls.own.posterior.tabulated
        return mix(_smoothed(self._own_draws), alone, self.p_exchangeable)

    @property
    def others(self) -> list[Distribution]:
        thin = math.ceil(len(self._base_draws) / _DRAWS_FOR_OTHER_GROUPS)
        draws = self._draws.group_means(slice(1, None), self._rng("others"), thin=thin)
        return [_smoothed(row) for row in draws]

    @cached_property
    def reservoir(self) -> Distribution:
        return _smoothed(self._base_draws)

    @property
    def new_group(self) -> Distribution:
        return _smoothed(self._draws.new_group_mean(self._rng("new")))

    @cached_property
    def sigma(self) -> CdfTable:
        return _smoothed(self._draws.sigma)

    @cached_property
    def sampling(self) -> Sampling:
        draws = self._draws
        watched = draws.concentration, self._own_draws, self._base_draws
        found = [r_hat_and_effective_size(each.reshape(CHAINS, -1)) for each in watched]
        return Sampling(
            chains=CHAINS,
            draws=len(draws.concentration),
            classes=int(draws.classes.counts.any(axis=0).sum()),
            acceptance=draws.acceptance,
            r_hat=max(r_hat for r_hat, _ in found),
            effective_draws=min(size for _, size in found),
        )


def fit_model(controls: Controls, pooling: PoolSpec, *, has_own: bool = True) -> BorrowingModel:
    """The chosen model, with a prior on sigma as wide as the own control's error unless given.

    A forecast has no own control to guard it, so its prior must leave room for a large sigma.
    """
    model: type[GaussianModel | HdpModel] = RateModel if controls.are_rates else GaussianModel
    model = HdpModel if pooling.model == "hdp" else model
    default = SigmaPrior(model.default_family, controls.own.error)
    if not has_own:
        default = SigmaPrior("half-cauchy", typical_error(controls.errors))
    return model(controls, pooling, pooling.sigma_prior or default)


def _group(place: int, fit: _Fit) -> Mixture:
    return fit.groups[place]


def _smoothed(draws: Floats) -> CdfTable:
    """The draws' distribution as a continuous table of a fixed size."""
    values = np.interp(_KNOTS, np.linspace(0, 1, len(draws)), np.sort(draws))
    # A slight slope keeps the density finite where draws pile up at zero.
    return CdfTable(values + 1e-12 * np.ptp(values) * _KNOTS, _KNOTS)
