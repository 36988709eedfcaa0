"""Whether predictions cover, gains are unbiased, plans have power and daily looks are safe."""

from dataclasses import replace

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
from finetti.inference.verdict import judge
from finetti.spec.inference import VerdictSpec
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.trials import SimulatedArm, Trials
from finetti.stats.sequential import sequential_tail

PREDICTIONS, GAINS, PLANS, WATCHED = 600, 400, 1500, 1000
LOOKS = 30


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


def daily_looks(rng):
    """Counts on a fine grid of values, analysed as `finetti.check` analyses them."""
    scores = np.linspace(-4, 6, 101)
    masses = np.exp(-(scores**2) / 2)
    heavy = Atoms(np.r_[0, np.exp(2 * scores)], np.r_[0.7, 0.3 * masses / masses.sum()])
    for name, population, daily in [
        ("Normal", Atoms(scores, masses), (1000, 1000)),
        ("0.2% conversions", Atoms(np.array([0.0, 1.0]), np.array([0.998, 0.002])), (100, 900)),
        ("70% zeros, lognormal tail", heavy, (500, 500)),
        ("70% zeros, lognormal tail", heavy, (10, 990)),
    ]:
        counts, smallest = [0.0, 0.0], []
        for look in range(1, LOOKS + 1):
            days = [SimulatedArm.sampled(population, n, WATCHED, rng).counts for n in daily]
            counts = [so_far + day for so_far, day in zip(counts, days, strict=True)]
            arms = [SimulatedArm.on(population, each) for each in counts]
            exact, gaussian = (Trials(*arms, prior).chance_above() for prior in ("default", None))
            tail = sequential_tail(0.025, *(look * n for n in daily))
            demands = [(exact, tail), (exact, 0.025), (gaussian, tail)]
            smallest.append([np.minimum(p, 1 - p) < needed for p, needed in demands])
        ours, *others = np.any(smallest, axis=0).mean(axis=1)
        yield (
            name,
            f"{daily[0]:,} and {daily[1]:,}",
            percent(ours, most=0.05),
            *map(percent, others),
        )


def asos_histories(rows):
    """For each variant and metric, its effect at every look that has a variance."""
    rows = rows.drop_nulls().drop_nans().sort("time_since_start")
    for _, series in rows.group_by("experiment_id", "variant_id", "metric_id"):
        looks = series.with_row_index("look")
        table = pl.concat(
            looks.select(
                "look", arm=pl.lit(s), n=f"count_{s}", mean=f"mean_{s}", variance=f"variance_{s}"
            )
            for s in "ct"
        )
        effects = finetti.compare(table, arm="arm", control="c", by="look").effects[1:]
        ordered = sorted(effects, key=lambda effect: int(effect.segment))
        yield [replace(effect, segment=None) for effect in ordered]


def asos(rows):
    histories = list(asos_histories(rows))

    def verdict(effect, **options):
        decision = judge([effect], VerdictSpec(**options), withheld=None).decision
        return decision if decision in ("ship", "do not ship") else None

    finals = [verdict(history[-1]) for history in histories]
    yield "Once, at the end", len(histories), sum(map(bool, finals)), 0, 0
    for name, sequential in [("At every look", False), ("At every look, --sequential", True)]:
        firsts = [
            next(filter(None, (verdict(effect, sequential=sequential) for effect in history)), None)
            for history in histories
        ]
        unconfirmed = [h for h, a, b in zip(histories, firsts, finals, strict=True) if a and a != b]
        # Chance alone takes under 1 in 1,000 series this far, so their effects changed over time.
        real = sum(
            any(e.difference and abs(e.difference.mean) > 4.5 * e.difference.sd for e in history)
            for history in unconfirmed
        )
        yield name, len(histories), sum(map(bool, firsts)), len(unconfirmed), real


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
    print_table(
        f"A/A tests with a verdict at any of {LOOKS} looks ({simulation_error(WATCHED)})",
        ["Simulated data", "Units a day", "--sequential", "Without it", "With --method gaussian"],
        daily_looks(random),
    )
    if (daily_rows := public_data("asos_digital_experiments_dataset.csv")) is not None:
        print_table(
            "Verdicts on the ASOS experiments' cumulative rows, each variant and metric alone",
            [
                *("Judged", "Series", "Reach a verdict", "Not the verdict at the end"),
                "Of those, passed 4.5 standard errors",
            ],
            asos(daily_rows),
        )
