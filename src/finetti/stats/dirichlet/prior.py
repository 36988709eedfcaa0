"""Priors for an arm's distribution: the default, none, or one that the user states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.units import OUTWARD, Arms, CountedArms, CountedUnits

_AS_GOOD_AS_HALF = 0.495
# Arms are unalike at an end if like arms would have so many units beyond it this seldom.
_UNALIKE = 1e-3
# Among fewer units than this, arms that do not overlap are a common accident.
_FEWEST_APART = 8
# An unalike arm's points lie at most this many times as far from its mean as its own extreme.
_REACH = 3.0
# The furthest unit counts this much extra, or rare purchases would give 6.7% false alarms.
_MARGIN = 0.5
# A unit this near a flat arm's ratio, as a share of the largest event, is no event. The sums of a
# ratio's bin give its end units to only about half their digits.
_NO_EVENT = 1e-8


@runtime_checkable
class ExplicitPrior(Protocol):
    """A DP(alpha, F0) prior, given to every arm."""

    def atoms(self) -> Atoms:
        """F0 as atoms whose masses sum to alpha."""
        ...


Prior = Literal["default", "none"] | ExplicitPrior


@dataclass(frozen=True, eq=False)
class DefaultPrior:
    """About one more observation for each arm, worth what lies beyond its extremes.

    An arm's units cut the line into gaps of about equal chance, so what it has not seen is worth
    the mean of the units beyond its extreme, which the other arms show. The arm that reaches
    furthest takes the runner-up's point, so two arms get the same.

    Attributes
    ----------
    values, sizes : (arms, R, 2)
        The numerator and denominator of each arm's bottom and top point, in R experiments.
    units : (arms, R)
        How many each arm has.

    Examples
    --------
    >>> arms = [CountedUnits.each(values) for values in ([0, 1, 5], [0, 2, 10, 30])]
    >>> DefaultPrior.of(arms).atoms(0).values.tolist()
    [0.0, 22.0]
    """

    values: Floats
    sizes: Floats
    units: Floats

    @classmethod
    def of(cls, arms: Sequence[CountedUnits], pooled: Floats | None = None) -> DefaultPrior:
        """The prior that these arms set. Ratios need their (R,) ``pooled`` values."""
        return cls.among(CountedArms(arms), pooled)

    @classmethod
    def among(cls, arms: Arms, pooled: Floats | None) -> DefaultPrior:
        """As `of`, for arms in any form."""
        points = _points(arms, np.zeros(arms.n.shape[1]) if pooled is None else pooled)
        if pooled is not None and (flat := _flat_ratio(arms, pooled)) is not None:
            # Toward the events, units with none must not lie beyond a flat arm by their sizes.
            # Away from them, size is all that makes a unit extreme.
            toward = (pooled - flat) * OUTWARD > 0
            points = np.where(toward, _points(arms, flat, _NO_EVENT), points)
        values, sizes = points.mT
        return cls(values, sizes, arms.n)

    def masses(self, experiment: int = 0) -> Floats:
        """One experiment's `end_masses`."""
        units = self.units[:, experiment].tolist()
        return end_masses(min(units), max(units))

    def atoms(self, arm: int, experiment: int = 0, *, is_ratio: bool = False) -> Atoms:
        """What the prior adds to one arm."""
        sizes = self.sizes[arm, experiment] if is_ratio else None
        return Atoms(self.values[arm, experiment], self.masses(experiment), sizes)


def _flat_ratio(arms: Arms, pooled: Floats) -> Floats | None:
    """The ratio of the arms whose units all have the same one, or else the pooled ratio.

    None if no experiment has such an arm.
    """
    ratios = arms.estimates
    if not (flat := ~differ(arms.extremes(ratios), arms.rounding)).any():
        return None
    return np.where(flat.any(axis=0), (flat * ratios).sum(0) / np.maximum(flat.sum(0), 1), pooled)


