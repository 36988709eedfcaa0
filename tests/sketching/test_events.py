import uuid
from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from finetti.errors import DataError, OptionError
from finetti.sketching import build
from finetti.sketching.prepare.totalling import totals
from finetti.spec.measuring import MeasureSpec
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


def test_one_clock_time_does_not_change_how_bare_dates_count(joined):
    orders = "user,ordered_at,revenue\n1,2025-03-02,10\n2,2025-03-03,20\n2,2025-03-02 09:00,40\n"
    assert_moments(joined(orders=orders).metrics[0].cells("old"), [10, 20])


def test_a_bare_date_meets_the_exposures_own_local_date(joined):
    seen = "user,exposed_at\n1,2025-03-02T22:00-08:00\n2,2025-03-03T01:00+09:00\n"
    orders = "user,date,revenue\n1,2025-03-02,10\n2,2025-03-02,20\n2,2025-03-03,40\n"
    assert_moments(joined(seen, orders).metrics[0].cells("all"), [10, 40])


def test_one_zero_does_not_hide_seconds_against_milliseconds(joined):
    with pytest.raises(DataError, match="seconds and milliseconds"):
        joined("user,ts\n1,1740900000\n", "user,ts,revenue\n1,0,1\n1,1640900000000,1\n")


def test_a_generic_name_never_wins_over_another_column_of_times(joined):
    seen = "user,created_at,randomized_at\n1,2024-01-01,2025-03-04\n"
    assert_moments(joined(seen).metrics[0].cells("all"), [30])
    with pytest.raises(OptionError, match="'created_at', 'seen_at'"):
        joined(seen.replace("randomized", "seen"))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *[("007", "7"), ("7", "007"), ("ab", "AB"), ("100000", "1e+05")],
        *[("1001", '"1,001"'), ("1.234.567", "1234567"), ("1001", "1\u00a0001")],
    ],
)
def test_ids_that_would_match_in_another_spelling_are_refused(joined, ours, theirs):
    with pytest.raises(DataError, match="leading zeros, case or notation"):
        joined(f"user\n{ours}\n4\n", f"user,revenue\n{theirs},1\n4,1\n")


def test_decimal_and_uuid_ids_meet_integers_and_text():
    ids = [uuid.UUID(int=n * 7**40) for n in (1, 2)]
    for ours, theirs in [
        (pl.Series([70, 8]), pl.Series([70]).cast(pl.Decimal(18, 2))),
        (pl.Series([each.bytes for each in ids]), pl.Series([str(ids[0])])),
    ]:
        options = {"unit": "user", "metrics": "x", "events": {"user": theirs, "x": [5]}}
        assert_moments(build_sketch({"user": ours}, options).metrics[0].cells("all"), [5, 0])


class ByExperiment(MeasureSpec):
    def dimensions(self):
        return (*super().dimensions(), ("experiment", "test"))


@pytest.mark.parametrize("roster_rows", [0, totals.ROSTER_ROWS])
def test_a_user_is_a_unit_of_its_own_in_each_experiment(monkeypatch, roster_rows):
    monkeypatch.setattr(totals, "ROSTER_ROWS", roster_rows)
    seen = {
        "test": list("ppqqq"),
        "user": [1, 2, 1, 2, 2],
        "arm": list("abbab"),
        "time": [0, 0, 5, 0, 0],
    }
    events = {"user": [1, 1, 3], "time": [3, 7, 7], "x": [1, 2, 4]}
    sketch = build.build_sketch(seen, ByExperiment(unit="user", metrics="x", events=events))
    (metric,) = sketch.side_by_side().metrics
    assert {arm: metric.cells(arm).moments()[0][0] for arm in sketch.arms} == {
        "p/a": 3,
        "p/b": 0,
        "q/b": 2,
    }
    assert sketch.mixed_units == {"q": 1}
    assert sketch.rows.left_out["event of an unexposed unit"] == 1
