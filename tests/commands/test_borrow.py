import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from finetti.commands.borrow import borrow
from finetti.commands.compare import compare
from finetti.errors import DataError, LimitError, OptionError

NAMED = {"treatment": "T", "control": "C1"}


def table(means, n=10_000, sd=100.0):
    labels = ["T", *(f"C{i}" for i in range(1, len(means)))]
    return pl.DataFrame({"group": labels, "n": n, "mean": np.array(means, float), "sd": sd})


def notes_table(inputs):
    n, mean, sd = ([inputs[f"{x}_T"], *inputs[f"{x}_C"]] for x in ("n", "mean", "sd"))
    return table(mean, n, sd)


def codes(result):
    return {note.code for note in result.notes}


def width(effect):
    return effect.difference.upper - effect.difference.lower


def check_figures(figures, effect, **more):
    lift = effect.lift
    found = {"lift_mean": lift.mean, "lift_sd": lift.sd, "p_positive": effect.p_better}
    found |= {"lift_q0.025": lift.lower, "lift_q0.5": lift.median, "lift_q0.975": lift.upper}
    for name, figure in figures.items():
        assert (found | more)[name] == pytest.approx(figure["exact"], abs=figure["tol"]), name


@pytest.mark.parametrize(
    "name",
    ["N1_A0.001", "N2_A0.05", "N2_A0.1", "N2_A2.0", "N2_sigma0.015", "N10_small", "N10_large"],
)
def test_the_notes_model(reference, name):
    case = reference["cases"][f"hierarchical_{name}"]
    data, prior = notes_table(case["inputs"]), f"uniform:{case['inputs']['A']}"
    result = borrow(data, **NAMED, against="reservoir", sigma_prior=prior)
    effect, reservoir = result.effects[0], result.reservoir
    check_figures(
        case["results"],
        effect,
        mu_T_sd=effect.posterior.sd,
        eta_mean=reservoir.mean.mean,
        eta_sd=reservoir.mean.sd,
        sigma_mean=reservoir.sigma.mean,
        mu_C_mean=[group.shrunk.mean for group in reservoir.groups],
        mu_C_sd=[group.shrunk.sd for group in reservoir.groups],
    )
    assert reservoir.sigma_truncated == ("sigma_truncated" in codes(result)) == ("N10" not in name)
    own = borrow(data, **NAMED, exchangeable="100%", sigma_prior=prior)
    check_figures(case["own_control_lift"], own.effects[0])


@pytest.mark.parametrize("name", ["N2", "N10_small", "N10_large"])
def test_the_default_on_the_notes_data(reference, name):
    case = reference["cases"][f"robust_own_control_{name}"]
    result = borrow(notes_table(reference["cases"][case["inputs"]["data"]]["inputs"]), **NAMED)
    control = result.effects[0].posterior_control
    chance = result.reservoir.p_exchangeable
    figures = {"p_exchangeable": chance, "mu_C1_mean": control.mean, "mu_C1_sd": control.sd}
    check_figures(case["results"], result.effects[0], **figures)


def test_full_pooling_gains_all_the_other_groups_units():
    data = table([51, 50, 50, 50], [10**6, 10**6, 2 * 10**6, 5 * 10**6])
    result = borrow(data, **NAMED, exchangeable=1, sigma_prior="uniform:1e-6")
    assert result.reservoir.units_gained == pytest.approx(7 * 10**6, rel=1e-4)


def test_sensitivity_is_the_answer_under_each_other_bound(reference):
    cases = reference["cases"]
    data = notes_table(cases["hierarchical_N2_A0.1"]["inputs"])
    result = borrow(data, **NAMED, against="reservoir", sigma_prior="uniform:0.1")
    found = {each.scale: each for each in result.sensitivity}
    for bound in (0.05, 0.1):
        expected = cases[f"hierarchical_N2_A{bound}"]["results"]["p_positive"]["exact"]
        assert found[bound].p_better == pytest.approx(expected, abs=1e-6)
        assert found[bound].used == (bound == 0.1)


