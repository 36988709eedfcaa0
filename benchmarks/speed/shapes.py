"""Other metrics, labels, values and sizes, all simulated, beside tea-tasting on the same table."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import tea_tasting as tt

from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import TEXT, compare, revenue, t_test

ROWS = 10_000_000


def cases() -> Iterator[Case]:
    # These come first, and so run before the process has compiled anything.
    small = revenue(1_000, zeros=0.7)
    yield _mean("1,000 rows", small, 0, most_seconds=0.05)
    yield _mean("1,000 rows, pandas", small.to_pandas(), 0, most_seconds=0.05)
    yield _mean("1,000 rows, Arrow table", small.to_arrow(), 0, most_seconds=0.05)
    for rows in (20_000, 100_000, 900_000, 2_000_000):
        yield _mean(f"{rows:,} rows", revenue(rows, zeros=0.7), 0, repeats=30)
    yield from _two_columns()
    yield _wide_readout()
    yield from _other_tables()


def _mean(
    name: str, data: Any, control: Any, most_seconds: float | None = None, repeats: int = 3
) -> Case:
    ours, peer = partial(compare, data, control), partial(t_test, data, control)
    return Case(name, ours, peer, "tea-tasting Mean", most_seconds=most_seconds, repeats=repeats)


def _two_columns() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    habit = rng.lognormal(0, 0.8, ROWS)
    orders = rng.poisson(habit)
    table = revenue(ROWS).with_columns(
        orders=orders,
        revenue=orders * rng.lognormal(3, 0.7, ROWS),
        before=rng.poisson(habit) * rng.lognormal(3, 0.7, ROWS),
    )
    analyses = {
        "ratio": (
            "RatioOfMeans",
            {"metrics": "revenue/orders"},
            tt.RatioOfMeans("revenue", "orders"),
        ),
        "adjusted mean": ("CUPED", {"adjust": "before"}, tt.Mean("revenue", "before")),
    }
    for name, (peer_name, options, metric) in analyses.items():
        ours, peer = partial(compare, table, 0, **options), partial(t_test, table, 0, m=metric)
        yield Case(f"10 million rows, {name}", ours, peer, f"tea-tasting {peer_name}", target=2)


def _wide_readout() -> Case:
    rows, names = 1_000_000, [f"metric_{number}" for number in range(20)]
    columns = {
        name: revenue(rows, zeros=0.7, seed=i + 1)["revenue"] for i, name in enumerate(names)
    }
    segments = np.random.default_rng(99).integers(0, 50, rows)
    table = revenue(rows).select("variant", segment=segments, **columns)

    def t_tests() -> object:
        metrics = {name: tt.Mean(name) for name in names}
        return [t_test(part, 0, **metrics) for part in [table, *table.partition_by("segment")]]

    ours = partial(compare, table, 0, metrics=names, by="segment")
    name = "20 metrics by 50 segments, a million rows"
    return Case(name, ours, t_tests, "tea-tasting Mean", target=1, repeats=3)


def _other_tables() -> Iterator[Case]:
    table, value = revenue(ROWS, zeros=0, labels=TEXT), pl.col("revenue")
    changed = {
        "categorical labels": table.cast({"variant": pl.Categorical}),
        "integer values": table.with_columns(value.cast(pl.Int32)),
        "negative values": table.with_columns(value - 60),
        "values near 1e9": table.with_columns(value + 1e9),
        "sorted by arm and value": table.sort("variant", "revenue"),
        "Arrow table": table.to_arrow(),
    }
    for name, data in changed.items():
        yield _mean(f"10 million rows, {name}", data, TEXT[0])
    labels = [f"checkout redesign, version {number}" for number in range(10)]
    yield _mean("10 million rows, ten long labels", revenue(ROWS, labels=labels), labels[0])


if __name__ == "__main__":
    run(cases())
