"""The survey's short cuts for large tables give what the full survey gives."""

import numpy as np
import polars as pl
import pytest

from finetti import compare
from finetti.sketching.prepare import survey


@pytest.mark.parametrize(
    "last",
    [{}, {"arm": "third"}, {"arm": "Old"}, {"arm": None}, {"user": None}, {"x": None}],
    ids=str,
)
def test_an_odd_last_row_is_found(monkeypatch, tmp_path, last):
    user = np.arange(12_000) % 3000
    rows = pl.DataFrame({"user": user, "arm": np.where(user % 3, "old", "new"), "x": user % 7.0})
    odd = pl.DataFrame([{"user": 5000, "arm": "old", "x": 1.0} | last], rows.schema)
    pl.concat([rows, odd]).write_parquet(path := tmp_path / "rows.parquet", row_group_size=1000)
    options = {"arm": "arm", "control": "old", "unit": "user", "metrics": "x", "missing": "drop"}
    expected = compare(path, **options).to_dict()
    monkeypatch.setattr(survey, "LARGE_ROWS", 0)
    found = compare(path, **options)
    assert found.to_dict() == expected
    assert (found.rows.read, found.rows.used) == (12_001, 12_001 - (None in last.values()))
