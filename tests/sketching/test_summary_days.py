from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import DataError, OptionError
from tests.daily_shop import assert_days_are_until, assert_same

DATES = [date(2026, 3, 1) + timedelta(days) for days in range(12)]


def daily_totals(days=DATES, seed=0):
    """A ramp while the rate drifts, with no effect."""
    rng, rows = np.random.default_rng(seed), []
    for at, day in enumerate(days):
        units = rng.integers(4000, 6000)
        new = rng.binomial(units, 0.1 if at < 6 else 0.5)
        for arm, n in ("control", units - new), ("new", new):
            rows.append((day, arm, n, rng.binomial(n, 0.05 if at < 6 else 0.15)))
    return pl.DataFrame(rows, ["day", "arm", "n", "successes"], orient="row")


def running(table):
    return table.with_columns(pl.col("n", "successes").cum_sum().over("arm"))


def codes(result):
    return [note.code for note in result.notes]


@pytest.mark.parametrize("options", [{}, {"time": "day"}, {"by": "day"}, {"strata": "day"}])
def test_running_totals_are_a_timeline_whose_last_row_is_the_result(options):
    table = running(daily_totals())
    result = finetti.compare(table.sample(fraction=1, shuffle=True, seed=0), **options)
    assert_same(result.effects, finetti.compare(table.tail(2).drop("day")).effects)
    assert [effect.date for effect in result.timeline] == list(map(str, DATES))
    assert [effect.n for effect in result.timeline] == table["n"][1::2].to_list()
    assert (result.rows.used, result.rows.left_out) == (2, {"earlier running total": 22})
    assert finetti.compare(table, **result.settings).timeline == result.timeline


@pytest.mark.parametrize("options", [{}, {"time": "day"}, {"by": "day"}, {"strata": "day"}])
def test_daily_totals_are_added_with_days_as_strata(options):
    table = daily_totals()
    (effect, *segments) = finetti.compare(table, **options).effects
    rates = (table["successes"] / table["n"]).to_numpy().reshape(-1, 2)
    weights = table["n"].to_numpy().reshape(-1, 2).sum(axis=1) / table["n"].sum()
    assert [effect.observed_control, effect.observed] == pytest.approx(weights @ rates)
    assert effect.n + effect.n_control == table["n"].sum()
    assert effect.lift.lower < 0 < effect.lift.upper
    assert len(segments) == 12 * ("by" in options)


@pytest.mark.parametrize("kind", [running, lambda table: table])
def test_each_day_of_a_summary_table_is_compare_until_that_day(kind):
    assert_days_are_until(kind(daily_totals()), every=3, sequential=True)


def test_steady_daily_totals_are_read_as_the_refusal_of_their_rows_advises():
    table = {"day": np.repeat(range(1, 8), 2), "arm": ["control", "new"] * 7}
    table["users"] = [1000, 1500] * 7
    table["conversions"] = [base + day % 3 for day in range(1, 8) for base in (100, 120)]
    with pytest.raises(DataError, match="leave out --metric and give --time day"):
        finetti.compare(pl.DataFrame(table), metrics="conversions")
    result = finetti.compare(pl.DataFrame(table), time="day", split="control=2,new=3")
    assert (result.effects[0].n, result.verdict.decision) == (10_500, "do not ship")


