"""A finished comparison in place of data, for the commands that go on from one."""

from dataclasses import replace
from typing import Any, Protocol, TypeVar, runtime_checkable

from finetti.commands.compare import compare_experiment
from finetti.errors import OptionError
from finetti.inference.effect import Effect, Verdict
from finetti.inference.experiment import (
    Experiment,
    experiment_of,
    open_experiment,
    with_guarded_metrics,
)
from finetti.inference.forecast.informed import informed, recentred
from finetti.notes import Note, without
from finetti.sketching.build import build_sketch
from finetti.sketching.groups import Place
from finetti.sketching.model import MetricSketch, RowCount
from finetti.spec.commands import CheckSpec, CompareSpec, PlanSpec
from finetti.spec.inference import StoppingSpec, VerdictSpec

S = TypeVar("S", CheckSpec, PlanSpec)

_INHERITED = (
    *("control", "lower_is_better", "level", "prior", "method", "split"),
    *("guardrails", "min_lift"),
)
_UNCAPPED = Note(
    "counted_uncapped", "The cap sharpens the verdict alone. Totals count every value in full."
)
_UNBORROWED = Note(
    "not_borrowed", "These figures are for the experiment's own two arms, without borrowing."
)


@runtime_checkable
class Analysed(Protocol):
    """What ``compare`` and ``borrow`` return."""

    @property
    def verdict(self) -> Verdict: ...
    @property
    def effects(self) -> tuple[Effect, ...]: ...
    @property
    def rows(self) -> RowCount: ...
    @property
    def notes(self) -> tuple[Note, ...]: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def experiment(self) -> Experiment: ...


def notes_on_data(result: Analysed) -> tuple[Note, ...]:
    """A result's notes, without the one that explains the columns of `compare`."""
    return without(result.notes, "best_of_all_arms")


def notes_on_money(result: Analysed) -> tuple[Note, ...]:
    """`notes_on_data`, and what a cap means for totals."""
    if not any(effect.uncapped for effect in result.effects):
        return notes_on_data(result)
    return *notes_on_data(result), _UNCAPPED, *[_UNBORROWED] * ("pool" in result.settings)


def uncapped_effects(
    result: Analysed, place: Place = (), *, levels: bool = False
) -> list[tuple[MetricSketch, list[Effect]]]:
    """Each metric with its arms' effects in one place, as money counts them.

    That is with no cap, and in the light of any past. The arms' differences are then right, or if
    asked their ``levels``.
    """
    found: dict[Place, dict[str, dict[str, Effect]]] = {(): {}, place: {}}
    for effect in result.effects:
        if effect.place in found:
            # A borrowed effect comes before the unborrowed one.
            arms = found[effect.place].setdefault(effect.metric, {})
            arms.setdefault(effect.arm, effect.uncapped or effect)

    def counted(e: Effect) -> Effect:
        return recentred(e, found[()][e.metric][e.arm]) if place or levels else informed(e)

    return [
        (m.uncapped or m, [*map(counted, found[place][m.name].values())])
        for m in result.experiment.sketch.metrics
    ]


def analysed(data: Any, spec: CompareSpec, *, joint: bool = False) -> tuple[Analysed, VerdictSpec]:
    """The comparison that ``data`` is or gives, and the spec for simulating from it."""
    if not isinstance(data, Analysed):
        experiment = open_experiment(data, spec, joint=joint)
        return compare_experiment(experiment), experiment.spec
    if fixed := spec.given(*sorted(CompareSpec.options().keys() - {*spec.randomness, "details"})):
        raise OptionError(
            f"The option {fixed[0]!r} cannot change a finished result. "
            "Give it to compare or borrow, or pass the data themselves."
        )
    return data, _compared(data).spec.replace(**spec.randomness)


def open_pilot(data: Any, spec: S) -> tuple[Experiment, S]:
    """An experiment that may have a single arm, and the spec with what a result passes on to it."""
    if isinstance(data, Analysed):
        spec = spec.replace(**_inherited(_compared(data), spec) | dict(spec.typed))
        notes = (_UNBORROWED,) if "pool" in data.settings else ()
        data = replace(data.experiment.sketch, notes=data.experiment.sketch.notes + notes)
    measured = with_guarded_metrics(spec) if isinstance(spec, PlanSpec) else spec
    is_new = isinstance(spec, PlanSpec) and bool(spec.goals)
    sketch = build_sketch(data, measured, timing=isinstance(spec, PlanSpec), levers=is_new)
    return experiment_of(sketch, spec), spec


def _compared(result: Analysed) -> Experiment:
    if not result.effects:
        raise OptionError("That result has no effect to go on from. Give borrow a treatment.")
    return result.experiment


def _inherited(experiment: Experiment, spec: CheckSpec | PlanSpec) -> dict[str, Any]:
    earlier = experiment.spec
    # A stopping rule is passed on whole, or not at all.
    rule = () if spec.given(*StoppingSpec.options()) else StoppingSpec.options()
    names = [name for name in (*_INHERITED, *rule) if name in spec.declared()]
    inherited = {name: earlier.typed.get(name) for name in names}
    inherited |= {"control": experiment.control, "prior": earlier.prior}
    if earlier.resamples:
        del inherited["method"]  # The exact method stands in for resampling.
    if rule and earlier.is_planned and isinstance(spec, PlanSpec) and spec.goals:
        inherited |= {"planned_units": None, "looks": earlier.looks or "any"}
    return inherited
