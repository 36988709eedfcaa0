"""Which overall effects are wins and losses, by the same rule as the verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from finetti.inference.effect import Effect
from finetti.inference.judging.hurdles import goal_for, sides
from finetti.inference.judging.standing import Finding, Standing
from finetti.inference.judging.stopping import Look, StoppingRule, units_seen

_Mark = Literal["win", "loss"] | None


def mark_discoveries(
    effects: Sequence[Effect], standings: Sequence[Standing], rule: StoppingRule
) -> list[Effect]:
    """The effects, with the overall ones' ``discovery`` filled in."""
    units = units_seen(effects)
    overall = [e for e in effects if e.segment is None and e.p_better is not None]
    claims = _claims(overall, rule, units)
    findings: dict[tuple[str, str], list[Finding]] = {}
    for standing in standings:
        for finding in standing.findings:
            key = finding.hurdle.metric, standing.effect.arm
            findings.setdefault(key, []).append(finding)
    return [
        _marked(e, findings.get((e.metric, e.arm), []), claims, rule, units)
        if e.segment is None and e.p_better is not None
        else e
        for e in effects
    ]


def _claims(effects: Sequence[Effect], rule: StoppingRule, units: int) -> float:
    """How many claims share each one's errors, by Benjamini and Hochberg's rule.

    That is m / r, for the greatest r such that r of the m effects then stand.
    """
    doubts = [(1 - max(sides(e, 0.0) or (0.0,)), Look.at(e, units)) for e in effects]
    rank = len(effects)
    while rank > 1:
        standing = sum(doubt < rule.tail(look, len(effects) / rank) for doubt, look in doubts)
        if standing >= rank:
            break
        rank = max(standing, 1)
    return len(effects) / max(rank, 1)


def _marked(
    effect: Effect, findings: Sequence[Finding], claims: float, rule: StoppingRule, units: int
) -> Effect:
    goal = next((finding for finding in findings if finding.hurdle.is_goal), None)
    gain = goal_for(effect.metric, 0.0, 1, falls=effect.lower_is_better)
    if goal is None:
        gain = replace(gain, keeping=claims, breaking=claims)
    found = Finding.of(effect.but(uncapped=None), gain, rule, units)
    mark: _Mark = "loss" if found.status == "broken" else None
    if (goal or found).status == "kept":
        mark = "win"
    hidden = Finding.of(effect, gain, rule, units).is_uncapped
    # A guardrail against harm asks the same question, and must get the same answer.
    for finding in findings:
        bound = finding.hurdle.bound
        if not finding.hurdle.is_goal and bound.upper == effect.lower_is_better:
            allowed = bound.bound if bound.upper else -bound.bound
            if finding.status == "broken" and allowed >= 0:
                mark, hidden = (mark, True) if finding.is_uncapped else ("loss", hidden)
            elif finding.status != "broken" and allowed <= 0 and goal is None:
                mark, hidden = None if mark == "loss" else mark, False
    if hidden and effect.uncapped and mark != "loss":
        return effect.but(discovery=None, uncapped=effect.uncapped.but(discovery="loss"))
    return effect.but(discovery=mark)
