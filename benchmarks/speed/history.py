"""What history, categories and a plan's levers add to the time, on simulated data."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial

import polars as pl

import finetti
from benchmarks.speed.events import AMOUNT, PEER, exposures, orders, ours
from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import compare, t_test

USERS = 1_000_000


def cuped(seen: pl.DataFrame, bought: pl.DataFrame) -> object:
    """One covariate, where finetti makes five."""
    import tea_tasting as tt

    is_late = pl.col("ordered_at") >= pl.col("exposed_at")
    timed = bought.lazy().join(seen.lazy().select("user", "exposed_at"), on="user")
    totals = timed.group_by("user").agg(
        revenue=(AMOUNT * is_late).sum(), before=(AMOUNT * ~is_late).sum()
    )
    both = seen.lazy().join(totals, on="user", how="left")
    users = both.select("variant", pl.col("revenue", "before").fill_null(0)).collect()
    return t_test(users, "control", revenue=tt.Mean("revenue", "before"))


def cases() -> Iterator[Case]:
    seen = exposures(USERS)
    bought = orders(seen["user"], 4 * USERS).with_columns(pl.col("ordered_at") - timedelta(days=4))
    yield Case(
        f"--lookback, {USERS:,} users",
        partial(ours, seen, bought, lookback="6d"),
        partial(cuped, seen, bought),
        f"{PEER} CUPED",
        repeats=3,
    )
    for levels in 5, 5_000:
        table = seen.with_columns(town=pl.format("t{}", pl.col("user") % levels))
        adjusted = partial(compare, table.rename({"history": "revenue"}), "control", adjust="town")
        yield Case(f"--adjust on {levels:,} categories, {USERS:,} rows", adjusted, repeats=3)
    options = {"unit": "user", "arm": "variant", "metrics": "amount", "lift": "1%"}
    planned = partial(finetti.plan, seen, events=bought, **options)
    yield Case(f"plan in days, with its levers, {USERS:,} users", planned, repeats=2)


if __name__ == "__main__":
    run(cases())
