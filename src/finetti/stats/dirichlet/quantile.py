"""The posterior of a quantile under a Dirichlet process.

The p-quantile is at most v exactly when the weight at or below v is at least p. With mass C at or
below v, that weight is Beta(C, total - C). When whole clusters carry the weights g, the event is
``sum(g * excess) >= 0``, where a cluster's *excess* is its rows at or below v less p times
its size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.distributions.distribution import CdfTable

# Neighbouring points of a clustered CDF are this close in arcsine of root chance, which is 0.005
# in chance at the median and finer in the tails.
_CLUSTER_STEP = 0.005
# With this many rows on each side of a quantile, a skewed normal gives its CDF to within 3e-5.
_MANY_BEYOND = 5_000
# It does as well for clusters whose weighted excesses add up to a sum with this excess kurtosis.
_NEARLY_NORMAL = 6 / _MANY_BEYOND


def target_rank_share(probability: float) -> float:
    """The share of rows that must lie at or below the quantile, proof against 0.07 * 100 > 7."""
    return probability * (1 - 1e-14)


@dataclass(frozen=True, eq=False)
class Excesses:
    """The clusters' excesses before any bin of a ``Ranks`` and after each.

    Attributes
    ----------
    clusters
        How many there are.
    values, masses : (B + 1, A)
        Atoms that stand for the excesses.
    least, most : (B + 1,)
        The extreme excesses.
    """

    clusters: int
    values: Floats
    masses: Floats
    least: Floats
    most: Floats


@dataclass(frozen=True, eq=False)
class Ranks:
    """One group's rows in bins, each known by its least value, greatest value and count.

    Bins may overlap unless there are ``excesses``, which need them disjoint and in order.
    """

    low: Floats
    high: Floats
    count: Floats
    excesses: Excesses | None = None

    @property
    def units(self) -> int:
        """The number of things that carry a random weight: clusters, or else rows."""
        return self.excesses.clusters if self.excesses else round(self.rows)

    @cached_property
    def rows(self) -> float:
        """The number of rows."""
        return float(self.count.sum())

    def at_rank(self, rank: float) -> tuple[float, float]:
        """Bounds on the least value that has ``rank`` rows at or below it."""

        def bound(places: Floats) -> float:
            order = np.argsort(places, kind="stable")  # Quick where they are in order already.
            return float(places[order[np.searchsorted(self.count[order].cumsum()[:-1], rank)]])

        return bound(self.low), bound(self.high)

    def observed(self, probability: float) -> float:
        """The least value with this share of rows at or below it.

        Where that lies inside bins of several values, they are taken to be evenly spread.

        >>> values = np.array([1.0, 2.0, 7.0])
        >>> Ranks(values, values, np.array([5.0, 4.0, 1.0])).observed(0.9)
        2.0
        """
        rank = target_rank_share(probability) * self.rows
        low, high = self.at_rank(rank)
        if low == high:
            return low
        points, width = np.linspace(low, high, 257)[:, None], self.high - self.low
        shares = np.divide(points - self.low, width, 1.0 * (points >= self.low), where=width > 0)
        return float(points[(shares.clip(0, 1) @ self.count)[:-1].searchsorted(rank), 0])


def with_ties(groups: Sequence[Ranks], origin: float = 0.0) -> list[Ranks]:
    """The groups with values that differ only by rounding made equal, as 0.1 + 0.2 is to 0.3.

    Values that were kept as distances from an ``origin`` bear its rounding too.
    """
    edges = np.hstack([[ranks.low, ranks.high] for ranks in groups])
    points, index = np.unique(edges, return_inverse=True)
    slack = 4 * np.spacing(np.abs(points) + origin)
    is_new = np.diff(points, prepend=-np.inf) > slack
    run = is_new.cumsum() - 1
    first, last = points[is_new][run], points[np.roll(is_new, -1)][run]
    # A longer run of near neighbours is not one value, but data as dense as floats allow.
    edges = np.where(last - first <= 2 * slack, first, points)[index]
    parts = np.split(edges, np.cumsum([len(ranks.count) for ranks in groups])[:-1], axis=1)
    return [replace(r, low=low, high=high) for r, (low, high) in zip(groups, parts, strict=True)]


@dataclass(frozen=True)
class QuantilePosterior:
    """A quantile's distribution, and the most that its bins leave its CDF in doubt."""

    distribution: CdfTable
    doubt: float


def quantile_posterior(
    ranks: Ranks, probability: float, *, prior_values: Floats, prior_masses: Floats
) -> QuantilePosterior:
    """The posterior when each row has its own weight: ``P(Beta(C, total - C) >= p)``.

    Parameters
    ----------
    prior_values : (A,)
    prior_masses : (components, A)
        The prior's atoms, in an equal mixture of processes. A may be zero.

    Examples
    --------
    The median of two rows is as likely to be one as the other.

    >>> values, none = np.array([1.0, 2.0]), np.zeros((1, 0))
    >>> ranks = Ranks(values, values, np.ones(2))
    >>> found = quantile_posterior(ranks, 0.5, prior_values=none[0], prior_masses=none)
    >>> found.distribution.cdf(1.0)
    0.5
    """
    from scipy.special import betainc

    observed = ranks.observed(probability)
    points = np.unique(np.concatenate([ranks.low, ranks.high, prior_values, [observed]]))
    prior = np.array([_cumulative(prior_values, masses, points) for masses in prior_masses])

    def cdf(places: Floats) -> Floats:
        below = prior + _cumulative(places, ranks.count, points)
        above = below[:, -1:] - below
        inside = (below > 0) & (above > 0)
        chances = (below > 0).astype(float)
        above, below = above[inside], below[inside]
        if ranks.rows * min(probability, 1 - probability) < _MANY_BEYOND:
            chances[inside] = betainc(above, below, 1 - probability)
        else:
            # The event is ``(1 - p) Gamma(below) - p Gamma(above) >= 0``.
            powers = (
                (1 - probability) ** k * below + (-probability) ** k * above for k in (1, 2, 3)
            )
            chances[inside] = _skewed_normal_chance(*powers)
        return np.asarray(chances.mean(axis=0))

    upper = cdf(ranks.low)
    lower = upper if np.array_equal(ranks.low, ranks.high) else cdf(ranks.high)
    return _between(points, lower, upper, observed)


