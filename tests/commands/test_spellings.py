"""The ways in which an analyst naturally writes an option, and looks up a result."""

from datetime import UTC, date, datetime, timedelta

import pandas as pd
import polars as pl
import pytest

import finetti
from finetti.cli import main

USERS = {
    "user": [1, 2, 3, 4],
    "arm": ["control", "control", "new", "new"],
    "time": [datetime(2026, 3, 1)] * 4,
}
ORDERS = pl.DataFrame(
    {
        "user": [1, 2, 3, 3, 3, 4, 4, 4],
        "time": [datetime(2026, 3, day, 12) for day in (1, 2, 1, 2, 3, 1, 9, 20)],
        "amount": [1.0, 3.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0],
        "status": ["paid", "paid", "Paid", "paid ", "PAYÉ", "unpaid", " PAID", None],
    }
)
TOTALS = {
    "test": ["a", "a", "b", "b"],
    "arm": ["control", "new"] * 2,
    "users": [1000, 1000, 2000, 2000],
    "conversions": [50, 60, 140, 180],
}


def compare(orders=ORDERS, **options):
    shop = {"unit": "user", "events": {"orders": orders}, "metrics": "amount"}
    return finetti.compare(USERS, **shop | options)


@pytest.mark.parametrize(
    ("options", "total"),
    [
        ({"window": timedelta(days=2)}, 22),
        ({"window": pd.Timedelta(hours=13)}, 18),
        ({"window": "2 days"}, 22),
        ({"window": (timedelta(days=1), "1 week")}, 12),
        ({"metrics": {"amount": {"window": timedelta(weeks=1)}}}, 30),
        ({"until": date(2026, 3, 2)}, 22),
        ({"until": pd.Timestamp("2026-03-02")}, 22),
        ({"until": datetime(2026, 3, 2, tzinfo=UTC)}, 22),
        ({"cap": (20, 50)}, 70),
    ],
)
def test_python_objects_stand_for_spans_days_and_ranges(options, total):
    result = compare(**options)
    assert result["amount"].observed == total / 2
    repeated = {name: result.call.options[name] for name in options}
    assert compare(**repeated)["amount"].observed == total / 2


@pytest.mark.parametrize(
    "options",
    [
        {"window": timedelta(seconds=90)},
        {"window": timedelta(days=-1)},
        {"window": "2 months"},
        {"lookback": ("1d", "2d")},
        {"until": datetime(2026, 3, 2, 14)},
        {"until": pd.Timestamp("2026-03-02", tz="Asia/Tokyo")},
    ],
)
def test_what_would_need_rounding_is_refused(options):
    with pytest.raises(finetti.OptionError, match="must be a"):
        compare(**options)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
@pytest.mark.parametrize(
    ("where", "total"),
    [
        ("status = 'paid'", 38),
        ("status <> 'Paid'", 24),
        ("status IN ('PAID', 'payé')", 46),
        ("status LIKE 'pa%'", 46),
        ("status ILIKE '%PAID'", 54),
    ],
)
def test_a_condition_finds_every_spelling_of_a_label(where, total, dtype):
    orders = {"data": ORDERS.cast({"status": dtype}), "where": where}
    assert compare(orders)["amount"].observed == total / 2


def test_a_condition_that_finds_nothing_shows_the_values():
    with pytest.raises(finetti.DataError, match="'test' has values such as 'a', 'b'"):
        finetti.compare(TOTALS, where="test = 'c'")
    with pytest.raises(finetti.OptionError, match="put it in 'single quotes'"):
        finetti.compare(TOTALS, where='test = "a"')


@pytest.mark.parametrize("where", ["test = 'b'", "users > 1500", ["test <> 'a'", "USERS > 0"]])
def test_a_condition_picks_rows_of_a_summary_table(where):
    result = finetti.compare(TOTALS, where=where)
    assert (result["rate"].observed_control, result["rate"].observed) == (0.07, 0.09)
    assert (result.rows.read, result.rows.left_out) == (4, {"filtered out": 2})


def test_the_command_line_joins_conditions_and_names_a_mistyped_column(tmp_path, capsys):
    pl.DataFrame(TOTALS).write_csv(path := tmp_path / "totals.csv")
    assert main(["compare", str(path), "--where", "test = 'b'", "--where", "users > 0"]) == 0
    assert "9.0000%" in capsys.readouterr().out
    assert main(["compare", str(path), "--by", "tset"]) == 2
    assert "Did you mean 'test'?" in capsys.readouterr().err


def test_an_arm_that_was_filtered_out_is_not_blamed_on_its_column():
    with pytest.raises(finetti.DataError, match=r"have 'new'\. Left out .* filtered out \(2\)"):
        compare(arm="arm", where="user > 2")


@pytest.mark.parametrize(
    ("option", "value"), [("adjust", "user"), ("cap", "p99"), ("lookback", "9d")]
)
def test_an_option_that_no_metric_takes_is_refused_unless_it_is_the_files(option, value, tmp_path):
    with pytest.raises(finetti.OptionError, match=f"--{option} has no effect"):
        compare(metrics="p50(amount)", **{option: value})
    config = tmp_path / "shop.toml"
    config.write_text(f'{option} = "{value}"\n[metrics]\nspend = "amount"\nmid = "p50(amount)"')
    picked = compare(config=config, metrics="mid")
    assert picked.to_dict() == compare(metrics={"mid": "p50(amount)"}).to_dict()
    assert option not in picked.call.options


def test_records_are_looked_up_by_what_tells_them_apart():
    many = finetti.portfolio(TOTALS, experiment="test")
    assert many["rate", "b"].observed == 0.09
    with pytest.raises(KeyError, match="experiment must be one of 'a', 'b'"):
        many["rate"]
    one = finetti.compare(TOTALS, where="test = 'b'")
    assert ("rate" in one, "revenue" in one) == (True, False)
    gain = finetti.decide(one, population=1000)["new"].expected_gain
    assert gain == pytest.approx(20, abs=0.1)


def test_no_output_replaces_an_input_of_an_earlier_result(tmp_path):
    finetti.portfolio(TOTALS, experiment="test").to_csv(past := tmp_path / "past.csv")
    (config := tmp_path / "b.toml").write_text(f"where = \"test = 'b'\"\npast = '{past}'")
    first = finetti.compare(TOTALS, config=config)
    for result in (first, finetti.predict(first, population=1000)):
        for path in (past, config):
            with pytest.raises(finetti.OptionError, match="an input"):
                result.to_csv(path)


@pytest.mark.parametrize("as_files", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"by": "exposure_date"},
        {"strata": "exposure_date"},
        {"adjust": "category(exposure_date)"},
        {"metrics": ["amount", "any(ordered_at < '2026-03-09')"]},
        {"where": "user < 100"},
    ],
)
def test_a_column_keeps_its_role_when_it_has_another_use(options, as_files, tmp_path):
    users = pl.DataFrame(USERS).drop("time").with_columns(exposure_date=date(2026, 3, 2))
    orders = ORDERS.rename({"time": "ordered_at"})
    if as_files:
        users.write_csv(users := tmp_path / "users.csv")
        orders.write_csv(orders := tmp_path / "orders.csv")
    result = finetti.compare(users, unit="user", events=orders, **{"metrics": "amount"} | options)
    assert (result["amount"].observed_control, result["amount"].observed) == (1.5, 54)
    if "by" in options:
        assert result["amount", "new", "2026-03-02"].observed == 54
