"""Simulated units. Each function gives n units' columns, with the metric raised by ``lift``."""

import numpy as np


def normal(rng, n, lift, sd=2):
    return {"x": rng.normal(10 * (1 + lift), sd, n)}


def exponential(rng, n, lift):
    return {"x": rng.exponential(1 + lift, n)}


def conversions(rate):
    return lambda rng, n, lift: {"x": (rng.random(n) < rate * (1 + lift)).astype(float)}


def purchases(buyers, sigma):
    """A share of ``buyers``, whose spending is lognormal."""

    def draw(rng, n, lift):
        values, buys = np.zeros(n), rng.random(n) < buyers
        values[buys] = rng.lognormal(5, sigma, buys.sum()) * (1 + lift)
        return {"x": values}

    return draw


# A tail as heavy as that of the notes' E2.
revenue = purchases(0.3, 2.44)


def lognormal(rng, n, lift, sigma=1):
    return {"x": rng.lognormal(0, sigma, n) * (1 + lift)}


def pareto(rng, n, lift):
    return {"x": rng.pareto(1.5, n) * (1 + lift)}


def two_sided(rng, n, lift):
    return {"x": 10 * (1 + lift) + rng.standard_t(2, n)}


def resampled(column):
    values = column.cast(float).to_numpy()
    return lambda rng, n, lift: {"x": rng.choice(values, n) * (1 + lift)}


def orders(rng, n, lift):
    """Revenue and orders, for revenue per order."""
    count = rng.poisson(rng.gamma(0.3, 2, n)).astype(float)
    return {"x": count * rng.lognormal(3, 1.2, n) * (1 + lift), "y": count}


def clicks(rng, n, lift):
    """Clicks and heavy-tailed views, for a click-through rate."""
    views = np.ceil(rng.pareto(1.5, n) * 3).astype(int)
    return {"x": rng.binomial(views, rng.beta(1, 30, n) * (1 + lift)) * 1.0, "y": views * 1.0}


def with_history(rng, n, lift):
    """Skewed spending, and spending before, which a fifth of users lack."""
    habit = rng.lognormal(0, 0.8, n)
    before = np.where(rng.random(n) < 0.2, np.nan, habit * rng.gamma(4, 0.25, n))
    visits = 1.0 + rng.poisson(2, n)
    return {"x": habit * rng.gamma(4, 0.25, n) * (1 + lift), "y": visits, "before": before}


def persistent_whales(rng, n, lift):
    """Heavy-tailed spending by 30% of users, most of whom spent alike before."""
    habit = rng.lognormal(0, 1.5, n)
    before, after = habit * rng.gamma(4, 0.25, (2, n)) * (rng.random(n) < 0.3)
    return {"x": after * (1 + lift), "before": before}


def many_covariates(count, strength):
    """Skewed spending, and ``count`` noisy and correlated measures of a habit that drives it."""

    def draw(rng, n, lift):
        habit = rng.lognormal(0, 0.8, n)
        measures = {f"c{i}": habit * rng.gamma(2, 0.5, n) for i in range(count)}
        return {"x": habit**strength * rng.gamma(4, 0.25, n) * (1 + lift)} | measures

    return draw


def unlike_slopes(rng, n, lift):
    """The covariate predicts the metric, one way in small arms and the other in large ones."""
    before = rng.normal(size=n)
    slope = 1 if n < 1000 else -1
    return {"x": 10 * (1 + lift) + slope * before + rng.normal(size=n), "before": before}


def clusters(sizes):
    """Rows in n clusters whose sizes come from ``sizes(rng, n)``; a tenth of variance is shared."""

    def draw(rng, n, lift):
        cluster = np.repeat(np.arange(n), sizes(rng, n))
        values = rng.normal(10 * (1 + lift), 1, n)[cluster] + rng.normal(0, 3, len(cluster))
        return {"x": values, "cluster": cluster}

    return draw


equal_clusters = clusters(lambda rng, n: np.full(n, 20))
unequal_clusters = clusters(lambda rng, n: np.ceil(rng.lognormal(2.3, 1.2, n)).astype(int))
# The giant holds 30% of its arm's rows.
one_giant_cluster = clusters(lambda rng, n: np.append(np.full(n - 1, 14), 6 * (n - 1)))
