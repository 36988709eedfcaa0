import itertools
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from finetti.commands.borrow import borrow
from finetti.commands.compare import compare
from finetti.commands.predict import predict
from finetti.datasets import shop
from finetti.errors import OptionError
from finetti.stats.distributions.distribution import CdfTable
from tests.commands.acting import IHGA, conversions, revenue, squeezed_whales, summary

# What docs/method/totals.md promises of a CDF.
ERROR = 0.01
DRAWS = 20_000
# The Dvoretzky-Kiefer-Wolfowitz bound on a CDF of this many draws, failing once in 10,000.
CDF_NOISE = np.sqrt(np.log(2e4) / (2 * DRAWS))


def total(data, **options):
    return predict(data, **options).predictions[0]


def urn_totals(values, units, rng):
    """Pólya's urn, unit by unit: each new unit copies one of all those before it."""
    urn = np.tile(np.r_[values, np.zeros(units)], (DRAWS, 1))
    for size in range(len(values), len(values) + units):
        urn[:, size] = urn[np.arange(DRAWS), rng.integers(size, size=DRAWS)]
    return urn[:, len(values) :].sum(axis=1)


@pytest.mark.parametrize("units", [5, 40, 500])
def test_matches_the_urn_run_unit_by_unit(units):
    rng = np.random.default_rng(0)
    arms = {"control": revenue(rng, 150), "new": revenue(rng, 100)}
    found = total(arms, population=units, prior="none")
    control, new = (urn_totals(values, units, rng) for values in arms.values())
    for estimate, draws in [(found.total, new), (found.total_difference, new - control)]:
        points = np.quantile(draws, [0.025, 0.3, 0.7, 0.9, 0.975]) + 1e-6
        expected = (draws[:, None] <= points).mean(axis=0)
        assert estimate.cdf(points) == pytest.approx(expected, abs=CDF_NOISE)


@pytest.mark.parametrize("units", [1, 30, 20_000])
def test_matches_the_beta_binomial(units):
    data = conversions(control=(20, 100), new=(30, 100))
    found, exact = total(data, population=units, prior="beta:2,3"), stats.betabinom(units, 32, 73)
    points = exact.ppf([0.025, 0.25, 0.5, 0.75, 0.975])
    assert found.total.cdf(points + 0.5) == pytest.approx(exact.cdf(points), abs=ERROR)
    assert units > 30 or found.total.median == exact.median()


@pytest.mark.parametrize("units", [10, 1000, 10**12])
def test_matches_the_dirichlet_multinomial_moments(units):
    stays = np.repeat(np.arange(7), [147, 83, 37, 13, 3, 1, 1])
    found = total(**IHGA, population=units, prior="none").total
    sd = np.sqrt(units * stays.var() * (285 + units) / 286)
    assert found.mean == pytest.approx(units * stays.mean(), abs=ERROR * sd)
    assert found.sd == pytest.approx(sd, rel=ERROR)


def test_a_summary_table_gives_the_gaussian_closed_form():
    found = total(summary(control=(400, 10, 4), new=(400, 11, 6)), population=200, periods=3)
    exact = stats.norm(600, np.sqrt((16 + 36) * (600 + 600**2 / 400)))
    difference = found.total_difference
    assert (difference.lower, difference.upper) == pytest.approx(exact.interval(0.95))
    assert found.p_better == pytest.approx(exact.sf(0))


def test_a_ratio_counts_its_denominator():
    rng = np.random.default_rng(0)
    users = shop(4000, rng=1)
    options = {"arm": "variant", "control": "old", "metrics": ["revenue/orders"], "prior": "none"}
    found = total(users, population=600, **options).total
    x, y = users.filter(variant="new").select("revenue", "orders").to_numpy().T
    counts = rng.multinomial(round(600 / y.mean()), rng.dirichlet(np.ones(len(x)), 2000))
    draws = 600 * (counts @ x) / (counts @ y)
    assert found.median == pytest.approx(np.median(draws), abs=0.15 * draws.std())
    assert found.sd == pytest.approx(draws.std(), rel=0.1)


@pytest.mark.parametrize("method", ["exact", "gaussian"])
def test_adjusting_narrows_the_gap_but_not_the_units_or_the_covariates_mean(method):
    rng = np.random.default_rng(0)
    before = rng.normal(size=4000)
    rows = pl.DataFrame({"arm": np.arange(4000) % 2, "before": before})
    rows = rows.with_columns(value=before + rng.normal(0, 0.3, 4000))
    few, many = (total(rows, adjust="before", method=method, population=n) for n in (10, 10**9))
    assert few.total.sd == pytest.approx(np.sqrt(10 * 1.09), rel=0.06)
    assert many.total.sd == pytest.approx(1e9 * np.sqrt(0.09 / 2000 + 1 / 4000), rel=0.06)
    assert many.total_difference.sd == pytest.approx(1e9 * 0.3 * np.sqrt(2 / 2000), rel=0.06)


