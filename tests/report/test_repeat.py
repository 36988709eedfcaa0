"""What a page says to paste is run, in a folder that holds only the files it names."""

import html
import json
import re
import shutil
import subprocess
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from markdown_it import MarkdownIt

import finetti
from finetti.cli import main
from finetti.report import html as pages
from finetti.report.document import Document
from finetti.report.pages import page_of
from finetti.spec.commands import COMMANDS

ODD = ["-it's $HOME", 'a "b" `c` \\', "عربى, 1", "```", "tab\there\x1b\u202e"]
SHOP = {"arm": "variant", "control": "old", "metrics": "revenue"}
EVENTS = {"unit": "user", "arm": "variant", "control": "old"}


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    folder = tmp_path_factory.mktemp("private")
    shop = finetti.datasets.shop(3000)
    shop.write_csv(folder / "users.csv")
    shop.with_columns(test=pl.col("user") % 12).write_parquet(folder / "tests.parquet")
    for name, table in finetti.datasets.shop_tables(1500).items():
        table.write_parquet(folder / f"raw_{name}.parquet")
    rng = np.random.default_rng(0)
    odd = {"a rm": np.resize(ODD, 500), "-y $x": rng.random(500), "flag": np.resize([1, 0], 500)}
    pl.DataFrame(odd).with_columns(on=pl.col("flag") > 0).write_parquet(folder / "-o d'd.parquet")
    groups = {"group": ["T", "C1", "C2", "C3"], "n": 900, "mean": [11.0, 10.0, 10.2, 9.9], "sd": 9}
    pl.DataFrame(groups).write_csv(folder / "groups.csv")
    finetti.sketch(
        folder / "users.csv", arm="variant", metrics="revenue", output=folder / "a.sketch"
    )
    finetti.portfolio(folder / "tests.parquet", experiment="test", **SHOP).to_csv(
        folder / "past.csv"
    )
    return folder


@pytest.fixture
def repeated(tmp_path, monkeypatch, capsys):
    """Follow a result's instructions, with ``files`` copied in, and give the JSON that results."""

    def follow(result, *files):
        monkeypatch.chdir(tmp_path)
        for file in files:
            shutil.copy(file, tmp_path)
        blocks = [t.content for t in MarkdownIt().parse(result.to_markdown()) if t.type == "fence"]
        page = pages.to_html(Document("", page_of(result).repeat))
        assert [
            html.unescape(b) + "\n" for b in re.findall("(?s)<code>(.*?)</code>", page)
        ] == blocks
        if len(blocks) > 1:
            Path("repeat.toml").write_text(blocks[0], encoding="utf-8")
        echo = 'finetti() { printf "%s\\0" "$@"; }\n' + blocks[-1]
        words = subprocess.run(["sh", "-c", echo], capture_output=True, check=True).stdout.decode()
        status = main([*words.split("\0")[:-1], "--json"])
        printed = capsys.readouterr()
        assert (status, printed.err) == (0, "")
        return json.loads(printed.out)

    return follow


def figures(result):
    """All but the settings, which hold options as they were typed."""
    found = result if isinstance(result, dict) else result.to_dict()
    return {name: value for name, value in found.items() if name != "settings"}


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("compare", {"metrics": ["revenue", "revenue/orders", "any(revenue > 10)"], "cap": "p99"}),
        ("compare", {"where": "country <> 'BR' and latency > 5", "by": "country", "level": 0.9}),
        ("compare", {"guardrails": ["latency<+2%", "orders>-50%"], "min_lift": 0.01, "cap": 500}),
        ("compare", {"split": {"old": 50, "new": 50}, "planned_units": 1e4, "looks": 5}),
        ("compare", {"method": "bayesian-bootstrap", "draws": 200, "lower_is_better": "revenue"}),
        ("compare", {"sequential": True, "strata": "country", "prior": "dp:2:0,50"}),
        ("compare", {"prior": {"old": "dp:2:0,50", "new": "none"}, "details": True}),
        ("compare", {"metrics": {"a b": {"value": "revenue", "cap": 90, "lower_is_better": True}}}),
        ("compare", {"cap": "-5..p95", "adjust": ["country", "number(revenue_before)"]}),
        ("describe", {"control": None, "by": ["country"], "missing": "zero"}),
        ("predict", {"population": np.int64(5000), "periods": 1.5}),
        ("decide", {"population": 1e4, "value": -2, "cost": {"new": 0.1}, "fixed_cost": 30}),
        ("plan", {"lift": "40%", "runs": 200, "units_per_day": 500}),
        ("check", {"runs": 100}),
    ],
)
def test_every_kind_of_option_repeats(private, repeated, command, options):
    given = {name: value for name, value in (SHOP | options).items() if value is not None}
    result = getattr(finetti, command)(private / "users.csv", **given)
    assert figures(repeated(result, private / "users.csv")) == figures(result)
    assert "private" not in result.to_markdown()


