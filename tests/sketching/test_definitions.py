import json
from datetime import date

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import DataError, FinettiError, OptionError
from finetti.sketching.prepare.totalling import streaming, totals
from tests.raw_shop import assert_as_by_hand

ROWS = pl.DataFrame(
    {
        "arm": ["control"] * 4 + ["new"] * 4,
        "x": [0.0, 2, 5, 9] * 2,
        "order": [1, 0, 2, 4] * 2,
        "Cost (USD)": [1.0, None, 1, 3] * 2,
        "plan": ["it's", "pro", None, "pro.x"] * 2,
        "day": [date(2026, 3, d) for d in (1, 2, 3, 4)] * 2,
        "vip": [True, False, True, None] * 2,
        "x - order": [7.0, 7, 7, 8] * 2,
    }
)
SHOP = finetti.datasets.shop_tables(3000)
RAW = {"arm": "variant", "control": "old", "unit": "user"}
RAW["events"] = {name: SHOP[name] for name in ("orders", "visits")}


@pytest.fixture(params=["query", "compiled"])
def either_road(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(totals, "ROSTER_ROWS", 0)
        monkeypatch.setattr(streaming, "BATCH_ROWS", 64)


@pytest.mark.usefixtures("either_road")
@pytest.mark.parametrize("seed", range(6))
def test_an_experiment_file_gives_what_loops_give(seed):
    assert_as_by_hand(seed)


@pytest.mark.usefixtures("either_road")
@pytest.mark.parametrize("seed", range(12))
def test_drawn_metrics_of_orders_with_empty_cells_give_what_loops_give(seed):
    assert_as_by_hand(seed, drawn=True)


@pytest.mark.parametrize(
    ("metric", "mean"),
    [
        ("x - order", 7.25),
        ("x-order", 2.25),
        ("x / 4", 1),
        ("100 * x / order", 1600 / 7),
        ("-x + 2 * (order - 1)", -2.5),
        ('coalesce("Cost (USD)", 3)', 2),
        ("`Cost (USD)` IS NOT NULL", 0.75),
        ("least(x, 4) + abs(-order)", 4.25),
        ("CASE WHEN order > 0 THEN x / order ELSE 1 END", 5.75 / 4),
        ("any(x > 4)", 0.5),
        ("x > order", 0.75),
        ("x NOT IN (0, 5)", 0.5),
        ("plan = 'it''s'", 0.25),
        ("plan <> 'pro'", 0.5),
        ("plan LIKE 'pro._'", 0.25),
        ("plan NOT LIKE 'p%'", 0.25),
        ("day >= DATE '2026-03-02' AND day <> '2026-03-04'", 0.5),
        ("median(x + order)", 2),
    ],
)
def test_expressions(metric, mean):
    assert finetti.compare(ROWS, metrics=metric)[metric].observed == pytest.approx(mean)


@pytest.mark.parametrize(
    ("where", "kept"),
    [("vip", 2), ("vip = false OR vip IS NULL", 2), ("NOT plan = 'pro'", 2), ("order != 0", 3)],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_where_keeps_and_counts_rows(tmp_path, where, kept, as_text):
    ROWS.write_csv(tmp_path / "rows.csv")
    result = finetti.compare(tmp_path / "rows.csv" if as_text else ROWS, metrics="x", where=where)
    assert (result["x"].n, result.rows.left_out) == (kept, {"filtered out": 8 - 2 * kept})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metrics": "log(x)"}, "it calls log"),
        ({"metrics": "x % 2"}, "cannot be read"),
        ({"metrics": "x / order * 100"}, "divides before its last step"),
        ({"metrics": "sum(x / order)"}, "2 in column 'x / order'"),
        ({"metrics": "x + ordr"}, "no column 'ordr'.*Did you mean 'order'"),
        ({"metrics": "x + 'a'"}, "a number is needed"),
        ({"metrics": {"m": {"value": "x", "windw": "7d"}}}, "Did you mean 'window'"),
        ({"metrics": {"m": {"value": "x", "window": "7d"}}}, "takes no window"),
        ({"metrics": {"m": {"value": "any(x)", "cap": 3}}}, "takes no cap"),
        ({"where": "x > 1; DROP TABLE rows"}, "it has ';'"),
        ({"where": "x IN (SELECT 1)"}, "cannot be read"),
        ({"where": "x >"}, "cannot be read"),
        ({"where": "sum(x) > 1"}, "columns of one row"),
        ({"where": "plan = 'gold'"}, "None of the 8 rows"),
        ({"where": "plan = pro"}, "'pro' is not a column"),
        ({"where": "day > 'March'"}, "2026-03-18"),
        ({"where": "(" * 60 + "x" + ")" * 60}, "levels|cannot be read"),
        ({"window": "7d"}, "no effect"),
        ({"window": "7"}, "such as 7d"),
        ({"window": "14d..7d"}, "such as 7d"),
        ({"until": "18/03/2026"}, "2026-03-18"),
        ({"visitors": "control=3,new=9"}, "but the table has 4"),
        ({"visitors": "new=9"}, "no number for 'control'"),
        ({"visitors": "control=5,000,new=5,100"}, "one number"),
        ({"visitors": "control=9,new=9", "by": "plan"}, "cannot go with"),
    ],
)
def test_what_cannot_be_done_is_said(options, words):
    with pytest.raises(FinettiError, match=words):
        finetti.compare(ROWS, **{"metrics": "x"} | options)


