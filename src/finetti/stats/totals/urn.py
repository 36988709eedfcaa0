"""The law of a Pólya urn's total, simulated from a fixed stream at a cost that ignores its size.

The atoms farthest from the median are drawn exactly: common ones by their counts, and rare ones
unit by unit. If that would take too long for all, those left make a smooth sum, which the drawn
ones are many and large enough to hide.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats, Ints, run_starts
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.distributions.distribution import CdfTable

# So many draws put a CDF within 0.01 everywhere for 999 urns in 1,000, and typically 0.004.
DRAWS = 40_000
# Work is measured in atoms that are counted, and one costs as much as this many single units.
_WORK, _UNITS_PER_COUNT = 4, 8
# Only a light urn is asked for more single units than this, and its shares have settled by then.
_LONGEST_RUN = 64
# The chances at which a table keeps the draws: closer in the tails, out to the least and greatest.
_KEPT = (1 - np.cos(np.linspace(0, np.pi, 2001))) / 2
# Values this near, as a share of their size, differ only by rounding.
ROUNDING = 1e-12


def urn_law(atoms: Atoms, units: int, draws: int = DRAWS) -> CdfTable:
    """The law of the total of ``units``. The same call always gives the same table.

    >>> coin = Atoms(np.array([0.0, 1.0]), np.ones(2))  # every total of 9 flips is as likely
    >>> urn_law(coin, 9).cdf([0, 2.5, 8]).round(2).tolist()
    [0.1, 0.3, 0.9]
    """
    order = atoms.values.argsort()
    starts = np.flatnonzero(distinct(atoms.values[order]))
    values = atoms.values[order[starts]]
    components = np.add.reduceat(atoms.components[:, order], starts, axis=1)
    if units == 1:
        return CdfTable.discrete(values, components.sum(axis=0))
    rng, each = np.random.Generator(np.random.SFC64(0)), draws // len(components)
    totals = np.concatenate(
        [_totals(values[row > 0], row[row > 0], units, each, rng) for row in components]
    )
    # Refunds that cancel sales leave zero, not a rounding error.
    totals[np.abs(totals) < 1e-9 * np.abs(values[values != 0]).min(initial=np.inf)] = 0
    totals.sort()
    return _table(totals, _weights(totals, values, components.mean(axis=0), units))


def distinct(values: Floats) -> NDArray[np.bool_]:
    """Which of the sorted ``values`` exceed the one before by more than rounding."""
    return np.append(True, np.diff(values) > ROUNDING * np.abs(values[1:]))


def lattice_step(values: Floats) -> float:
    """The least gap between ``values`` if all gaps are multiples of it, as with counts; else 0."""
    values = np.sort(values)
    gaps = np.diff(values[distinct(values)])
    strides = gaps / gaps.min(initial=np.inf)
    return float(gaps.min()) if gaps.size and np.abs(strides - strides.round()).max() < 1e-6 else 0


def _totals(
    values: Floats, masses: Floats, units: int, draws: int, rng: np.random.Generator
) -> Floats:
    """Draws of the total, for sorted ``values``."""
    held = masses.cumsum()
    median = values[held.searchsorted(held[-1] / 2)]
    inward = np.argsort(-np.abs(values - median))[:-1]
    work = np.minimum(masses * (units / held[-1] / _UNITS_PER_COUNT), 1)
    exact = np.zeros(values.size, bool)
    exact[inward[work[inward].cumsum() <= _WORK]] = True
    common, rare = exact & (work == 1), exact & (work < 1)
    groups = [*masses[common], masses[rare].sum(), masses[~exact].sum()]
    counts = rng.multinomial(units, rng.dirichlet(groups, draws))
    totals: Floats = (counts[:, :-2] * values[common]).sum(axis=1)
    if rare.any():
        totals += _unit_by_unit(values[rare], masses[rare], counts[:, -2], rng)
    return totals + _smooth_sums(values[~exact], masses[~exact], counts[:, -1], rng)


def _unit_by_unit(values: Floats, masses: Floats, counts: Ints, rng: np.random.Generator) -> Floats:
    """A total for each of ``counts``: after k units, the next copies one with odds k : mass."""
    mass, draws = masses.sum(), counts.size
    runs = np.minimum(counts, _LONGEST_RUN).astype(np.int8)
    # With the longest runs first, those that reach each step are a leading slice.
    order = np.argsort(-runs, kind="stable")
    going = draws - np.bincount(runs).cumsum()[:-1]
    starts = np.append(0, going.cumsum())
    # New values are read from one shuffled deck, cut at another place for each step.
    places = (np.arange(draws) + rng.random()) * (mass / draws)
    deck = np.tile(rng.permutation(values[masses.cumsum()[:-1].searchsorted(places)]), 2)
    cuts = rng.choice(draws, going.size, replace=False)
    drawn, sums = np.empty(starts[-1]), np.zeros(draws)
    for step, size in enumerate(going):
        new = drawn[starts[step] : starts[step + 1]]
        new[:] = deck[cuts[step] :][:size]
        earlier = rng.random(size) * (mass + step)
        copies = np.flatnonzero(earlier < step)
        new[copies] = drawn[starts[earlier[copies].astype(int)] + copies]
        sums[:size] += new
    sums[order] = sums.copy()
    return sums * np.maximum(counts / _LONGEST_RUN, 1)


def _smooth_sums(values: Floats, masses: Floats, counts: Ints, rng: np.random.Generator) -> Floats:
    """A total for each of ``counts``, from the Gamma law with its first three moments."""
    if values.size == 1:
        return np.asarray(counts * values[0])
    mass, n, span = masses.sum(), np.maximum(counts, 1.0), values[-1] - values[0]
    shares, places = masses / mass, (values - values[0]) / span
    mean = shares @ places
    m2, m3 = (shares @ (places - mean) ** power for power in (2, 3))
    variance = n * m2 * (mass + n) / (mass + 1)
    scale = np.copysign(max(abs(m3) / m2, 1e-4), m3) / 2 * (mass + 2 * n) / (mass + 2)
    shape = variance / scale**2
    sums = span * (n * mean + scale * (rng.standard_gamma(shape) - shape)).clip(0, counts)
    if step := lattice_step(values):
        sums = np.rint(sums / step) * step
    return np.asarray(counts * values[0] + sums)


def _weights(totals: Floats, values: Floats, masses: Floats, units: int) -> Floats:
    """Weights near 1 that move the draws to their exact mean, and so cancel much of their noise."""
    mass = masses.sum()
    mean = masses @ values / mass
    variance = masses @ (values - mean) ** 2 / mass * units * (mass + units) / (mass + 1)
    found = totals.mean()
    slope = (units * mean - found) / max(variance, totals.var(), 1e-300)
    return np.asarray(1 + slope * (totals - found)).clip(0.5, 2)


def _table(totals: Floats, weights: Floats) -> CdfTable:
    """The sorted ``totals``, each moved to the nearest in rank of the 2,000 that are kept."""
    starts = np.flatnonzero(distinct(totals))
    held = np.append(0, np.add.reduceat(weights, starts).cumsum())
    kept = held[1:].searchsorted(_KEPT * held[-1])
    kept = kept[run_starts(kept)]
    cuts = (held[kept[:-1] + 1] + held[kept[1:]]) / 2
    return CdfTable.discrete(totals[starts[kept]], np.diff(cuts, prepend=0, append=held[-1]))
