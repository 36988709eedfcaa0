import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from finetti.commands.borrow import borrow
from finetti.commands.compare import compare
from finetti.commands.decide import decide
from finetti.commands.sketch import sketch
from finetti.datasets import shop
from finetti.errors import DataError, OptionError
from tests.commands.acting import IHGA, conversions, revenue, squeezed_whales, summary

SHOP = {"arm": "variant", "control": "old"}


def normal_loss(mean, sd):
    """E[max(-X, 0)]."""
    return sd * stats.norm.pdf(mean / sd) - mean * stats.norm.cdf(-mean / sd)


@pytest.mark.parametrize("cost", [0.0, 600.0, 1000.0])
def test_gaussian_closed_form(cost, reference):
    known = {k: v["exact"] for k, v in reference["cases"]["ihga_summary"]["results"].items()}
    result = decide(
        **IHGA,
        method="gaussian",
        lower_is_better="hospitalizations",
        population=500,
        periods=2,
        value=5000,
        cost=cost,
        fixed_cost=20_000,
    )
    saved = 5000 * (known["control_mean"] - known["treatment_mean"])
    gain = 1000 * (saved - cost) - 20_000
    sd = 5e6 * np.sqrt(known["control_sd"] ** 2 / 287 + known["treatment_sd"] ** 2 / 285)
    control, treatment = result.actions
    assert control.expected_utility == pytest.approx(-5e6 * known["control_mean"])
    assert treatment.expected_utility - control.expected_utility == pytest.approx(gain)
    assert treatment.break_even_cost == pytest.approx(saved - 20)
    assert treatment.expected_loss == pytest.approx(normal_loss(gain, sd), abs=1e-4 * sd)
    assert treatment.p_best == pytest.approx(stats.norm.cdf(gain / sd), abs=1e-4)
    assert result.value_of_information == pytest.approx(normal_loss(abs(gain), sd), abs=1e-4 * sd)
    assert result.best == ("treatment" if gain > 0 else "control")


def test_beta_closed_form_with_three_arms():
    counts = {"control": (20, 200), "a": (30, 200), "b": (33, 200)}
    costs = {"control": 0, "a": 0.2, "b": 0.5}
    result = decide(conversions(**counts), prior="beta:2,8", population=1, value=10, cost=costs)
    laws = {
        arm: stats.beta(k + 2, n - k + 8, loc=-costs[arm], scale=10)
        for arm, (k, n) in counts.items()
    }
    ceiling = integrate.quad(lambda x: 1 - np.prod([law.cdf(x) for law in laws.values()]), 0, 10)[0]
    for action in result.actions:
        assert action.expected_utility == pytest.approx(laws[action.arm].mean())
        assert action.expected_loss == pytest.approx(ceiling - laws[action.arm].mean(), abs=1e-4)
    assert result.best == "a"
    assert result.value_of_information == pytest.approx(ceiling - laws["a"].mean(), abs=1e-4)


def test_the_default_prior_does_not_make_a_small_arm_look_profitable():
    rng = np.random.default_rng(0)
    arms = {"control": revenue(rng, 4500, 2), "new": revenue(rng, 500, 2)}
    result = compare(arms, split="control=90,new=10")
    observed = arms["new"].mean() - arms["control"].mean()
    assert result.effects[0].difference.mean > observed + 1
    assert decide(result, population=1).actions[1].expected_gain == pytest.approx(observed)
    own = decide(result, utility=lambda arm, draws: draws[arm]["value"], seed=0).actions[1]
    assert own.expected_gain == pytest.approx(observed, abs=own.monte_carlo_error)


def test_a_cost_is_negative_whichever_way_it_is_said():
    ways = [{"value": -5}, *({"value": v, "lower_is_better": IHGA["metrics"]} for v in (5, -5))]
    gains = [decide(**IHGA, population=9, **way).actions[1].expected_gain for way in ways]
    assert gains == pytest.approx([45 * (271 / 287 - 219 / 285)] * 3)


def test_an_arm_that_may_break_a_guardrail_is_not_chosen():
    users = shop(8000, lift=1.0)
    options = SHOP | {"metrics": ["revenue"], "population": 1000}
    assert decide(users, guardrails="latency<+10%", **options).best == "new"
    barred = decide(users, guardrails="latency<-10%", **options)
    assert barred.best == "old" and barred.actions[1].expected_gain > 0
    assert "latency<-10%" in barred.actions[1].notes[0].message


def test_a_borrowed_result_is_valued_on_its_borrowed_effect():
    groups = {"T": 10.3, "C1": 10.0, "C2": 10.1, "C3": 10.1}
    table = summary(**{name: (10_000, mean, 10) for name, mean in groups.items()})
    borrowed = borrow(table, treatment="T", control="C1")
    result = decide(borrowed, population=1)
    assert [action.arm for action in result.actions] == ["C1", "T"]
    assert result.actions[1].expected_gain == pytest.approx(
        borrowed.effects[0].difference.mean, abs=1e-4
    )
    assert result.actions[1].expected_gain < 0.29


