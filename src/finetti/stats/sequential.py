"""How much surer one must be when the data may be looked at many times."""

import math
from functools import cache

import numpy as np

from finetti.stats.distributions.distribution import STANDARD_NORMAL

# Effects from a third of an SD to 1/3000 of one are all expected, so nothing needs tuning.
_PRIOR_SIZES = 10.0 ** np.arange(1, 8)
# How fast the squared score needed grows with the log of the units, past the plan. Looks past it
# then take 2% to 5% of the errors allowed, and next to none after the horizon.
_RISE, _HORIZON = 20.0, 2.5
# Unlimited looks are followed in this many steps to the plan, with all that happens in between.
_STEPS = 20
# Posteriors are not tabulated much further out, and so small a share of the errors is never felt.
_LEAST_SHARE = 1e-6


def sequential_tail(tail: float, n: float, n_other: float) -> float:
    """The tail chance to demand at this look, so that all looks together err at most ``2 * tail``.

    With ``r = n * n_other / (n + n_other) / m``, the likelihood ratio of a normal score z, mixed
    over effects that are worth m observations, is ``exp(z**2 / 2 * r / (1 + r)) / sqrt(1 + r)``.
    Its average over m = 10, 100, ..., 1e7 is a martingale when there is no effect, so it ever
    reaches ``1 / (2 * tail)`` with chance at most ``2 * tail``. The result is the normal tail
    beyond the z at which it does.

    Examples
    --------
    >>> round(sequential_tail(0.025, 20_000, 20_000), 5)
    0.00026
    """
    r = n * n_other / (n + n_other) / _PRIOR_SIZES
    slope, offset = r / (1 + r) / 2, -np.log1p(r) / 2
    target = math.log(len(r) / (2 * tail))
    # The log of the sum is convex in z**2, so Newton's steps fall to the root from above.
    square = float(((target - offset) / slope).min())
    for _ in range(12):
        terms = np.exp(slope * square + offset - target)
        square -= math.log(terms.sum()) * terms.sum() / (terms @ slope)
    return STANDARD_NORMAL.cdf(-math.sqrt(square))


def planned_tail(tail: float, share: float, looks: int | None) -> float:
    """The tail chance to demand with this ``share`` of the planned units seen.

    Up to the plan it is that of the normal score ``c / sqrt(share)``, O'Brien and Fleming's
    boundary, and past it that of ``sqrt(c**2 + 20 * log(share))``. All looks together then err
    ``2 * tail``, if there are so many even ``looks`` to the plan, or with None any number.

    Examples
    --------
    >>> [round(planned_tail(0.025, share, 14), 4) for share in (0.5, 1, 1.1)]
    [0.0014, 0.0172, 0.0058]
    """
    score = _score(planned_constant(tail, looks), share)
    return max(STANDARD_NORMAL.cdf(-score), tail * _LEAST_SHARE)


@cache
def planned_constant(tail: float, looks: int | None) -> float:
    """The c of `planned_tail`, by false position on the normal score of the error rate."""
    target = -STANDARD_NORMAL.quantile(tail)

    def excess(constant: float) -> float:
        return -STANDARD_NORMAL.quantile(_crossing(constant, looks) / 2) - target

    # The last look alone needs the target, and all the others never add a whole unit to it.
    ends = [(c, excess(c)) for c in (target, target + 1)]
    for _ in range(200):
        (low, below), (high, above) = ends
        constant = low - below * (high - low) / (above - below)
        if abs(error := excess(constant)) < 1e-4:
            break
        ends[error > 0] = constant, error
    return constant


def chance_by_plan(score: float, share: float, tail: float) -> float:
    """The chance that a normal ``score`` so far is beyond ``tail`` once the plan is complete.

    With a flat prior on the effect, the final score is normal with mean ``score / sqrt(share)``
    and variance ``(1 - share) / share``.

    >>> round(chance_by_plan(0.0, 0.5, 0.025), 4)
    0.025
    """
    needed = -STANDARD_NORMAL.quantile(tail)
    return STANDARD_NORMAL.cdf((score - needed * math.sqrt(share)) / math.sqrt(1 - share))


def _score(constant: float, share: float) -> float:
    if share <= 1:
        return constant / math.sqrt(share)
    return math.sqrt(constant**2 + _RISE * math.log(share))


def _crossing(constant: float, looks: int | None) -> float:
    """The chance that Brownian motion is ever seen outside the boundary, on either side.

    The paths still inside are carried from look to look as masses on Gauss-Legendre nodes, folded
    about zero. With unlimited looks, a step also loses the bridges that touch the boundary.
    """
    step = 1 / (looks or _STEPS)
    shares = step * np.arange(1, math.ceil(_HORIZON / step) + 1)
    bounds = [_score(constant, share) * math.sqrt(share) for share in shares]
    nodes, weights = np.polynomial.legendre.leggauss(12 + int(2 * bounds[-1] / math.sqrt(step)))
    old, masses, old_bound = np.zeros((1, 1)), np.ones(1), constant
    for bound in bounds:
        new = bound * (nodes + 1) / 2
        moves = np.exp(-((new - old) ** 2) / (2 * step)) + np.exp(-((new + old) ** 2) / (2 * step))
        if looks is None:
            moves *= -np.expm1(-2 * (old_bound - old) * (bound - new) / step)
        masses = masses @ moves * weights * bound / 2 / math.sqrt(2 * math.pi * step)
        old, old_bound = new[:, None], bound
    return 1 - float(masses.sum())
