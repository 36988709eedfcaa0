import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from finetti.errors import FinettiError
from finetti.teaching.conjugate import Beta
from finetti.teaching.process import DirichletProcess
from tests.figures import cdf_gap

DATA = [0, 0, 0, 1.5, 2, 9]
POSTERIOR = DirichletProcess(3, stats.Normal(mu=2, sigma=3)).update(DATA)
# F(2) is Beta: half of the prior's 3, and five of the six values, lie at or below 2.
AT_TWO = stats.beta(1.5 + 5, 1.5 + 1)

samples = st.lists(st.integers(-5, 5), max_size=20)


@given(st.floats(0.001, 100), samples, samples)
def test_updating_is_equation_7_in_any_order(alpha, first, second):
    prior, x = DirichletProcess(alpha, stats.norm()), np.arange(-6.0, 7)
    posterior = prior.update(second).update(*np.unique(first, return_counts=True))
    below = alpha * stats.norm.cdf(x) + (np.c_[first + second] <= x).sum(axis=0)
    assert posterior.alpha == pytest.approx(alpha + len(first + second))
    np.testing.assert_allclose(posterior.cdf_band(x).mean, below / posterior.alpha)
    assert posterior.atoms().masses.sum() == pytest.approx(posterior.alpha)
    assert prior.alpha == alpha


def test_bands_are_beta_intervals_and_close_outside_the_support():
    band = POSTERIOR.cdf_band(2, level=0.9)
    assert (*band.lower, *band.upper) == pytest.approx(AT_TWO.interval(0.9))
    ends = DirichletProcess.empirical(DATA).cdf_band([-1, 9])
    assert ends.lower.tolist() == ends.upper.tolist() == [0, 1]


@pytest.mark.parametrize("route", ["draw", "stick_breaking"])
def test_draws_of_f_have_beta_margins(route):
    rng = np.random.default_rng(0)
    draws = [getattr(POSTERIOR, route)(tolerance=1e-4, rng=rng) for _ in range(2000)]
    assert cdf_gap([draw.cdf(2.0) for draw in draws], AT_TWO.cdf) < 2.2
    assert cdf_gap([d.weights @ d.values for d in draws], POSTERIOR.mean_distribution().cdf) < 2.2
    assert 1e-5 < max(draw.truncation_error for draw in draws) <= 1e-4


def test_the_urn_is_beta_binomial():
    rng = np.random.default_rng(0)
    counts = np.array([(POSTERIOR.polya_urn(12, rng=rng) <= 2).sum() for _ in range(3000)])
    expected = np.diff([0, *stats.betabinom.cdf(range(4, 13), 12, *AT_TWO.args)])
    assert stats.chisquare(np.bincount(np.maximum(counts - 4, 0)), 3000 * expected).pvalue > 1e-4


def test_the_urn_shows_as_many_distinct_values_as_theory_says():
    new = 50 / (50 + np.arange(100_000))
    found = len(set(DirichletProcess(50, stats.norm()).polya_urn(100_000, rng=0)))
    assert abs(found - new.sum()) < 4 * np.sqrt(new @ (1 - new))


def test_the_gini_coefficient_of_zeros_and_ones_is_the_share_of_zeros():
    def gini(values, weights):
        return weights @ np.abs(values - values[:, None]) @ weights / (2 * weights @ values)

    process = DirichletProcess.empirical([0, 1], [14, 6])
    found = process.distribution_of(gini, draws=3000, rng=0)
    assert cdf_gap(found.values[::2], stats.beta(14, 6).cdf) < 2.2


@pytest.mark.parametrize(("alpha", "error"), [(0.5, 1e-3), (20, 1e-4)])
def test_the_mean_of_a_cauchy_process_is_cauchy(alpha, error):
    x = np.array([-30, -2, -0.3, 0, 1, 8])
    ours = DirichletProcess(alpha, stats.cauchy()).mean_distribution().cdf(x)
    np.testing.assert_allclose(ours, stats.cauchy.cdf(x), atol=error)


def test_a_heavy_tailed_base_does_not_swamp_the_data():
    rng = np.random.default_rng(0)
    process = DirichletProcess(5, stats.lognorm(2)).update(rng.lognormal(size=100))
    means = process.distribution_of(np.dot, draws=2000, rng=rng).values[::2]
    assert cdf_gap(means, process.mean_distribution().cdf) < 2.2


@pytest.mark.parametrize(
    ("base", "mean", "variance"),
    [
        (stats.gamma(2), 2, 2),
        (stats.poisson(3), 3, 3),
        (stats.Binomial(n=10, p=0.3), 3, 2.1),
        (Beta(1, 1), 1 / 2, 1 / 12),
        ([0, 0, 0, 4], 1, 3),
        ({0: 0.75, 4: 0.25}, 1, 3),
    ],
)
def test_any_base_gives_the_mean_its_known_moments(base, mean, variance):
    found = DirichletProcess(4, base).mean_distribution()
    assert (found.mean, found.sd**2) == pytest.approx((mean, variance / 5), rel=1e-6)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: DirichletProcess(0, [1]), "empirical"),
        (lambda: DirichletProcess(1, []), "at least one value"),
        (lambda: DirichletProcess.empirical([]), "at least one value"),
        (lambda: DirichletProcess(1, ["a"]), "must be numbers"),
        (lambda: DirichletProcess(1, stats.gamma), "parameters filled in"),
        (lambda: DirichletProcess(1, stats.gamma(-1)), "finite"),
        (lambda: POSTERIOR.update([1, np.nan]), "missing"),
        (lambda: POSTERIOR.update([1, 2], [1]), "list of 2"),
        (lambda: POSTERIOR.stick_breaking(tolerance=0), "tolerance"),
        (lambda: DirichletProcess(1e9, [0, 1]).stick_breaking(), "limit"),
        (lambda: POSTERIOR.distribution_of(lambda *_: np.nan, draws=2), "function's results"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(FinettiError, match=words):
        mistake()
