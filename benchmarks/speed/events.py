"""From simulated exposures and orders to the result, beside a Polars join and tea-tasting.

There are four orders to a user, in random order, and a tenth of them come before exposure. Ids are
random 63-bit integers, or those as text. Give the number of users as an argument to run another
size than 2 million.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import TEXT, compare, revenue, t_test

PEER = "Polars join, tea-tasting"
DAY = 86_400 * 10**6
LAUNCH = np.datetime64("2026-03-01", "us")
CLOCK = "%Y-%m-%d %H:%M:%S"
AMOUNT = pl.col("amount")


def exposures(users: int, *, text: bool = False) -> pl.DataFrame:
    """A row for each user, exposed in the first two days."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user": pl.Series(rng.integers(2**63, size=users)).cast(str if text else int),
            "variant": pl.Series(TEXT).gather(rng.integers(2, size=users)),
            "exposed_at": LAUNCH + rng.integers(2 * DAY, size=users),
            "country": rng.integers(20, size=users),
            "history": rng.lognormal(3, 1, users),
        }
    )


def orders(users: pl.Series, rows: int, seed: int = 1) -> pl.DataFrame:
    """Orders over ten days."""
    rng = np.random.default_rng(seed)
    ids = users.gather(rng.integers(len(users), size=rows))
    return pl.DataFrame(
        {
            # Gathered text would point into the users' own, as no table that was read does.
            "user": ids + "" if ids.dtype == pl.String else ids,
            "ordered_at": LAUNCH + rng.integers(10 * DAY, size=rows),
            "amount": rng.lognormal(3, 1, rows).round(2),
        }
    )


def ours(seen: Any, bought: Any, **options: Any) -> object:
    options = {"metrics": "amount"} | options
    return compare(seen, "control", unit="user", events={"orders": bought}, **options)


def scanned(table: Path | pl.DataFrame) -> pl.LazyFrame:
    if not isinstance(table, Path):
        return table.lazy()
    if table.suffix == ".parquet":
        return pl.scan_parquet(table)
    # Naming the format is several times quicker than having the reader parse times.
    times = pl.selectors.ends_with("_at").str.to_datetime(CLOCK, time_unit="us", cache=False)
    return pl.scan_csv(table).with_columns(times)


def joined(seen: Any, bought: Any, *kept: str, **totals: pl.Expr) -> pl.DataFrame:
    """The totals as an analyst would write them, trusting that no user is exposed twice."""
    seen, bought = map(scanned, (seen, bought))
    timely = bought.join(seen.select("user", "exposed_at"), on="user").filter(
        pl.col("ordered_at") >= pl.col("exposed_at")
    )
    both = seen.join(timely.group_by("user").agg(**totals), on="user", how="left")
    return both.select("variant", *kept, pl.col(*totals).fill_null(0)).collect()


def one_mean(seen: Any, bought: Any) -> object:
    return t_test(joined(seen, bought, revenue=AMOUNT.sum()), "control")


def capped(column: str) -> pl.Expr:
    value = pl.col(column)
    return value.clip(upper_bound=value.filter(value != 0).quantile(0.99))


def three_metrics(seen: Any, bought: Any) -> object:
    import tea_tasting as tt

    users = joined(seen, bought, "country", "history", revenue=AMOUNT.sum(), orders=pl.len())
    users = users.with_columns(capped("revenue"), bought=(pl.col("orders") > 0).cast(pl.Int8))
    metrics = {name: tt.Mean(name, "history") for name in ("revenue", "bought")}
    metrics["basket"] = tt.RatioOfMeans("revenue", "orders", "history")
    return [t_test(part, "control", **metrics) for part in (users, *users.partition_by("country"))]


def joins(name: str, seen: Any, bought: Any, *, text: bool) -> Iterator[Case]:
    yield Case(
        f"One mean, {'text' if text else 'integer'} ids, {name}",
        partial(ours, seen, bought),
        partial(one_mean, seen, bought),
        PEER,
        target=3 if text else 1.2,
        repeats=3,
    )
    if not text:
        metrics = ["amount", "any(orders)", "amount/orders"]
        yield Case(
            f"Three metrics, capped, adjusted, in 20 segments, {name}",
            partial(ours, seen, bought, metrics=metrics, cap="p99", adjust="history", by="country"),
            partial(three_metrics, seen, bought),
            PEER,
            target=2,
            repeats=3,
        )


def ten_metrics(seen: pl.DataFrame, bought: pl.DataFrame) -> Case:
    specs = ["amount", "orders", "any(orders)", "amount/orders", "any(amount > 100)", "orders >= 2"]
    metrics: dict[str, Any] = {spec: spec for spec in specs}
    for value in "amount", "any(orders)":
        metrics |= {f"{value}, {w}": {"value": value, "window": w} for w in ("3d", "7d")}
    return Case(
        f"Ten metrics, {seen.height:,} users",
        partial(ours, seen, bought, metrics=metrics),
        partial(ours, seen, bought),
        "finetti, one metric",
        target=0.5,
        repeats=3,
    )


def from_csv(folder: str, seen: pl.DataFrame, bought: pl.DataFrame) -> Case:
    paths = Path(folder, "exposures.csv"), Path(folder, "orders.csv")
    for table, path in zip((seen, bought), paths, strict=True):
        table.write_csv(path, datetime_format=CLOCK)
    name = f"One mean, integer ids, {seen.height:,} users in CSV"
    return Case(name, partial(ours, *paths), partial(one_mean, *paths), PEER, repeats=3)


def cases(users: int = 2_000_000) -> Iterator[Case]:
    for text in False, True:
        seen = exposures(users, text=text)
        bought = orders(seen["user"], 4 * users)
        yield from joins(f"{users:,} users in frames", seen, bought, text=text)
        if not text:
            yield ten_metrics(seen, bought)
            with TemporaryDirectory() as folder:
                yield from_csv(folder, seen, bought)
        with TemporaryDirectory() as folder:
            paths = Path(folder, "exposures.parquet"), Path(folder, "orders.parquet")
            seen.write_parquet(paths[0])
            bought.write_parquet(paths[1])
            del seen, bought
            yield from joins(f"{users:,} users in Parquet", *paths, text=text)
    for zeros in 0.907, 0:
        table = revenue(users, zeros=zeros, labels=TEXT)
        yield Case(
            f"--cap p99, a table of {users:,} users, {zeros:.0%} zeros",
            partial(compare, table, "control", cap="p99"),
            lambda table=table: t_test(table.with_columns(capped("revenue")), "control"),
            "Polars' clip, tea-tasting",
            target=2,
        )


if __name__ == "__main__":
    run(cases(*map(int, sys.argv[1:])))
