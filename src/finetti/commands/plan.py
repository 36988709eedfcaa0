"""How many units does the experiment need?"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from finetti import progress
from finetti.commands.compare import compare_experiment
from finetti.commands.earlier import notes_on_data, open_pilot, overall_effects
from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.errors import DataError, OptionError
from finetti.inference.effect import Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.stakes import Stakes
from finetti.inference.kinds import kind_of
from finetti.inference.simulation.baseline import (
    Baseline,
    Split,
    simulation_error,
)
from finetti.inference.simulation.more_units import MoreUnits, Running, units_to_settle
from finetti.inference.simulation.sizing import Demand, Design
from finetti.notes import Note
from finetti.sketching.model import RowCount
from finetti.spec.commands import PlanSpec
from finetti.spec.forecast import StakeSpec
from finetti.spec.inference import VerdictSpec
from finetti.spec.simulation import GoalSpec
from finetti.spec.values import MOST_UNITS
from finetti.stats.dirichlet.atoms import Atoms

_CURVE = (0.25, 0.5, 1.5, 2.0)
_MULTIPLES = (0.1, 0.3, 1, 3, 10, 30, 100, 300)
_ENOUGH_FOR_A_ROW = 1000
_DOUBTFUL_VARIANCE = 0.1
_GAUSSIAN = Note("moments_only", "A summary table shows no tail, so values are taken as Gaussian.")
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
        In all arms together.
    power, error
        The chance that the verdict finds ``lift``, and its simulation error.
    precision
        The typical half-width of the lift's interval.
    curve
        The power of other sizes, at the same lift.
    """

    metric: str
    solved: Literal["units", "lift", "power"]
    baseline: float | None = None
    units: int | None = None
    units_per_arm: dict[str, int] | None = None
    days: int | None = None
    lift: float | None = None
    power: float | None = None
    error: float | None = None
    precision: float | None = None
    curve: tuple[PowerAt, ...] = ()
    notes: tuple[Note, ...] = ()
    is_rate: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Plan(Result):
    """The ``sizes`` of a new experiment, or the ``extensions`` of a running one.

    Attributes
    ----------
    verdict
        A running test's verdict so far.
    units_to_settle
        For each arm, the further units that settle it with the chance ``power``; None if the
        largest number tried does not.
    """

    command = "plan"
    records = "table"

    sizes: tuple[Size, ...]
    verdict: Verdict | None
    extensions: tuple[MoreUnits, ...]
    units_to_settle: dict[str, int | None]
    rows: RowCount | None
    notes: tuple[Note, ...]
    settings: dict[str, Any]

    @property
    def table(self) -> tuple[Size, ...] | tuple[MoreUnits, ...]:
        return self.sizes or self.extensions

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each size or extension, without its curve."""
        return [{k: v for k, v in row.items() if k != "curve"} for row in super().to_rows()]


@command(PlanSpec, needs_data=False)
def plan(data: Any, spec: PlanSpec) -> Plan:
    """Size an experiment by simulating it on the pilot's own units, tail and all.

    Give ``lift`` or ``precision`` to find the units, ``units`` to find the smallest lift, or
    ``lift`` and ``units`` to find the power. With none of them, ``data`` are a running test, and
    the result says what more units would do for it.

    Parameters
    ----------
    data
        Anything that `compare` takes, or a result of `compare` or `borrow`; or nothing, with a
        ``baseline`` rate.

    Examples
    --------
    The textbook formula gives 7,682 units here, and the simulation is good to about 2%.

    >>> units = plan(baseline="10%", lift="20%", seed=0).sizes[0].units
    >>> abs(units / 7682 - 1) < 3 * 0.02
    True
    """
    if (data is None) == (spec.baseline is None):
        raise OptionError("Give either pilot data or a rate, as in --baseline 5%.")
    pilot, spec = (None, spec) if data is None else open_pilot(data, spec)
    inference = pilot.spec if pilot else VerdictSpec.of(spec)
    repeat = (pilot.settings if pilot else inference.recorded()) | GoalSpec.of(spec).recorded()
    repeat |= StakeSpec.of(spec).recorded() | {"seed": spec.seed}
    rows, notes = (pilot.sketch.rows, pilot.sketch.notes) if pilot else (None, ())
    result = Plan((), None, (), {}, rows, (*notes, *_clusters(repeat)), repeat)
    if pilot and not spec.goals:
        return _running(result, pilot, spec)
    split, sizes = Split.of(inference, pilot), []
    for name, baseline in _baselines(pilot, spec):
        if isinstance(baseline, Note):
            sizes.append(Size(name, _unknown(spec), notes=(baseline,)))
        else:
            design = Design(baseline, split, inference, spec.sequential, spec.runs)
            sizes.append(_size(design, spec, from_pilot=pilot is not None))
    return replace(result, sizes=tuple(sizes))


def _clusters(settings: dict[str, Any]) -> list[Note]:
    column = settings.get("cluster")
    message = f"Units here are whole clusters of {column!r}, not rows."
    return [Note("units_are_clusters", message)] if column else []


def _days(units: int, spec: PlanSpec) -> int | None:
    return None if spec.units_per_day is None else math.ceil(units / spec.units_per_day)


def _baselines(pilot: Experiment | None, spec: PlanSpec) -> Iterator[tuple[str, Baseline | Note]]:
    if pilot is None:
        rate = spec.baseline or 0.0
        atoms = Atoms(np.array([0.0, 1.0]), np.array([1 - rate, rate]))
        yield "rate", Baseline("rate", atoms, bool(spec.lower_is_better))
        return
    for metric in pilot.sketch.metrics:
        yield metric.metric.name, kind_of(metric).baseline([pilot.control], pilot.spec)


def _unknown(spec: PlanSpec) -> Literal["units", "lift", "power"]:
    if spec.units is None:
        return "units"
    return "lift" if spec.lift is None else "power"


def _size(design: Design, spec: PlanSpec, *, from_pilot: bool) -> Size:
    baseline, (units, lift) = design.baseline, _solve(design, spec)
    notes = tuple(_pilot_doubts(baseline)) if from_pilot else ()
    size = Size(baseline.metric, _unknown(spec), baseline.mean, units, lift=lift, notes=notes)
    if units is None or (lift is None and size.solved == "lift"):
        return replace(size, notes=(_OUT_OF_REACH, *notes))
    per_arm = {arm: round(units * share) for arm, share in design.split.shares.items()}
    units = sum(per_arm.values()) if size.solved == "units" else units
    size = replace(
        size,
        units=units,
        units_per_arm=per_arm,
        is_rate=baseline.is_rate,
        days=_days(units, spec),
        precision=design.precision(units, _row_runs(design.runs)),
        notes=(*notes, *baseline.roughness(min(design.split.sizes(units)))),
    )
    if lift is None:
        return size
    power = design.power(lift, units, design.runs) if size.solved == "power" else spec.power
    runs = _row_runs(design.runs)
    others = {round(k * units): design.power(lift, k * units, runs) for k in _CURVE}
    curve = tuple(PowerAt(*point) for point in sorted((others | {units: power}).items()))
    return replace(size, power=power, error=simulation_error(power, design.runs), curve=curve)


def _row_runs(runs: int) -> int:
    """A table's rows take a quarter of the runs, once that is enough to rank them."""
    return max(runs // 4, min(runs, _ENOUGH_FOR_A_ROW))


def _solve(design: Design, spec: PlanSpec) -> tuple[int | None, float | None]:
    """The units and the lift, of which one may have been given."""
    if spec.precision is not None:
        return design.units_for_precision(spec.precision), None
    lift = None if spec.lift is None else design.baseline.read_lift(spec.lift)
    if spec.units is None:
        return design.units_for_lift(lift or 0.0, spec.power), lift
    if spec.units < (fewest := math.ceil(2 / min(design.split.pair))):
        raise OptionError(f"--units {spec.units} must be at least {fewest:,}, for two in each arm.")
    return spec.units, lift or design.smallest_lift(spec.units, spec.power)


def _pilot_doubts(baseline: Baseline) -> Iterator[Note]:
    """A size is in proportion to the squared ratio of SD to mean, which a pilot only estimates."""
    if baseline.moments_only:
        yield _GAUSSIAN
    second, third, fourth = (baseline.moment(power) for power in (2, 3, 4))
    variance = fourth / second**2 - 1 - 4 * third / second + 4 * second
    doubt = math.sqrt(max(variance, 0) / baseline.atoms.masses.sum())
    if doubt > _DOUBTFUL_VARIANCE:
        tail = "" if baseline.is_rate else ", and a tail that it has not yet shown would raise them"
        yield Note(
            "small_pilot",
            f"The pilot fixes the units needed only to about ±{doubt:.0%}{tail}. A larger pilot"
            f"{'' if baseline.is_rate else ' or --cap'} makes the plan firmer.",
        )


def _running(result: Plan, pilot: Experiment, spec: PlanSpec) -> Plan:
    if not pilot.treatments:
        raise OptionError(
            "Say what to plan for: --lift 5%, --precision 2% or --units 100000. "
            "For a running test, name the column of arms with --arm."
        )
    comparison = compare_experiment(pilot)
    metric, effects = overall_effects(comparison)[0]
    if kind_of(metric).no_total:
        raise OptionError(
            f"{metric.metric.name} is a quantile, for which more units cannot be simulated. "
            "Name a mean or a ratio first."
        )
    effects = [effect for effect in effects if effect.p_better is not None]
    if not effects:
        raise DataError(f"More units cannot be simulated. {comparison.verdict.reason}")
    priced = spec.given(*StakeSpec.options())
    stakes = Stakes.of(spec, pilot, spec.future_units() if priced else 1)
    demand = Demand(pilot.spec.level, len(effects), spec.sequential)
    units, more = sum(pilot.sketch.units.values()), spec.more
    tried = [min(math.ceil(units * multiple), MOST_UNITS) for multiple in _MULTIPLES]
    tried, runs = (tried, _row_runs(spec.runs)) if more is None else ([more], spec.runs)
    extensions, settling = [], {}
    for effect in effects:
        running = Running(metric, effect, units, pilot.spec, demand, stakes)
        for extra in tried:
            extensions.append(running.extended(extra, _days(extra, spec), runs))
            progress.report("Weighing more units", len(extensions), len(effects) * len(tried))
        if more is None:
            settling[effect.arm] = units_to_settle(extensions[-len(tried) :], spec.power)
    return replace(
        result,
        verdict=comparison.verdict,
        extensions=tuple(extensions),
        units_to_settle=settling,
        notes=(*notes_on_data(comparison), *_clusters(result.settings)),
    )
