"""The distribution of many true effects, learnt from noisy estimates of them.

It is a mixture of normals on a fixed grid of scales, so effects may be mostly tiny with a few
large. Only the weights are learnt.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.distributions.normal_mixture import NormalMixture, NormalMixtures

# Each scale starts with this many estimates' worth of weight, which keeps a few from ruling it out.
_PRIOR_COUNT = 0.5
_MOST_SCALES = 24
# The grid reaches at least this many times a typical error.
_REACH = 4.0
# The location and SD of each component at a scale of one.
_CENTRED = np.array([[0.0, 1.0]])
_ANY_SHAPE = np.array([[0.0, 1.0], [-0.9, 0.45], [0.9, 0.45]])
_MOST_STEPS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Learnt:
    """What (G,) ``estimates`` with these ``errors`` show. `learn_mixture` makes one.

    Attributes
    ----------
    prior
        The distribution of the true effect behind a new estimate.
    counts
        How much each estimate counted, from 0 to 1.
    information : (K, K)
        The curvature of the log posterior of the prior's weights, each relative to its size.
    """

    prior: NormalMixture
    estimates: Floats
    errors: Floats
    counts: Floats
    pseudo_count: float
    information: Floats

    @cached_property
    def others(self) -> Floats:
        """(G, K): the weights without each estimate's own say, so that it does not count twice."""
        own = self.counts[:, None] * _memberships(self.prior, self.estimates, self.errors)
        weights: Floats = np.maximum(own.sum(axis=0) - own, 0) + self.pseudo_count
        return weights

    def posteriors(
        self, centres: Floats | float = 0.0, doubts: Floats | float = 0.0
    ) -> NormalMixtures:
        """Each estimate's true effect.

        Where the estimates are distances from ``centres``, ``doubts`` is the part of each error
        that belongs to its centre, and the result is the centre plus the true distance.
        """
        doubt = np.reshape(doubts, (-1, 1))
        prior = NormalMixture(self.prior.locations, np.hypot(self.prior.scales, doubt), self.others)
        own = np.sqrt(np.maximum(self.errors**2 - np.square(doubts), 1e-16 * self.errors**2))
        found = updated(prior, self.estimates, own)
        moved = found.locations + np.reshape(centres, (-1, 1))
        return NormalMixtures(moved, found.scales, found.weights)

    def doubt(self, memberships: Floats, values: Floats) -> float:
        """The variance that the weights' uncertainty adds to ``sum(memberships * values)``.

        Each row of the (R, K) arrays is a mixture's weights, and a value under each component.
        """
        means = np.vecdot(memberships, values)[:, None]
        slopes = (memberships * (values - means)).sum(axis=0)
        return float(slopes @ np.linalg.solve(self.information, slopes))


def learn_mixture(
    estimates: Floats, errors: Floats, counts: Floats | None = None, *, symmetric: bool = False
) -> Learnt:
    """Fit ``estimate_i ~ N(effect_i, error_i^2)`` with ``effect_i ~ sum(w_k * N(m_k, s_k^2))``.

    Scales double from one to the next. Each has a normal about zero and, unless ``symmetric``, one
    on either side. The weights maximise ``sum(counts * log(likelihood)) + a * sum(log(w))``, which
    is near their posterior mean under a Dirichlet(a) prior.

    >>> rng = np.random.default_rng(0)
    >>> estimates = rng.normal(0, 3, 5000) + rng.normal(0, 4, 5000)
    >>> round(learn_mixture(estimates, np.full(5000, 4.0)).prior.sd)
    3
    """
    counts = np.ones(len(estimates)) if counts is None else counts
    shapes = _CENTRED if symmetric else _ANY_SHAPE
    grid = _grid(estimates[counts > 0], errors[counts > 0], float(counts.sum()))
    locations, scales = (np.outer(grid, column).ravel() for column in shapes.T)
    even = NormalMixture(locations, scales, np.ones(len(scales)))
    pseudo_count = _PRIOR_COUNT / len(shapes)
    weights, information = _best_weights(
        _memberships(even, estimates, errors), counts, pseudo_count
    )
    prior = NormalMixture(locations, scales, weights)
    return Learnt(prior, estimates, errors, counts, pseudo_count, information)


def updated(prior: NormalMixture, estimates: Floats, errors: Floats) -> NormalMixtures:
    """The posterior of the true effect behind each estimate.

    >>> prior = NormalMixture(np.zeros(1), np.ones(1), np.ones(1))
    >>> round(updated(prior, np.array([3.0]), np.ones(1))[0].mean, 6)
    1.5
    """
    kept = (prior.scales / np.hypot(prior.scales, errors[:, None])) ** 2
    locations = prior.locations + kept * (estimates[:, None] - prior.locations)
    weights = _memberships(prior, estimates, errors)
    return NormalMixtures(locations, np.sqrt(kept) * errors[:, None], weights)


def log_likelihoods(locations: Floats, scales: Floats, estimates: Floats, errors: Floats) -> Floats:
    """(G, K): each estimate's log density under each component, up to a constant."""
    spread = np.hypot(scales, errors[:, None])
    logs: Floats = -(((estimates[:, None] - locations) / spread) ** 2) / 2 - np.log(spread)
    return logs


def typical_error(errors: Floats) -> float:
    """The error of an estimate of average precision."""
    return float(errors.min() / math.sqrt(np.mean((errors.min() / errors) ** 2)))


def least_visible_spread(errors: Floats, count: float) -> float:
    """The SD of true effects that raises ``count`` estimates' variance by a standard error."""
    return typical_error(errors) * float((2 / count) ** 0.25)


def _grid(estimates: Floats, errors: Floats, count: float) -> Floats:
    typical = typical_error(errors)
    excess = np.sqrt(np.maximum(estimates**2 - errors**2, 0)).max()
    low, high = least_visible_spread(errors, count) / 2, max(_REACH * typical, float(excess))
    steps = math.ceil(math.log2(high / low) - 1e-9)
    if steps < _MOST_SCALES:
        return low * 2.0 ** np.arange(steps + 1)
    return np.geomspace(low, high, _MOST_SCALES)


def _memberships(prior: NormalMixture, estimates: Floats, errors: Floats) -> Floats:
    """(G, K): the chance that each estimate came from each component."""
    logs = log_likelihoods(prior.locations, prior.scales, estimates, errors)
    chances: Floats = np.exp(logs - logs.max(axis=1, keepdims=True)) * prior.weights
    chances /= chances.sum(axis=1, keepdims=True)
    return chances


def _best_weights(
    likelihoods: Floats, counts: Floats, pseudo_count: float
) -> tuple[Floats, Floats]:
    """Newton's method on relative changes. EM finds the same weights in thousands of steps.

    A cost on the weights' sum stands in for the rule that they add to one.
    """
    size = likelihoods.shape[1]
    total, weights = counts.sum() + size * pseudo_count, np.full(size, 1 / size)
    for _ in range(_MOST_STEPS):
        shares = likelihoods * weights / (likelihoods @ weights)[:, None]
        # An EM step first, which always gains, and lifts at once a weight that is far too small.
        weights = (counts @ shares + pseudo_count) / total
        shares = likelihoods * weights / (likelihoods @ weights)[:, None]
        slope = counts @ shares + pseudo_count - total * weights
        information = (counts * shares.T) @ shares + pseudo_count * np.eye(size)
        step = np.linalg.solve(information, slope)
        if slope @ step < 1e-10:
            break
        weights = weights * (1 + step / max(1.0, -step.min() / 0.75))
    return weights / weights.sum(), information
