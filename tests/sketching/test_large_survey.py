"""The survey's short cuts for large tables give what the full survey gives."""

import numpy as np
import polars as pl
import pytest

from finetti import compare
from finetti.data import hoping
from finetti.errors import DataError
from finetti.sketching.prepare.totalling import totals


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
    monkeypatch.setattr(hoping, "LARGE_ROWS", 0)
    found = compare(path, **options)
    assert found.to_dict() == expected
    assert (found.rows.read, found.rows.used) == (12_001, 12_001 - (None in last.values()))


def shop(folder, last_user=None, last_order=None):
    """Paths of exposures and orders that are regular, but for what is given of a last row."""
    user = np.arange(12_000)
    seen = pl.DataFrame({"user": user, "arm": user % 2, "time": 1.0}).cast({"user": str})
    orders = seen.select("user", time=user % 3.0, amount=user % 7.0)
    lasts = {"user": "late", "arm": 1} | (last_user or {}), {"amount": 5.0} | (last_order or {})
    for name, rows, last in zip(("seen", "orders"), (seen, orders), lasts, strict=True):
        odd = pl.DataFrame([{"user": "late", "time": 1.0} | last], rows.schema)
        pl.concat([rows, odd]).write_parquet(folder / f"{name}.parquet", row_group_size=1000)
    return folder / "seen.parquet", folder / "orders.parquet"


def outcome(seen, orders):
    options = {"arm": "arm", "unit": "user", "time": "time", "missing": "zero"}
    try:
        result = compare(seen, events=orders, metrics="amount", **options)
    except DataError as error:
        return str(error)
    return result.rows, result.notes, result.effects[0].n, result.effects[0].observed


ODD_IDS = [{"user": each} for each in (" late", "late.0", "NULL", "", None, "1.2E+15")]
ODD_CELLS = [{"amount": np.nan}, {"amount": None}, {"amount": np.inf}, {"time": np.nan}]


@pytest.mark.parametrize("roster_rows", [0, totals.ROSTER_ROWS])
@pytest.mark.parametrize(
    "lasts",
    [({}, {}), *((odd, {}) for odd in ODD_IDS), *(({}, odd) for odd in ODD_IDS + ODD_CELLS)],
    ids=str,
)
def test_a_false_hope_changes_nothing(monkeypatch, tmp_path, lasts, roster_rows):
    paths = shop(tmp_path, *lasts)
    expected = outcome(*paths)
    monkeypatch.setattr(hoping, "LARGE_ROWS", 0)
    monkeypatch.setattr(totals, "ROSTER_ROWS", roster_rows)
    assert outcome(*paths) == expected


@pytest.mark.parametrize(("last", "passes"), [({}, 1), ({"amount": np.nan}, 2)], ids=str)
def test_only_a_false_hope_reads_the_events_again(monkeypatch, tmp_path, last, passes):
    calls, join = [], totals.Totals.with_events
    monkeypatch.setattr(hoping, "LARGE_ROWS", 0)
    monkeypatch.setattr(totals.Totals, "with_events", lambda *a: calls.append(a) or join(*a))
    outcome(*shop(tmp_path, last_order=last))
    assert len(calls) == passes
