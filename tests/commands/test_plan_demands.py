"""A plan allows for all that the verdict will ask: margins, guardrails, caps and looks."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from finetti import compare, plan
from finetti.errors import OptionError
from tests.commands.acting import revenue, squeezed_whales, summary

NOISE = 4 * np.sqrt(0.8 * 0.2 / 4000)
TABLE = summary(control=(10_000, 10, 10), new=(10_000, 10.5, 10))


def two_metrics(slowdown, n=20_000):
    arm = np.arange(n) % 2
    noise = np.repeat(np.random.default_rng(0).normal(0, 1, (2, n // 2)), 2, axis=1)
    noise = (noise - noise.mean(axis=1, keepdims=True)) / noise.std(axis=1, keepdims=True)
    return pl.DataFrame(
        {"arm": arm, "gain": 10 + arm + noise[0], "slow": 1 + slowdown * arm + noise[1]}
    )


def test_the_smallest_lift_that_matters_is_kept_from_a_result():
    result = compare(TABLE, min_lift="5%")
    found = plan(result, lift="6%", seed=0).sizes[0]
    error = np.sqrt((1.06**2 + 1.06**2) / (found.units / 2))
    assert stats.norm.cdf(0.01 / error - 1.96) == pytest.approx(0.8, abs=NOISE)
    assert plan(result, lift="4%", runs=250).sizes[0].notes[0].code == "out_of_reach"
    assert plan(result, units=found.units, seed=0).sizes[0].lift == pytest.approx(0.06, abs=5e-4)


def test_a_running_test_keeps_its_verdict():
    result = compare(two_metrics(0.1), metrics="gain", guardrails="slow<+2%")
    found = plan(result, more=20_000, runs=250, seed=0)
    assert found.verdict == result.verdict and found.verdict.decision == "do not ship"
    assert (found.extensions[0].p_ship, found.extensions[0].p_settled) == (0, 1)
    capped = plan(compare(squeezed_whales(), cap="p95"), more=40_000, runs=250, seed=0)
    assert capped.verdict.decision == "do not ship" and capped.extensions[0].p_ship < 0.01


def test_more_units_settle_an_open_guardrail_as_a_gaussian_would():
    options = {"metrics": "gain", "guardrails": "slow<+2%", "population": 1000}
    (found,) = plan(two_metrics(0), more=60_000, seed=0, **options).extensions
    now, later = np.sqrt((1 + 1.02**2) / np.array([10_000, 40_000]))
    kept = stats.norm.cdf((0.02 - 1.96 * later) / np.sqrt(now**2 - later**2))
    assert found.p_ship == pytest.approx(kept, abs=4 * found.error)
    assert found.expected_value == pytest.approx(1000 * found.p_ship, rel=1e-3)


def test_a_new_experiment_is_large_enough_for_its_guardrails():
    options = {"metrics": "gain", "seed": 0}
    (found,) = plan(two_metrics(0), guardrails="slow<+2%", lift="10%", **options).sizes
    error = np.sqrt((1 + 1.02**2) / (found.units / 2))
    assert stats.norm.cdf(0.02 / error - 1.96) == pytest.approx(0.8, abs=NOISE)
    for goal in ({"lift": "10%"}, {"units": 10_000}):
        (found,) = plan(two_metrics(0), guardrails="slow<=0", runs=250, **goal, **options).sizes
        assert found.notes[0].code == "out_of_reach"


@pytest.mark.parametrize(("lift", "adjust"), [(0.6, None), (-0.2, None), (0.2, "before")])
def test_a_capped_plan_has_its_power_when_values_are_lifted_before_the_cap(lift, adjust):
    rng = np.random.default_rng(0)
    values = revenue(rng, 100_000)
    rows = pl.DataFrame({"value": values, "before": rng.normal(size=len(values))})
    n = plan(rows, metrics="value", adjust=adjust, cap="p95", lift=lift, seed=0).sizes[0].units // 2
    both = np.r_[values, (1 + lift) * values]
    cap = np.percentile(both[both > 0], 95)
    arms = [np.minimum(factor * values, cap) for factor in (1, 1 + lift)]
    shift = abs(arms[1].mean() - arms[0].mean()) / np.sqrt((arms[0].var() + arms[1].var()) / n)
    assert stats.norm.cdf(shift - 1.96) == pytest.approx(0.8, abs=NOISE)


def test_planned_looks_have_their_power_and_average_in_a_random_walk():
    found = plan(TABLE, lift="1%", looks=14, seed=0).sizes[0]
    assert found.run_with == f"--planned-units {found.units} --looks 14"
    shares, drift = np.arange(1, 15) / 14, 0.01 / np.sqrt((1 + 1.01**2) / (found.units / 2))
    walks = np.random.default_rng(0).normal(size=(40_000, 14)).cumsum(axis=1) / np.sqrt(14)
    crossed = np.abs(walks + drift * shares) > 2.114
    assert crossed.any(axis=1).mean() == pytest.approx(0.8, abs=NOISE)
    ended = np.where(crossed.any(axis=1), shares[crossed.argmax(axis=1)], 1)
    assert found.expected_units == pytest.approx(found.units * ended.mean(), rel=0.02)


def test_a_planned_end_is_the_size_of_a_new_test_and_a_row_of_a_running_one():
    options = {"runs": 250, "seed": 0}
    found = plan(TABLE, lift="3%", planned_units=30_000, **options).sizes[0]
    assert (found.solved, found.units, found.run_with) == ("power", 30_000, "--planned-units 30000")
    result = compare(TABLE, planned_units=70_000, looks=7)
    assert 50_000 in [each.more for each in plan(result, **options).extensions]
    found = plan(result, lift="3%", **options).sizes[0]
    assert found.solved == "units" and found.run_with.endswith("--looks 7")
    with pytest.raises(OptionError, match="both set the size"):
        plan(TABLE, units=500, planned_units=600)
    with pytest.raises(OptionError, match="--planned-units"):
        plan(TABLE, looks=5)
