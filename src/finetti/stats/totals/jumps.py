"""The likeliest totals of a Pólya urn, by listing the ways to share its units among the atoms."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.totals.urn import Urn

_MOST_WAYS = 2048
_MOST_UNITS = 400
_NEGLIGIBLE = 1e-9
# No way is worth listing once the likeliest has less chance than this.
FAINT = 1e-4
# Among more atoms than this, only those with this share of the mass off the heaviest are followed.
_FEW_ATOMS = 40
_HEAVY = 0.04


class Jumps(NamedTuple):
    """Each way's total, its chance, and how far from the centre its most extreme unit is."""

    totals: Floats
    chances: Floats
    reaches: Floats


_NONE = Jumps(np.empty(0), np.empty(0), np.empty(0))


def likeliest_totals(urn: Urn, centre: float) -> Jumps:
    """The ways with most chance, which are all that matter if the units or the atoms are few.

    The heaviest atom takes its units first, and each of the others a beta-binomial share of those
    left. A way's chance only falls as it goes, so unlikely ones are dropped early.
    """
    distances, typical = np.abs(urn.values - centre), urn.masses.sum(axis=0) / len(urn.masses)
    if urn.units == 1:
        return Jumps(urn.values, typical / urn.mass, distances)
    top = int(typical.argmax())
    others = urn.mass - typical[top]
    followed = typical >= (_HEAVY * others if typical.size > _FEW_ATOMS else 0)
    followed[top] = False
    if urn.units * others / urn.mass > _MOST_UNITS or not (followed.any() or distances[top]):
        return _NONE
    rest = np.delete(urn.masses, top, axis=1).sum(axis=1)
    counts = np.arange(min(urn.units, _MOST_UNITS) + 1)
    pairs = zip(rest.tolist(), urn.masses[:, top].tolist(), strict=True)
    chances = np.array([beta_binomial(urn.units, *pair, counts.size) for pair in pairs])
    left = counts[chances.max(axis=0) > _NEGLIGIBLE]
    if not left.size:
        return _NONE
    chances, counts = chances[:, left], counts[: left[-1] + 1]
    totals = (float(urn.units) - left) * urn.values[top]
    reaches = distances[top] * (left < urn.units)
    # The mass of each followed atom and of all after it. The other atoms get no units.
    onward = np.pad(urn.masses[:, followed], ((0, 0), (0, 1)))[:, ::-1].cumsum(axis=1)[:, ::-1]
    logs = _log_ways(onward, counts)
    chances *= np.exp(logs[:, 0] - _log_ways(rest, counts))[:, left]
    for place, atom in enumerate(np.flatnonzero(followed)):
        if chances.max(initial=0) < FAINT:
            return _NONE
        # The chance that the atom takes each count, for each number of units that may be left.
        after = counts[:, None] - counts
        own = _log_ways(urn.masses[:, atom], counts)[:, None] - logs[:, place, counts, None]
        shares = np.exp(np.where(after >= 0, own + logs[:, place + 1, after], -np.inf))
        likely = shares.max(axis=0)[left] * chances.max(axis=0)[:, None]
        way, taken = np.nonzero(likely > _NEGLIGIBLE)
        if way.size > _MOST_WAYS:
            kept = likely[way, taken].argpartition(-_MOST_WAYS)[-_MOST_WAYS:]
            way, taken = way[kept], taken[kept]
        chances = chances[:, way] * shares[:, left[way], taken]
        left, totals = left[way] - taken, totals[way] + taken * urn.values[atom]
        reaches = np.maximum(reaches[way], distances[atom] * (taken > 0))
        counts = counts[: left.max(initial=0) + 1]
    # Refunds that cancel sales leave zero, not a rounding error.
    totals[np.abs(totals) < 1e-14 * reaches] = 0
    done = left == 0
    return Jumps(totals[done], chances.mean(axis=0)[done], reaches[done])


def _log_ways(masses: Floats, counts: Ints) -> Floats:
    """log(a (a + 1) ... (a + n - 1) / n!) for each mass a, with the counts n along a last axis."""
    factors = np.log(np.maximum(masses[..., None] + counts[:-1], 1e-300) / counts[1:])
    return np.concatenate([np.zeros((*masses.shape, 1)), factors.cumsum(axis=-1)], axis=-1)


def beta_binomial(units: int, mass: float, other: float, size: int) -> Floats:
    """The chances that the first ``size`` counts of the ``units`` fall on ``mass``."""
    fewer, more = sorted([units, mass])
    none = _log_rising(other, fewer) - _log_rising(other + more, fewer)
    k = np.arange(size - 1.0)
    ratios = (units - k) * (mass + k) / ((k + 1) * (other + (units - k - 1)))
    logs: Floats = np.append(none, np.log(ratios)).cumsum()
    return np.exp(logs)


def _log_rising(x: float, n: float) -> float:
    """log(Gamma(x + n) / Gamma(x)), by Stirling's series where the two would cancel."""
    if x < 1e4:
        return math.lgamma(x + n) - math.lgamma(x)
    return (x - 0.5) * math.log1p(n / x) + n * (math.log(x + n) - 1) - n / (12 * x * (x + n))
