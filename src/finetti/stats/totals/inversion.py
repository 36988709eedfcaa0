"""The law of a Pólya urn's total, from its characteristic function by FFT.

One grid cannot hold a whale and also resolve the other units. So totals are sorted into bands by
their most extreme unit, each with a grid of its own, down to the jump where all units are alike.
An FFT blurs jumps, so those of the likeliest totals are taken out before it, and put back after.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.distributions.distribution import CdfTable
from finetti.stats.totals.jumps import FAINT, likeliest_totals
from finetti.stats.totals.urn import Mask, Urn, wave_sums

_BAND_RATIO = 16
_COMMON = 0.01
_RARE = 1e-4
_UNLISTED = 1e-6
# An urn of less mass is better listed than transformed, even on a lattice.
_LIGHT = 4
# Counts of frequencies, each with the mean size of its upper half at which the next is tried.
_FREQUENCIES = ((64, 1e-3), (256, 0.04), (2048, math.inf))
_FEWEST_CELLS = 256
_POLYLINE_ERROR = 1e-4
_LONGEST_LATTICE = 1024
_MOST_STRIDES = 64
_FEWEST_STEPS = 4
# Within this many steps of their centre, a sketch's bins keep whole numbers apart.
_SHARP_STEPS = 6
# Values this near, as a share of their size, differ only by rounding.
ROUNDING = 1e-12


def urn_law(atoms: Atoms, units: int) -> CdfTable:
    """The law of the total of ``units`` draws. A mixture's components must be equally heavy.

    >>> coin = Atoms(np.array([0.0, 1.0]), np.ones(2))  # every total of 9 flips is as likely
    >>> urn_law(coin, 9).cdf([0, 2.5, 8]).round(4).tolist()
    [0.1, 0.3, 0.9]
    """
    bands = list(_bands(_urn(atoms, units)))
    if len(bands) == 1:
        return bands[0][1]
    knots = np.sort(np.concatenate([table.values for _, table in bands]))
    # A repeated knot is a jump, so all but its last copy take the chance below it.
    early = np.flatnonzero(knots[:-1] == knots[1:])
    chances = np.zeros(knots.size)
    for weight, table in bands:
        own = np.interp(knots, table.values, table.chances)
        own[early] = table.below(knots[early])
        chances += max(weight, 0.0) * own
    return CdfTable(knots, np.maximum.accumulate(chances) / chances.max())


def _urn(atoms: Atoms, units: int) -> Urn:
    """The atoms that have mass, in order, with those that differ only by rounding joined."""
    order = atoms.values.argsort()
    order = order[atoms.components.sum(axis=0)[order] > 0]
    values = atoms.values[order]
    starts = distinct(values).nonzero()[0]
    masses = np.add.reduceat(atoms.components[:, order], starts, axis=1)
    return Urn(values[starts], masses, float(masses[0].sum()), units)


def distinct(values: Floats) -> Mask:
    """Which of the sorted ``values`` exceed the one before by more than rounding."""
    apart = np.ones(values.size, bool)
    apart[1:] = values[1:] - values[:-1] > ROUNDING * np.abs(values[1:])
    return apart


def _bands(urn: Urn) -> Iterator[tuple[float, CdfTable]]:
    """The chance and the law of the totals in each band, from the outermost in."""
    centre, left, jumps = _centre(urn.values, urn.masses[0]), 1.0, None
    low, high = urn.bounds() if urn.units > 1 else urn.values[[0, -1]]
    while low < high:
        lattice = _lattice(urn, centre, high - low)
        if jumps is None and (not lattice or urn.mass < _LIGHT):
            jumps = likeliest_totals(urn, centre)
            if jumps.chances.sum() > 1 - _UNLISTED:
                yield 1.0, CdfTable.discrete(jumps.totals, jumps.chances)
                return
        if lattice:
            yield _lattice_band(*lattice)
            return
        assert jumps is not None
        distances = np.abs(urn.values - centre)
        inner = _inner(urn, distances)
        here = (jumps.reaches > distances[inner].max(initial=-1)) & (jumps.chances > FAINT / 10)
        here &= jumps.reaches <= distances.max()
        totals, chances = jumps.totals[here], jumps.chances[here]
        if totals.size:
            yield float(chances.sum()), CdfTable.discrete(totals, chances)
        weight, table, left = _band(urn, inner, low, high, totals, chances)
        yield weight, table
        if not inner.any():
            return
        urn = urn.only(inner)
        low, high = urn.bounds()
    yield left, CdfTable(np.full(2, low), np.array([0.0, 1.0]))


def _centre(values: Floats, masses: Floats) -> float:
    """The point that the bands close in on: zero, unless the units lie far from it."""
    held = masses.cumsum()
    low, middle, high = values[held.searchsorted(held[-1] * np.array([0.25, 0.5, 0.75]))]
    return 0.0 if abs(middle) <= 4 * (high - low) else float(middle)


def _inner(urn: Urn, distances: Floats) -> Mask:
    """The atoms that are left to finer bands, if totals of them alone are likely enough."""
    inner: Mask = distances < distances.max() / _BAND_RATIO
    central: Mask = distances == 0
    jump = urn.chance(central)
    return inner if urn.chance(inner) - jump > _COMMON else central & (jump > _RARE)


def _band(
    urn: Urn, inner: Mask, low: float, high: float, listed: Floats, listed_chances: Floats
) -> tuple[float, CdfTable, float]:
    """The chance and law of totals with a unit beyond the ``inner`` atoms, and the chance left.

    The ``listed`` totals are left out.
    """
    left = urn.chance(inner)
    # A common band ends sharply where the next begins, so the fewest frequencies would not do.
    for count, enough in _FREQUENCIES[min(left, urn.chance() - left) > _COMMON / 3 :]:
        margin = 4 * (high - low) / count
        start, width = low - margin, high - low + 2 * margin
        every, within = urn.transform(start, width, count, inner)
        waves = every - within
        if listed.size:
            steps = (listed - start) * (2 * math.pi / width)
            waves -= wave_sums(steps, listed_chances[None], count)[0, :count]
        if (rough := float(np.abs(waves[count // 2 :]).mean())) < enough:
            break
    cells = np.fft.irfft(waves.conj() * _cut_off(count), max(2 * count, _FEWEST_CELLS))
    weight = float(waves[0].real)
    # Sorting irons out the ripples that a jump leaves, and keeps the mean.
    chances = np.sort((cells.cumsum() / (weight or 1.0)).clip(0, 1))
    chances[0], chances[-1] = 0, 1
    kept = _corners(chances, abs(weight), rough)
    values = (start + (kept + 0.5) * (width / cells.size)).clip(low, high)
    return weight, CdfTable(values, chances[kept]), float(within[0].real)


@cache
def _cut_off(count: int) -> Floats:
    """Weights that fade the frequencies out, so ripples stay near the jumps that cause them."""
    return np.exp(-6 * np.linspace(0, 1, count, endpoint=False) ** 6)


def _corners(chances: Floats, weight: float, rough: float) -> Ints:
    """Which knots a band's polyline needs: more where it bends, and relatively so in its tails."""
    middle = chances[1:-1]
    bend = np.abs(chances[2:] - 2 * middle + chances[:-2])
    bend *= np.sqrt(weight / (middle * (1 - middle) + 1e-6))
    # A CDF that is too rough for its grid need not be followed as closely.
    error = _POLYLINE_ERROR + min(rough / 20, 3 * _POLYLINE_ERROR)
    pieces = np.sqrt(bend / (16 * error)).cumsum().astype(int)
    needed = np.ones(chances.size, bool)
    needed[2:-1] = pieces[1:] > pieces[:-1]
    return needed.nonzero()[0]


