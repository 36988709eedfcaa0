import numpy as np
import pytest
from scipy import integrate, stats

from finetti.stats.sequential import sequential_tail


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
