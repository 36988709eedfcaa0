import numpy as np
import pytest
from scipy.signal import lfilter

from finetti.stats.hierarchy.convergence import r_hat_and_effective_size


@pytest.mark.parametrize("memory", [0.3, 0.9])
def test_effective_size_of_an_autoregression(memory):
    chains = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(4, 40_000)))
    r_hat, size = r_hat_and_effective_size(np.exp(chains))
    assert r_hat < 1.01
    assert size == pytest.approx(chains.size * (1 - memory) / (1 + memory), rel=0.12)


def test_chains_that_disagree_drift_or_stick_are_caught():
    noise = np.random.default_rng(0).normal(size=(4, 1000))
    apart, drifting = noise + np.array([[0], [0], [0], [1]]), noise + np.linspace(0, 2, 1000)
    for chains in (apart, drifting, np.ones((4, 1000))):
        r_hat, size = r_hat_and_effective_size(chains)
        assert r_hat > 1.05
        assert size < 400
