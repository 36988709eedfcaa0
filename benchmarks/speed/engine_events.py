"""The whole readout from exposures and orders inside a database, beside hand-written SQL.

The SQL makes each user's total, and sums those by arm so that it need not return them. Give the
number of users as an argument to run another size than a million.
"""

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.speed.events import exposures, orders, ours
from benchmarks.speed.harness import Case, run
from tests.engines.servers import ENGINES

SQL = """
WITH seen AS (
    SELECT "user", min(variant) AS variant, min(exposed_at) AS exposed_at FROM {seen} GROUP BY 1
), totals AS (
    SELECT "user", sum(amount) AS amount FROM {bought} JOIN seen USING ("user")
    WHERE ordered_at >= exposed_at GROUP BY 1
)
SELECT variant, count(*), avg(coalesce(amount, 0)), var_samp(coalesce(amount, 0))
FROM seen LEFT JOIN totals USING ("user") GROUP BY 1
"""


def cases(users: int = 1_000_000) -> Iterator[Case]:
    seen = exposures(users)
    bought = orders(seen["user"], 4 * users)
    for name, title in ("duckdb", "DuckDB"), ("postgres", "PostgreSQL"):
        with ENGINES[name]() as engine:
            tables = engine.load(seen), engine.load(bought)
            names = [t.alias if name == "duckdb" else t.get_name() for t in tables]
            execute = engine.connection.execute if name == "duckdb" else engine.connection.raw_sql
            query = SQL.format(seen=names[0], bought=names[1])
            yield Case(
                f"{title}, {users:,} users with four orders each",
                partial(ours, *tables),
                lambda execute=execute, query=query: execute(query).fetchall(),
                "SQL for each user's total",
                target=1 / 1.5,
                repeats=3,
            )


if __name__ == "__main__":
    run(cases(*map(int, sys.argv[1:])))
