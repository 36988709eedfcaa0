"""Frames, arrays and mappings in memory."""

from datetime import datetime
from decimal import Decimal

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from finetti.data import frames
from finetti.data.labels import fold_spellings, label_text, match_label
from finetti.data.table import Wanted
from finetti.errors import DataError
from tests.data.reading import rows_of, table_of

COLUMNS = {"Arm": ["a", "b", None], "other": [[1], [2], [3]], "value": [1.5, 0.0, 2.0]}
ROWS = [("a", 1.5), ("b", 0), (None, 2)]


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pl.DataFrame,
        pl.LazyFrame,
        pd.DataFrame,
        pa.table,
        pa.record_batch,
        lambda columns: nw.from_native(pd.DataFrame(columns)),
        lambda columns: pd.DataFrame(columns).set_index("Arm"),
        lambda columns: pd.DataFrame(columns).astype(object),
        lambda columns: pd.DataFrame(columns).astype({"Arm": "category", "value": "Float64"}),
        lambda columns: pd.DataFrame(columns).astype({"Arm": "string[python]"}),
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_every_kind_of_table(make):
    assert rows_of(make(COLUMNS)) == ROWS


@pytest.mark.parametrize(
    "values",
    [
        [1, 0],
        (1.0, 0),
        range(1, -1, -1),
        [True, False],
        [np.float32(1), np.int8(0)],
        [Decimal(1), Decimal(0)],
        *(np.array([1, 0], kind) for kind in ("?", "u1", "i4", "u8", "f2", "f4", ">f8", "g", "U1")),
        np.array([1.0, 9, 0])[::2],
        *(pd.Series([1, 0], dtype=t) for t in ("Int8", "boolean", "category", "Sparse[float]")),
        pl.Series([1, 0]).cast(pl.Decimal(10, 2)),
        pl.Series(["1", "0"], dtype=pl.Categorical),
        pa.chunked_array([[1], [0]]),
    ],
    ids=lambda values: type(values).__name__,
)
def test_every_kind_of_array_gives_the_same_numbers(values):
    found = table_of({"a": values})
    assert found.rows() == [("a", 1), ("a", 0)]
    assert found["value"].dtype in (pl.Float64, pl.Int64, pl.UInt64)


@pytest.mark.parametrize(
    "values", [[1, None], [1, pd.NA], np.ma.array([1, 5], mask=[0, 1]), pd.array([1, None])]
)
def test_a_missing_value_stays_missing(values):
    assert rows_of({"a": values}) == [("a", 1), ("a", None)]


@pytest.mark.parametrize("make", [dict, pl.DataFrame, pd.DataFrame, pa.table])
def test_floats_are_not_copied(make):
    frame = make({"arm": np.zeros(100, int), "value": np.arange(100.0)})
    assert np.shares_memory(table_of(frame)["value"].to_numpy(), np.asarray(frame["value"]))


def test_long_text_columns_keep_their_order(monkeypatch):
    monkeypatch.setattr(frames, "_SLICE_ROWS", 2)
    assert rows_of(pd.DataFrame(COLUMNS)) == ROWS


def test_a_mapping_of_arms_takes_the_names_that_were_asked_for():
    wanted = Wanted(labels=("variant",), numbers=("spend",))
    arms = {0: [1.5], 1.0: pl.DataFrame({"Spend": [2]}), "c": {"spend": [3]}}
    assert rows_of(arms, wanted) == [("0", 1.5), ("1", 2), ("c", 3)]


@pytest.mark.parametrize("values", [[1.5], np.array([1.5]), pd.Series([1.5]), pl.Series([1.5])])
def test_a_bare_array_is_one_arm(values):
    assert rows_of(values, Wanted(("arm",), numbers=("x",), optional=frozenset({"arm"}))) == [
        (1.5,)
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"arm": [1, 2], "value": [1]}, "differ in length"),
        ({"a": [[1, 2], [3, 4]]}, "1-D"),
        ({"a": 5}, "1-D"),
        ({"a": np.array([1j])}, "should hold numbers"),
        ({"arms": [1], "value": [1]}, "Did you mean 'arms'"),
        (pl.DataFrame({"arm": [1], "value": [datetime(2025, 1, 1)]}), "type Datetime"),
        (pl.DataFrame({"arm": [[1]], "value": [1]}), "type List"),
        (pd.DataFrame([[1, 2, 3]], columns=["arm", "value", "value"]), "could mean"),
        (pl.LazyFrame({"arm": [1], "value": ["x"]}).cast(pl.Int8), "Cannot read the table"),
    ],
)
def test_what_cannot_be_read_says_why(source, message):
    with pytest.raises(DataError, match=message):
        rows_of(source)


def test_times_in_any_zone_and_unit_become_utc():
    paris = pd.Series(pd.to_datetime(["2025-01-01 13:00"])).dt.tz_localize("Europe/Paris")
    for times in (paris, pl.Series(paris), np.array(["2025-01-01T12"], "datetime64[h]")):
        assert rows_of({"at": times}, Wanted(times=("at",))) == [(datetime(2025, 1, 1, 12),)]


def test_labels_match_across_types_and_spellings():
    for raw in (0, "0", 0.0, "0.0", Decimal("0.00"), np.float64(0)):
        assert match_label(0, [label_text(raw), "1"]) == label_text(raw)
    assert match_label(False, ["FALSE", "TRUE"]) == "FALSE"
    assert match_label("e\u0301te\u0301", ["Été"]) == "Été"
    assert match_label("a", ["A", "a"]) == "a"
    assert match_label("aa", ["Aa", "aA"]) is None


def test_versions_and_padded_codes_stay_apart():
    labels = dict.fromkeys(["1.1", "1.10", "07", "7"], 1)
    assert fold_spellings(labels) == ({label: label for label in labels}, [])


def test_a_name_that_polars_would_expand_is_refused():
    with pytest.raises(DataError, match="Rename"):
        rows_of({"^x$": [1], "x": [2]}, Wanted(numbers=("^x$",)))
