"""The reader's checks on a DuckDB file."""

import pytest

import finetti

# Ibis reads a schema by a call that DuckDB has deprecated.
pytestmark = [pytest.mark.engine, pytest.mark.filterwarnings("ignore:fetch_arrow_table")]


@pytest.fixture
def url(tmp_path):
    import duckdb

    with duckdb.connect(tmp_path / "shop.db") as connection:
        connection.sql(
            "CREATE TABLE orders AS SELECT (1234567890123456789 + i)::DOUBLE AS long, "
            "if(i = 0, 'nan', i::DOUBLE)::DOUBLE AS short, i AS x FROM range(9) AS t(i)"
        )
    return f"duckdb://{tmp_path}/shop.db"


@pytest.mark.parametrize("table", ["order", "sales.orders"])
def test_a_wrong_table_name_is_answered_with_the_nearest(url, table):
    with pytest.raises(finetti.DataError, match=r"has no table .* such as 'orders'"):
        finetti.sketch(url, table=table, metrics="x")


def test_ids_that_were_rounded_are_refused(url):
    with pytest.raises(finetti.DataError, match="look the same"):
        finetti.sketch(url, table="orders", metrics="x", unit="long")
    assert finetti.sketch(url, table="orders", metrics="x", unit="short").units == {"all": 8}
