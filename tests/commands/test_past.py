"""Past experiments as a prior in compare, predict, decide and plan."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

import finetti
from finetti.cli import main
from tests.commands.test_portfolio import rates

SD = 0.04
NEW = pl.DataFrame({"arm": ["control", "new"], "n": 20_000, "successes": [1000, 1110]})


@pytest.fixture(scope="module")
def past():
    """Almost exact lifts whose log ratios are Normal(0, SD), in the fewest columns."""
    ratios = stats.norm.ppf((np.arange(2000) + 0.5) / 2000, scale=SD)
    ends = {"lower": -0.02, "median": 0, "upper": 0.02}
    return pl.DataFrame({f"lift_{name}": np.expm1(ratios + gap) for name, gap in ends.items()})


@pytest.fixture(scope="module")
def history():
    rng = np.random.default_rng(0)
    return finetti.portfolio(rates(np.expm1(rng.normal(0, SD, 1500)), rng), experiment="test")


def test_compare_adds_the_normal_posterior_and_changes_nothing_else(past):
    plain, informed = (finetti.compare(NEW, past=each) for each in (None, past))
    (effect,), error = informed.effects, np.sqrt(1 / 1000 + 1 / 1110 - 2 / 20_000)
    kept = (SD**2 - 0.01**2) / (SD**2 - 0.01**2 + error**2)
    assert np.log1p(effect.shrunk.estimate.median) == pytest.approx(kept * np.log(1.11), rel=0.1)
    assert effect.shrunk.estimate.sd == pytest.approx(np.sqrt(kept) * error, rel=0.15)
    assert (informed.verdict, effect.lift) == (plain.verdict, plain.effects[0].lift)
    assert "In the light of past experiments" in " ".join(str(informed).split())


def test_a_saved_file_gives_what_the_portfolio_does(history, tmp_path, capsys):
    history.to_csv(path := tmp_path / "past.csv")
    NEW.write_csv(new := tmp_path / "new.csv")
    saved, direct = (finetti.compare(NEW, past=each) for each in (path, history))
    assert saved.effects == direct.effects and saved.settings["past"] == "past.csv"
    assert saved.experiment.past.lifts["rate"].distribution.quantile(0.975) == pytest.approx(
        history.metrics[0].lift.upper
    )
    assert main(["compare", str(new), "--past", str(path)]) == 0
    assert capsys.readouterr().out.strip() == str(saved)
    with pytest.raises(finetti.OptionError, match="an input"):
        saved.to_csv(path)


def test_withheld_rows_and_other_metrics_are_left_out(past):
    clean = past.with_columns(metric=pl.lit("Rate"), decision=pl.lit("undecided"))
    wild = clean.head(500).with_columns(pl.col("^lift.*$") + 5)
    others = (
        wild.with_columns(metric=pl.lit("spend")),
        wild.with_columns(decision=pl.lit("withheld")),
    )
    mixed = finetti.compare(NEW, past=pl.concat([clean, *others]))
    assert mixed.effects == finetti.compare(NEW, past=past).effects


@pytest.mark.parametrize("arms", [["new"], ["new", "other"]])
def test_predict_and_decide_follow_the_shrunk_lift(past, arms):
    table = {"arm": ["control", *arms], "n": [20_000] * (len(arms) + 1)}
    table["successes"] = [1000, 1110, 700][: len(arms) + 1]
    shrunk = finetti.compare(table, past=past).effects[0].shrunk.estimate
    options, gain = {"past": past, "population": 10**8}, 10**8 * 0.05 * shrunk.mean
    prediction, decision = finetti.predict(table, **options), finetti.decide(table, **options)
    total, raw = prediction.predictions[0], finetti.predict(table, population=10**8).predictions[0]
    assert total.expected_difference == pytest.approx(gain, rel=1e-3)
    assert total.total_difference.upper == pytest.approx(10**8 * 0.05 * shrunk.upper, rel=0.02)
    assert total.total_control == raw.total_control
    assert total.total.median - total.total_control.median == pytest.approx(gain, rel=0.02)
    assert decision.actions[1].expected_gain == pytest.approx(gain, rel=1e-3)
    assert decision.actions[1].p_best == pytest.approx(1 - shrunk.cdf(0.0), abs=0.002)
    for result in (prediction, decision):
        assert "past experiments shrink it" in " ".join(str(result).split())


def test_a_cost_that_the_raw_lift_covers_and_the_shrunk_one_does_not(past):
    options = {"population": 1000, "cost": 0.05 * 0.08}
    assert [finetti.decide(NEW, past=p, **options).best for p in (None, past)] == ["new", "control"]


def test_segments_and_a_cap_add_up_to_the_shrunk_total(past):
    rng = np.random.default_rng(1)
    arm, segment = rng.integers(0, 2, (2, 4000))
    rows = pl.DataFrame(
        {"arm": arm, "s": segment, "x": rng.exponential(1 + 0.1 * arm + segment / 9)}
    )
    options = {"arm": "arm", "metrics": "x", "by": "s", "cap": 3, "past": past}
    (effect, *_) = finetti.compare(rows, **options).effects
    result = finetti.predict(rows, population=10**6, **options)
    expected = 10**6 * effect.uncapped.observed_control * effect.uncapped.shrunk.estimate.mean
    assert result.predictions[0].expected_difference == pytest.approx(expected, rel=1e-3)
    assert sum(t.expected_difference for t in result.segments) == pytest.approx(expected, rel=0.1)


def test_plan_gives_the_share_that_ships_in_the_simulated_history(history):
    (size,) = finetti.plan(baseline="5%", units=40_000, past=history, runs=200, seed=0).sizes
    (record,) = history.metrics
    assert size.prospects.p_win == pytest.approx(record.shipped / record.ideas, abs=0.015)
    assert size.prospects.expected_gain == pytest.approx(record.gain.median / record.ideas, rel=0.2)


@pytest.mark.parametrize("falls", [None, "rate"])
def test_the_best_size_agrees_with_the_closed_form_for_a_normal_past(past, falls):
    options = {"past": past, "population": 10**7, "lower_is_better": falls, "runs": 200, "seed": 0}
    result = finetti.plan(baseline="5%", **options)
    units = np.geomspace(1e4, 1e7, 500)
    errors = np.sqrt(4 * 19 / units)
    spread = np.hypot(SD, errors)
    gains = (1 - units / 1e7) * SD**2 / spread * stats.norm.pdf(1.96 * errors / spread)
    found = result.sizes[0].prospects
    assert (
        result.sizes[0].units == found.best_units == pytest.approx(units[gains.argmax()], rel=0.15)
    )
    assert found.best_gain == pytest.approx(gains.max() * (-1 if falls else 1), rel=0.15)
    assert "gains the most" in " ".join(str(result).split())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.drop("lift_upper"), "portfolio --csv"),
        (lambda t: t.with_columns(metric=pl.lit("spend")), "Its metrics are 'spend'"),
        (lambda t: t.with_columns(lift_lower=1.0), "rising order"),
        (lambda t: t.with_columns(level=95), "a share"),
        (lambda t: t.with_columns(decision=pl.lit("withheld")), "no sound lifts"),
        (lambda t: "nowhere.csv", "nowhere.csv"),
    ],
)
def test_a_past_that_cannot_be_used_is_refused(past, change, words):
    with pytest.raises(finetti.FinettiError, match=words):
        finetti.compare(NEW, past=change(past))


def test_a_plan_with_a_past_needs_a_goal_or_a_population(past):
    with pytest.raises(finetti.OptionError, match="--population"):
        finetti.plan(NEW, past=past)


def test_a_borrowed_control_with_no_treatment_cannot_be_predicted_from():
    with pytest.raises(finetti.OptionError, match="treatment"):
        finetti.predict(finetti.borrow(NEW), population=100)
