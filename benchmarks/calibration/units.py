"""False alarms and power with clusters and covariates, and on arms that do not overlap.

Every run here is sketched from its rows and gets the exact posterior that `finetti.compare` gives.
"""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration import shapes
from benchmarks.calibration.harness import (
    Scenario,
    Yardstick,
    both_rates,
    chance_signs,
    false_alarms,
    percent,
    permutation_signs,
    print_table,
    simulation_error,
    welch_signs,
)
from finetti.inference.arms.evidence import gather_evidence
from finetti.inference.arms.posterior import contrasts
from finetti.spec.inference import VerdictSpec

RUNS = 2000
LIFTED_RUNS = 400
FEW_RUNS = 200
CLUSTER, BEFORE = {"cluster": "cluster"}, {"adjust": ["before"]}


def several(count):
    return {"adjust": [f"c{i}" for i in range(count)]}


SCENARIOS = [
    Scenario("Equal clusters", shapes.equal_clusters, 20, 20, "x", 0.1, CLUSTER),
    Scenario("Unequal clusters", shapes.unequal_clusters, 20, 20, "x", 0.1, CLUSTER),
    Scenario("Unequal clusters", shapes.unequal_clusters, 20, 180, "x", 0.1, CLUSTER),
    Scenario("A cluster with 30%", shapes.one_giant_cluster, 20, 20, "x", 0.1, CLUSTER),
    Scenario("Adjusted mean", shapes.with_history, 50, 50, "x", 0.5, BEFORE),
    Scenario("Adjusted mean", shapes.with_history, 100, 1900, "x", 0.3, BEFORE),
    Scenario("Adjusted ratio", shapes.with_history, 100, 900, "x/y", 0.3, BEFORE),
    Scenario("Adjusted whales", shapes.persistent_whales, 200, 1800, "x", 1, BEFORE),
    Scenario("12 covariates", shapes.many_covariates(12, 1), 70, 70, "x", 0.4, several(12)),
]
WIDTHS = [
    *SCENARIOS[4:],
    Scenario("Opposite slopes", shapes.unlike_slopes, 200, 3800, options=BEFORE),
    Scenario("A useless covariate", shapes.many_covariates(1, 0), 30, 570, options=several(1)),
    Scenario("12 useless covariates", shapes.many_covariates(12, 0), 70, 70, options=several(12)),
]
APART = [
    Scenario("Normal", shapes.normal, 4, 4),
    Scenario("Normal", shapes.normal, 1000, 1000),
    Scenario("Lognormal", shapes.lognormal, 30, 30),
    Scenario("Lognormal", shapes.lognormal, 950, 50),
    Scenario("Revenue per order", shapes.orders, 200, 200, "x/y"),
    Scenario("Unequal clusters", shapes.unequal_clusters, 20, 20, options=CLUSTER),
]


def sketched(scenario, frame):
    """The metric's sketch, and the place of each run in it."""
    options = {"arm": "arm", "by": "run", "metrics": [scenario.metric], **scenario.options}
    (metric,) = finetti.sketch(frame, **options).metrics
    places = {group.place for group in metric.groups if group.place}
    return metric, sorted(places, key=lambda place: int(place[0][1]))


def analysed(scenario, frame):
    """Each run's evidence. A run is an experiment of its own, so its balance is its own too."""
    metric, places = sketched(scenario, frame)
    return [gather_evidence(metric, *(metric.cells(arm, at) for arm in "10")) for at in places]


def unit_rows(scenario, frame):
    """Each run's units for the permutation test: cluster totals, or pooled residuals."""
    if "cluster" in frame.columns:
        frame = frame.group_by("run", "arm", "cluster").agg(pl.sum("x"), y=pl.len()).sort("cluster")
    for run in frame.sort("run", -pl.col("arm"), maintain_order=True).partition_by("run"):
        x = run["x"].to_numpy()
        is_ratio = scenario.metric == "x/y" or "cluster" in run.columns
        y = run["y"].to_numpy() if is_ratio else np.ones(len(x))
        known = run.select(scenario.options.get("adjust", "x")).to_numpy()
        if "adjust" in scenario.options:
            known = np.hstack([np.nan_to_num(known), np.isnan(known)])
            known -= known.mean(axis=0)
            x = x - known @ np.linalg.lstsq(known, x - x.sum() / y.sum() * y)[0]
        yield np.array([x, y])


