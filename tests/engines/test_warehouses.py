"""Every query compiles for the warehouses. None is run there, and no connection is made."""

import pytest

import finetti
from finetti.data.engines import backends
from tests.engines.test_agreement import COMPARISONS, ROWS

pytestmark = pytest.mark.engine

WAREHOUSES = ["bigquery", "snowflake", "databricks", "trino"]
# BigQuery allows only plain names.
PLAIN = {name: options for name, options in COMPARISONS.items() if ";" not in str(options)}
PLAIN["quantiles"] = {"metrics": ["p90(price)", "price", "any(bought)"], "by": "school"}


@pytest.fixture
def compiled(monkeypatch):
    """Each query's SQL. ClickHouse, which gets the same Ibis expressions, supplies the answers."""
    import ibis

    found, real = [], backends.collected

    def compiling(frame):
        found.extend(
            ibis.to_sql(frame.to_native(), dialect=name, pretty=False) for name in WAREHOUSES
        )
        return real(frame)

    monkeypatch.setattr(backends, "collected", compiling)
    return found


@pytest.fixture(scope="module")
def load(started):
    return started("clickhouse").load


@pytest.mark.parametrize("options", PLAIN.values(), ids=PLAIN)
def test_comparisons_compile(load, compiled, options):
    finetti.compare(load(ROWS), **{"arm": "variant"} | options)
    assert len(compiled) >= 2 * len(WAREHOUSES)


def test_events_in_windows_compile(load, compiled):
    exposures = ROWS.select("who", "variant", "at", "country").unique("who", maintain_order=True)
    finetti.compare(
        load(exposures),
        events={"orders": load(ROWS.select("who", "at", "price"))},
        arm="variant",
        unit="who",
        time="at",
        where="country in ('de', 'fr')",
        window="1d",
        metrics=["price", "any(price > 20)", "price / orders", "p90(price)"],
    )
    assert any("JOIN" in sql for sql in compiled)
