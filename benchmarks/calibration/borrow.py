"""Coverage and width of borrowed intervals, on simulated control groups.

``python -m benchmarks.calibration.borrow RUNS`` sets the runs for each row of the last two tables.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import norm

import finetti
from benchmarks.calibration.harness import percent, print_table, simulation_error
from finetti.inference.borrowing.controls import Controls
from finetti.inference.borrowing.models import fit_model
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group
from finetti.sketching.model import MetricSketch
from finetti.spec.borrowing import PoolSpec
from finetti.spec.inference import VerdictSpec
from finetti.spec.metric import Metric
from finetti.stats.distributions.relative import Difference

LEAST_COVERAGE = 0.92
FIGURES = Path(__file__).parents[2] / "tests" / "notes_figures.json"
GAUSSIAN, HDP, EVEN_ODDS = {}, {"model": "hdp"}, {"exchangeable": 0.5}
UNGUARDED_HDP = HDP | {"exchangeable": 1}


def intervals(cells, models, seed=0):
    """The difference's 95% interval with no borrowing, then under each of the models.

    ``cells`` are the treatment's, the own control's and the others'. This is what `borrow` does
    for its first effect, without the rest of its readout.
    """
    labels = [str(place) for place in range(len(cells))]
    groups = dict(zip(map(Group, labels), cells, strict=True))
    metric = MetricSketch(Metric("x", "mean", "x"), groups)
    controls = Controls.of(metric, "0", labels[1:], VerdictSpec(draws=2000, seed=seed))
    alone = controls.own.posterior
    fits = (fit_model(controls, PoolSpec(**options)) for options in models)
    found = [fit.control for fit in fits] if controls.own.error else [alone] * len(models)
    treatment = controls.treatment.posterior
    return np.array(
        [Difference(treatment, each).quantile([0.025, 0.975]) for each in [alone, *found]]
    )


def gaussian_row(groups, treatment_size, other_size, rng):
    """Coverage at every conflict, by integrating over both arms' errors.

    The own control's error is the unit. ``gap`` is its estimate less the others' average, so only
    the others' scatter about their average is simulated.
    """
    n, gaps, conflicts = 1e6, np.arange(0, 9.1, 0.75), np.arange(0, 6.1, 0.25)
    ends = []
    for _ in range(1 if groups == 2 else 6):
        scatter = rng.normal(0, other_size**-0.5, groups - 1)
        others = [Cells.of_moments(n * other_size, 1e4 + x, n) for x in scatter - scatter.mean()]
        for gap in (*-gaps[:0:-1], *gaps):
            arms = [Cells.of_moments(n * size, 1e4 + gap, n) for size in (treatment_size, 1)]
            ends.append((gap, *intervals(arms + others, [GAUSSIAN, EVEN_ODDS]).ravel()))
    gap, ends = np.array(ends)[:, 0], np.array(ends)[:, 1:].reshape(-1, 3, 2)
    others_variance = 1 / other_size / (groups - 1)
    weights = norm.pdf(gap, conflicts[:, None], np.sqrt(1 + others_variance))
    weights /= weights.sum(axis=1, keepdims=True)
    own_error = (gap - conflicts[:, None]) / (1 + others_variance)
    spread = np.sqrt(1 / treatment_size + others_variance / (1 + others_variance))
    held = np.diff(norm.cdf(ends, own_error[..., None, None], spread))[..., 0]
    worst = np.einsum("cg,cgm->cm", weights, held).min(axis=0)
    widths = weights[0] @ np.diff(ends)[..., 0]
    return (
        groups,
        f"{treatment_size}x, {other_size}x",
        percent(worst[1], least=LEAST_COVERAGE),
        percent(1 - widths[1] / widths[0], least=0.08 if groups == 10 else None),
        percent(worst[2]),
    )


def bounds_for_the_notes():
    """`--calibrate` on the notes' designs, against an independent simulation of 400,000 runs."""
    figures = json.loads(FIGURES.read_text())
    table = figures["calibration_of_A"]
    for name, expected in table["results"].items():
        groups, sigma = name.split("_sigma")
        case = {"N2": "hierarchical_N2_A0.1", "N10": "hierarchical_N10_small"}[groups]
        inputs = figures["cases"][case]["inputs"]
        data = pl.DataFrame({x: [inputs[f"{x}_T"], *inputs[f"{x}_C"]] for x in ("n", "mean", "sd")})
        options = {"calibrate": True, "sigma": sigma, "runs": 100_000, "seed": 0}
        data = data.with_row_index("group")
        found = finetti.borrow(data, treatment=0, control=1, **options).calibration
        ours = {row.bound: row.least for row in found.coverage}
        gaps = [np.subtract(ours[float(a)], x) for a, x in expected["coverage_by_A"].items()]
        nominal = expected["A_nominal"]
        yield (
            *(groups[1:], sigma, f"{found.best:g}", "yes" if found.works else "no"),
            f"{min(nominal)} to {max(nominal)}",
            percent(np.abs(gaps).max(), most=table["tol_coverage"]),
        )


