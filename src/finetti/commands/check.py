"""Can the answer be trusted on data like these?"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from finetti import progress
from finetti.commands.earlier import open_pilot
from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.inference.experiment import Experiment
from finetti.inference.kinds import kind_of
from finetti.inference.simulation.baseline import Baseline, Split, simulation_error
from finetti.notes import Note
from finetti.sketching.model import MetricSketch, RowCount
from finetti.spec.commands import CheckSpec
from finetti.spec.inference import VerdictSpec
from finetti.spec.simulation import TrialSpec
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.prior import Prior
from finetti.stats.dirichlet.trials import Trials
from finetti.stats.distributions.distribution import Normal

_METHODS: dict[str, Prior | None] = {"default": "default", "prior none": "none", "gaussian": None}
_NO_SHAPE = Note("moments_only", "A summary table has no shape to check. Pass rows or a sketch.")


@dataclass(frozen=True)
class Rate:
    """A share of the runs, and its standard error."""

    rate: float
    error: float

    @classmethod
    def of(cls, happened: Any) -> Rate:
        rate = float(np.mean(happened))
        return cls(rate, simulation_error(rate, len(happened)))


@dataclass(frozen=True)
class MethodCheck:
    """How one method did on one metric, with ``n`` treated units against ``n_control``.

    Attributes
    ----------
    false_alarms, false_wins, false_losses
        A/A runs whose interval left out zero: in all, and on each side.
    coverage, power
        Runs with the planted ``lift`` whose interval held it, and lay on its side of zero.
    calibrated
        Whether false alarms, on each side, and coverage are as the level promises or safer, give
        or take three simulation errors.
    chances
        Each A/A run's chance of being better. They are uniform if the method is calibrated.
    """

    metric: str
    method: str
    n: int | None = None
    n_control: int | None = None
    lift: float | None = None
    false_alarms: Rate | None = None
    false_wins: Rate | None = None
    false_losses: Rate | None = None
    coverage: Rate | None = None
    power: Rate | None = None
    calibrated: bool | None = None
    notes: tuple[Note, ...] = ()
    chances: Floats | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Check(Result):
    """Each method's record on experiments resampled from the data."""

    command = "check"
    records = "checks"

    checks: tuple[MethodCheck, ...]
    runs: int
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]


@command(CheckSpec)
def check(data: Any, spec: CheckSpec) -> Check:
    """Run A/A tests and planted lifts on resamples of the data, at the data's own split.

    Every run draws both arms, with replacement, from the units of all arms together. The default
    prior, no prior and the Gaussian method each analyse the same runs.

    Parameters
    ----------
    data
        Rows, a sketch, or a result of `compare` or `borrow`. Without an arm column, the units
        are split evenly or by ``split``.

    Examples
    --------
    >>> from finetti.datasets import ihga
    >>> result = check(ihga(), arm="group", metrics=["hospitalizations"], count="people", seed=0)
    >>> [each.method for each in result.checks], result.checks[0].n
    (['default', 'prior none', 'gaussian'], 285)
    """
    pilot, spec = open_pilot(data, spec)
    checks = [each for metric in pilot.sketch.metrics for each in _checks(pilot, metric, spec)]
    settings = {name: value for name, value in pilot.settings.items() if name not in spec.refuses}
    settings |= TrialSpec.of(spec).recorded() | {"seed": spec.seed}
    return Check(tuple(checks), spec.runs, pilot.sketch.rows, pilot.sketch.notes, settings)


def _checks(pilot: Experiment, metric: MetricSketch, spec: CheckSpec) -> list[MethodCheck]:
    units = {a: round(cells.n) for a in pilot.sketch.arms if (cells := metric.cells(a))}
    units = {arm: n for arm, n in units.items() if n > 1}
    baseline = kind_of(metric).baseline(list(units), pilot.spec)
    if isinstance(baseline, Note) or baseline.moments_only:
        obstacle = baseline if isinstance(baseline, Note) else _NO_SHAPE
        return [MethodCheck(metric.metric.name, name, notes=(obstacle,)) for name in _METHODS]
    total, split = sum(units.values()), Split.of(pilot.spec, pilot)
    if spec.split is None and len(units) > 1 and pilot.control in units:
        split = Split({arm: n / total for arm, n in units.items()}, pilot.control)
    sizes, level = split.sizes(total), spec.level
    lift = (
        _telling_lift(baseline, sizes, level)
        if spec.lift is None
        else baseline.read_lift(spec.lift)
    )
    notes = baseline.roughness(min(sizes))
    chances = _simulate(baseline, lift, sizes, spec.runs, pilot.spec)
    return [
        MethodCheck(
            baseline.metric, name, *sizes, lift, **_rates(baseline, lift, own, level), notes=notes
        )
        for name, own in zip(_METHODS, chances, strict=True)
    ]


def _telling_lift(baseline: Baseline, sizes: tuple[int, int], level: float) -> float:
    """A lift whose power is far from both 0 and 1, and so tells the methods apart."""
    score = Normal(0, 1).quantile([(1 + level) / 2, 0.8]).sum()
    size = score * math.sqrt(baseline.moment(2) * sum(1 / n for n in sizes))
    size = float(f"{min(size, 0.9 * baseline.lift_limit(not baseline.lower_is_better)):.2g}")
    return -size if baseline.lower_is_better else size


def _simulate(
    baseline: Baseline, lift: float, sizes: tuple[int, int], runs: int, spec: VerdictSpec
) -> Floats:
    """By method and run, the chance of a rise with no lift, a rise with it, and a rise past it."""
    rng, lifted = spec.rng_for("check", baseline.metric), baseline.lifted(lift)
    parts, done = [], 0
    for idle, control in baseline.arms(0.0, sizes, runs, rng):
        treated = idle.sampled(lifted, sizes[0], len(idle.counts), rng)
        part = []
        for prior in _METHODS.values():
            planted = Trials(treated, control, prior)
            null = Trials(idle, control, prior).chance_above()
            part.append([null, planted.chance_above(), planted.chance_above(baseline.factor(lift))])
        parts.append(part)
        done += len(idle.counts)
        progress.report(f"Checking {baseline.metric}", done, runs)
    return np.concatenate(parts, axis=2)


def _rates(baseline: Baseline, lift: float, chances: Floats, level: float) -> dict[str, Any]:
    null, rise, past = chances
    better = 1 - null if baseline.lower_is_better else null
    tail = (1 - level) / 2
    wins, losses, missed = better > 1 - tail, better < tail, np.abs(past - 0.5) > level / 2
    promises = [(wins, tail), (losses, tail), (wins | losses, 2 * tail), (missed, 2 * tail)]
    return {
        "false_alarms": Rate.of(wins | losses),
        "false_wins": Rate.of(wins),
        "false_losses": Rate.of(losses),
        "coverage": Rate.of(~missed),
        "power": Rate.of(rise > 1 - tail if lift > 0 else rise < tail),
        "calibrated": all(
            errors.mean() <= rate + 3 * simulation_error(rate, len(null))
            for errors, rate in promises
        ),
        "chances": better,
    }
