"""Each experiment's effects and verdict, as `compare` would give them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from finetti import progress
from finetti.inference.comparing.estimation import estimate_effects
from finetti.inference.effect import Effect, SampleRatio, Verdict
from finetti.inference.estimate import Estimate
from finetti.inference.judging.stopping import Look, StoppingRule, units_seen
from finetti.inference.judging.verdict import conclude
from finetti.inference.portfolio.deferred import Deferred, Question
from finetti.inference.portfolio.members import Member
from finetti.inference.portfolio.rates import rate_effects, suits
from finetti.notes import without
from finetti.sketching.model import MetricSketch, Sketch
from finetti.spec.inference import VerdictSpec

_AT_ONCE = 100


@dataclass(frozen=True)
class PortfolioEffect(Effect):
    """An effect in one ``experiment``, whose verdict is ``decision``.

    Attributes
    ----------
    shipped
        Whether the verdict is to ship this arm.
    level
        The mass of this effect's intervals, which a sequential rule raises.
    """

    experiment: str = ""
    decision: str = "withheld"
    shipped: bool = False
    level: float | None = None


@dataclass(frozen=True)
class Outcome:
    """One experiment's verdict. ``control`` is None if it could not be analysed."""

    experiment: str
    control: str | None
    verdict: Verdict
    sample_ratio: SampleRatio | None


def analyse(
    members: Sequence[Member], sketch: Sketch, spec: VerdictSpec
) -> Iterator[tuple[Outcome, list[PortfolioEffect]]]:
    """Each of the experiments in ``sketch``, with an effect for each metric that it has."""
    are_rates = [suits(metric, spec) for metric in sketch.metrics]
    for start in range(0, len(members), _AT_ONCE):
        batch = {member: _questions(member, spec) for member in members[start : start + _AT_ONCE]}
        answers: dict[Question, Effect] = {}
        for index, is_rate in enumerate(are_rates):
            if is_rate and (asked := [q for own in batch.values() if own for q in own[index]]):
                answers |= rate_effects(asked)
        for member, questions in batch.items():
            yield _concluded(member, questions, answers, spec) if questions else _failed(member)
        progress.report("Comparing", start + len(batch), len(members))


def _questions(member: Member, spec: VerdictSpec) -> list[list[Question]]:
    """For each metric, one for each treatment; none if the experiment cannot be analysed."""
    if (control := member.control) is None:
        return []
    arms = member.treatments
    return [[Question(each, arm, control, spec) for arm in arms] for each in member.sketch.metrics]


def _failed(member: Member) -> tuple[Outcome, list[PortfolioEffect]]:
    """Its arms keep a row each, so that it is not missing from a table of effects."""
    verdict = Verdict("withheld", member.health.withheld or "")
    notes = member.health.notes
    effects = [
        PortfolioEffect(name, arm, "", None, n, 0, None, None, notes=notes, experiment=member.name)
        for name in [metric.name for metric in member.sketch.metrics[:1]]
        for arm, n in member.sketch.units.items()
    ]
    return Outcome(member.name, None, verdict, None), effects


def _concluded(
    member: Member,
    questions: list[list[Question]],
    answers: dict[Question, Effect],
    spec: VerdictSpec,
) -> tuple[Outcome, list[PortfolioEffect]]:
    found = [effect for own in questions for effect in _answered(own, answers)]
    verdict, found = conclude(found, spec, withheld=member.health.withheld)
    rule, units = StoppingRule.of(spec), units_seen(found)
    effects = []
    for question, effect in zip((q for own in questions for q in own), found, strict=True):
        if question.metric.groups:
            widened = effect.difference and not rule.is_fixed
            effects.append(
                PortfolioEffect(
                    **_lightened(effect, question),
                    experiment=member.name,
                    decision=verdict.decision,
                    shipped=effect.arm == verdict.arm,
                    level=1 - 2 * rule.tail(Look.at(effect, units)) if widened else spec.level,
                )
            )
    return Outcome(member.name, member.control, verdict, member.health.sample_ratio), effects


def _answered(questions: list[Question], answers: dict[Question, Effect]) -> list[Effect]:
    first, arms = questions[0], [q.arm for q in questions if q not in answers]
    rest = (
        estimate_effects(first.metric, arms, first.control, [()], first.spec, ranked=False)
        if arms
        else []
    )
    remaining = iter(rest)
    return [answers.get(question) or next(remaining) for question in questions]


def _lightened(effect: Effect, question: Question) -> dict[str, Any]:
    """The effect's fields, with its tables left to be worked out again."""
    fields = vars(effect) | {"p_best": None, "p_best_control": None}
    if effect.difference is None:
        return fields
    for name in ("difference", "lift"):
        if each := fields[name]:
            fields[name] = Estimate(each.median, each.lower, each.upper, Deferred(question, name))
    fields |= {name: Deferred(question, name) for name in ("posterior", "posterior_control")}
    # Across many experiments, what a t-test would have said of one is noise.
    fields["notes"] = without(effect.notes, "gaussian_disagrees")
    uncapped: MetricSketch | None = question.metric.uncapped
    if effect.uncapped and uncapped:
        fields["uncapped"] = Effect(
            **_lightened(effect.uncapped, replace(question, metric=uncapped))
        )
    return fields
