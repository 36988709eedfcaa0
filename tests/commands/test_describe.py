import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import finetti
from finetti import DirichletProcess, compare, datasets, describe
from finetti.cli import main
from finetti.inference.arms.shape import cdf_band
from finetti.sketching.cells import Cells
from finetti.stats.distributions.distribution import Normal
from finetti.teaching.central_limit import central_limit_table, gaussian_n
from tests.figures import assert_figures, cdf_gap

IHGA = {"arm": "group", "metrics": "hospitalizations", "count": "people"}
SHOP = datasets.shop(4000)


def codes(summary):
    return [note.code for note in summary.notes]


def assert_matches_rows(summary, x):
    x = np.sort(x)
    shares = (x - x.mean()) ** 2 / x.var() / len(x)
    expected = {
        "n": len(x),
        "share_zero": np.mean(x == 0),
        "mean": x.mean(),
        "sd": x.std(ddof=1),
        "skewness": stats.skew(x),
        "kurtosis": stats.kurtosis(x),
        "minimum": x[0],
        "maximum": x[-1],
        "variance_in_largest": shares[-1],
    }
    assert {name: getattr(summary, name) for name in expected} == pytest.approx(expected, abs=1e-8)
    top = shares[-math.ceil(len(x) / 100) :].sum()
    assert summary.variance_in_top_percent == pytest.approx(top, abs=0.002)


def test_ihga_matches_the_notes(reference):
    arms = describe(datasets.ihga(), **IHGA).arms
    ours = {f"{arm.arm}_{name}": getattr(arm, name) for arm in arms for name in ("mean", "sd")}
    assert_figures(reference["cases"]["ihga_summary"]["results"], ours)


def test_the_central_limit_table_matches_the_notes(reference):
    case = reference["cases"]["clt_table"]
    table = central_limit_table(*case["inputs"].values())
    ours = {"skewness_of_mean": [row.skewness for row in table]}
    assert_figures(case["results"], ours | {"excess_kurtosis_of_mean": [r.kurtosis for r in table]})


@pytest.mark.parametrize("name", ["gaussian_E1", "gaussian_E2"])
def test_the_gaussian_lift_matches_the_notes(reference, name):
    given = reference["cases"][name]["inputs"]
    columns = {key: [given[f"{key}_{arm}"] for arm in "TC"] for key in ("n", "mean", "sd")}
    lift = compare(pl.DataFrame({"group": ["T", "C"], **columns}), control="C").effects[0].lift
    ours = {"lift_mean": lift.mean, "lift_sd": lift.sd, "p_positive": 1 - lift.cdf(0.0)}
    assert_figures(reference["cases"][name]["results"], ours)


def test_the_segments_gaussian_chance_matches_the_notes(reference):
    case = reference["cases"]["gaussian_E2_segment"]
    assert_figures(case["results"], {"p_positive": 1 - Normal(*case["inputs"].values()).cdf(0.0)})


def test_a_process_is_a_prior_for_compare(reference):
    prior = DirichletProcess(0.008, range(8))
    lift = compare(datasets.ihga(), **IHGA, prior=prior).effects[0].lift
    ours = {f"ratio_q{p}": 1 + lift.quantile(p) for p in (0.025, 0.5, 0.975)}
    assert_figures(reference["cases"]["ihga_dirichlet_multinomial"]["results"], ours)


def test_compare_gives_each_arm_the_processs_own_posterior():
    prior, arms = DirichletProcess(3, stats.lognorm(2)), {"control": [0, 1, 9], "new": [2, 2, 0]}
    posterior = compare(arms, prior=prior).effects[0].posterior
    means = prior.update(arms["new"]).distribution_of(np.dot, draws=1500, rng=0).values[::2]
    assert cdf_gap(means, posterior.cdf) < 2.2


@pytest.mark.parametrize("method", ["bayesian-bootstrap", "stick-breaking"])
def test_compare_agrees_with_itself_when_it_resamples(method):
    arms = {"control": [0, 0, 0, 1, 2, 40], "new": [0, 3, 3, 5, 8, 9, 0]}
    exact, drawn = (
        compare(arms, method=m, draws=3000, seed=0).effects[0] for m in ("exact", method)
    )
    assert abs(drawn.p_better - exact.p_better) < 4 * drawn.monte_carlo_error
    quantiles = drawn.posterior.quantile((np.arange(3000) + 0.5) / 3000)
    assert cdf_gap(quantiles, exact.posterior.cdf) < 2.2


