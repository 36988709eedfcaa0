"""Tables as spreadsheets, pandas and testing tools export them."""

import gzip

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

import finetti
from finetti.errors import DataError
from tests.data.reading import saved

VALUES = {"control": [0.0, 4.5, 7.0, 0.5], "new": [9.0, 0.0, 3.0]}
PLAN = {"arm": "arm", "unit": "user", "metrics": "revenue"}


def means(result):
    effect = result.effects[0]
    return pytest.approx((effect.observed_control, effect.observed))


def closed(values, repeats=1):
    rows = [[f"u{at}", value] for at, value in enumerate(values * repeats)]
    return [["user", "revenue"], *rows, ["Total", sum(values) * repeats], ["Average", 1.0]]


def as_csv(rows):
    return "".join(",".join(map(str, row)) + "\r\n" for row in rows)


@pytest.mark.parametrize("options", [{}, {"unit": "user"}, {"cap": 100}])
@pytest.mark.parametrize(("repeats", "ending"), [(1, ""), (1, ",\r\n"), (9000, "")])
def test_closing_lines_of_each_arms_file_are_no_units(tmp_path, options, repeats, ending):
    files = []
    for arm, values in VALUES.items():
        text = as_csv(closed(values, repeats)).replace("\nu", f"\n{arm}") + ending
        files.append(saved(tmp_path, text, f"{arm}.csv"))
    result = finetti.compare(files, metrics="revenue", **options)
    assert means(result) == (3.0, 4.0)
    assert (result.rows.read, result.rows.left_out) == (7 * repeats + 4, {"total line": 4})