def test_a_column_in_two_named_tables_needs_its_tables_name():
    events = {"orders": SHOP["orders"], "refunds": SHOP["orders"].head(50)}
    options = RAW | {"events": events, "time": "none"}
    with pytest.raises(OptionError, match=r"orders\.amount or refunds\.amount"):
        finetti.compare(SHOP["exposures"], metrics="amount", **options)
    metrics = ["orders.amount - refunds.amount", "orders.amount", "refunds.amount"]
    net, gross, back = finetti.compare(SHOP["exposures"], metrics=metrics, **options).effects
    assert net.observed == pytest.approx(gross.observed - back.observed)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"by": "page"}, "'visits' has rows that differ.*it holds events"),
        ({"by": "contry"}, "Did you mean 'country'"),
        ({"metrics": "any(ordered_at > exposed_at)"}, "rows are not paired"),
        ({"metrics": "sum(1) + orders"}, "reads no column"),
        ({"window": "7d", "time": "none"}, "needs the time"),
        ({"until": "2025-01-01"}, r"after --until \(3,300\)"),
    ],
)
def test_what_several_tables_cannot_give_is_said(options, words):
    events = RAW["events"] | {"users": SHOP["users"]}
    with pytest.raises(FinettiError, match=words):
        finetti.compare(
            SHOP["exposures"], **RAW | {"metrics": "amount", "events": events} | options
        )


def test_attributes_supply_clusters_and_covariates_as_if_they_had_been_joined():
    users = SHOP["users"].join(SHOP["exposures"].select("user", "variant").unique(), "user")
    users = users.select(
        "user", town=pl.col("variant") + (pl.col("user") % 40).cast(str), age=pl.col("user") % 7
    )
    options = {"metrics": ["amount", "p90(latency)"], "cluster": "town", "adjust": "age"}
    apart = finetti.compare(
        SHOP["exposures"], **RAW | {"events": RAW["events"] | {"users": users}}, **options
    )
    joined = finetti.compare(SHOP["exposures"].join(users, "user"), **RAW, **options)
    for ours, theirs in zip(apart.effects, joined.effects, strict=True):
        assert (ours.n, ours.p_better) == (40, pytest.approx(theirs.p_better))


def test_a_window_sees_through_purchases_that_were_only_hastened():
    rng, n = np.random.default_rng(0), 20_000
    is_new, start = np.arange(n) % 2 == 1, rng.uniform(0, 14, n)
    bought = start + rng.uniform(0, 7, n) / (1 + 3 * is_new)
    kept = (bought < 14) & (np.arange(n) % 10 < 4)
    seen = {"user": np.arange(n), "arm": is_new, "time": 1.77e9 + 86_400 * start}
    orders = {"user": np.flatnonzero(kept), "time": 1.77e9 + 86_400 * bought[kept]}
    metrics = {"ever": "any(events)", "week": {"value": "any(events)", "window": "7d"}}
    result = finetti.compare(seen, events=orders, unit="user", metrics=metrics)
    assert result["ever"].lift.lower > 0.15
    assert result["week"].lift.lower < 0 < result["week"].lift.upper
    assert result["week"].n == ((start <= max(start.max(), bought[kept].max()) - 7) & is_new).sum()


def test_a_guardrail_on_a_quantile_sees_a_slowdown_that_fewer_visits_would_hide():
    rng = np.random.default_rng(0)
    user = np.repeat(np.arange(4000), np.where(np.arange(4000) % 2, 3, 4))
    visits = {"user": user, "latency": rng.lognormal(5, 0.3, len(user)) * (1 + user % 2 / 10)}
    seen = {"user": np.arange(4000), "arm": np.arange(4000) % 2}
    options = {"unit": "user", "events": visits, "guardrails": "p90(latency)<+2%"}
    result = finetti.compare(seen, metrics=["events", "p90(sum(latency))"], **options)
    assert result["p90(latency)"].lift.lower < 0.1 < result["p90(latency)"].lift.upper
    assert result["p90(sum(latency))"].lift.upper < 0
    assert result.verdict.guardrails[0].status == "broken"


@pytest.mark.parametrize(
    "options", [{}, {"cap": "p90"}, {"method": "bayesian-bootstrap", "seed": 1}]
)
def test_buyers_with_visitors_given_apart_are_the_whole_table(options):
    users = finetti.datasets.shop(4000)
    options |= {"arm": "variant", "control": "old", "metrics": ["revenue", "any(orders)"]}
    visitors = dict(users["variant"].value_counts().rows())
    whole = finetti.compare(users, **options)
    apart = finetti.compare(users.filter(pl.col("orders") > 0), visitors=visitors, **options)
    for ours, theirs in zip(apart.effects, whole.effects, strict=True):
        assert (ours.n, ours.observed) == (theirs.n, pytest.approx(theirs.observed))
        assert ours.p_better == pytest.approx(
            theirs.p_better, abs=4 * (ours.monte_carlo_error or 1e-5)
        )