def test_joint_draws_keep_the_correlation_of_row_by_row_weights():
    users, seen = shop(3000), {}
    metrics = ["revenue", "orders", "revenue/orders"]
    decide(
        users,
        metrics=metrics,
        prior="none",
        seed=0,
        **SHOP,
        utility=lambda arm, draws: seen.update(draws["new"]) or 0,
    )
    x, y = users.filter(variant="new").select("revenue", "orders").to_numpy().T
    weights = np.random.default_rng(0).dirichlet(np.ones(len(x)), 4000)
    expected = np.array([weights @ x, weights @ y, (weights @ x) / (weights @ y)])
    found = np.array([seen[metric] for metric in metrics])
    assert np.corrcoef(found) == pytest.approx(np.corrcoef(expected), abs=0.06)
    assert found.std(axis=1) == pytest.approx(expected.std(axis=1), rel=0.06)


def test_any_actions_under_a_risk_averse_utility():
    def utility(share, draws):
        return -np.exp(-2 * share * (draws["new"]["mean"] - draws["control"]["mean"]))

    table = summary(control=(100, 10, 5), new=(100, 10.4, 5))
    result = decide(table, actions=[0, 0.4, 1], utility=utility, seed=0)
    for share, action in zip([0, 0.4, 1], result.actions, strict=True):
        exact = -np.exp(-2 * share * 0.4 + (2 * share) ** 2 * 0.5 / 2)
        assert action.expected_utility == pytest.approx(exact, abs=4 * action.monte_carlo_error)
    assert result.best == "0.4"


def test_a_saved_sketch_keeps_the_correlation(tmp_path):
    users, path = shop(1000), tmp_path / "users.sketch"
    columns = {"arm": "variant", "metrics": ["revenue", "orders"]}
    sketch(users, output=path, **columns)
    options = {"control": "old", "seed": 0}
    options["utility"] = lambda arm, draws: draws[arm]["revenue"] - 40 * draws[arm]["orders"]
    saved, rows = decide(path, **options), decide(users, **columns, **options)
    assert saved.value_of_information == pytest.approx(rows.value_of_information, rel=0.05)


def test_clustered_values_far_from_zero_keep_their_correlation_or_are_refused():
    rng, seen = np.random.default_rng(0), {}
    town = np.repeat(np.arange(400), 1 + rng.geometric(0.1, 400))
    x, noise = rng.normal(size=(2, town.size))
    y, arm = x + noise / 2, town % 2

    def correlation(x, y):
        rows = {"arm": arm, "town": town, "x": x, "y": y}
        options = {"arm": "arm", "control": "0", "cluster": "town", "metrics": ["x", "y"]}
        decide(rows, **options, seed=0, utility=lambda _, draws: seen.update(draws["0"]) or 0)
        return np.corrcoef(seen["x"], seen["y"])[0, 1]

    totals = [np.bincount(town, each - each[arm == 0].mean())[::2] for each in (x, y)]
    assert correlation(x + 1e5, y + 1e5) == pytest.approx(np.corrcoef(totals)[0, 1], abs=0.01)
    with pytest.raises(DataError, match=r"'y' vary too little.*Subtract a constant"):
        correlation(x, y + 1e9)
    # An arm that is truly constant has lost nothing.
    assert abs(correlation(x, 0.1 + arm * y)) < 0.05


