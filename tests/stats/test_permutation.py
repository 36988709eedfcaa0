import numpy as np
import pytest
from scipy import stats

from finetti.stats.permutation import shuffled_below


@pytest.mark.parametrize(("sigma", "n", "lift"), [(0.5, 200, 0.1), (1.5, 40, 1.0), (2.5, 20, 3.0)])
def test_agrees_with_real_shuffles(sigma, n, lift):
    rng, shuffles = np.random.default_rng(0), 4000
    treated = (np.arange(400) < n)[None] * 1.0
    for _ in range(5):
        values = rng.lognormal(0, sigma, 400) * (1 + lift * treated[0])
        totals = rng.permuted(np.tile(values, (shuffles, 1)), axis=1)[:, :n].sum(axis=1)
        exact = np.mean(totals < values[:n].sum())
        (found,) = shuffled_below(values - values.mean(), treated, np.ones((1, 400)))
        assert found == pytest.approx(
            exact, abs=0.003 + 4 * np.sqrt(exact * (1 - exact) / shuffles)
        )


def test_conversions_get_fishers_mid_p():
    ones = np.arange(8.0)
    treated, pooled = np.column_stack([1000 - ones, ones]), np.tile([9980.0, 20.0], (8, 1))
    law = stats.hypergeom(10_000, 20, 1000)
    found = shuffled_below(np.array([-0.002, 0.998]), treated, pooled)
    assert found == pytest.approx(law.cdf(ones) - law.pmf(ones) / 2, abs=0.005)
