"""The other public functions on simulated data, each beside the usual way to do its job."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy import optimize, stats

import finetti
from benchmarks.speed.harness import Case, run
from benchmarks.speed.tables import revenue

COLUMNS = {"arm": "variant", "metrics": "revenue"}
TAILS = [0.025, 0.5, 0.975]
DRAWS = 2_000


def cases() -> Iterator[Case]:
    yield from _summaries()
    yield from _process()
    yield from _models()
    yield from _output()


def _summaries() -> Iterator[Case]:
    value = pl.col("revenue")
    figures = {"n": pl.len(), "zeros": (value == 0).mean(), "mean": value.mean(), "sd": value.std()}
    figures |= {"skew": value.skew(), "kurtosis": value.kurtosis(), "most": value.max()}
    for rows in (64_000, 10_000_000):
        table = revenue(rows)
        moments = partial(table.group_by("variant").agg, **figures)
        for name in ("describe", "sketch"):
            ours = partial(getattr(finetti, name), table, **COLUMNS)
            yield Case(f"{name}, {rows:,} rows", ours, moments, "Polars' four moments")
    with TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{shard}.sketch" for shard in range(100)]
        for path, shard in zip(paths, table.iter_slices(rows // 100), strict=True):
            finetti.sketch(shard, **COLUMNS, output=path)
        rescan = partial(finetti.compare, table, **COLUMNS)
        yield Case("compare, 100 sketch files", partial(finetti.compare, paths), rescan, "The rows")


def _process() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    values = np.sort(rng.lognormal(3, 1.5, 10_000))
    prior = finetti.DirichletProcess(2, stats.expon(scale=60))
    process = prior.update(values)

    def weights() -> np.ndarray:
        return rng.dirichlet(np.ones(len(values)), DRAWS)

    def average(values: np.ndarray, weights: np.ndarray) -> float:
        return (values * weights).sum()

    drawn = f"{DRAWS:,} NumPy Dirichlet draws"
    jobs = {
        "mean_distribution": (
            lambda: prior.update(values).mean_distribution().quantile(TAILS),
            lambda: np.quantile(weights() @ values, TAILS),
        ),
        "cdf_band": (
            lambda: process.cdf_band(values[::100]),
            lambda: np.quantile(weights().cumsum(axis=1)[:, ::100], TAILS, axis=0),
        ),
        "distribution_of": (
            lambda: process.distribution_of(average, draws=DRAWS, rng=0),
            lambda: [average(values, row) for row in weights()],
        ),
    }
    for name, (ours, peer) in jobs.items():
        yield Case(f"DirichletProcess.{name}, 10,000 values", ours, peer, drawn, repeats=3)
    urn, choice = partial(process.polya_urn, 10**5), partial(rng.choice, values, 10**5)
    yield Case(
        "DirichletProcess.polya_urn, 100,000 units", urn, choice, "NumPy's choice, with no urn"
    )
    one = partial(rng.dirichlet, np.ones(len(values)))
    yield Case("DirichletProcess.draw", process.draw, one, "One NumPy Dirichlet draw")
    sticks = partial(rng.beta, 1, process.alpha, round(process.alpha * np.log(1e6)))
    yield Case("DirichletProcess.stick_breaking", process.stick_breaking, sticks, "Its Beta draws")


def _models() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    yield Case(
        "Bernoulli and Beta: an interval",
        lambda: finetti.Bernoulli(72, 400).posterior(finetti.Beta(1, 1)).quantile(TAILS),
        lambda: stats.beta.ppf(TAILS, 73, 329),
        "scipy.stats.beta",
    )
    masses = np.arange(1.0, 9)
    yield Case(
        "Dirichlet: its mean's interval",
        lambda: finetti.Dirichlet(masses).mean_distribution().quantile(TAILS),
        lambda: np.quantile(rng.dirichlet(masses, 10_000) @ np.arange(8), TAILS),
        "10,000 NumPy Dirichlet draws",
    )
    days = rng.gamma(2, 2, 1_000)

    def log_likelihood(shape: float, scale: float) -> float:
        return stats.gamma.logpdf(days, shape, scale=scale).sum()

    yield Case(
        "maximum_likelihood, with information",
        partial(finetti.maximum_likelihood, log_likelihood, start=[1, 1]),
        lambda: optimize.minimize(lambda p: -log_likelihood(*p), [1, 1], method="Nelder-Mead"),
        "SciPy's Nelder-Mead, without",
    )
    group, stays, people = finetti.datasets.ihga()
    fit = partial(finetti.poisson_lognormal, stays, group == "treatment", people)
    yield Case("poisson_lognormal, IHGA", fit)
    yield Case("central_limit_table", partial(finetti.central_limit_table, 50, 5_000))


def _output() -> Iterator[Case]:
    shop = finetti.datasets.shop(64_000)
    options = {"arm": "variant", "control": "old", "metrics": ["revenue", "orders"]}
    analyse = partial(finetti.compare, shop, **options, by="country")
    result = analyse()
    jobs = {name: getattr(result, name) for name in ("to_polars", "to_csv", "to_markdown")}
    jobs |= {
        "to_html": result.to_html,
        "plots.forest": lambda: finetti.plots.forest(result.effects),
    }
    for name, job in jobs.items():
        yield Case(f"{name}, {len(result.effects)} effects", job, analyse, "compare", repeats=3)


if __name__ == "__main__":
    run(cases())
