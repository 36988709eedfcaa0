"""History, categories, both ends of a cap and a plan's timing, inside other engines."""

import polars as pl
import pytest

import finetti
from tests.commands.test_lookback import shop

pytestmark = pytest.mark.engine


def tables():
    users, orders, _ = shop()
    users = users.head(300).with_columns(os=pl.format("os{}", pl.col("user") % 3))
    return users, orders.filter(pl.col("user") < 300).with_columns(pl.col("amount") - 20)


@pytest.mark.parametrize("name", ["duckdb", "postgres", "spark", "sqlite", "mysql", "clickhouse"])
def test_history_and_categories_give_what_polars_gives(started, name):
    options = {"unit": "user", "metrics": "amount", "lookback": "60d", "adjust": "os", "cap": "p95"}
    # SQLite keeps no totals between passes, and a cap needs many.
    options |= {"cap": None} if name == "sqlite" else {}

    def effect(users, orders):
        found = finetti.compare(users, events=orders, **options).effects[0]
        return found.floor or 0, found.cap or 0, found.variance_reduction, found.difference.lower

    assert effect(*map(started(name).load, tables())) == pytest.approx(effect(*tables()), rel=1e-3)


@pytest.mark.parametrize("name", ["duckdb", "postgres", "sqlite"])
def test_a_plan_takes_the_days_that_it_does_in_polars(started, name):
    few = [table.filter(pl.col("user") < 300) for table in shop()[:2]]

    def days(users, orders):
        options = {"unit": "user", "metrics": "amount", "lift": "5%", "runs": 100, "seed": 0}
        return finetti.plan(users, events=orders, **options).sizes[0].days

    assert days(*map(started(name).load, few)) == pytest.approx(days(*few), rel=0.1)
