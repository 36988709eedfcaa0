"""The total of future units: doubt about their distribution, and their own variation."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from finetti.stats.arrays import Floats, expit
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.distributions.contrast import Contrast, GaussianContrast
from finetti.stats.distributions.distribution import (
    STANDARD_NORMAL,
    Affine,
    CdfTable,
    Distribution,
    Normal,
)
from finetti.stats.distributions.relative import Difference
from finetti.stats.totals.urn import DRAWS, ROUNDING, distinct, lattice_step, urn_law

# With this many future units for each one seen, the total has the shape of the mean's posterior.
_MANY_TIMES = 200
# While the mean gives less than this share of a total's variance, its shape hardly shows.
_SLIGHT_DOUBT = 0.05
# A total of units that are all alike stays a jump while it has this chance.
_COMMON_JUMP = 1e-3
# An urn that stands for another mean has at least this mass, or its units would be all alike.
_LEAST_MASS = 3.0
_MOST_STEPS = 4096


def urn_counts(
    atoms: Atoms, units: int, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draws of the atoms' chances, and of how many of ``units`` future units fall on each."""
    masses = atoms.components
    gammas = rng.standard_gamma(masses[np.arange(draws) % len(masses)])
    chances = gammas / gammas.sum(axis=1, keepdims=True)
    return chances, rng.multinomial(units, chances).astype(float)


def urn_total(mean: Distribution, units: int, atoms: Atoms) -> CdfTable:
    """The law of the total of ``units`` draws from a Pólya urn, at a cost that ignores ``units``.

    ``mean`` is the posterior of the mean. It need not be the atoms' own: if it is an adjusted or
    a borrowed one, the urn is given the masses that make its own mean the same and as sharp.
    """
    mass = float(atoms.components[0].sum())
    shares, means = atoms.components.mean(axis=0) / mass, atoms.components @ atoms.values / mass
    own = float(means.mean())
    variance = float(shares @ (atoms.values - own) ** 2)
    within = max(variance - float(means.var()), 0.0) * mass / (mass + 1)
    centre, sd = _moments(mean)
    is_own = math.hypot(centre - own, sd - math.sqrt(variance - within)) <= 1e-3 * sd
    if is_own and (units * sd**2 < _MANY_TIMES * within or _often_alike(atoms, units)):
        return urn_law(atoms, units)
    matched = None if is_own else _matched(atoms.values, shares, centre, sd)
    if matched and (units * sd**2 < _SLIGHT_DOUBT * within or _often_alike(matched, units)):
        return urn_law(matched, units)
    if units * sd**2 >= _MANY_TIMES * within:
        table = mean.tabulated
        values = centre + (table.values - centre) * math.sqrt(1 + within / (units * sd**2 or 1))
        return CdfTable(units * values, table.chances)
    mass = max(within / max(sd**2, 1e-18 * within), _LEAST_MASS)
    total = gaussian_total(mean.tabulated, units, math.sqrt(within)).tabulated
    step = lattice_step(atoms.values)
    total = _reshaped(total, Atoms(atoms.values - own, mass * shares), units, within, step)
    return _in_steps(total, units * float(atoms.values[0]), step)


def _often_alike(atoms: Atoms, units: int) -> bool:
    """Whether all the units may well be the commonest value, as when events are rare."""
    masses = atoms.components[0]
    others, times = masses @ (atoms.values != atoms.values[masses.argmax()]), units / masses.sum()
    return bool(others > 0 and (1 + times) ** -others > _COMMON_JUMP)


def _matched(values: Floats, shares: Floats, centre: float, sd: float) -> Atoms | None:
    """An urn of the same values whose mean has this ``centre`` and ``sd``, if there is one.

    Mass moves between the values above the mean and those below, so that zeros stay zeros.
    """
    own = shares @ values
    above = (values > own) - shares @ (values > own)
    if not (lever := shares @ (above * (values - own))) > 0:
        return None
    shares = shares * (1 + above * (centre - own) / lever)
    variance = float(shares @ (values - centre) ** 2)
    if shares.min() < 0 or variance <= (1 + _LEAST_MASS) * sd**2:
        return None
    return Atoms(values, shares * (variance / max(sd**2, 1e-15 * variance) - 1))