def _points(arms: Arms, slope: Floats, noise: float = 1e-15) -> Floats:
    """The (2, arms, 2, R) numerators and denominators, with units ranked about ``slope``.

    Residuals tie if they differ by ``noise`` times the largest.
    """
    ends = arms.extremes(slope)
    if len(arms.n) == 1:
        return ends[1:]
    order = (ends[0] * OUTWARD).argsort(axis=0)
    end, experiment = np.arange(2)[:, None], np.arange(len(slope))
    ranked = ends[:, order, end, experiment]
    _, numerator, size = short = ranked[:, :-1]
    # Equal units of two arms may differ by rounding, and are not beyond each other.
    slack = 1e-11 * (abs(numerator) + abs(slope * size)) + noise * abs(ends[0]).max(axis=(0, 1))
    slack += arms.rounding
    beyond = arms.beyond(slope, arms.reach(slope)[order[:-1], end, experiment] + slack)
    count, furthest = beyond[0], ranked[1:, -1:]
    mean = (beyond[1:] + _MARGIN * furthest) / (count + _MARGIN)
    # Units that tie in their residuals may still differ, and neither arm's should come first.
    shared = np.where(count > 0, mean, (short[1:] + furthest) / 2)
    # Which short arm's point each arm takes.
    rank = np.minimum(order.argsort(axis=0), len(order) - 2)
    points: Floats = shared[:, rank, end, experiment]
    unalike = _unalike(count, arms.n[order[:-1], experiment], arms.n.sum(axis=0))
    if not unalike.any():
        return points
    own, shares = _within_reach(arms, points, unalike[rank, end, experiment])
    # The furthest arm parts from the shared point as far as the runner-up does.
    shares = np.minimum(shares, shares[order[rank, end, experiment], end, experiment])
    return np.asarray(shares * points + (1 - shares) * own)


def _unalike(count: Floats, n: Floats, total: Floats) -> NDArray[np.bool_]:
    """Whether ``count`` of the ``total`` units beyond all of an arm's ``n`` is no accident.

    Its chance is a product of ``count`` falling terms, at most the middle one to that power.
    """
    log_chance = count * np.log1p(-n / (total - (count - 1) / 2))
    apart = (count > total - n - 0.5) & (total >= _FEWEST_APART)
    return np.asarray((log_chance < np.log(_UNALIKE)) | apart)


def _within_reach(arms: Arms, points: Floats, unalike: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Each arm's own extremes, and what share of the way from them to its ``points`` it may go."""
    ratios = arms.estimates
    own = arms.extremes(ratios)
    wanted = points[0] - ratios[:, None] * points[1]
    # An arm with no events says nothing of how large an event is.
    varies = differ(own, arms.rounding)
    limits = np.where(unalike & varies[:, None], _REACH * own[0], np.inf * OUTWARD)
    allowed = wanted.clip(limits[:, :1], limits[:, 1:])
    # An arm with no denominator has no ratio, so its limits may exclude its own extremes.
    is_held, ones = (allowed != wanted) & (wanted != own[0]), np.ones(wanted.shape)
    return own[1:], np.divide(allowed - own[0], wanted - own[0], ones, where=is_held)


def differ(extremes: Floats, rounding: Floats | float = 0.0) -> NDArray[np.bool_]:
    """Whether the (3, ..., ends, R) ``extremes`` have residuals that differ beyond rounding."""
    noise = rounding + 1e-13 * abs(extremes[1]).max(axis=-2)
    return np.asarray(np.ptp(extremes[0], axis=-2) > noise)


def end_masses(n: float, n_other: float) -> Floats:
    """The default prior's masses at the bottom and the top, a row for each component.

    One observation is shared between the ends as (u, 1 - u) or (1 - u, u) with equal chance,
    where u is the smaller arm's share of the units.

    >>> end_masses(1000, 3000).tolist()
    [[0.25, 0.75], [0.75, 0.25]]
    """
    smaller = min(n, n_other)
    share = smaller / (n + n_other)
    # A split this near a half was planned as one, and a single component is half the work.
    if share > _AS_GOOD_AS_HALF:
        return np.full((1, 2), 0.5 + _rare_event_margin(smaller, 0.5))
    masses = np.array([[share, 1 - share], [1 - share, share]])
    masses += _rare_event_margin(smaller, share)
    return masses


def _rare_event_margin(smaller: float, share: float) -> float:
    """A little more mass at each end where single outcomes would pass for wins.

    Without it, 8 events against 2 in arms of under 280, and 3 or 4 against 0 at splits up
    to 70/30, lift the exact rate of false alarms to about 7%.
    """
    small_arms = min(max(24 / smaller - 0.06, 0.0), 0.12)
    slightly_uneven = max(min(4 * (0.5 - share), share - 0.25), 0.0)
    return small_arms + slightly_uneven
