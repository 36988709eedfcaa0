"""Cells that read well in the wrong way: totals, grouped digits, rounded ids and durations."""

from datetime import date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

import finetti
from finetti.data.read import open_table
from finetti.data.table import Wanted, day_column
from finetti.errors import DataError
from finetti.spec.reading import ReadSpec
from tests.data.reading import rows_of, saved


def means(source, **options):
    result = finetti.compare(source, metrics="x", **options)
    (effect,) = result.effects
    return effect.observed_control, effect.observed, result.rows.left_out.get("total line", 0)


def test_a_mistyped_column_of_a_summary_table_is_named(tmp_path):
    path = saved(tmp_path, "test,arm,n,successes\n1,old,20,3\n1,new,20,5\n")
    with pytest.raises(DataError, match=r"no column 'tset'.*Did you mean 'test'"):
        finetti.compare(path, by="tset")


@pytest.mark.parametrize("word", ["n/a", "undefined", "#REF!"])
def test_rows_whose_id_failed_are_not_one_unit(word):
    rows = {"user": ["1", word, word, "2"], "arm": ["control"] * 3 + ["new"], "x": [1, 50, 50, 2]}
    assert means(rows, unit="user")[:2] == (1, 2)


@pytest.mark.parametrize(("first", "second"), [(28022025, 2032025), (2282025, 3022025)])
def test_dates_as_numbers_must_have_the_year_first(first, second):
    def joined(exposed, ordered):
        exposures = {"user": [1, 2], "arm": ["control", "new"], "date": [exposed] * 2}
        events = pl.DataFrame({"user": [1, 2], "date": ordered, "x": [3, 4]})
        return means(exposures, events=events, unit="user")[:2]

    assert joined(20250228, 20250302) == (3, 4)
    with pytest.raises(DataError, match=f"day or month first, such as {first}"):
        joined(first, second)


def test_events_with_only_a_header_have_no_rows_and_not_the_wrong_times(tmp_path):
    exposures = {"user": [1, 2], "arm": ["control", "new"], "date": ["2025-03-01"] * 2}
    with pytest.raises(DataError, match="There are no rows in"):
        means(exposures, events=saved(tmp_path, "user,date,x\n"), unit="user")


CONTROL, NEW = "1,control,1\n2,control,2\n", "3,new,3\n4,new,4\n"


@pytest.mark.parametrize("form", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (CONTROL + NEW + "Total,control,3\nTotal,new,7\n", (1.5, 3.5, 2)),
        (CONTROL + "Subtotal,control,3\n" + NEW + "Subtotal,new,7\nTotal,,10\n", (1.5, 3.5, 3)),
        (CONTROL + NEW + "Average,control,1.5\nAverage,new,3.5\n", (1.5, 3.5, 2)),
        (CONTROL + NEW + "Average,new,2.5\n", (1.5, 3.5, 1)),
        (CONTROL + NEW + "Average,new,50\n", (1.5, 19, 0)),
        (CONTROL + "Average,new,0\n" + NEW + "Average,new,3.5\n", (1.5, 2.625, 0)),
        (CONTROL + NEW + "Total,new,1\n" * 298, (1.5, 305 / 300, 0)),
    ],
    ids=range(7),
)
def test_a_line_of_totals_is_told_from_a_label_by_its_value(tmp_path, form, rows, expected):
    path = saved(tmp_path, "who,arm,x\n" + rows)
    if form == "xlsx":
        pl.read_csv(path, infer_schema=False).write_excel(path := tmp_path / "rows.xlsx")
    assert means(path) == pytest.approx(expected)


def test_a_fault_below_a_subtotal_is_on_its_own_line(tmp_path):
    rows = "1,a,1,0\n2,a,2,0\nTotal,a,3,0\n3,b,4,oops\nTotal,b,4,0\n"
    with pytest.raises(DataError, match="'oops' in line 5"):
        rows_of(saved(tmp_path, "user,arm,x,y\n" + rows), Wanted(("arm",), numbers=("x", "y")))


def sheet(tmp_path, cells):
    options = {"default_date_format": "[h]:mm:ss"}
    with xlsxwriter.Workbook(tmp_path / "book.xlsx", options) as book:
        (page := book.add_worksheet()).write_column(0, 0, ["arm", *"a" * len(cells)])
        page.write_column(0, 1, ["value", *cells])
    return tmp_path / "book.xlsx"


def column(tmp_path, cells, **options):
    path = saved(tmp_path, "arm\tvalue\n" + "".join(f"a\t{cell}\n" for cell in cells))
    return [value for _, value in rows_of(path, **options)]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.200 €", "950 €"],
        ["1.234 €", "2.345 €"],
        ["1.234", "950"],
        ["1.200", "5"],
        ["10.000", "12.000"],
        ["7"] * 100 + ["1.200"] + ["7"] * 100,
        ["7"] * 21_000 + ["1.200"] + ["7"] * 100,
    ],
    ids=range(7),
)
def test_points_that_may_group_thousands_stop_the_run(tmp_path, cells):
    with pytest.raises(DataError, match="--decimal"):
        column(tmp_path, cells)
    digits = [cell.removesuffix(" €") for cell in cells]
    assert column(tmp_path, cells, decimal=",") == [int(d.replace(".", "")) for d in digits]
    assert column(tmp_path, cells, decimal=".") == list(map(float, digits))


