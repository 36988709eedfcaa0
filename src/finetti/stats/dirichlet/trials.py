"""Many simulated experiments, analysed at once from their counts on a fixed set of atoms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms, reduce_rows
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.dirichlet.prior import Prior, default_prior_masses
from finetti.stats.distributions.distribution import Normal

_STANDARD = Normal(0.0, 1.0)
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class SimulatedArm:
    """One arm in R runs: (R, A) ``counts`` of units with these numerators and denominators."""

    values: Floats
    sizes: Floats
    counts: Floats

    @classmethod
    def on(cls, atoms: Atoms, counts: Floats) -> SimulatedArm:
        sizes = np.ones_like(atoms.values) if atoms.denominators is None else atoms.denominators
        return cls(atoms.values, sizes, counts)

    @classmethod
    def sampled(
        cls, population: Atoms, n: int, runs: int, rng: np.random.Generator
    ) -> SimulatedArm:
        """``n`` units in each run, drawn with replacement."""
        # Rounded, so that noise in the masses' last digits cannot change what a seed draws.
        masses = population.masses.astype(np.float32).astype(float)
        return cls.on(population, rng.multinomial(n, masses / masses.sum(), runs).astype(float))

    @cached_property
    def n(self) -> float:
        return float(self.counts[0].sum())

    @cached_property
    def totals(self) -> Floats:
        """The (2, R) sums of numerators and of denominators."""
        return np.array([self.values, self.sizes]) @ self.counts.T

    @cached_property
    def gaussian(self) -> tuple[Floats, Floats]:
        """Each run's estimate and its sampling variance."""
        estimate = _ratio(*self.totals)
        squares = np.vecdot(self.counts, _residuals(self.values, self.sizes, estimate) ** 2)
        return estimate, _ratio(squares * self.n / (self.n - 1), self.totals[1] ** 2)

    def extremes(self, pooled: Floats) -> Floats:
        """Residuals, numerators and denominators, each (R, 2), of the lowest and highest units."""
        residuals, seen = _residuals(self.values, self.sizes, pooled), self.counts > 0
        low = np.where(seen, residuals, np.inf).argmin(axis=1)
        ends = np.stack([low, np.where(seen, residuals, -np.inf).argmax(axis=1)], axis=1)
        return np.array(
            [np.take_along_axis(residuals, ends, 1), self.values[ends], self.sizes[ends]]
        )


@dataclass(frozen=True, eq=False)
class _Posterior:
    """``mean`` plus the Dirichlet mean of (R, K) ``deviations`` with (R, components, K) masses."""

    mean: Floats
    deviations: Floats
    masses: Floats

    @cached_property
    def mass(self) -> float:
        return float(self.masses[0, 0].sum())

    @cached_property
    def variance(self) -> Floats:
        squares: Floats = np.vecdot(self.masses.mean(axis=1), self.deviations**2)
        return squares / (self.mass * (self.mass + 1))


