"""How many units does the experiment need?"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from finetti.commands.compare import compare_experiment
from finetti.commands.decorator import command
from finetti.commands.earlier import notes_on_data, open_pilot
from finetti.commands.result import Result
from finetti.errors import DataError, OptionError
from finetti.inference.effect import Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.portfolio.past import Past
from finetti.inference.simulation.calendar import pace_of
from finetti.inference.simulation.more_units import MoreUnits, units_to_settle, weigh_more_units
from finetti.inference.simulation.sizing import Size, sizes_for
from finetti.notes import Note
from finetti.sketching.model import RowCount
from finetti.spec.commands import PlanSpec
from finetti.spec.forecast import StakeSpec
from finetti.spec.inference import VerdictSpec
from finetti.spec.simulation import GoalSpec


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
    experiment: Experiment | None = field(default=None, repr=False, compare=False)

    @property
    def table(self) -> tuple[Size, ...] | tuple[MoreUnits, ...]:
        return self.sizes or self.extensions

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each size or extension, without its curve and levers."""
        return [
            {k: v for k, v in row.items() if k not in ("curve", "levers")}
            for row in super().to_rows()
        ]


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
    settings = (pilot.settings if pilot else inference.recorded()) | GoalSpec.of(spec).recorded()
    settings |= StakeSpec.of(spec).recorded() | {"seed": spec.seed}
    rows, notes = (pilot.sketch.rows, pilot.sketch.notes) if pilot else (None, ())
    result = Plan(
        sizes=(),
        verdict=None,
        extensions=(),
        units_to_settle={},
        rows=rows,
        notes=(*notes, *_on_units(settings, pilot, spec)),
        settings=settings,
        experiment=pilot,
    )
    if pilot and not spec.goals:
        return _running(result, pilot, spec)
    past = pilot.past if pilot else Past.read(spec.past, ["rate"], any_name=True)
    sizes = tuple(sizes_for(pilot, spec, past))
    settings = {**settings, **past.settings}
    return replace(result, sizes=sizes, notes=result.notes + past.notes, settings=settings)


def _on_units(settings: dict[str, Any], pilot: Experiment | None, spec: PlanSpec) -> list[Note]:
    """What a unit is, and how fast they come, where the user has not said."""
    column, notes = settings.get("cluster"), []
    if column:
        message = f"Units here are whole clusters of {column!r}, not rows."
        notes.append(Note("units_are_clusters", message))
    if spec.units_per_day is None and (pace := pace_of(pilot, spec)):
        message = (
            f"Days assume {pace:,.{0 if pace > 10 else 2}f} new units a day, as in the last week "
            "of exposures. For another pace, give --units-per-day."
        )
        notes.append(Note("pace_found", message))
    return notes


def _running(result: Plan, pilot: Experiment, spec: PlanSpec) -> Plan:
    if not pilot.treatments:
        raise OptionError(
            "Say what to plan for: --lift 5%, --precision 2% or --units 100000. "
            "For a running test, name the column of arms with --arm."
        )
    comparison, paced = compare_experiment(pilot), spec.replace(units_per_day=pace_of(pilot, spec))
    if not (arms := weigh_more_units(pilot, comparison.effects, paced)):
        raise DataError(f"More units cannot be simulated. {comparison.verdict.reason}")
    settling = {arm: units_to_settle(own, spec.power) for arm, own in arms.items()}
    return replace(
        result,
        verdict=comparison.verdict,
        extensions=tuple(each for own in arms.values() for each in own),
        units_to_settle=settling if spec.more is None else {},
        notes=(*notes_on_data(comparison), *_on_units(result.settings, pilot, spec)),
    )
