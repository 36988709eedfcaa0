"""The characteristic function of the total of m draws from a Pólya urn.

The urn's counts are independent negative binomials, given that they sum to m. So the function's
value at t is, up to a constant, the coefficient of z**m in

    prod((1 - z exp(i t values)) ** -masses)

which a short trapezoid rule finds on the circle through the saddle, z = m / (m + sum(masses)).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import reduce_rows

Complexes = NDArray[np.complex128]
Mask = NDArray[np.bool_]

# Every sum and bound leaves out about exp(-_DEPTH).
_DEPTH = 12.0
# Only an urn of a few units would need more angles. Going without blurs m by a few percent.
_MOST_ANGLES = 64
# Beyond this many units the power series loses its digits.
_SERIES_UNITS = 10**9
_PEAK_STEPS = 2
_TILTS = 0.8 ** np.arange(8)[:, None]


@dataclass(frozen=True, eq=False)
class Urn:
    """Some of the atoms of an urn whose whole mass is ``mass``, and the ``units`` to be drawn.

    ``masses`` has a row for each component of an equal mixture.
    """

    values: Floats
    masses: Floats
    mass: float
    units: int

    def only(self, kept: Mask) -> Urn:
        return Urn(self.values[kept], self.masses[:, kept], self.mass, self.units)

    def chance(self, kept: Mask | None = None) -> float:
        """Roughly the chance that every unit is one of these atoms, or of those ``kept``."""
        held = float(self.masses[0].sum() if kept is None else self.masses[0] @ kept)
        return math.exp((held - self.mass) * math.log1p(self.units / self.mass)) if held else 0.0

    def bounds(self) -> tuple[float, float]:
        """Chernoff's bounds on a total of these atoms, within the range that it can take."""
        masses, units = self.masses.sum(axis=0) / len(self.masses), self.units
        mass, least, most = float(masses.sum()), float(self.values.min()), float(self.values.max())
        odds, mean, span = units / mass, float(masses @ self.values) / mass, most - least
        if span <= 1e-12 * abs(mean):
            return units * least, units * least
        gaps = (self.values - mean) / span
        # The best tilt is near a Gaussian's, unless the generating function has a pole before it.
        gaussian = 7 / math.sqrt(masses @ (gaps * gaps) * odds * (1 + odds))
        pole = 0.95 * math.log1p(1 / odds)
        down, up = (pole / max(end / span, pole / gaussian) for end in (mean - least, most - mean))
        tilts = _TILTS * (-down, up)
        logs = np.log1p(-odds * np.expm1(tilts[..., None] * gaps)) @ masses
        down, up = ((_DEPTH - logs) / np.abs(tilts)).min(axis=0).tolist()
        low, high = units * mean - down * span, units * mean + up * span
        return max(low, units * least), min(high, units * most)

    def transform(self, start: float, width: float, count: int, inner: Mask) -> Complexes:
        """E[exp(i t (total - start))] at the first ``count`` multiples t of 2 pi / ``width``.

        The first row takes only totals of these atoms, and the second only of the ``inner`` ones.
        """
        masses = np.concatenate([self.masses, self.masses * inner]) if inner.any() else self.masses
        steps = (self.values - start / self.units) * (2 * math.pi / width)
        angles, scale = _rule(self.units, self.mass)
        logarithm = _by_series if self.units <= min(self.mass, _SERIES_UNITS) else _by_atoms
        log_size, phase, turn = logarithm(self, steps, masses, angles, count)
        # Single precision is ample from here, and many times as quick.
        shape = (-1, len(self.masses) * angles.size, count)
        size = np.exp(log_size.astype(np.float32)).reshape(shape)
        turned = (phase - self.units * angles[:, None]).astype(np.float32).reshape(shape)
        found = np.zeros((2, count), complex)
        found.real[: len(size)] = np.einsum("raf,raf->rf", size, np.cos(turned))
        found.imag[: len(size)] = np.einsum("raf,raf->rf", size, np.sin(turned))
        found *= np.exp(1j * self.units * turn) / (scale * len(self.masses))
        return found


