"""Each method's false alarms, coverage and power, on experiments resampled from the data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from finetti import progress
from finetti.inference.experiment import Experiment
from finetti.inference.judging.stopping import Look, StoppingRule
from finetti.inference.kinds import kind_of
from finetti.inference.simulation.baseline import ANY_LOOKS, Baseline, batches, simulation_error
from finetti.inference.simulation.means import MeanBaseline
from finetti.inference.simulation.split import Split
from finetti.notes import Note
from finetti.sketching.model import MetricSketch
from finetti.spec.commands import CheckSpec
from finetti.stats.arrays import Floats, significant
from finetti.stats.distributions.distribution import STANDARD_NORMAL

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
    looks
        How often each run was read on the way to those units.
    false_alarms, false_wins, false_losses
        A/A runs whose interval ever left out zero: in all, and on each side.
    coverage, power
        Runs with the planted ``lift`` whose interval always held it, and ever lay on its side of
        zero.
    permutation_power
        The power of a permutation test of the difference, on the same runs. A quantile has none.
    calibrated
        Whether false alarms, on each side, and coverage are as the level promises or safer, give
        or take three simulation errors.
    blind
        Whether the power is under half of the permutation test's, by three simulation errors.
    chances
        Each A/A run's last chance of being better. They are uniform if the method is calibrated.
    """

    metric: str
    method: str
    n: int | None = None
    n_control: int | None = None
    looks: int | None = None
    lift: float | None = None
    false_alarms: Rate | None = None
    false_wins: Rate | None = None
    false_losses: Rate | None = None
    coverage: Rate | None = None
    power: Rate | None = None
    permutation_power: Rate | None = None
    calibrated: bool | None = None
    blind: bool | None = None
    notes: tuple[Note, ...] = ()
    chances: Floats | None = field(default=None, repr=False, compare=False)


def method_checks(pilot: Experiment, metric: MetricSketch, spec: CheckSpec) -> list[MethodCheck]:
    """Each method on one metric, under the stopping rule in force."""
    units = {a: round(cells.n) for a in pilot.sketch.arms if (cells := metric.cells(a))}
    units = {arm: n for arm, n in units.items() if n > 1}
    baseline = kind_of(metric).baseline(list(units), pilot.spec)
    if isinstance(baseline, Note) or not baseline.has_shape:
        notes = (baseline if isinstance(baseline, Note) else _NO_SHAPE,)
        return [MethodCheck(metric.name, name, notes=notes) for name in MeanBaseline.methods]
    total = sum(units.values())
    split = Split.of(pilot.spec if spec.split else pilot.spec.replace(split=None), pilot)
    if not spec.split and len(units) > 1 and pilot.control in units:
        split = Split({arm: n / total for arm, n in units.items()}, pilot.control)
    rule, total = StoppingRule.of(pilot.spec), spec.planned_units or total
    rule = replace(rule, planned_units=total) if spec.is_planned else rule
    looks = split.looks(total, 1 if rule.is_fixed else rule.looks or ANY_LOOKS)
    tails = np.array([[rule.tail(look)] for look in looks])
    lift = _telling_lift(baseline, looks[-1], tails.item(-1))
    lift = lift if spec.lift is None else baseline.read_lift(spec.lift)
    chances, shuffled = _simulate(baseline, lift, looks, spec)
    n, n_control = map(round, looks[-1][:2])
    blank = MethodCheck(baseline.metric, "", n, n_control, len(looks), lift)
    blank = replace(blank, notes=baseline.caveats(min(n, n_control)))
    if shuffled is not None:
        found = (shuffled if lift > 0 else 1 - shuffled) > 1 - tails
        blank = replace(blank, permutation_power=Rate.of(found.any(axis=0)))
    return [
        _rated(replace(blank, method=name), own, tails, rule, falls=baseline.lower_is_better)
        for name, own in zip(baseline.methods, chances, strict=True)
    ]


def _telling_lift(baseline: Baseline, look: Look, tail: float) -> float:
    """A lift whose power is far from both 0 and 1, and so tells the methods apart."""
    score = STANDARD_NORMAL.quantile([1 - tail, 0.8]).sum()
    size = score * baseline.noise * math.sqrt(1 / look.n + 1 / look.n_control)
    size *= 0.01 / max(baseline.felt(0.01), 1e-9)
    size = significant(min(size, 0.9 * baseline.lift_limit(not baseline.lower_is_better)), 2)
    return -size if baseline.lower_is_better else size


def _simulate(
    baseline: Baseline, lift: float, looks: Sequence[Look], spec: CheckSpec
) -> tuple[Floats, Floats | None]:
    """Chances by method, question, side, look and run; and the permutation test's by the last two.

    The questions set no lift against zero, the ``lift`` against zero, and the lift against itself.
    """
    rng, felt = spec.rng_for("check", baseline.metric), baseline.felt(lift)
    chances, shuffled, done = [], [], 0
    for count in batches(spec.runs):
        idle, planted = (baseline.runs(each, looks, count, rng) for each in (0.0, lift))
        questions = [(idle, 0.0), (planted, 0.0), (planted, felt)]
        chances.append(
            [
                [[runs.sides(bound, prior) for runs in drawn] for drawn, bound in questions]
                for prior in baseline.methods.values()
            ]
        )
        shuffled.append([below for runs in planted if (below := runs.shuffled_below()) is not None])
        progress.report(f"Checking {baseline.metric}", done := done + count, spec.runs)
    found = np.concatenate(chances, axis=-1).swapaxes(2, 3)
    return found, np.concatenate(shuffled, axis=-1) if shuffled[0] else None


def _rated(
    blank: MethodCheck, chances: Floats, tails: Floats, rule: StoppingRule, *, falls: bool
) -> MethodCheck:
    null, planted, past = np.asarray((chances > 1 - tails).any(axis=2))
    losses, wins = null[::-1] if falls else null
    tail, alarms, missed = (1 - rule.level) / 2, wins | losses, past.any(axis=0)
    promises = [(wins, tail), (losses, tail), (alarms, 2 * tail), (missed, 2 * tail)]
    power, yardstick = Rate.of(planted[int((blank.lift or 0) > 0)]), blank.permutation_power
    below, above = chances[0, :, -1]
    return replace(
        blank,
        false_alarms=Rate.of(alarms),
        false_wins=Rate.of(wins),
        false_losses=Rate.of(losses),
        coverage=Rate.of(~missed),
        power=power,
        calibrated=all(
            errors.mean() <= rate + 3 * simulation_error(rate, len(errors))
            for errors, rate in promises
        ),
        blind=power.rate + 3 * power.error < yardstick.rate / 2 if yardstick else None,
        chances=(1 + (below - above if falls else above - below)) / 2,
    )
