"""The total of future units: doubt about their distribution, and their own variation."""

from __future__ import annotations

import math

import numpy as np

from finetti.stats.arrays import Floats, Ints, expit
from finetti.stats.atoms import Atoms
from finetti.stats.distribution import Distribution, Normal, Table

_NUMBERS_AT_ONCE = 2**20
# Once this many units are expected off the heaviest node, a total no longer shows single values.
_SMOOTH = 100
_FEWEST_DRAWS = 500
_FEW_ATOMS = 20
_FOLLOWED = 12
_DRAWS_AT_ONCE = 2**13
_KNOTS = expit(np.linspace(-12, 12, 401))


def urn_counts(
    atoms: Atoms, units: int, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draws of the atoms' chances, and of how many of ``units`` future units fall on each."""
    masses = atoms.components
    gammas = rng.standard_gamma(masses[np.arange(draws) % len(masses)])
    chances = gammas / gammas.sum(axis=1, keepdims=True)
    return chances, rng.multinomial(units, chances).astype(float)


def urn_total(
    mean: Distribution, units: int, atoms: Atoms, *, draws: int, rng: np.random.Generator
) -> Table:
    """The law of the total of ``units`` draws from a Pólya urn, at a cost that ignores ``units``.

    The atoms' chances are Dirichlet(masses), and the counts on them are multinomial.

    Parameters
    ----------
    mean
        The posterior of the mean. Each draw keeps its units' deviation from its own mean, and
        takes the mean from this at the same rank. So the mean may be an adjusted or a borrowed
        one, and adds no simulation noise.

    Examples
    --------
    >>> coin = Atoms(np.array([0.0, 1.0]), np.ones(2))  # every total of 9 flips is as likely
    >>> uniform = Table(coin.values, coin.values)
    >>> urn_total(uniform, 9, coin, draws=9999, rng=np.random.default_rng(0)).quantile(0.25)
    2.0
    """
    reduced = atoms.reduced()
    masses = reduced.components[0]
    smooth = units * (1 - masses.max() / masses.sum()) >= _SMOOTH
    if not smooth and _is_mean_of(mean, atoms):
        totals = _totals(atoms, units, draws, rng)
        table = Table.discrete(totals)
        return table if len(table.values) <= 2 * len(_KNOTS) else _polyline(totals)
    # Only the units' own share of the variance is simulated, so fewer draws give the same accuracy.
    needed = min(max(round(draws * masses.sum() / (masses.sum() + units)), _FEWEST_DRAWS), draws)
    means, totals = _means_and_totals(reduced if smooth else atoms, units, needed, rng)
    deviations = (totals - units * means)[means.argsort()]
    deviations = (deviations - deviations.mean())[np.arange(draws) * needed // draws]
    return _polyline(units * _strata(mean, draws) + deviations)


def gaussian_total(
    mean: Distribution, units: float, sd: float, *, draws: int, rng: np.random.Generator
) -> Distribution:
    """The law of the total of ``units`` that vary about ``mean`` as a Gaussian with this ``sd``."""
    spread = sd * math.sqrt(units)
    if isinstance(mean, Normal):
        return Normal(units * mean.location, math.hypot(units * mean.scale, spread))
    return _polyline(units * _strata(mean, draws) + rng.normal(0, spread, draws))


def _means_and_totals(
    atoms: Atoms, units: int, draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    step = max(_NUMBERS_AT_ONCE // atoms.values.size, 2)
    parts = [
        [each @ atoms.values for each in urn_counts(atoms, units, min(step, draws - start), rng)]
        for start in range(0, draws, step)
    ]
    means, totals = np.concatenate(parts, axis=1)
    return means, totals


def _totals(atoms: Atoms, units: int, draws: int, rng: np.random.Generator) -> Floats:
    """Draws of the total, where single large values show in it.

    The dozen most extreme units are followed one by one, and the rest fall on a Gauss rule.
    """
    values, place = np.unique(atoms.values, return_inverse=True)
    if values.size <= _FEW_ATOMS:
        return _means_and_totals(atoms, units, draws, rng)[1]
    found, each = [], math.ceil(draws / len(atoms.components))
    for masses in (np.bincount(place, row).astype(float) for row in atoms.components):
        middle = values[np.searchsorted(masses.cumsum(), masses.sum() / 2)]
        inward = np.argsort(-np.abs(values - middle))
        expected = units * masses[inward[:-1]].cumsum() / masses.sum()
        tail, rest = np.split(inward, [np.searchsorted(expected, _FOLLOWED)])
        bulk = Atoms(values[rest], masses[rest]).reduced()
        urn = bulk + Atoms(np.zeros(1), masses[tail].sum(keepdims=True))
        for start in range(0, each, _DRAWS_AT_ONCE):
            counts = urn_counts(urn, units, min(_DRAWS_AT_ONCE, each - start), rng)[1]
            picked = _picked(values[tail], masses[tail], counts[:, -1].astype(int), rng)
            found.append(counts @ urn.values + picked)
    return np.concatenate(found)


def _picked(values: Floats, masses: Floats, counts: Ints, rng: np.random.Generator) -> Floats:
    """For each of ``counts``, the total of that many picks from a fresh Pólya urn."""
    if not counts.any():
        return np.zeros(counts.size)
    run = np.repeat(np.arange(counts.size), counts)
    earlier = np.arange(run.size) - (counts.cumsum() - counts)[run]
    picks = np.repeat(values, rng.multinomial(run.size, masses / masses.sum()))
    rng.shuffle(picks)
    # A pick is new with chance mass / (mass + earlier), and otherwise copies an earlier one.
    back = rng.random(run.size) * (masses.sum() + earlier)
    copies = np.flatnonzero(back < earlier)
    sources = copies - 1 - back[copies].astype(int)
    while (picks[copies] != picks[sources]).any():
        picks[copies] = picks[sources]
    return np.bincount(run, picks, counts.size).astype(float)


def _is_mean_of(mean: Distribution, atoms: Atoms) -> bool:
    """Whether the urn's own totals will do, which keeps whole numbers whole."""
    masses = atoms.components.mean(axis=0)
    own = masses @ atoms.values / masses.sum()
    return abs(mean.table.mean - own) <= 1e-3 * mean.table.sd and not isinstance(mean, Normal)


def _strata(distribution: Distribution, draws: int) -> Floats:
    return distribution.table.quantile((np.arange(draws) + 0.5) / draws)


def _polyline(draws: Floats) -> Table:
    """The draws' CDF through a few hundred of them, which is cheap to combine with another."""
    ranks = np.unique(np.rint(_KNOTS * (len(draws) - 1)).astype(int))
    chances = (ranks + 0.5) / len(draws)
    chances[[0, -1]] = 0, 1
    return Table(np.sort(draws)[ranks], chances)
