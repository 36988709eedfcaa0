"""Where each arm of a real experiment stands against its hurdles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from finetti.errors import OptionError
from finetti.inference.effect import Effect
from finetti.inference.judging.hurdles import Hurdle, goal_for, guardrail_hurdles, sides
from finetti.inference.judging.stopping import Look, StoppingRule, judged_effects, units_seen
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.distribution import STANDARD_NORMAL
from finetti.stats.sequential import chance_by_plan


@dataclass(frozen=True)
class Finding:
    """What one effect shows of one hurdle.

    ``tail`` is the chance of being wrong that this status may have, or that keeping would need.
    The chances are None where there is no lift to test.
    """

    hurdle: Hurdle
    status: Literal["kept", "broken", "open"]
    tail: float = 0.0
    p_kept: float | None = None
    p_broken: float | None = None
    is_uncapped: bool = False

    @classmethod
    def of(cls, effect: Effect | None, hurdle: Hurdle, rule: StoppingRule, units: int) -> Finding:
        """A cap can hide harm, so what is broken without it is broken."""
        if effect and effect.uncapped:
            uncapped = cls.of(effect.uncapped, hurdle.uncapped, rule, units)
            if uncapped.status == "broken":
                return replace(uncapped, is_uncapped=True)
        if effect is None or (chances := sides(effect, hurdle.lift)) is None:
            return cls(hurdle, "open")
        look = Look.at(effect, units)
        kept, broken = hurdle.shown(*chances, rule, look)
        tail = rule.tail(look, hurdle.breaking if broken else hurdle.keeping)
        status: Literal["kept", "broken", "open"] = "broken" if broken else "open"
        return cls(hurdle, "kept" if kept else status, tail, *hurdle.chances(*chances))

    def prospects(self, rule: StoppingRule, share: float) -> tuple[float, float]:
        """The chances of being shown kept, and broken, at the planned end."""
        leaning = ((self.p_kept or 0.0) - (self.p_broken or 0.0) + 1) / 2
        score = STANDARD_NORMAL.quantile(min(max(leaning, 1e-15), 1 - 1e-15))
        return (
            chance_by_plan(score, share, rule.final_tail(self.hurdle.keeping)),
            chance_by_plan(-score, share, rule.final_tail(self.hurdle.breaking)),
        )


@dataclass(frozen=True)
class Standing:
    """One arm's ``effect`` on the first metric, and what is shown of its goal and guardrails."""

    effect: Effect
    goal: Finding
    guardrails: tuple[Finding, ...]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.goal, *self.guardrails

    @property
    def decision(self) -> Literal["ship", "undecided", "do not ship"]:
        statuses = {finding.status for finding in self.findings}
        if "broken" in statuses:
            return "do not ship"
        return "undecided" if "open" in statuses else "ship"


def standings_of(effects: Sequence[Effect], spec: VerdictSpec) -> list[Standing]:
    """Each arm that could be compared on the first metric of ``effects``."""
    found = {(e.metric, e.arm): e for e in effects if e.segment is None}
    metrics = dict.fromkeys(metric for metric, _ in found)
    for guardrail in spec.guardrails:
        if metrics and guardrail.metric not in metrics:
            raise OptionError(
                f"--guardrail '{guardrail}' names none of the metrics that were measured. "
                f"Choose from: {', '.join(metrics)}."
            )
    judged, rule, units = judged_effects(effects), StoppingRule.of(spec), units_seen(effects)
    standings = []
    for effect in judged:
        goal = goal_for(effect.metric, spec.min_lift, len(judged), falls=effect.lower_is_better)
        first, *rails = (
            Finding.of(found.get((hurdle.metric, effect.arm)), hurdle, rule, units)
            for hurdle in (goal, *guardrail_hurdles(spec, len(judged)))
        )
        standings.append(Standing(effect, first, tuple(rails)))
    return standings


def chance_of_verdict(standings: Sequence[Standing], rule: StoppingRule, share: float) -> float:
    """At most the chance that, at the planned end, some arm ships or all are ruled out."""
    ships, all_out = 0.0, math.inf
    for standing in standings:
        kept, broken = zip(*(f.prospects(rule, share) for f in standing.findings), strict=True)
        ships, all_out = ships + min(kept), min(all_out, sum(broken))
    return min(ships + all_out, 1.0)
