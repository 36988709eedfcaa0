"""Whether groups' effects differ at all, and which of them stand apart."""

from __future__ import annotations

import math

import numpy as np

from finetti.stats.arrays import Floats, expit
from finetti.stats.hierarchy.mixture import least_visible_spread, log_likelihoods

# If one group is odd, it lies about four standard errors to either side.
_ODD = np.array([-4.0, 4.0])
# If all vary, their SD is one of these multiples of the least that could show.
_SPREADS = 1.5 * 2.0 ** np.arange(4)


def chance_of_differing(scores: Floats, errors: Floats) -> float:
    """The chance that effects differ by enough to be seen, from even prior odds.

    ``scores`` are the normal scores of each group's distance from the rest, which has ``errors``.
    Half the alternative is that one group is odd, and half that all vary. Differences too small to
    see are left out of it: no data speak against them, so they would hold the chance near a half.

    >>> alike, odd = np.tile([-1.0, 1.0], 10), np.append(np.tile([-1.0, 1.0], 10), 5.0)
    >>> [round(chance_of_differing(x, np.ones(len(x))), 2) for x in (alike, odd)]
    [0.07, 1.0]
    """
    groups, ones, zero = len(scores), np.ones(len(scores)), np.zeros(1)
    odd = log_likelihoods(_ODD, np.ones(1), scores, ones)
    odd -= log_likelihoods(zero, zero, scores, ones)
    sizes = scores * errors
    varied = log_likelihoods(zero, _SPREADS * least_visible_spread(errors, groups), sizes, errors)
    varied -= log_likelihoods(zero, zero, sizes, errors)
    # Distances from each other hold one group's worth of evidence less than there are groups.
    factors = _log_mean(odd), _log_mean(varied.sum(axis=0) * (groups - 1) / groups)
    return float(expit(np.array(max(_log_mean(np.array(factors)), -700))))


def sums_of_others(values: Floats) -> Floats:
    """Along the last axis, the sum of all but each value. No subtraction loses a small one."""
    sums = np.zeros_like(values)
    sums[..., 1:] += np.cumsum(values[..., :-1], axis=-1)
    sums[..., :-1] += np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]
    return sums


def _log_mean(logs: Floats) -> float:
    return float(np.logaddexp.reduce(logs.ravel())) - math.log(logs.size)
