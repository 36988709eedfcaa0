"""False alarms, coverage and power of every kind of mean and ratio, beside other methods."""

import numpy as np
import polars as pl
from scipy import stats

from benchmarks.calibration import shapes
from benchmarks.calibration.harness import (
    Scenario,
    false_alarms,
    percent,
    print_table,
    public_data,
    sides,
    simulation_error,
)

RUNS = 2000
LIFTED_RUNS = 1000
# The last three methods are slow or far off, so they see only the first runs.
SLOW_RUNS = 500
METHODS = ["Default", "Welch", "`--prior none`", "Bootstrap", "Delta-lognormal"]


def scenarios():
    yield Scenario("Normal", shapes.normal, 30, 30, lift=0.12)
    yield Scenario("Normal", shapes.normal, 500, 500, lift=0.03)
    yield Scenario("Normal", shapes.normal, 30, 2970, lift=0.08)
    yield Scenario("Normal", shapes.normal, 500, 49_500, lift=0.02)
    yield Scenario("Conversion 10%", shapes.conversions(0.1), 500, 500, lift=0.5)
    yield Scenario("Conversion 10%", shapes.conversions(0.1), 4500, 500, lift=0.3)
    yield Scenario("Conversion 0.2%", shapes.conversions(0.002), 1000, 1000, lift=4)
    yield Scenario("Lognormal", shapes.lognormal, 30, 30, lift=1)
    yield Scenario("Student's t, 2 d.f.", shapes.two_sided, 100, 900, lift=0.1)
    yield Scenario("Pareto 1.5", shapes.pareto, 1000, 1000, lift=0.5)
    for n, n_control in ((12_000, 12_000), (100_000, 100_000), (2700, 300), (300, 29_700)):
        yield Scenario("70% zeros, lognormal", shapes.revenue, n, n_control, lift=0.6)
    if (hillstrom := public_data("hillstrom.csv")) is not None:
        spend = shapes.resampled(hillstrom["spend"])
        yield Scenario("Hillstrom `spend`", spend, 500, 500, lift=4)
        yield Scenario("Hillstrom `spend`", spend, 4500, 500, lift=4)
        rounds = shapes.resampled(public_data("cookie_cats.csv")["sum_gamerounds"])
        yield Scenario("Cookie Cats rounds", rounds, 2000, 2000, lift=0.2)
    yield Scenario("`any`", shapes.revenue, 300, 300, "any(x)")
    yield Scenario("Revenue per order", shapes.orders, 500, 500, "x/y", 0.5)
    yield Scenario("Revenue per order", shapes.orders, 100, 4900, "x/y", 0.5)
    yield Scenario("Clicks per view", shapes.clicks, 1000, 1000, "x/y", 0.4)
    yield Scenario("Clicks per view", shapes.clicks, 100, 1900, "x/y", 0.4)
    adjust = {"adjust": "before"}
    yield Scenario("Adjusted mean", shapes.with_history, 50, 50, "x", 0.1, adjust)
    yield Scenario("Adjusted mean", shapes.with_history, 1000, 1000, "x", 0.1, adjust)
    yield Scenario("Adjusted mean", shapes.with_history, 100, 4900, "x", 0.1, adjust)
    yield Scenario("Adjusted ratio", shapes.with_history, 1000, 1000, "x/y", 0.1, adjust)
    cluster = {"cluster": "cluster"}
    yield Scenario("Equal clusters", shapes.equal_clusters, 20, 20, "x", 0.1, cluster)
    yield Scenario("Unequal clusters", shapes.unequal_clusters, 20, 20, "x", 0.1, cluster)
    yield Scenario("Unequal clusters", shapes.unequal_clusters, 20, 180, "x", 0.1, cluster)
    yield Scenario("A cluster with 30%", shapes.one_giant_cluster, 20, 20, "x", 0.1, cluster)