def clustered_quantile_posteriors(
    compared: Sequence[Ranks], probability: float, *, end_masses: Floats
) -> list[QuantilePosterior]:
    """Each arm's posterior when whole clusters carry the weights: ``P(sum(g * excess) >= 0)``.

    Parameters
    ----------
    compared
        The arms, whose clusters also supply the prior. Its ends are, at each value, the observed
        clusters with the greatest and the least excess; for clusters of one row, those are the
        least and the greatest value.
    end_masses : (components, 2)
        The masses of the bottom and top ends, in an equal mixture. They may be zero.
    """
    points = np.unique(np.concatenate([edge for arm in compared for edge in (arm.low, arm.high)]))
    # The bins that each point has passed, and those that it has reached.
    steps = [[_steps(edge, points) for edge in (arm.high, arm.low)] for arm in compared]
    centres = [arm.observed(probability) for arm in compared]
    # Within a bin, the prior takes the clusters as they stand at its end nearer the quantile.
    inner = [np.where(points >= centre, *own) for centre, own in zip(centres, steps, strict=True)]
    pairs = list(zip(map(_excesses, compared), inner, strict=True))
    most = np.tile(np.max([excesses.most[step] for excesses, step in pairs], axis=0), 2)
    least = np.tile(np.min([excesses.least[step] for excesses, step in pairs], axis=0), 2)

    def posterior(ranks: Ranks, step: Ints, centre: float) -> QuantilePosterior:
        def chance(at: Ints) -> Floats:
            values = np.column_stack([own.values[step[at]], most[at], least[at]])
            masses = np.empty((len(at), len(end_masses), values.shape[1]))
            masses[..., :-2], masses[..., -2:] = own.masses[step[at], None], end_masses
            return _chance_not_negative(values, masses)

        own, advance = _excesses(ranks), np.append(0, ranks.count.cumsum())[step] + most + least
        lower, upper = _rising_curve(chance, advance).reshape(2, -1)
        return _between(points, lower, np.maximum(lower, upper), centre)

    return list(map(posterior, compared, map(np.concatenate, steps), centres))


def _chance_not_negative(values: Floats, masses: Floats) -> Floats:
    """The chance that ``sum(g * values) >= 0`` in each row, as `log_odds_positive` takes them."""
    squares = values * values
    powers = np.stack([values, squares, squares * values, squares * squares], axis=2)
    first, second, third, fourth = np.moveaxis(masses @ powers, 2, 0)
    if (6 * fourth < _NEARLY_NORMAL * second * second).all():
        return np.asarray(_skewed_normal_chance(first, second, third).mean(axis=1))
    return np.asarray((1 - np.tanh(log_odds_positive(-values, masses) / 2)) / 2)


def _skewed_normal_chance(first: Floats, second: Floats, third: Floats) -> Floats:
    """``P(sum(g * v) >= 0)`` from the sums of mass times each power of v, by Cornish and Fisher."""
    from scipy.special import ndtr

    z = (first / np.sqrt(second)).clip(-12, 12)
    return np.asarray(ndtr(z + third / (3 * second**1.5) * (z * z - 1)))


def _steps(edges: Floats, points: Floats) -> Ints:
    return _cumulative(edges, np.ones(len(edges)), points).astype(np.int64)


def _excesses(ranks: Ranks) -> Excesses:
    assert ranks.excesses is not None
    return ranks.excesses


def _cumulative(places: Floats, masses: Floats, points: Floats) -> Floats:
    """The mass at or below each of the sorted ``points``, which include every place."""
    return np.bincount(points.searchsorted(places), masses, len(points)).cumsum(dtype=float)


def _between(points: Floats, lower: Floats, upper: Floats, centre: float) -> QuantilePosterior:
    """A CDF between two bounds: as spread out as they allow beyond its quartiles, else centred."""
    chances = np.maximum.accumulate(np.clip(np.where(points < centre, 0.25, 0.75), lower, upper))
    weights = np.diff(chances, prepend=0.0)
    kept = weights > 1e-15
    return QuantilePosterior(
        CdfTable.discrete(points[kept], weights[kept]), float((upper - lower).max())
    )


def _rising_curve(chance: Callable[[Ints], Floats], advance: Floats) -> Floats:
    """``chance`` at every index: computed by bisection until steps are small, then interpolated.

    It depends on an index only through ``advance``, which never falls.
    """
    places, first = np.unique(advance, return_index=True)
    angles = np.full(len(places), np.nan)
    wanted = np.unique(np.linspace(0, len(places) - 1, 17).astype(np.int64))
    while wanted.size:
        angles[wanted] = np.arcsin(np.sqrt(chance(first[wanted])))
        known = np.flatnonzero(~np.isnan(angles))
        steep = (np.diff(angles[known]) > _CLUSTER_STEP) & (np.diff(known) > 1)
        wanted = (known[:-1] + known[1:])[steep] // 2
    return np.asarray(np.sin(np.interp(advance, places[known], angles[known])) ** 2)
