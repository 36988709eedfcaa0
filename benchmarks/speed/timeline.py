"""Thirty days of results from simulated orders, beside ``compare`` for the last of them alone.

Users arrive evenly over the thirty days, and have ten orders each, in random order. Give the number
of users as an argument to run another size than 2 million.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.speed.events import DAY, LAUNCH, exposures, ours
from benchmarks.speed.harness import Case, run

DAYS = 30
THREE = {"metrics": ["amount", "any(orders)", "amount/orders"], "cap": "p99", "adjust": "history"}


def month(users: int, orders_each: int = 10) -> tuple[pl.DataFrame, pl.DataFrame]:
    rng = np.random.default_rng(1)
    start = rng.integers(DAYS * DAY, size=users)
    seen = exposures(users).with_columns(exposed_at=LAUNCH + start)
    buyer = rng.integers(users, size=orders_each * users)
    orders = {
        "user": seen["user"].gather(buyer),
        "ordered_at": LAUNCH + rng.integers(start[buyer], DAYS * DAY),
        "amount": rng.lognormal(3, 1, len(buyer)).round(2),
    }
    return seen, pl.DataFrame(orders)


def case(name: str, *tables: object, **options: object) -> Case:
    daily = partial(ours, *tables, daily=True, **options)
    once = partial(ours, *tables, until=f"2026-03-{DAYS}", **options)
    return Case(
        f"{DAYS} days, {name}",
        daily,
        once,
        "finetti, --until the last day",
        target=1 / 3,
        repeats=2,
    )


def cases(users: int = 2_000_000) -> Iterator[Case]:
    seen, bought = month(users)
    size = f"{bought.height:,} orders of {users:,} users"
    yield case(f"one mean, {size} in frames", seen, bought)
    with TemporaryDirectory() as folder:
        paths = Path(folder, "exposures.parquet"), Path(folder, "orders.parquet")
        seen.write_parquet(paths[0])
        bought.write_parquet(paths[1])
        del seen, bought
        yield case(f"one mean, {size} in Parquet", *paths)
        yield case(f"three metrics, capped and adjusted, {size} in Parquet", *paths, **THREE)


if __name__ == "__main__":
    run(cases(*map(int, sys.argv[1:])))
