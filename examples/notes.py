"""Redo David Draper's lecture notes with finetti, printing our figure beside each of theirs.

Run ``python examples/notes.py [FOLDER]``. Given a folder, it also draws the notes' plots there.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from scipy import stats

import finetti
from finetti import datasets, plots

# (n, mean, SD) of the treatment and of the control, as the notes print them.
E1 = (12_234_293, 9.128, 129.7), (12_231_500, 9.203, 147.8)
E2 = (128_349, 1080.8, 33095.8), (128_372, 1016.2, 36484.9)

# The borrowing examples' treatment, and the sizes and SDs of their two and ten control groups.
TREATMENT = 12_234_293, 9.286, 129.7
TWO = [12_231_500, 12_232_367], [147.8, 140.1]
TEN = (
    12_230_000 + np.array([2834, 3905, 2724, 2184, 1697, 1778, 2383, 2949, 3349, 2636]),
    [144.6, 141.4, 143.9, 139.7, 139.3, 144.0, 130.1, 138.3, 143.0, 142.2],
)

# What to draw, by file name. Each is called with ``ax=``.
figures = {}


def show(title, labels, printed, ours):
    """Print a table. ``printed`` is the notes' figures as text, with a dash where there is none."""
    print(f"\n{title}\n{'':<44}{'notes':>12}{'finetti':>14}")
    for label, theirs, value in zip(labels, printed.split(), ours, strict=True):
        print(f"  {label:<42}{theirs:>12}{value:>14{'.0f' if value >= 1e6 else '.6g'}}")


def each(label, names):
    return [label.format(name) for name in names]


def summary(*groups):
    """A summary table whose first group is the treatment T, followed by C1, C2, ..."""
    names = ["T", *each("C{}", range(1, len(groups)))]
    rows = [(name, *group) for name, group in zip(names, groups, strict=True)]
    return pl.DataFrame(rows, schema=["group", "n", "mean", "sd"], orient="row")


def likelihood():
    samples = {f"{s} of {n}": finetti.Bernoulli(s, n) for s, n in [(72, 400), (288, 1600)]}
    labels = ["MLE", "information", "standard error", *each("95% Wald, {}", ["lower", "upper"])]
    labels += each("95% Beta posterior, {}", ["lower", "upper"])
    for name, deaths in samples.items():
        ours = [deaths.mle, deaths.information, deaths.standard_error, *deaths.wald_interval()]
        ours += [*deaths.posterior().quantile([0.025, 0.975])]
        show(f"Heart attacks: {name} died", labels, "0.18 - - - - - -", ours)
    figures["likelihood"] = lambda ax: plots.likelihood(samples, ax=ax)
    figures["log-likelihood"] = lambda ax: plots.likelihood(samples, log=True, ax=ax)


def dirichlet():
    model, pairs = finetti.Dirichlet([5, 1, 2]), np.triu_indices(3)
    show(
        "Dirichlet(5, 1, 2): the notes simulate, and ours are exact",
        each("mean {}", "123") + each("covariance {}", ["11", "12", "13", "22", "23", "33"]),
        "0.62585 0.12476 0.24939 0.026033 -0.008740 -0.017293 0.012164 -0.003423 0.020716",
        [*model.mean, *model.covariance[pairs]],
    )


def ihga():
    trial = datasets.ihga()
    columns = {"arm": "group", "metrics": "hospitalizations", "count": "people"}
    arms = finetti.describe(trial, **columns).arms
    show(
        "IHGA: hospital stays",
        [f"{arm.arm} {name}" for arm in arms for name in ("n", "mean", "SD")],
        "287 0.944 1.239 285 0.768 1.008",
        [figure for arm in arms for figure in (arm.n, arm.mean, arm.sd)],
    )
    prior = finetti.Dirichlet([0.001] * 8)
    printed = {
        "control": "0.4808 0.2683 0.1603 0.04177 0.02785 0.01395 3.2e-6 0.00696 "
        "0.0294 0.0261 0.0217 0.0118 0.00967 0.00691 0.00010 0.00488",
        "treatment": "0.5157 0.2913 0.1298 0.04560 0.01055 0.00352 0.00351 3.4e-6 "
        "0.0296 0.0269 0.0199 0.0123 0.00603 0.00350 0.00349 0.00011",
    }
    labels = each("share with {} stays, mean", range(8)) + each("share with {} stays, SD", range(8))
    for arm, theirs in printed.items():
        shares = prior.update(trial.filter(group=arm)["people"])
        show(f"IHGA: the {arm}'s Dirichlet posterior", labels, theirs, [*shares.mean, *shares.sd])

    (effect,) = finetti.compare(trial, **columns, prior=prior).effects
    quantiles = each("{} quantile", ["2.5%", "50%", "97.5%"])
    show(
        "IHGA: treatment's mean over control's",
        ["mean", "SD", *quantiles],
        "0.8189 0.08998 0.6571 0.8138 1.0093",
        [1 + effect.lift.mean, effect.lift.sd, *1 + effect.lift.quantile([0.025, 0.5, 0.975])],
    )
    figures["ihga"] = lambda ax: plots.lift(effect, ax=ax)

    group, stays, people = trial
    fit = finetti.poisson_lognormal(stays, group == "treatment", people)
    lower, upper = np.exp(fit.wald_interval()[1])
    show(
        "IHGA: the same ratio from the random-effects Poisson model",
        ["95% Wald, lower", "MLE", "95% Wald, upper"],
        "- - -",
        [lower, np.exp(fit.mle[1]), upper],
    )