def rows_of(values):
    return Cells.of_values(*np.unique(values, return_counts=True))


def summary_of(values):
    return Cells.of_moments(len(values), values.mean(), values.var(ddof=1))


def rare(rng, n, factor):
    return (rng.random(n) < 0.004 * factor).astype(float)


def heavy(rng, n, factor):
    return factor * (rng.random(n) < 0.3) * rng.lognormal(0, 1.8, n)


def bell(rng, n, factor):
    return rng.normal(10 * factor, 1, n)


def simulated_row(name, draw, sizes, factors, models, runs, rng, kept=rows_of):
    """A/A tests with nine other groups, whose means are ``factors`` times the experiment's."""
    found = []
    for run in range(runs):
        arms = [draw(rng, n, 1) for n in sizes[:2]]
        others = [draw(rng, sizes[2], factor) for factor in np.broadcast_to(factors, 9)]
        if np.ptp(np.concatenate(arms)):
            found.append(intervals([kept(values) for values in arms + others], models, run))
    ends = np.array(found)
    coverage = ((ends[..., 0] <= 0) & (ends[..., 1] >= 0)).mean(axis=0)
    widths = np.diff(ends)[..., 0].mean(axis=0)
    # A rate counts as missed only if the simulation's own noise cannot explain it.
    least = LEAST_COVERAGE - 2 * np.sqrt(0.08 * 0.92 / runs)
    cells = [
        f"{percent(rate, least=None if options == UNGUARDED_HDP else least)} ({ratio:.2f})"
        for options, rate, ratio in zip(models, coverage[1:], widths[1:] / widths[0], strict=True)
    ]
    return name, percent(coverage[0]), *cells


SMALL_OR_SKEWED = [
    ("0.4% of 1,000, others alike", rare, (1000, 1000, 1000), 1),
    ("0.4% of 1,000, others at 0.3x", rare, (1000, 1000, 1000), 0.3),
    ("0.4% of 1,000, others at 2x", rare, (1000, 1000, 1000), 2),
    ("Gaussian, 5 each, others 2.2 errors up", bell, (5, 5, 5), 1.1),
]
HEAVY_TAILED = [
    ("Alike, 2,000 each", heavy, (2000, 2000, 2000), 1),
    ("Others at 0.65x", heavy, (2000, 2000, 2000), 0.65),
    ("Others from 0.6x to 1.4x", heavy, (2000, 2000, 2000), np.linspace(0.6, 1.4, 9)),
    ("Own control of 200, others at 1.7x", heavy, (2000, 200, 2000), 1.7),
]


def main(runs):
    rng = np.random.default_rng(0)
    print_table(
        "borrow --calibrate on the notes' designs, beside an independent simulation",
        [
            *("Control groups", "Sigma", "A to use", "Works", "Independent A, by level"),
            "Largest gap in coverage (0.4% allowed)",
        ],
        bounds_for_the_notes(),
    )
    print_table(
        "Borrowing from Gaussian groups: the 95% interval at the worst conflict",
        [
            *("Control groups", "Treatment's and others' sizes, to the own control's"),
            *("Worst coverage", "Narrower when alike", "Worst coverage at even odds"),
        ],
        (
            gaussian_row(groups, treatment_size, other_size, rng)
            for treatment_size, other_size in ((1, 1), (1, 10), (10, 10))
            for groups in (2, 4, 10)
        ),
    )
    shown = f"coverage (width to unborrowed); {simulation_error(runs)}"
    print_table(
        f"Borrowing from small or skewed groups: {shown}",
        ["Groups", "No borrowing", "Default"],
        (
            simulated_row(name + suffix, *design, [GAUSSIAN], runs, rng, kept)
            for suffix, kept in (("", rows_of), (" (summary table)", summary_of))
            for name, *design in SMALL_OR_SKEWED
        ),
    )
    print_table(
        f"Borrowing with 70% zeros and a lognormal tail: {shown}",
        ["Groups", "No borrowing", "Gaussian", "HDP", "HDP, --exchangeable 1"],
        (simulated_row(*case, [GAUSSIAN, HDP, UNGUARDED_HDP], runs, rng) for case in HEAVY_TAILED),
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