def gaussian_total(mean: Distribution, units: float, sd: float) -> Distribution:
    """The law of the total of ``units`` that vary about ``mean`` as a Gaussian with this ``sd``."""
    spread = sd * math.sqrt(units)
    if isinstance(mean, Normal):
        return Normal(units * mean.location, math.hypot(units * mean.scale, spread))
    table, gaussian = mean.tabulated, _gaussian()
    # The two parts' deviations, added in quadrature, put knots near the same chances.
    middle, scores = table.quantile(0.5), gaussian.values
    deviations = np.hypot(units * (table.quantile(gaussian.chances) - middle), spread * scores)
    knots = units * middle + np.copysign(deviations, scores)
    total = Difference(Affine(table, scale=units), Affine(gaussian, scale=spread))
    chances = np.maximum.accumulate(total.cdf(knots))
    chances[[0, -1]] = 0, 1
    return CdfTable(knots, chances)


@cache
def _gaussian() -> CdfTable:
    """The standard Gaussian in few knots, which is cheap to combine with another table."""
    chances = expit(2.5 * np.sinh(np.linspace(-2.4, 2.4, 151)))
    scores = STANDARD_NORMAL.quantile(chances)
    chances[[0, -1]] = 0, 1
    return CdfTable(scores / CdfTable(scores, chances).sd, chances)


def _reshaped(total: CdfTable, urn: Atoms, units: int, within: float, step: float) -> CdfTable:
    """A ``total`` of Gaussian units, with quantiles moved toward those of a centred ``urn``.

    The total already has the mean's skewness, times the cube of the mean's share of its SD.
    """
    weight = 1 - max(1 - units * within / total.sd**2, 0.0) ** 1.5
    # The less the urn's shape counts, the fewer draws it needs.
    law, mass = urn_law(urn, units, round(DRAWS * max(weight**2, 0.1))), urn.masses.sum()
    spread = math.sqrt(units * (urn.masses @ urn.values**2) * (1 + units / mass) / (mass + 1))
    # Each jump is spread over its step, since the total's own steps will lie elsewhere.
    shape = CdfTable(
        np.sort(law.values + np.resize([-step, step], law.values.size) / 2) / spread, law.chances
    )
    moved = total.values - weight * total.sd * _gaussian().quantile(total.chances)
    chances = np.concatenate([shape.chances, total.chances])
    values = np.concatenate([shape.values, shape.quantile(total.chances)]) * weight * total.sd
    return CdfTable(np.sort(values + np.interp(chances, total.chances, moved)), np.sort(chances))


def _in_steps(total: CdfTable, origin: float, step: float) -> CdfTable:
    """The ``total``, rounded to whole steps from ``origin`` if they are coarse enough to show."""
    if not total.values[-1] - total.values[0] < _MOST_STEPS * step:
        return total
    first, last = np.rint((total.values[[0, -1]] - origin) / step)
    values = origin + step * np.arange(first, last + 1)
    return CdfTable.discrete(values, np.diff(total.cdf(values + step / 2), prepend=0))


def _moments(mean: Distribution) -> tuple[float, float]:
    if mean.mean is None or mean.sd is None:
        return mean.tabulated.mean, mean.tabulated.sd
    return mean.mean, mean.sd


def contrast_of(treatment: Distribution, control: Distribution) -> Contrast:
    """Two totals side by side, with jumps that differ only by rounding made to tie."""
    if isinstance(treatment, Normal) and isinstance(control, Normal):
        return GaussianContrast(treatment, control)
    t, c = treatment.tabulated, control.tabulated
    if t.jumps.size and c.jumps.size:
        knots = np.sort(np.concatenate([t.values, c.values]))
        knots = knots[distinct(knots)]
        t, c = (
            CdfTable(knots[knots.searchsorted(x.values, "right") - 1], x.chances) for x in (t, c)
        )
    return Contrast(t, c)


class Rounded(Affine):
    """A shifted total that forgives rounding, so that three sales at 4.99 come to just 14.97."""

    def _slack(self, x: Floats) -> Floats:
        size = np.minimum(np.abs(x - self.shift), 1e300)
        return ROUNDING * size + 4e-16 * abs(self.shift)

    def _cdf(self, x: Floats) -> Floats:
        return super()._cdf(x + self._slack(x))

    def _quantile(self, p: Floats) -> Floats:
        found = super()._quantile(p)
        short = np.array([float(f"{x:.12g}") for x in found.tolist()])
        return np.where(np.abs(short - found) <= self._slack(found) / 20, short, found)
