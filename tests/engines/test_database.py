"""The command line on a PostgreSQL table named by URL."""

import json
import socket
import sys
import traceback
from urllib.parse import quote
from uuid import UUID

import polars as pl
import pytest

import finetti
from finetti.cli import main
from finetti.datasets import shop
from tests.engines.servers import LOOPBACK, PASSWORD

pytestmark = pytest.mark.engine

ROWS = shop(n=2_000, rng=0)
NAME = 'Orders"; DROP TABLE orders; --.2026'
OPTIONS = {"arm": "variant", "control": "old", "metrics": ["revenue"]}
ARGUMENTS = ["--arm", "variant", "--control", "old", "--metric", "revenue"]


@pytest.fixture(scope="module")
def url(postgres):
    postgres.load(ROWS, "orders")
    postgres.load(ROWS, NAME)
    postgres.connection.con.execute(
        """CREATE SCHEMA "Q4 'sales'";
        CREATE MATERIALIZED VIEW "Q4 'sales'".kept AS TABLE orders;
        CREATE TYPE variant AS ENUM ('old', 'new');
        CREATE VIEW typed AS SELECT variant::variant, revenue::numeric, gen_random_uuid() AS id,
            '{}'::jsonb AS extra FROM orders"""
    )
    return postgres.url


def assert_no_password(text):
    assert PASSWORD[:6] not in text


@pytest.mark.parametrize("table", [NAME, "orders", "Q4 'sales'.kept", "typed"])
def test_a_table_is_read_by_url(url, table, capsys):
    assert main(["compare", url, "--table", table, *ARGUMENTS, "--json"]) == 0
    out, err = capsys.readouterr()
    (expected,) = finetti.compare(ROWS, **OPTIONS).effects
    assert json.loads(out)["effects"][0]["p_better"] == pytest.approx(expected.p_better, abs=1e-6)
    assert_no_password(out + err)


def test_nothing_saved_or_shown_holds_the_password(url, tmp_path, capsys):
    source, page, saved = [url, "--table", "orders"], tmp_path / "a.html", tmp_path / "a.sketch"
    assert main(["compare", *source, *ARGUMENTS, "--html", str(page)]) == 0
    assert main(["sketch", *source, *ARGUMENTS[:2], *ARGUMENTS[4:], "-o", str(saved)]) == 0
    assert main(["compare", str(saved), "--control", "old", "--json"]) == 0
    assert_no_password("".join(capsys.readouterr()) + page.read_text())
    assert PASSWORD[:6].encode() not in saved.read_bytes()


def closed_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return f"postgresql://analyst:{PASSWORD[:6]}@{LOOPBACK}:{probe.getsockname()[1]}/postgres"


MISTAKES = {
    "no table": (lambda url: url, {"table": None}, "--table NAME"),
    "wrong table": (lambda url: url, {"table": "order"}, "such as 'orders'"),
    "wrong column": (lambda url: url, {"arm": "varient"}, "variant"),
    "wrong password": (lambda url: url.replace("@", "x@"), {}, "authentication failed"),
    "wrong database": (lambda url: url + "x", {}, "does not exist"),
    "wrong scheme": (lambda url: url.replace("postgresql", "nonesuch"), {}, "Cannot connect"),
    "no server": (lambda url: closed_port(), {}, "Cannot connect"),
    "unescaped": (lambda url: url.replace(quote(PASSWORD, safe=""), PASSWORD), {}, "%2F"),
    "as a parameter": (lambda url: f"{url}?password={PASSWORD[:6]}", {}, "Cannot connect"),
    "among files": (lambda url: [url, "orders.csv"], {"table": None}, "only input"),
    "as events": (lambda url: ROWS, {"table": None, "unit": "user", "events": "URL"}, "table"),
}


@pytest.mark.parametrize(("change", "options", "words"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_are_named_without_the_password(url, change, options, words):
    options = {name: url if value == "URL" else value for name, value in options.items()}
    with pytest.raises(finetti.FinettiError, match=words) as caught:
        finetti.compare(change(url), **OPTIONS | {"table": "orders"} | options)
    assert_no_password("".join(traceback.format_exception(caught.value)))
    assert_no_password(repr(caught.value.__context__))


def test_a_missing_driver_names_its_install_command(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "ibis", None)
    with pytest.raises(finetti.FinettiError, match=r"pip install 'finetti\[postgres\]'"):
        finetti.compare(url, table="orders", **OPTIONS)


def test_a_role_that_can_only_read_is_enough(url):
    read_only = url + "?options=-c%20default_transaction_read_only%3Don"
    options = OPTIONS | {"metrics": ["revenue/orders", "p90(latency)"], "by": "country"}
    result = finetti.compare(read_only, table="orders", unit="user", **options)
    assert result.rows.used == len(ROWS)


def test_a_table_may_be_joined_to_one_in_memory(postgres):
    import ibis

    chosen = ibis.memtable(ROWS.select("user").head(500).to_arrow())
    result = finetti.compare(postgres.load(ROWS).join(chosen, "user"), **OPTIONS)
    assert result.rows.used == 500


def test_events_name_another_table_of_the_database(url):
    options = OPTIONS | {"unit": "user", "metrics": ["revenue", "events"]}
    found = finetti.compare(url, table="orders", events=NAME, **options)
    assert found.effects[0].observed == pytest.approx(ROWS.filter(variant="new")["revenue"].mean())
    assert found.effects[1].observed == 1


def test_the_command_line_takes_events_beside_a_url(url, postgres, capsys):
    buyers = ROWS.filter(pl.col("revenue") > 0).select("user", spend="revenue")
    postgres.load(pl.concat([buyers, buyers.with_columns(spend=1.5)]), "purchases")
    source = [url, "--table", "orders", "--unit", "user", *ARGUMENTS[:4], "--metric", "spend"]
    assert main(["compare", *source, "--events", "public.purchases", "--json"]) == 0
    out, err = capsys.readouterr()
    (effect,), new = json.loads(out)["effects"], ROWS.filter(variant="new")["revenue"]
    assert effect["n"] == len(new)
    assert effect["observed"] == pytest.approx((new + 1.5 * (new > 0)).mean())
    assert_no_password(out + err)
    assert main(["compare", *source, "--events", "purchase"]) != 0
    out, err = capsys.readouterr()
    assert "such as 'purchases'" in err
    assert_no_password(out + err)


@pytest.mark.parametrize("kind", ["char(40)", "town", "uuid"])
def test_labels_that_are_nearly_text_are_looked_up(postgres, kind):
    towns = [str(UUID(int=number)) for number in range(20)]
    rows = ROWS.with_columns(
        town=pl.Series(towns * (len(ROWS) // len(towns))), far=pl.col("revenue") + 1e9
    )
    name = postgres.load(rows).get_name()
    if kind == "town":
        postgres.connection.con.execute(f"CREATE TYPE town AS ENUM {tuple(towns)}")
    postgres.connection.con.execute(
        f"ALTER TABLE {name} ALTER variant TYPE char(12), ALTER town TYPE {kind} USING town::{kind}"
    )
    options = OPTIONS | {"metrics": ["far"], "by": "town"}
    found = finetti.compare(postgres.connection.table(name), **options).effects
    expected = finetti.compare(rows, **options).effects
    assert [e.observed for e in found] == pytest.approx([e.observed for e in expected], abs=1e-5)


def test_a_uuid_is_refused_as_the_arm(url):
    with pytest.raises(finetti.FinettiError, match="more than 200 arms"):
        finetti.compare(url, table="typed", **OPTIONS | {"arm": "id"})
