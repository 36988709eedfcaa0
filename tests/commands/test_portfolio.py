import io
import json
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats

import finetti
from finetti.cli import main

ROWS = {"experiment": "test", "arm": "arm", "unit": "user"}


def ends(estimate):
    return [estimate.lower, estimate.median, estimate.upper]


def rates(lifts, rng, n=20_000, arms=1):
    """A summary of experiments at 5%, each with so many arms that share its lift."""
    chances = 0.05 * (1 + np.outer(lifts, np.arange(arms + 1) > 0))
    labels = {"test": np.repeat(np.arange(len(lifts)), arms + 1)}
    labels["arm"] = ["control", *(f"t{i}" for i in range(arms))] * len(lifts)
    return pl.DataFrame(labels | {"n": n, "successes": rng.binomial(n, chances).ravel()})


@pytest.fixture(scope="module")
def users():
    """The same users in three experiments, each with its own arms."""
    rng, parts = np.random.default_rng(0), []
    for test, arms in {
        "a": ["control", "red", "blue"],
        "b": ["0", "1"],
        "c": ["old", "new"],
    }.items():
        arm = rng.choice(arms, 1500)
        spend = (rng.random(1500) < 0.3) * rng.lognormal(1, 1, 1500) * (1 + (arm == arms[1]))
        columns = {"test": test, "user": range(1500), "arm": arm, "spend": spend}
        parts.append(pl.DataFrame(columns | {"orders": rng.poisson(2, 1500) + 1}))
    return pl.concat(parts)


@pytest.mark.parametrize(
    "options",
    [
        {"metrics": ["spend", "any(spend)", "spend/orders", "p90(spend)"]},
        {"metrics": "any(spend)", "min_lift": "5%", "guardrails": "orders>-20%"},
        {"metrics": "spend", "adjust": "orders", "sequential": True, "level": 0.9},
        {"metrics": "spend", "cap": 20, "lower_is_better": "spend"},
        {"metrics": "spend", "method": "bayesian-bootstrap", "seed": 1, "draws": 500},
    ],
)
def test_each_experiment_is_what_compare_gives_it(users, options):
    result = finetti.portfolio(users, **ROWS, control="old", **options)
    for outcome in result.experiments:
        own = users.filter(test=outcome.experiment)
        alone = finetti.compare(own, arm="arm", control=outcome.control, **options)
        assert (outcome.verdict, outcome.sample_ratio) == (alone.verdict, alone.sample_ratio)
        found = [e for e in result.effects if e.experiment == outcome.experiment]
        for effect, expected in zip(found, alone.effects, strict=True):
            width = expected.lift.upper - expected.lift.lower
            assert ends(effect.lift) == pytest.approx(ends(expected.lift), abs=2e-3 * width)
            assert effect.lift.cdf(0.1) == pytest.approx(expected.lift.cdf(0.1), abs=2e-3)
            assert (effect.discovery, effect.n) == (expected.discovery, expected.n)


@pytest.mark.parametrize(
    "options", [{}, {"prior": "none", "lower_is_better": "rate", "level": 0.99}]
)
def test_rates_at_once_agree_with_rates_one_by_one(options):
    rng = np.random.default_rng(1)
    n = np.rint(np.repeat(rng.choice([60, 3000, 10**7], 40), 2) * rng.choice([1, 1, 5, 40], 80))
    chances = np.repeat(rng.choice([0.004, 0.1, 0.5, 0.97], 40), 2) * rng.uniform(0.9, 1, 80)
    labels = {"test": np.repeat(range(40), 2), "arm": [0, 1] * 40}
    table = pl.DataFrame(labels | {"n": n, "successes": rng.binomial(n.astype(int), chances)})
    for effect in finetti.portfolio(table, experiment="test", **options).effects:
        (exact,) = finetti.compare(table.filter(test=int(effect.experiment)), **options).effects
        assert [n for n in exact.notes if n.code != "gaussian_disagrees"] == list(effect.notes)
        assert effect.p_better == pytest.approx(exact.p_better, abs=5e-4)
        for name in (name for name in ("lift", "difference") if getattr(exact, name)):
            expected = ends(getattr(exact, name))
            assert ends(getattr(effect, name)) == pytest.approx(
                expected, abs=1e-3 * np.ptp(expected)
            )
        if exact.difference:
            losses = [(e.expected_loss, e.expected_loss_control) for e in (effect, exact)]
            assert losses[0] == pytest.approx(losses[1], abs=1e-3 * exact.difference.sd)


