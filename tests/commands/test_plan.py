import numpy as np
import polars as pl
import pytest
from scipy import stats

from finetti.commands.borrow import borrow
from finetti.commands.check import check
from finetti.commands.compare import compare
from finetti.commands.plan import plan
from finetti.datasets import shop
from finetti.errors import OptionError
from finetti.stats.sequential import sequential_tail
from tests.commands.acting import IHGA, conversions, revenue, summary

# Four simulation errors of a power near 80% from 4,000 runs.
POWER_NOISE = 4 * np.sqrt(0.8 * 0.2 / 4000)


def size(data=None, **options):
    return plan(data, seed=0, **options).sizes[0]


def power_of_rates(rate, lift, n, n_control, tail=0.025):
    treated = rate * (1 + lift)
    error = np.sqrt(treated * (1 - treated) / n + rate * (1 - rate) / n_control)
    return stats.norm.cdf(abs(treated - rate) / error - stats.norm.isf(tail))


@pytest.mark.parametrize(
    ("lift", "split", "tail"),
    [
        (0.1, "control=1,new=1", 0.025),
        (-0.1, "control=9,new=1", 0.025),
        (0.1, "control=2,a=1,b=3", 0.0125),
    ],
)
def test_units_for_a_lift_match_the_textbook(lift, split, tail):
    found = size(baseline="10%", lift=lift, split=split, units_per_day=1000)
    arms = dict(found.units_per_arm)
    power = power_of_rates(
        0.1, lift, n_control=arms.pop("control"), n=min(arms.values()), tail=tail
    )
    assert power == pytest.approx(0.8, abs=POWER_NOISE)
    assert found.days == np.ceil(found.units / 1000)


def test_smallest_lift_and_power_match_the_textbook():
    lift = size(baseline=0.3, units=20_000, power="90%").lift
    assert power_of_rates(0.3, lift, 10_000, 10_000) == pytest.approx(0.9, abs=POWER_NOISE)
    found = size(baseline=0.3, units=20_000, lift="7%", sequential=True)
    exact = power_of_rates(0.3, 0.07, 10_000, 10_000, sequential_tail(0.025, 10_000, 10_000))
    assert found.power == pytest.approx(exact, abs=4 * found.error)


def test_a_summary_table_is_planned_as_gaussian():
    found = size(summary(control=(5000, 20, 30)), precision="2%")
    assert found.units == pytest.approx(4 * (1.95996 * 1.5 / 0.02) ** 2, rel=0.01)
    assert [note.code for note in found.notes] == ["moments_only"]


def test_a_heavy_tailed_plan_has_its_power_and_precision_in_compare():
    rng, runs = np.random.default_rng(0), 400
    pilot = revenue(rng, 20_000)
    found = size({"all": pilot}, lift="60%")
    arm = np.tile(np.arange(found.units) % 2, runs)
    rows = pl.DataFrame({"arm": arm, "run": np.repeat(np.arange(runs), found.units)})
    idle = rng.choice(pilot, len(arm))
    effects = compare(rows.with_columns(value=idle * (1 + 0.6 * arm)), by="run").effects[1:]
    power = np.mean([effect.p_better > 0.975 for effect in effects])
    assert power == pytest.approx(0.8, abs=3.5 * np.sqrt(0.16 / runs))
    effects = compare(rows.with_columns(value=idle).head(100 * found.units), by="run").effects[1:]
    widths = [(effect.lift.upper - effect.lift.lower) / 2 for effect in effects]
    assert found.precision == pytest.approx(np.median(widths), rel=0.15)


def test_adjusting_needs_fewer_units():
    before, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    rows = pl.DataFrame({"before": before, "value": 10 + 0.8 * before + 0.6 * noise})
    found = size(rows, adjust="before", lift="1%", runs=2000)
    assert found.units == pytest.approx(4 * (2.8016 * 0.6 / 0.1) ** 2, rel=0.12)


def test_goals_out_of_reach_say_so_and_each_metric_has_its_direction():
    assert size(baseline=0.9, units=20).notes[0].code == "out_of_reach"
    metrics = ["p90(latency)", "latency"]
    sizes = plan(shop(2000), metrics=metrics, lower_is_better="latency", lift="5%", runs=500).sizes
    assert [each.lift for each in sizes] == [0.05, -0.05]


def test_a_running_test_matches_the_gaussian_closed_forms():
    table = summary(control=(10_000, 10, 10), new=(10_000, 10.1, 10))
    (found,) = plan(table, more=60_000, population=1000, value=3, cost=0.1, seed=0).extensions
    now, later = 10 * np.sqrt(2 / 10_000), 10 * np.sqrt(2 / 40_000)
    moved = stats.norm(0.1, np.sqrt(now**2 - later**2))
    settled = moved.sf(1.96 * later) + moved.cdf(-1.96 * later)
    assert found.p_settled == pytest.approx(settled, abs=4 * found.error)
    assert found.p_ship == pytest.approx(moved.sf(1.96 * later), abs=4 * found.error)
    gain, sd = 1000 * (3 * 0.1 - 0.1), 3000 * moved.std()
    value = sd * stats.norm.pdf(gain / sd) - gain * stats.norm.sf(gain / sd)
    assert found.expected_value == pytest.approx(value, rel=1e-3)


