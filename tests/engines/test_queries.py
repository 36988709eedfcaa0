"""What the queries do on each engine, against answers worked out row by row."""

import math
from collections import Counter
from datetime import date, timedelta

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
import pytest

from finetti.data.engines.backends import computed_once, fetch, held
from finetti.sketching.scan import bins, query
from finetti.sketching.scan.bins import Block, Roles
from finetti.sketching.scan.dialects import with_looked_up
from finetti.sketching.scan.tally import Binning

pytestmark = pytest.mark.engine

BINNED = [1e-60, 3e-60, 0.5, 1.0, 1.01, 2.0, 19.99, 1e59, 1e60]
BINNED += [-value for value in BINNED]
ZEROS = [0.0, -0.0, 9.9e-61, -9.9e-61, 1e-200, 5e-324]
MISSING = [None, None, math.nan]
INFINITE = [1.01e60, -1.01e60, 1e200, math.inf, -math.inf]


@pytest.fixture(scope="module")
def extremes(engine):
    x = pl.Series(BINNED + ZEROS + MISSING + INFINITE)
    return nw.from_native(engine.load(pl.DataFrame({"x": x, "y": x.reverse(), "one": 1.0})))


def bin_of(value):
    return int(math.copysign(math.frexp(value**4 * bins.EDGE)[1] - 1 + bins.EXPONENT_BIAS, value))


@pytest.mark.parametrize("count", [None, "one"], ids=["plain", "counted"])
@pytest.mark.parametrize("missing_is_zero", [False, True])
@pytest.mark.parametrize("columns", ["x", "xy"])
def test_extreme_values_are_binned_or_counted(extremes, columns, missing_is_zero, count):
    plans = [Binning(Block((name,))) for name in columns]
    missing_bin = 0 if missing_is_zero else bins.LEFT_OUT
    # A cell's rows, all of which count as zeros, then its missing and its infinite values.
    unbinned = {0: [len(ZEROS), 0, 0], bins.LEFT_OUT: [len(INFINITE), 0, len(INFINITE)]}
    unbinned[missing_bin][0] += len(MISSING)
    unbinned[missing_bin][1] += len(MISSING)
    expected = {b: [0] * 6 + [n, n, n, *rest] for b, (n, *rest) in unbinned.items()}
    for b, n in Counter(map(bin_of, BINNED)).items():
        x = np.array([value for value in BINNED if bin_of(value) == b])
        expected[b] = [x.min(), x.max(), *((x**p).sum() for p in range(1, 5)), n, 0, n, 0, 0]
    for tally in query.tally(extremes, plans, Roles(None, {}, count, missing_is_zero)):
        assert bins.split_key(tally.keys)[1].tolist() == sorted(expected)
        np.testing.assert_allclose(tally.sums, [expected[b] for b in sorted(expected)], rtol=1e-14)


KEYS = {
    "integers": lambda i: 10**12 * (i - 5),
    "floats": lambda i: i / 7,
    "dates": lambda i: date(2026, 1, 1) + timedelta(days=i),
    "text": lambda i: f'{i} it\'s "a\\b", {{NULL}} 100%s é',
}


@pytest.mark.parametrize("length", [0, 3, 40])
@pytest.mark.parametrize("key_of", KEYS.values(), ids=KEYS)
def test_tables_of_any_length_are_looked_up(engine, key_of, length):
    keys = [*map(key_of, range(45)), key_of(0), None]
    rows = pl.DataFrame({"key": keys, "row": range(len(keys)), "other": -1.0})
    tables = {
        "a": {key_of(i): 1e9 + i / 3 for i in range(length)},
        "b": {key_of(i): -i * 1e-50 / 3 for i in range(length)},
    }
    frame = nw.from_native(engine.load(rows))
    frame = with_looked_up(frame, nw.col("key"), tables, nw.col("other"), nw.Float64)
    found = fetch(frame).sort("row")
    assert found.columns == [*rows.columns, *tables]
    for name, table in tables.items():
        assert found[name].to_list() == [table.get(key, -1.0) for key in keys]


def test_held_rows_are_the_same_and_leave_nothing_behind(engine):
    rows = nw.from_native(engine.load(pl.DataFrame({"id": [1, 1, 2], "x": [1.0, 2.0, 4.0]})))
    before = engine.tables()
    with held(rows.group_by("id").agg(nw.col("x").sum())) as totals:
        assert fetch(totals).sort("id").rows() == [(1, 3.0), (2, 4.0)]
        assert fetch(totals.join(rows, "id").select(nw.col("x").sum())).item() == 10
    assert engine.tables() == before


def test_postgres_can_share_out_a_query_whose_columns_are_computed_once(postgres):
    rows = nw.from_native(postgres.load(pl.DataFrame({"x": np.arange(1_000.0)})))
    total = computed_once(rows).select(nw.col("x").sum())
    execute = postgres.connection.con.execute
    free = ["parallel_setup_cost", "parallel_tuple_cost", "min_parallel_table_scan_size"]
    plans = []
    with postgres.connection.con.transaction(force_rollback=True):
        execute("LOAD 'auto_explain'")
        execute("SET LOCAL auto_explain.log_min_duration = 0")
        execute("SET LOCAL auto_explain.log_level = notice")
        for setting in free:
            execute(f"SET LOCAL {setting} = 0")
        postgres.connection.con.add_notice_handler(lambda n: plans.append(n.message_primary))
        assert fetch(total).item() == 499_500
    assert "Partial Aggregate" in "".join(plans)