@dataclass(frozen=True, eq=False)
class Trials:
    """Two arms in R runs, under a prior; or under the Gaussian method if ``prior`` is None."""

    treatment: SimulatedArm
    control: SimulatedArm
    prior: Prior | None

    def chance_above(self, factor: float = 1.0) -> Floats:
        """Each run's posterior chance that the treatment exceeds ``factor`` times the control.

        An arm's mean less t is sum(g * (values - t)) / sum(g). Replacing each sum(g) by its mean
        makes the difference one sum of Gamma variables, and so one contour integral. That adds
        a variance of order 1 / n of the whole, which a common factor on the masses takes back.
        """
        if self.prior is None:
            return self._gaussian_chance(factor)
        t, c = self._posteriors
        gap = t.mean - factor * c.mean
        share = (gap / (t.mass + c.mass))[:, None]
        values = np.hstack([share + t.deviations / t.mass, share - factor * c.deviations / c.mass])
        pairs = [
            np.hstack([a, b]) for a in t.masses.swapaxes(0, 1) for b in c.masses.swapaxes(0, 1)
        ]
        masses = np.stack(pairs, axis=1)
        variance = t.variance + factor**2 * c.variance
        excess = np.clip(_ratio(np.vecdot(masses.mean(axis=1), values**2), variance), 1, 100)
        chance = 0.5 + np.tanh(log_odds_positive(values, masses * excess[:, None, None]) / 2) / 2
        return np.where(self._varies, chance, 0.5)

    def lift_sd(self) -> Floats:
        """Each run's posterior SD of lift, by the delta method; infinite for a control of 0."""
        (t, t_variance), (c, c_variance) = self._moments
        spread = np.sqrt(t_variance + _ratio(t, c) ** 2 * c_variance)
        return np.where(c == 0, np.inf, _ratio(spread, np.abs(c)))

    @cached_property
    def _moments(self) -> list[tuple[Floats, Floats]]:
        if self.prior is None:
            return [self.treatment.gaussian, self.control.gaussian]
        return [(arm.mean, arm.variance) for arm in self._posteriors]

    def _gaussian_chance(self, factor: float) -> Floats:
        (t, t_variance), (c, c_variance) = self._moments
        slope = 1.0 if factor == 1 else _ratio(t, c)
        spread = np.sqrt(t_variance + slope**2 * c_variance)
        chance = _STANDARD.cdf((t - factor * c) / np.maximum(spread, 1e-150))
        return np.where(self._varies, chance, 0.5)

    @cached_property
    def _ends(self) -> Floats:
        """Residuals, numerators and denominators, each (R, 4), at the default prior's points."""
        pooled = _ratio(*(self.treatment.totals + self.control.totals))
        t, c = self.treatment.extremes(pooled), self.control.extremes(pooled)
        treatment_further = (t[0] - c[0]) * [-1, 1] > 0
        further, nearer = np.where(treatment_further, t, c), np.where(treatment_further, c, t)
        both_vary = _differ(t) & _differ(c)
        ends = np.stack([further, np.where(both_vary[:, None], nearer, further)], axis=3)
        return ends.reshape(3, -1, 4)

    @cached_property
    def _varies(self) -> NDArray[np.bool_]:
        return _differ(self._ends)

    @cached_property
    def _posteriors(self) -> list[_Posterior]:
        if self.prior == "default":
            masses = default_prior_masses(self.treatment.n, self.control.n)
            added = self._ends[1], self._ends[2], masses
        elif self.prior is None or self.prior == "none":
            added = np.empty((1, 0)), np.empty((1, 0)), np.empty((1, 0))
        else:
            atoms = self.prior.atoms().reduced()
            added = atoms.values[None], np.ones((1, atoms.values.size)), atoms.components
        return [_posterior(arm, *added) for arm in (self.treatment, self.control)]


def _posterior(arm: SimulatedArm, values: Floats, sizes: Floats, masses: Floats) -> _Posterior:
    """An arm's counts with a prior's atoms. A ratio becomes the mean of its influence values."""
    typical = masses.mean(axis=0)
    total_size = arm.totals[1] + sizes @ typical
    mean = _ratio(arm.totals[0] + values @ typical, total_size)
    nodes, weights = reduce_rows(_residuals(arm.values, arm.sizes, mean), arm.counts[:, None])
    residuals = np.hstack([nodes, _residuals(values, sizes, mean)])
    both = np.empty((len(mean), len(masses), residuals.shape[1]))
    both[..., : nodes.shape[1]], both[..., nodes.shape[1] :] = weights, masses
    mean_size = total_size / (arm.n + typical.sum())
    return _Posterior(mean, _ratio(residuals, mean_size[:, None]), both)


def _differ(units: Floats) -> NDArray[np.bool_]:
    """Whether each run's units have residuals that differ by more than rounding."""
    return np.asarray(np.ptp(units[0], axis=1) > _ROUNDING * np.abs(units[1]).max(axis=1))


def _residuals(values: Floats, sizes: Floats, ratios: Floats) -> Floats:
    return values - ratios[:, None] * sizes


def _ratio(above: Floats, below: Floats) -> Floats:
    """The quotient, or 0 where there is nothing to divide by."""
    return above / np.where(below == 0, np.inf, below)
