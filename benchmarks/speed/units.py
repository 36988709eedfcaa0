"""``--unit`` on simulated event rows in Parquet: time and peak memory of the whole command.

The peer is the GROUP BY alone, written in Polars. Give the number of rows as an argument to run
another size than 100 million.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from benchmarks.speed.harness import Case, python, run

ROWS_PER_FILE = 5_000_000


def write_events(folder: Path, rows: int, users: int) -> None:
    """Events in random order, so that no file holds all of a user's rows."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, ROWS_PER_FILE):
        size = min(ROWS_PER_FILE, rows - start)
        revenue = np.zeros(size)
        paid = rng.random(size) < 0.05
        revenue[paid] = rng.lognormal(3, 1, paid.sum()).round(2)
        events = pl.DataFrame({"user": rng.integers(users, size=size), "revenue": revenue})
        variant = pl.when(pl.col("user") % 2 == 0).then(pl.lit("old")).otherwise(pl.lit("new"))
        events.with_columns(variant=variant).write_parquet(folder / f"{start}.parquet")


def cases(rows: int = 100_000_000) -> Iterator[Case]:
    for users in rows // 100, rows // 10:
        with TemporaryDirectory() as folder:
            write_events(Path(folder), rows, users)
            options = "arm='variant', control='old', unit='user', metrics='revenue'"
            totals = (
                "group_by('user', 'variant').agg(pl.sum('revenue')).collect(engine='streaming')"
            )
            yield Case(
                f"--unit, {rows:,} rows of {users:,} users",
                python(f"import finetti; finetti.compare({folder!r}, {options})"),
                python(f"import polars as pl; pl.scan_parquet({folder!r}).{totals}"),
                "Polars' totals alone",
                target=2,
                repeats=2,
            )


if __name__ == "__main__":
    run(cases(*map(int, sys.argv[1:])))
