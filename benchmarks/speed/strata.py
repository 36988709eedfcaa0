"""What strata and the test for a ramp add to a comparison, on simulated frames."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

import finetti
from benchmarks.speed.harness import Case, run

UNITS = 2_000_000
DAYS = 30


def exposures(shares: tuple[float, ...]) -> pl.DataFrame:
    """Units that arrive over a month, in equal phases with these shares for the new arm."""
    rng = np.random.default_rng(0)
    elapsed = rng.random(UNITS)
    is_new = rng.random(UNITS) < np.array(shares)[(elapsed * len(shares)).astype(int)]
    after = (elapsed * DAYS * 86_400e6).astype("timedelta64[us]")
    return pl.DataFrame(
        {
            "arm": is_new,
            "exposed_at": np.datetime64("2026-03-01", "us") + after,
            "store": rng.integers(100, size=UNITS),
            "y": rng.lognormal(elapsed),
        }
    )


def pairs(count: int) -> pl.DataFrame:
    y = np.random.default_rng(0).lognormal(size=2 * count)
    return pl.DataFrame({"arm": [0, 1] * count, "pair": np.arange(count).repeat(2), "y": y})


def cases() -> Iterator[Case]:
    steady, ramped = exposures((0.5,)), exposures((0.01, 0.1, 0.5))
    for name, rows, metric, option in (
        ("--time, a steady split", steady, "y", {"time": "exposed_at"}),
        ("--time, a ramp", ramped, "y", {"time": "exposed_at"}),
        ("--time, a ramp, p90", ramped, "p90(y)", {"time": "exposed_at"}),
        ("100 strata", steady, "y", {"strata": "store"}),
    ):
        plain = partial(finetti.compare, rows, metrics=metric)
        yield Case(f"{name}, {UNITS:,} units", partial(plain, **option), plain, "Pooled", repeats=3)
    for count in 5_000, 50_000:
        paired = partial(finetti.compare, pairs(count), metrics="y", strata="pair")
        yield Case(f"{count:,} pairs", paired, most_seconds=count / 10_000, repeats=3)


if __name__ == "__main__":
    run(cases())
