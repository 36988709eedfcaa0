"""No password, signature or folder reaches a message, a page or a sketch."""

import sys
import traceback
from pathlib import Path
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import finetti
from finetti.cli import main
from finetti.data.urls import is_url, public_name, public_url
from tests.data.reading import saved

SECRET = "hunter2"
ADDRESSES = [
    f"jdbc:postgresql://127.0.0.1/shop?user=ana&password={SECRET}",
    f"jdbc:sqlserver://127.0.0.1;user=ana;password={SECRET}",
    f"jdbc:oracle:thin:ana/{SECRET}@127.0.0.1:1521/shop",
    f"postgresql:/ana:{SECRET}@127.0.0.1/shop",
    f"postgresql:ana:{SECRET}@127.0.0.1/shop",
    f" postgresql://ana:{SECRET}@127.0.0.1/shop",
    f"postgresql+psycopg2://ana:a?b={SECRET}@127.0.0.1/shop",
    f"'postgresql://ana:{SECRET}@127.0.0.1/shop'",
    f"ana:{SECRET}@127.0.0.1/shop",
    f"host=127.0.0.1 user=ana password='a {SECRET}'",
    f"password={SECRET} host=127.0.0.1",
    f"Server=127.0.0.1;Uid=ana;Pwd={SECRET};",
    f"duckdb://absent.db?motherduck_token={SECRET}",
    f"https://127.0.0.1/a.csv?X-Amz-Credential=a&X-Amz-Signature={SECRET}",
    f"https://127.0.0.1/a.csv?X-Goog-Credential=ana@project&X-Goog-Signature={SECRET}",
    f"az://box/a.parquet?sv=2024&sig={SECRET}",
    f"s3://key:a/{SECRET}@bucket/a.parquet",
]


@pytest.fixture(autouse=True)
def clients(monkeypatch):
    """Clients that connect nowhere, and fail by quoting the address that they were given."""

    def fail(address, **_):
        asked.append(address)
        raise OSError(f"could not reach {address}")

    asked = []
    ibis = Mock(connect=fail, **{"expr.types.Table": type("Table", (), {})})
    monkeypatch.setitem(sys.modules, "ibis", ibis)
    for scan in ("scan_parquet", "scan_lines", "scan_ipc"):
        monkeypatch.setattr(f"polars.{scan}", fail)
    return asked


@pytest.mark.parametrize("address", ADDRESSES)
def test_no_traceback_shows_a_secret(tmp_path, address):
    rows = saved(tmp_path, "user,arm,x\n1,control,1\n2,new,2\n")
    for data, options in [
        (address, {}),
        (Path(address), {}),
        ([rows, address], {}),
        ({"old": address, "new": rows}, {}),
        (rows, {"events": address, "unit": "user"}),
    ]:
        with pytest.raises(finetti.FinettiError) as error:
            finetti.compare(data, metrics="x", **options)
        assert SECRET not in "".join(traceback.format_exception(error.value))


@pytest.mark.parametrize("address", ADDRESSES)
def test_no_usage_message_shows_a_secret(capsys, address):
    for arguments in (
        [address],
        ["demo", f"orders={address}"],
        ["compare", "a.csv", f"--level={address}"],
    ):
        assert main(arguments) == 2
        assert SECRET not in capsys.readouterr().err


@given(st.text("ab1:/?#@;&= %", max_size=6), st.text("ab1:/?#@;&= %", max_size=6))
def test_a_password_is_hidden_whatever_marks_it_holds(before, after):
    password = before + SECRET + after
    for url in (f"mysql://ana:{password}@db/shop", f"mysql://db:1/shop?password={password}"):
        assert is_url(url)
        assert SECRET not in public_url(url) + public_name(url)


@pytest.mark.parametrize("start", ["postgresql+psycopg2", "jdbc:postgresql", " PostgreSQL"])
def test_a_url_written_for_another_client_is_accepted(clients, start):
    with pytest.raises(finetti.DataError, match="Cannot connect"):
        finetti.compare(f"{start}://ana@127.0.0.1/shop", table="t", metrics="x")
    assert clients == ["postgresql://ana@127.0.0.1/shop"]


@pytest.mark.parametrize("scheme", ["sqlite", "duckdb"])
def test_a_mistyped_database_file_is_not_made(tmp_path, clients, scheme):
    with pytest.raises(finetti.DataError, match="no database file"):
        finetti.compare(f"{scheme}://{tmp_path}/shpo.db", table="t", metrics="x")
    assert not clients


def test_a_page_names_a_database_file_without_its_folder():
    assert public_name("duckdb:///home/ana/shop.db") == "shop.db"
    assert public_name("postgresql://ana:x@db:5432/shop") == "postgresql://db:5432/shop"


@pytest.mark.parametrize("form", [str, Path, lambda path: {"orders": {"data": str(path)}}])
def test_no_folder_of_an_input_is_in_a_page_or_a_sketch(tmp_path, form):
    users = saved(tmp_path, "user,arm\n1,control\n2,control\n3,new\n4,new\n", "merger/users.csv")
    orders = saved(tmp_path, "user,x\n1,2\n3,5\n", "merger/orders.csv")
    options = {"events": form(orders), "unit": "user", "metrics": "x"}
    finetti.sketch(users, output=tmp_path / "a.sketch", **options)
    page = finetti.compare(users, **options).to_markdown()
    for text in (page, (tmp_path / "a.sketch").read_text()):
        assert "orders.csv" in text and "merger" not in text


def test_a_page_does_not_list_a_columns_cells_as_files():
    columns = {"user": ["ana", "bo", "cy", "di"], "arm": ["control", "new"] * 2, "x": [1, 2, 3, 5]}
    assert "- data:" not in finetti.compare(columns, metrics="x").to_markdown()
