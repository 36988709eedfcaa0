import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from finetti import datasets
from finetti.errors import FinettiError
from finetti.teaching.conjugate import Beta
from finetti.teaching.likelihood import Bernoulli, maximum_likelihood
from finetti.teaching.poisson_lognormal import log_chances, poisson_lognormal
from tests.figures import assert_figures


@pytest.mark.parametrize("name", ["ami_72_of_400", "ami_288_of_1600"])
def test_the_hospital_deaths_match_the_notes(reference, name):
    case = reference["cases"][name]
    model = Bernoulli(case["inputs"]["s"], case["inputs"]["n"])
    ours = {"mle": model.mle, "information": model.information, "variance": model.variance}
    ours |= {"se": model.standard_error, "wald_95": model.wald_interval()}
    assert_figures(case["results"], ours)
    fit = maximum_likelihood(model.log_likelihood, 0.5)
    numerical = {"information": fit.information[0, 0], "wald_95": fit.wald_interval()[0]}
    assert_figures(case["results"], numerical)


def test_the_likelihood_is_the_product_over_observations():
    values, p = [0, 1, 1, 0, 0], np.array([0, 0.2, 0.7, 1])
    model = Bernoulli.of(values)
    assert model.sufficient_statistic == 2
    np.testing.assert_allclose(model.likelihood(p), stats.bernoulli.pmf(np.c_[values], p).prod(0))
    assert model.score(p).tolist() == pytest.approx([np.inf, 6.25, 2 / 0.7 - 10, -np.inf])
    assert model.posterior(Beta(1, 1)) == Beta(3, 4)


@pytest.mark.parametrize("successes", [0, 20])
def test_the_wald_interval_is_unusable_at_the_ends(successes):
    model = Bernoulli(successes, 20)
    fit = maximum_likelihood(model.log_likelihood, 0.5)
    assert fit.mle[0] == pytest.approx(model.mle, abs=1e-9)
    assert abs(model.score(model.mle)) == 20
    for summary in (model, fit):
        assert summary.wald_interval() is summary.information is summary.standard_error is None
        assert [note.code for note in summary.notes] == ["wald_unusable"]
    assert 0.001 < model.posterior().quantile(0.5) < 0.999


@settings(max_examples=15)
@given(st.integers(1, 10**6), st.integers(1, 10**6))
def test_the_numerical_summary_matches_the_closed_form(ones, zeros):
    model = Bernoulli(ones, ones + zeros)
    fit = maximum_likelihood(lambda p: ones * math.log(p) + zeros * math.log1p(-p), 0.5)
    assert fit.mle[0] == pytest.approx(model.mle, abs=1e-4 * model.standard_error)
    assert fit.information[0, 0] == pytest.approx(model.information, rel=1e-3)
    assert fit.score(0.3)[0] == pytest.approx(model.score(0.3), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("centre", "scale"), [(3, 2), (1e9, 1), (0, 1e-9), (0, 1e9)])
def test_the_fit_does_not_depend_on_the_units(centre, scale):
    x = np.random.default_rng(0).normal(centre, scale, 200)
    fit = maximum_likelihood(lambda m, s: -np.sum(np.log(s) + ((x - m) / s) ** 2 / 2), [0, 1])
    np.testing.assert_allclose(fit.mle, [x.mean(), x.std()], rtol=0, atol=1e-5 * scale)
    np.testing.assert_allclose(fit.standard_error, x.std() / np.sqrt([200, 400]), rtol=1e-3)
    one_error_off = fit.likelihood(x.mean() + x.std() / 200**0.5, x.std())
    assert one_error_off == pytest.approx(math.exp(-0.5), rel=1e-4)