@pytest.mark.parametrize("groups", ["N2", "N10"])
@pytest.mark.parametrize("sigma", [0.01, 0.125])
def test_calibration_agrees_with_the_reference_table(reference, groups, sigma):
    case = {"N2": "hierarchical_N2_A0.1", "N10": "hierarchical_N10_small"}[groups]
    data = notes_table(reference["cases"][case]["inputs"])
    found = borrow(data, **NAMED, calibrate=True, sigma=sigma, runs=40_000, seed=0).calibration
    expected = reference["calibration_of_A"]["results"][f"{groups}_sigma{sigma}"]
    rows = {row.bound: row.least for row in found.coverage}
    for bound, coverage in expected["coverage_by_A"].items():
        # Four errors of this simulation and the reference's, at the level where they are largest.
        assert rows[float(bound)] == pytest.approx(coverage, abs=4 * 0.5 * np.sqrt(1.1 / 40_000))
    good = expected["A_range_within_1_point_at_all_levels"]
    assert found.works == (good is not None)
    nominal = expected["A_nominal"]
    assert good is None or 0.6 * min(nominal) <= found.best <= 1.4 * max(nominal)
    assert min(np.subtract(rows[found.best], found.levels)) > -0.015


def test_calibrating_over_a_range_shows_the_worst_of_it():
    found = borrow(table([50, 50, 51]), **NAMED, calibrate=True, sigma="0:4", runs=2000, seed=0)
    calibration = found.calibration
    assert calibration.sigmas == (0, 1, 2, 3, 4)
    assert not calibration.works
    (advised,) = (row for row in calibration.coverage if row.bound == calibration.best)
    assert min(np.add(advised.least, 2 * np.array(calibration.error)) - calibration.levels) >= 0
    # With A near zero the model pools, so coverage at sigma = 4 has a closed form.
    ratio = (50.5 / 50) ** 2
    expected = 2 * stats.norm.cdf(1.96 * np.sqrt((ratio + 0.5) / (ratio + 8.5))) - 1
    assert calibration.coverage[0].least[-1] == pytest.approx(expected, abs=0.045)
    assert calibration.coverage[0].most[-1] == pytest.approx(0.95, abs=0.02)


def test_noise_does_not_choose_the_bound_where_coverage_is_flat():
    options = {"calibrate": True, "sigma": 0.25, "runs": 4000}
    found = [borrow(table([50, 50, 50]), **NAMED, **options, seed=seed) for seed in range(6)]
    # A uniform prior has the true sigma's mean square at A = sigma * sqrt(3).
    assert [each.calibration.best for each in found] == pytest.approx([0.43] * 6, rel=0.35)


def test_crohn_through_the_options(public_data):
    studies = pl.read_csv(public_data("rbest_crohn.csv"))
    data = table([-80, *studies["y"]], [50, *studies["n"]], 88.0)
    priors = {"sigma_prior": "half-normal:44", "mean_prior": "normal:0,88"}
    reservoir = borrow(data, **NAMED, against="reservoir", **priors).reservoir
    found = reservoir.sigma.mean, reservoir.new_group.mean, reservoir.new_group.sd
    assert found == pytest.approx((14.42, -49.82, 19.42), abs=0.005)


def test_a_small_own_control_stays_covered_at_its_worst_conflict():
    """The others are exact, so coverage is an integral over the own control's error."""
    sizes, steps = [10**7, 10**6, *[10**7] * 9], np.arange(-3, 7.1, 0.5)
    ends = []
    for step in steps:
        found = borrow(table([50, 50 + step, *[50] * 9], sizes, 1000.0), **NAMED).effects[0]
        ends.append([found.difference.lower, found.difference.upper])
    for conflict in (1, 2, 2.5, 3):
        inside = np.diff(stats.norm.cdf((-conflict - np.array(ends)[:, ::-1]) * np.sqrt(10)))
        assert np.average(inside[:, 0], weights=stats.norm.pdf(steps, conflict)) > 0.92


