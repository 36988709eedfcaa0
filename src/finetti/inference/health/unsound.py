"""Segments whose split is not the others': their marks, and whether the verdict can stand."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from finetti.inference.comparing.estimation import estimate_effects
from finetti.inference.effect import Effect, Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.health.allocation import unsound_segments
from finetti.inference.judging.verdict import judge
from finetti.notes import Note
from finetti.sketching.groups import Dimension, Group, Place, collapse
from finetti.sketching.model import MetricSketch, Sketch
from finetti.words import spell_cell

_NAMED = 3

UNSOUND = Note(
    "unsound_segment",
    "The split here is not that of the other segments, so this result may be unsound.",
)


def with_segments_checked(
    experiment: Experiment, effects: Sequence[Effect], withheld: str | None
) -> tuple[list[Effect], list[Note], str | None]:
    """The effects with their marks, a note for each column at fault, and any reason to withhold."""
    places = unsound_segments(experiment.sketch)
    marked = set(places)
    effects = [replace(e, notes=(UNSOUND, *e.notes)) if e.place in marked else e for e in effects]
    notes, reasons = [], [withheld] if withheld else []
    for column in dict.fromkeys(dimension for ((dimension, _),) in places):
        finding = _finding(experiment.sketch, [p for p in places if p[0][0] == column])
        if not withheld and _hangs_on(experiment, judge(effects, experiment.spec), column):
            reasons.append(f"{finding} The verdict depends on why. {_causes(column.name)}")
        notes.append(Note("split_differs_by_segment", f"{finding} {_causes(column.name)}"))
    return effects, notes, " ".join(reasons) or None


def _finding(sketch: Sketch, places: Sequence[Place]) -> str:
    ((column, _),) = places[0]
    sizes = collapse(sketch.sizes, [column], sum)

    def units(place: Place) -> str:
        each = (f"{sizes.get(Group(arm, place), 0):,} in {arm}" for arm in sketch.arms)
        return f"{spell_cell(place[0][1])} has {', '.join(each)}"

    more = f"; and {len(places) - _NAMED:,} more" * (len(places) > _NAMED)
    return f"The split differs by {column.name!r}: {'; '.join(map(units, places[:_NAMED]))}{more}."


def _causes(column: str) -> str:
    return (
        f"If it was planned to differ, as in a ramp, give --strata {column}. If instead the "
        f"treatment moves units between these segments, only the overall result holds: leave out "
        f"--by {column}."
    )


def _hangs_on(experiment: Experiment, verdict: Verdict, column: Dimension) -> bool:
    """Whether the verdict would be another, were the column's segments strata."""
    arms, control, spec = experiment.treatments, experiment.control, experiment.spec
    judged = {experiment.sketch.metrics[0].name, *(g.metric for g in spec.guardrails)}
    metrics = [each for each in experiment.sketch.metrics if each.name in judged]
    effects = (estimate_effects(_within(m, column), arms, control, [()], spec) for m in metrics)
    other = judge([effect for each in effects for effect in each], spec)
    return (other.decision, other.arm) != (verdict.decision, verdict.arm)


def _within(metric: MetricSketch, column: Dimension) -> MetricSketch:
    stratum = Dimension("stratum", column.name)

    def as_stratum(group: Group) -> Group | None:
        place = {(stratum if d == column else d, label) for d, label in group.place}
        return Group(group.arm, tuple(sorted(place))) if column in group.dimensions else None

    # Ranks do not add over segments, so a quantile rests on its bins.
    return replace(metric, ranks={}, below=None).regrouped(as_stratum)
