"""One mean on each engine, beside tea-tasting's t-test on the same simulated table.

It starts its own PostgreSQL server and Spark cluster. Name engines as arguments to run only those.
"""

import sys
from functools import partial
from unittest.mock import patch

import ibis
import numpy as np
import polars as pl
import tea_tasting as tt

import finetti
from benchmarks.speed.harness import Case, run
from finetti.sketch.dialects import collected
from tests.engines.servers import ENGINES

ROWS = 10_000_000
REMOTE = ("duckdb", "postgres", "spark")


def orders(n):
    rng = np.random.default_rng(0)
    revenue = (rng.random(n) < 0.3) * rng.lognormal(3, 1, n)
    return pl.DataFrame({"variant": rng.integers(2, size=n), "revenue": revenue})


def traffic(job):
    """The queries that ``job`` sends, and the rows that come back."""
    sizes = []

    def counted(frame):
        sizes.append(len(result := collected(frame)))
        return result

    with patch("finetti.sketch.query.collected", counted):
        job()
    return f"{len(sizes)} queries, {sum(sizes):,} rows moved"


def cases(names=REMOTE):
    peer = tt.Experiment(revenue=tt.Mean("revenue"))
    for name in names:
        with ENGINES[name]() as engine:
            table = engine.load(orders(ROWS))
            mean, quantile = (
                partial(finetti.compare, table, arm="variant", metrics=[metric])
                for metric in ("revenue", "p90(revenue)")
            )
            title = f"{name}, {ROWS:,} rows: mean ({traffic(mean)})"
            yield Case(title, mean, partial(peer.analyze, table), "tea-tasting Mean", 1, repeats=3)
            if name == "postgres":
                x = table.revenue
                sums = table.group_by("variant").agg(n=x.count(), s=x.sum(), ss=(x * x).sum())
                plain = partial(engine.connection.con.execute, ibis.to_sql(sums))
                yield Case(title, mean, plain, "GROUP BY with sums", 1 / 3, repeats=3)
            yield Case(f"{name}: p90 ({traffic(quantile)})", quantile, repeats=1)


if __name__ == "__main__":
    run(cases(sys.argv[1:] or REMOTE))
