import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from finetti.stats.hierarchy.mixture import learn_mixture, updated
from finetti.stats.hierarchy.oddity import sums_of_others


def noisy(effects, rng):
    errors = rng.lognormal(0, 0.4, len(effects))
    return effects + errors * rng.normal(size=len(effects)), errors


def test_the_weights_are_those_that_plain_em_reaches():
    rng = np.random.default_rng(0)
    estimates, errors = noisy(rng.standard_t(2, 60), rng)
    counts = rng.choice([1, 0.5, 0.25], 60)
    learnt = learn_mixture(estimates, errors, counts)
    prior = learnt.prior
    spread = np.hypot(prior.scales, errors[:, None])
    densities = stats.norm.pdf(estimates[:, None], prior.locations, spread)
    weights = np.ones(len(prior.weights))
    for _ in range(3000):
        weights = weights * (counts / (densities @ weights) @ densities) + learnt.pseudo_count
        weights /= weights.sum()
    assert prior.weights == pytest.approx(weights, rel=1e-4)


def test_a_posterior_is_the_prior_times_the_likelihood():
    rng = np.random.default_rng(1)
    prior = learn_mixture(*noisy(rng.exponential(2, 300) - 1, rng)).prior
    x = np.linspace(-30, 30, 60_001)
    density = stats.norm.pdf(x[:, None], prior.locations, prior.scales) @ prior.weights
    estimates, errors = np.array([-2.0, 0.3, 5.0]), np.array([1.0, 0.2, 2.0])
    found = updated(prior, estimates, errors).quantiles([0.025, 0.5, 0.975])
    for row, estimate, error in zip(found, estimates, errors, strict=True):
        chances = np.cumsum(density * stats.norm.pdf(estimate, x, error))
        assert row == pytest.approx(
            np.interp([0.025, 0.5, 0.975], chances / chances[-1], x), abs=2e-3
        )


def test_a_lopsided_distribution_is_learnt_as_lopsided():
    rng = np.random.default_rng(2)
    effects = np.where(rng.random(4000) < 0.2, 1, -1) * rng.gamma(4, 1, 4000)
    assert learn_mixture(*noisy(effects, rng)).prior.cdf(0.0) == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("spread", [0.3, 1, 4])
def test_twenty_estimates_are_enough_for_intervals_that_cover(spread):
    rng, covered = np.random.default_rng(3), []
    for _ in range(150):
        effects = rng.normal(0, spread, 20)
        lower, upper = learn_mixture(*noisy(effects, rng)).posteriors().quantiles([0.025, 0.975]).T
        covered += [(lower < effects) & (effects < upper)]
    assert np.mean(covered) > 0.92


def test_copies_that_share_one_count_teach_no_more_than_one():
    rng = np.random.default_rng(4)
    estimates, errors = noisy(rng.normal(0, 2, 16), rng)
    copied = learn_mixture(np.tile(estimates, 16), np.tile(errors, 16), np.full(256, 1 / 16))
    assert copied.prior.weights == pytest.approx(learn_mixture(estimates, errors).prior.weights)


@settings(max_examples=25)
@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=8), st.sampled_from([-1.0, 1e-12, 1e9]))
def test_units_and_signs_carry_through(values, factor):
    estimates, errors = np.array(values), np.linspace(1, 2, len(values))
    plain = learn_mixture(estimates, errors).posteriors().quantiles(0.5)
    scaled = learn_mixture(factor * estimates, abs(factor) * errors).posteriors().quantiles(0.5)
    assert scaled / factor == pytest.approx(plain, abs=1e-3)


def test_sums_of_others_keep_a_small_value_beside_a_huge_one():
    assert sums_of_others(np.array([1e30, 1.0, 2.0])).tolist() == [3.0, 1e30, 1e30]