@pytest.mark.parametrize("is_named", [False, True])
def test_events_repeat(private, repeated, is_named):
    exposures, orders, users = (
        private / f"raw_{n}.parquet" for n in ("exposures", "orders", "users")
    )
    options = {"events": {"orders": orders, "users": users}, "metrics": "orders.amount"}
    options |= (
        {} if is_named else {"window": (timedelta(0), timedelta(hours=12)), "lookback": "30d"}
    )
    if is_named:
        options |= {"daily": True, "where": ["user > 5", "user <> 9"]}
        options["events"]["orders"] = {"data": orders, "where": "status = 'paid'"}
        options["metrics"] = {"spend": {"value": "amount", "window": "2d"}, "b": "any(orders)"}
    result = finetti.compare(exposures, by="country", until=date(2026, 3, 9), **options, **EVENTS)
    assert figures(repeated(result, exposures, orders, users)) == figures(result)
    assert "private" not in result.to_markdown()
    assert "- Exposed: 2026-03-01 to 2026-03-09\n" in result.to_markdown()


@pytest.mark.parametrize(
    "options",
    [*({"arm": "a rm", "control": label} for label in ODD), {"arm": "on", "control": True}],
)
def test_odd_labels_repeat(private, repeated, options):
    result = finetti.compare(private / "-o d'd.parquet", metrics="-y $x", **options)
    assert figures(repeated(result, private / "-o d'd.parquet")) == figures(result)


@pytest.mark.parametrize(
    ("command", "files", "options"),
    [
        ("compare", ["a.sketch"], {"control": "old"}),
        ("compare", ["users.csv", "past.csv"], SHOP),
        ("borrow", ["groups.csv"], {"treatment": "T", "control": "C1", "pool": ["C2", "C3"]}),
        ("portfolio", ["tests.parquet"], SHOP | {"experiment": "test"}),
        ("plan", [], {"baseline": "5%", "lift": "30%", "runs": 200}),
    ],
)
def test_other_inputs_repeat(private, repeated, command, files, options):
    paths = [private / name for name in files]
    past = {"past": paths[1]} if paths[1:] else {}
    result = getattr(finetti, command)(*paths[:1], **options, **past)
    assert figures(repeated(result, *paths)) == figures(result)
    assert "private" not in result.to_markdown()


def test_an_experiment_file_is_inlined_and_names_the_page(private, repeated):
    config = private / "checkout.toml"
    config.write_text(
        f"data = '{private / 'users.csv'}'\narm = 'variant'\ncontrol = 'old'\nsheet = 'unused'\n"
        "population = 5\n[metrics]\nspend = 'revenue'\nslow = 'latency'\nother = 'orders'\n"
    )
    result = finetti.compare(config=config, metrics="spend", guardrails="slow<+5%")
    assert figures(repeated(result, private / "users.csv")) == figures(result)
    assert result.to_markdown().startswith("# checkout: new against old\n\n- Data: users.csv\n")
    assert "private" not in result.to_markdown()


def test_a_table_in_memory_is_to_be_saved_and_a_comparison_is_made_again(repeated, tmp_path):
    (table := finetti.datasets.shop(2000)).write_parquet(tmp_path / "data.parquet")
    result = finetti.predict(finetti.compare(table, **SHOP, level=0.8), population=1000)
    assert "Save what was given in memory as data.parquet." in result.to_markdown()
    assert figures(repeated(result)) == figures(result)


def test_files_that_one_folder_could_not_tell_apart_get_stand_in_folders(
    private, repeated, tmp_path
):
    shop = finetti.datasets.shop(2000)
    for at, (name, half) in enumerate([("ana", shop[:900]), ("bo", shop[900:])], start=1):
        for folder in (private / name, tmp_path / f"folder{at}"):
            folder.mkdir()
            half.write_csv(folder / "part.csv")
    result = finetti.compare([private / "ana" / "*.csv", private / "bo" / "part.csv"], **SHOP)
    assert figures(repeated(result)) == figures(result)
    assert not re.search(r"private|ana/|bo/", result.to_markdown())


def test_what_only_python_can_give_is_said_to_be_lacking():
    def utility(action, draws):
        return draws[action]["revenue"]

    result = finetti.decide(finetti.datasets.shop(2000), **SHOP, utility=utility, draws=200)
    assert "what follows lacks the utility given in Python" in result.to_markdown()


def test_no_option_holds_a_path_that_the_call_does_not_hide():
    files = {
        n for spec in COMMANDS.values() for n, o in spec.options().items() if o.metavar == "FILE"
    }
    assert files <= {"config", "output", "past"}