def test_small_groups_in_a_summary_get_student_tails():
    result = borrow(table([3, 0, 400, 400], [10**6, 4, 4, 4], 2.0), **NAMED)
    assert width(result.effects[0]) == pytest.approx(2 * 3.1824, rel=1e-3)


def test_conflicts_are_named():
    assert borrow(table([52, 50, 51, 49, 50]), **NAMED).reservoir.conflict is None
    other = borrow(table([52, 50, 51, 49, 5000, 50]), **NAMED)
    assert (other.reservoir.conflict, codes(other) & {"group_conflicts"}) == (
        "C4",
        {"group_conflicts"},
    )
    own = borrow(table([52, 60, 51, 49, 50]), **NAMED)
    assert own.reservoir.conflict == "C1"
    assert "own_control_conflicts" in codes(own)
    assert own.effects[0].difference.median == pytest.approx(-8, abs=0.01)


@settings(max_examples=10)
@given(
    st.lists(st.floats(-6, 6), min_size=3, max_size=6),
    st.sampled_from([(1e9, 1.0), (0.0, 1e-12), (-40.0, 3.0)]),
)
def test_units_and_the_order_of_groups_change_nothing(means, change):
    shift, scale = change
    # The Gaussian method leaves out the guess at skewness, which depends on where zero is.
    options = NAMED | {"method": "gaussian", "exchangeable": 0.5}
    plain = borrow(table(means), **options).effects[0]
    reordered = shift + scale * np.array(means[:2] + means[:1:-1])
    moved = borrow(table(reordered, sd=100 * scale), **options).effects[0]
    assert moved.difference.upper / scale == pytest.approx(plain.difference.upper, abs=1e-3)
    assert moved.p_better == pytest.approx(plain.p_better, abs=1e-4)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    labels = np.repeat(["T", "T2", "C1", "C2", "C3"], 3000)
    orders = rng.poisson(2, len(labels))
    revenue = orders * rng.gamma(4, 5, len(labels)) * np.where(labels == "T2", 50, 1)
    return pl.DataFrame({"arm": labels, "revenue": revenue, "orders": orders})


@pytest.mark.parametrize("metric", ["revenue", "revenue/orders", "any(orders)"])
def test_rows_give_compare_beside_an_answer_drawn_toward_the_pool(rows, metric):
    options = NAMED | {"arm": "arm", "metrics": [metric], "pool": ["C2", "c3"]}
    result = borrow(rows, **options)
    borrowed, alone = result.effects
    two = rows.filter(pl.col("arm").is_in(["T", "C1"]))
    (expected,) = compare(two, arm="arm", control="C1", metrics=[metric]).effects
    assert alone.difference.upper == pytest.approx(
        expected.difference.upper, abs=width(alone) / 1e3
    )
    assert result.pool == ("C2", "C3")
    assert result.sample_ratio.observed == {"C1": 3000, "T": 3000}
    own = result.reservoir.groups[0]
    others = np.mean([group.observed for group in result.reservoir.groups[1:]])
    assert 0 < (own.shrunk.mean - own.raw.mean) / (others - own.raw.mean) < 1
    assert [e["borrowed"] for e in json.loads(json.dumps(result.to_dict()))["effects"]] == [1, 0]
    assert borrow(rows, **result.settings).effects[0].p_better == pytest.approx(borrowed.p_better)


def test_lower_is_better_flips_the_chance_once(rows):
    options = NAMED | {"arm": "arm", "metrics": "revenue", "pool": "C2"}
    rises, falls = (borrow(rows, **options, lower_is_better=x) for x in (None, "revenue"))
    assert falls.effects[0].p_better == pytest.approx(1 - rises.effects[0].p_better)
    assert falls.effects[0].expected_loss == pytest.approx(rises.effects[0].expected_loss_control)


