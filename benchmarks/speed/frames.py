"""One mean on 24.5 million simulated rows in memory, beside a t-test and a Bayesian bootstrap."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import TEXT, ZEROS, compare, revenue, t_test

DRAWS, DRAWS_TIMED = 10_000, 500


def dirichlet_draws(table: pl.DataFrame) -> None:
    """Draw each arm's mean with Dirichlet weights on its distinct values, counted beforehand."""
    rng = np.random.default_rng(0)
    for arm in table.partition_by("variant"):
        values, counts = arm["revenue"].to_numpy(), arm["len"].to_numpy()
        for _ in range(DRAWS_TIMED):
            rng.dirichlet(counts) @ values


def cases() -> Iterator[Case]:
    for zeros, values in [(ZEROS, "91% zeros"), (0.0, "no zeros")]:
        for labels, kind in [((0, 1), "integer"), (TEXT, "text")]:
            table = revenue(zeros=zeros, labels=labels)
            for library, data in [("Polars", table), ("pandas", table.to_pandas())]:
                ours, peer = (partial(job, data, labels[0]) for job in (compare, t_test))
                name = f"{library}, {values}, {kind} labels"
                yield Case(name, ours, peer, "tea-tasting Mean", target=5, repeats=8)
    table = revenue()
    yield Case(
        "Polars, 91% zeros, integer labels",
        partial(compare, table, 0),
        partial(dirichlet_draws, table.group_by("variant", "revenue").len()),
        f"{DRAWS:,} Dirichlet draws (scaled from {DRAWS_TIMED})",
        target=300,
        peer_scale=DRAWS / DRAWS_TIMED,
        repeats=3,
    )


if __name__ == "__main__":
    run(cases())