def test_the_value_of_more_data_matches_the_beta_binomial():
    data = conversions(control=(10, 50), new=(12, 50))
    (found,) = plan(data, prior="beta:1,1", more=80, seed=0, runs=100).extensions
    k = np.arange(41)
    chances = np.outer(stats.betabinom.pmf(k, 40, 13, 39), stats.betabinom.pmf(k, 40, 11, 41))
    gains = np.subtract.outer(13 + k, 11 + k) / 92
    assert found.expected_value == pytest.approx(
        (chances * np.maximum(gains, 0)).sum() - 2 / 52, rel=0.02
    )


def test_a_running_test_of_large_values_keeps_their_digits():
    arms = {"control": np.arange(100) % 5, "new": np.arange(100) % 5 + (np.arange(100) < 20)}
    far = {arm: values + 4 * 10**18 for arm, values in arms.items()}
    plain, shifted = (plan(data, more=500, seed=0).extensions[0] for data in (arms, far))
    assert shifted.p_settled == pytest.approx(plain.p_settled, abs=5 * plain.error)


def test_a_running_test_says_how_many_more():
    result = plan(**IHGA, lower_is_better="hospitalizations", seed=0)
    more = result.units_to_settle["treatment"]
    (found,) = plan(**IHGA, lower_is_better="hospitalizations", more=more, seed=1).extensions
    assert found.p_settled == pytest.approx(0.8, abs=0.05)
    assert found.p_ship > 0.7 and result.verdict.decision == "undecided"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lift": "5%"}, "either pilot data or a rate"),
        ({"baseline": "5%"}, "what to plan for"),
        ({"baseline": 0, "lift": "5%"}, "--baseline"),
        ({"baseline": 5, "lift": "5%"}, "% sign"),
        ({"baseline": "60%", "lift": "80%"}, "out of reach"),
        ({"baseline": "5%", "lift": 0}, "out of reach"),
        ({"baseline": "5%", "lift": "5%", "power": "100%"}, "--power"),
        ({"baseline": "5%", "lift": "5%", "precision": "1%"}, "by itself"),
        ({"baseline": "5%", "lift": "5%", "cluster": "store"}, "needs pilot data"),
        ({"baseline": "5%", "lift": "5%", "more": 10}, "running test"),
        ({"baseline": "5%", "lift": "5%", "units_per_day": 0}, "--units-per-day"),
        ({"baseline": "5%", "lift": "5%", "split": "a=9,b=1"}, "--control"),
        ({"baseline": "5%", "lift": "5%", "method": "bootstrap"}, "too slow"),
        ({"baseline": "5%", "units": 3}, "--units"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        plan(**options)


def test_a_plan_is_a_flat_table():
    result = plan(baseline="10%", lift="20%", runs=250, seed=0)
    assert result.to_polars()["units"].to_list() == [result.sizes[0].units]
    assert result.to_dict()["sizes"][0]["curve"][2] == {
        "units": result.sizes[0].units,
        "power": 0.8,
    }


def test_a_finished_result_stands_for_its_data_and_settings():
    arms = conversions(old=(90, 900), new=(15, 100))
    options = {"control": "old", "split": "old=90,new=10", "level": 0.9}
    asked = {"more": 1000, "runs": 250, "seed": 0}
    expected = plan(arms, **options, **asked).extensions
    assert plan(compare(arms, **options), **asked).extensions == expected
    borrowed = borrow(arms | conversions(may=(50, 500)), treatment="new", pool="may", **options)
    found = plan(borrowed, **asked)
    assert found.extensions == expected
    assert "not_borrowed" in [note.code for note in found.notes]
    assert (
        check(borrowed, runs=100, seed=0).checks == check(arms, **options, runs=100, seed=0).checks
    )


def test_planned_clusters_are_called_clusters_and_add_up():
    rows = shop(2000).with_columns(store=pl.int_range(2000) // 10)
    result = plan(rows, metrics="orders", cluster="store", lift="30%", runs=250, seed=0)
    assert "units_are_clusters" in [note.code for note in result.notes]
    assert result.sizes[0].units == sum(result.sizes[0].units_per_arm.values())


def test_the_settings_repeat_a_plan_from_a_rate():
    first = plan(baseline="5%", lift="10%", lower_is_better="rate", runs=250)
    assert plan(**first.settings).sizes == first.sizes


def test_a_resampled_result_is_planned_for_exactly():
    result = compare(**IHGA, method="bayesian-bootstrap", draws=200)
    assert plan(result, more=100, runs=100).settings["method"] == "exact"