def test_at_the_safe_n_the_gaussian_is_as_close_as_promised():
    n = gaussian_n(*stats.bernoulli(0.01).stats("sk"))
    exact = stats.beta(0.01 * n, 0.99 * n)
    x = exact.ppf(np.linspace(0.01, 0.99, 99))
    gap = np.abs(exact.cdf(x) - stats.norm.cdf(x, exact.mean(), exact.std())).max()
    assert gap == pytest.approx(0.013, abs=0.001)


@given(st.lists(st.integers(-50, 10**4) | st.just(0), min_size=2, max_size=60))
def test_the_figures_match_the_rows(values):
    x = np.array([*values, max(values) + 1]) / 4
    assert_matches_rows(describe({"a": x}).arms[0], x)


def test_every_arm_and_segment_matches_its_rows():
    result = describe(SHOP, arm="variant", metrics=["revenue", "latency"], by="country")
    assert len(result.arms) == 2 * 2 * 5
    for arm in result.arms:
        where = {"variant": arm.arm} | ({"country": arm.segment} if arm.segment else {})
        assert_matches_rows(arm, SHOP.filter(**where)[arm.metric].to_numpy())
        assert arm.noise_to_signal == pytest.approx(arm.sd / arm.mean)
        assert arm.central_limit[-2].n < arm.gaussian_n <= arm.central_limit[-1].n


@pytest.mark.parametrize(("shift", "scale"), [(1e9, 1), (0, 1e-12), (0, -1e50)])
def test_the_shape_does_not_depend_on_the_units(shift, scale):
    x = np.random.default_rng(0).poisson(2, 500)
    plain, moved = (describe({"a": values}).arms[0] for values in (x, shift + scale * x))
    ours = moved.sd / abs(scale), moved.skewness * np.sign(scale), moved.kurtosis
    assert ours == pytest.approx((plain.sd, plain.skewness, plain.kurtosis))
    assert (moved.posterior.median - shift) / scale == pytest.approx(plain.posterior.median)


@pytest.mark.parametrize(("prior", "mass"), [(None, 0.5), ("none", 0), ("beta:1,1", 1)])
def test_one_group_of_deaths_has_a_beta_interval(prior, mass):
    patients = pl.DataFrame({"died": [1, 0], "n": [72, 328]})
    (arm,) = describe(patients, metrics="died", count="n", prior=prior, level=0.9).arms
    expected = stats.beta(72 + mass, 328 + mass).interval(0.9)
    assert (arm.posterior.lower, arm.posterior.upper) == pytest.approx(expected, abs=1e-5)
    assert (arm.arm, arm.successes) == ("all", 72)


def test_an_arm_with_no_conversions_still_has_an_interval():
    none, _ = describe({"a": [0] * 100, "b": [0, 1]}).arms
    assert none.posterior.upper == pytest.approx(stats.beta(0.5, 100.5).ppf(0.975), rel=1e-3)
    assert (none.sd, none.skewness, codes(none)) == (0, None, ["no_variation"])


def test_odd_arms_say_why_and_cost_the_others_nothing():
    usual = {"usual": [0.0, 1.5, 9.0]}
    constant, total, kept = describe(usual | {"constant": [0.1] * 3, "total": [10.5]}).arms
    assert kept == describe(usual).arms[0]
    assert (constant.sd, constant.posterior, codes(constant)) == (0, None, ["no_variation"])
    assert (total.mean, total.sd, total.posterior, codes(total)) == (10.5, None, None, ["one_unit"])


def test_a_segment_that_lacks_an_arm_is_shown_empty():
    rows = SHOP.filter((pl.col("country") != "BR") | (pl.col("variant") == "old"))
    arms = describe(rows, arm="variant", metrics=["revenue", "p50(latency)"], by="country").arms
    empty = [(arm.arm, arm.segment, codes(arm)) for arm in arms if not arm.posterior]
    assert empty == [("new", "BR", ["empty_arm"])] * 2


