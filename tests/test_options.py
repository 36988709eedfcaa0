"""Options are declared once, and reach Python, the command line, files and merges alike."""

import dataclasses
import inspect
import json
import pydoc
from pathlib import Path

import polars as pl
import pytest

import finetti
from finetti.cli import main
from finetti.spec.commands import COMMANDS, CompareSpec

SHOP = finetti.datasets.shop(2000)
REVENUE = {"arm": "variant", "control": "old", "metrics": "revenue"}


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"demo"}))
def test_a_function_shows_the_keywords_that_the_command_line_has(name, capsys):
    function = getattr(finetti, name)
    keywords = set(inspect.signature(function).parameters) - {"data", "utility", "actions"}
    assert {"arm", "metrics", "config"} <= keywords
    assert main([name, "--help"]) == 0
    listed, documented = capsys.readouterr().out, pydoc.render_doc(function)
    for keyword in keywords:
        assert f"--{keyword.replace('_', '-').removesuffix('s')}" in listed
        assert f"    {keyword}\n" in documented


@pytest.mark.parametrize(
    ("command", "data", "options", "words"),
    [
        ("describe", SHOP, {"metrics": "revenue", "adjust": "no_such_column"}, "--adjust has no"),
        ("plan", None, {"baseline": "5%", "lift": "9%", "events": "nope.csv"}, "--events needs"),
        ("plan", None, {"baseline": "5%", "lift": "9%", "sheet": "one"}, "--sheet needs"),
        ("check", SHOP, {**REVENUE, "draws": 500}, "give --runs"),
        ("compare", SHOP, {**REVENUE, "levle": 0.9}, "Did you mean 'level'"),
        ("compare", SHOP, {**REVENUE, "json": True}, "no option 'json'"),
        ("compare", SHOP, {**REVENUE, "sequential": "no"}, "true or false"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(command, data, options, words):
    with pytest.raises(finetti.OptionError, match=words):
        getattr(finetti, command)(data, **options)


def test_shards_made_with_different_times_do_not_merge():
    def shard(first, time):
        users = {"arm": ["a", "b"] * 2, "user": range(first, first + 4), "t": [2] * 4}
        orders = {"user": range(first, first + 4), "t": [1, 3, 3, 3], "x": [1, 2, 3, first]}
        tables = [pl.DataFrame(each) for each in (users, orders)]
        return finetti.sketch(tables[0], events=tables[1], unit="user", metrics="x", time=time)

    assert finetti.sketch([shard(0, "t"), shard(9, "t")]).units == {"a": 4, "b": 4}
    with pytest.raises(finetti.DataError, match="different --time"):
        finetti.sketch([shard(0, "t"), shard(9, "none")])


def test_a_spec_is_frozen_and_a_copy_keeps_its_seed():
    spec = CompareSpec(level="90%")
    with pytest.raises(dataclasses.FrozenInstanceError):
        spec.level = 0.5
    changed = spec.replace(level=None, min_lift="1%")
    assert (changed.level, changed.min_lift, changed.seed) == (0.95, 0.01, spec.seed)
    assert (spec.level, spec.min_lift) == (0.9, 0)


def test_a_replaced_result_still_shows_itself():
    result = finetti.compare(SHOP, **REVENUE)
    noted = dataclasses.replace(result, notes=(finetti.Note("own", "A note of my own."),))
    assert type(noted) is finetti.Comparison
    assert "A note of my own." in str(noted) and "A note of my own." in noted.to_markdown()


def test_one_file_serves_python_and_every_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SHOP.write_csv("shop.csv")
    Path("shop.toml").write_text(
        'data = "shop.csv"\narm = "variant"\ncontrol = "old"\nmetric = "revenue"\njson = true\n'
        'adjust = "revenue_before"\nmin_lift = "1%"\npopulation = 100\n[decide]\ncost = 0.1\n'
    )
    for name in ("describe", "compare", "predict", "decide"):
        assert main([name, "--config", "shop.toml"]) == 0
        result = getattr(finetti, name)(config="shop.toml")
        assert json.loads(capsys.readouterr().out) == result.to_dict()
    assert (result.settings["cost"], result.settings["min_lift"]) == (0.1, "1%")
    with pytest.raises(finetti.OptionError, match="an input"):
        result.to_csv("shop.toml")


def test_a_commands_own_table_holds_only_its_options(tmp_path):
    (path := tmp_path / "a.toml").write_text("[compare]\npopulation = 5\n")
    with pytest.raises(finetti.OptionError, match="no option 'population' for compare"):
        finetti.compare(SHOP, config=path, **REVENUE)
