"""Each format, and each way to spread an experiment over files and sheets."""

import bz2
import gzip
import io
import lzma
import tempfile
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

import finetti
from finetti.data.table import Wanted
from finetti.errors import DataError, OptionError
from finetti.spec.reading import ReadSpec
from tests.data.reading import ARM_AND_VALUE, read, rows_of, saved

FRAME = pl.DataFrame({"user": ["007", "7"], "value": [1.2345678901234e-12, 2.0], "arm": ["a", "b"]})
ROWS = FRAME.select("arm", "value").rows()
WRITERS = ["csv", "parquet", "ipc", "ipc_stream", "ndjson", "excel"]


def encoded(writer, frame=FRAME):
    buffer = io.BytesIO()
    getattr(frame, f"write_{writer}")(buffer)
    return buffer.getvalue()


def workbook(folder, **sheets):
    with xlsxwriter.Workbook(folder / "book.xlsx") as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return folder / "book.xlsx"


def notes_of(source, wanted=ARM_AND_VALUE):
    return [note.code for note in read(source, wanted, ReadSpec(), lambda table: table.notes)]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_format_is_known_by_its_content_and_a_name_is_no_glob(tmp_path, writer):
    path = saved(tmp_path, encoded(writer), "export [1].dat")
    assert rows_of(path) == ROWS
    assert rows_of(path, Wanted(ids=("user",))) == [("007",), ("7",)]
    assert read(path, ARM_AND_VALUE, ReadSpec(), lambda table: table.size) == 2


@pytest.mark.parametrize("writer", WRITERS)
def test_standard_input(monkeypatch, writer):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(encoded(writer))))
    assert rows_of("-") == ROWS


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
@pytest.mark.parametrize("writer", ["csv", "ndjson"])
def test_compressed_files(tmp_path, packer, writer):
    assert rows_of(saved(tmp_path, packer.compress(encoded(writer)))) == ROWS


@pytest.mark.parametrize("writer", ["parquet", "ipc", "ipc_stream", "ndjson", "excel"])
def test_a_cut_off_file_is_refused_by_name(tmp_path, writer):
    with pytest.raises(DataError, match=r"cut\.dat"):
        rows_of(saved(tmp_path, encoded(writer)[:-20], "cut.dat"))


