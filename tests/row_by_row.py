"""The posterior the slow way: a Gamma weight for every row, in every draw."""

import numpy as np

from finetti.stats.dirichlet.prior import default_prior_masses

DRAWS = 40_000


def draws(units, prior_units=None, prior_masses=None, *, rng, count=DRAWS):
    """Draws of one arm's ratio, from its units' (numerator, denominator) rows."""
    totals = np.concatenate(
        [rng.standard_exponential((1000, len(units))) @ units for _ in range(count // 1000)]
    )
    if prior_units is not None:
        totals += rng.gamma(rng.choice(prior_masses, count)) @ prior_units
    return totals[:, 0] / totals[:, 1]


def default_prior(arms):
    """The default prior's units and masses, for two arms of units that both vary."""
    x, y = np.concatenate(arms).sum(axis=0)
    residual = np.array([1, -x / y])
    units = []
    for sign in (1, -1):
        own = [arm[(sign * arm @ residual).argmin()] for arm in arms]
        units += sorted(own, key=lambda unit, sign=sign: sign * unit @ residual)
    return np.array(units), default_prior_masses(*map(len, arms))


def pair(treatment, control, *, prior="default", rng):
    """Draws for two arms, each a (numerators, denominators) pair."""
    arms = [np.column_stack(np.broadcast_arrays(*a)).astype(float) for a in (treatment, control)]
    added = default_prior(arms) if prior == "default" else ()
    return [draws(arm, *added, rng=rng) for arm in arms]


def assert_follows(distribution, sample, *, allowance):
    """The CDF at the draws' own quantiles is within ``allowance`` plus four standard errors."""
    chances = np.array([0.025, 0.1, 0.3, 0.5, 0.7, 0.9, 0.975])
    noise = 4 * np.sqrt(chances * (1 - chances) / len(sample))
    gaps = np.abs(distribution.cdf(np.quantile(sample, chances)) - chances)
    assert (gaps <= allowance + noise).all(), gaps