@lru_cache(maxsize=1)
def _rule(units: int, mass: float) -> tuple[Floats, float]:
    """The trapezoid rule's angles, as far as the integrand reaches, and its sum at t = 0."""
    odds = units / mass
    # A rule of this period also counts totals of that many more units, which are too rare to show.
    period = 2 * math.ceil(2.3 * (math.sqrt(units * (1 + odds)) + 1 + 2 * odds)) + 1
    sine = math.sqrt(math.expm1(min(3 * _DEPTH / mass, 50)) / (4 * odds * (1 + odds)))
    half = min(math.ceil(math.asin(min(sine, 1)) * period / math.pi), period // 2, _MOST_ANGLES)
    angles = np.arange(-half, half + 1, dtype=np.float64) * (2 * math.pi / period)
    log_size, phase = _log_factor(angles, odds)
    return angles, float(np.exp(mass * log_size) @ np.cos(mass * phase - units * angles))


def _log_factor(angles: Floats, odds: float) -> tuple[Floats, Floats]:
    """The real and imaginary parts of -log(1 + odds * (1 - exp(i angles)))."""
    tangent = np.tan(angles / 2)
    square = tangent * tangent
    log_size = -0.5 * np.log1p(4 * odds * (1 + odds) * square / (1 + square))
    return log_size, np.arctan2(2 * odds * tangent, 1 + (1 + 2 * odds) * square)


def _by_atoms(
    urn: Urn, steps: Floats, masses: Floats, angles: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """The product's logarithm, as real and imaginary parts for each row, angle and frequency.

    The integrand's peak moves with the frequency, so the angles are turned back by the third
    result. More units than the urn's mass feel only its moments, so a few atoms will do.
    """
    odds = urn.units / urn.mass
    absent = (urn.mass - masses.sum(axis=1)) * math.log1p(odds)
    (steps,), (masses,) = reduce_rows(steps[None], masses[None])
    phases = steps[:, None] * np.arange(count)
    turn = _peak(np.exp(1j * phases), masses[-1], odds)
    parts = _log_factor((phases - turn)[:, None] + angles[:, None], odds)
    log_size, phase = (np.tensordot(masses, part, 1) for part in parts)
    return log_size - absent[:, None, None], phase, turn


def _peak(waves: Complexes, masses: Floats, odds: float) -> Floats:
    """The angle of the integrand's peak: the atoms' mean phase, in which far ones count little."""
    peak = waves[masses.argmax()]
    for _ in range(_PEAK_STEPS):
        squares = 2 - 2 * (waves * peak.conj()).real
        peak = masses @ (waves / (1 + odds * (1 + odds) * squares.clip(0)))
        peak = np.exp(1j * (turn := np.angle(peak)))
    return np.asarray(turn)


def _by_series(
    urn: Urn, steps: Floats, masses: Floats, angles: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """`_by_atoms` on every atom, by the power series whose k-th term is for k copies of a unit."""
    radius = urn.units / (urn.mass + urn.units)
    copies = np.arange(1, math.ceil((_DEPTH + 2) / -math.log(radius)) + 1)
    sums = wave_sums(steps, masses, copies.size * count)
    sums = sums.take(copies[:, None] * np.arange(count), axis=1)
    turn = np.angle(sums[-1, 0])
    sums *= _powers(np.exp(-1j * turn), copies.size + 1)[1:]
    weights = radius**copies / copies
    logs = (weights * np.exp(1j * angles[:, None] * copies)) @ sums
    return logs.real - urn.mass * weights.sum(), logs.imag, turn


def wave_sums(steps: Floats, weights: Floats, count: int) -> Complexes:
    """sum(weights * exp(i k steps)) for each row of weights, and at least ``count`` whole k."""
    # Every multiple of a step is a short stride and a long one, so one product sums them all.
    side = math.isqrt(count) + 1
    short, long = _powers(np.exp(steps * [[1j], [1j * side]]), side).swapaxes(0, 1)
    sums: Complexes = (weights[:, None] * long) @ short.T
    return sums.reshape(len(weights), -1)


def _powers(base: Complexes, count: int) -> Complexes:
    """The first ``count`` powers, by doubling, which is quicker than a running product."""
    powers = np.empty((count, *base.shape), complex)
    powers[0], known = 1, 1
    while known < count:
        np.multiply(powers[: min(known, count - known)], base, out=powers[known : 2 * known])
        base, known = base * base, 2 * known
    return powers