def test_no_temporary_copy_is_left_behind(tmp_path, monkeypatch):
    path = saved(tmp_path, gzip.compress(b"arm,value\n\na,1\nb,oops\n"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(DataError, match="line 4"):
        rows_of(path)
    assert list(tmp_path.iterdir()) == [path]


def test_files_combine_by_column_name_whatever_their_format_and_types(tmp_path):
    first = saved(tmp_path, "Value;extra;ARM\n1,5;x;0\n")
    second = saved(tmp_path, encoded("parquet", pl.DataFrame({"arm": [1.0], "value": [2]})), "p")
    third = pl.DataFrame({"value": [True], "arm": [1]})
    assert rows_of([first, second, third]) == [("0", 1.5), ("1", 2), ("1", 1)]


def test_folders_and_globs_skip_markers_and_read_partitions(tmp_path):
    for arm, value in ROWS:
        saved(
            tmp_path, encoded("parquet", pl.DataFrame({"value": [value]})), f"arm={arm}/0.parquet"
        )
    saved(tmp_path, "", "_SUCCESS")
    saved(tmp_path, "checksum", "arm=a/.0.parquet.crc")
    assert rows_of(tmp_path) == rows_of(f"{tmp_path}/**/*.parquet") == ROWS


def test_one_file_or_folder_for_each_arm(tmp_path):
    old = saved(tmp_path, "value\n1\n", "A/old.csv")
    new = saved(tmp_path, gzip.compress(b"value\n2\n"), "B/new.csv.gz")
    assert rows_of([old, new]) == rows_of(tmp_path) == [("old", 1), ("new", 2)]
    assert notes_of([old, new]) == ["arms_from_names"]
    assert rows_of([old.parent, new.parent]) == [("A", 1), ("B", 2)]
    assert rows_of({"x": old, "y": str(new)}) == [("x", 1), ("y", 2)]


def test_a_misspelt_arm_column_is_not_replaced_by_file_names(tmp_path):
    paths = [saved(tmp_path, "variant,value\na,1\nb,2\n", day) for day in ("mon.csv", "tue.csv")]
    with pytest.raises(DataError, match="Did you mean 'variant'"):
        rows_of(paths, Wanted(labels=("varient",), numbers=("value",)))


def test_a_file_that_lacks_the_others_arm_column_is_refused(tmp_path):
    paths = [saved(tmp_path, "arm,value\na,1\n"), saved(tmp_path, "value\n2\n", "bare.csv")]
    with pytest.raises(DataError, match=r"no column 'arm' in .*bare\.csv"):
        rows_of(paths)


def test_inputs_that_cannot_be_meant(tmp_path):
    path = saved(tmp_path, encoded("csv"))
    (tmp_path / "empty").mkdir()
    for source, message in [
        ([path, f"{tmp_path}/*.csv"], "given twice"),
        (tmp_path / "absent.csv", "matches no file"),
        (tmp_path / "empty", "holds no files"),
        ([], "No data"),
        (None, "type NoneType"),
        ([path, "postgresql://ana:secret@db/shop"], "^postgresql://db/shop is a database"),
        (saved(tmp_path, '[\n {"arm": 1}]', "a.json"), "JSON Lines"),
    ]:
        with pytest.raises(DataError, match=message):
            rows_of(source)
    with pytest.raises(OptionError, match="--encoding klingon"):
        rows_of(path, encoding="klingon")


def test_json_lines_take_no_type_or_key_from_a_sample(tmp_path):
    lines = '{"arm": 0, "x": 1}\n' * 300 + '\n{"arm": "b", "x": 0.5, "value": NaN}\n'
    path = saved(tmp_path, lines + '{"arm": true, "x": "2", "value": 3}')
    found = rows_of(path, Wanted(labels=("arm",), numbers=("x", "value")))
    assert found[-3:] == [("0", 1, None), ("b", 0.5, None), ("true", 2, 3)]
    with pytest.raises(DataError, match="'x' in line 303"):
        rows_of(saved(tmp_path, lines + '{"arm": "b", "value": "x"}'))


def test_a_workbook_with_titles_blank_rows_and_cells_of_mixed_types(tmp_path):
    rows = [[], ["Title"], [], ["Arm", "Value"], [0, 1.234], [], [" "], [1, "$1,234.50"], [1, None]]
    path = workbook(tmp_path, notes=[["Read me"]], data=rows)
    assert rows_of(path) == [("0", 1.234), ("1", 1234.5), ("1", None)]
    with pytest.raises(DataError, match="'oops' in row 10 of sheet 'data'"):
        rows_of(workbook(tmp_path, data=[*rows, [1, "oops"]]))


def test_a_workbooks_own_number_is_never_read_as_thousands(tmp_path):
    path = workbook(tmp_path, data=[["arm", "value"], ["a", 1.234], ["b", "2,5"]])
    with pytest.raises(DataError, match="mixes two ways"):
        rows_of(path)


def test_sheets_for_each_arm_and_sheets_to_choose_from(tmp_path):
    path = workbook(tmp_path, old=[["value"], [True]], new=[["value"], [0]], odd=[["valu"], [3]])
    assert rows_of(path) == [("old", 1), ("new", 0)]
    assert notes_of(path) == ["sheet_left_out", "arms_from_names"]
    path = workbook(tmp_path, raw=[["arm", "value"], ["a", 1]], Clean=[["arm", "value"], ["a", 2]])
    assert rows_of(path, sheet="clean") == [("a", 2)]
    for options in ({}, {"sheet": "other"}):
        with pytest.raises(DataError, match="'raw', 'Clean'") as error:
            rows_of(path, **options)
        assert "--sheet" in str(error.value)


def test_an_id_that_stands_for_null_names_no_unit(tmp_path):
    path = saved(tmp_path, "user,x\n 7,1\nNULL,1\nNA,1\n,1\n")
    assert rows_of(path, Wanted(ids=("user",))) == [("7",), (None,), (None,), (None,)]


def test_times_are_iso_or_numbers_and_never_guessed(tmp_path):
    def times(*cells):
        path = saved(tmp_path, "x,at\n" + "".join(f"1,{cell}\n" for cell in cells))
        return [time for (time,) in rows_of(path, Wanted(times=("at",)))]

    noon = datetime(2025, 3, 4, 12)
    forms = "2025-03-04 12:00", "2025-03-04T14:00:00+02:00", "2025-03-04 12:00:00.000 UTC"
    assert times(*forms, "2025-03-04", "") == [noon, noon, noon, datetime(2025, 3, 4), None]
    assert times("1741089600", "2.5") == [1741089600, 2.5]
    with pytest.raises(DataError, match="'03/04/2025' in line 3"):
        times("2025-03-04", "03/04/2025")


def test_a_second_download_of_a_file_is_pointed_out(tmp_path):
    text = "arm,x\n" + "".join(f"{row % 2},{row}\n" for row in range(1000, 1500))
    (tmp_path / "monday.csv").write_text(text)
    (tmp_path / "tuesday.csv").write_text(text.replace("1499", "1500"))
    assert finetti.compare(tmp_path, metrics="x").notes == ()
    (tmp_path / "monday (1).csv").write_text(text)
    (note,) = finetti.compare(tmp_path, metrics="x").notes
    assert note.code == "copied_file" and "monday (1).csv and " in note.message
