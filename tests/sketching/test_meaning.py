"""Rows that are plainly not units are not taken for them. All data are simulated."""

import re
import shlex

import numpy as np
import pandas as pd
import polars as pl
import pytest

import finetti
from finetti.cli import main
from finetti.errors import DataError, OptionError

REPEATS = "looks like the units' ids, but repeats"
DAILY = pl.DataFrame(
    {
        "day": np.repeat(range(1, 8), 2),
        "arm": ["control", "new"] * 7,
        "users": [1000, 1500] * 7,
        "conversions": np.tile([100, 120], 7) + np.arange(14) // 2 % 3,
    }
)


def table(ids, name="user_id"):
    arm = pl.Series(["control", "new"]).gather(np.asarray(ids) % 2)
    return pl.DataFrame({name: ids, "arm": arm, "x": np.arange(len(ids)) % 7})


def units(data, **options):
    (effect,) = finetti.compare(data, **{"metrics": "x"} | options).effects
    return effect.n_control + effect.n


def saved(rows, form, folder):
    if form in ("csv", "parquet", "ndjson"):
        getattr(rows, f"write_{form}")(path := folder / f"rows.{form}")
        return path
    return {
        "polars": rows.clone,
        "lazy": rows.lazy,
        "pandas": rows.to_pandas,
        "arrow": rows.to_arrow,
    }[form]()


def test_four_users_are_not_four_hundred():
    rows = table(np.arange(400) % 4)
    with pytest.raises(
        DataError, match=r"0 has 100 rows.*--unit user_id.*--cluster user_id.*--unit none"
    ):
        units(rows)
    assert (units(rows, unit="user_id"), units(rows, unit="none")) == (4, 400)
    assert finetti.compare(rows, metrics="x", cluster="user_id").rows.used == 400


@pytest.mark.parametrize("name", ["USER_ID", "userId", "Visitor ID", "user", "id", "customer"])
@pytest.mark.parametrize("command", ["compare", "describe", "sketch", "check"])
def test_every_command_knows_an_id_by_its_name(name, command):
    with pytest.raises(DataError, match=REPEATS):
        getattr(finetti, command)(table(np.arange(80) // 2, name), metrics="x")


LAYOUTS = {
    "side by side": lambda n, rng: np.arange(n) // 2,
    "shuffled": lambda n, rng: rng.permutation(n) // 2,
    "stacked on a copy": lambda n, rng: np.tile(rng.permutation(n // 2), 2),
    "two sorted days": lambda n, rng: np.r_[: n * 57 // 100, n // 5 : n * 63 // 100],
    "few users": lambda n, rng: np.arange(n) % 4,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(
    ("form", "n"), [("polars", 10**5), ("pandas", 10**5), ("csv", 10**5), ("parquet", 1_100_000)]
)
def test_repeats_are_found_however_far_apart(form, n, layout, tmp_path):
    with pytest.raises(DataError, match=REPEATS):
        units(saved(table(layout(n, np.random.default_rng(0))), form, tmp_path))


@pytest.mark.parametrize("form", ["polars", "lazy", "pandas", "arrow", "csv", "parquet", "ndjson"])
def test_text_ids_repeat_in_any_form_but_empty_ones_do_not(form, tmp_path):
    rows = table(np.arange(30_000)).with_columns(pl.format("u{}", "user_id").alias("user_id"))
    blank = pl.when(pl.col("x") > 1).then("user_id").when(pl.col("x") == 1).then(pl.lit("NULL"))
    assert units(saved(rows.with_columns(blank), form, tmp_path)) == 30_000
    with pytest.raises(DataError, match=REPEATS):
        units(saved(pl.concat([rows, rows.tail(6000)]), form, tmp_path))


def test_a_repeat_is_found_across_files_in_an_index_and_among_line_breaks(tmp_path):
    rows = table(np.arange(15_000)).with_columns(note=pl.lit('a,b\n"c,d,e,f,g"\n,,,,,,'))
    for day in "12":
        rows.write_csv(tmp_path / f"part-{day}.csv")
    for data in tmp_path, pl.concat([rows, rows]).to_pandas().set_index("user_id"):
        with pytest.raises(DataError, match=REPEATS):
            units(data)


def test_rows_that_may_be_units_are_let_by():
    twice = table(np.arange(400) // 2).with_columns(test=pl.Series(["a", "b"] * 200))
    assert units(twice, where="test = 'a'") == 200
    assert len(finetti.portfolio(twice, experiment="test", metrics="x").effects) == 2
    assert units(twice.with_columns(n=3), count="n") == 1200
    assert units(table(np.r_[:1000, 5])) == 1001
    assert units(table(np.arange(400)).with_columns(account_id=1, users=20)) == 400
    assert units(table(np.arange(400) % 3, "visitor")) == 400
    assert units(table(np.arange(400), "n")) == 400
    assert units(table(np.arange(400)).with_columns(pl.struct("user_id"))) == 400
    assert units([table(np.arange(400)), table(np.arange(400)).drop("user_id")]) == 800
    assert (
        units(
            pd.DataFrame(
                [[1, 1, "old", 2], [1, 1, "new", 3]] * 2, columns=["id", "id", "arm", "x"]
            ),
            control="old",
        )
        == 4
    )


def test_unit_none_is_no_unit_to_a_sketch_or_to_events():
    rows = table(np.arange(400))
    shards = [finetti.sketch(rows, metrics="x", unit="none"), finetti.sketch(rows[1:], metrics="x")]
    assert units(shards, metrics="any(x)") == 799
    with pytest.raises(OptionError, match="--events needs --unit"):
        units(rows, unit="none", events=rows)


@pytest.mark.parametrize("metrics", ["conversions", ["conversions", "conversions/users"]])
def test_totals_are_not_units(metrics):
    with pytest.raises(DataError, match="look like totals, since column 'users'"):
        units(DAILY.with_row_index("id"), metrics=metrics)
    assert (
        units(DAILY, metrics=metrics[:1] if isinstance(metrics, list) else metrics, unit="none")
        == 14
    )


def test_the_options_that_are_offered_show_that_new_converts_worse(tmp_path, capsys):
    path = str(saved(DAILY, "csv", tmp_path))
    assert main(["compare", path, "--metric", "conversions"]) != 0
    days, ratio = re.findall(r"give (--(?:time|metric) \S+)\.", capsys.readouterr().err)
    for offered in f"{days} --split control=40,new=60", ratio:
        assert main(["compare", path, *shlex.split(offered)]) == 0
        assert capsys.readouterr().out.startswith("Do not ship")


@pytest.mark.parametrize("stray", [["undefined"], ["it's $HOME", " x"], [7]])
def test_stray_arms_are_dropped_by_the_condition_that_is_offered(stray, tmp_path, capsys):
    arms = [0, 1] if stray == [7] else ["control", "new"]
    rows = pl.DataFrame({"test group": arms * 500 + stray * 2}).with_columns(y=pl.row_index() % 3)
    command = ["compare", str(saved(rows, "parquet", tmp_path)), "--arm", "test group"]
    command += ["--metric", "y", "--control", str(arms[0])]
    reason = finetti.compare(rows, arm="test group", metrics="y", control=arms[0]).notes[0].message
    assert main([*command, *shlex.split(re.search(r"--where .*['\"]", reason)[0])]) == 0
    assert capsys.readouterr().out.startswith("Undecided")
