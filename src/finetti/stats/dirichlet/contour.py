"""The exact chance that a weighted sum of Gamma variables is positive.

With independent g ~ Gamma(mass), sum(g * v) has the moment generating function
M(z) = prod((1 - z v) ** -mass), and its chance of being positive is the integral of
M(z) / (2 pi i z) up any path that crosses the real axis between 0 and 1 / max(v). The path used
is a hyperbola through the saddle point, on which the trapezoid rule converges exponentially.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import reduce_rows

CERTAIN = 700.0

_BEND = np.pi / 8
_STEP = 0.17
# Each node reaches 18% further out, so only values of very different sizes need the later counts.
_NODE_COUNTS = (24, 64, 160, 640)
_NEGLIGIBLE = -16.0
_FAR_TAIL = -25.0
_ROWS_IN_CACHE = 256
_TERMS_IN_CACHE = 2**16
_HALVES = 0.5 ** np.arange(1.0, 11)[:, None]


def log_odds_positive(values: Floats, masses: Floats) -> Floats:
    """The log-odds that ``sum(g * values) > 0``, for each row of the (R, A) ``values``.

    ``masses`` is (A,), or (components, A) for an equal mixture, or (R, components, A). The
    chance is good to about 1e-6. A sum that cannot be positive, or negative, gets ∓700.

    >>> round(float(log_odds_positive(np.array([[3.0, -1.0]]), np.ones(2))[0]), 4)  # log(3)
    1.0986
    """
    masses = masses.reshape((1,) * (3 - masses.ndim) + masses.shape)
    parts = []
    for start in range(0, len(values), _ROWS_IN_CACHE):
        rows = slice(start, start + _ROWS_IN_CACHE)
        parts.append(
            _log_odds(*reduce_rows(values[rows], masses[rows] if len(masses) > 1 else masses))
        )
    return np.concatenate(parts) if parts else np.empty(0)


def _log_odds(values: Floats, masses: Floats) -> Floats:
    typical = masses.sum(axis=1) / masses.shape[1]
    values = values * (typical > 0)
    # The tail away from the mean is the smaller one, and so keeps its relative accuracy.
    side = np.where(np.vecdot(typical, values) > 0, -1.0, 1.0)
    values = values * side[:, None]
    top = values.max(axis=1)
    possible = top > 0
    log_tail = np.full(len(values), -CERTAIN)
    log_tail[possible] = _log_tail(
        values[possible] / top[possible, None], masses[possible], typical[possible]
    )
    log_tail = np.minimum(np.maximum(log_tail, -CERTAIN), -1e-12)
    odds: Floats = side * (log_tail - np.log(-np.expm1(log_tail)))
    return odds


def _log_tail(values: Floats, masses: Floats, typical: Floats) -> Floats:
    """The log chance of a positive sum, for rows whose greatest value is 1."""
    saddle = _saddle(values, typical)
    products = saddle[:, None] * values
    log_heights = -(masses @ np.log1p(-products)[..., None])
    log_height = log_heights.max(axis=(1, 2))
    tilted = products / (1 - products)
    sharpness = np.sqrt(np.vecdot(typical, tilted * tilted) + 1 + (saddle / (1 - saddle)) ** 2)
    # Far out, the saddle-point approximation is all the accuracy that anything can use.
    integral = 1 / (sharpness * np.sqrt(2 * np.pi))
    width = 2 / sharpness
    slopes, log_heights = tilted * width[:, None], log_heights - log_height[:, None, None]
    rows = np.flatnonzero(log_height > _FAR_TAIL)
    for count in _NODE_COUNTS:
        unfinished = []
        at_once = max(_TERMS_IN_CACHE // (count * values.shape[1]), 1)
        for start in range(0, rows.size, at_once):
            part = rows[start : start + at_once]
            integral[part], done = _integrate(
                slopes[part], masses[part], log_heights[part], width[part], count
            )
            unfinished.append(part[~done])
        rows = np.concatenate(unfinished) if unfinished else rows
    log_tail: Floats = log_height + np.log(np.maximum(integral, 1e-300))
    return log_tail


def _saddle(values: Floats, masses: Floats) -> Floats:
    """Roughly where M(z) / z is least on (0, 1), by bisection on log-odds.

    One more unit of mass at the top keeps the path clear of a light atom's branch point.
    """
    reach = np.log(masses.sum(axis=1) + 3)
    # With w = 1 / z - 1, the slope of log(M(z) / z) has the sign of sum(terms / (w + gaps)) - 1.
    gaps, terms = np.zeros((2, values.shape[1] + 1, len(values)))
    gaps[1:], terms[1:], terms[0] = 1 - values.T, (masses * values).T, 1
    against, ones = np.ones(len(values)), np.ones(len(gaps))
    factors = np.exp(_HALVES * reach)
    for factor, inverse in zip(factors, 1 / factors, strict=True):
        against *= np.where(ones @ (terms / (against + gaps)) > 1, factor, inverse)
    return 1 / (1 + against)


@cache
def _path(count: int) -> tuple[NDArray[np.complex128], NDArray[np.complex128], Floats]:
    """Nodes and steps on the hyperbola's upper half, bent right and left; -2 Re z and |z|**2."""
    u = (np.arange(count) + 0.5) * _STEP
    bends = np.sin(_BEND) * np.array([[1.0], [-1.0]])
    nodes = bends * (np.cosh(u) - 1) + 1j * np.cos(_BEND) * np.sinh(u)
    steps = _STEP * (bends * np.sinh(u) + 1j * np.cos(_BEND) * np.cosh(u))
    return nodes, steps, np.array([-2 * nodes.real.ravel(), np.abs(nodes.ravel()) ** 2])