def workbook(path, sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(at, 0, row)
    return path


def test_closing_lines_of_each_arms_sheet_are_no_units(tmp_path):
    path = workbook(tmp_path / "arms.xlsx", {arm: closed(each) for arm, each in VALUES.items()})
    assert means(finetti.compare(path, metrics="revenue")) == (3.0, 4.0)


def test_a_plan_called_total_is_a_row_like_any_other(tmp_path):
    path = saved(tmp_path, "plan,arm,x\nTotal,control,1\nBasic,control,3\nBasic,b,2\nTotal,b,6\n")
    assert means(finetti.compare(path, metrics="x")) == (2.0, 4.0)


def test_a_total_line_is_no_arm_of_a_frequency_table(tmp_path):
    text = "arm,bought,users\ncontrol,0,900\ncontrol,1,100\nb,0,870\nb,1,130\nTotal,,2000\n"
    result = finetti.compare(saved(tmp_path, text), metrics="bought", count="users")
    assert [effect.arm for effect in result.effects] == ["b"]
    assert result.sample_ratio.passed


def test_totals_of_arms_and_of_segments_are_left_out_of_a_summary():
    rows = [
        (arm, country, n * k, wins * k)
        for arm, n, wins in [("control", 50, 5), ("b", 50, 8), ("Total", 100, 13)]
        for country, k in [("DE", 1), ("US", 3), ("Total", 4)]
    ]
    table = pl.DataFrame(rows, schema=["arm", "country", "n", "successes"], orient="row")
    result = finetti.compare(table, by="country")
    assert [(e.arm, e.n) for e in result.effects if e.segment is None] == [("b", 200)]
    assert result.rows.left_out == {"total line": 5}


def test_a_summary_may_use_the_names_that_other_tools_give():
    arms = {"variant": ["control", "b"]}
    for names, others, figures in [
        (("n", "successes"), ("Visitors", "Conversions"), ([900, 1000], [100, 130])),
        (("n", "mean", "sd"), ("count", "mean", "std"), ([90, 80], [1.0, 1.5], [2.0, 3.0])),
    ]:
        ours, theirs = (arms | dict(zip(each, figures, strict=True)) for each in (names, others))
        assert finetti.compare(theirs).to_dict() == finetti.compare(ours).to_dict()


def test_totals_given_as_a_frequency_table_are_refused_and_not_shipped():
    table = {"arm": ["control", "b"], "visitors": [1000, 1000], "conversions": [100, 101]}
    with pytest.raises(DataError, match="summary table"):
        finetti.compare(table, metrics="conversions", count="visitors")
    ratio = finetti.compare(table, metrics="conversions/visitors")
    assert "one_row_each" in [note.code for note in ratio.notes]


def exposures(time):
    return {"user": ["1", "2", "3", "4"], "arm": ["control"] * 2 + ["b"] * 2, "time": [time] * 4}


def test_ids_that_pandas_wrote_as_floats_still_join(tmp_path):
    orders = saved(tmp_path, "user,revenue\n1.0,6\n,1\n3.0,8\n")
    assert means(finetti.compare(exposures(0), events=orders, **PLAN)) == (3.0, 4.0)


@pytest.mark.parametrize("column", ["orderDate", "createdAt", "TimeStamp", "DateTime"])
def test_times_are_found_under_camel_case_names_and_read_with_slashes(column):
    times = ["2025/03/01 10:00", "2025/03/02 10:00:05", "2025/03/03 09:00"]
    orders = {"user": ["1", "1", "3"], "revenue": [50, 6, 8], column: times}
    assert means(finetti.compare(exposures("2025-03-02"), events=orders, **PLAN)) == (3.0, 4.0)


@pytest.mark.parametrize("exposed", [1_740_000_000, 20_250_301, 45_717])
def test_times_in_different_units_are_refused(exposed):
    orders = {"user": ["1"], "revenue": [5], "time": [1_730_000_000_000]}
    with pytest.raises(DataError, match="different units"):
        finetti.compare(exposures(exposed), events=orders, **PLAN)


def test_events_may_be_another_sheet(tmp_path):
    people = [["user", "arm"], [1, "control"], [2, "control"], [3, "b"], [4, "b"]]
    orders = [["user", "revenue"], [1, 6], [3, 8]]
    path = workbook(tmp_path / "test.xlsx", {"People": people, "Orders": orders})
    assert means(finetti.compare(path, events="Orders", **PLAN)) == (3.0, 4.0)


def test_a_clustered_rate_is_shown_as_a_percentage_even_from_saved_shards(tmp_path):
    rows = np.arange(800)
    table = pl.DataFrame({"shop": rows // 20, "arm": rows // 20 % 2, "paid": rows**2 % 11 < 4})
    options = {"metrics": "paid", "cluster": "shop"}
    for half in (0, 1):
        finetti.sketch(table.slice(400 * half, 400), output=tmp_path / f"{half}.sketch", **options)
    for result in (finetti.compare(table, **options), finetti.compare(tmp_path)):
        assert " pts" in str(result)
        assert "few_events" not in [note.code for note in result.effects[0].notes]
    doubled = table.with_columns(paid=2 * pl.col("paid").cast(int))
    assert " pts" not in str(finetti.compare(doubled, **options))


def test_a_renamed_copy_of_the_rows_is_not_merged_with_them(tmp_path):
    text = finetti.datasets.shop(500).write_csv()
    files = [saved(tmp_path, text, name) for name in ("orders.csv", "orders (1).csv")]
    with pytest.raises(DataError, match="counted twice"):
        finetti.sketch([finetti.sketch(file, arm="variant", metrics="latency") for file in files])


def test_a_packed_sketch_is_not_read_as_rows(tmp_path):
    finetti.sketch(VALUES, output=tmp_path / "a.sketch")
    packed = saved(tmp_path, gzip.compress((tmp_path / "a.sketch").read_bytes()), "a.sketch.gz")
    with pytest.raises(DataError, match="holds a sketch"):
        finetti.compare(packed)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (['" $1.00 "', '" $-   "', '" $(3.00)"', '" $1,004.00 "'], (0.5, 500.5)),
        (['"1,50 €"', '" -   € "', "3 €", "5 €"], (0.75, 4.0)),
        ("tftt", (0.5, 1.0)),
        ("NNYN", (0.0, 0.5)),
    ],
)
def test_accounting_zeros_and_one_letter_truths_are_numbers(tmp_path, cells, expected):
    rows = [["arm", "x"], *zip(["control", "control", "b", "b"], cells, strict=True)]
    assert means(finetti.compare(saved(tmp_path, as_csv(rows)), metrics="x")) == expected


def test_a_total_with_an_empty_cell_and_sparks_null_are_no_arms(tmp_path):
    text = "arm,x,y\ncontrol,1,0\ncontrol,3,1\nb,2,1\nb,6,0\nnull,1,1\nnull,2,0\nTotal,15,\n"
    result = finetti.compare(saved(tmp_path, text), metrics=["x", "y"])
    assert result.rows.left_out == {"no arm": 2, "total line": 1}


@pytest.mark.parametrize("option", ["unit", "cluster"])
def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path, option):
    text = "arm,x,id\ncontrol,1,5\ncontrol,2,1.23457E+11\ncontrol,2,1.23457E+11\nb,3,6\nb,4,7\n"
    with pytest.raises(DataError, match=r"1\.23457E\+11.* in line 3"):
        finetti.compare(saved(tmp_path, text), metrics="x", **{option: "id"})


def test_categorical_ids_that_are_empty_are_not_one_unit():
    ids = pd.Categorical(["a", "b", "", "", "c", "d"])
    table = pd.DataFrame({"user": ids, "arm": ["control"] * 4 + ["b"] * 2, "revenue": range(6)})
    assert finetti.compare(table, **PLAN).rows.left_out == {"no unit id": 2}


def test_pandas_bins_and_periods_are_segments_under_their_own_text():
    table = pd.DataFrame({"arm": ["control", "b"] * 4, "x": range(8)})
    table["bin"] = pd.cut(table["x"], [-1, 3, 7])
    table["month"] = pd.period_range("2025-01", periods=2, freq="M").repeat(4)
    for by, labels in [("bin", {"(-1, 3]", "(3, 7]"}), ("month", {"2025-01", "2025-02"})]:
        effects = finetti.compare(table, metrics="x", by=by).effects
        assert {effect.segment for effect in effects} == {None, *labels}
