import dataclasses

import numpy as np
import pytest
from scipy import stats

from finetti.commands.check import check
from finetti.errors import LimitError, OptionError
from tests.commands.acting import IHGA, conversions, revenue, summary


def near(found, rate):
    return found.rate == pytest.approx(rate, abs=4 * found.error)


@pytest.mark.parametrize("mean", [2.0, -2.0, 1e9])
def test_normal_data_give_the_textbook_rates(mean):
    values = np.random.default_rng(0).normal(mean, 1, 4000)
    for each in check({"all": values}, seed=0).checks:
        shift = each.lift * abs(values.mean()) / (values.std() * np.sqrt(2 / 2000))
        assert near(each.false_alarms, 0.05) and near(each.coverage, 0.95)
        assert near(each.power, stats.norm.cdf(shift - 1.96))


def test_rare_events_match_an_exact_sum():
    result = check(conversions(control=(3, 1000), new=(1, 1000)), runs=4000, seed=0)
    default, none, _ = result.checks
    k = np.arange(16)
    x = np.linspace(0, 0.05, 5001)
    cdfs = np.where(
        k[:, None] > 0, stats.beta.cdf(x, np.maximum(k, 1)[:, None], 1000 - k[:, None]), 1
    )
    above = np.diff(cdfs, prepend=0) @ cdfs.T
    alarms = np.abs(above - 0.5) > 0.475
    alarms[0, 0] = False
    chances = stats.binom.pmf(k, 1000, 0.002)
    assert near(none.false_alarms, chances @ alarms @ chances)
    assert default.calibrated and not none.calibrated


def test_a_lopsided_heavy_tail_matches_welch_on_the_rows():
    rng = np.random.default_rng(0)
    values = revenue(rng, 3000, sigma=2)
    default, _, gaussian = check({"control": values[150:], "new": values[:150]}, seed=0).checks
    arms = [rng.choice(values, (1000, n)) for n in (150, 2850)]
    errors = np.hypot(*(stats.sem(arm, axis=1) for arm in arms))
    welch = np.mean(np.abs(arms[0].mean(axis=1) - arms[1].mean(axis=1)) > 1.96 * errors)
    assert (gaussian.n, gaussian.n_control) == (150, 2850)
    assert gaussian.false_alarms.rate == pytest.approx(welch, abs=5 * gaussian.false_alarms.error)
    assert default.calibrated and not gaussian.calibrated


def test_lower_is_better_plants_a_fall_and_swaps_the_sides():
    options = IHGA | {"runs": 200, "seed": 0}
    up = check(**options, lift="-20%").checks[0]
    down = check(**options, lift="20%", lower_is_better="hospitalizations").checks[0]
    assert (down.lift, down.power, down.false_wins) == (-0.2, up.power, up.false_losses)


def test_the_reported_seed_repeats_the_run():
    first = check(**IHGA, runs=100)
    assert check(**IHGA, runs=100, seed=first.settings["seed"]).to_dict() == first.to_dict()


def test_what_cannot_be_checked_says_why():
    for data, code in [
        (summary(control=(100, 1, 1), new=(100, 1, 1)), "moments_only"),
        (conversions(control=(0, 50), new=(0, 50)), "no_variation"),
        ({"all": np.tile([-1.0, 1.0], 50)}, "no_lift"),
        ({"all": np.arange(50) + 4 * 10**18}, "far_from_zero"),
    ]:
        found = check(data).checks[0]
        assert (found.calibrated, found.notes[0].code) == (None, code)
    with pytest.raises(OptionError, match="side by side"):
        check(**IHGA, prior="none")
    with pytest.raises(LimitError):
        check(**IHGA, runs=10**9)


def test_the_permutation_test_has_the_power_of_real_shuffles():
    rng, runs = np.random.default_rng(0), 300
    values = revenue(rng, 600)
    found = check({"control": values[60:], "new": values[:60]}, lift="300%", seed=0).checks[0]
    rows = rng.choice(values, (runs, 600)) * np.where(np.arange(600) < 60, 4, 1)
    shuffles = rng.permuted(np.tile(np.arange(600) < 60, (1000, 1)), axis=1)
    below = (rows @ shuffles.T < rows[:, :60].sum(axis=1, keepdims=True)).mean(axis=1)
    power = np.mean(below > 0.975)
    assert found.permutation_power.rate == pytest.approx(power, abs=3.5 * np.sqrt(0.25 / runs))


def test_low_power_is_never_called_trustworthy():
    result = check(**IHGA, lift="3%", seed=0)
    default = result.checks[0]
    assert default.calibrated and not default.blind and default.power.rate < 0.1
    assert "mostly misses" in str(result) and "can be trusted" not in str(result)
    blind = dataclasses.replace(result, checks=(dataclasses.replace(default, blind=True),))
    assert "is blind" in str(blind)


def test_a_method_with_under_half_the_permutation_tests_power_is_blind():
    values = revenue(np.random.default_rng(0), 5000, sigma=2)
    arms = {"control": values[100:], "new": values[:100]}
    default, _, gaussian = check(arms, lift="300%", seed=0).checks
    assert (default.blind, gaussian.blind) == (False, True)


def test_planned_looks_are_checked_at_every_look():
    values = np.random.default_rng(0).normal(2, 1, 4000)
    default = check({"all": values}, looks=5, planned_units=1000, lift="9%", seed=0).checks[0]
    assert (default.n, default.looks) == (500, 5)
    assert near(default.false_alarms, 0.05) and near(default.coverage, 0.95)
    shift = 0.09 * values.mean() / (values.std() * np.sqrt(2 / 500))
    assert near(default.power, stats.norm.cdf(shift / np.sqrt(1.03) - 1.96))


def test_a_lift_is_planted_before_the_cap():
    values = revenue(np.random.default_rng(0), 20_000)
    default = check({"all": values}, cap=100, lift="10%", seed=0).checks[0]
    control, treated = np.minimum(values, 100), np.minimum(1.1 * values, 100)
    shift = (treated.mean() - control.mean()) / np.sqrt((treated.var() + control.var()) / 10_000)
    assert near(default.power, stats.norm.cdf(shift - 1.96)) and near(default.coverage, 0.95)
