"""Ship, do not ship, or undecided, and why."""

from __future__ import annotations

from collections.abc import Sequence

from finetti.inference.discoveries import mark_discoveries
from finetti.inference.effect import Effect, GuardrailStatus, Progress, Verdict
from finetti.inference.standing import Finding, Standing, chance_of_verdict, standings_of
from finetti.inference.stopping import Look, StoppingRule, units_seen
from finetti.notes import chance_text
from finetti.spec.inference import VerdictSpec

_BEST_FIRST = ("ship", "undecided", "do not ship")
# Stopping once a verdict is less likely than this costs about a point of power.
_FUTILE = 0.03


def conclude(
    effects: Sequence[Effect], spec: VerdictSpec, *, withheld: str | None
) -> tuple[Verdict, list[Effect]]:
    """`judge`'s verdict, and the effects with their intervals, wins and losses by the same rule."""
    rule, units, standings = StoppingRule.of(spec), units_seen(effects), standings_of(effects, spec)
    verdict = _verdict(effects, standings, spec, withheld)
    if verdict.decision != "withheld":
        effects = mark_discoveries(effects, standings, rule)
    return verdict, [rule.held(effect, units) for effect in effects]


def judge(effects: Sequence[Effect], spec: VerdictSpec, *, withheld: str | None) -> Verdict:
    """The verdict on one experiment's ``effects``, whose first metric is the primary one.

    An arm ships when its posterior shows that it beats the control, by ``min_lift`` if that is
    given, and that it keeps every guardrail. It does not when the posterior shows the opposite of
    any of these. ``withheld`` is a reason to trust none of the effects.
    """
    return _verdict(effects, standings_of(effects, spec), spec, withheld)


def _verdict(
    effects: Sequence[Effect],
    standings: Sequence[Standing],
    spec: VerdictSpec,
    withheld: str | None,
) -> Verdict:
    rule = StoppingRule.of(spec)
    guardrails = tuple(
        GuardrailStatus(s.effect.arm, str(g), "open" if withheld else f.status, f.p_kept)
        for s in standings
        for g, f in zip(spec.guardrails, s.guardrails, strict=True)
    )
    if withheld or not standings:
        reason = withheld or _nothing_to_judge(effects)
        return Verdict("withheld", reason, None, rule.sequential, guardrails)
    best = min(standings, key=_rank)
    reason = f"{_case(best)}{_among(best, standings)}. {rule.promise}"
    progress, futile = _progress(standings, rule, units_seen(effects)), False
    if progress:
        futile = best.decision == "undecided" and (progress.p_verdict or 0.0) < _FUTILE
        reason += f" {_how_far(progress, futile=futile)}"
    arm = best.effect.arm if best.decision == "ship" else None
    return Verdict(best.decision, reason, arm, rule.sequential, guardrails, futile, progress)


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
    least = goal.hurdle.bound.bound
    wins = f"{against} by more than {abs(100 * least):.10g}%" if least else against
    for rail in standing.guardrails:
        if rail.status == "broken":
            return f"{arm} breaks the guardrail {rail.hurdle.bound} {_certainty(rail)}"
    if goal.status == "broken":
        return f"{arm} {'does not beat' if least else 'is worse than'} {wins} {_certainty(goal)}"
    if goal.p_kept is None:
        return f"Lift over {against} is undefined, so it cannot be held to --min-lift"
    if goal.status == "open":
        return f"The data do not show whether {arm} beats {wins} {_certainty(goal)}"
    for rail in standing.guardrails:
        if rail.status == "open":
            doubt = "has no lift to test" if rail.p_kept is None else "is not shown to be kept"
            return f"{arm} beats {wins}, but the guardrail {rail.hurdle.bound} {doubt}"
    kept = ", ".join(str(rail.hurdle.bound) for rail in standing.guardrails)
    return f"{arm} beats {wins}{f' and keeps {kept}' if kept else ''} {_certainty(goal)}"


def _certainty(finding: Finding) -> str:
    needed = _threshold(1 - finding.tail)
    if finding.status == "open":
        return f"(a verdict needs a chance of {needed})"
    uncapped = "once the cap is taken off " if finding.is_uncapped else ""
    return f"{uncapped}(with a chance above the {needed} needed)"


def _threshold(chance: float) -> str:
    return f"{100 - float(f'{100 * (1 - chance):.3g}'):.13g}%"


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


def _how_far(progress: Progress, *, futile: bool) -> str:
    units, planned = progress.units, progress.planned_units
    today, final = _threshold(progress.threshold), _threshold(progress.final_threshold)
    words = f"It has {units:,} of {planned:,} planned units ({100 * units // planned}%)"
    if units < planned:
        words += f": a win needs {today} today, and {final} at the end."
    elif units > planned:
        words += (
            f". Past the plan the error rate is kept by raising the bar: a win needs {today} "
            f"today, against {final} at the planned end."
        )
    else:
        words += "."
    if futile and progress.p_verdict is not None:
        chance = chance_text(progress.p_verdict)
        return f"{words} Going on is futile: the chance of a verdict by then is {chance}."
    return f"{words} The plan is complete, so stop." if futile else words
