import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from finetti.errors import FinettiError
from finetti.stats.distributions.contrast import Contrast
from finetti.teaching.conjugate import Beta, Dirichlet
from tests.figures import assert_figures, cdf_gap

masses = st.floats(0.001, 500)


def ihga_posteriors(reference):
    counts = reference["cases"]["ihga_summary"]["inputs"]
    prior = Dirichlet([0.001] * 8)
    return {arm: prior.update(counts[f"{arm}_counts"]) for arm in ("treatment", "control")}


def test_the_notes_dirichlet_has_its_moments(reference):
    results = reference["cases"]["dirichlet_5_1_2"]["results"]
    model = Dirichlet([5, 1, 2])
    assert_figures(results, {"mean": model.mean, "covariance": model.covariance})
    draws = model.draws(100_000, rng=0)
    assert_figures(results, {"mean": draws.mean(axis=0), "covariance": np.cov(draws.T)}, "tol_mc")


def test_ihga_matches_the_notes_without_simulation(reference):
    results = reference["cases"]["ihga_dirichlet_multinomial"]["results"]
    ours, means = {}, []
    for arm, model in ihga_posteriors(reference).items():
        means.append(mean := model.mean_distribution())
        ours |= {f"{arm}_cell_mean": model.mean, f"{arm}_cell_sd": model.sd}
        ours |= {f"{arm}_mu_mean": mean.mean, f"{arm}_mu_sd": mean.sd}
    lift = Contrast(*means).lift
    ours |= {"ratio_mean": 1 + lift.mean, "ratio_sd": lift.sd, "ratio_p_lt1": lift.cdf(0.0)}
    ours |= {f"ratio_q{p}": 1 + lift.quantile(p) for p in (0.025, 0.5, 0.975)}
    assert ours.keys() == results.keys()
    assert_figures(results, ours)


def test_ihga_matches_the_notes_by_their_own_simulation(reference):
    rng = np.random.default_rng(0)
    treatment, control = (
        model.draws(100_000, rng=rng) @ np.arange(8)
        for model in ihga_posteriors(reference).values()
    )
    ratio = treatment / control
    ours = {"ratio_mean": ratio.mean(), "ratio_sd": ratio.std(), "ratio_p_lt1": (ratio < 1).mean()}
    assert_figures(reference["cases"]["ihga_dirichlet_multinomial"]["results"], ours, "tol_mc")


def test_faint_masses_in_every_cell_give_no_nan():
    model, coin = Dirichlet([0.001] * 8), Beta(0.001, 0.001)
    draws = model.draws(20_000, rng=0)
    np.testing.assert_allclose(draws.sum(axis=1), 1)
    np.testing.assert_allclose(draws.mean(axis=0), 1 / 8, atol=4.5 * model.sd[0] / 20_000**0.5)
    assert model.predictive(3).pmf([3, 0, 0, 0, 0, 0, 0, 0]) == pytest.approx(1 / 8, rel=0.02)
    assert model.mean_distribution().cdf(2.5) == pytest.approx(3 / 8, abs=0.005)
    assert coin.draws(20_000, rng=0).mean() == pytest.approx(0.5, abs=0.016)
    assert np.isfinite([*coin.quantile([0, 0.3, 0.5, 0.7, 1]), coin.tabulated.mean]).all()


def test_beta_updating_is_bayes_rule():
    def height(p):
        return stats.beta.pdf(p, 2, 5) * stats.binom.pmf(7, 20, p)

    evidence = integrate.quad(height, 0, 1)[0]
    posterior = Beta(2, 5).update(7, 20)
    assert posterior.sample_size == 27
    assert posterior.density(0.4) == pytest.approx(height(0.4) / evidence)
    assert posterior.cdf(0.4) == pytest.approx(integrate.quad(height, 0, 0.4)[0] / evidence)
    assert Beta(2, 5).predictive(20).pmf(7) == pytest.approx(evidence)
    assert cdf_gap(posterior.draws(20_000, rng=0), posterior.cdf) < 2.2


@given(masses, masses, st.integers(0, 50), st.integers(0, 50))
def test_two_categories_are_the_beta_model(ones, zeros, yes, no):
    beta = Beta(ones, zeros).update(yes, yes + no)
    pair = Dirichlet({"no": zeros, "yes": ones}).observe(["yes"] * yes + ["no"] * no)
    assert pair.share("yes") == beta
    assert (pair.mean[1], pair.sd[1]) == pytest.approx((beta.mean, beta.sd))
    assert beta.sd == pytest.approx(stats.beta.std(beta.ones, beta.zeros))
    assert pair.predictive(5).pmf([3, 2]) == pytest.approx(beta.predictive(5).pmf(2))
    assert pair.atoms([0, 1]).masses.tolist() == beta.atoms().masses.tolist()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Beta(0, 1), "above zero"),
        (lambda: Beta(1, 1).update(5, 4), "negative"),
        (lambda: Beta(1, 1).predictive(2.5), "whole number"),
        (lambda: Dirichlet([1, 0]), "above zero"),
        (lambda: Dirichlet([1, np.nan]), "finite"),
        (lambda: Dirichlet([1, 1]).update([1, 2, 3]), "list of 2"),
        (lambda: Dirichlet({"a": 1, "b": 1}).observe(["c"]), "'c' is not a category"),
        (lambda: Dirichlet({"a": 1, "b": 1}).mean_distribution(), "must be numbers"),
        (lambda: Dirichlet([1] * 1000).draws(10**6), "limit"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(FinettiError, match=words):
        mistake()