def test_a_result_stands_in_for_its_data():
    direct = predict(**IHGA, population=5000).to_dict()
    assert predict(compare(**IHGA), population=5000).to_dict() == direct
    assert json.dumps(direct, allow_nan=False)
    with pytest.raises(OptionError, match="finished result"):
        predict(compare(**IHGA), population=5000, prior="none")


def test_a_borrowed_result_keeps_its_posterior():
    groups = {"T": 10.3, "C1": 10.0, "C2": 10.1, "C3": 10.1}
    table = summary(**{name: (10_000, mean, 10) for name, mean in groups.items()})
    borrowed = borrow(table, treatment="T", control="C1")
    (found,) = predict(borrowed, population=10**12).predictions
    difference = borrowed.effects[0].difference
    assert found.total_difference.lower / 1e12 == pytest.approx(difference.lower, abs=1e-3)
    assert found.expected_difference / 1e12 == pytest.approx(difference.mean, abs=1e-4)


@pytest.mark.parametrize("units", [400, 1000])
def test_conversions_are_binomial_at_a_borrowed_rate(units):
    arms = conversions(T=(420, 4000), C1=(380, 4000), C2=(405, 4000), C3=(395, 4000))
    borrowed = borrow(arms, treatment="T", control="C1", pool=["C2", "C3"])
    rates = borrowed.effects[0].posterior_control.quantile((np.arange(2000) + 0.5) / 2000)
    counts = np.arange(200.0)
    exact = stats.binom.cdf(counts[:, None], units, rates).mean(axis=1)
    found = total(borrowed, population=units).total_control
    assert found.cdf(counts) == pytest.approx(exact, abs=ERROR)


def test_large_values_keep_their_digits():
    rng = np.random.default_rng(0)
    arms = {"control": rng.integers(5, size=300), "new": rng.integers(6, size=300)}
    plain = total(arms, population=1000).total_difference
    far = total({arm: x + 4 * 10**18 for arm, x in arms.items()}, population=1000).total_difference
    assert far.upper == pytest.approx(plain.upper, abs=0.1 * plain.sd)


