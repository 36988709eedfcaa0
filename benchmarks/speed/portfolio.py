"""Many experiments in one call, beside a loop over `compare`."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import public_data
from benchmarks.speed.harness import Case, run

# The loop is timed on one experiment in so many.
SAMPLED = 10


def loop(table, **options):
    names = table["test"].unique().sort().gather_every(SAMPLED)
    return [finetti.compare(table.filter(test=name), control=0, **options) for name in names]


def case(name, table, target=None, **options):
    return Case(
        name,
        lambda: finetti.portfolio(table, experiment="test", control=0, **options),
        lambda: loop(table, **options),
        "A loop over compare",
        target,
        peer_scale=SAMPLED,
        repeats=2,
    )


def cases():
    if (upworthy := public_data("upworthy.csv")) is not None:
        yield case("All 4,873 Upworthy tests", upworthy, target=5)
    rng, rows = np.random.default_rng(0), 5_000_000
    labels = {"test": rng.integers(0, 500, rows), "arm": rng.integers(0, 2, rows)}
    revenue = (rng.random(rows) < 0.1) * rng.lognormal(3, 1, rows)
    table = pl.DataFrame(labels | {"revenue": revenue})
    yield case("500 simulated experiments in 5 million rows", table, arm="arm", metrics="revenue")


if __name__ == "__main__":
    run(cases())