def test_events_and_sketches_give_what_rows_give(users, tmp_path):
    options = {"arm": "arm", "metrics": "spend"}
    first = users.filter(test="a").select("user", "spend")
    rows = users.drop("spend").join(first, on="user")
    expected = finetti.portfolio(rows, **ROWS, control="old", metrics="spend")
    events = first.filter(pl.col("spend") > 0)
    joined = finetti.portfolio(
        rows.drop("spend"), **ROWS, control="old", metrics="spend", events=events
    )
    for test in "abc":
        finetti.sketch(
            rows.filter(test=test), **options, name=test, output=tmp_path / f"{test}.sketch"
        )
    saved = finetti.portfolio(sorted(tmp_path.iterdir()), control="old")
    for result in (joined, saved):
        assert [e.experiment for e in result.effects] == ["a", "a", "b", "c"]
        found, wanted = ([ends(e.shrunk.estimate) for e in r.effects] for r in (result, expected))
        assert np.array(found) == pytest.approx(np.array(wanted), abs=1e-3)
    assert len(finetti.portfolio(tmp_path / "a.sketch").experiments) == 1


def test_an_experiment_that_fails_says_why_and_changes_no_other():
    table = rates([0, 0.1, 0.3], np.random.default_rng(2)).cast({"test": pl.String})
    odd = pl.DataFrame(
        [
            ("lone", "control", 900, 9),
            *[("nameless", arm, 900, 9) for arm in "xy"],
            *[("lopsided", arm, n, 500) for arm, n in (("control", 9000), ("t0", 1000))],
            *[("impossible", arm, 900, k) for arm, k in (("control", 9), ("t0", 901))],
            *[(None, arm, 900, 9) for arm in ("control", "t0")],
        ],
        table.schema,
        orient="row",
    )
    plain, mixed = (
        finetti.portfolio(t, experiment="test") for t in (table, pl.concat([table, odd]))
    )
    assert [e for e in mixed.effects if e.shrunk] == list(plain.effects)
    reasons = {each.experiment: each.verdict.reason for each in mixed.experiments}
    assert {e.experiment for e in mixed.effects} == reasons.keys()
    assert "needs two arms" in reasons["lone"] and "--control" in reasons["nameless"]
    assert "--split" in reasons["lopsided"] and "no experiment" in reasons["(missing)"]
    assert "901 successes" in str(mixed) and mixed.rows.left_out == {"impossible figures": 1}


def test_units_in_two_arms_spoil_only_their_own_experiment(users):
    twice = users.filter(test="b").head(100).with_columns(arm=pl.lit("0"))
    result = finetti.portfolio(pl.concat([users, twice]), **ROWS, control="old", metrics="spend")
    assert [e.verdict.decision == "withheld" for e in result.experiments] == [False, True, False]


def test_a_split_is_for_the_experiments_that_have_its_arms():
    table = {"test": [*"aabb"], "arm": ["control", "holdout", "control", "new"]}
    table |= {"n": [9000, 1000, 5000, 5000], "successes": [900, 100, 500, 500]}
    result = finetti.portfolio(table, experiment="test", split="control=9,holdout=1")
    assert [(e.sample_ratio.planned, e.sample_ratio.passed) for e in result.experiments] == [
        (True, True),
        (False, True),
    ]
    assert "few_experiments" in [note.code for note in result.notes]


def test_shrinking_removes_the_winners_curse():
    rng = np.random.default_rng(3)
    lifts = np.expm1(0.03 * rng.standard_t(3, 1500))
    result = finetti.portfolio(rates(lifts, rng), experiment="test")
    (record,) = result.metrics
    raw, shrunk = np.array([(e.lift.median, e.shrunk.estimate.median) for e in result.effects]).T
    assert np.mean((shrunk - lifts) ** 2) < 0.65 * np.mean((raw - lifts) ** 2)
    truth = lifts[[e.shipped for e in result.effects]].sum()
    assert record.gain.lower < truth < record.gain.upper < record.claimed
    assert record.gain.median == pytest.approx(truth, rel=0.15)
    assert record.lift.quantile(0.95) == pytest.approx(0.03 * stats.t.ppf(0.95, 3), rel=0.2)


def test_arms_that_share_a_control_count_as_one_experiment():
    table = rates(np.linspace(-0.3, 0.3, 12), np.random.default_rng(4))
    copies = [table.filter(arm="t0").with_columns(arm=pl.lit(name)) for name in "xyz"]
    one, four = (
        finetti.portfolio(t, experiment="test") for t in (table, pl.concat([table, *copies]))
    )
    assert ends(four.metrics[0].lift) == pytest.approx(ends(one.metrics[0].lift), abs=1e-6)
    assert (four.metrics[0].experiments, four.metrics[0].ideas) == (12, 48)


def test_lower_is_better_flips_how_often_ideas_win():
    table = rates(np.full(30, -0.2), np.random.default_rng(5))
    rises, falls = (
        finetti.portfolio(table, experiment="test", lower_is_better=name).metrics[0]
        for name in (None, "rate")
    )
    assert falls.p_better == pytest.approx(1 - rises.p_better) and falls.p_better > 0.85
    assert (rises.gain, falls.shipped) == (None, 30)
    assert falls.gain.median == pytest.approx(-6, rel=0.1)