def test_one_metric_without_a_total_does_not_cost_the_others():
    users = shop(2000).with_columns(flat=1.0)
    metrics = ["p90(latency)", "flat", "revenue"]
    found = predict(users, arm="variant", control="old", metrics=metrics, population=10).predictions
    assert [each.total is None for each in found] == [True, True, False]
    assert found[0].notes and found[1].notes


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"population": 0},
        {"population": 2.5},
        {"population": float("nan")},
        {"population": 1e16},
        {"population": 10, "periods": -1},
        {"population": "many"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(OptionError, match=r"--population|--by"):
        predict(**IHGA, **options)


@settings(max_examples=15)
@given(st.integers(0, 30), st.integers(1, 30), st.integers(1, 10**9))
def test_a_count_of_conversions_stays_within_the_population(control, new, units):
    found = total(conversions(control=(control, 40), new=(new, 40)), population=units)
    for arm in (found.total, found.total_control):
        assert 0 <= arm.lower <= arm.median <= arm.upper <= units


def test_a_small_population_copies_its_own_units():
    values = np.arange(30.0)
    found = total({"control": values, "new": values}, population=90, prior="none").total
    assert found.sd == pytest.approx(np.sqrt(90 * values.var() * 120 / 31), rel=1e-3)


def test_quantiles_alone_are_refused():
    with pytest.raises(OptionError, match="no total"):
        predict(**IHGA | {"metrics": ["p50(hospitalizations)"]}, population=10)


def test_a_whale_leaves_the_totals_without_it_resolved():
    values = np.r_[np.random.default_rng(0).pareto(0.3, 100_000), 1e30]
    found = total({"control": values, "new": values}, population=500_000, prior="none").total
    # The whale's count is geometric with mean 5, so one total in six has no whale.
    assert found.median == pytest.approx(3e30, rel=0.01)
    assert found.cdf(1e29) == pytest.approx(1 / 6, abs=ERROR)
    assert 0 < found.lower < 1e3 * np.sort(values)[-2]


def test_the_seed_changes_nothing():
    first, second = (predict(**IHGA, population=50, seed=seed).to_dict() for seed in (0, 1))
    assert first == second


@pytest.mark.parametrize("price", [1, 9.99])
def test_a_gap_in_conversions_is_whole(price):
    data = {arm: price * x for arm, x in conversions(control=(20, 100), new=(30, 100)).items()}
    found, counts = total(data, population=40, prior="none"), np.arange(41)
    new, old = (stats.betabinom(40, k, 100 - k).pmf(counts) for k in (30, 20))
    exact = np.convolve(new, old[::-1]).cumsum()
    gap = found.total_difference
    quantiles = exact.searchsorted([0.025, 0.5, 0.975]) - 40
    assert [gap.lower, gap.median, gap.upper] == pytest.approx(price * quantiles, rel=1e-12)
    assert found.p_better == pytest.approx(1 - (exact[39] + exact[40]) / 2, abs=ERROR)


def test_totals_that_are_often_both_zero_tie():
    rng = np.random.default_rng(0)
    arms = {"control": revenue(rng, 3000), "new": revenue(rng, 3000)}
    found = total(arms, population=2, prior="none")
    zeros = [(x == 0).sum() for x in arms.values()]
    both = np.prod([k * (k + 1) / (3000 * 3001) for k in zeros])
    assert found.total.lower == found.total_difference.median == 0
    assert np.diff(found.total_difference.cdf([-1e-9, 0])) == pytest.approx(both, abs=ERROR)
    ends = [found.total_difference.lower, found.total_difference.upper]
    assert found.total_difference.cdf(ends) == pytest.approx([0.025, 0.975], abs=1e-3)


def test_a_perfectly_balanced_covariate_still_sharpens_the_mean():
    rng = np.random.default_rng(0)
    before = np.repeat(rng.normal(size=500), 2)
    rows = pl.DataFrame({"arm": np.arange(1000) % 2, "before": before})
    rows = rows.with_columns(value=before + rng.normal(0, 0.3, 1000))
    found = total(rows, adjust="before", population=100, prior="none").total_difference
    own = sum(rows.filter(arm=arm)["value"].var() for arm in (0, 1))
    doubt = compare(rows, adjust="before", prior="none").effects[0].difference.sd
    assert found.sd == pytest.approx(np.sqrt(100 * own + (100 * doubt) ** 2), rel=0.005)


@pytest.mark.parametrize("prices", [(0, 4.99, 12.5, 199), (9.99, 10.49, 10.99), (-0.3, 0.1, 0.2)])
@pytest.mark.parametrize("units", [1, 3])
def test_a_few_sales_come_to_exact_prices_and_tie(prices, units):
    sold = {"control": [50, 30, 20, 9][: len(prices)], "new": [40, 35, 25, 12][: len(prices)]}
    found = total(
        {k: np.repeat(prices, n) for k, n in sold.items()}, population=units, prior="none"
    )
    picks = itertools.combinations_with_replacement(range(len(prices)), units)
    counts = np.array([np.bincount(each, minlength=len(prices)) for each in picks])
    old, new = (stats.dirichlet_multinomial(n, units).pmf(counts) for n in sold.values())
    cents = counts @ np.rint(100 * np.array(prices))
    gaps, both = np.subtract.outer(cents, cents).ravel(), np.outer(new, old).ravel()
    for estimate, values, chances in [
        (found.total, cents, new),
        (found.total_difference, gaps, both),
    ]:
        exact = CdfTable.discrete(values / 100, chances)
        ends = [estimate.lower, estimate.median, estimate.upper]
        least, most = exact.quantile(np.add.outer([-ERROR, ERROR], [0.025, 0.5, 0.975]))
        assert np.isin(ends, exact.values).all() and (least <= ends).all() and (ends <= most).all()
        assert estimate.cdf(exact.values) == pytest.approx(exact.cdf(exact.values), abs=ERROR)
    assert found.p_better == pytest.approx(both @ (np.sign(gaps) + 1) / 2, abs=ERROR)


@pytest.mark.parametrize("kind", ["capped", "narrow"])
def test_one_unit_shows_what_is_inside_a_bin(kind):
    rng = np.random.default_rng(0)
    capped = np.minimum(rng.lognormal(3, 1, (2, 1000)), 15)
    old, new = capped if kind == "capped" else np.c_[rng.normal(100, 1, (2, 1000)), [0, 0]]
    found = total({"control": old, "new": new}, population=1, prior="none")
    exact = (np.sign(np.subtract.outer(new, old)).mean() + 1) / 2
    assert found.p_better == pytest.approx(exact, abs=0.01)
    assert kind != "capped" or found.total.median == 15


def buyers(values):
    rng = np.random.default_rng(0)
    before = rng.lognormal(0, 1, 4000)
    spend = (rng.random(4000) < 0.08 * before) * rng.choice(values, 4000)
    rows = np.arange(4000)
    return pl.DataFrame({"arm": rows % 2, "who": rows % 400, "before": before, "value": spend})


@pytest.mark.parametrize("values", [[1.0], [4.99, 12.5, 199]])
def test_adjusted_totals_of_zero_still_tie(values):
    options = {"arm": "arm", "metrics": "value", "population": 2}
    raw, found = total(buyers(values), **options), total(buyers(values), **options, adjust="before")
    assert found.total.lower == found.total.median == found.total_difference.median == 0
    assert found.total.upper == raw.total.upper
    # Adjusting moves each arm's share of buyers by less than its standard error, which is 0.008.
    assert found.total.cdf(0.0) == pytest.approx(raw.total.cdf(0.0), abs=0.016)
    assert found.p_better == pytest.approx(raw.p_better, abs=0.016)


@pytest.mark.parametrize("units", [1, 5])
@pytest.mark.parametrize("values", [[1.0], [4.99, 12.5, 199]])
def test_part_of_a_cluster_is_not_negative_and_keeps_its_ties(values, units):
    options = {"arm": "arm", "metrics": "value", "population": units}
    raw, found = total(buyers(values), **options), total(buyers(values), **options, cluster="who")
    assert found.total.quantile(0.0) >= 0
    assert found.p_better == pytest.approx(raw.p_better, abs=0.02)


def test_users_without_orders_are_no_part_of_a_total_of_orders():
    rows = buyers([4.99, 12.5, 199]).with_columns(orders=(pl.col("value") > 0).cast(int))
    options = {"arm": "arm", "population": 1, "prior": "none"}
    found = total(rows, metrics="value/orders", **options)
    exact = total(rows.filter(orders=1), metrics="value", **options)
    assert found.total.median == pytest.approx(exact.total.median)
    assert found.p_better == pytest.approx(exact.p_better, abs=1e-3)


def test_refused_covariates_leave_the_raw_total():
    rng = np.random.default_rng(0)
    value = rng.choice([0, 4.99, 12.5], 16)
    rows = pl.DataFrame(
        {"arm": np.arange(16) % 2, "before": rng.lognormal(size=16), "value": value}
    )
    options = {"arm": "arm", "metrics": "value", "population": 3}
    raw, found = total(rows, **options), total(rows, **options, adjust="before")
    assert (found.total, found.p_better) == (raw.total, pytest.approx(raw.p_better))


@pytest.mark.parametrize("cap", [15, 60, np.inf])
def test_one_unit_follows_the_rows_inside_their_bins(cap):
    rows = np.minimum(np.random.default_rng(0).lognormal(3, 1, 5000), cap)
    found = total({"control": rows, "new": rows}, population=1, prior="none").total
    points = rows + 1e-9
    assert found.cdf(points) == pytest.approx(CdfTable.discrete(rows).cdf(points), abs=ERROR)


def test_totals_are_counted_uncapped():
    rows = squeezed_whales(4000)
    capped, plain = (
        predict(rows, population=1000, cap=cap).predictions[0] for cap in ("p95", None)
    )
    assert capped.expected_difference == pytest.approx(plain.expected_difference)
    assert capped.total.median == pytest.approx(plain.total.median, rel=0.01)


@pytest.mark.parametrize("metric", ["revenue", "revenue/orders"])
def test_a_segment_is_predicted_as_its_rows_alone_would_be(metric):
    users, options = shop(6000), {"arm": "variant", "control": "old", "metrics": metric}
    result = predict(users, by="country", population=100_000, **options)
    for total in result.segments:
        rows = users.filter(country=total.segment)
        share = rows["orders"].sum() / users["orders"].sum() if "/" in metric else len(rows) / 6000
        assert (total.by, total.units) == ("country", round(100_000 * share))
        (alone,) = predict(rows, population=total.units, **options).predictions
        assert total.expected_difference == pytest.approx(alone.expected_difference)
        assert alone.total.cdf(total.total.median) == pytest.approx(0.5, abs=2 * ERROR)
    assert len(result.to_rows()) == 1 + len(result.segments) and "by country" in str(result)


def test_the_gap_follows_the_stopping_rule():
    table = summary(control=(10_000, 10, 10), new=(10_000, 10.4, 10))
    once, often = (predict(table, population=1e9, sequential=each) for each in (False, True))
    assert (once.verdict.decision, often.verdict.decision) == ("ship", "undecided")
    assert (
        once.predictions[0].total_difference.lower > 0 > often.predictions[0].total_difference.lower
    )
