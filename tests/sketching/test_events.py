from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.errors import DataError, OptionError
from tests.sketches import build_sketch
from tests.sketching.by_hand import assert_moments, codes, grouped, in_one_arm

EXPOSURES = """user,arm,exposed_at,history
1,old,2025-03-02 10:00,5
1,old,2025-03-04 10:00,5
2,old,2025-03-02 10:00,0
3,new,2025-03-02 10:00,9
4,new,2025-03-02 10:00,1
4,old,2025-03-03 10:00,1
"""
ORDERS = """user,ordered_at,revenue
1,2025-03-01 09:00,100
1,2025-03-03 09:00,20
1,2025-03-05 09:00,30
3,2025-03-02 10:00,7
4,2025-03-05 09:00,1000
9,2025-03-05 09:00,1000
,2025-03-05 09:00,1000
"""


@pytest.fixture
def joined(tmp_path):
    def build(exposures=EXPOSURES, orders=ORDERS, **options):
        (tmp_path / "seen.csv").write_text(exposures)
        (tmp_path / "orders.csv").write_text(orders)
        defaults = {"unit": "user", "metrics": "revenue", "events": tmp_path / "orders.csv"}
        return build_sketch(tmp_path / "seen.csv", defaults | options)

    return build


def test_every_row_of_both_tables_is_accounted_for(joined):
    sketch = joined(metrics=["revenue", "revenue/events", "any(events)"], adjust="history")
    revenue, per_order, bought = (metric.cells("old") for metric in sketch.metrics)
    assert_moments(revenue, [[50, 5], [0, 0]])
    assert_moments(per_order, [[50, 2, 5], [0, 0, 0]])
    assert_moments(bought, [[1, 5], [0, 0]])
    assert_moments(sketch.metrics[0].cells("new"), [[7, 9]])
    assert (sketch.rows.read, sketch.rows.used) == (13, 6)
    assert sketch.rows.left_out == {
        "repeated exposure": 2,
        "no unit id": 1,
        "event before exposure": 1,
        "event of an unexposed unit": 1,
        "unit in two arms": 2,
    }
    assert "time_found" in codes(sketch)


moments = st.tuples(st.integers(0, 7), st.integers(0, 5))


@given(st.lists(st.tuples(moments, st.sampled_from("aaaab")), max_size=12), st.lists(moments))
def test_the_join_matches_loops_over_rows(seen, happened):
    seen = [{"user": u, "time": t, "arm": arm} for (u, t), arm in [((9, 0), "a"), *seen]]
    events = [{"user": u, "time": t, "x": 1.5 * t} for u, t in [(9, 1), *happened]]
    options = {"unit": "user", "metrics": "x/events", "events": pl.DataFrame(events)}
    sketch = build_sketch(pl.DataFrame(seen), options)
    expected, used = {}, 0
    for (user,), rows in grouped(in_one_arm(seen, "user"), "user").items():
        first = min(row["time"] for row in rows)
        values = [e["x"] for e in events if e["user"] == user and e["time"] >= first]
        expected.setdefault(rows[0]["arm"], []).append([sum(values), len(values)])
        used += 1 + len(values)
    for arm, values in expected.items():
        assert_moments(sketch.metrics[0].cells(arm), values)
    assert (sketch.rows.read, sketch.rows.used) == (len(seen) + len(events), used)


@pytest.mark.parametrize(
    ("names", "time", "total", "note"),
    [
        (("seen", "paid"), None, 150, "time_not_found"),
        (("seen", "paid"), "seen,paid", 50, None),
        (("when", "when"), "when", 50, None),
        (("exposed_at", "ordered_at"), "none", 150, None),
        (("Timestamp", "Order Date"), None, 50, "time_found"),
        (("last_seen_at", "ordered_at"), None, 150, "time_not_found"),
    ],
)
def test_time_columns(joined, names, time, total, note):
    tables = EXPOSURES.replace("exposed_at", names[0]), ORDERS.replace("ordered_at", names[1])
    sketch = joined(*tables, time=time)
    assert_moments(sketch.metrics[0].cells("old"), [total, 0])
    assert [code for code in codes(sketch) if code.startswith("time")] == [note] * bool(note)


def test_a_choice_of_time_columns_is_the_users(joined):
    with pytest.raises(OptionError, match="--time 'exposed_at,ordered_at'"):
        joined(orders="user,ordered_at,shipped_at,revenue\n1,2025-03-01,2025-03-09,5\n")


def test_numbers_are_not_compared_with_timestamps(joined):
    with pytest.raises(DataError, match="both timestamps or both numbers"):
        joined(orders="user,time,revenue\n1,17,5\n")


def test_an_event_known_by_its_day_counts_on_the_day_of_exposure():
    seen = {"user": [1], "time": [datetime(2025, 3, 2, 15)]}
    events = {"user": [1, 1], "date": [date(2025, 3, 1), date(2025, 3, 2)], "x": [1, 2]}
    sketch = build_sketch(seen, {"unit": "user", "metrics": "x", "events": events})
    assert_moments(sketch.metrics[0].cells("all"), [2])


@pytest.mark.parametrize("ids", [[1, 3], [1.0, 3.0], ["1", "3"]])
def test_ids_of_different_types_meet(joined, ids):
    sketch = joined(events=pl.DataFrame({"user": ids, "revenue": [4, 6]}))
    assert_moments(sketch.metrics[0].cells("old"), [4, 0])


def test_ids_that_never_meet_are_an_error(joined):
    with pytest.raises(DataError, match="unexposed unit"):
        joined(orders="user,revenue\nu1,5\nu2,5\n")


def test_an_empty_table_of_events_is_an_error(joined):
    with pytest.raises(DataError, match=r"no rows in .*orders\.csv"):
        joined(orders="user,revenue\n")


def test_a_ratio_may_span_the_tables_and_repeats_do_not_double_it(joined):
    assert_moments(joined(metrics="revenue/history").metrics[0].cells("old"), [[50, 5], [0, 0]])


def test_an_empty_cell_in_an_event_needs_the_missing_option(joined):
    orders = "user,revenue\n1,\n2,\n2,5\n"
    with pytest.raises(DataError, match=r"orders\.csv.*--missing"):
        joined(orders=orders)
    sketch = joined(orders=orders, missing="drop", metrics="revenue/events")
    assert_moments(sketch.metrics[0].cells("old"), [[0, 0], [5, 1]])
    assert sketch.rows.left_out["no value"] == 2


def test_a_column_of_the_same_name_is_the_metric_in_events_and_the_covariate_in_exposures(joined):
    sketch = joined(EXPOSURES.replace("history", "revenue"), adjust="revenue")
    assert_moments(sketch.metrics[0].cells("old"), [[50, 5], [0, 0]])


def test_a_column_in_neither_table_is_named(joined):
    with pytest.raises(DataError, match=r"'revenu'.*Did you mean 'revenue'"):
        joined(metrics="revenu")