def test_correlation_is_never_silently_lost():
    result = compare(shop(500), metrics=["revenue", "orders"], **SHOP)
    with pytest.raises(OptionError, match="cross-products"):
        decide(result, utility=lambda arm, draws: draws[arm]["revenue"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--population"),
        ({"population": 9, "cost": "nobody=1"}, "not an arm"),
        ({"population": 9, "cost": "1,500"}, "plain number"),
        ({"population": 9, "cost": ["treatment=1", "Treatment=2"]}, "two costs"),
        ({"population": 9, "value": float("inf")}, "--value"),
        ({"population": 9, "metrics": ["p50(hospitalizations)"]}, "quantile"),
        ({"actions": ["a"]}, "need a utility"),
        ({"utility": lambda arm, draws: [1, 2]}, "one for each draw"),
        ({"utility": lambda arm, draws: 1, "value": 3}, "takes the place"),
        ({"utility": lambda arm, draws: 1, "actions": []}, "list of actions"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        decide(**IHGA | options)


def test_no_variation_gives_no_decision():
    with pytest.raises(DataError, match="No action"):
        decide(pl.DataFrame({"arm": [0, 0, 1, 1], "value": 3.0}), population=5)


@settings(max_examples=15)
@given(st.integers(1, 40), st.integers(0, 40), st.floats(-1, 1), st.sampled_from([-3.0, 1e-9, 1e9]))
def test_losses_and_the_break_even_cost_are_coherent(control, new, cost, value):
    result = compare(conversions(control=(control, 50), new=(new, 50)))
    keep, ship = decide(result, population=7, value=value, cost=cost * value).actions
    assert min(keep.expected_loss, ship.expected_loss) >= 0
    noise = 1e-9 * abs(value)
    assert keep.expected_loss - ship.expected_loss == pytest.approx(ship.expected_gain, abs=noise)
    tied = decide(result, population=7, value=value, cost=ship.break_even_cost)
    assert tied.actions[1].expected_gain == pytest.approx(0, abs=noise)


def test_no_action_is_best_when_the_verdict_is_withheld():
    result = decide(conversions(control=(100, 1000), new=(150, 700)), population=1000)
    assert (result.verdict.decision, result.to_dict()["best"]) == ("withheld", None)
    assert all("withheld" in row["notes"] for row in result.to_rows())


def test_adjusted_draws_share_the_doubt_about_the_covariates_mean():
    rng, seen = np.random.default_rng(0), {}
    before, noise = rng.normal(10, 3, 4000), rng.normal(0, 1, 4000)
    rows = pl.DataFrame({"arm": np.arange(4000) % 2, "value": before + noise, "before": before})
    decide(rows, adjust="before", utility=lambda _, draws: seen.update(draws) or 0, seed=0)
    control, treated = seen["0"]["value"], seen["1"]["value"]
    assert control.std() == pytest.approx(np.sqrt(9 / 4000 + 1 / 2000), rel=0.05)
    assert (treated - control).std() == pytest.approx(np.sqrt(2 / 2000), rel=0.05)


def test_money_is_counted_uncapped():
    rows = squeezed_whales()
    capped, plain = (decide(rows, population=100_000, cap=cap) for cap in ("p95", None))
    means = dict(rows.group_by("arm").agg(pl.col("value").mean()).iter_rows())
    assert capped.actions[1].expected_gain == pytest.approx(1e5 * (means["new"] - means["control"]))
    assert capped.best == plain.best == "control"
    own = decide(rows, cap="p95", utility=lambda arm, draws: draws[arm]["value"], seed=0)
    assert own.best == "control"


def test_information_is_worth_what_an_open_guardrail_holds_back():
    rng = np.random.default_rng(0)
    arm = np.arange(20_000) % 2
    noise = np.repeat(rng.normal(0, 1, (2, 10_000)), 2, axis=1)
    rows = pl.DataFrame({"arm": arm, "gain": 10 + arm + noise[0], "slow": 1 + noise[1]})
    result = decide(rows, metrics="gain", guardrails="slow<+2%", population=1_000_000)
    (guardrail,) = result.verdict.guardrails
    assert (result.best, guardrail.status) == ("0", "open") and 0.9 < guardrail.chance < 0.95
    assert result.value_of_information == pytest.approx(1e6 * guardrail.chance, rel=1e-3)
    assert result.actions[1].p_best == pytest.approx(guardrail.chance, abs=1e-3)
    assert "held back by a guardrail" in str(result)


@pytest.mark.parametrize("sizes", [(9500, 500), (9000, 500, 300)])
@pytest.mark.parametrize("falls", [[], ["value"]])
def test_with_no_costs_the_chance_of_being_best_is_that_of_compare(sizes, falls):
    rng, split = np.random.default_rng(0), dict(zip(("control", "a", "b"), sizes, strict=False))
    arms = {arm: revenue(rng, n, 2) for arm, n in split.items()}
    result = compare(arms, split=split, lower_is_better=falls)
    expected = [result.effects[0].p_best_control, *(each.p_best for each in result.effects)]
    found = [action.p_best for action in decide(result, population=9).actions]
    assert found == pytest.approx(expected, abs=1e-3)


def test_a_segment_is_decided_as_its_rows_alone_would_be():
    users = shop(6000)
    options = SHOP | {"metrics": "revenue", "cost": 0.1}
    result = decide(users, by="country", population=60_000, fixed_cost=500, **options)
    assert sum(choice.units for choice in result.segments) == 60_000
    for choice in result.segments:
        rows = users.filter(country=choice.segment)
        alone = decide(rows, population=10 * len(rows), **options)
        assert (choice.by, choice.best) == ("country", alone.best)
        assert choice.actions[1].expected_gain == pytest.approx(alone.actions[1].expected_gain)
    assert len(result.to_rows()) == 2 + 2 * len(result.segments) and "By country" in str(result)
    with pytest.raises(OptionError, match="whole arms"):
        decide(users, by="country", utility=lambda arm, draws: 0, **SHOP)


def test_a_segment_that_lacks_an_arm_costs_no_other_its_answer():
    rows = pl.DataFrame({"arm": [0, 1] * 20 + [0], "value": range(41), "os": ["a"] * 40 + ["b"]})
    full, lone = decide(rows, by="os", population=41).segments
    assert (full.best, lone.best, lone.actions[1].expected_gain) == ("1", None, None)


@pytest.mark.parametrize("value", [3.0, -3.0])
def test_a_gain_is_the_difference_in_money(value):
    arms = {"control": np.arange(200) % 7, "new": np.arange(200) % 9}
    difference = compare(arms).effects[0].difference
    gain = decide(arms, population=100, value=value, fixed_cost=50).actions[1].gain
    chances = np.array([0.1, 0.5, 0.8])
    money = 100 * value * difference.quantile(chances) - 50
    assert gain.cdf(money) == pytest.approx(chances if value > 0 else 1 - chances, abs=1e-3)
