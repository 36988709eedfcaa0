"""Archives, the output of other engines, and tables that keep a log."""

import bz2
import gzip
import io
import sys
import zipfile

import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from deltalake import DeltaTable, write_deltalake

import finetti
from finetti.data.table import Wanted
from finetti.errors import DataError, MissingExtraError
from tests.data.reading import rows_of, saved

TEXT = b"arm,value\na,1\nb,2\n"
ROWS = [("a", 1), ("b", 2)]
BY_VARIANT = Wanted(labels=("variant",), numbers=("value",))


def zipped(members):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


PACKED = {
    "zip": zipped({"rows.csv": TEXT}),
    "zip from a Mac": zipped({"in/": "", "in/rows.csv": TEXT, "__MACOSX/in/._rows.csv": b"\0\5"}),
    "zip of gzip": zipped({"rows.csv.gz": gzip.compress(TEXT)}),
    "zip of arms": zipped({"b.csv": "value\n2\n", "a.csv": "value\n1\n"}),
    "zstd": pa.compress(TEXT, "zstd", asbytes=True),
    "zstd in two frames": b"".join(pa.compress(t, "zstd", True) for t in (TEXT[:14], TEXT[14:])),
    "quick bzip2": bz2.compress(TEXT, 1),
}


@pytest.mark.parametrize("form", PACKED)
def test_a_packed_file_is_read_whole_or_refused(tmp_path, form):
    assert rows_of(saved(tmp_path, PACKED[form])) == ROWS
    with pytest.raises(DataError, match=r"cut\.dat"):
        rows_of(saved(tmp_path, PACKED[form][:-3], "cut.dat"))


def test_a_fault_in_a_zip_names_the_file_inside(tmp_path):
    with pytest.raises(DataError, match=r"line 3 of .*rows\.csv/monday\.csv"):
        rows_of(saved(tmp_path, zipped({"monday.csv": "arm,value\na,1\nb,oops\n"})))
    with pytest.raises(DataError, match="several times"):
        rows_of(saved(tmp_path, zipped({"a.zip": zipped({"b.zip": PACKED["zip"]})})))


@pytest.mark.parametrize(
    "text",
    [
        "user  arm   value\n1     a         1\n22    b         2\n",
        "A title\n\n user id    arm  value\n--------  ---  -----\nAna Li    a    1\nBo    b    2\n",
        '"town" "arm" "value"\n"New York" "a" 1\n"Rome" "b" 2\n',
        "user    arm value\nlongest a   1\nx       b   2\n",
    ],
)
def test_columns_lined_up_with_spaces(tmp_path, text):
    assert rows_of(saved(tmp_path, text)) == ROWS


def test_a_gap_in_lined_up_columns_is_named_and_shifts_no_cell(tmp_path):
    with pytest.raises(DataError, match=r"Line 3 .* has 2 cells"):
        rows_of(saved(tmp_path, "arm  value  other\na    1      5\nb           7\n"))


def test_a_title_that_holds_the_names_is_no_header(tmp_path):
    assert rows_of(saved(tmp_path, b"value by arm\n" + TEXT)) == ROWS
    with pytest.raises(DataError, match="Did you mean 'values'"):
        rows_of(saved(tmp_path, b"value by arm\n" + TEXT.replace(b"value", b"values")))


def test_sparks_markers_and_empty_pieces_are_passed_over(tmp_path):
    saved(tmp_path, TEXT, "part-00001-c000.csv")
    for name in ("_SUCCESS", "_committed_17", "part-00000-c000.csv"):
        saved(tmp_path, "", name)
    saved(tmp_path, TEXT, "_temporary/0/part-00001-c000.csv")
    saved(tmp_path, gzip.compress(b""), "part-00002-c000.csv.gz")
    assert rows_of(tmp_path) == rows_of(f"{tmp_path}/*") == rows_of(f"{tmp_path}/**") == ROWS
    saved(tmp_path, "", "monday.csv")
    with pytest.raises(DataError, match=r"no rows in .*monday"):
        rows_of(tmp_path)


