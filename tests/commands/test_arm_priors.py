"""A prior for each arm, as Draper's equations 6 and 11 allow."""

import numpy as np
import pytest
from scipy import stats

import finetti

TABLE = {"arm": ["control", "new"], "n": [40, 50], "successes": [4, 9]}
PRIORS = {"Control": "beta:2,30", "new": finetti.Beta(5, 5)}
EXPECTED = {"control": stats.beta(6, 66), "new": stats.beta(14, 46)}


def test_each_arm_gets_its_own_conjugate_posterior():
    (effect,) = finetti.compare(TABLE, prior=PRIORS).effects
    for arm, posterior in (("control", effect.posterior_control), ("new", effect.posterior)):
        assert posterior.quantile(0.9) == pytest.approx(EXPECTED[arm].ppf(0.9), abs=1e-4)
    for row in finetti.describe(TABLE, prior=PRIORS).to_rows():
        assert row["posterior_median"] == pytest.approx(EXPECTED[row["arm"]].median(), abs=1e-4)
    (total,) = finetti.predict(TABLE, prior=PRIORS, population=1000).predictions
    assert total.expected_difference == pytest.approx(1000 * (14 / 60 - 6 / 72), rel=1e-4)


def test_a_quantile_feels_only_its_own_arms_prior():
    rows = dict.fromkeys(["control", "new"], np.arange(1.0, 22))
    priors = {"control": "none", "new": "dp:1000:50"}
    (effect,) = finetti.compare(rows, metrics="median(x)", prior=priors).effects
    assert (effect.posterior.quantile(0.5), effect.posterior_control.quantile(0.5)) == (50, 11)


@pytest.mark.parametrize("model", ["gaussian", "hdp"])
def test_borrow_gives_the_reservoir_the_controls_prior(model):
    table = {"arm": ["control", "new", "old"], "n": [40, 50, 60], "successes": [4, 9, 7]}
    options = {"exchangeable": 1, "sigma_prior": "uniform:1e-4", "model": model, "seed": 0}
    effect = finetti.borrow(table, treatment="new", prior=PRIORS, **options).effects[0]
    assert effect.posterior.mean == pytest.approx(14 / 60, abs=1e-4)
    assert effect.posterior_control.mean == pytest.approx(13 / 132, abs=0.001)


def test_the_settings_repeat_the_run():
    result = finetti.compare(TABLE, prior={"control": "beta:2,30", "new": "none"})
    assert finetti.compare(TABLE, **result.settings).effects == result.effects


@pytest.mark.parametrize(
    ("prior", "words"),
    [
        ({"new": "beta:1,1"}, "but not 'control'"),
        (PRIORS | {"nwe": "none"}, "not an arm"),
        (PRIORS | {"new": "default"}, "all arms together"),
    ],
)
def test_priors_that_do_not_fit_the_arms_are_refused(prior, words):
    with pytest.raises(finetti.OptionError, match=words):
        finetti.compare(TABLE, prior=prior)


def test_a_simulation_refuses_them():
    with pytest.raises(finetti.OptionError, match="one prior for all"):
        finetti.plan(TABLE, prior=PRIORS, lift="50%")
