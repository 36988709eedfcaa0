"""Priors for an arm's distribution: the default, none, or one that the user states."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms

# The direction that leads away from the middle, at the bottom end and at the top.
OUTWARD = np.array([[-1.0], [1.0]])

_AS_GOOD_AS_HALF = 0.495
# Arms are unalike at an end if like arms would have so many units beyond it this seldom.
_UNALIKE = 1e-3
# Among fewer units than this, arms that do not overlap are a common accident.
_FEWEST_APART = 8
# An unalike arm's points lie at most this many times as far from its mean as its own extreme.
_REACH = 3.0
# The furthest unit counts this much extra, or rare purchases would give 6.7% false alarms.
_MARGIN = 0.5


@runtime_checkable
class ExplicitPrior(Protocol):
    """A DP(alpha, F0) prior, given to every arm."""

    def atoms(self) -> Atoms:
        """F0 as atoms whose masses sum to alpha."""
        ...


Prior = Literal["default", "none"] | ExplicitPrior


class Units(Protocol):
    """One arm's units in each of R experiments. A mean's units have denominators of 1.

    A unit's *residual* is its numerator less ``slope``, of shape (R,), times its denominator.
    """

    @property
    def n(self) -> float:
        """How many there are."""

    @property
    def estimate(self) -> Floats | float:
        """The ratio of their totals."""

    def extremes(self, slope: Floats) -> Floats:
        """The (3, 2, R) residual, numerator and denominator of the lowest and the highest."""

    def beyond(self, slope: Floats, cuts: Floats) -> Floats:
        """The (3, C, 2, R) count and two totals of those past the (C, 2, R) ``cuts``.

        A unit is past a cut if its residual times `OUTWARD` is the greater.
        """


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
    masses : (components, 2)
        As `end_masses` gives them.

    Examples
    --------
    >>> from finetti.stats.dirichlet.units import CountedUnits
    >>> arms = [CountedUnits.each(values) for values in ([0, 1, 5], [0, 2, 10, 30])]
    >>> DefaultPrior.of(arms).atoms(0).values.tolist()
    [0.0, 22.0]
    """

    values: Floats
    sizes: Floats
    masses: Floats

    @classmethod
    def of(cls, arms: Sequence[Units], slope: Floats | float = 0.0) -> DefaultPrior:
        """The prior that these arms set. Ratios need their pooled value as the ``slope``."""
        slope, units = np.atleast_1d(slope), [arm.n for arm in arms]
        slope = _ranking_slope(arms, slope) if slope.any() else slope
        ends = np.stack([arm.extremes(slope) for arm in arms], axis=1)
        values, sizes = (_points(arms, slope, ends) if len(arms) > 1 else ends[1:]).mT
        return cls(values, sizes, end_masses(min(units), max(units)))

    def atoms(self, arm: int, *, is_ratio: bool = False) -> Atoms:
        """What the prior adds to one arm of the first experiment."""
        return Atoms(self.values[arm, 0], self.masses, self.sizes[arm, 0] if is_ratio else None)


def _ranking_slope(arms: Sequence[Units], pooled: Floats) -> Floats:
    """The pooled ratio, or else that of the arms whose units all have the same one.

    About any other ratio, units with no events differ by their sizes. Those that lay beyond an arm
    with none would then be averaged with the events that it has missed.
    """
    ratios = np.array([np.atleast_1d(arm.estimate) for arm in arms])
    flat = ~np.array([differ(arm.extremes(own)) for arm, own in zip(arms, ratios, strict=True)])
    return np.where(flat.any(axis=0), (flat * ratios).sum(0) / np.maximum(flat.sum(0), 1), pooled)


def _points(arms: Sequence[Units], slope: Floats, ends: Floats) -> Floats:
    """The (2, arms, 2, R) numerators and denominators, from the (3, arms, 2, R) extremes."""
    order = (ends[0] * OUTWARD).argsort(axis=0)
    ranked = np.take_along_axis(ends, order[None], axis=1)
    residual, numerator, size = short = ranked[:, :-1]
    # Equal units of two arms may differ by rounding, and are not beyond each other.
    slack = 1e-11 * (abs(numerator) + abs(slope * size)) + 1e-15 * abs(ends[0]).max(axis=(0, 1))
    beyond = np.add.reduce([arm.beyond(slope, residual * OUTWARD + slack) for arm in arms])
    count, furthest = beyond[0], ranked[1:, -1:]
    mean = (beyond[1:] + _MARGIN * furthest) / (count + _MARGIN)
    # Units that tie in their residuals may still differ, and neither arm's should come first.
    shared = np.where(count > 0, mean, (short[1:] + furthest) / 2)
    # Which short arm's point each arm takes.
    rank = np.minimum(order.argsort(axis=0), len(arms) - 2)[None]
    points = np.take_along_axis(shared, rank, axis=1)
    units = np.array([arm.n for arm in arms])
    unalike = _unalike(count, units[order[:-1]], units.sum())
    if not unalike.any():
        return points
    own, shares = _within_reach(arms, points, np.take_along_axis(unalike, rank[0], axis=0))
    # The furthest arm parts from the shared point as far as the runner-up does.
    of_short = np.take_along_axis(shares, order[:-1], axis=0)
    shares = np.minimum(shares, np.take_along_axis(of_short, rank[0], axis=0))
    return np.asarray(shares * points + (1 - shares) * own)


def _unalike(count: Floats, n: Floats, total: float) -> NDArray[np.bool_]:
    """Whether ``count`` of the ``total`` units beyond all of an arm's ``n`` is no accident.

    Its chance is a product of ``count`` falling terms, at most the middle one to that power.
    """
    log_chance = count * np.log1p(-n / (total - (count - 1) / 2))
    apart = (count > total - n - 0.5) & (total >= _FEWEST_APART)
    return np.asarray((log_chance < np.log(_UNALIKE)) | apart)


def _within_reach(
    arms: Sequence[Units], points: Floats, unalike: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Each arm's own extremes, and what share of the way from them to its ``points`` it may go."""
    ratios = np.array([np.atleast_1d(arm.estimate) for arm in arms])
    own = np.stack([arm.extremes(ratio) for arm, ratio in zip(arms, ratios, strict=True)], axis=1)
    wanted = points[0] - ratios[:, None] * points[1]
    # An arm with no events says nothing of how large an event is.
    limits = np.where(unalike & differ(own)[:, None], _REACH * own[0], np.inf * OUTWARD)
    allowed = wanted.clip(limits[:, :1], limits[:, 1:])
    ones = np.ones(wanted.shape)
    return own[1:], np.divide(allowed - own[0], wanted - own[0], ones, where=allowed != wanted)


def differ(extremes: Floats) -> NDArray[np.bool_]:
    """Whether the (3, ..., ends, R) ``extremes`` have residuals that differ beyond rounding."""
    return np.asarray(np.ptp(extremes[0], axis=-2) > 1e-13 * abs(extremes[1]).max(axis=-2))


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
