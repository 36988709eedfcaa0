"""Ids, times and durations mean in an engine what they mean in a file."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID, uuid4

import numpy as np
import polars as pl
import pytest

import finetti
from finetti.errors import DataError

pytestmark = pytest.mark.engine

ARMS = ["old", "old", "new", "new"]
NOON = datetime(2026, 3, 8, 12)
HOURS = [timedelta(hours=h) for h in (-1, 1, 23.5, 24.5, 36.5)]


@pytest.fixture(params=["duckdb", "postgres", "spark"])
def name(request):
    return request.param


@contextmanager
def in_zone(engine, name, zone):
    def set_zone(zone):
        if name == "spark":
            engine.connection.conf.set("spark.sql.session.timeZone", zone)
        else:
            getattr(engine.connection, "con", engine.connection).execute(f"SET TIME ZONE '{zone}'")

    set_zone(zone)
    try:
        yield
    finally:
        set_zone("UTC")


def query(engine, rows, columns):
    """A table that the engine makes from a list of values."""
    select = f"SELECT {columns} FROM (VALUES {rows}) AS t(arm, raw)"
    if engine.url is None:
        return engine.connection.sql(select)
    engine.connection.con.execute(f"CREATE TABLE {(name := f'made_{uuid4().hex}')} AS {select}")
    return engine.connection.table(name)


def means(data, **options):
    (effect,) = finetti.compare(data, control="old", **options).effects
    return effect.n_control, effect.n, effect.observed_control, effect.observed


def test_padded_ids_meet_and_spelt_nulls_are_no_unit(engine):
    exposures = pl.DataFrame({"user": ["a", "b ", "7", "d", "NULL"], "arm": [*ARMS, "new"]})
    events = pl.DataFrame({"user": [" a", "b", "7.0", "d", "NULL"], "x": [1.0, 3, 5, 9, 99]})
    found = means(engine.load(exposures), events=engine.load(events), unit="user", metrics="x")
    assert found == (2, 2, 2, 7)


@pytest.mark.parametrize("zoned", ["exposures", "events"])
def test_a_time_with_no_zone_is_utc_whatever_the_connections(started, name, zoned):
    """Clocks in Los Angeles go forward on this day."""
    engine = started(name)
    exposures = pl.DataFrame({"user": range(4), "arm": ARMS, "at": NOON})
    events = pl.DataFrame({"at": [NOON + h for h in HOURS], "x": [1.0, 2, 4, 8, 16]})
    tables = {"exposures": exposures, "events": exposures[["user"]].join(events, how="cross")}
    tables[zoned] = tables[zoned].with_columns(pl.col("at").dt.replace_time_zone("UTC"))
    with in_zone(engine, name, "America/Los_Angeles"):
        exposures, events = map(engine.load, tables.values())
        options = {"events": events, "unit": "user", "metrics": "x", "time": "at"}
        assert means(exposures, **options)[3] == 30
        assert means(exposures, **options, window="1d")[3] == 6
        assert means(exposures, **options, until="2026-03-09")[3] == 14


def test_a_bare_date_meets_the_exposures_day_in_utc_whatever_the_connections_zone(started, name):
    engine = started(name)
    early = NOON.replace(hour=2, tzinfo=UTC)
    exposures = pl.DataFrame({"user": range(4), "arm": ARMS, "at": early})
    days = pl.DataFrame({"at": [NOON.date() - timedelta(1), NOON.date()], "x": [1.0, 2]})
    with in_zone(engine, name, "America/Los_Angeles"):
        events = engine.load(exposures[["user"]].join(days, how="cross"))
        found = means(engine.load(exposures), events=events, unit="user", metrics="x", time="at")
    assert found[3] == 2


def test_durations_are_seconds(started, name):
    rows = "('old', 1), ('old', 4), ('new', 172800), ('new', 172802)"
    table = query(started(name), rows, "arm, raw * INTERVAL '1' SECOND / 2 AS wait")
    result = finetti.compare(table, control="old", metrics="wait")
    assert (result.effects[0].observed_control, result.effects[0].observed) == (1.25, 86400.5)
    assert "durations_as_seconds" in [note.code for note in result.notes]


def test_decimal_ids_meet_integers(started, name):
    load = started(name).load
    exposures = pl.DataFrame({"user": [7, 10, 70, 100], "arm": ARMS})
    events = pl.DataFrame({"user": map(Decimal, [7, 10, 70, 100]), "x": [1.0, 3, 5, 9]})
    events = load(events.cast({"user": pl.Decimal(18, 2)}))
    assert means(load(exposures), events=events, unit="user", metrics="x") == (2, 2, 2, 7)


@pytest.mark.parametrize("name", ["duckdb", "postgres"])
def test_uuids_meet_text_and_are_seen_to_repeat(started, name):
    engine, ids = started(name), [str(UUID(int=10**30 * i)) for i in range(4)]
    rows = ", ".join(f"('{arm}', '{each}')" for arm, each in zip(ARMS, ids, strict=True))
    columns = "arm, CAST(raw AS UUID) AS user_id"
    events = engine.load(pl.DataFrame({"user_id": ids, "x": [1.0, 3, 5, 9]}))
    found = means(query(engine, rows, columns), events=events, unit="user_id", metrics="x")
    assert found == (2, 2, 2, 7)
    with pytest.raises(DataError, match="'user_id' looks like the units' ids, but repeats"):
        means(query(engine, f"{rows}, {rows}", f"{columns}, 1 AS x"), metrics="x")


def test_dates_written_day_first_as_numbers_are_refused(engine):
    exposures = pl.DataFrame({"user": range(4), "arm": ARMS, "date": 28022025})
    events = engine.load(pl.DataFrame({"user": range(4), "date": 2032025, "x": 1.0}))
    with pytest.raises(DataError, match="day or month first"):
        means(engine.load(exposures), events=events, unit="user", metrics="x")


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_ids_that_repeat_far_apart_are_seen_and_sampled_as_in_a_file(engine, dtype):
    ids = np.random.default_rng(0).permutation(6000)
    once = pl.DataFrame({"user_id": ids, "arm": np.where(ids % 2, "old", "new"), "x": ids % 7})
    once = once.cast({"user_id": dtype})
    twice = engine.load(pl.concat([once, once]))
    assert means(engine.load(once), metrics="x")[:2] == (3000, 3000)
    with pytest.raises(DataError, match="has 2 rows"):
        means(twice, metrics="x")
    here, there = (finetti.sketch(each, metrics="x", unit="user_id") for each in (once, twice))
    assert here.id_samples == there.id_samples != {}