def bootstrap_against_process():
    process = finetti.DirichletProcess.empirical([0, 1], [9, 1])
    rng = np.random.default_rng(0)
    sticks = [process.stick_breaking(rng=rng) for _ in range(5000)]
    means = {
        "exact posterior": process.mean_distribution().draws(100_000, rng=rng),
        "stick-breaking": np.array([f.weights @ f.values for f in sticks]),
        "frequentist bootstrap": rng.choice([0] * 9 + [1], (100_000, 10)).mean(axis=1),
    }
    show(
        "The mean of nine 0s and a 1, by simulation: the bootstrap is not DP(n, F_n)",
        each("skewness, {}", means) + each("chance of 0, {}", means),
        "- - - - - -",
        [*map(stats.skew, means.values()), *(np.mean(m == 0) for m in means.values())],
    )


def central_limit():
    table = finetti.central_limit_table(328.9, 266_640, [10**k for k in range(8)])
    sizes = [f"{row.n:,}" for row in table]
    show(
        "E1's control: the mean of n values (equation 9)",
        each("skewness, n = {}", sizes) + each("kurtosis, n = {}", sizes),
        "328.9 104.0 32.9 10.4 3.3 1.0 0.3 0.1 266640.0 26664.0 2666.4 266.6 26.7 2.7 0.3 0.0",
        [row.skewness for row in table] + [row.kurtosis for row in table],
    )


def gaussian_lift():
    for name, arms, printed in [
        ("E1", E1, "-0.00818 0.00608 0.0892"),
        ("E2", E2, "0.06365 0.1401 0.6752"),
    ]:
        (effect,) = finetti.compare(summary(*arms), control="C1").effects
        show(
            f"{name}: Gaussian lift from the printed means and SDs (equation 10)",
            ["mean", "SD", "chance above 0"],
            printed,
            [effect.lift.mean, effect.lift.sd, 1 - effect.lift.cdf(0.0)],
        )
    title = "E2's segment: Gaussian lift from its printed mean and SD"
    show(title, ["chance above 0"], "0.5637", [stats.norm.sf(0, 0.05496, 0.3426)])


def simulated_experiment(name, rows, printed_shapes, printed_lift):
    """The rows of E1 and E2 are not public, so these figures can only resemble the notes'."""
    title = f"{name}, SIMULATED rows (the real ones are not public)"
    sketch = finetti.sketch(rows)
    arms = finetti.describe(sketch).arms
    if printed_shapes:
        names = ["n", "share_zero", "mean", "sd", "skewness", "kurtosis"]
        labels = [f"{arm.arm} {name}" for arm in arms for name in names]
        show(title, labels, printed_shapes, [getattr(a, name) for a in arms for name in names])
    (effect,) = finetti.compare(sketch, prior="none").effects
    gaussian = effect.gaussian_lift or effect.gaussian_difference
    show(
        f"{title}: lift",
        ["estimate", "chance above 0, exact", "chance above 0, Gaussian"],
        printed_lift,
        [effect.observed / effect.observed_control - 1, effect.p_better, 1 - gaussian.cdf(0.0)],
    )
    bands = {arm.arm: arm.cdf_band() for arm in arms}
    figures[f"{name} cdf"] = lambda ax: plots.cdf_bands(bands, title=f"{name}, simulated", ax=ax)
    figures[f"{name} lift"] = lambda ax: plots.lift(effect, ax=ax)


def simulated_experiments():
    shapes = "12231500 0.907 9.203 147.8 328.9 266640 12234293 0.907 9.128 129.7 157.6 59247"
    simulated_experiment("E1", datasets.e1(), shapes, "-0.00818 0.0894 0.0892")
    shapes = "128372 0.700 1016.2 36484.9 289.1 92750 128349 0.701 1080.8 33095.8 205.9 52888"
    simulated_experiment("E2", datasets.e2(), shapes, "0.06365 0.6955 0.6752")
    simulated_experiment("E2 segment", datasets.e2_segment(), None, "0.05496 0.5075 0.5637")


