"""Simulated units. Each function gives n units' columns, with the metric raised by ``lift``."""

import numpy as np


def normal(rng, n, lift):
    return {"x": rng.normal(10 * (1 + lift), 2, n)}


def conversions(rate):
    return lambda rng, n, lift: {"x": (rng.random(n) < rate * (1 + lift)).astype(float)}


def revenue(rng, n, lift):
    """70% zeros and a lognormal tail as heavy as that of the notes' E2."""
    values = np.zeros(n)
    buyers = rng.binomial(n, 0.3)
    values[:buyers] = rng.lognormal(5, 2.44, buyers) * (1 + lift)
    return {"x": rng.permutation(values)}


def lognormal(rng, n, lift):
    return {"x": rng.lognormal(0, 1, n) * (1 + lift)}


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
