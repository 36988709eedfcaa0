"""What each action is worth, and which is best."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from finetti.errors import DataError, OptionError
from finetti.inference.effect import Effect, GuardrailStatus
from finetti.inference.estimate import Estimate
from finetti.inference.experiment import Experiment
from finetti.inference.forecast.arm_means import ArmMean
from finetti.inference.forecast.informed import FROM_PAST
from finetti.inference.forecast.stakes import Stakes
from finetti.inference.forecast.utility import joint_draws, utilities
from finetti.inference.kinds import kind_of
from finetti.notes import Note, chance_text
from finetti.sketching.model import MetricSketch
from finetti.spec.forecast import Utility
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.contrast import chances_of_best
from finetti.stats.distributions.distribution import CdfTable, Distribution, StandIn
from finetti.stats.distributions.regret import expected_maximum, rescaled


@dataclass(frozen=True)
class Action:
    """One thing that could be done: to give every unit ``arm``, or a named action of your own.

    Attributes
    ----------
    expected_gain
        The expected utility less the control's, or less the first of your own actions'.
    gain
        The posterior of that gain, for all units together.
    expected_loss
        What this is expected to give up against whichever action is truly best; None for one that
        cannot be chosen.
    p_best
        The chance that it is truly best, costs and guardrails included.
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
    gain: Estimate | None = None


def best_of(actions: Sequence[Action]) -> Action | None:
    """The action with the greatest expected gain, of those that can be chosen."""
    allowed = [action for action in actions if action.expected_loss is not None]
    return max(allowed, key=lambda action: action.expected_gain or 0.0, default=None)


def arm_actions(
    metric: MetricSketch,
    effects: Sequence[Effect],
    stakes: Stakes,
    guardrails: Sequence[GuardrailStatus],
    spec: VerdictSpec,
) -> list[Action]:
    """The control, then the arm of each of ``effects``, which are all in one place."""
    valued: dict[str, Action] = {}
    if arms := _means_by_arm(metric, effects):
        posteriors = [each.posterior for each in arms.values()]
        if len(arms) > 2 and not any(FROM_PAST in effect.notes for effect in effects):
            posteriors = kind_of(metric).rivals(list(arms), effects[0].place, spec)
        unkept = [each for each in guardrails if each.status != "kept"]
        valued = _valued(arms, [each.tabulated for each in posteriors], stakes, unkept)
        for effect in (e for e in effects if e.arm in valued and not e.place):
            valued[effect.arm] = replace(valued[effect.arm], gain=_gain(effect, stakes))
    notes = {effect.arm: effect.notes for effect in effects}
    found = [valued.get(arm, Action(arm)) for arm in (effects[0].control, *notes)]
    return [replace(a, notes=(*a.notes, *notes.get(a.arm, ()))) for a in found]


def own_actions(
    experiment: Experiment,
    metrics: Sequence[tuple[MetricSketch, Sequence[Effect]]],
    utility: Utility,
    actions: Sequence[Any] | None,
    spec: VerdictSpec,
) -> list[Action]:
    """The user's ``actions``, or else the arms, under the user's ``utility``."""
    arms: dict[str, dict[str, ArmMean]] = {}
    for metric, effects in metrics:
        if not (means := _means_by_arm(metric, effects)):
            raise nothing_to_value(effects)
        for arm, arm_mean in means.items():
            arms.setdefault(arm, {})[metric.name] = arm_mean
    choices = list(arms if actions is None else actions)
    if isinstance(actions, str) or not 0 < len(set(map(str, choices))) == len(choices):
        raise OptionError("actions= must be a list of actions, each with a name of its own.")
    values = utilities(utility, choices, joint_draws(experiment, arms, spec), spec.draws)
    ceiling = values.max(axis=0)
    wins = (values == ceiling) / (values == ceiling).sum(axis=0)
    return [
        Action(
            str(action),
            expected_utility=float(row.mean()),
            expected_gain=float(np.mean(row - values[0])),
            expected_loss=float(np.mean(ceiling - row)),
            p_best=float(won.mean()),
            monte_carlo_error=float(np.std(row - values[0])) / math.sqrt(spec.draws),
            gain=Estimate.of(CdfTable.discrete(row - values[0]), spec.level) if at else None,
        )
        for at, (action, row, won) in enumerate(zip(choices, values, wins, strict=True))
    ]


def nothing_to_value(effects: Sequence[Effect]) -> DataError:
    """The error for a metric on which no arm could be compared."""
    why = " ".join(note.message for note in effects[0].notes)
    return DataError(f"No action can be valued on {effects[0].metric}. {why}")


