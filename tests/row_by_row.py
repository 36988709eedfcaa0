"""The posterior the slow way: a Gamma weight for every row, in every draw."""

import math

import numpy as np

DRAWS = 40_000


def draws(units, prior_units=None, prior_masses=None, *, rng, count=DRAWS):
    """Draws of one arm's ratio, from its units' (numerator, denominator) rows."""
    totals = np.concatenate(
        [rng.standard_exponential((1000, len(units))) @ units for _ in range(count // 1000)]
    )
    if prior_units is not None:
        totals += rng.gamma(rng.choice(prior_masses, count)) @ prior_units
    return totals[:, 0] / totals[:, 1]


def prior_masses(n, m):
    """Masses of the bottom and the top, as docs/method/posterior.md words them."""
    u = min(n, m) / (n + m)
    u = 0.5 if u > 0.495 else u
    margin = np.clip(24 / min(n, m) - 0.06, 0, 0.12) + np.interp(u, [0.25, 0.45, 0.5], [0, 0.2, 0])
    return np.array([[u, 1 - u], [1 - u, u]]) + margin


def prior_points(arms, sign):
    """Two arms' prior units at the bottom (-1) or the top (1), from the same page."""

    def residual(units, of):
        return sign * (units @ [1, -of[:, 0].sum() / of[:, 1].sum()])

    everyone = np.concatenate(arms)
    short = min(arms, key=lambda arm: residual(arm, everyone).max())
    beyond = everyone[residual(everyone, everyone) > residual(short, everyone).max()]
    if not len(beyond):
        return [everyone[residual(everyone, everyone).argmax()]] * 2
    point, others, k = beyond.mean(axis=0), len(everyone) - len(short), len(beyond)
    chance = math.comb(others, k) / math.comb(len(everyone), k)
    unalike = chance < 0.001 or (k == others and len(everyone) >= 8)
    reach = residual(short, short).max()
    if not unalike or reach < 1e-12 or residual(point, short) <= 3 * reach:
        return [point] * 2
    share = 2 * reach / (residual(point, short) - reach)
    own = [arm[residual(arm, arm).argmax()] for arm in arms]
    return [unit + share * (point - unit) for unit in own]


def default_prior(arms):
    """For each of two arms of units, the default prior's two units and their masses."""
    masses = prior_masses(*map(len, arms))
    ends = zip(prior_points(arms, -1), prior_points(arms, 1), strict=True)
    return [(np.array(units), masses) for units in ends]


def pair(treatment, control, *, prior="default", rng):
    """Draws for two arms, each a (numerators, denominators) pair."""
    arms = [np.column_stack(np.broadcast_arrays(*a)).astype(float) for a in (treatment, control)]
    added = default_prior(arms) if prior == "default" else [(), ()]
    return [draws(arm, *extra, rng=rng) for arm, extra in zip(arms, added, strict=True)]


def assert_follows(distribution, sample, *, allowance):
    """The CDF at the draws' own quantiles is within ``allowance`` plus four standard errors."""
    chances = np.array([0.025, 0.1, 0.3, 0.5, 0.7, 0.9, 0.975])
    noise = 4 * np.sqrt(chances * (1 - chances) / len(sample))
    gaps = np.abs(distribution.cdf(np.quantile(sample, chances)) - chances)
    assert (gaps <= allowance + noise).all(), gaps