def borrowed(means, design, bound, **options):
    """The notes' model (equation 13): a uniform prior on sigma, and lift against the reservoir."""
    table = summary(TREATMENT, *zip(design[0], means, design[1], strict=False))
    options |= {"against": "reservoir", "sigma_prior": f"uniform:{bound}"}
    return finetti.borrow(table, treatment="T", control="C1", **options)


def show_borrowing(title, means, design, bound, printed):
    result = borrowed(means, design, bound)
    lift, reservoir = result.effects[0].lift, result.reservoir
    groups = [group.label for group in reservoir.groups]
    labels = ["reservoir mean", "reservoir SD", "lift mean", "lift SD", "chance lift is above 0"]
    ours = [reservoir.mean.mean, reservoir.mean.sd, lift.mean, lift.sd, 1 - lift.cdf(0.0)]
    shrunk = [group.shrunk for group in reservoir.groups]
    show(
        f"Borrowing: {title}, A = {bound}",
        labels + each("{} mean", groups) + each("{} SD", groups),
        printed,
        ours + [group.mean for group in shrunk] + [group.sd for group in shrunk],
    )
    figures[f"sigma, {title}, A {bound}"] = lambda ax: plots.sigma(result, ax=ax)


def borrowing():
    printed = "9.203 0.04217 0.008904 0.006165 0.9276 - -"
    show_borrowing("one control", [9.203], TWO, 0.001, printed)
    printed = "9.204 0.03458 0.008973 0.005538 0.9487 9.203 9.204 0.03263 0.03196"
    show_borrowing("two close controls", [9.203, 9.204], TWO, 0.05, printed)
    printed = "9.203 0.04563 0.009011 0.006434 0.9231 9.203 9.204 0.03535 0.03426"
    show_borrowing("two close controls", [9.203, 9.204], TWO, 0.1, printed)
    show_borrowing("two close controls", [9.203, 9.204], TWO, 2, "- " * 9)
    # The notes do not give A for the rest. These values reproduce their tables.
    printed = "9.213 0.04543 0.007976 0.006391 0.8983 9.209 9.217 0.03542 0.03426"
    show_borrowing("two controls further apart", [9.203, 9.222], TWO, 0.1, printed)
    means = [9.193, 9.204, 9.191, 9.222, 9.206, 9.191, 9.208, 9.211, 9.209, 9.197]
    printed = """9.203 0.01391 0.008974 0.004299 0.9817
        9.202 9.204 9.202 9.205 9.204 9.202 9.204 9.204 9.204 9.203
        0.01823 0.01807 0.01817 0.01821 0.01803 0.01825 0.01769 0.01805 0.01808 0.01811"""
    show_borrowing("ten close controls", means, TEN, 0.1, printed)
    means = [9.082, 9.211, 9.048, 9.437, 9.235, 9.050, 9.260, 9.300, 9.274, 9.133]
    printed = """9.203 0.04762 0.009052 0.006589 0.9195
        9.094 9.210 9.063 9.416 9.232 9.065 9.255 9.291 9.267 9.140
        0.03996 0.03867 0.03984 0.03981 0.03818 0.03996 0.03592 0.03818 0.03911 0.03888"""
    show_borrowing("ten scattered controls", means, TEN, 0.35, printed)


def calibration():
    result = borrowed([9.203, 9.204], TWO, 0.05, calibrate=True, sigma=0.01, seed=0)
    rows = [row for row in result.calibration.coverage if row.bound in (0.02, 0.05, 0.1, 0.5, 2)]
    show(
        "Borrowing: the calibration of A that the notes propose, simulated at sigma = 0.01",
        [f"coverage of the 95% interval, A = {row.bound:g}" for row in rows],
        "- " * len(rows),
        [row.least[-1] for row in rows],
    )
    figures["calibration"] = lambda ax: plots.calibration(result, ax=ax)


SECTIONS = (
    likelihood,
    ihga,
    dirichlet,
    bootstrap_against_process,
    simulated_experiments,
    central_limit,
    gaussian_lift,
    borrowing,
    calibration,
)


def main(folder=None):
    for section in SECTIONS:
        section()
    if folder:
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, draw in figures.items():
            figure = Figure(layout="constrained")
            draw(ax=figure.subplots())
            figure.savefig(Path(folder) / f"{name.replace(',', '').replace(' ', '-')}.png")


if __name__ == "__main__":
    main(*sys.argv[1:2])
