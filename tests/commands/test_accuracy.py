"""The whole path, from rows to posterior, against answers found another way."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import finetti
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.distributions.contrast import Contrast
from tests import row_by_row

SHAPES = {
    "zero-inflated": lambda rng, n: rng.lognormal(3, 2, n) * (rng.random(n) < 0.3),
    "Pareto": lambda rng, n: 1 + rng.pareto(1.2, n),
    "two-sided": lambda rng, n: 20 + rng.standard_t(2, n) * 5,
    "one whale": lambda rng, n: np.append(rng.exponential(1, n - 1), 1e6 if n % 2 else 1),
    "1e9 + Cauchy": lambda rng, n: 1e9 + rng.standard_cauchy(n),
    "five rows": lambda rng, n: rng.lognormal(0, 1, 5),
}


def frame(treatment, control, names=("x",)):
    arms = {"new": treatment, "control": control}
    return pl.concat(
        pl.DataFrame(dict(zip(names, np.atleast_2d(columns), strict=True))).with_columns(
            arm=pl.lit(arm)
        )
        for arm, columns in arms.items()
    )


def effect_of(table, metric="x", **options):
    return finetti.compare(table, arm="arm", metrics=[metric], **options).effects[0]


@pytest.mark.parametrize("prior", ["default", "none"])
@pytest.mark.parametrize("shape", SHAPES)
def test_means_follow_row_by_row_draws(shape, prior):
    rng = np.random.default_rng(0)
    t, c = SHAPES[shape](rng, 301), SHAPES[shape](rng, 700)
    origin = np.median(c)
    slow_t, slow_c = row_by_row.pair((t - origin, 1), (c - origin, 1), prior=prior, rng=rng)
    table = frame(t, c)
    for ordered in (table.sample(fraction=1, shuffle=True, seed=0), table.sort("x")):
        effect = effect_of(ordered, prior=prior)
        row_by_row.assert_follows(effect.difference, slow_t - slow_c, allowance=1e-4)
        row_by_row.assert_follows(
            effect.lift, (slow_t - slow_c) / (origin + slow_c), allowance=1e-4
        )


@pytest.mark.parametrize("sizes", [(6001, 6000), (301, 30_000)])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_sketch_loses_nothing_that_matters(shape, sizes, monkeypatch):
    rng = np.random.default_rng(1)
    t, c = (SHAPES[shape](rng, n) for n in sizes)
    effect = effect_of(frame(t, c).sort("x"))
    monkeypatch.setattr("finetti.stats.dirichlet.atoms._FEW", 10**9)
    low = min(t.min(), c.min())
    priors = row_by_row.default_prior([np.column_stack([x, np.ones(len(x))]) for x in (t, c)])
    ends = [Atoms(units[:, 0] - low, masses) for units, masses in priors]
    rows = [np.unique(arm - low, return_counts=True) for arm in (t, c)]
    arms = [Atoms(v, 1.0 * k) + added for (v, k), added in zip(rows, ends, strict=True)]
    whole = Contrast(*(dirichlet_means([arm])[0] for arm in arms), low)
    assert effect.p_better == pytest.approx(whole.p_greater, abs=1e-4)
    for found, exact in ((effect.difference, whole.difference), (effect.lift, whole.lift)):
        lower, upper, below, above = exact.quantile([0.025, 0.975, 0.16, 0.84])
        assert (found.lower, found.upper) == pytest.approx(
            (lower, upper), abs=0.001 * (above - below)
        )


def test_conversions_give_jeffreys_betas():
    effect = effect_of(frame(np.arange(1000) < 30, np.arange(1000) < 18))
    x = np.linspace(0.005, 0.05, 30)
    assert effect.posterior.cdf(x) == pytest.approx(stats.beta.cdf(x, 30.5, 970.5), abs=1e-4)
    assert effect.posterior_control.cdf(x) == pytest.approx(
        stats.beta.cdf(x, 18.5, 982.5), abs=1e-4
    )


def test_an_explicit_beta_prior_is_conjugate():
    effect = effect_of(frame(np.arange(50) < 3, np.arange(40) < 8), prior="beta:2,30")
    x = np.linspace(0.01, 0.3, 30)
    assert effect.posterior.cdf(x) == pytest.approx(stats.beta.cdf(x, 5, 77), abs=1e-4)


def test_ihga_gives_the_notes_ratio(reference):
    results = reference["cases"]["ihga_dirichlet_multinomial"]["results"]
    table = finetti.datasets.ihga().rename({"group": "arm"})
    effect = effect_of(table, "hospitalizations", count="people", prior="dp:0.008:0,1,2,3,4,5,6,7")
    lift = effect.lift
    found = {
        "ratio_mean": 1 + lift.mean,
        "ratio_sd": lift.sd,
        "ratio_q0.025": 1 + lift.lower,
        "ratio_q0.5": 1 + lift.median,
        "ratio_q0.975": 1 + lift.upper,
        "ratio_p_lt1": 1 - effect.p_better,
        "control_mu_mean": effect.posterior_control.mean,
        "control_mu_sd": effect.posterior_control.sd,
        "treatment_mu_mean": effect.posterior.mean,
        "treatment_mu_sd": effect.posterior.sd,
    }
    for name, value in found.items():
        assert value == pytest.approx(results[name]["exact"], abs=results[name]["tol"]), name


@pytest.mark.parametrize("case", ["gaussian_E1", "gaussian_E2"])
def test_a_summary_gives_equation_10(reference, case):
    given, results = (reference["cases"][case][key] for key in ("inputs", "results"))
    columns = {key: [given[f"{key}_T"], given[f"{key}_C"]] for key in ("n", "mean", "sd")}
    effect = finetti.compare(pl.DataFrame({"arm": ["new", "control"], **columns})).effects[0]
    lift = effect.lift
    for name, value in (
        ("lift_mean", lift.mean),
        ("lift_sd", lift.sd),
        ("p_positive", 1 - lift.cdf(0)),
    ):
        assert value == pytest.approx(results[name]["exact"], abs=results[name]["tol"])
    assert "gaussian_approximation" in [note.code for note in effect.notes]


def test_the_gaussian_method_is_welchs_z():
    rng = np.random.default_rng(2)
    t, c = rng.exponential(1.2, 80), rng.exponential(1, 200)
    effect = effect_of(frame(t, c), method="gaussian")
    score = stats.ttest_ind(t, c, equal_var=False).statistic
    assert effect.p_better == pytest.approx(stats.norm.cdf(score))


def orders(rng, n):
    count = rng.poisson(rng.gamma(0.5, 2, n))
    return count * rng.lognormal(3, 1, n), count


def clicks(rng, n):
    views = np.ceil(rng.pareto(1.3, n) + 1)
    return rng.binomial(views.astype(int), rng.beta(1, 20, n)), views


def nearly_proportional(rng, n):
    size = rng.lognormal(2, 1, n)
    return 20 * size + 0.01 * rng.pareto(1.5, n), size


def one_giant(rng, n):
    size = np.append(rng.integers(5, 50, 19), 220)
    return rng.normal(10, 1, 20) * size, size


@pytest.mark.parametrize("prior", ["default", "none"])
@pytest.mark.parametrize("units", [orders, clicks, nearly_proportional, one_giant])
def test_ratios_follow_row_by_row_draws(units, prior):
    rng = np.random.default_rng(3)
    t, c = np.array(units(rng, 300), float), np.array(units(rng, 600), float)
    effect = effect_of(frame(t, c, "xy"), "x/y", prior=prior)
    slow_t, slow_c = row_by_row.pair(t, c, prior=prior, rng=rng)
    assert effect.observed == pytest.approx(t[0].sum() / t[1].sum())
    row_by_row.assert_follows(effect.difference, slow_t - slow_c, allowance=0.002)
    row_by_row.assert_follows(effect.lift, slow_t / slow_c - 1, allowance=0.002)


@pytest.mark.parametrize("prior", ["default", "none"])
@pytest.mark.parametrize("factor", [10, 1e12])
def test_a_far_larger_ratio_in_one_arm_costs_the_other_no_digits(factor, prior):
    rng = np.random.default_rng(6)
    t, c = np.array(orders(rng, 60), float), np.array(orders(rng, 60), float)
    t[0] *= factor
    effect = effect_of(frame(t, c, "xy"), "x/y", prior=prior)
    slow_t, slow_c = row_by_row.pair(t, c, prior=prior, rng=rng)
    row_by_row.assert_follows(effect.posterior, slow_t, allowance=0.002)
    row_by_row.assert_follows(effect.posterior_control, slow_c, allowance=0.002)


@pytest.mark.parametrize("method", ["exact", "gaussian"])
@pytest.mark.parametrize("gain", [-15, -7, 10])
def test_a_large_adjusted_lift_allows_for_the_covariates_mean(gain, method):
    rng = np.random.default_rng(7)
    before = rng.normal(10, 3, (2, 300))
    after = before + rng.normal([[gain], [0]], 0.6, before.shape)
    table = frame(*np.stack([after, before], 1), "xb")
    lift = effect_of(table, adjust="b", method=method, prior="none").lift
    centred = before - before.mean(axis=1, keepdims=True)
    theta = np.sum(after * centred) / np.sum(centred**2)
    weights = rng.dirichlet(np.ones(300), (row_by_row.DRAWS // 2, 2))
    x, b = np.vecdot(weights, after), np.vecdot(weights, before)
    t, c = (x - theta * (b - b.mean(axis=1, keepdims=True))).T
    row_by_row.assert_follows(lift, t / c - 1, allowance=0.01)


def test_a_whales_far_tail_and_the_loss_are_exact():
    values, counts = [-1e11, 0.8, 1.0, 2e7, 2e9], [1, 15_000, 13_000, 1, 1]
    table = frame([values, counts], [[1.0, 1.0], [5, 5]], "xk")
    effect = effect_of(table, count="k", prior="none", level=0.99999)
    whale = stats.beta(1, sum(counts) - 1)
    assert effect.difference.lower == pytest.approx(-1e11 * whale.isf(5e-6), rel=0.005)
    gain = effect.expected_loss_control - effect.expected_loss
    assert gain == pytest.approx(effect.observed - 1, rel=1e-3)


def test_rare_zeros_among_a_trillion_mirror_rare_ones():
    ones, zeros = (
        effect_of(frame([values, [1e12, 3]], [values, [1e12, 1]], "xk"), count="k")
        for values in ([0.0, 1.0], [1.0, 0.0])
    )
    assert zeros.p_better == pytest.approx(1 - ones.p_better, abs=1e-4)
    assert zeros.expected_loss == pytest.approx(ones.expected_loss_control, rel=1e-3, abs=0)
    assert [note.code for note in zeros.notes] == ["few_events"]


@pytest.mark.parametrize("metric", ["x", "x/y"])
def test_adjusted_metrics_follow_row_by_row_draws(metric):
    rng = np.random.default_rng(4)
    arms = []
    for n in (400, 500):
        before, size = rng.lognormal(0, 1, n), 1.0 + rng.poisson(2, n) * (metric == "x/y")
        arms.append(np.array([(before + rng.lognormal(0, 1, n)) * size, size, before]))
    effect = effect_of(frame(*arms, "xyb"), metric, adjust="b")
    residuals = np.concatenate([x - x.sum() / y.sum() * y for x, y, _ in arms])
    centred = np.concatenate([b - b.mean() for *_, b in arms])
    theta, level = residuals @ centred / (centred @ centred), np.hstack(arms)[2].mean()
    slow_t, slow_c = row_by_row.pair(*[(x - theta * (b - level), y) for x, y, b in arms], rng=rng)
    row_by_row.assert_follows(effect.difference, slow_t - slow_c, allowance=0.002)
    row_by_row.assert_follows(effect.lift, slow_t / slow_c - 1, allowance=0.002)


def test_a_correlation_of_seven_tenths_narrows_the_interval_by_29_percent():
    rng = np.random.default_rng(5)
    t, c = (rng.multivariate_normal([m, 50], [[1, 0.7], [0.7, 1]], 20_000).T for m in (11, 10))
    raw, adjusted = (effect_of(frame(t, c, "xb"), adjust=b) for b in (None, "b"))
    widths = [e.lift.upper - e.lift.lower for e in (raw, adjusted)]
    assert 1 - widths[1] / widths[0] == pytest.approx(1 - np.sqrt(0.51), abs=0.01)
    assert adjusted.variance_reduction == pytest.approx(0.49, abs=0.015)
    assert adjusted.posterior_control.mean == pytest.approx(10, abs=0.03)


def test_hillstrom_gives_the_published_effects(public_data):
    metrics = ["visit", "conversion", "spend"]
    result = finetti.compare(
        public_data("hillstrom.csv"), arm="segment", control="No E-Mail", metrics=metrics
    )
    published = [(0.0766, 0.0452), (0.0068, 0.0031), (0.77, 0.42)]
    for effect, value in zip(result.effects, np.ravel(published), strict=True):
        rounding = 0.005 if effect.metric == "spend" else 0.00005
        assert effect.observed - effect.observed_control == pytest.approx(value, abs=rounding)
        assert 0 < effect.difference.lower < value < effect.difference.upper
    assert (result.verdict.decision, result.verdict.arm) == ("ship", "Mens E-Mail")


def test_cookie_cats_gives_the_published_interval(public_data):
    result = finetti.compare(
        public_data("cookie_cats.csv"), arm="version", control="gate_30", metrics=["retention_7"]
    )
    effect, difference = result.effects[0], result.effects[0].difference
    found = effect.observed_control, effect.observed, difference.lower, difference.upper
    assert found == pytest.approx((0.1902, 0.1820, -0.0133, -0.0031), abs=0.00005)


def test_bruhn_gives_the_clustered_standard_error(public_data):
    options = {"arm": "treatment", "metrics": ["outcome.test.score"]}
    for cluster, error in (("school", 0.580), (None, 0.222)):
        result = finetti.compare(public_data("bruhn2016.csv"), cluster=cluster, **options)
        difference = result.effects[0].difference
        assert difference.median == pytest.approx(4.33, abs=0.03)
        assert (difference.upper - difference.lower) / 3.92 == pytest.approx(error, rel=0.03)


def test_every_final_asos_row_gives_a_result_or_a_reason(public_data):
    rows = pl.read_csv(public_data("asos_digital_experiments_dataset.csv"), infer_schema=False)
    keys = ["experiment_id", "variant_id", "metric_id"]
    final = rows.sort(pl.col("time_since_start").cast(float)).unique(keys, keep="last")
    names = {"n": "count", "mean": "mean", "variance": "variance"}
    for row in final.iter_rows(named=True):
        columns = {k: [float(row[f"{v}_{arm}"] or "nan") for arm in "ct"] for k, v in names.items()}
        effect = finetti.compare(pl.DataFrame({"arm": ["control", "new"], **columns})).effects[0]
        if np.isnan(columns["variance"]).any():
            assert [note.code for note in effect.notes] == ["no_variance"]
        else:
            error = np.sqrt(np.sum(np.divide(columns["variance"], columns["n"])))
            score = (columns["mean"][1] - columns["mean"][0]) / error
            assert effect.p_better == pytest.approx(stats.norm.cdf(score))