def test_correlated_parameters_get_the_least_squares_covariance():
    rng = np.random.default_rng(0)
    design = np.c_[np.ones(50), rng.normal(2000, 10, 50), rng.normal(size=50)]
    y = design @ [1, 0.5, -2] + rng.normal(size=50)
    fit = maximum_likelihood(lambda *b: -np.sum((y - design @ b) ** 2) / 2, [0, 0, 0])
    np.testing.assert_allclose(fit.mle, np.linalg.lstsq(design, y)[0], rtol=1e-4)
    np.testing.assert_allclose(fit.covariance, np.linalg.inv(design.T @ design), rtol=1e-3)


@pytest.mark.parametrize(
    ("log_likelihood", "start"),
    [
        (lambda a: a, 0),
        (lambda a: -abs(a - 1), 3),
        (lambda a, b: -((a + b) ** 2), [1, 2]),
        (lambda a: -np.logaddexp(0, -a), 0),
    ],
    ids=["slope", "kink", "ridge", "separation"],
)
def test_no_interval_is_given_without_a_smooth_peak(log_likelihood, start):
    assert maximum_likelihood(log_likelihood, start).wald_interval() is None


def integrated(value, location, sigma):
    def height(z):
        log_rate = location + sigma * z
        return math.exp(value * log_rate - math.exp(log_rate) - math.lgamma(value + 1) - z * z / 2)

    peak = (math.log(value + 0.5) - location) / sigma
    return math.log(integrate.quad(height, -12, 12, points=[peak])[0] / math.sqrt(2 * math.pi))


@pytest.mark.parametrize(("value", "sigma"), [(0, 0.7), (7, 0.7), (0, 2), (500, 2), (1, 0.1)])
def test_poisson_lognormal_chances_match_adaptive_quadrature(value, sigma):
    ours = log_chances(np.array([value]), np.array([-0.3]), sigma)
    assert ours[0] == pytest.approx(integrated(value, -0.3, sigma), abs=1e-6)


def test_the_parametric_model_of_ihga_agrees_with_the_notes_nonparametric_one(reference):
    group, stays, people = datasets.ihga()
    treated = group == "treatment"
    fit = poisson_lognormal(stays, treated, people)

    def slow(intercept, effect, sigma):
        rows = zip(stays, treated, people, strict=True)
        return sum(n * integrated(y, intercept + effect * t, sigma) for y, t, n in rows)

    assert fit.maximum == pytest.approx(slow(*fit.mle), abs=1e-6)
    nudges = 0.002 * np.r_[np.eye(3), -np.eye(3)]
    assert all(slow(*(fit.mle + nudge)) < fit.maximum for nudge in nudges)
    figures = reference["cases"]["ihga_dirichlet_multinomial"]["results"]
    interval = [figures[f"ratio_q{p}"]["exact"] for p in (0.025, 0.975)]
    fifth_of_an_sd = figures["ratio_sd"]["exact"] / 5
    np.testing.assert_allclose(np.exp(fit.wald_interval()[1]), interval, atol=fifth_of_an_sd)


def test_counts_with_no_extra_spread_put_sigma_at_its_edge():
    fit = poisson_lognormal([1, 2, 2, 3], [0, 0, 1, 1], [50, 50, 50, 50])
    np.testing.assert_allclose(fit.mle, [math.log(1.5), math.log(2.5 / 1.5), 0], atol=1e-4)
    assert fit.wald_interval() is None


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Bernoulli(5, 4), "no more successes"),
        (lambda: Bernoulli(0, 0), "needs an observation"),
        (lambda: Bernoulli.of([0, 2]), "0 or 1"),
        (lambda: Bernoulli(1, 4).score(1.5), "above 1"),
        (lambda: Bernoulli(1, 4).wald_interval(level=95), "such as 0.95"),
        (lambda: maximum_likelihood(np.log, -1), "Start somewhere else"),
        (lambda: poisson_lognormal([0.5, 1], [0, 1]), "whole values"),
        (lambda: poisson_lognormal([0, 1], [0, 1]), "each arm"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(FinettiError, match=words):
        mistake()