def _integrate(
    slopes: Floats, masses: Floats, log_heights: Floats, width: Floats, count: int
) -> tuple[Floats, NDArray[np.bool_]]:
    """The integral along the better of the two bends, and whether ``count`` nodes sufficed."""
    nodes, steps, squaring = _path(count)
    rows, slopes = np.arange(len(slopes)), slopes[..., None]
    # |1 - slope * node|**2 - 1, for every slope and node, as one product of matrices.
    squares = np.concatenate([slopes, slopes * slopes], axis=2).reshape(-1, 2) @ squaring
    squares = np.log1p(squares, out=squares).reshape(len(rows), -1, 2 * count)
    log_size = (log_heights - 0.5 * (masses @ squares)).reshape(len(rows), -1, 2, count)
    # Once the integrand is negligible the path can turn straight up, where it only shrinks.
    peak = log_size.max(axis=1)
    alive = np.minimum.accumulate(peak, axis=2) > _NEGLIGIBLE
    # The wrong bend swells, or lingers and oscillates faster than the nodes can follow.
    swell = np.exp(np.minimum(np.maximum(peak, _NEGLIGIBLE), 50))
    bend = np.vecdot(swell + 1, alive).argmin(axis=1)
    alive = alive[rows, bend]
    used = slice(max(np.count_nonzero(alive.any(axis=0)), 1))
    path, width = nodes[bend, used], width[:, None]
    phase = masses @ np.arctan2(slopes * path.imag[:, None], 1 - slopes * path.real[:, None])
    step = width * steps[bend, used] / (1 + width * path)
    size = np.exp(np.minimum(np.maximum(log_size[rows, :, bend, used], -CERTAIN), 50))
    terms = (size * np.sin(phase + np.angle(step)[:, None])).sum(axis=1) * np.abs(step)
    if terms.shape[1] == count:
        # Past all the atoms M falls as z ** -(total mass), which is slow for a faint prior alone.
        terms[:, -1] /= -np.expm1(-_STEP * np.vecdot(masses[:, 0], slopes[..., 0] != 0))
    return np.vecdot(terms, alive[:, used]) / (np.pi * masses.shape[1]), ~alive[:, -1]
