"""The total of future units: doubt about their distribution, and their own variation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from finetti.stats.arrays import Floats, expit
from finetti.stats.atoms import Atoms
from finetti.stats.bands import urn_law
from finetti.stats.contrast import Contrast, Difference
from finetti.stats.distribution import Affine, Distribution, Normal, Table

# With this many future units for each one seen, the total has the shape of the mean's posterior.
_MANY_TIMES = 200
_LONGEST_CONVOLUTION = 2048


def urn_counts(
    atoms: Atoms, units: int, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draws of the atoms' chances, and of how many of ``units`` future units fall on each."""
    masses = atoms.components
    gammas = rng.standard_gamma(masses[np.arange(draws) % len(masses)])
    chances = gammas / gammas.sum(axis=1, keepdims=True)
    return chances, rng.multinomial(units, chances).astype(float)


def urn_total(mean: Distribution, units: int, atoms: Atoms) -> Table:
    """The law of the total of ``units`` draws from a Pólya urn, at a cost that ignores ``units``.

    ``mean`` is the posterior of the mean. It need not be the atoms' own: if it is an adjusted or
    a borrowed one, the urn is given the mass that makes its own mean as sharp, and moved onto it.
    """
    mass = float(atoms.components[0].sum())
    shares, means = atoms.components.mean(axis=0) / mass, atoms.components @ atoms.values / mass
    own = float(means.mean())
    variance = float(shares @ (atoms.values - own) ** 2)
    within = max(variance - float(means.var()), 0.0) * mass / (mass + 1)
    centre, sd = _moments(mean)
    is_own = math.hypot(centre - own, sd - math.sqrt(variance - within)) <= 1e-3 * sd
    if units * sd**2 >= _MANY_TIMES * within:
        table = mean.table
        values = centre + (table.values - centre) * math.sqrt(1 + within / (units * sd**2 or 1))
        # Stretching must not take a count of conversions below zero.
        values = values.clip(atoms.values.min(), atoms.values.max()) if is_own else values
        return Table(units * values, table.chances)
    if is_own:
        return urn_law(atoms, units)
    mass = max(within / max(sd**2, 1e-18 * within), 1.0)
    law = urn_law(Atoms(atoms.values, mass * shares), units)
    spread = math.sqrt(units * variance * (mass + units) / (mass + 1))
    shape = Table((law.values - units * own) / spread, law.chances)
    total = gaussian_total(mean.table, units, math.sqrt(within))
    return _reshaped(total.table, shape, units * within)


def gaussian_total(mean: Distribution, units: float, sd: float) -> Distribution:
    """The law of the total of ``units`` that vary about ``mean`` as a Gaussian with this ``sd``."""
    spread = sd * math.sqrt(units)
    if isinstance(mean, Normal):
        return Normal(units * mean.location, math.hypot(units * mean.scale, spread))
    table, gaussian = mean.table, _gaussian()
    # The two parts' deviations, added in quadrature, put knots near the same chances.
    middle, scores = table.quantile(0.5), gaussian.values
    deviations = np.hypot(units * (table.quantile(gaussian.chances) - middle), spread * scores)
    knots = units * middle + np.copysign(deviations, scores)
    total = Difference(Affine(table, scale=units), Affine(gaussian, scale=spread))
    chances = np.maximum.accumulate(total.cdf(knots))
    chances[[0, -1]] = 0, 1
    return Table(knots, chances)


@cache
def _gaussian() -> Table:
    """The standard Gaussian in few knots, which is cheap to combine with another table."""
    chances = expit(2.5 * np.sinh(np.linspace(-2.4, 2.4, 151)))
    scores = Normal(0, 1).quantile(chances)
    chances[[0, -1]] = 0, 1
    return Table(scores / Table(scores, chances).sd, chances)


def _reshaped(total: Table, shape: Table, own_variance: float) -> Table:
    """A ``total`` of Gaussian units, with quantiles moved toward an urn's standardised ``shape``.

    The total already has the mean's skewness, times the cube of the mean's share of its SD.
    """
    weight = 1 - max(1 - own_variance / total.sd**2, 0.0) ** 1.5
    moved = total.values - weight * total.sd * _gaussian().quantile(total.chances)
    chances = np.concatenate([shape.chances, total.chances])
    values = np.concatenate([shape.values, shape.quantile(total.chances)]) * weight * total.sd
    return Table(np.sort(values + np.interp(chances, total.chances, moved)), np.sort(chances))


def _moments(mean: Distribution) -> tuple[float, float]:
    if mean.mean is None or mean.sd is None:
        return mean.table.mean, mean.table.sd
    return mean.mean, mean.sd


def gap(contrast: Contrast) -> Distribution:
    """The difference of two totals, in a form whose quantiles are quick to find despite jumps."""
    if not contrast.p_equal:
        return contrast.difference
    t, c = contrast.treatment.table, contrast.control.table
    if (new := _whole_chances(t)) is not None and (old := _whole_chances(c)) is not None:
        chances = np.convolve(new, old[::-1])
        return Table.discrete(t.values[0] - c.values[-1] + np.arange(chances.size), chances)
    half = contrast.p_equal / 2
    return _Tied(t, c, 1 - contrast.p_greater - half, 1 - contrast.p_greater + half)


def _whole_chances(table: Table) -> Floats | None:
    """The chance of each whole number from the least up, if a short run of them is all there is."""
    steps = table.values[1:] - table.values[0]
    if steps[-1] > _LONGEST_CONVOLUTION or not table.is_discrete or (table.values % 1).any():
        return None
    return np.bincount(steps.astype(int), table.weights).astype(float)


@dataclass(frozen=True, eq=False)
class _Tied(Difference):
    """A difference whose CDF jumps at zero from ``below`` to ``above``."""

    below: float
    above: float

    def _quantile(self, p: Floats) -> Floats:
        found, apart = np.zeros(p.size), (p <= self.below) | (p > self.above)
        control = self.control.table
        if not control.is_discrete:
            # Newton's method needs a density, which a jump lacks until it is given a slight slope.
            runs = np.diff(control.values)
            slope = 1e-6 * runs[runs > 0].min()
            control = Table(control.values + slope * control.chances, control.chances)
        if apart.any():
            found[apart] = Difference(self.treatment, control).quantile(p[apart])
        return found