def _lattice(urn: Urn, centre: float, width: float) -> tuple[Urn, float, float] | None:
    """The urn in steps of its data's own lattice, with their origin and size."""
    off_centre = urn.masses[0] * (urn.values != centre)
    # The two heaviest atoms are sure to be on any lattice that holds most of the mass.
    origin, other = urn.values[urn.masses[0].argsort()[:-3:-1]].tolist()
    most = int(min(_LONGEST_LATTICE * abs(other - origin) / width, _MOST_STRIDES))
    if not most:
        return None
    strides = np.arange(1.0, most + 1)[:, None] * ((urn.values - origin) / abs(other - origin))
    on_it = np.abs(strides - np.rint(strides)) <= 1e-9
    best = int((on_it @ off_centre).argmax())
    step, places, exact = abs(other - origin) / (best + 1), strides[best], on_it[best]
    if off_centre @ (exact - 0.5) <= 0:
        return None
    if not exact.all():
        # The others must be the sketch's doing: far along a run of steps, and not prices.
        others = urn.values[~exact]
        far = np.abs(others - centre) > _SHARP_STEPS * step
        if exact.sum() < _FEWEST_STEPS or not far.all() or _is_in_cents(others).any():
            return None
    # A value that the sketch has blurred is shared between its neighbours, which keeps the mean.
    floor, above = np.divmod(np.where(exact, np.rint(places), places), 1)
    values = np.concatenate([floor, floor[~exact] + 1])
    masses = np.hstack([urn.masses * (1 - above), (urn.masses * above)[:, ~exact]])
    return replace(urn, values=values, masses=masses), origin, step


def _is_in_cents(values: Floats) -> Mask:
    return np.abs(100 * values - np.rint(100 * values)) <= 1e-7


def _lattice_band(urn: Urn, origin: float, step: float) -> tuple[float, CdfTable]:
    """The chance and law of all totals of whole ``step``s from ``origin``."""
    low, high = urn.bounds()
    totals = np.arange(math.floor(low), math.ceil(high) + 1.0)
    nothing = np.zeros(urn.values.size, bool)
    waves = urn.transform(totals[0], totals.size, totals.size // 2 + 1, nothing)[0]
    cells = np.fft.irfft(waves.conj(), totals.size)
    seen = cells > 1e-7 * waves[0].real
    values = urn.units * origin + step * totals[seen]
    values[np.abs(values) < 1e-9 * step] = 0
    return float(waves[0].real), CdfTable.discrete(values, cells[seen])
