import csv
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from finetti.errors import DataError, OptionError
from finetti.stats.distributions.distribution import Normal
from finetti.stats.hierarchy.random_effects import SigmaPrior, fit_random_effects

FAMILIES = {
    "uniform": stats.uniform,
    "half-normal": stats.halfnorm,
    "half-cauchy": stats.halfcauchy,
}


def test_the_notes_hierarchical_cases(reference):
    cases = [case for name, case in reference["cases"].items() if name.startswith("hierarchical")]
    assert len(cases) == 7
    for case in cases:
        inputs = case["inputs"]
        errors = np.array(inputs["sd_C"]) / np.sqrt(inputs["n_C"])
        fit = fit_random_effects(inputs["mean_C"], errors, SigmaPrior("uniform", inputs["A"]))
        found = {
            "eta_mean": fit.mean.mean,
            "eta_sd": fit.mean.sd,
            "sigma_mean": fit.sigma.mean,
            "mu_C_mean": [group.mean for group in fit.groups],
            "mu_C_sd": [group.sd for group in fit.groups],
        }
        for name, value in found.items():
            figure = case["results"][name]
            assert value == pytest.approx(figure["exact"], abs=figure["tol"]), name


def test_crohn_agrees_with_rbest(public_data):
    with public_data("rbest_crohn.csv").open() as file:
        studies = list(csv.DictReader(file))
    fit = fit_random_effects(
        [float(study["y"]) for study in studies],
        [88 / float(study["n"]) ** 0.5 for study in studies],
        SigmaPrior("half-normal", 44),
        mean_prior=Normal(0, 88),
    )
    found = fit.sigma.mean, fit.new_group.mean, fit.new_group.sd
    assert found == pytest.approx((14.42, -49.82, 19.42), abs=0.005)


def test_eight_schools_agrees_with_posteriordb(public_data):
    schools = json.loads(public_data("eight_schools.json").read_text())
    fit = fit_random_effects(
        schools["y"], schools["sigma"], SigmaPrior("half-cauchy", 5), mean_prior=Normal(0, 5)
    )
    assert (fit.mean.mean, fit.sigma.mean) == pytest.approx((4.41, 3.60), abs=0.03)


@pytest.mark.parametrize("family", FAMILIES)
def test_against_the_joint_gaussian_and_adaptive_quadrature(family):
    y, se = np.array([1.0, 4.0, -2.0, 0.5]), np.array([0.5, 2.0, 1.0, 0.1])
    fit = fit_random_effects(y, se, SigmaPrior(family, 3), mean_prior=Normal(1, 4))

    def covariance(sigma):
        return 16 + np.diag(se**2 + sigma**2)

    def likelihood(sigma):
        return stats.multivariate_normal.pdf(y, np.ones(4), covariance(sigma))

    def integral(of, top=3 if family == "uniform" else np.inf):
        prior = FAMILIES[family](scale=3)
        return integrate.quad(lambda s: of(s) * likelihood(s) * prior.pdf(s), 0, top, epsabs=0)[0]

    def group_below_one(sigma):
        shared = 16 + sigma**2 * np.eye(4)[1]
        gain = np.linalg.solve(covariance(sigma), shared)
        return stats.norm.cdf(1, 1 + gain @ (y - 1), np.sqrt(shared[1] - gain @ shared))

    evidence = integral(lambda s: 1)
    assert fit.sigma.cdf(2.0) == pytest.approx(integral(lambda s: 1, 2) / evidence, abs=1e-4)
    expected = integral(group_below_one) / evidence
    assert fit.groups[1].cdf(1.0) == pytest.approx(expected, abs=1e-5)


def test_two_thousand_groups_pin_sigma_down():
    rng = np.random.default_rng(0)
    y = rng.normal(0, np.hypot(3, 1), 2000)
    fit = fit_random_effects(y, np.ones(2000), SigmaPrior("half-cauchy", 1))
    variance = y.var(ddof=1)
    sigma = np.sqrt(variance - 1)
    assert fit.sigma.mean == pytest.approx(sigma, rel=1e-3)
    assert fit.sigma.sd == pytest.approx(variance / sigma / np.sqrt(2 * 2000), rel=1e-2)


@given(
    st.lists(st.tuples(st.floats(-1e3, 1e3), st.floats(1e-2, 1e2)), min_size=1, max_size=8),
    st.sampled_from(list(FAMILIES)),
    st.floats(1e-2, 1e3),
)
def test_quantiles_invert_the_cdf_and_follow_a_change_of_units(groups, family, scale):
    y, se = np.array(groups).T
    chances = [1e-9, 0.025, 0.5, 0.975]
    fit = fit_random_effects(y, se, SigmaPrior(family, scale))
    quantiles = fit.groups.quantiles(chances)
    for row, group in zip(quantiles, fit.groups, strict=True):
        assert group.cdf(row) == pytest.approx(chances, rel=1e-5)
    small = fit_random_effects((y + 5) * 1e-12, se * 1e-12, SigmaPrior(family, scale * 1e-12))
    assert small.groups.quantiles(chances) * 1e12 - 5 == pytest.approx(quantiles, abs=1e-3)


def test_bad_input_is_refused():
    with pytest.raises(DataError, match="positive standard error"):
        fit_random_effects([1, 2], [1, 0], SigmaPrior("uniform", 1))
    with pytest.raises(OptionError, match="must be positive"):
        SigmaPrior("uniform", 0)
