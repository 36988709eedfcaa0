"""The shape of delimited rows, against Python's own CSV parser."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from finetti.data.files import records
from finetti.data.files.shape import grid_rows
from finetti.data.table import Wanted
from finetti.errors import DataError
from tests.data.reading import rows_of, saved


def written(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


cells = st.text('ab ,"\né', max_size=3) | st.sampled_from(["x" * 70, " " * 70, "," * 130])


@st.composite
def grids(draw, ragged):
    width = draw(st.integers(2, 18))
    rows = draw(st.lists(st.lists(cells, min_size=width, max_size=width), min_size=1, max_size=6))
    if ragged and len(rows) > 1:
        # Moving cells between rows keeps the total, which a mere count would accept.
        moved = draw(st.integers(0, width - 1))
        rows[0], rows[-1] = rows[0] + rows[-1][:moved], rows[-1][moved:]
    return width, rows


@settings(max_examples=150)
@given(grids(ragged=True))
def test_a_block_is_a_grid_only_if_every_row_is_full_and_as_wide_as_the_header(grid):
    width, rows = grid
    found = grid_rows(written(rows).encode(), ",", width)
    if any(len(row) != width or not "".join(row).strip() for row in rows):
        assert found is None
    elif all(row[0].startswith(("a", "b", "x")) for row in rows):
        assert found == len(rows)


@pytest.mark.parametrize("width", [2, 3, 4, 5, 8, 9, 16, 17, 100])
def test_no_trade_of_cells_between_two_rows_passes(width):
    for moved in range(width):
        rows = [["a"] * width] * 9 + [["a"] * (width + moved), ["a"] * (width - moved)]
        assert grid_rows(written(rows).encode(), ",", width) == (None if moved else 11)


@given(grid=grids(ragged=False), block=st.integers(1, 90), span=st.integers(1, 200))
def test_rows_are_the_same_wherever_the_blocks_end(tmp_path_factory, grid, block, span):
    width, rows = grid
    path = saved(tmp_path_factory.mktemp("rows"), written([map("c{}".format, range(width)), *rows]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_BLOCK_BYTES", block)
        patch.setattr(records, "_STRETCH_BYTES", block)
        patch.setattr(records, "_SPAN_BYTES", span)
        found = rows_of(path, Wanted(labels=("c0", f"c{width - 1}")))
    expected = [(row[0].strip(), row[-1].strip()) for row in rows if "".join(row).strip()]
    assert [tuple((cell or "").strip() for cell in row) for row in found] == expected


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1,x\na,2,5,x\nb,3,x\n", "Line 3 .* has 4 cells, but the header has 3"),
        ("a,1,x\na,2\nb,3,x\n", "Line 3 .* has 2 cells"),
        ("a,1,x,\na,2\n", "Line 2 .* has 4 cells"),
        ("a,1,x\n\n\nb,3", "Line 5 .* cut off"),
        ('a,1,"two\nlines"\nb\n', "Line 4 .* has 1 cell,"),
        ('a,1,x\nb,2,"never closed\nb,3,x\n', "line 3 .* quote left open"),
    ],
)
def test_a_bad_row_is_named_even_in_columns_that_are_not_read(tmp_path, rows, message):
    with pytest.raises(DataError, match=message):
        rows_of(saved(tmp_path, "arm,value,note\n" + rows))


def test_inch_marks_do_not_swallow_the_rows_between_them(tmp_path):
    path = saved(tmp_path, 'arm,value,item\na,1,5" nail\na,2,saw\nb,3,6" nail\nb,4,axe\n')
    assert rows_of(path) == [("a", 1), ("a", 2), ("b", 3), ("b", 4)]


@pytest.mark.parametrize("block", [8, 1 << 19])
@pytest.mark.parametrize(("blank", "line"), [("", 7), ("\n,,\n", 9)])
def test_a_line_number_counts_titles_blanks_and_cells_of_two_lines(
    tmp_path, monkeypatch, block, blank, line
):
    monkeypatch.setattr(records, "_STRETCH_BYTES", block)
    text = f'Title\n\narm,value,note\na,1,"two\nlines"\n{blank}b,2,x\nb,oops,x\n'
    with pytest.raises(DataError, match=f"'oops' in line {line} of"):
        rows_of(saved(tmp_path, text))


def test_in_a_single_column_a_blank_line_is_a_missing_value_and_a_comma_is_decimal(tmp_path):
    path = saved(tmp_path, 'value\n1,5\n\n2\n""\n\n\n')
    assert rows_of(path, Wanted(numbers=("value",))) == [(1.5,), (None,), (2,), (None,)]


def test_a_stray_carriage_return_costs_no_row(tmp_path):
    assert rows_of(saved(tmp_path, "arm,value,note\na,32\r,x\nb,\r2,y\n")) == [("a", 32), ("b", 2)]
