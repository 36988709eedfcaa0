"""Many simulated experiments, analysed at once from their counts on a fixed set of atoms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats, quotient
from finetti.stats.dirichlet.atoms import Atoms, reduce_rows
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.dirichlet.prior import DefaultPrior, Prior, differ
from finetti.stats.dirichlet.units import CountedUnits
from finetti.stats.distributions.distribution import STANDARD_NORMAL


def grown(shares: Floats, sizes: Sequence[float], runs: int, rng: np.random.Generator) -> Floats:
    """(looks, runs, atoms) counts of units drawn with replacement, which grow through ``sizes``."""
    # Rounded, so that noise in the shares' last digits cannot change what a seed draws.
    shares = shares.astype(np.float32).astype(float)
    added = np.diff(np.round(sizes).astype(np.int64), prepend=0)
    counts = [rng.multinomial(n, shares / shares.sum(), runs) for n in added]
    return np.asarray(np.cumsum(counts, axis=0, dtype=float))


class SimulatedArm(CountedUnits):
    """One arm in R runs."""

    @classmethod
    def on(cls, atoms: Atoms, counts: Floats) -> SimulatedArm:
        sizes = np.ones_like(atoms.values) if atoms.denominators is None else atoms.denominators
        return cls(atoms.values, sizes, counts)

    @classmethod
    def sampled(
        cls, population: Atoms, n: int, runs: int, rng: np.random.Generator
    ) -> SimulatedArm:
        """``n`` units in each run, drawn with replacement."""
        return cls.on(population, grown(population.masses, [n], runs, rng)[0])

    @cached_property
    def gaussian(self) -> tuple[Floats, Floats]:
        """Each run's estimate and its sampling variance."""
        squares = np.vecdot(self.counts, self.residuals(self.estimate) ** 2)
        return self.estimate, quotient(squares * self.n / (self.n - 1), self.totals[1] ** 2)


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
        excess = np.clip(quotient(np.vecdot(masses.mean(axis=1), values**2), variance), 1, 100)
        chance = 0.5 + np.tanh(log_odds_positive(values, masses * excess[:, None, None]) / 2) / 2
        return np.where(self._varies, chance, 0.5)

    def lift_sd(self) -> Floats:
        """Each run's posterior SD of lift, by the delta method; infinite for a control of 0."""
        (t, t_variance), (c, c_variance) = self._moments
        spread = np.sqrt(t_variance + quotient(t, c) ** 2 * c_variance)
        return np.where(c == 0, np.inf, quotient(spread, np.abs(c)))

    @cached_property
    def _moments(self) -> list[tuple[Floats, Floats]]:
        if self.prior is None:
            return [self.treatment.gaussian, self.control.gaussian]
        return [(arm.mean, arm.variance) for arm in self._posteriors]

    def _gaussian_chance(self, factor: float) -> Floats:
        (t, t_variance), (c, c_variance) = self._moments
        slope = 1.0 if factor == 1 else quotient(t, c)
        spread = np.sqrt(t_variance + slope**2 * c_variance)
        chance = STANDARD_NORMAL.cdf((t - factor * c) / np.maximum(spread, 1e-150))
        return np.where(self._varies, chance, 0.5)

    @cached_property
    def _pooled(self) -> Floats:
        return quotient(*(self.treatment.totals + self.control.totals))

    @cached_property
    def _varies(self) -> NDArray[np.bool_]:
        return differ(np.hstack([a.extremes(self._pooled) for a in (self.treatment, self.control)]))

    @cached_property
    def _posteriors(self) -> list[_Posterior]:
        arms = self.treatment, self.control
        if self.prior == "default":
            prior = DefaultPrior.of(arms, self._pooled)
            each = zip(arms, prior.values, prior.sizes, strict=True)
            return [_posterior(arm, values, sizes, prior.masses()) for arm, values, sizes in each]
        if self.prior is None or self.prior == "none":
            added = np.empty((1, 0)), np.empty((1, 0)), np.empty((1, 0))
        else:
            atoms = self.prior.atoms().reduced()
            added = atoms.values[None], np.ones((1, atoms.values.size)), atoms.components
        return [_posterior(arm, *added) for arm in arms]


def _posterior(arm: SimulatedArm, values: Floats, sizes: Floats, masses: Floats) -> _Posterior:
    """An arm's counts with a prior's atoms. A ratio becomes the mean of its influence values."""
    typical = masses.mean(axis=0)
    total_size = arm.totals[1] + sizes @ typical
    mean = quotient(arm.totals[0] + values @ typical, total_size)
    nodes, weights = reduce_rows(arm.residuals(mean), arm.counts[:, None])
    residuals = np.hstack([nodes, values - mean[:, None] * sizes])
    both = np.empty((len(mean), len(masses), residuals.shape[1]))
    both[..., : nodes.shape[1]], both[..., nodes.shape[1] :] = weights, masses
    mean_size = total_size / (arm.n + typical.sum())
    return _Posterior(mean, quotient(residuals, mean_size[:, None]), both)
