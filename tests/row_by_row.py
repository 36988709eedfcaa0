"""The posterior the slow way: a Gamma weight for every row, in every draw."""

import itertools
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


def outward(units, of, sign):
    """The units' residuals about the ratio ``of`` some units, toward the bottom (-1) or top (1)."""
    return sign * (units @ [1, -of[:, 0].sum() / of[:, 1].sum()])


def shared_point(arms, sign):
    """At one end: the point, which arm falls short, and whether that is beyond chance."""
    everyone = np.concatenate(arms)
    flat = [arm for arm in arms if np.ptp(outward(arm, arm, 1)) < 1e-12]
    # Toward the other arm, units are ranked about the ratio of an arm in which all have the same.
    about = flat[0] if flat and outward(everyone, flat[0], sign).sum() > 0 else everyone
    residuals = outward(everyone, about, sign)
    reaches = [outward(arm, about, sign).max() for arm in arms]
    short, beyond = np.argmin(reaches), everyone[residuals > min(reaches)]
    point = (beyond.sum(axis=0) + everyone[residuals.argmax()] / 2) / (len(beyond) + 0.5)
    others, k = len(arms[1 - short]), len(beyond)
    chance = math.comb(others, k) / math.comb(len(everyone), k)
    return point, short, chance < 0.001 or (k == others and len(everyone) >= 8)


def default_prior(arms):
    """For each of two arms of units, the default prior's two units and their masses."""
    ends = {sign: shared_point(arms, sign) for sign in (-1, 1)}
    found = [], []
    for sign, (point, short, _) in ends.items():
        own = [arm[outward(arm, arm, sign).argmax()] for arm in arms]
        shares = [1.0, 1.0]
        for index, way in itertools.product((0, 1), (-1, 1)):
            arm = arms[index]
            start, wanted = outward(np.array([own[index], point]), arm, way)
            limit = 3 * outward(arm, arm, way).max()
            if ends[way][2] and 1e-12 < limit < wanted:
                shares[index] = (limit - start) / (wanted - start)
        for units, unit, share in zip(found, own, shares, strict=True):
            units.append(unit + min(share, shares[short]) * (point - unit))
    return [(np.array(units), prior_masses(*map(len, arms))) for units in found]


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
