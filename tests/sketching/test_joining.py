"""The compiled join of large tables, held to loops over the rows."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from finetti import compare
from finetti.data.pieces import array_of, joined
from finetti.sketching.prepare.totalling import roster, streaming, totals

DAY, USERS = 86_400, 400
LAUNCH = 20_000 * DAY
WINDOWS = {"ever": (0, np.inf), "2d": (0, 2 * DAY), "1d..3d": (DAY, 3 * DAY)}
CLOCKS = {
    "timestamps": lambda s: (pl.Series(s) * 10**6).cast(pl.Datetime("us")),
    "seconds": pl.Series,
    "nanoseconds": lambda s: (pl.Series(s) * 10**9).cast(pl.UInt64),
    "floats": lambda s: pl.Series(s + 0.25),
}


@pytest.fixture(autouse=True)
def _in_small_batches(monkeypatch):
    monkeypatch.setattr(totals, "ROSTER_ROWS", 0)
    monkeypatch.setattr(streaming, "BATCH_ROWS", 700)


def check(clock, spelt=int, *, is_dated=False):
    """Events fall on the edges of windows, and a fifth are strangers'."""
    rng = np.random.default_rng(0)
    start = LAUNCH + rng.integers(1, DAY, size=USERS * 5 // 4)
    who, amount = rng.integers(len(start), size=3000), rng.integers(1, 99, 3000)
    time = start[who] + rng.integers(-1, 6, 3000) * DAY + rng.integers(-1, 2, 3000)
    time = np.where(is_dated & (rng.random(3000) < 0.8), time // DAY * DAY, time)
    ids, arm = pl.Series([spelt(n) for n in range(len(start))]), np.arange(len(start)) % 2
    seen = pl.DataFrame({"user": ids, "arm": arm, "time": clock(start)}).head(USERS)
    orders = pl.DataFrame({"user": ids[who], "time": clock(time), "amount": amount})
    metrics = {w: {"value": "amount"} | ({} if w == "ever" else {"window": w}) for w in WINDOWS}
    result = compare(seen, arm="arm", unit="user", time="time", events=orders, metrics=metrics)
    age = time - np.where(is_dated & (time % DAY == 0), LAUNCH, start[who])
    for name, (opens, closes) in WINDOWS.items():
        counts = (who < USERS) & (arm[who] == 1) & (opens <= age) & (age < closes)
        assert result[name].observed == pytest.approx(amount[counts].sum() / (USERS / 2))
    assert result.rows.left_out == {
        "event of an unexposed unit": (who >= USERS).sum(),
        "event before exposure": ((who < USERS) & (age < 0)).sum(),
    }


@pytest.mark.parametrize("clock", CLOCKS.values(), ids=CLOCKS)
def test_windows_hold_their_first_moment_and_not_their_last(clock):
    check(clock)


def test_a_bare_date_is_held_against_the_day_of_exposure():
    check(CLOCKS["timestamps"], is_dated=True)


@pytest.mark.parametrize("spelt", [int, "user number {}".format], ids=["integers", "text"])
def test_ids_whose_tags_are_all_alike_stay_apart(monkeypatch, spelt):
    index = roster.Roster.index.fget
    untagged = property(lambda self: (index(self)[0], np.uint32(2**32 - 1), index(self)[2]))
    monkeypatch.setattr(roster.Roster, "index", untagged)
    check(CLOCKS["timestamps"], spelt)


def test_times_of_two_types_are_compared_as_floats():
    seen = pl.DataFrame({"user": range(4), "arm": [0, 0, 1, 1], "time": 10})
    orders = pl.DataFrame({"user": [2, 2, 3], "time": [9.5, 10.0, 10.5], "amount": [1, 2, 4]})
    result = compare(seen, arm="arm", unit="user", time="time", events=orders, metrics="amount")
    assert result["amount"].observed == 3


def test_a_table_of_events_that_no_metric_reads_is_still_accounted_for():
    moment = datetime(2026, 3, 1, 12)
    seen = pl.DataFrame({"user": range(4), "arm": [0, 0, 1, 1], "time": moment})
    orders = pl.DataFrame({"user": [0, 2, 3], "time": moment, "amount": [1, 2, 4]})
    events = {"orders": orders, "visits": orders.drop("amount")}
    result = compare(seen, arm="arm", unit="user", time="time", events=events, metrics="amount")
    assert result["amount"].observed == 3
    assert not result.rows.left_out


def test_slices_are_joined_in_place_and_other_chunks_are_copied():
    whole = pl.Series(np.arange(10.0))
    sliced = pl.concat([whole[:4], whole[4:]], rechunk=False)
    assert np.shares_memory(array_of(sliced), whole.to_numpy())
    assert array_of(sliced).tolist() == whole.to_list()
    assert array_of(pl.concat([whole[4:], whole[:2]], rechunk=False)).tolist() == [
        *range(4, 10),
        0,
        1,
    ]
    assert joined([np.arange(3)[:0], np.arange(2)]).tolist() == [0, 1]


@pytest.mark.parametrize("daily", [False, True])
def test_more_totals_than_one_loop_takes(daily):
    rng = np.random.default_rng(0)
    who, kind = rng.integers(USERS, size=3000), rng.integers(11, size=3000)
    seen = pl.DataFrame({"user": range(USERS), "arm": np.arange(USERS) % 2, "time": LAUNCH})
    orders = pl.DataFrame({"user": who, "time": LAUNCH + DAY * (who % 3), "kind": kind})
    options = {"arm": "arm", "unit": "user", "metrics": {f"k{k}": f"kind = {k}" for k in range(11)}}
    with_events = compare(seen, events=orders, time="time", daily=daily, **options)
    alone = compare(orders.with_columns(arm=who % 2), **options)
    for k in range(11):
        count = ((kind == k) & (who % 2 == 1)).sum()
        assert with_events[f"k{k}"].observed == pytest.approx(count / (USERS / 2))
        assert alone[f"k{k}"].observed == pytest.approx(count / alone[f"k{k}"].n)
    firsts = [each.observed for each in with_events.timeline[:11]]
    on_first_day = np.bincount(kind[(who % 2 == 1) & (who % 3 == 0)]) / (USERS / 2)
    assert firsts == pytest.approx(on_first_day.tolist() if daily else [])


@pytest.mark.parametrize("roster_rows", [0, np.inf])
def test_an_order_whose_amount_is_dropped_leaves_only_that_ratio(monkeypatch, roster_rows):
    monkeypatch.setattr(totals, "ROSTER_ROWS", roster_rows)
    seen = pl.DataFrame({"user": range(4), "arm": [0, 0, 1, 1]})
    orders = pl.DataFrame({"user": [0, 1, 2, 2, 3], "amount": [1.0, 2.0, 10.0, None, 20.0]})
    options = {"arm": "arm", "unit": "user", "events": {"orders": orders}, "missing": "drop"}
    result = compare(seen, metrics=["amount/orders", "orders"], **options)
    assert (result["amount/orders"].observed, result["orders"].observed) == pytest.approx((15, 1.5))


@pytest.mark.parametrize("spelt", [int, "a user with a long name, number {}".format])
def test_a_roster_numbers_repeats_that_follow_a_long_run_of_new_ids(spelt):
    rng = np.random.default_rng(0)
    new = rng.permutation(60_000)
    # Runs with no repeats, with a few, and with little else; then new ids again.
    few = np.where(rng.random(20_000) < 0.05, np.roll(new[20_000:40_000], 3), new[20_000:40_000])
    ids = [spelt(each) for each in np.r_[new[:20_000], few, new[5:9_000], new[40_000:], new[:9]]]
    numbers = {}
    expected = [numbers.setdefault(each, len(numbers)) for each in ids]
    found = roster.Roster(len(ids)).enrol(roster.words_of([pl.Series(ids)]))
    assert found.tolist() == expected
