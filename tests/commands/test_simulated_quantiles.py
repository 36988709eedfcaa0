"""`plan` and `check` on quantiles, held to `compare` on rows that are really drawn."""

import dataclasses

import numpy as np
import polars as pl
import pytest
from scipy import stats

from finetti import check, compare, plan
from finetti.errors import OptionError
from finetti.inference.judging.verdict import judge
from finetti.spec.inference import VerdictSpec

RUNS = 200
NOISE = 3.5 * np.sqrt(0.16 / RUNS)


def latency(rng, n):
    return rng.lognormal(5, 0.6, n)


def replays(values, arm, metric):
    """The effects of experiments on the rows of ``values``, each with these arms."""
    columns = {"arm": np.tile(arm, len(values)), "run": np.repeat(np.arange(len(values)), len(arm))}
    rows = pl.DataFrame(columns | {"value": values.ravel()})
    return compare(rows, metrics=metric, by="run").effects[1:]


def test_a_plan_matches_the_large_sample_formula():
    pilot = {"all": latency(np.random.default_rng(0), 400_000)}
    found = plan(pilot, metrics="p90(value)", lift="3%", seed=0).sizes[0]
    noise = 0.6 * np.sqrt(0.09) / stats.norm.pdf(stats.norm.ppf(0.9))
    assert found.units == pytest.approx(4 * (2.8016 * noise / np.log(1.03)) ** 2, rel=0.1)
    assert found.precision == pytest.approx(1.96 * noise * np.sqrt(4 / found.units), rel=0.05)


def test_a_plan_has_its_power_in_compare():
    rng = np.random.default_rng(0)
    pilot = latency(rng, 50_000)
    options = {"metrics": "p90(value)", "lower_is_better": "p90(value)", "seed": 0}
    units = plan({"all": pilot}, lift="15%", **options).sizes[0].units
    arm = np.arange(units) % 2
    effects = replays(rng.choice(pilot, (RUNS, units)) * (1 - 0.15 * arm), arm, "p90(value)")
    assert np.mean([e.p_better < 0.025 for e in effects]) == pytest.approx(0.8, abs=NOISE)


def test_a_plan_for_clusters_allows_for_their_likeness():
    rng = np.random.default_rng(0)
    level = np.repeat(rng.normal(0, 0.6, 20_000), 5)
    rows = pl.DataFrame({"user": np.arange(100_000) // 5, "value": np.exp(5 + level)})
    options = {"metrics": "median(value)", "lift": "5%", "seed": 0, "runs": 2000}
    users = plan(rows, cluster="user", **options).sizes[0].units
    # A user's five equal rows are worth one.
    assert users == pytest.approx(4 * (2.8016 * 0.6 * 1.2533 / np.log(1.05)) ** 2, rel=0.2)


def test_a_check_has_the_rates_of_compare():
    rng = np.random.default_rng(0)
    pilot, arm = latency(rng, 2000), np.arange(2000) < 200
    default, _ = check(
        {"control": pilot[~arm], "new": pilot[arm]}, metrics="median(value)", runs=4000, seed=0
    ).checks
    assert default.false_alarms.rate == pytest.approx(0.05, abs=4 * default.false_alarms.error)
    assert default.coverage.rate == pytest.approx(0.95, abs=4 * default.coverage.error)
    effects = replays(
        rng.choice(pilot, (RUNS, 2000)) * (1 + default.lift * arm), 1 * arm, "median(value)"
    )
    assert np.mean([e.p_better > 0.975 for e in effects]) == pytest.approx(
        default.power.rate, abs=NOISE
    )


def test_a_running_test_matches_an_urn_of_rows():
    rng = np.random.default_rng(0)
    arms = {"control": latency(rng, 500), "new": 1.1 * latency(rng, 500)}
    options = {"metrics": "median(value)", "min_lift": "2%"}
    (found,) = plan(arms, more=4000, seed=0, **options).extensions
    weights = rng.dirichlet(np.ones(500), (RUNS, 2))
    later = [
        np.concatenate(
            [np.r_[x, rng.choice(x, 2000, p=p)] for x, p in zip(arms.values(), both, strict=True)]
        )
        for both in weights
    ]
    effects = replays(np.array(later), np.arange(5000) // 2500, "median(value)")
    spec = VerdictSpec(min_lift="2%")
    verdicts = [judge([dataclasses.replace(e, segment=None)], spec) for e in effects]
    shipped = np.mean([verdict.decision == "ship" for verdict in verdicts])
    assert found.p_ship == pytest.approx(shipped, abs=3.5 * np.sqrt(0.25 / RUNS))
    assert found.expected_value is None
    with pytest.raises(OptionError, match="no total"):
        plan(arms, population=1000, **options)


@pytest.mark.parametrize(
    ("values", "code"),
    [([3.0], "no_variation"), ([1.0, 3, 3, 3, 5], "tied_quantile"), ([0.0, 0, 0, 5], "no_lift")],
)
def test_a_quantile_that_cannot_be_lifted_says_why(values, code):
    pilot = {"all": np.tile(values, 200)}
    assert plan(pilot, metrics="median(value)", lift="5%").sizes[0].notes[0].code == code
    assert check(pilot, metrics="median(value)").checks[0].notes[0].code == code


def test_no_plan_has_too_few_values_for_compare_to_estimate():
    pilot = {"all": latency(np.random.default_rng(0), 20_000)}
    found = plan(pilot, metrics="p99(value)", lift="900%", units=700, runs=100).sizes[0]
    assert [point.power > 0.9 for point in found.curve] == [False, False, False, True, True]
