"""What should we do?"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from finetti.commands.earlier import Analysed, analysed, notes_on_data, overall_effects
from finetti.commands.frame import command
from finetti.commands.result import Result
from finetti.errors import DataError, OptionError
from finetti.inference.effect import Effect, Verdict
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.arm_means import ArmMean
from finetti.inference.forecast.stakes import Stakes
from finetti.inference.forecast.utility import joint_draws, utilities
from finetti.inference.kinds import kind_of
from finetti.notes import Note
from finetti.sketching.model import MetricSketch, RowCount
from finetti.spec.commands import DecideSpec
from finetti.spec.forecast import StakeSpec, Utility
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.contrast import chances_of_best
from finetti.stats.distributions.regret import expected_maximum, rescaled

_FACE_VALUE = Note(
    "face_value",
    "The verdict is withheld, so no action is named best. These figures take the data at face "
    "value.",
)
_QUANTILES_APART = Note(
    "quantiles_independent", "Quantiles are drawn independently of the other metrics."
)


@dataclass(frozen=True)
class Action:
    """One thing that could be done: to give every unit ``arm``, or a named action of your own.

    Attributes
    ----------
    expected_gain
        The expected utility less the control's, or less the first of your own actions'.
    expected_loss
        What this is expected to give up against whichever action is truly best.
    p_best
        The chance that it is truly best, costs included.
    break_even_cost
        The cost for each unit and period at which the arm would tie with the control.
    monte_carlo_error
        The standard error of ``expected_gain`` under your own utility.
    """

    arm: str
    expected_utility: float | None = None
    expected_gain: float | None = None
    expected_loss: float | None = None
    p_best: float | None = None
    break_even_cost: float | None = None
    monte_carlo_error: float | None = None
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Decision(Result):
    """The ``best`` action by expected utility.

    Attributes
    ----------
    best
        None when the verdict is withheld, since the data cannot then be trusted.
    verdict
        What the evidence alone supports, whatever the costs.
    value_of_information
        The expected value of perfect information: the most that any further data could be worth.
    """

    command = "decide"
    records = "actions"

    best: str | None
    verdict: Verdict
    actions: tuple[Action, ...]
    value_of_information: float
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)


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
    if spec.utility is None:
        found, notes = _arms(result, Stakes.of(spec, result.experiment, units), inference)
        stakes = StakeSpec.of(spec).recorded()
    else:
        found, notes = _own_actions(result, spec.utility, spec.actions, inference)
        stakes = inference.randomness
    allowed = [action for action in found if action.expected_loss is not None]
    best = max(allowed, key=lambda action: action.expected_gain or 0.0)
    withheld = result.verdict.decision == "withheld"
    if withheld:
        found = [replace(action, notes=(_FACE_VALUE, *action.notes)) for action in found]
    return Decision(
        best=None if withheld else best.arm,
        verdict=result.verdict,
        actions=tuple(found),
        value_of_information=best.expected_loss or 0.0,
        rows=result.rows,
        notes=(*notes_on_data(result), *notes),
        settings=result.settings | stakes,
        experiment=result.experiment,
    )


def _means_by_arm(
    metric: MetricSketch, effects: Sequence[Effect], spec: VerdictSpec
) -> dict[str, ArmMean]:
    """The control and every arm with a posterior. The control keeps its most doubtful one."""
    pairs = {e.arm: pair for e in effects if (pair := kind_of(metric).arm_means(e, spec))}
    if not pairs:
        why = " ".join(note.message for effect in effects[:1] for note in effect.notes)
        raise DataError(f"No action can be valued on {metric.metric.name}. {why}")
    control = max((pair[1] for pair in pairs.values()), key=lambda o: o.posterior.tabulated.sd)
    return {effects[0].control: control} | {arm: pair[0] for arm, pair in pairs.items()}


def _arms(result: Analysed, stakes: Stakes, spec: VerdictSpec) -> tuple[list[Action], list[Note]]:
    metric, effects = overall_effects(result)[0]
    if kind_of(metric).no_total:
        raise OptionError(
            f"{metric.metric.name} is a quantile, with no total to put a value on. "
            "Name a mean or a ratio first, and keep the quantile as a --guardrail."
        )
    arms = _means_by_arm(metric, effects, spec)
    actions = _valued(arms, stakes, _barred(result, arms))
    notes = {effect.arm: effect.notes for effect in effects}
    found = [actions.get(arm, Action(arm)) for arm in (effects[0].control, *notes)]
    found = [replace(a, notes=(*a.notes, *notes.get(a.arm, ()))) for a in found]
    return found, list(kind_of(metric).population_notes)


def _barred(result: Analysed, arms: Mapping[str, ArmMean]) -> dict[str, Note]:
    return {
        g.arm: Note("guardrail", f"It cannot be chosen until it is shown to keep {g.guardrail}.")
        for g in reversed(result.verdict.guardrails)
        if g.status != "kept"
    }


def _valued(
    arms: Mapping[str, ArmMean], stakes: Stakes, barred: Mapping[str, Note]
) -> dict[str, Action]:
    """The first of ``arms`` is the control. Utilities are reckoned from its expected one."""
    control, base = next(iter(arms.items()))
    scale = stakes.units * stakes.worth
    baseline = scale * (base.origin + base.expected) - stakes.outlay(control)
    gains, tables = {}, {}
    for arm, arm_mean in arms.items():
        change = arm_mean.origin - base.origin + arm_mean.expected - base.expected
        gains[arm] = scale * change - stakes.outlay(arm) + stakes.outlay(control)
        if arm not in barred:
            tables[arm] = rescaled(arm_mean.posterior.tabulated, scale, gains[arm])
    ceiling = expected_maximum(list(tables.values()))
    chances = dict(zip(tables, chances_of_best(list(tables.values())).tolist(), strict=True))
    return {
        arm: Action(
            arm,
            expected_utility=baseline + gain,
            expected_gain=gain,
            expected_loss=None if arm in barred else max(ceiling - gain, 0.0),
            p_best=chances.get(arm),
            break_even_cost=None if arm == control else stakes.costs[arm] + gain / stakes.units,
            notes=(barred[arm],) if arm in barred else (),
        )
        for arm, gain in gains.items()
    }


def _own_actions(
    result: Analysed, utility: Utility, actions: Sequence[Any] | None, spec: VerdictSpec
) -> tuple[list[Action], list[Note]]:
    arms: dict[str, dict[str, ArmMean]] = {}
    for metric, effects in overall_effects(result):
        for arm, arm_mean in _means_by_arm(metric, effects, spec).items():
            arms.setdefault(arm, {})[metric.metric.name] = arm_mean
    choices = list(arms if actions is None else actions)
    if isinstance(actions, str) or not 0 < len(set(map(str, choices))) == len(choices):
        raise OptionError("actions= must be a list of actions, each with a name of its own.")
    draws = joint_draws(result.experiment, arms, spec)
    values = utilities(utility, choices, draws, spec.draws)
    ceiling = values.max(axis=0)
    wins = (values == ceiling) / (values == ceiling).sum(axis=0)
    found = [
        Action(
            str(action),
            expected_utility=float(row.mean()),
            expected_gain=float(np.mean(row - values[0])),
            expected_loss=float(np.mean(ceiling - row)),
            p_best=float(won.mean()),
            monte_carlo_error=float(np.std(row - values[0])) / math.sqrt(spec.draws),
        )
        for action, row, won in zip(choices, values, wins, strict=True)
    ]
    apart = [kind_of(metric).no_total for metric in result.experiment.sketch.metrics]
    return found, [_QUANTILES_APART] if any(apart) and len(apart) > 1 else []