@pytest.mark.parametrize("form", ["value\n{}\n", "x,value\n0,{}\n", '{{"value": {}}}\n'])
def test_folders_give_pieces_of_text_a_column_and_a_piece_is_no_arm(tmp_path, form):
    for arm, value in ROWS:
        saved(tmp_path, form.format(value), f"variant={arm}/part-0000{value}")
    assert rows_of(tmp_path, BY_VARIANT) == ROWS
    with pytest.raises(DataError, match=r"'variant'.* --arm"):
        rows_of(tmp_path)


def test_pieces_take_their_arm_from_their_folder(tmp_path):
    for name, value in ("a/part-0.csv", 1), ("a/part-1.csv", 3), ("b/part-0.csv", 2):
        saved(tmp_path, f"value\n{value}\n", name)
    assert rows_of(tmp_path) == [("a", 1), ("a", 3), ("b", 2)]
    with pytest.raises(DataError, match="--arm"):
        rows_of(tmp_path / "a")


@pytest.fixture
def delta(tmp_path):
    rows = pa.table({"arm": ["a", "a", "b"], "value": [1, 99, 2]})
    write_deltalake(tmp_path / "orders", rows, partition_by="arm")
    DeltaTable(tmp_path / "orders").delete("value = 99")
    return tmp_path / "orders"


def test_a_delta_table_is_read_without_its_deleted_rows(delta):
    assert sorted(rows_of(delta)) == ROWS
    for source in (delta.parent, delta / "arm=a", f"{delta}/*/*.parquet", f"{delta}/*"):
        with pytest.raises(DataError, match=r"Delta Lake .* own folder"):
            rows_of(source)


def test_a_delta_table_names_its_extra(delta, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake.exceptions", None)
    with pytest.raises(MissingExtraError, match=r"finetti\[delta\]"):
        rows_of(delta)


@pytest.mark.parametrize(
    ("kind", "log"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_tables_with_a_log_are_refused_by_name(tmp_path, kind, log):
    saved(tmp_path, "{}", f"t/{log}")
    saved(tmp_path, TEXT, "t/data/0.csv")
    archive = saved(tmp_path, zipped({f"t/{log}": "{}", "t/data/0.csv": TEXT}), "t.zip")
    for source in (tmp_path / "t", tmp_path / "t/data", f"{tmp_path}/t/*/*.csv", archive):
        with pytest.raises(DataError, match=kind):
            rows_of(source)


@pytest.mark.parametrize("hide", ["hide", "very_hidden"])
def test_a_hidden_sheet_is_no_arm(tmp_path, hide):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        for name, value in (*ROWS, ("cache", 9)):
            (sheet := book.add_worksheet(name)).write_column(0, 0, ["value", value])
        getattr(sheet, hide)()
        book.add_worksheet("about").write(0, 0, "Read me")
    assert rows_of(path) == ROWS
    sketch = finetti.sketch(path, metrics="value")
    assert "hidden sheet 'cache'" in sketch.notes[0].message
    assert tmp_path.name not in sketch.to_html()
    assert rows_of(path, Wanted(numbers=("value",)), sheet="cache") == [(9,)]


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!"])
def test_a_newer_error_cell_is_missing_like_any_other(tmp_path, error):
    with xlsxwriter.Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["value", 1, None, 2])
        sheet.write_column(0, 1, ["arm", "a", "a", "b"])
        sheet.write_formula(2, 0, "=A9:A10", None, "#REF!")
    with zipfile.ZipFile(path) as book:
        members = {n: book.read(n).replace(b"#REF!", error.encode()) for n in book.namelist()}
    assert rows_of(saved(tmp_path, zipped(members))) == [("a", 1), ("a", None), ("b", 2)]


def test_a_note_on_copies_names_no_folder_above_them(tmp_path):
    frame = pl.DataFrame({"arm": [0, 1] * 500, "value": range(1000)})
    for name in ("monday.csv", "again.csv"):
        frame.write_csv(tmp_path / name)
    page = finetti.sketch(tmp_path / "*.csv").to_html()
    assert "seem to be copies" in page and tmp_path.name not in page