def test_each_column_of_segments_is_as_if_it_were_alone():
    users = finetti.datasets.shop(6000).with_columns(
        region=pl.when(pl.col("user") % 3 > 0).then(pl.lit("US")).otherwise(pl.lit("EU"))
    )
    options = {"arm": "variant", "metrics": "revenue"}
    both = finetti.compare(users, by=["country", "region"], control="old", **options)
    saved = finetti.sketch(users, by=["country", "region"], **options)
    for by in "country", "region":
        for alone in (
            finetti.compare(users, by=by, control="old", **options),
            finetti.compare(saved, by=by, control="old"),
        ):
            ours, theirs = both["revenue", "new", f"{by}=US"], alone["revenue", "new", "US"]
            assert (ours.by, ours.n) == (by, theirs.n)
            assert ours.shrunk.estimate.median == pytest.approx(
                theirs.shrunk.estimate.median, abs=1e-3
            )
        assert f"revenue by {by}: new against old" in str(both)
    assert [each.by for each in both.heterogeneity] == ["country", "region"]
    assert both["revenue"].by is None
    for key, words in (("revenue", "new", "US"), "Several columns"), ("orders", "'revenue'"):
        with pytest.raises(KeyError, match=words):
            both[key]


FILE = """
data = "exposures.csv"
unit = "user"
arm = "variant"
control = "old"
until = 2026-03-20
guardrail = ["slow<+20%"]

[events]
orders = { data = "orders.csv", time = "ordered_at", where = "status = 'paid'" }
visits = "visits.csv"

[metrics]
revenue = { value = "orders.amount", window = "7d", cap = 480 }
slow = { value = "p90(visits.latency)", lower-is-better = true }
basket = "orders.amount / orders"
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test.toml").write_text(FILE)
    for name, table in SHOP.items():
        table.write_csv(f"{name}.csv")


@pytest.mark.usefixtures("folder")
def test_the_experiment_file_is_the_same_from_python_and_the_command_line(capsys):
    from finetti.cli import main

    result = finetti.compare(config="test.toml")
    assert not main(["compare", "--config", "test.toml", "--json"])
    assert json.loads(capsys.readouterr().out) == result.to_dict()
    assert result["slow"].lower_is_better
    words = "orders.amount per user, in the 7 days after exposure, capped at 480"
    assert result.meanings["revenue"] == words
    assert all(words in text for text in (str(result), result.to_markdown()))
    picked = finetti.compare(config="test.toml", metrics="basket")
    assert [e.observed for e in picked.effects] == [result[m].observed for m in ("basket", "slow")]
    assert finetti.compare("exposures.csv", **result.settings).effects == result.effects


@pytest.mark.usefixtures("folder")
def test_a_sketch_answers_to_a_metrics_name_and_to_no_other_definition():
    finetti.sketch(
        config="test.toml",
        metrics={"revenue": {"value": "amount", "window": "7d"}},
        output="a.sketch",
    )
    assert finetti.compare("a.sketch", control="old", metrics="revenue")["revenue"].n
    for metrics in "amount", {"revenue": {"value": "amount", "window": "3d"}}:
        with pytest.raises(OptionError, match="needs the rows"):
            finetti.compare("a.sketch", control="old", metrics=metrics)
    with pytest.raises(OptionError, match=r"p90\(sum\(x\)\)"):
        finetti.sketch(config="test.toml")


def test_shards_do_not_merge_if_only_one_found_its_time_columns():
    options = {"arm": "variant", "unit": "user", "metrics": "amount"}
    first, second = (SHOP["exposures"].filter(pl.col("user") % 2 == half) for half in (0, 1))
    timed = finetti.sketch(first, events=SHOP["orders"], **options)
    renamed = finetti.sketch(
        second, events=SHOP["orders"].rename({"ordered_at": "time"}), **options
    )
    assert sum(finetti.sketch([timed, renamed]).units.values()) == 3000
    untimed = finetti.sketch(second, events=SHOP["orders"].drop("ordered_at"), **options)
    with pytest.raises(DataError, match="time columns were not found"):
        finetti.sketch([timed, untimed])


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (finetti.describe, {}),
        (finetti.predict, {"population": 1000}),
        (finetti.decide, {"population": 1000, "value": 1}),
        (finetti.plan, {"lift": "50%", "runs": 200}),
        (finetti.check, {"runs": 100}),
    ],
)
def test_every_readout_says_what_was_measured(command, options):
    metrics = {"spent": {"value": "amount", "window": "1w..2w"}}
    result = command(SHOP["exposures"], metrics=metrics, **RAW, **options)
    assert "spent: orders.amount per user, from 7 to 14 days after exposure" in str(result)
