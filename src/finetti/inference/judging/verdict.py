"""Ship, do not ship, or undecided, and why."""

from __future__ import annotations

from collections.abc import Sequence

from finetti.inference.effect import Effect, GuardrailStatus, Progress, Verdict
from finetti.inference.judging.discoveries import mark_discoveries
from finetti.inference.judging.standing import Finding, Standing, chance_of_verdict, standings_of
from finetti.inference.judging.stopping import Look, StoppingRule, units_seen
from finetti.notes import chance_beside, chance_text, threshold_text
from finetti.spec.inference import VerdictSpec
from finetti.words import joined

_BEST_FIRST = ("ship", "undecided", "do not ship")
# Stopping once a verdict is less likely than this costs about a point of power.
_FUTILE = 0.03
_MOST_NAMED = 6


def conclude(
    effects: Sequence[Effect], spec: VerdictSpec, *, withheld: str | None
) -> tuple[Verdict, list[Effect]]:
    """`judge`'s verdict, and the effects with their intervals, wins and losses by the same rule.

    ``withheld`` is a reason to trust none of the effects.
    """
    rule, units, standings = StoppingRule.of(spec), units_seen(effects), standings_of(effects, spec)
    if standings and not withheld:
        effects = mark_discoveries(effects, standings, rule)
    verdict = _verdict(effects, standings, spec, withheld)
    return verdict, [rule.held(effect, units) for effect in effects]


def judge(effects: Sequence[Effect], spec: VerdictSpec) -> Verdict:
    """The verdict on one experiment's ``effects``, whose first metric is the primary one.

    An arm ships when its posterior shows that it beats the control, by ``min_lift`` if that is
    given, and that it keeps every guardrail. It does not when the posterior shows the opposite of
    any of these.
    """
    return _verdict(effects, standings_of(effects, spec), spec, None)


def _verdict(
    effects: Sequence[Effect],
    standings: Sequence[Standing],
    spec: VerdictSpec,
    withheld: str | None,
) -> Verdict:
    rule = StoppingRule.of(spec)
    guardrails = tuple(
        GuardrailStatus(s.effect.arm, str(g), "open", f.p_kept)
        if withheld
        else GuardrailStatus(s.effect.arm, str(g), f.status, f.p_kept, needed=1 - f.tail)
        for s in standings
        for g, f in zip(spec.guardrails, s.guardrails, strict=True)
    )
    if withheld or not standings:
        reason = withheld or _nothing_to_judge(effects)
        return Verdict("withheld", reason, None, rule.sequential, guardrails)
    best = min(standings, key=_rank)
    arm = best.effect.arm if best.decision == "ship" else None
    losses = losses_of(effects, arm)
    sentences = [f"{_case(best)}{_among(best, standings)}."]
    sentences += [f"But {arm} loses on {joined([*losses.values()], _MOST_NAMED)}."] * bool(losses)
    reason = " ".join([*sentences, *_breaches(best, standings), rule.promise])
    progress, futile = _progress(standings, rule, units_seen(effects)), False
    if progress:
        futile = best.decision == "undecided" and (progress.p_verdict or 0.0) < _FUTILE
        reason += f" {_how_far(progress, best.effect.worth, futile=futile)}"
    facts = arm, rule.sequential, guardrails, futile, progress
    return Verdict(best.decision, reason, *facts, leader=best.effect.arm, losses=tuple(losses))


def _rank(standing: Standing) -> tuple[int, float]:
    effect = standing.effect
    gain = effect.difference.median if effect.difference else 0.0
    return _BEST_FIRST.index(standing.decision), gain if effect.lower_is_better else -gain


def _nothing_to_judge(effects: Sequence[Effect]) -> str:
    if not effects:
        return "There is no arm to compare with the control."
    why = [note.message for note in effects[0].notes[:1]]
    return " ".join([f"The arms cannot be compared on {effects[0].metric}.", *why])


