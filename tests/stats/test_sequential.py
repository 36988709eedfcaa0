import numpy as np
import pytest
from scipy import integrate, stats

from finetti.stats.sequential import chance_by_plan, planned_tail, sequential_tail


@pytest.mark.parametrize(("n", "n_other"), [(30, 30), (500, 4500), (10**6, 10**6)])
def test_the_mixed_likelihood_ratio_is_twenty_at_the_boundary(n, n_other):
    z = stats.norm.isf(sequential_tail(0.025, n, n_other))
    ratios = []
    for size in 10.0 ** np.arange(1, 8):
        spread = np.sqrt(n * n_other / (n + n_other) / size)
        shifts = np.linspace(max(-9 * spread, z - 12), min(9 * spread, z + 12), 2001)
        ratio = np.exp(z * shifts - shifts**2 / 2) * stats.norm.pdf(shifts, scale=spread)
        ratios.append(integrate.simpson(ratio, x=shifts))
    assert np.mean(ratios) == pytest.approx(20, rel=1e-6)


def test_a_thousand_looks_at_a_random_walk_rarely_cross():
    sizes = np.geomspace(10, 1e8, 1000)
    steps = np.random.default_rng(0).normal(size=(2000, 1000)) * np.sqrt(np.diff(sizes, prepend=0))
    scores = np.abs(steps.cumsum(axis=1)) / np.sqrt(sizes)
    boundary = stats.norm.isf([sequential_tail(0.025, 2 * n, 2 * n) for n in sizes])
    assert (scores > 1.96).any(axis=1).mean() > 0.5
    assert 0.02 < (scores > boundary).any(axis=1).mean() <= 0.05


@pytest.mark.parametrize(("looks", "tail"), [(1, 0.025), (2, 0.025), (3, 0.005), (3, 0.2)])
def test_planned_looks_spend_the_whole_error_rate_by_a_multivariate_normal(looks, tail):
    shares = np.arange(1, 3 * looks + 1) / looks
    scores = stats.norm.isf([planned_tail(tail, share, looks) for share in shares])
    correlation = np.sqrt(np.minimum.outer(shares, shares) / np.maximum.outer(shares, shares))
    law = stats.multivariate_normal(cov=correlation, seed=0)
    assert 1 - law.cdf(scores, lower_limit=-scores) == pytest.approx(2 * tail, abs=1e-4)


@pytest.mark.parametrize(("looks", "taken", "least"), [(14, 14, 0.046), (None, 100, 0.038)])
def test_a_walk_watched_long_past_the_plan_keeps_the_error_rate(looks, taken, least):
    runs, shares = 20_000, np.arange(1, 3 * taken + 1) / taken
    walks = np.random.default_rng(0).normal(size=(runs, len(shares))).cumsum(axis=1)
    boundary = stats.norm.isf([planned_tail(0.025, share, looks) for share in shares])
    crossed = (np.abs(walks) / np.sqrt(taken * shares) > boundary).any(axis=1).mean()
    assert least < crossed < 0.05 + 3 * np.sqrt(0.05 * 0.95 / runs)


def test_the_chance_by_the_plan_is_that_of_drawn_effects():
    rng, runs = np.random.default_rng(0), 100_000
    so_far = 1.2 * np.sqrt(0.4)
    drift = rng.normal(so_far / 0.4, 1 / np.sqrt(0.4), runs)
    final = so_far + rng.normal(0.6 * drift, np.sqrt(0.6))
    assert chance_by_plan(1.2, 0.4, 0.025) == pytest.approx(np.mean(final > 1.96), abs=0.006)