def test_every_form_of_output(tmp_path, capsys):
    table = rates([0, 0.3, 0.4], np.random.default_rng(6), arms=2)
    table.with_columns(test="=<b>" + pl.col("test").cast(str)).write_csv(path := tmp_path / "t.csv")
    result = finetti.portfolio(path, experiment="test")
    assert main(["portfolio", str(path), "--experiment", "test", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == result.to_dict()
    written = pl.read_csv(io.StringIO(result.to_csv()))
    assert written[0, 0] == "'=<b>0"
    assert written["shrunk_estimate_median"][5] == result.effects[5].shrunk.estimate.median
    page = result.to_html()
    assert "<svg" in page and "=<b>" not in page
    assert str(result).startswith("2 ship, 1 undecided\nThe 2 shipped arms")
    assert pickle.loads(pickle.dumps(result)).effects[0].lift.cdf(0.0) == result.effects[
        0
    ].lift.cdf(0.0)
    assert finetti.portfolio(path, **result.settings).effects == result.effects


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"experiment": None}, "apart with --experiment"),
        ({"experiment": "trial"}, "'trial'"),
        ({"control": "old"}, "--control fits no"),
        ({"split": "a=1,b=1"}, "--split fits no"),
        ({"by": "test"}, "--by has no effect"),
        ({"lower_is_better": "spend"}, "not one of the metrics"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(finetti.FinettiError, match=words):
        finetti.portfolio(
            rates([0, 0], np.random.default_rng(7)), **{"experiment": "test"} | options
        )


def test_running_totals_and_too_many_experiments_are_refused():
    table = rates([0, 0], np.random.default_rng(8))
    with pytest.raises(finetti.DataError, match="running totals"):
        finetti.portfolio(pl.concat([table, table]), experiment="test")
    ids = pl.DataFrame({"test": range(100_001), "arm": "a", "n": 9, "successes": 1})
    with pytest.raises(finetti.LimitError, match="100,000 experiments"):
        finetti.portfolio(ids, experiment="test")


def two_tests(**spoilt):
    """Rows of experiments a and b, with these columns changed in b."""
    table = pl.DataFrame(
        {"test": ["a"] * 8 + ["b"] * 8, "arm": ["control", "new"] * 8, "user": range(16)}
        | {"x": [1.0, 2, 3, 6] * 4, "orders": [1.0, 2] * 8}
    )
    changed = {k: pl.when(test="b").then(v).otherwise(pl.col(k)) for k, v in spoilt.items()}
    return table.with_columns(**changed)


@pytest.mark.parametrize(
    ("spoilt", "options", "reason"),
    [
        ({"orders": -1.0}, {}, "negative for some units"),
        ({"arm": None}, {}, "All its rows were left out"),
        ({"user": 99}, {}, "All its rows were left out"),
        (
            {"arm": pl.col("arm").replace("new", "other")},
            {"prior": {"control": "none", "new": "none"}},
            "but not 'other'",
        ),
    ],
)
def test_one_experiments_trouble_is_said_and_stops_no_other(spoilt, options, reason):
    result = finetti.portfolio(two_tests(**spoilt), metrics="x/orders", **ROWS, **options)
    sound, failed = result.experiments
    assert (sound.control, result["x/orders", "a"].observed) == ("control", 2.0)
    assert (failed.experiment, failed.verdict.decision) == ("b", "withheld")
    assert reason in failed.verdict.reason
    assert reason in " ".join(str(result).split())


def test_a_prior_may_name_the_arms_of_any_experiment():
    table = two_tests(arm=pl.col("arm").replace("new", "other"))
    prior = {"control": "none", "new": "none", "other": "dp:4:0"}
    result = finetti.portfolio(table, metrics="x", prior=prior, **ROWS)
    assert [result["x", test].posterior.mean for test in "ab"] == pytest.approx([4, 2], rel=1e-3)
    with pytest.raises(finetti.OptionError, match="'nwe' is not an arm"):
        finetti.portfolio(table, metrics="x", prior=prior | {"nwe": "none"}, **ROWS)


def test_a_repeated_summary_row_spoils_only_its_experiment():
    table = rates([0.0, 0.1], np.random.default_rng(0))
    result = finetti.portfolio(pl.concat([table, table[-1:]]), experiment="test")
    assert result["rate", "0"].observed == table["successes"][1] / 20_000
    assert "appears twice" in result.experiments[1].verdict.reason
    assert (result.rows.read, result.rows.used) == (5, 2)
    with pytest.raises(finetti.DataError, match="--time"):
        finetti.portfolio(pl.concat([table, table]), experiment="test")