def test_every_kind_of_metric_is_described():
    metrics = ["revenue/orders", "any(revenue)", "p90(latency)", "share(country)"]
    arms = {arm.metric: arm for arm in describe(SHOP, metrics=metrics).arms}
    ratio, buyers, slow, *shares = arms.values()
    assert ratio.mean == pytest.approx(SHOP["revenue"].sum() / SHOP["orders"].sum())
    assert (ratio.sd, ratio.cdf_band(), codes(ratio)) == (None, None, ["ratio_of_totals"])
    assert_matches_rows(buyers, 1.0 * (SHOP["revenue"].to_numpy() > 0))
    assert_matches_rows(slow, SHOP["latency"].to_numpy())
    assert slow.observed == np.quantile(SHOP["latency"], 0.9, method="inverted_cdf")
    assert sorted(share.successes for share in shares) == sorted(SHOP["country"].unique_counts())
    assert all(arm.posterior.lower < arm.observed < arm.posterior.upper for arm in arms.values())


def test_clusters_widen_the_interval():
    rows = pl.DataFrame({"school": np.arange(2000) // 50}).with_columns(score="school")
    pupils, schools = (describe(rows, metrics="score", cluster=c).arms[0] for c in (None, "school"))
    assert (schools.n, schools.mean) == (40, pytest.approx(19.5))
    assert schools.posterior.sd / pupils.posterior.sd == pytest.approx(50**0.5, rel=0.05)


def test_a_sketchs_covariate_changes_no_figure():
    options = {"arm": "variant", "metrics": "revenue"}
    plain = describe(SHOP, **options).arms[0]
    kept = describe(finetti.sketch(SHOP, **options, adjust="revenue_before")).arms[0]
    assert (kept.mean, kept.sd, kept.share_zero) == pytest.approx(
        (plain.mean, plain.sd, plain.share_zero)
    )
    assert (kept.skewness, codes(kept)) == (None, ["adjusted_sketch"])


def test_a_summary_table_gives_what_it_holds():
    table = pl.DataFrame({"group": ["a", "b"], "n": 100, "mean": [5.0, 6.0], "sd": [2.0, None]})
    whole, partial = describe(table).arms
    assert (whole.mean, whole.sd, whole.skewness, whole.share_zero) == (5, 2, None, None)
    assert whole.posterior.upper == pytest.approx(stats.norm.ppf(0.975, 5, 0.2))
    assert (partial.mean, partial.posterior, codes(partial)[0]) == (6, None, "no_variance")


def test_the_sketchs_band_is_the_processs():
    band = describe(SHOP, metrics="revenue").arms[0].cdf_band(level=0.9)
    expected = DirichletProcess.empirical(SHOP["revenue"]).cdf_band(band.x + 1e-9, level=0.9)
    for side in ("lower", "mean", "upper"):
        np.testing.assert_allclose(getattr(band, side), getattr(expected, side))


def test_overlapping_bins_give_a_band_that_holds_the_exact_one():
    halves = np.random.default_rng(0).lognormal([[0], [1]], 1, (2, 500))
    band = cdf_band(Cells.merge(describe({"a": x}).arms[0].cells for x in halves), 0.95)
    exact = DirichletProcess.empirical(halves.ravel()).cdf_band(band.x + 1e-9)
    assert (band.lower <= exact.lower + 1e-12).all() and (exact.upper <= band.upper + 1e-12).all()
    assert (band.upper > exact.upper).any()


def test_the_command_prints_the_librarys_figures(tmp_path, capsys):
    path = tmp_path / "shop.csv"
    SHOP.write_csv(path)
    command = ["describe", str(path), "--arm", "variant", "--metric", "revenue", "--by", "country"]
    result = describe(path, arm="variant", metrics="revenue", by="country")
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == result.to_dict()
    assert main([*command, "--csv"]) == 0
    assert pl.read_csv(capsys.readouterr().out.encode())["n"].sum() == 2 * len(SHOP)
    assert main(command) == 0
    text = capsys.readouterr().out
    assert "not safe" in text and f"{result.arms[0].skewness:.2f}" in text


def test_hillstroms_spend_matches_its_rows(public_data):
    path = public_data("hillstrom.csv")
    rows = pl.read_csv(path, schema_overrides={"spend": pl.Float64})
    for arm in describe(path, arm="segment", metrics="spend").arms:
        assert_matches_rows(arm, rows.filter(segment=arm.arm)["spend"].to_numpy())


def test_a_control_is_listed_first():
    found = describe({"new": [1, 2, 4], "old": [1, 2, 3]}, control="old")
    assert [summary.arm for summary in found.arms] == ["old", "new"]
