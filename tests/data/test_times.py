"""Times written as text."""

from datetime import datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import finetti
from finetti.data import hoping, read
from finetti.data.columns import times
from finetti.data.table import Wanted
from finetti.errors import DataError
from tests.data.reading import rows_of

MOMENTS = st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1))
YEAR_FIRST = ["%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f UTC"]
YEAR_LAST = ["%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%d-%b-%Y", "%B %d, %Y, %H:%M"]


def times_of(*cells):
    return [time for (time,) in rows_of(pl.DataFrame({"at": cells}), Wanted(times=("at",)))]


@given(st.lists(MOMENTS, max_size=5), st.sampled_from(YEAR_FIRST + YEAR_LAST))
def test_each_form_is_read_as_python_reads_it(moments, form):
    cells = [each.strftime(form) for each in (*moments, datetime(2025, 3, 19, 15))]
    assert times_of(*cells, None) == [*(datetime.strptime(each, form) for each in cells), None]


@given(st.lists(st.tuples(MOMENTS, st.integers(-22, 24)), min_size=1, max_size=5))
def test_times_with_offsets_and_with_or_without_fractions_are_put_in_utc(pairs):
    zoned = [at.replace(tzinfo=timezone(timedelta(hours=halves / 2))) for at, halves in pairs]
    assert times_of(*map(str, zoned)) == [at - timedelta(hours=halves / 2) for at, halves in pairs]


@pytest.mark.parametrize("word", ["NA", "NaN", "null", " Na ", "\\N"])
def test_a_word_for_nothing_is_no_time(word):
    assert times_of(word, "2025-03-04", word) == [None, datetime(2025, 3, 4), None]
    assert times_of(word, "17.5", word) == [None, 17.5, None]


def test_one_date_shows_the_order_of_all():
    assert times_of("3/4/2025 9:05", "19/3/2025")[0] == datetime(2025, 4, 3, 9, 5)
    assert times_of("3/4/2025 9:05", "3/19/2025")[0] == datetime(2025, 3, 4, 9, 5)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["03/03/2025", "03/04/2025"], "'03/04/2025' in row 2.*whether the day or the month"),
        (["19/03/2025", "03/19/2025"], "different orders: '19/03/2025'.* and '03/19/2025'"),
        (["19/03/2025", "31/02/2025"], "should hold times, but has '31/02/2025' in row 2"),
        (["19/03/25"], "should hold times"),
        (["2025-03-04", "25-03-04"], "should hold times, but has '25-03-04' in row 2"),
    ],
)
def test_a_date_is_never_guessed(cells, message):
    with pytest.raises(DataError, match=message):
        times_of(*cells)


def test_a_bare_date_meets_the_day_of_an_exposure_with_the_year_last():
    users = {"user": [1, 2, 3, 4], "arm": [0, 0, 1, 1], "time": ["19/03/2025 14:00"] * 4}
    orders = {"user": [3, 4], "time": ["19/03/2025", "18/03/2025"], "x": [6, 100]}
    (effect,) = finetti.compare(users, events=orders, unit="user", metrics="x").effects
    assert effect.observed == 3


@pytest.fixture(params=["csv", "parquet"])
def with_odd_order(request, tmp_path, monkeypatch):
    """Compares from a file that is taken for large, in which all orders are regular but one."""
    monkeypatch.setattr(read, "_KEPT_CELLS", 0)
    monkeypatch.setattr(hoping, "LARGE_ROWS", 0)
    for module in hoping, times:
        monkeypatch.setattr(module, "FIRST_ROWS", 10)
    users = pl.DataFrame({"user": list("abcd"), "arm": [0, 0, 1, 1], "time": "2025-03-04 12:00:00"})

    def compared(odd):
        usual = [("c", "2025-03-05 12:00:00", "2")] * 200
        orders = pl.DataFrame([*usual, odd, *usual], ["user", "time", "x"], orient="row")
        getattr(orders, f"write_{request.param}")(path := tmp_path / f"orders.{request.param}")
        return finetti.compare(users, events=path, unit="user", metrics="x", missing="zero")

    return compared


@pytest.mark.parametrize(
    ("odd", "total", "reasons"),
    [
        (("d", "2025-03-05 12:00:00", "8"), 808, []),
        (("d", "2025-03-04T13:00+01:00", "8"), 808, []),
        (("d", "2025-03-04T13:00+02:00", "8"), 800, ["event before exposure"]),
        (("d", "NA", "8"), 800, ["no time"]),
        (("d", None, "8"), 800, ["no time"]),
        ((None, "2025-03-05 12:00:00", "8"), 800, ["no unit id"]),
        (("d", "2025-03-05 12:00:00", None), 800, []),
        (("d", "2025-03-06", "$8"), 808, []),
    ],
)
def test_a_late_row_that_is_unlike_the_first_counts_as_it_should(
    with_odd_order, odd, total, reasons
):
    result = with_odd_order(odd)
    assert result.effects[0].observed == total / 2
    assert result.rows.left_out == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize("cell", ["soon", "25-03-05 12:00:00", "2025-02-30 12:00:00"])
def test_a_late_cell_that_is_no_time_is_named(with_odd_order, cell):
    with pytest.raises(DataError, match=f"'{cell}' in (line 202|row 201)"):
        with_odd_order(("d", cell, "8"))
