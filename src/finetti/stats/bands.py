"""The law of a Pólya urn's total, from its characteristic function by FFT.

One grid cannot hold a whale and also resolve the other units. So totals are sorted into bands by
their most extreme unit, each with a grid of its own, down to the jump where all units are alike.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.atoms import Atoms
from finetti.stats.distribution import Table
from finetti.stats.urn import Mask, Urn

_BAND_RATIO = 16
_COMMON = 0.01
_RARE = 1e-4
# Counts of frequencies, each with the mean size of its upper half at which the next is tried.
_FREQUENCIES = ((64, 1e-3), (256, 0.04), (2048, math.inf))
_FEWEST_CELLS = 256
_POLYLINE_ERROR = 1e-4
_LONGEST_LATTICE = 1024
# Within this many steps of their centre, a sketch's bins keep whole numbers apart.
_SHARP_STEPS = 6


def urn_law(atoms: Atoms, units: int) -> Table:
    """The law of the total of ``units`` draws. A mixture's components must be equally heavy.

    >>> coin = Atoms(np.array([0.0, 1.0]), np.ones(2))  # every total of 9 flips is as likely
    >>> urn_law(coin, 9).cdf([0, 2.5, 8]).round(4).tolist()
    [0.1, 0.3, 0.9]
    """
    urn = Urn(atoms.values, atoms.components, float(atoms.components[0].sum()), units)
    bands = list(_bands(urn.only(atoms.components.sum(axis=0) > 0)))
    knots = np.sort(np.concatenate([table.values for _, table in bands]))
    # A repeated knot is a jump, so all but its last copy take the chance below it.
    early = np.flatnonzero(knots[:-1] == knots[1:])
    chances = np.zeros(knots.size)
    for weight, table in bands:
        own = np.interp(knots, table.values, table.chances)
        own[early] = table.below(knots[early])
        chances += max(weight, 0.0) * own
    return Table(knots, np.maximum.accumulate(chances) / chances.max())


def _bands(urn: Urn) -> Iterator[tuple[float, Table]]:
    """The chance and the law of the totals in each band, from the outermost in."""
    centre, left = _centre(urn.values, urn.masses[0]), 1.0
    low, high = urn.bounds()
    while low < high:
        if lattice := _lattice(urn, centre, high - low):
            yield _lattice_band(*lattice)
            return
        inner = _inner(urn, np.abs(urn.values - centre))
        weight, table, left = _band(urn, inner, low, high)
        yield weight, table
        if not inner.any():
            return
        urn = urn.only(inner)
        low, high = urn.bounds()
    yield left, Table(np.full(2, low), np.array([0.0, 1.0]))


def _centre(values: Floats, masses: Floats) -> float:
    """The point that the bands close in on: zero, unless the units lie far from it."""
    order = values.argsort()
    held = masses[order].cumsum()
    low, middle, high = values[order[held.searchsorted(held[-1] * np.array([0.25, 0.5, 0.75]))]]
    return 0.0 if abs(middle) <= 4 * (high - low) else float(middle)


def _inner(urn: Urn, distances: Floats) -> Mask:
    """The atoms that are left to finer bands, if totals of them alone are likely enough."""
    inner: Mask = distances < distances.max() / _BAND_RATIO
    central: Mask = distances == 0
    jump = urn.chance(central)
    return inner if urn.chance(inner) - jump > _COMMON else central & (jump > _RARE)


def _band(urn: Urn, inner: Mask, low: float, high: float) -> tuple[float, Table, float]:
    """The chance and law of totals with a unit beyond the ``inner`` atoms, and the chance left."""
    left = urn.chance(inner)
    # A common band ends sharply where the next begins, so the fewest frequencies would not do.
    for count, enough in _FREQUENCIES[min(left, urn.chance() - left) > _COMMON / 3 :]:
        margin = 4 * (high - low) / count
        start, width = low - margin, high - low + 2 * margin
        every, within = urn.transform(start, width, count, inner)
        waves = every - within
        if (rough := float(np.abs(waves[count // 2 :]).mean())) < enough:
            break
    cells = np.fft.irfft(waves.conj() * _cut_off(count), max(2 * count, _FEWEST_CELLS))
    weight = float(waves[0].real)
    # Sorting irons out the ripples that a jump leaves, and keeps the mean.
    chances = np.sort((cells.cumsum() / (weight or 1.0)).clip(0, 1))
    chances[0], chances[-1] = 0, 1
    kept = _corners(chances, abs(weight), rough)
    values = (start + (kept + 0.5) * (width / cells.size)).clip(low, high)
    return weight, Table(values, chances[kept]), float(within[0].real)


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


def _lattice(urn: Urn, centre: float, width: float) -> tuple[Urn, int, int] | None:
    """The urn in steps of its data's own lattice, with their origin and size in cents."""
    cents = 100 * urn.values
    whole = np.rint(cents)
    exact = (np.abs(cents - whole) <= 1e-7) & (np.abs(cents) < 1e15)
    if urn.masses[0] @ ((exact - 0.5) * (urn.values != centre)) <= 0:
        return None
    points = whole[exact].astype(np.int64)
    step = int(np.gcd.reduce(points - points[0]))
    if 100 * width >= step * _LONGEST_LATTICE:
        return None
    if not (exact | (np.abs(cents - 100 * centre) > _SHARP_STEPS * step)).all():
        return None
    # A value that the sketch has blurred is shared between its neighbours, which keeps the mean.
    floor, above = np.divmod((np.where(exact, whole, cents) - points[0]) / step, 1)
    values = np.concatenate([floor, floor[~exact] + 1])
    masses = np.hstack([urn.masses * (1 - above), (urn.masses * above)[:, ~exact]])
    return replace(urn, values=values, masses=masses), int(points[0]), step


def _lattice_band(urn: Urn, origin: int, step: int) -> tuple[float, Table]:
    """The chance and law of all totals of whole ``step``s from ``origin``, both in cents."""
    low, high = urn.bounds()
    totals = np.arange(math.floor(low), math.ceil(high) + 1.0)
    nothing = np.zeros(urn.values.size, bool)
    waves = urn.transform(totals[0], totals.size, totals.size // 2 + 1, nothing)[0]
    cells = np.fft.irfft(waves.conj(), totals.size)
    seen = cells > 1e-7 * waves[0].real
    values = (float(urn.units * origin) + step * totals[seen]) / 100
    return float(waves[0].real), Table.discrete(values, cells[seen])
