"""Quantile metrics on simulated latencies, beside tea-tasting's bootstrap of 10,000 resamples."""

from functools import partial

import numpy as np
import polars as pl
import tea_tasting as tt

import finetti
from benchmarks.speed import events
from benchmarks.speed.harness import Case, run


def latencies(n):
    rng = np.random.default_rng(0)
    segment = rng.integers(50, size=n)
    return pl.DataFrame(
        {
            "variant": rng.integers(2, size=n),
            "latency": rng.lognormal(4 + segment / 25, 1),
            "segment": segment,
            "request": np.arange(n),
        }
    ).with_columns(user=pl.col("request") // 20 * 2 + pl.col("variant"))


def points(data, *by):
    groups = data.group_by("variant", *by)
    return partial(groups.agg, pl.col("latency").quantile(0.9)), "Polars' p90, with no interval"


def cases():
    # Users repeat, but only the last cases take them for clusters.
    ours = partial(finetti.compare, arm="variant", metrics=["p90(latency)"], unit="none")
    peer = tt.Experiment(p90=tt.Quantile("latency", 0.9))
    # The peer holds every resample at once, which takes 11 GiB at 100,000 rows.
    data = latencies(20_000)
    theirs = partial(peer.analyze, data)
    yield Case("p90, 20,000 rows", partial(ours, data), theirs, "tea-tasting Quantile", 100)
    data = latencies(10_000_000)
    yield Case("p90, 10,000,000 rows", partial(ours, data), *points(data), 0.5)
    segmented = partial(ours, data, by="segment")
    yield Case("The same in 50 segments", segmented, *points(data, "segment"), repeats=2)
    for rows in data, data.head(1_000_000):
        name = f"p90, {len(rows):,} rows in {len(rows) // 10:,} clusters"
        yield Case(
            name, partial(ours, rows, unit=None, cluster="user"), *points(rows), 0.1, repeats=3
        )
    rows = data.head(1_000_000).sample(fraction=1, shuffle=True, seed=0)
    rows = rows.with_columns(user=pl.format("user-{}", "user"))
    clustered = partial(ours, rows, unit=None, cluster="user")
    yield Case("The same, shuffled, with text ids", clustered, *points(rows), repeats=3)
    yield of_events(2_000_000)


def of_events(users):
    """Each user's events are a cluster, and those before exposure do not count."""
    seen = events.exposures(users)
    bought = events.orders(seen["user"], 4 * users)
    timely = bought.lazy().join(seen.lazy(), on="user")
    timely = timely.filter(pl.col("ordered_at") >= pl.col("exposed_at"))
    return Case(
        f"p90 of {len(bought):,} events, {users:,} users",
        partial(events.ours, seen, bought, metrics="p90(orders.amount)"),
        timely.group_by("variant").agg(events.AMOUNT.quantile(0.9)).collect,
        "Polars' join and p90, with no interval",
        0.1,
        repeats=3,
    )


if __name__ == "__main__":
    run(cases())
