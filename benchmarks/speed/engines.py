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
from finetti.data.engines.backends import collected
from tests.engines.servers import ENGINES

ROWS = 10_000_000
REMOTE = ("duckdb", "postgres", "spark")

# The cheapest SQL found that gives what a sketch needs. It shows how much time is the engine's.
FLOOR = """
SELECT variant, bin, count(*), min(x), max(x),
    sum(x), sum(x * x), sum(x * x * x), sum((x * x) * (x * x))
FROM (
    SELECT variant, {value} AS x, CASE
        WHEN abs(revenue) < 1e-60 THEN 0
        WHEN abs(revenue) <= 1e60
            THEN floor(ln(abs(revenue)) * 5.7707801636 + 1023.1375) * sign(revenue)
        WHEN revenue IS NULL OR revenue = 'NaN' THEN 2048
        ELSE 2049
    END AS bin
    FROM {table} {fence}
) AS binned
GROUP BY variant, bin
"""


def orders(n, buyers=0.3):
    rng = np.random.default_rng(0)
    revenue = (rng.random(n) < buyers) * rng.lognormal(3, 1, n)
    return pl.DataFrame({"variant": rng.integers(2, size=n), "revenue": revenue})


def other_shapes():
    yield "no zeros", orders(ROWS, buyers=1)
    labels = pl.col("variant").replace_strict({0: "control", 1: "treatment"})
    yield "70% zeros, text labels", orders(ROWS).with_columns(labels)


def towns(n):
    rng = np.random.default_rng(1)
    town, count = pl.Series(rng.integers(1_000, size=n)).cast(pl.String), rng.poisson(1.0, n)
    return orders(n, buyers=1).with_columns(pl.col("revenue") * count, town=town, orders=count)


def floor(name, engine, table):
    if name == "duckdb":
        sql = FLOOR.format(value="revenue", table=table.alias, fence="")
        return engine.connection.execute(sql).fetchall()
    value = "CASE WHEN abs(revenue) BETWEEN 1e-60 AND 1e60 THEN revenue END"
    sql = FLOOR.format(value=value, table=table.get_name(), fence="OFFSET '0'")
    return engine.connection.con.execute(sql).fetchall()


def traffic(job):
    """The queries that ``job`` sends, and the rows that come back."""
    sizes = []

    def counted(frame):
        sizes.append(len(result := collected(frame)))
        return result

    with patch("finetti.data.engines.backends.collected", counted):
        job()
    return f"{len(sizes)} queries, {sum(sizes):,} rows moved"


def comparison(table, metric, **options):
    return partial(finetti.compare, table, arm="variant", metrics=[metric], **options)


def mean_cases(name, engine, shape, table):
    mean, peer = comparison(table, "revenue"), tt.Experiment(revenue=tt.Mean("revenue"))
    t_test = partial(peer.analyze, table), "tea-tasting Mean"
    title = f"{name}, {ROWS:,} rows, {shape}"
    yield Case(f"{title}: mean ({traffic(mean)})", mean, *t_test, 1, repeats=3)
    if name == "postgres":
        x = table.revenue
        sums = table.group_by("variant").agg(n=x.count(), s=x.sum(), ss=(x * x).sum())
        plain = partial(engine.connection.con.execute, ibis.to_sql(sums))
        yield Case(f"{title}: mean", mean, plain, "GROUP BY with sums", 1 / 3, repeats=3)
    if name != "spark":
        by_hand = partial(floor, name, engine, table)
        yield Case(f"{title}: the bins alone, in hand-written SQL", by_hand, *t_test, repeats=3)


def cases(names=REMOTE):
    for name in names:
        with ENGINES[name]() as engine:
            table = engine.load(orders(ROWS))
            yield from mean_cases(name, engine, "70% zeros", table)
            quantile = comparison(table, "p90(revenue)")
            yield Case(f"{name}: p90 ({traffic(quantile)})", quantile, repeats=1)
            for shape, rows in other_shapes() if name != "spark" else ():
                yield from mean_cases(name, engine, shape, engine.load(rows))
            ratio = comparison(engine.load(towns(ROWS // 10)), "revenue/orders", by="town")
            yield Case(f"{name}, {ROWS // 10:,} rows: a ratio in 1,000 segments", ratio, repeats=1)


if __name__ == "__main__":
    run(cases(sys.argv[1:] or REMOTE))
