"""The size of a new experiment, for each metric."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from finetti.errors import OptionError
from finetti.inference.experiment import Experiment
from finetti.inference.judging.hurdles import goal_for, guardrail_hurdles
from finetti.inference.kinds import kind_of
from finetti.inference.portfolio.past import Past
from finetti.inference.simulation.baseline import Baseline, simulation_error
from finetti.inference.simulation.calendar import Calendar, calendar_for
from finetti.inference.simulation.design import Design
from finetti.inference.simulation.levers import Lever, levers_for
from finetti.inference.simulation.means import CAPPED_CLUSTERS, rate_baseline
from finetti.inference.simulation.prospects import Ideas, Prospects
from finetti.inference.simulation.split import Split
from finetti.notes import Note
from finetti.spec.commands import PlanSpec
from finetti.spec.inference import VerdictSpec

_CURVE = (0.25, 0.5, 1.5, 2.0)
_NO_PAST = Note("no_past", "With no past lifts on this metric, it has no best size.")
_OUT_OF_REACH = Note("out_of_reach", "No experiment within the limits reaches this goal.")


@dataclass(frozen=True)
class PowerAt:
    """The ``power`` of this many ``units``."""

    units: int
    power: float


@dataclass(frozen=True)
class Size:
    """A planned experiment. ``solved`` names the field that was found from the others.

    Attributes
    ----------
    baseline
        The control's metric.
    units
        In all arms together. With planned looks, the most that the test takes.
    expected_units
        With planned looks, the average at which the test ends if the lift is real.
    power, error
        The chance that the verdict finds ``lift``, and its simulation error.
    precision
        The typical half-width of the lift's interval.
    run_with
        With planned looks, the options that make `compare` follow this plan.
    curve
        The power of other sizes, at the same lift.
    prospects
        With a past, what this size does for a typical idea.
    levers
        For the first metric, what each option that is not in use would save.
    """

    metric: str
    solved: Literal["units", "lift", "power"]
    baseline: float | None = None
    units: int | None = None
    units_per_arm: dict[str, int] | None = None
    expected_units: int | None = None
    days: int | None = None
    lift: float | None = None
    power: float | None = None
    error: float | None = None
    precision: float | None = None
    run_with: str | None = None
    curve: tuple[PowerAt, ...] = ()
    prospects: Prospects | None = None
    levers: tuple[Lever, ...] = ()
    notes: tuple[Note, ...] = ()
    is_rate: bool = field(default=False, repr=False)


def sizes_for(pilot: Experiment | None, spec: PlanSpec, past: Past) -> list[Size]:
    """The first metric's size, which allows for all that a verdict requires, then the others'."""
    demands = pilot.spec if pilot else VerdictSpec.of(spec)
    baselines: dict[str, Baseline | Note]
    if pilot:
        kinds = {metric.name: kind_of(metric) for metric in pilot.sketch.metrics}
        baselines = {name: kind.baseline([pilot.control], demands) for name, kind in kinds.items()}
    else:
        falls = bool(spec.lower_is_better)
        baselines = {"rate": rate_baseline(spec.baseline or 0.0, lower_is_better=falls)}
    split, sizes = Split.of(demands, pilot), []
    first, *others = baselines
    guarded = {rail.metric for rail in demands.guardrails}
    for name in (first, *(name for name in others if name not in guarded)):
        own = demands if name == first else demands.replace(guardrails=None, min_lift=None)
        calendar = calendar_for(pilot, name, own, spec)
        design = _design(name, baselines, split, own, spec.runs, calendar)
        if isinstance(design, Note):
            sizes.append(Size(name, spec.unknown, notes=(design,)))
        else:
            ideas = Ideas.of(design, past.lifts[name]) if name in past.lifts else None
            size = _sized(design, spec, ideas, design.baseline.doubts() if pilot else ())
            if name == first and size.units and size.units_per_arm:
                lift, power = size.lift or spec.precision or 0.0, size.power or spec.power
                size = replace(size, levers=levers_for(design, pilot, size.units, lift, power))
            sizes.append(size)
    return sizes


def _design(
    name: str,
    baselines: dict[str, Baseline | Note],
    split: Split,
    spec: VerdictSpec,
    runs: int,
    calendar: Calendar,
) -> Design | Note:
    if isinstance(baseline := baselines[name], Note):
        return baseline
    treatments, guardrails = len(split.shares) - 1, []
    for hurdle in guardrail_hurdles(spec, treatments):
        if isinstance(guarded := baselines[hurdle.metric], Note):
            return Note(guarded.code, f"For the guardrail {hurdle.bound}: {guarded.message}")
        guardrails.append((hurdle, guarded))
    goal = goal_for(name, spec.min_lift, treatments, falls=baseline.lower_is_better)
    return Design(baseline, goal, guardrails, split, spec, runs, calendar)


def _sized(design: Design, spec: PlanSpec, ideas: Ideas | None, notes: tuple[Note, ...]) -> Size:
    """`_size`, with what it does for ``ideas`` like the past ones. Those may be its only goal."""
    population = spec.future_units() if spec.given("population", "periods") else None
    if spec.goals == ["past"] and spec.size is None:
        if not (ideas and population):
            return Size(design.baseline.metric, "units", notes=(_NO_PAST,))
        spec = spec.replace(units=ideas.best_size(population)[0])
    size = _size(design, spec, notes)
    if ideas and size.units and size.units_per_arm:
        return replace(size, prospects=ideas.prospects(size.units, population))
    return size


def _size(design: Design, spec: PlanSpec, notes: tuple[Note, ...]) -> Size:
    baseline, (units, lift) = design.baseline, _solve(design, spec)
    notes = (*_assumed(design, lift), *design.calendar.notes, *notes)
    size = Size(baseline.metric, spec.unknown, baseline.value, units, lift=lift, notes=notes)
    if units is None or (lift is None and size.solved == "lift"):
        return replace(size, notes=(_OUT_OF_REACH, *notes))
    per_arm = {arm: round(units * share) for arm, share in design.split.shares.items()}
    units = sum(per_arm.values()) if size.solved == "units" else units
    looks = f" --looks {spec.looks}" if spec.looks else ""
    size = replace(
        size,
        units=units,
        units_per_arm=per_arm,
        is_rate=baseline.is_rate,
        days=design.calendar.days(units),
        precision=design.precision(units, spec.row_runs),
        run_with=f"--planned-units {units}{looks}" if spec.is_planned else None,
        notes=(*notes, *baseline.caveats(min(design.split.look(units)[:2]))),
    )
    return size if lift is None else _with_power(size, design, lift, units, spec)


def _with_power(size: Size, design: Design, lift: float, units: int, spec: PlanSpec) -> Size:
    power = spec.power
    if size.solved == "power" or spec.is_planned:
        performance = design.performance(
            lift, units, spec.runs if size.solved == "power" else spec.row_runs
        )
        power = performance.power if size.solved == "power" else power
        size = replace(size, expected_units=round(performance.units) if spec.is_planned else None)
    others = {
        round(k * units): design.performance(lift, k * units, spec.row_runs).power for k in _CURVE
    }
    curve = tuple(PowerAt(*point) for point in sorted((others | {units: power}).items()))
    return replace(size, power=power, error=simulation_error(power, spec.runs), curve=curve)


def _solve(design: Design, spec: PlanSpec) -> tuple[int | None, float | None]:
    """The units and the lift, of which one may have been given."""
    if spec.precision is not None:
        return design.units_for_precision(spec.precision), None
    if CAPPED_CLUSTERS in design.baseline.caveats(math.inf):
        raise OptionError(
            "With --cluster, plan cannot tell how much of a lift --cap would leave, since totals "
            "of clusters do not show which rows would pass it. Leave out --cap, or give "
            "--precision."
        )
    lift = None if spec.lift is None else design.baseline.read_lift(spec.lift)
    if (units := spec.size) is None:
        return design.units_for_lift(lift or 0.0, spec.power), lift
    if units < (fewest := design.split.fewest_units):
        raise OptionError(f"--units {units} must be at least {fewest:,}, for two in each arm.")
    return units, lift or design.smallest_lift(units, spec.power)


def _assumed(design: Design, lift: float | None) -> list[Note]:
    """What the power allows for besides the lift."""
    notes = []
    if lift and (felt := design.baseline.felt(lift)) != lift:
        message = f"The cap leaves {felt:+.1%} of the lift of {lift:+.1%} for the verdict to find."
        notes.append(Note("lift_under_cap", message))
    if least := abs(design.goal.lift):
        message = f"Shipping needs an improvement shown to be more than {100 * least:.10g}%."
        notes.append(Note("min_lift", message))
    if rails := ", ".join(str(hurdle.bound) for hurdle, _ in design.guardrails):
        message = (
            f"Shipping needs {rails} shown to be kept. Other metrics are taken to be unchanged, "
            "so a guardrail must allow some harm to be within reach."
        )
        notes.append(Note("guardrails", message))
    return notes
