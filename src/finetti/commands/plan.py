"""How many units does the experiment need?"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Unpack

import numpy as np

from finetti import progress
from finetti.commands.compare import compare_experiment
from finetti.commands.result import Result
from finetti.errors import DataError, OptionError
from finetti.inference.effect import Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.arm_means import notes_on_data, overall_effects
from finetti.inference.forecast.stakes import StakeOptions, Stakes, future_units
from finetti.inference.options import InferenceOptions
from finetti.inference.settings import check_names
from finetti.inference.simulation.baseline import (
    Baseline,
    Split,
    baseline_of,
    open_pilot,
    pilot_inputs,
    simulation_error,
    simulation_settings,
)
from finetti.inference.simulation.more_units import MoreUnits, Running, units_to_settle
from finetti.inference.simulation.sizing import Demand, Design
from finetti.notes import Note
from finetti.sketching.model import RowCount
from finetti.spec.values import MOST_UNITS, amount, chosen, parse_fraction, read_runs, whole
from finetti.stats.dirichlet.atoms import Atoms

_RUNS = 4000
_CURVE = (0.25, 0.5, 1.5, 2.0)
_MULTIPLES = (0.1, 0.3, 1, 3, 10, 30, 100, 300)
_ENOUGH_FOR_A_ROW = 1000
_DOUBTFUL_VARIANCE = 0.1
_GAUSSIAN = Note("moments_only", "A summary table shows no tail, so values are taken as Gaussian.")
_OUT_OF_REACH = Note("out_of_reach", "No experiment within the limits reaches this goal.")


class GoalOptions(InferenceOptions, total=False):
    """What to plan for.

    Attributes
    ----------
    baseline
        The control's rate, such as 5%, in place of data.
    lift
        Find the units that detect this lift, such as 3%; with --units, find their power.
    precision
        Find the units that give lift to within this much either way, such as 1%.
    units
        Find the smallest lift that this many units, in all arms together, can detect.
    power
        The chance of detecting the lift, or of settling a running test; 80% unless given.
    units_per_day
        The units that enter the experiment each day, to turn units into days.
    more
        For a running test, a number of further units to weigh.
    sequential
        Plan for a verdict that stays valid however often you look.
    runs
        Simulated experiments behind each answer; 4,000 unless given.
    """

    baseline: str | float | None
    lift: str | float | None
    precision: str | float | None
    units: float | None
    power: str | float | None
    units_per_day: float | None
    more: float | None
    sequential: bool | None
    runs: float | None


class PlanOptions(GoalOptions, StakeOptions, total=False):
    """The options of `plan`."""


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

    records: ClassVar[str] = "table"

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


def plan(data: Any = None, **options: Unpack[PlanOptions]) -> Plan:
    """Size an experiment by simulating it on the pilot's own units, tail and all.

    Give ``lift`` or ``precision`` to find the units, ``units`` to find the smallest lift, or
    ``lift`` and ``units`` to find the power. With none of them, ``data`` are a running test, and
    the result says what more units would do for it.

    Parameters
    ----------
    data
        Anything that `compare` takes, or a result of `compare` or `borrow`; or nothing, with a
        ``baseline`` rate.
    **options
        The command line's options.

    Examples
    --------
    The textbook formula gives 7,682 units here, and the simulation is good to about 2%.

    >>> units = plan(baseline="10%", lift="20%", seed=0).sizes[0].units
    >>> abs(units / 7682 - 1) < 3 * 0.02
    True
    """
    check_names(options, PlanOptions)
    runs, power = read_runs(options.get("runs"), _RUNS), _power(options)
    goals = chosen(options, "lift", "precision", "units")
    _check_goals(data, options, set(goals))
    data, options = pilot_inputs(data, options)
    pilot = None if data is None else open_pilot(data, options)
    settings = pilot.settings if pilot else simulation_settings(options)
    own = (GoalOptions.__optional_keys__ - InferenceOptions.__optional_keys__) | {"split"}
    repeat = chosen(options, *sorted(own | StakeOptions.__optional_keys__))
    repeat |= {"power": power, "runs": runs, "seed": settings.seed}
    without_pilot = settings.as_json() | chosen(options, "control", "lower_is_better")
    repeat = (pilot.as_json() if pilot else without_pilot) | repeat
    rows, notes = (pilot.sketch.rows, pilot.sketch.notes) if pilot else (None, ())
    result = Plan((), None, (), {}, rows, (*notes, *_clusters(repeat)), repeat)
    if pilot and not goals:
        return _running(result, pilot, options, runs)
    split, sizes = Split.of(options, pilot), []
    for name, baseline in _baselines(pilot, options):
        if isinstance(baseline, Note):
            sizes.append(Size(name, _unknown(options), notes=(baseline,)))
        else:
            design = Design(baseline, split, settings, bool(options.get("sequential")), runs)
            sizes.append(_size(design, options, from_pilot=pilot is not None))
    return replace(result, sizes=tuple(sizes))


def _check_goals(data: Any, options: PlanOptions, goals: set[str]) -> None:
    if (data is None) == (options.get("baseline") is None):
        raise OptionError("Give either pilot data or a rate, as in --baseline 5%.")
    if data is None and (unused := chosen(options, "by", "adjust", "cluster", "cap")):
        raise OptionError(
            f"--{min(unused)} needs pilot data. A --baseline rate cannot allow for it."
        )
    if data is None and not goals:
        raise OptionError("Say what to plan for: --lift 5%, --precision 2% or --units 100000.")
    if "precision" in goals and len(goals) > 1:
        raise OptionError("--precision sets the size by itself. Leave out --lift and --units.")
    if goals and (running := chosen(options, "more", *sorted(StakeOptions.__optional_keys__))):
        raise OptionError(
            f"--{min(running).replace('_', '-')} is for a running test, and --{min(goals)} for a "
            "new one. Leave out one of them."
        )
    _days(1, options)


def _clusters(settings: dict[str, Any]) -> list[Note]:
    column = settings.get("cluster")
    message = f"Units here are whole clusters of {column!r}, not rows."
    return [Note("units_are_clusters", message)] if column else []


def _share(given: str | float, option: str, least: float, most: float) -> float:
    share = parse_fraction(given, option)
    if not least < share < most:
        raise OptionError(f"{option} {given} must be between {least:.0%} and {most:.0%}.")
    return share


def _power(options: PlanOptions) -> float:
    given = options.get("power")
    return 0.8 if given is None else _share(given, "--power", 0.2, 1)


def _days(units: int, options: PlanOptions) -> int | None:
    if (given := options.get("units_per_day")) is None:
        return None
    if not (pace := amount(given, "--units-per-day")) > 1e-9:
        raise OptionError(f"--units-per-day {given} must be above 0.")
    return math.ceil(units / pace)


def _baselines(
    pilot: Experiment | None, options: PlanOptions
) -> Iterator[tuple[str, Baseline | Note]]:
    if pilot is None:
        rate = _share(options.get("baseline") or 0, "--baseline", 0, 1)
        atoms = Atoms(np.array([0.0, 1.0]), np.array([1 - rate, rate]))
        yield "rate", Baseline("rate", atoms, bool(options.get("lower_is_better")))
        return
    for metric in pilot.sketch.metrics:
        yield metric.metric.name, baseline_of(metric, [pilot.control], pilot.settings)


def _unknown(options: PlanOptions) -> Literal["units", "lift", "power"]:
    if options.get("units") is None:
        return "units"
    return "lift" if options.get("lift") is None else "power"


def _size(design: Design, options: PlanOptions, *, from_pilot: bool) -> Size:
    baseline, (units, lift) = design.baseline, _solve(design, options)
    notes = tuple(_pilot_doubts(baseline)) if from_pilot else ()
    size = Size(baseline.metric, _unknown(options), baseline.mean, units, lift=lift, notes=notes)
    if units is None or (lift is None and size.solved == "lift"):
        return replace(size, notes=(_OUT_OF_REACH, *notes))
    per_arm = {arm: round(units * share) for arm, share in design.split.shares.items()}
    units = sum(per_arm.values()) if size.solved == "units" else units
    size = replace(
        size,
        units=units,
        units_per_arm=per_arm,
        is_rate=baseline.is_rate,
        days=_days(units, options),
        precision=design.precision(units, _row_runs(design.runs)),
        notes=(*notes, *baseline.roughness(min(design.split.sizes(units)))),
    )
    if lift is None:
        return size
    power = design.power(lift, units, design.runs) if size.solved == "power" else _power(options)
    runs = _row_runs(design.runs)
    others = {round(k * units): design.power(lift, k * units, runs) for k in _CURVE}
    curve = tuple(PowerAt(*point) for point in sorted((others | {units: power}).items()))
    return replace(size, power=power, error=simulation_error(power, design.runs), curve=curve)


def _row_runs(runs: int) -> int:
    """A table's rows take a quarter of the runs, once that is enough to rank them."""
    return max(runs // 4, min(runs, _ENOUGH_FOR_A_ROW))


def _solve(design: Design, options: PlanOptions) -> tuple[int | None, float | None]:
    """The units and the lift, of which one may have been given."""
    given, precision, size = options.get("lift"), options.get("precision"), options.get("units")
    if precision is not None:
        return design.units_for_precision(_share(precision, "--precision", 0, 1)), None
    lift = None if given is None else design.baseline.read_lift(given)
    if size is None:
        return design.units_for_lift(lift or 0.0, _power(options)), lift
    units = whole(size, "--units", math.ceil(2 / min(design.split.pair)))
    return units, lift or design.smallest_lift(units, _power(options))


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


def _running(result: Plan, pilot: Experiment, options: PlanOptions, runs: int) -> Plan:
    if not pilot.treatments:
        raise OptionError(
            "Say what to plan for: --lift 5%, --precision 2% or --units 100000. "
            "For a running test, name the column of arms with --arm."
        )
    looks = chosen(options, "split", "sequential")
    comparison = compare_experiment(pilot, looks)  # type: ignore[arg-type]
    metric, effects = overall_effects(comparison)[0]
    if metric.metric.kind == "quantile":
        raise OptionError(
            f"{metric.metric.name} is a quantile, for which more units cannot be simulated. "
            "Name a mean or a ratio first."
        )
    effects = [effect for effect in effects if effect.p_better is not None]
    if not effects:
        raise DataError(f"More units cannot be simulated. {comparison.verdict.reason}")
    priced = chosen(options, *StakeOptions.__optional_keys__)
    stakes = Stakes.of(options, pilot, future_units(options) if priced else 1)
    demand = Demand(pilot.settings.level, len(effects), bool(options.get("sequential")))
    units, more = sum(pilot.sketch.units.values()), options.get("more")
    tried = [min(math.ceil(units * multiple), MOST_UNITS) for multiple in _MULTIPLES]
    tried, runs = (tried, _row_runs(runs)) if more is None else ([whole(more, "--more")], runs)
    extensions, settling = [], {}
    for effect in effects:
        running = Running(metric, effect, units, pilot.settings, demand, stakes)
        for extra in tried:
            extensions.append(running.extended(extra, _days(extra, options), runs))
            progress.report("Weighing more units", len(extensions), len(effects) * len(tried))
        if more is None:
            settling[effect.arm] = units_to_settle(extensions[-len(tried) :], _power(options))
    return replace(
        result,
        verdict=comparison.verdict,
        extensions=tuple(extensions),
        units_to_settle=settling,
        notes=(*notes_on_data(comparison), *_clusters(result.settings)),
    )
