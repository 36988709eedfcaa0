"""Whether shrunk lifts cover, predict a held-out half, and remove the winner's curse."""

import numpy as np
import polars as pl

import finetti
from benchmarks.calibration.harness import percent, print_table, public_data

RUNS = {20: 500, 200: 20, 2000: 3}
# Each gives true log ratios, in standard errors of a typical experiment.
SHAPES = {
    "Normal, SD 0.7": lambda rng, k: rng.normal(0, 0.7, k),
    "Normal, SD 1.5": lambda rng, k: rng.normal(0, 1.5, k),
    "Student's t(2) × 0.5": lambda rng, k: 0.5 * rng.standard_t(2, k).clip(-80, 80),
    "85% none, the rest SD 4": lambda rng, k: (rng.random(k) < 0.15) * rng.normal(0, 4, k),
    "Mostly small losses": lambda rng, k: rng.exponential(1.5, k) - 1.5,
}
ERROR = np.sqrt(2 * 0.95 / 0.05 / 20_000)
ASOS_IDS = ["experiment_id", "metric_id", "variant_id"]


def simulated(shape, experiments, rng):
    """A portfolio at 5% conversion with about 20,000 units an arm, and its true lifts."""
    lifts = np.expm1(ERROR * shape(rng, experiments))
    n = np.repeat(np.rint(20_000 * rng.lognormal(0, 0.8, experiments)).astype(int), 2)
    successes = rng.binomial(n, np.minimum(0.05 * (1 + np.outer(lifts, [0, 1])), 0.9).ravel())
    labels = {"experiment": np.repeat(np.arange(experiments), 2), "arm": [0, 1] * experiments}
    table = pl.DataFrame(labels | {"n": n, "successes": successes})
    return finetti.portfolio(table, experiment="experiment"), lifts


def simulated_rows():
    rng = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        covered, totals = {size: [] for size in RUNS}, []
        sums = {size: np.zeros(3) for size in RUNS}
        for size in (size for size, runs in RUNS.items() for _ in range(runs)):
            result, lifts = simulated(shape, size, rng)
            pairs = [(e, lift) for e, lift in zip(result.effects, lifts, strict=True) if e.shrunk]
            covered[size] += [
                e.shrunk.estimate.lower < x < e.shrunk.estimate.upper for e, x in pairs
            ]
            if (record := result.metrics[0]).gain:
                truth = sum(lift for effect, lift in pairs if effect.shipped)
                sums[size] += record.claimed, record.gain.median, truth
                totals.append(record.gain.lower < truth < record.gain.upper)
        raw, shrunk = sums[2000][:2] / sums[2000][2] - 1
        small = (f"{sums[size][1] / sums[size][2] - 1:+.0%}" for size in (20, 200))
        coverage = (percent(np.mean(each), least=0.92) for each in covered.values())
        yield name, *coverage, f"{raw:+.0%}", *small, within(shrunk), percent(np.mean(totals))


def within(excess):
    return (
        f"{excess:+.0%}"
        if "missed" not in percent(abs(excess), most=0.15)
        else f"**{excess:+.0%} (missed)**"
    )