def _means_by_arm(metric: MetricSketch, effects: Sequence[Effect]) -> dict[str, ArmMean]:
    """The control and every arm with a posterior. The control keeps its most doubtful one."""
    pairs = {e.arm: pair for e in effects if (pair := kind_of(metric).arm_means(e))}
    if not pairs:
        return {}
    control = max((pair[1] for pair in pairs.values()), key=lambda o: o.posterior.tabulated.sd)
    return {effects[0].control: control} | {arm: pair[0] for arm, pair in pairs.items()}


@dataclass(frozen=True)
class _InMoney(StandIn):
    """``scale * change - outlay``. Tabulating it is slow, so that waits for a use."""

    change: Distribution
    scale: float
    outlay: float

    @cached_property
    def original(self) -> Distribution:
        table = self.change.tabulated
        return rescaled(table, self.scale, self.scale * table.mean - self.outlay)


def _gain(effect: Effect, stakes: Stakes) -> Estimate | None:
    """The effect's own interval, which follows the stopping rule, in money."""
    change, scale = effect.difference, stakes.units * stakes.worth
    if effect.shrunk and effect.posterior_control:
        change, scale = effect.shrunk.estimate, scale * abs(effect.posterior_control.tabulated.mean)
    if change is None:
        return None
    outlay = stakes.outlay(effect.arm) - stakes.outlay(effect.control)
    ends = sorted(scale * end - outlay for end in (change.lower, change.median, change.upper))
    return Estimate(ends[1], ends[0], ends[2], _InMoney(change, scale, outlay))


def _valued(
    arms: Mapping[str, ArmMean],
    posteriors: Sequence[CdfTable],
    stakes: Stakes,
    unkept: Sequence[GuardrailStatus],
) -> dict[str, Action]:
    """The first of ``arms`` is the control. Utilities are reckoned from its expected one.

    As in `compare`, expectations leave out the default prior's pull, and chances keep it.
    """
    (control, base), scale = next(iter(arms.items())), stakes.units * stakes.worth
    baseline = scale * (base.origin + base.expected) - stakes.outlay(control)
    gains, centred, believed = {}, [], []
    for (arm, mean), posterior in zip(arms.items(), posteriors, strict=True):
        outlay = stakes.outlay(arm) - stakes.outlay(control)
        gains[arm] = scale * (mean.origin - base.origin + mean.expected - base.expected) - outlay
        centred.append(rescaled(mean.posterior.tabulated, scale, gains[arm]))
        believed.append(
            rescaled(posterior, scale, scale * (posterior.mean - posteriors[0].mean) - outlay)
        )
    allowed = [math.prod(g.chance or 0.0 for g in unkept if g.arm == arm) for arm in arms]
    ceiling = expected_maximum(_if_allowed(centred, allowed))
    chances = chances_of_best(_if_allowed(believed, allowed)).tolist()
    barred = {g.arm: (_barred(g),) for g in sorted(unkept, key=lambda g: -(g.chance or 0.0))}
    return {
        arm: Action(
            arm,
            expected_utility=baseline + gain,
            expected_gain=gain,
            expected_loss=None if arm in barred else max(ceiling - gain, 0.0),
            p_best=chance,
            break_even_cost=None if arm == control else stakes.costs[arm] + gain / stakes.units,
            notes=barred.get(arm, ()),
        )
        for (arm, gain), chance in zip(gains.items(), chances, strict=True)
    }


def _if_allowed(utilities: Sequence[CdfTable], chances: Sequence[float]) -> list[CdfTable]:
    """Each utility with its chance of keeping the guardrails, and otherwise worse than any."""
    low, high = min(u.values[0] for u in utilities), max(u.values[-1] for u in utilities)
    worst = 2 * low - high
    return [
        CdfTable(np.r_[worst, worst, u.values], np.r_[0, 1 - p, 1 - p + p * u.chances])
        if p < 1
        else u
        for u, p in zip(utilities, chances, strict=True)
    ]


def _barred(guardrail: GuardrailStatus) -> Note:
    message = f"It cannot be chosen until it is shown to keep {guardrail.guardrail}"
    if guardrail.status == "broken":
        message = f"It cannot be chosen, since it breaks {guardrail.guardrail}"
    elif guardrail.chance is not None:
        message += f", which has a chance of {chance_text(guardrail.chance)}"
    return Note("guardrail", f"{message}.")