@pytest.mark.parametrize(
    "cells",
    [["0.125", "3"], ["1.125", "3"], ["1.200", "950.000"], ["1.200", "950", "2.5"], ["1e3", "2"]],
)
def test_plain_decimals_need_no_option(tmp_path, cells):
    assert column(tmp_path, cells) == list(map(float, cells))


@given(st.lists(st.integers(0, 999_999), min_size=1, max_size=6), st.integers(0, 999))
def test_grouped_whole_numbers_beside_hundreds_are_never_read_as_decimals(numbers, small):
    numbers = [*numbers, max(small, 100)]
    source = {"value": [f"{each:,}".replace(",", ".") for each in numbers]}
    if max(numbers) < 1000:
        assert rows_of(source, Wanted(numbers=("value",))) == [(each,) for each in numbers]
    else:
        with pytest.raises(DataError, match="--decimal"):
            rows_of(source, Wanted(numbers=("value",)))


def test_the_point_of_a_json_number_is_decimal(tmp_path):
    path = saved(tmp_path, '{"arm": "a", "value": 1.234}\n{"arm": "a", "value": 950}\n')
    assert rows_of(path) == [("a", 1.234), ("a", 950)]


def test_a_workbooks_text_is_not_taken_for_its_number(tmp_path):
    with pytest.raises(DataError, match="--decimal"):
        rows_of(sheet(tmp_path, ["1.200", 950]))
    assert rows_of(sheet(tmp_path, ["1.200", 950]), decimal=",") == [("a", 1200), ("a", 950)]
    assert rows_of(sheet(tmp_path, [1.234, 950])) == [("a", 1.234), ("a", 950)]


def test_a_summarys_sizes_may_be_grouped(tmp_path):
    path = saved(tmp_path, "arm,n,mean,sd\ncontrol,10.000,5.2,3\nnew,12.000,5.3,3\n")
    with pytest.raises(DataError, match="--decimal"):
        finetti.compare(path)
    (effect,) = finetti.compare(path, decimal=",").effects
    assert (effect.n_control, effect.n, effect.observed) == (10_000, 12_000, 5.3)


def users(first, dtype):
    ids = pl.Series(range(first, first + 40)).cast(dtype)
    return pl.DataFrame({"user": ids, "arm": ["control"] * 20 + ["new"] * 20, "x": range(40)})


@pytest.mark.parametrize("form", ["frame", "parquet", "excel", "csv"])
def test_ids_that_were_rounded_are_refused(tmp_path, form):
    def saved_as(frame):
        if form != "frame":
            getattr(frame, f"write_{form}")(tmp_path / "rows.xlsx")
        return frame if form == "frame" else tmp_path / "rows.xlsx"

    with pytest.raises(DataError, match="look the same"):
        means(saved_as(users(1234567890123456789, pl.Float64)), unit="user")
    for whole in users(1234567890123456789, pl.String), users(10**14, pl.Float64):
        assert means(saved_as(whole), unit="user") == (9.5, 29.5, 0)


def test_narrow_floats_round_shorter_ids():
    with pytest.raises(DataError, match="look the same"):
        means(users(10**8, pl.Float32), unit="user")


SPANS = [timedelta(seconds=3), None, timedelta(days=1)]


@pytest.mark.parametrize(
    "values",
    [
        SPANS,
        *(pd.Series(SPANS).astype(f"timedelta64[{unit}]") for unit in ("s", "ms", "us", "ns")),
        *(pl.Series(SPANS, dtype=pl.Duration(unit)) for unit in ("ms", "us", "ns")),
        pd.Series(SPANS, dtype=object),
        pd.Series(SPANS, dtype="duration[s][pyarrow]"),
        pa.array(SPANS, pa.duration("s")),
        np.array(SPANS, "timedelta64[s]"),
    ],
)
def test_durations_of_every_type_are_seconds_with_a_note(values):
    with open_table({"value": values}, Wanted(numbers=("value",)), ReadSpec()) as table:
        assert table.frame.collect().rows() == [(3,), (None,), (86_400,)]
        assert [note.code for note in table.notes] == ["durations_as_seconds"]


def test_a_workbooks_durations_are_seconds_too(tmp_path):
    spans = [timedelta(seconds=3), timedelta(hours=30), timedelta(days=100)]
    assert rows_of(sheet(tmp_path, spans)) == [("a", span.total_seconds()) for span in spans]


EVENING = datetime(2025, 3, 2, 18, tzinfo=timezone(timedelta(hours=-8)))


@pytest.mark.parametrize(
    "values",
    [
        ["2025-03-02 18:00-08:00"],
        pd.Series([EVENING]),
        pd.Series([EVENING]).dt.tz_convert("America/Los_Angeles"),
        pl.Series([EVENING]).dt.convert_time_zone("America/Los_Angeles"),
    ],
)
def test_a_time_keeps_the_date_of_its_own_zone(values):
    with open_table({"at": values}, Wanted(times=("at",), days=("at",)), ReadSpec()) as table:
        (row,) = table.frame.collect().rows(named=True)
    assert row["at"] == datetime(2025, 3, 3, 2)
    assert row[day_column("at")].date() == date(2025, 3, 2)