def upworthy_halves(tests):
    """Each arm's impressions, split at random."""
    n, successes = tests["n"].to_numpy(), tests["successes"].to_numpy()
    first = np.random.default_rng(1).hypergeometric(successes, n - successes, n // 2)
    tests = tests.rename({"test": "experiment"})
    return (
        tests.with_columns(n=n // 2, successes=first),
        tests.with_columns(n=n - n // 2, successes=successes - first),
    )


def asos_halves(days):
    """The running totals at the day nearest half of each experiment's units, and the last."""
    days = days.drop_nulls().drop_nans().sort("time_since_start")
    off_half = (pl.col("count_c") / pl.col("count_c").max().over(ASOS_IDS[0]) - 0.5).abs()
    early = days.filter(off_half == off_half.min().over(ASOS_IDS[0]))
    return [long_form(each.group_by(ASOS_IDS).last()) for each in (early, days)]


def long_form(rows):
    arms = {"c": pl.lit("control"), "t": pl.format("variant {}", "variant_id")}
    names = {"n": "count", "mean": "mean", "variance": "variance"}
    parts = (
        rows.sort(ASOS_IDS).select(
            experiment="experiment_id",
            metric=pl.col("metric_id").cast(pl.String),
            arm=arm,
            **{name: f"{column}_{side}" for name, column in names.items()},
        )
        for side, arm in arms.items()
    )
    return pl.concat(parts).unique(
        ["experiment", "metric", "arm"], keep="first", maintain_order=True
    )


def log_ratio(lift):
    return np.log1p(lift.median), (np.log1p(lift.upper) - np.log1p(lift.lower)) / 3.92


def held_out(first, second, *, is_cumulative):
    """For each metric: first halves' raw, shrunk and error; second halves' raw and error; wins."""
    later = {(e.experiment, e.metric, e.arm): e for e in second.effects if e.lift}
    rows = {}
    for e in first.effects:
        if e.shrunk and (other := later.get((e.experiment, e.metric, e.arm))):
            if min(e.lift.lower, other.lift.lower) <= -1:
                continue
            (y, s), (y2, s2) = log_ratio(e.lift), log_ratio(other.lift)
            if is_cumulative:
                # What the later data add to the earlier is independent of them.
                if (added := s2**-2 - s**-2) < 0.2 * s**-2:
                    continue
                y2, s2 = (y2 / s2**2 - y / s**2) / added, added**-0.5
            won = e.discovery == "win" if is_cumulative else e.shipped
            rows.setdefault(e.metric, []).append(
                (y, np.log1p(e.shrunk.estimate.median), s, y2, s2, won)
            )
    return {metric: np.array(found).T for metric, found in sorted(rows.items())}


def one_normal(y, s):
    """The posterior means under the normal prior of greatest likelihood."""
    spreads = np.geomspace(s.min() / 100, np.abs(y).max(), 400)[:, None] ** 2
    centres = (y / (spreads + s**2)).sum(1, keepdims=True) / (1 / (spreads + s**2)).sum(1)[:, None]
    best = (np.log(spreads + s**2) + (y - centres) ** 2 / (spreads + s**2)).sum(1).argmin()
    return centres[best] + (y - centres[best]) * spreads[best] / (spreads[best] + s**2)


def real_rows():
    sets = {
        "ASOS": (public_data("asos_digital_experiments_dataset.csv"), asos_halves, "control"),
        "Upworthy": (public_data("upworthy.csv"), upworthy_halves, 0),
    }
    for name, (data, halves, control) in sets.items():
        results = (
            finetti.portfolio(half, experiment="experiment", control=control)
            for half in halves(data)
        )
        found = held_out(*results, is_cumulative=name == "ASOS")
        for metric, (y, shrunk, s, y2, s2, won) in found.items():
            guesses = np.array([y, shrunk, one_normal(y, s)])
            squares = ((guesses - y2) ** 2).mean(axis=1)
            true = squares - np.mean(s2**2)
            raw, honest = guesses[:2] @ won / (y2 @ won) - 1
            label = f"{name}, metric {metric}" if len(found) > 1 else name
            ratios = percent(true[1] / true[0], most=0.6), percent(true[2] / true[0])
            yield (
                label,
                f"{len(y):,}",
                *ratios,
                percent(squares[1] / squares[0]),
                f"{won.sum():.0f}",
                f"{raw:+.0%}",
                f"{honest:+.0%}",
            )


if __name__ == "__main__":
    print_table(
        "Simulated portfolios of 20, 200 and 2,000 experiments (500, 20 and 3 runs)",
        [
            "True lifts, in standard errors",
            *("Coverage, of 20", "200", "2,000"),
            "Winners' raw lifts overstate by",
            *("Shrunk, of 20", "200", "2,000"),
            "The total gain's coverage",
        ],
        simulated_rows(),
    )
    if public_data("upworthy.csv") is not None:
        print_table(
            "Real portfolios: squared error on a held-out half, as a share of the raw estimate's",
            [
                *(
                    "Data",
                    "Arms",
                    "Shrunk",
                    "One normal prior",
                    "Shrunk, with the half's own noise",
                ),
                *("Winners", "Their raw lifts overstate by", "Shrunk"),
            ],
            real_rows(),
        )
