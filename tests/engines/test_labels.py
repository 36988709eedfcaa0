"""Types and collations that an engine treats in its own way, and tables that change."""

import itertools
from datetime import datetime
from uuid import UUID

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.cli import main
from finetti.data.engines import backends
from finetti.errors import DataError
from finetti.sketching.prepare import coding
from tests.engines.test_agreement import assert_agree

pytestmark = pytest.mark.engine

N = 840
ROW = pl.int_range(N)
ROWS = pl.select(
    user=ROW // 2,
    variant=pl.Series(["control", "new", "Control", "NEW"]).gather(np.arange(N) // 2 % 4),
    town=pl.format("Town {}", ROW // 2 % 21),
    x=pl.Series(np.random.default_rng(0).lognormal(size=N)),
)


def assert_same(table, rows=ROWS, **options):
    options = {"arm": "variant", "metrics": "x", "unit": "user"} | options
    found, expected = (finetti.compare(each, **options).to_dict() for each in (table, rows))
    assert_agree(found["effects"], expected["effects"])
    assert found["rows"] == expected["rows"]


def altered(postgres, rows, change):
    name = postgres.load(rows).get_name()
    postgres.connection.con.execute("CREATE EXTENSION IF NOT EXISTS citext")
    postgres.connection.con.execute(f"ALTER TABLE {name} {change}")
    return postgres.connection.table(name)


def test_citext_labels_are_looked_up(postgres):
    table = altered(postgres, ROWS, "ALTER town TYPE citext, ALTER variant TYPE citext")
    assert_same(table, by="town")


def test_a_uuid_may_name_the_clusters_of_units(postgres):
    rows = ROWS.with_columns(school=pl.Series([str(UUID(int=i // 2 % 40)) for i in range(N)]))
    table = altered(postgres, rows, "ALTER school TYPE uuid USING school::uuid")
    assert_same(table, rows, cluster="school", metrics=["x", "p50(x)"])


def test_an_interval_is_ignored_or_measured_in_seconds(postgres):
    table = altered(postgres, ROWS, "ADD wait interval month DEFAULT '1 month', ADD t interval")
    assert_same(table)
    (effect,) = finetti.compare(table, arm="variant", metrics="wait", unit="none").effects
    assert effect.observed == 30 * 86_400


def test_a_segment_may_be_a_third(postgres):
    rows = ROWS.with_columns(share=pl.col("user") % 3)
    table = altered(postgres, rows, "ALTER share TYPE numeric USING share / 3::numeric")
    assert_same(table, rows.with_columns(pl.col("share") / 3), by="share")


def test_sparks_collations_and_times_with_no_zone_are_looked_up(started):
    from pyspark.sql.functions import collate

    rows = ROWS.with_columns(day=datetime(2026, 1, 1) + pl.duration(days=pl.col("user") % 3))
    table = started("spark").load(rows)
    assert table.schema["day"].dataType.simpleString() == "timestamp_ntz"
    table = table.withColumn("variant", collate("variant", "UTF8_LCASE"))
    table.sparkSession.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    try:
        assert_same(table, rows, by="day")
    finally:
        table.sparkSession.conf.set("spark.sql.session.timeZone", "UTC")


def test_mysql_keeps_ids_and_labels_that_differ_by_case_or_accent(started):
    user = pl.col("user")
    rows = ROWS.with_columns(
        user=pl.format(
            "{}{}", pl.when(user % 2 == 0).then(pl.lit("a")).otherwise(pl.lit("A")), user // 2
        ),
        town=pl.when(user % 3 == 0).then(pl.lit("Sale")).otherwise(pl.lit("Salé")),
    )
    assert_same(started("mysql").load(rows), rows, by="town")


def test_text_among_sqlites_numbers_is_not_zero(started):
    sqlite = started("sqlite")
    table = sqlite.load(ROWS)
    change = f"UPDATE {table.get_name()} SET x = ? WHERE user = 7"
    sqlite.connection.con.execute(change, [""])
    assert_same(table, ROWS.with_columns(x=pl.when(pl.col("user") != 7).then("x")), missing="drop")
    sqlite.connection.con.execute(change, ["n/a"])
    with pytest.raises(DataError, match="n/a"):
        finetti.compare(table, arm="variant", metrics="x", unit="user")
    sqlite.connection.con.commit()


@pytest.mark.parametrize("name", ["sqlite", "mysql"])
@pytest.mark.filterwarnings("ignore:Unable to set session timezone")
def test_a_table_is_read_by_url(started, name, capsys):
    table = started(name).load(ROWS).get_name()
    assert (
        main(
            [
                "compare",
                started(name).url,
                "--table",
                table,
                "--arm",
                "variant",
                "--metric",
                "x",
                "--unit",
                "user",
            ]
        )
        == 0
    )
    assert "210" in capsys.readouterr().out


@pytest.mark.parametrize("options", [{"unit": "user"}, {"cluster": "user"}])
def test_a_segment_that_the_engine_does_not_find_is_refused(started, monkeypatch, options):
    real = coding.with_looked_up

    def forgetful(frame, key, tables, *rest):
        tables = {n: {k: v for k, v in t.items() if k != "Town 7"} for n, t in tables.items()}
        return real(frame, key, tables, *rest)

    monkeypatch.setattr(coding, "with_looked_up", forgetful)
    with pytest.raises(DataError, match="cast the labels"):
        finetti.compare(
            started("duckdb").load(ROWS), arm="variant", metrics="x", by="town", **options
        )


CHANGING = {
    "units": {"metrics": "x", "unit": "user"},
    "clusters": {"metrics": ["x", "p50(x)"], "cluster": "user"},
    "a second pass about the centre": {"metrics": "far"},
    "two metrics": {"metrics": ["x", "x/far"]},
    "a quantile": {"metrics": "p50(x)"},
    "resampling": {"metrics": "x", "method": "bootstrap", "draws": 100},
}


@pytest.mark.parametrize("variant", ["control", "unseen"])
@pytest.mark.parametrize("options", CHANGING.values(), ids=CHANGING)
def test_a_table_that_grows_between_passes_is_refused(started, monkeypatch, options, variant):
    rows = ROWS.select(
        "x", far=pl.col("x") + 1e9, variant=pl.col("variant").str.to_lowercase(), user="user"
    )
    if not {"unit", "cluster"} & options.keys():
        rows = rows.with_columns(user=ROW)
    table, real, users = started("duckdb").load(rows), backends.collected, itertools.count(N)

    def growing(frame):
        found = real(frame)
        table.insert([1.0, 1e9, variant, next(users)])
        return found

    monkeypatch.setattr(backends, "collected", growing)
    with pytest.raises(DataError, match="counted different rows"):
        finetti.compare(table, arm="variant", **options)
