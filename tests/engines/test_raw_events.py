from datetime import datetime, timedelta
from unittest.mock import Mock

import polars as pl
import pytest

import finetti
from finetti.data.engines import backends
from finetti.sketching.prepare.totalling import totals
from tests.raw_shop import assert_as_by_hand

pytestmark = pytest.mark.engine

# The slower engines take one seed. On SQLite, a whole experiment file takes too long for a test.
CASES = [(name, seed) for name in ("polars", "duckdb", "postgres") for seed in (100, 105)]
CASES += [(name, 100) for name in ("spark", "mysql", "clickhouse")]


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_an_experiment_file_gives_what_loops_give(started, name, seed):
    assert_as_by_hand(seed, started(name).load)


@pytest.mark.parametrize(("spelt", "is_sorted"), [(pl.Int64, True), (pl.String, False)])
def test_postgres_sorts_many_whole_ids_and_keeps_its_settings(
    postgres, monkeypatch, spelt, is_sorted
):
    monkeypatch.setattr(totals, "_UNITS_TO_SORT", 10)
    monkeypatch.setattr(
        backends, "_create_temporary", spy := Mock(wraps=backends._create_temporary)
    )
    users = pl.DataFrame({"user": range(12), "arm": [0, 1] * 6, "at": 100}).cast({"user": spelt})
    orders = pl.DataFrame({"user": [1, 3, 3, 1, 2, 40], "at": [99, 100, 101, 102, 103, 104]})
    orders = orders.with_columns(pl.col("user").cast(spelt), x=pl.Series([1, 2, 4, 6, 18, 32]))
    execute = postgres.connection.con.execute
    tables = {"data": postgres.load(users), "events": postgres.load(orders)}
    with postgres.connection.con.transaction(force_rollback=True):
        execute("SET LOCAL default_statistics_target = 77")
        settings = execute("SHOW ALL").fetchall()
        (effect,) = finetti.compare(**tables, unit="user", time="at", metrics="x").effects
        assert execute("SHOW ALL").fetchall() == settings
    assert (effect.n, effect.observed, effect.observed_control) == (6, 2, 3)
    assert spy.call_args.kwargs == {"sorts": is_sorted}


def test_a_sorted_join_of_a_whole_experiment_file_gives_what_loops_give(postgres, monkeypatch):
    monkeypatch.setattr(totals, "_UNITS_TO_SORT", 0)
    assert_as_by_hand(100, postgres.load)


def test_a_window_on_sqlite_holds_its_start_and_not_its_end(started):
    load, start = started("sqlite").load, datetime(2026, 3, 1, 9, 30)
    users = pl.DataFrame({"user": range(8), "arm": [0, 1] * 4, "at": start})
    seconds = [-1, 0, 86_399, 86_400, 900_000]
    times = [start + timedelta(seconds=each) for each in seconds]
    orders = users.select("user").join(
        pl.DataFrame({"at": times, "x": [1, 2, 4, 8, 16]}), how="cross"
    )
    options = {"unit": "user", "time": "at", "window": "1d", "metrics": "x"}
    (effect,) = finetti.compare(load(users), events=load(orders), **options).effects
    assert (effect.n, effect.observed) == (4, 6)
