"""Whether predictions cover, gains are unbiased and plans have power."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import (
    Scenario,
    percent,
    print_table,
    public_data,
    sides,
    simulation_error,
)

PREDICTIONS, GAINS, PLANS = 600, 400, 1500


def conversions(rng, n, lift):
    return {"x": (rng.random(n) < 0.05 * (1 + lift)).astype(float)}


def revenue(rng, n, lift, sigma=1.5):
    return {"x": (1 + lift) * rng.lognormal(3, sigma, n) * (rng.random(n) < 0.3)}


def coverage(name, draw, seen, prior, rng, most=None):
    """``draw`` gives both arms' units, of which the first ``seen`` predict the rest."""
    covered = []
    for _ in range(PREDICTIONS):
        control, new = draw()
        (total,) = finetti.predict(
            {"control": control[:seen], "new": new[:seen]},
            population=len(new) - seen,
            prior=prior,
            level=0.9,
        ).predictions
        truth = new[seen:].sum(), new[seen:].sum() - control[seen:].sum()
        estimates = total.total, total.total_difference
        covered.append([e.lower <= x <= e.upper for e, x in zip(estimates, truth, strict=True)])
    return name, prior, *(percent(p, least=0.87, most=most) for p in np.mean(covered, axis=0))


def predictions(rng):
    name = "Simulated normal, 500 predict 2,000"
    yield coverage(name, lambda: rng.normal(10, 3, (2, 2500)), 500, "none", rng, 0.95)
    name = "Simulated 10% conversions, 1,000 predict 1,000"
    yield coverage(name, lambda: 1.0 * (rng.random((2, 2000)) < 0.1), 1000, "beta:1,1", rng, 0.95)
    if (rows := public_data("hillstrom.csv")) is not None:
        arms = [rows.filter(segment=a)["spend"].to_numpy() for a in ("No E-Mail", "Mens E-Mail")]
        for prior in ("none", "default"):
            name = "Hillstrom spend, 10,000 predict 10,000"
            yield coverage(
                name, lambda: [rng.permutation(x)[:20_000] for x in arms], 10_000, prior, rng
            )


def gains(rng):
    found = []
    for _ in range(GAINS):
        arms = {"control": revenue(rng, 4500, 0, 2)["x"], "new": revenue(rng, 500, 0, 2)["x"]}
        result = finetti.compare(arms, split="control=90,new=10")
        gain = finetti.decide(result, population=1).actions[1].expected_gain
        found.append([gain, result.effects[0].difference.mean])
    shares = np.array(found).T / (0.3 * np.exp(3 + 2))
    for name, each in zip(["decide's expected gain", "The posterior mean"], shares, strict=True):
        yield name, f"{each.mean():+.1%}", f"{each.std() / np.sqrt(GAINS):.1%}"


def latency(rng, n, lift):
    return {"x": (1 + lift) * rng.lognormal(5, 0.6, n)}


def plans(rng):
    for name, draw, lift, share, metric, options in [
        ("5% conversions", conversions, 0.3, 0.5, "x", {}),
        ("70% zeros, lognormal tail", revenue, 0.5, 0.5, "x", {}),
        ("70% zeros, lognormal tail", revenue, 1.0, 0.1, "x", {}),
        ("The same, --cap 240", revenue, 0.5, 0.5, "x", {"cap": 240}),
        ("The same, --cap p95", revenue, 0.5, 0.5, "x", {"cap": "p95"}),
        ("Lognormal, its 90th percentile", latency, 0.2, 0.5, "p90(x)", {}),
    ]:
        pilot, split = pl.DataFrame(draw(rng, 2_000_000, 0)), {"control": 1 - share, "new": share}
        plan = finetti.plan(pilot, metrics=metric, lift=f"{lift:%}", split=split, seed=0, **options)
        arms = plan.sizes[0].units_per_arm
        scenario = Scenario(name, draw, arms["new"], arms["control"], metric, options=options)
        frames = scenario.frames(PLANS, rng, lift)
        power = np.mean(np.concatenate([sides(scenario.effects(frame)) for frame in frames]) > 0)
        sizes = f"{arms['new']:,} against {arms['control']:,}"
        yield name, f"{lift:+.0%}", sizes, percent(power, least=0.77, most=0.85)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    print_table(
        f"Held-out totals inside predict's 90% interval ({simulation_error(PREDICTIONS, 0.9)})",
        ["Data, units in each arm", "Prior", "An arm's total", "The difference"],
        predictions(random),
    )
    print_table(
        f"Gain in {GAINS} simulated heavy-tailed A/A tests of 500 against 4,500, as a lift",
        ["Figure", "Average", "Simulation error"],
        gains(random),
    )
    print_table(
        f"Power of a size planned for 80%, on fresh units ({simulation_error(PLANS, 0.8)})",
        ["Simulated data", "Lift", "Planned units", "Power"],
        plans(random),
    )
