"""How much surer one must be when the data may be looked at any number of times."""

import math

import numpy as np

from finetti.stats.distributions.distribution import Normal

# Effects from a third of an SD to 1/3000 of one are all expected, so nothing needs tuning.
_PRIOR_SIZES = 10.0 ** np.arange(1, 8)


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
    return Normal(0.0, 1.0).cdf(-math.sqrt(square))