def test_degenerate_groups_cost_no_answer():
    zeros, some = np.zeros(500), np.arange(500) < 20
    options = NAMED | {"pool": ["C2", "C3"]}
    constant = borrow({"T": zeros, "C1": zeros, "C2": some * 1.0, "C3": zeros}, **options)
    assert constant.verdict.decision == "withheld"
    assert "nothing_borrowed" in codes(constant)
    result = borrow({"T": some * 1.0, "C1": zeros, "C2": zeros, "C3": np.ones(1)}, **options)
    assert result.pool == ("C2",)
    assert "group_left_out" in codes(result)
    assert result.effects[0].lift is None
    assert result.effects[0].p_better > 0.999


def test_the_verdict_rests_on_the_borrowed_effect_and_the_own_split():
    result = borrow(table([102.7, *[100] * 8], [10**4] * 2 + [10**5] * 7), **NAMED)
    assert result.effects[1].p_better < 0.975 < result.effects[0].p_better
    assert result.verdict.decision == "ship"
    lopsided = table([110, 100, 100], [9000, 1000, 5000])
    assert borrow(lopsided, **NAMED).verdict.decision == "withheld"
    assert borrow(lopsided, **NAMED, split="T=90,C1=10").verdict.decision == "ship"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"treatment": None, "min_lift": "1%"}, "--treatment"),
        ({"treatment": None, "control": None, "exchangeable": 1}, "--control"),
        ({"treatment": "C1"}, "both name"),
        ({"pool": "T"}, "names the treatment"),
        ({"pool": "C9"}, "not an arm"),
        ({"sigma_prior": "uniform:0"}, "--sigma-prior"),
        ({"sigma_prior": "uniform:nan"}, "--sigma-prior"),
        ({"sigma_prior": "gamma:1"}, "--sigma-prior"),
        ({"mean_prior": "normal:0"}, "--mean-prior"),
        ({"exchangeable": 0}, "--exchangeable"),
        ({"exchangeable": 0.5, "against": "reservoir"}, "Drop --exchangeable"),
        ({"model": "hdp"}, "--model gaussian"),
        ({"model": "other"}, "'gaussian', 'hdp'"),
        ({"sigma": 1}, "--calibrate"),
        ({"calibrate": True, "sigma": "2:1"}, "--sigma"),
        ({"calibrate": True, "sigma": 1e30}, "--sigma"),
        ({"calibrate": True, "runs": 5}, "--runs"),
        ({"by": "country"}, "--by"),
        ({"method": "bootstrap"}, "--method"),
        ({"split": "T=1,C1=1,C2=1"}, "--split"),
        ({"pools": "C2"}, "Did you mean 'pool'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        borrow(table([1, 2, 3]), **NAMED | options)


def test_what_cannot_be_borrowed_is_refused(rows):
    options = NAMED | {"arm": "arm"}
    with pytest.raises(OptionError, match="--pool"):
        borrow(rows, **options, metrics="revenue")
    with pytest.raises(OptionError, match="quantile"):
        borrow(rows, **options, metrics="p50(revenue)", pool="C2")
    with pytest.raises(DataError, match="no other control group"):
        borrow(table([1, 2]), **NAMED)
    with pytest.raises(LimitError, match="--runs"):
        borrow(table([1, 2, 3]), **NAMED, calibrate=True, runs=10**9)


def test_a_table_of_successes_pools_its_other_rows():
    data = pl.DataFrame({"group": ["T", "C1", "C2", "C3"], "n": 1000, "successes": [60, 40, 45, 0]})
    assert borrow(data, **NAMED).pool == ("C2", "C3")


def rates(successes, n):
    labels = [f"C{i}" for i in range(1, len(successes) + 1)]
    return pl.DataFrame({"group": labels, "n": n, "successes": successes})


@pytest.mark.parametrize(
    ("ones", "n"), [([4, 0, 1, 7, 2], [14, 20, 20, 25, 30]), ([50, 48, 61, 39], [500] * 4)]
)
def test_rates_agree_with_a_plain_grid_over_the_beta_binomial(ones, n):
    options = {"control": "C1", "exchangeable": 1, "sigma_prior": "uniform:0.1"}
    reservoir = borrow(rates(ones, n), **options).reservoir
    mean, sigma = np.meshgrid(np.linspace(0.0105, 0.6, 300), np.arange(0.0005, 0.1, 0.001))
    a, b = (mean * (1 - mean) / sigma**2 - 1) * np.array([mean, 1 - mean])
    weights = np.prod([stats.betabinom.pmf(k, m, a, b) for k, m in zip(ones, n, strict=True)], 0)
    weights *= stats.beta.pdf(mean, 0.5, 0.5)
    own = reservoir.groups[0].shrunk
    for x, chance in ((own.lower, 0.025), (own.median, 0.5), (own.upper, 0.975)):
        below = stats.beta.cdf(x, a + ones[0], b + n[0] - ones[0])
        assert np.average(below, weights=weights) == pytest.approx(chance, abs=0.004)
    assert reservoir.sigma.mean == pytest.approx(np.average(sigma, weights=weights), rel=0.01)


def test_rat_tumours(public_data):
    result = borrow(public_data("rat_tumours.csv"), control="cur", exchangeable=1)
    own, *others = (group.shrunk for group in result.reservoir.groups)
    assert min(group.lower for group in others) > 0
    # Beta(5.4, 18.6) takes the groups' sampling noise for spread, so it is a little too wide.
    rough = stats.beta(5.4, 18.6)
    assert own.mean == pytest.approx(rough.mean(), abs=0.25 * rough.std())
    assert [own.lower, own.upper] == pytest.approx(rough.interval(0.95), abs=0.5 * rough.std())


def test_huge_groups_of_rates_pool_as_gaussians_do():
    data = rates([10**7 + k for k in (0, 2000, -4000, 9000)], 10**9)
    exact, gaussian = (borrow(data, control="C1", method=m) for m in ("exact", "gaussian"))
    own, expected = (r.reservoir.groups[0].shrunk for r in (exact, gaussian))
    assert own.upper == pytest.approx(expected.upper, abs=0.01 * expected.sd)


def test_with_no_treatment_a_control_is_sharpened_or_forecast():
    data = table([50, 51, 49, 50, 52, 48]).filter(pl.col("group") != "T")
    sharpened, forecast = borrow(data, control="C1"), borrow(data)
    own = sharpened.reservoir.groups[0]
    assert own.own and 49.8 < own.shrunk.median < 51
    assert (sharpened.effects, len(sharpened.to_rows())) == ((), 5)
    assert str(sharpened).startswith("C1: 50.")
    assert not any(group.own for group in forecast.reservoir.groups)
    assert forecast.reservoir.new_group.median == pytest.approx(50, abs=1e-6)
    assert str(forecast).startswith("A new control: 50.0") and "<svg" in forecast.to_html()


def test_a_forecast_covers_groups_that_differ_far_more_than_their_errors():
    new = borrow(table([10, 30, 50, 70, 90], n=10**6)).reservoir.new_group
    assert new.lower < 10 and new.upper > 90


def test_several_metrics_each_borrow_and_guardrails_hold(rows):
    options = NAMED | {"arm": "arm", "pool": ["C2", "C3"]}
    rails = ["orders>+20%", "p50(revenue)>-50%"]
    result = borrow(rows, **options, metrics="revenue", guardrails=rails)
    assert result.verdict.decision == "do not ship"
    assert [rail.status for rail in result.verdict.guardrails] == ["broken", "kept"]
    for place, metric in enumerate(["revenue", "orders"]):
        alone = borrow(rows, **options, metrics=metric).effects[0]
        assert result.effects[2 * place].p_better == pytest.approx(alone.p_better, abs=1e-4)
    assert [each.metric for each in result.other_reservoirs] == ["orders"]
    assert "p50(revenue): Nothing is borrowed" in str(result)


@pytest.mark.parametrize("successes", [[50, 50, 2], [0, 0, 48], [0, 0, 0, 1]])
def test_a_control_with_no_variation_keeps_an_interval(successes):
    reservoir = borrow(rates(successes, 50), control="C1").reservoir
    own = reservoir.groups[0].shrunk
    assert 0.01 < own.upper - own.lower < 0.07
