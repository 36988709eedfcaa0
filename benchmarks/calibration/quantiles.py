"""Quantile metrics on simulated data: A/A error rates, and agreement with Dirichlet draws."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import (
    Scenario,
    false_alarms,
    percent,
    print_table,
    sides,
    simulation_error,
)

RUNS = 1_000
DRAWS = 200_000


def rows(draw):
    return lambda rng, n, lift: {"x": draw(rng, n)}


def clusters(sizes, spread=0.5):
    """Lognormal rows whose clusters' own effects have SD ``spread``, beside the rows' SD of 1."""

    def draw(rng, n, lift):
        owner = np.repeat(np.arange(n), sizes(rng, n))
        logs = rng.normal(0, spread, n)[owner] + rng.normal(size=len(owner))
        return {"x": np.exp(logs), "cluster": owner}

    return draw


def one_giant(rng, n):
    return [round(10 * (n - 1) * 0.3 / 0.7)] + [10] * (n - 1)


def giant_in_larger_arm(rng, n):
    return one_giant(rng, n) if n > 40 else 10


LATENCY = rows(lambda rng, n: rng.lognormal(size=n))
RATINGS = rows(lambda rng, n: rng.choice(5, n, p=[0.1, 0.15, 0.25, 0.3, 0.2]) + 1.0)
TIMEOUT = rows(lambda rng, n: np.minimum(rng.exponential(size=n), -np.log(0.05)))
COUNTS = rows(lambda rng, n: rng.poisson(20, n).astype(float))
EQUAL = clusters(lambda rng, n: 25)
UNEQUAL = clusters(lambda rng, n: np.ceil(rng.lognormal(1.5, 1.2, n)).astype(int))
CLUSTERED = {"cluster": "cluster"}

SCENARIOS = [
    Scenario("Lognormal", LATENCY, 300, 300, "p50(x)"),
    Scenario("Lognormal", LATENCY, 900, 100, "p90(x)"),
    Scenario("Lognormal", LATENCY, 400, 400, "p99(x)"),
    Scenario("Lognormal", LATENCY, 920, 80, "p95(x)"),
    Scenario("Lognormal", LATENCY, 1600, 400, "p99(x)"),
    Scenario("Ratings, median on a step", RATINGS, 500, 500, "p50(x)"),
    Scenario("5% at a timeout", TIMEOUT, 500, 500, "p95(x)"),
    Scenario("Poisson(20)", COUNTS, 500, 500, "p90(x)"),
    Scenario("Clusters of 25", EQUAL, 20, 20, "p50(x)", options=CLUSTERED),
    Scenario("Clusters of 25", EQUAL, 20, 20, "p95(x)", options=CLUSTERED),
    Scenario("Unequal clusters", UNEQUAL, 50, 50, "p90(x)", options=CLUSTERED),
    Scenario("A cluster with 30% of each arm", clusters(one_giant), 40, 40, "p50(x)", 0, CLUSTERED),
    Scenario(
        "A cluster with 30% of one arm",
        clusters(giant_in_larger_arm),
        41,
        40,
        "p90(x)",
        0,
        CLUSTERED,
    ),
]


def error_rates(scenario, rng):
    found = [sides(scenario.effects(frame)) for frame in scenario.frames(RUNS, rng)]
    return false_alarms(np.concatenate(found))


def gap_to_draws(scenario, rng):
    """The greatest gap between the CDF and that of draws which weight each unit, with no prior."""
    frame = next(scenario.frames(1, rng)).with_row_index("row")
    result = finetti.compare(
        frame, arm="arm", metrics=[scenario.metric], prior="none", **scenario.options
    )
    arm = frame.filter(pl.col("arm") == 1).sort("x")
    _, owner = np.unique(arm[scenario.options.get("cluster", "row")], return_inverse=True)
    share, reached = int(scenario.metric[1:3]) / 100, np.zeros(len(arm))
    for _ in range(DRAWS // 2_000):
        running = rng.standard_exponential((2_000, owner.max() + 1))[:, owner].cumsum(axis=1)
        reached += (running >= share * running[:, -1:]).sum(axis=0)
    values = arm["x"].to_numpy()
    last = np.append(np.diff(values) > 0, True)
    gap = np.abs(result.effects[0].posterior.cdf(values) - reached / DRAWS)[last].max()
    percent(gap, most=0.002 + 1.63 / DRAWS**0.5)
    return f"{gap:.4f}"


def main():
    rng = np.random.default_rng(2027)
    print_table(
        f"Quantiles: A/A tests whose 95% interval excludes zero ({simulation_error(RUNS)}), and "
        f"the greatest gap from the CDF of {DRAWS:,} draws (noise alone reaches "
        f"{1.63 / DRAWS**0.5:.4f})",
        ["Data", "Metric", "Units", "Either side", "Worse side", "Gap from draws"],
        (
            [s.name, s.metric, f"{s.n} v {s.n_control}", *error_rates(s, rng), gap_to_draws(s, rng)]
            for s in SCENARIOS
        ),
    )


if __name__ == "__main__":
    main()