def welch(effects):
    """Welch's test, on the delta method's standard errors where the metric is a ratio."""
    signs = np.zeros(len(effects))
    for run, effect in enumerate(effects):
        if effect.difference and effect.difference.sd:
            parts = np.array([effect.posterior.sd, effect.posterior_control.sd]) ** 2
            degrees = parts.sum() ** 2 / (parts**2 / [effect.n - 1, effect.n_control - 1]).sum()
            score = effect.difference.mean / effect.difference.sd
            signs[run] = np.sign(score) * (2 * stats.t.sf(abs(score), degrees) < 0.05)
    return signs


def delta_lognormal(frame):
    from bayesian_testing.experiments import DeltaLognormalDataTest

    signs = []
    for (run,), rows in frame.group_by("run", maintain_order=True):
        if (rows.group_by("arm").agg(pl.max("x"))["x"] == 0).any():
            signs.append(0)  # It refuses an arm with no events.
            continue
        test = DeltaLognormalDataTest()
        for (arm,), values in rows.group_by("arm", maintain_order=True):
            logs = values.filter(pl.col("x") > 0)["x"].log()
            sums = len(logs), values["x"].sum(), logs.sum(), (logs**2).sum()
            test.add_variant_data_agg(str(arm), len(values), *sums)
        with np.errstate(all="ignore"):
            chance = test.evaluate(sim_count=2000, seed=run)[1]["prob_being_best"]
        signs.append(int(chance > 0.975) - int(chance < 0.025))
    return np.array(signs)


def run(scenario, runs, lift, rng):
    """The default's effects, and each method's verdicts."""
    effects, found = [], {method: [] for method in METHODS}
    for frame in scenario.frames(runs, rng, lift):
        if len(effects) < SLOW_RUNS:
            found["`--prior none`"].extend(sides(scenario.effects(frame, prior="none")))
        if len(effects) < SLOW_RUNS and scenario.n + scenario.n_control <= 30_000:
            drawn = scenario.effects(frame, method="bootstrap", draws=1000, seed=0)
            found["Bootstrap"].extend(sides(drawn))
            if scenario.metric == "x" and not scenario.options and frame["x"].min() >= 0:
                found["Delta-lognormal"].extend(delta_lognormal(frame))
        effects += scenario.effects(frame)
        found["Welch"].extend(welch(scenario.effects(frame, method="gaussian")))
    found["Default"] = sides(effects)
    return effects, {method: np.array(signs) for method, signs in found.items()}


def label(scenario):
    return scenario.name, f"{scenario.n:,} / {scenario.n_control:,}"


def rates(found, event):
    return [percent(np.mean(event(found[m]))) if found[m].size else "" for m in METHODS[1:]]


def false_alarm_rows():
    for scenario in scenarios():
        _, found = run(scenario, RUNS, 0.0, np.random.default_rng(0))
        yield *label(scenario), *false_alarms(found["Default"]), *rates(found, lambda s: s != 0)


def power_rows():
    for scenario in (s for s in scenarios() if s.lift):
        effects, found = run(scenario, LIFTED_RUNS, scenario.lift, np.random.default_rng(1))
        covered = [e.lift.lower <= scenario.lift <= e.lift.upper for e in effects if e.lift]
        # On these the default promises to be within 2 points of Welch's power.
        tame = scenario.n == scenario.n_control >= 500 and scenario.name in (
            "Normal",
            "Conversion 10%",
        )
        least = np.mean(found["Welch"] > 0) - 0.02 if tame else None
        power = percent(np.mean(found["Default"] > 0), least=least)
        others = rates(found, lambda s: s > 0)
        yield *label(scenario), f"{scenario.lift:+.0%}", percent(np.mean(covered)), power, *others


if __name__ == "__main__":
    print_table(
        f"A/A tests whose 95% interval excludes zero ({simulation_error(RUNS)})",
        ["Data", "Units, arm / control", "Default", "Its worse side", *METHODS[1:]],
        false_alarm_rows(),
    )
    print_table(
        f"Coverage of a planted lift, and power ({simulation_error(LIFTED_RUNS)})",
        ["Data", "Units, arm / control", "Lift", "Default's coverage", *METHODS],
        power_rows(),
    )
