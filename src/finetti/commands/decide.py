"""What should we do?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from finetti.commands.decorator import command
from finetti.commands.earlier import Analysed, analysed, notes_on_money, uncapped_effects
from finetti.commands.result import Result
from finetti.inference.effect import Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.actions import (
    Action,
    arm_actions,
    best_of,
    nothing_to_value,
    own_actions,
)
from finetti.inference.forecast.segments import SEGMENT_SHARES, units_in
from finetti.inference.forecast.stakes import Stakes
from finetti.inference.judging.verdict import losses_of
from finetti.inference.kinds import kind_of
from finetti.notes import Note
from finetti.records import flat_rows
from finetti.sketching.model import RowCount
from finetti.spec.commands import DecideSpec
from finetti.spec.forecast import StakeSpec

_FACE_VALUE = Note(
    "face_value",
    "The verdict is withheld, so no action is named best. These figures take the data at face "
    "value.",
)
_QUANTILES_APART = Note(
    "quantiles_independent", "Quantiles are drawn independently of the other metrics."
)


@dataclass(frozen=True)
class SegmentChoice:
    """The ``best`` action for the future ``units`` in one segment, before one-off costs."""

    by: str
    segment: str
    units: int
    best: str | None
    actions: tuple[Action, ...]


@dataclass(frozen=True)
class Decision(Result):
    """The ``best`` action by expected utility.

    Attributes
    ----------
    best
        None when the verdict is withheld, since the data cannot then be trusted.
    verdict
        What the evidence alone supports, whatever the costs.
    losses
        The metrics on which the best arm is shown to lose, each with words for the loss.
    value_of_information
        The expected value of perfect information: the most that any further data could be worth.
    """

    command = "decide"
    records = "actions"

    best: str | None
    verdict: Verdict
    actions: tuple[Action, ...]
    value_of_information: float
    segments: tuple[SegmentChoice, ...]
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)
    losses: dict[str, str] = field(default_factory=dict, repr=False)

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each action, overall and then in each segment."""
        places = [
            (None, None, self.actions),
            *((s.by, s.segment, s.actions) for s in self.segments),
        ]
        return [
            row | ({"by": by, "segment": segment} if self.segments else {})
            for by, segment, actions in places
            for row in flat_rows(actions)
        ]


@command(DecideSpec)
def decide(data: Any, spec: DecideSpec) -> Decision:
    """Choose the action with the greatest expected utility.

    Unless you give your own, the actions are the arms, and an arm's utility is
    ``population * periods * (value * metric - cost) - fixed_cost`` on the first metric.

    Parameters
    ----------
    data
        Anything that `compare` takes, or a result of `compare` or `borrow`.

    Examples
    --------
    >>> from finetti.datasets import ihga
    >>> result = decide(
    ...     ihga(), arm="group", metrics=["hospitalizations"], count="people",
    ...     population=1000, value=-5000, cost=600,
    ... )
    >>> result.best, round(result.actions[1].break_even_cost)
    ('treatment', 879)
    """
    units = 0 if spec.utility else spec.future_units()
    result, inference = analysed(data, spec, joint=spec.utility is not None)
    experiment, metrics = result.experiment, uncapped_effects(result)
    kinds, segments = [kind_of(metric) for metric, _ in metrics], []
    if spec.utility:
        actions = own_actions(experiment, metrics, spec.utility, spec.actions, inference)
        apart = len(kinds) > 1 and any(kind.no_total for kind in kinds)
        notes = [_QUANTILES_APART] * apart
    else:
        stakes = Stakes.of(spec, experiment, units)
        actions = arm_actions(*metrics[0], stakes, result.verdict.guardrails, experiment.spec)
        segments = list(_segments(result, stakes))
        notes = [*kinds[0].population_notes, *[SEGMENT_SHARES] * bool(segments)]
    if (best := best_of(actions)) is None:
        raise nothing_to_value(metrics[0][1])
    recorded = inference.randomness if spec.utility else StakeSpec.of(spec).recorded()
    return Decision(
        *_chosen(actions, result.verdict),
        value_of_information=best.expected_loss or 0.0,
        segments=tuple(segments),
        rows=result.rows,
        notes=(*notes_on_money(result), *notes),
        settings=result.settings | recorded,
        experiment=experiment,
        losses=losses_of(result.effects, None if spec.utility else best.arm),
    )


def _chosen(
    actions: Sequence[Action], verdict: Verdict
) -> tuple[str | None, Verdict, tuple[Action, ...]]:
    """The best action, the verdict and the actions. None is best if the verdict is withheld."""
    if verdict.decision == "withheld":
        return None, verdict, tuple(replace(a, notes=(_FACE_VALUE, *a.notes)) for a in actions)
    best = best_of(actions)
    return best.arm if best else None, verdict, tuple(actions)


def _segments(result: Analysed, stakes: Stakes) -> Iterator[SegmentChoice]:
    free = dict.fromkeys(stakes.fixed_costs, 0.0)
    for place in result.experiment.sketch.segments:
        ((dimension, label),), (metric, effects) = place, uncapped_effects(result, place)[0]
        own = replace(stakes, units=units_in(metric, place, stakes.units), fixed_costs=free)
        found = arm_actions(metric, effects, own, result.verdict.guardrails, result.experiment.spec)
        best, _, actions = _chosen(found, result.verdict)
        yield SegmentChoice(dimension.name, label, own.units, best, actions)
