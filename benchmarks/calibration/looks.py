"""What planned looks cost in false verdicts and in units, and what a futility stop costs."""

import numpy as np
import polars as pl
from scipy import optimize, stats

import finetti
from benchmarks.calibration import metrics
from benchmarks.calibration.harness import (
    FALSE_ALARMS,
    missed,
    percent,
    print_table,
    simulation_error,
)
from finetti.stats.dirichlet.trials import SimulatedArm, Trials, grown
from finetti.stats.sequential import planned_tail

WALKS, RUNS, LOOKS = 100_000, 2000, 14
# The standard errors that a lift spans where a fixed test has 80% power.
_SIGNAL = stats.norm.ppf([0.975, 0.8]).sum()
_PLANNED = 8_400_000


def verdict(score, share, looks):
    """The verdict on a difference of so many standard errors, at this share of the plan."""
    n = round(share * _PLANNED / 2)
    table = {"arm": [0, 1], "n": n, "mean": [1.0, 1 + score * np.sqrt(2 / n)], "sd": 1.0}
    return finetti.compare(pl.DataFrame(table), planned_units=_PLANNED, looks=looks).verdict


def futile_below(share, looks):
    """The score under which `compare` calls a test futile, by bisection."""
    if not verdict(0, share, looks).futile:
        return 0.0
    return optimize.bisect(lambda z: verdict(z, share, looks).futile - 0.5, 0, 3, xtol=0.002)


def multiple(found, most):
    if most is not None and found > most:
        missed.append(found)
        return f"**{found:.2f} (missed)**"
    return f"{found:.2f}"


def gaussian_row(looks, taken, rng, most=None, average=None):
    shares = np.arange(1, 2 * taken + 1) / taken
    needed = stats.norm.isf([1 - verdict(0, s, looks).progress.threshold for s in shares])
    noise = rng.normal(size=(WALKS, 2 * taken)).cumsum(axis=1) / np.sqrt(taken * shares)
    false = (np.abs(noise) > needed).any(axis=1).mean()
    shares, needed, noise = shares[:taken], needed[:taken], noise[:, :taken]

    def scores(size):
        return noise + _SIGNAL * np.sqrt(size * shares)

    size = optimize.bisect(lambda x: (scores(x) > needed).any(axis=1).mean() - 0.8, 1, 2, xtol=1e-3)
    futile = np.array([*(futile_below(share, looks) for share in shares[:-1]), np.inf])

    def ends(scores, floor):
        return ((np.abs(scores) > needed) | (np.abs(scores) < floor)).argmax(axis=1)

    real, last = scores(size), np.where(shares < 1, 0, np.inf)
    power = (real > needed)[np.arange(WALKS), ends(real, futile)].mean()
    return (
        f"--looks {looks}" if looks else f"Any looks, taken {taken} times",
        percent(false, most=0.055),
        multiple(size, most),
        multiple(size * shares[ends(real, last)].mean(), average),
        percent(0.8 - power, most=0.02),
        f"{size * shares[ends(noise, futile)].mean():.2f}",
    )


def shape_rows(rng):
    shares = np.arange(1, LOOKS + 1) / LOOKS
    tails = np.array([[planned_tail(0.025, share, LOOKS)] for share in shares])
    for scenario in metrics.scenarios():
        units, sizes, found = (
            metrics.population(scenario.draw),
            (scenario.n, scenario.n_control),
            [],
        )
        for _ in range(RUNS // metrics.BATCH):
            arms = (grown(units.masses, n * shares, metrics.BATCH, rng) for n in sizes)
            looks = ([SimulatedArm.on(units, c) for c in pair] for pair in zip(*arms, strict=True))
            chances = np.array([Trials(*pair, "default").chance_above() for pair in looks])
            found.append((np.minimum(chances, 1 - chances) < tails).any(axis=0))
        yield *metrics.label(scenario.name, sizes), percent(np.mean(found), most=FALSE_ALARMS)


if __name__ == "__main__":
    random = np.random.default_rng(0)
    print_table(
        f"Planned looks on Gaussian data: units for 80% power, as multiples of a fixed test's "
        f"({simulation_error(WALKS)})",
        [
            *("Rule", "False verdicts, to twice the plan", "Most units", "Average, if real"),
            *("Power lost to futility", "Average with futility, if no effect"),
        ],
        [
            gaussian_row(5, 5, random),
            gaussian_row(LOOKS, LOOKS, random, most=1.06, average=0.80),
            gaussian_row(None, LOOKS, random),
            gaussian_row(None, 60, random),
        ],
    )
    print_table(
        f"A/A tests with a verdict at any of {LOOKS} planned looks ({simulation_error(RUNS)})",
        ["Data", "Planned units, arm / control", "False verdicts"],
        shape_rows(random),
    )