def _case(standing: Standing) -> str:
    arm, goal = standing.effect.arm, standing.goal
    against = f"{standing.effect.control} on {standing.effect.metric}"
    least = goal.hurdle.lift
    wins = f"{against} by more than {abs(100 * least):.10g}%" if least else against
    sure = _certainty(goal, standing.effect)
    if broken := _broken(standing):
        also = f", and also {_bounds(broken[1:])}" if broken[1:] else ""
        return f"{arm} breaks the guardrail {broken[0].hurdle.bound} {_certainty(broken[0])}{also}"
    if goal.status == "broken":
        verb = "does not beat" if least and not goal.is_uncapped else "is worse than"
        return f"{arm} {verb} {against if goal.is_uncapped else wins} {sure}"
    if goal.p_kept is None:
        return f"Lift over {against} is undefined, so it cannot be held to --min-lift"
    if goal.status == "open":
        return f"The data do not show whether {arm} beats {wins} {sure}"
    beats = f"{arm} beats {wins} {sure}"
    for rail in standing.guardrails:
        if rail.status == "open":
            doubt = "has no lift to test" if rail.p_kept is None else "is not shown to be kept"
            return f"{beats}, but the guardrail {rail.hurdle.bound} {doubt}"
    return f"{beats} and keeps {_bounds(standing.guardrails)}" if standing.guardrails else beats


def _broken(standing: Standing) -> list[Finding]:
    return [rail for rail in standing.guardrails if rail.status == "broken"]


def _bounds(guardrails: Sequence[Finding]) -> str:
    return joined([str(rail.hurdle.bound) for rail in guardrails], _MOST_NAMED)


def _breaches(best: Standing, standings: Sequence[Standing]) -> list[str]:
    """A sentence on the guardrails that the other arms break, if they do."""
    others = (standing for standing in standings if standing is not best)
    found = [f"{s.effect.arm} breaks {_bounds(_broken(s))}" for s in others if _broken(s)]
    more = [f"{len(found) - _MOST_NAMED:,} more arms break one"] * (len(found) > _MOST_NAMED)
    return [f"Ruled out: {'; '.join(found[:_MOST_NAMED] + more)}."] if found else []


def losses_of(effects: Sequence[Effect], arm: str | None) -> dict[str, str]:
    """Each metric on which ``arm`` is shown to lose, with words for it and the loss."""
    losses: dict[str, str] = {}
    for effect in (e for e in effects if e.arm == arm and e.segment is None):
        for each, version in ((effect, ""), (effect.uncapped, ", uncapped")):
            if each and each.discovery == "loss":
                size = f" ({each.lift.median:+,.1%}{version})" if each.lift else version
                losses.setdefault(each.metric, each.metric + size)
    return losses


def _certainty(finding: Finding, effect: Effect | None = None) -> str:
    """The chance found and the chance needed. An ``effect``'s own chance counts half of a tie."""
    is_tied = effect and (effect.p_equal or 0.0) >= 0.001 and not finding.hurdle.lift
    chance = finding.p_broken if finding.status == "broken" else finding.p_kept
    uncapped = "once the cap is taken off " if finding.is_uncapped else ""
    found = chance_beside(chance or 0.0, 1 - finding.tail) + " without ties" * bool(is_tied)
    return f"{uncapped}(chance {found}; a verdict needs {threshold_text(1 - finding.tail)})"


def _among(best: Standing, standings: Sequence[Standing]) -> str:
    """Where the arm that the reason speaks of stands among several."""
    if len(standings) == 1:
        return ""
    alike = sum(standing.decision == best.decision for standing in standings)
    if best.decision == "do not ship":
        return "; every other arm is ruled out too"
    if best.decision == "undecided":
        return "; no other arm is ready to ship"
    return f"; it leads the {alike} arms that qualify" if alike > 1 else "; no other arm qualifies"


def _progress(standings: Sequence[Standing], rule: StoppingRule, units: int) -> Progress | None:
    if rule.planned_units is None:
        return None
    share, arms = units / rule.planned_units, len(standings)
    return Progress(
        units,
        round(rule.planned_units),
        rule.looks,
        threshold=1 - rule.tail(Look.at(standings[0].effect, units), arms),
        final_threshold=1 - rule.final_tail(arms),
        p_verdict=chance_of_verdict(standings, rule, share) if share < 1 else None,
    )


def _how_far(progress: Progress, worth: float, *, futile: bool) -> str:
    units, planned = progress.units, progress.planned_units
    final = threshold_text(progress.final_threshold)
    words = f"It has {units:,} of {planned:,} planned units ({100 * units // planned}%)"
    if worth < 1:
        words += ", with those of the ramp's lopsided phases counted for less"
    if units < planned:
        words += f". At the end a win will need {final}."
    elif units > planned:
        words += f". Past the plan the error rate is kept by raising the bar, from {final}."
    else:
        words += "."
    if futile and progress.p_verdict is not None:
        chance = chance_text(progress.p_verdict)
        return f"{words} Going on is futile: the chance of a verdict by then is {chance}."
    return f"{words} The plan is complete, so stop." if futile else words