@pytest.mark.parametrize(
    "units",
    [[1000, 2050], [1000] * 5, [100, 200, 500, 1000, 2500, 5000], [1000, 1010, 1020, 1030, 1040]],
    ids=["two days", "one cohort", "growing traffic", "creeping traffic"],
)
def test_a_table_that_could_be_either_stops_until_it_is_settled(units):
    rows = [(d, arm, n, n // 10 + 5 * d) for d, n in enumerate(units) for arm in ("control", "new")]
    table = pl.DataFrame(rows, ["day", "arm", "n", "successes"], orient="row")
    for options in {}, {"by": "day"}:
        with pytest.raises(OptionError, match=r"--totals running .* --totals daily"):
            finetti.compare(table, **options)
    assert finetti.compare(table, totals="running").effects[0].n == units[-1]
    assert finetti.compare(table, totals="daily").effects[0].n == sum(units)


def test_running_totals_of_a_ramp_get_no_verdict_whatever_the_split():
    table = running(daily_totals())
    for split in None, "unknown", "control=7,new=3":
        verdict = finetti.compare(table, split=split).verdict
        assert (verdict.decision, "running totals built up" in verdict.reason) == ("withheld", True)
    with pytest.raises(DataError, match="a sketch would hide"):
        finetti.sketch(table)
    steady = finetti.compare(table, until=DATES[5], split="control=9,new=1")
    assert steady.verdict.decision == "undecided"


def test_running_totals_with_a_correction_are_not_added():
    table = running(daily_totals())
    corrected = pl.when(pl.col("day") == DATES[9]).then(pl.col("n") + 9000).otherwise("n")
    with pytest.raises(OptionError, match="--totals running"):
        finetti.compare(table.with_columns(n=corrected))


def test_running_totals_are_not_added_as_segments_whatever_their_column_is_called():
    table = running(daily_totals()).rename({"day": "snapshot"})
    assert finetti.compare(table, by="snapshot").effects[0].n == table["n"][-1]
    numbered = table.with_columns(pl.col("snapshot").dt.day())
    assert finetti.compare(numbered, by="snapshot", totals="running").effects[0].n == table["n"][-1]
    with pytest.raises(OptionError, match="--totals running"):
        finetti.compare(numbered, by="snapshot")
    assert len(finetti.compare(numbered, by="snapshot", time="none").effects) == 13


def test_each_experiment_of_a_portfolio_ends_on_its_own_last_day():
    tests = {"a": running(daily_totals()), "b": running(daily_totals(DATES[3:], seed=1))[:-2]}
    table = pl.concat(each.with_columns(experiment=pl.lit(name)) for name, each in tests.items())
    result = finetti.portfolio(table, experiment="experiment")
    assert [effect.n for effect in result.effects] == [each["n"][-1] for each in tests.values()]
    assert all("running totals" in each.verdict.reason for each in result.experiments)
    assert "uneven_last_days" not in codes(result)
    assert "uneven_last_days" in codes(finetti.compare(tests["a"][:-1]))


def test_days_with_no_order_can_only_be_added():
    table = daily_totals(["Mon", "Tue", "Wed"])
    with pytest.raises(DataError, match=r"cannot be put in order.*--totals daily"):
        finetti.compare(table)
    assert finetti.compare(table, totals="daily").effects[0].n == table["n"][1::2].sum()
    assert len(finetti.compare(table, by="day").effects) == 4


@pytest.mark.parametrize("option", [{"totals": "daily"}, {"daily": True}, {"until": "2026-03-01"}])
def test_options_about_days_need_a_column_of_them(option):
    with pytest.raises(OptionError, match="rows for several days"):
        finetti.compare(daily_totals().head(2).drop("day"), **option)


def test_asos_is_never_summed(public_data):
    wide = pl.read_csv(public_data("asos_digital_experiments_dataset.csv"), infer_schema=False)
    wide = wide.filter(pl.col("metric_id") == "1")
    table = pl.concat(
        wide.select(
            experiment=pl.concat_str("experiment_id", "variant_id", separator="/"),
            day="time_since_start",
            arm=pl.lit(arm),
            n=f"count_{side}",
            mean=f"mean_{side}",
            variance=f"variance_{side}",
        ).cast({"day": float, "n": float, "mean": float, "variance": float})
        for arm, side in (("control", "c"), ("new", "t"))
    )
    last = dict(table.filter(arm="new").sort("day").select("experiment", "n").rows())
    assert {
        e.experiment: e.n for e in finetti.portfolio(table, experiment="experiment").effects
    } == last
    one = table.filter(experiment="036afc/2").drop("experiment")
    result = finetti.compare(one, by="day")
    assert result.effects[0].n == result.timeline[-1].n == last["036afc/2"]
