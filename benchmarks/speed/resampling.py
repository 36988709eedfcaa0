"""The resampling methods beside SciPy's bootstrap and NumPy's Dirichlet, on simulated values.

Our jobs start from the rows, while NumPy is given the distinct values and their counts. Peers make
a part of the draws, and their time for those is scaled up.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import stats

from benchmarks.speed.harness import Case, measure, run
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.resampling import Resampling, resample_means

DRAWS = 10_000
rng = np.random.default_rng(0)


def spending(n: int, zeros: float) -> Floats:
    return np.round(rng.lognormal(3.5, 1.3, n), 2) * (rng.random(n) >= zeros)


def ours(rows: Floats, method: Resampling, draws: int) -> Floats:
    values, counts = np.unique(rows, return_counts=True)
    return resample_means(Atoms(values, counts.astype(float)), method, draws, rng)


def numpy_dirichlet(values: Floats, counts: Floats, draws: int) -> list[Floats]:
    return [rng.dirichlet(counts, 10) @ values for _ in range(draws // 10)]


def scipy_bootstrap(rows: Floats, draws: int) -> object:
    return stats.bootstrap(
        [rows], np.mean, n_resamples=draws, batch=2, method="percentile", rng=rng
    )


def against_peers(name: str, rows: Floats, target: float | None = 3) -> Iterator[Case]:
    values, counts = np.unique(rows, return_counts=True)
    peers = [
        ("NumPy Dirichlet, distinct values", partial(numpy_dirichlet, values, counts), 500),
        ("scipy.stats.bootstrap", partial(scipy_bootstrap, rows), max(2, 20_000_000 // len(rows))),
    ]
    label, peer, draws = min(peers, key=lambda p: measure([partial(*p[1:])], 2)[0].seconds / p[2])
    for method in ("bayesian-bootstrap", "bootstrap"):
        yield Case(
            f"{method}, {DRAWS:,} draws, {name} ({len(values):,} distinct)",
            partial(ours, rows, method, DRAWS),
            partial(peer, draws),
            label,
            target=target,
            peer_scale=DRAWS / draws,
            repeats=3,
        )


def against_sticks(name: str, rows: Floats) -> Iterator[Case]:
    """Draper says that the bootstrap is about 30 times faster than stick-breaking."""
    sticks = partial(ours, rows, "stick-breaking", 20)
    for label, job in [
        ("bootstrap", partial(ours, rows, "bootstrap", 1000)),
        ("row-by-row bootstrap (SciPy's)", partial(scipy_bootstrap, rows, 1000)),
    ]:
        name_of_case = f"{label}, 1,000 draws, {name}"
        yield Case(name_of_case, job, sticks, "stick-breaking", peer_scale=50, repeats=3)


def cases() -> Iterator[Case]:
    for method in ("bayesian-bootstrap", "bootstrap"):
        ours(spending(200_000, 0), method, 500)  # The loops compile once, on first use.
    yield from against_peers("1M rows, 90% zeros", spending(1_000_000, 0.9))
    yield from against_peers("12M rows, 90.7% zeros", spending(12_000_000, 0.907))
    yield from against_peers("12M rows in whole dollars", spending(12_000_000, 0.907).round(), None)
    yield from against_peers("100,000 rows", rng.lognormal(3.5, 1.3, 100_000))
    yield from against_sticks("128,000 rows, 70% zeros", spending(128_000, 0.7))


if __name__ == "__main__":
    run(cases())
