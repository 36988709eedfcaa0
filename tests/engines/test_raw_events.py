from datetime import datetime, timedelta

import polars as pl
import pytest

import finetti
from tests.raw_shop import assert_as_by_hand

pytestmark = pytest.mark.engine

# The slower engines take one seed. On SQLite, a whole experiment file takes too long for a test.
CASES = [(name, seed) for name in ("polars", "duckdb", "postgres") for seed in (100, 105)]
CASES += [(name, 100) for name in ("spark", "mysql", "clickhouse")]


@pytest.mark.parametrize(("name", "seed"), CASES)
def test_an_experiment_file_gives_what_loops_give(started, name, seed):
    assert_as_by_hand(seed, started(name).load)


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