def verdicts(scenario, runs, lift, rng):
    """The default's contrasts and signs, and Welch's signs; and the frames of the runs."""
    frames = list(scenario.frames(runs, rng, lift))
    batch = [evidence for frame in frames for evidence in analysed(scenario, frame)]
    found = contrasts(batch, VerdictSpec())
    estimates, variances = np.array(
        [[(s.estimate, s.variance) for s in e.samples] for e in batch]
    ).T
    welch = welch_signs(estimates[0] - estimates[1], variances, (scenario.n, scenario.n_control))
    return found, chance_signs([each.p_greater for each in found]), welch, frames


def label(scenario):
    return scenario.name, f"{scenario.n:,} / {scenario.n_control:,}"


def false_alarm_rows():
    for s in SCENARIOS:
        _, default, welch, _ = verdicts(s, RUNS, 0.0, np.random.default_rng(0))
        yield *label(s), *false_alarms(default), *both_rates(welch)


def power_rows(yardstick):
    for s in SCENARIOS:
        uneven, rng = s.n != s.n_control, np.random.default_rng(1)
        for lift in [s.lift, 1 / (1 + s.lift) - 1][: 1 + uneven]:
            found, default, welch, frames = verdicts(s, LIFTED_RUNS, lift, rng)
            shuffled = permutation_signs((r for f in frames for r in unit_rows(s, f)), s.n, rng)
            powers = [np.mean(signs == np.sign(lift)) for signs in (default, shuffled, welch)]
            covered = np.mean(chance_signs([c.lift.cdf(lift) for c in found if c.lift]) == 0)
            cells = yardstick.cells(*powers[:2], uneven=uneven)
            yield *label(s), f"{lift:+.0%}", percent(covered), *cells, percent(powers[2])


def width_rows():
    for s in WIDTHS:
        (frame,) = s.frames(FEW_RUNS, np.random.default_rng(2))
        plain = Scenario(s.name, s.draw, s.n, s.n_control, s.metric)
        ends = [
            [c.difference.quantile([0.025, 0.975]) for c in contrasts(batch, VerdictSpec())]
            for batch in (analysed(s, frame), analysed(plain, frame))
        ]
        ratios = np.divide(*np.diff(ends)[..., 0])
        yield *label(s), f"{np.median(ratios):.2f}", percent(np.mean(ratios > 1.02), most=0.05)


def apart_rows():
    for s in APART:
        (frame,) = s.frames(FEW_RUNS, np.random.default_rng(3))
        frame = frame.with_columns(pl.col("x") * (1 + 99_999 * pl.col("arm")))
        lifts = [(e.observed / e.observed_control - 1, e.lift) for e in s.effects(frame)]
        held = [bool(lift) and lift.lower <= seen <= lift.upper for seen, lift in lifts]
        covered = [bool(lift) and lift.lower <= 99_999 <= lift.upper for _, lift in lifts]
        yield *label(s), percent(np.mean(held), least=1), percent(np.mean(covered))


def main():
    first, yardstick = ["Data", "Units, arm / control"], Yardstick()
    print_table(
        f"Clusters and covariates: A/A tests whose 95% interval excludes zero "
        f"({simulation_error(RUNS)})",
        [*first, "Default", "Its worse side", "Welch", "Its worse side"],
        false_alarm_rows(),
    )
    print_table(
        f"Clusters and covariates: coverage and power ({simulation_error(LIFTED_RUNS)})",
        [*first, "Lift", "Coverage", "Default", "Permutation", "Welch"],
        power_rows(yardstick),
    )
    yardstick.print_mean()
    print_table(
        f"The adjusted interval's width, as a multiple of the unadjusted ({FEW_RUNS} runs)",
        [*first, "Median", "Runs over 1.02"],
        width_rows(),
    )
    print_table(
        f"An arm 100,000 times the control: what the interval for lift holds ({FEW_RUNS} runs)",
        [*first, "The observed lift", "The true lift"],
        apart_rows(),
    )


if __name__ == "__main__":
    main()
