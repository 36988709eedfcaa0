"""Ship, do not ship, or undecided, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from finetti.errors import OptionError
from finetti.inference.effect import Effect, Verdict
from finetti.spec.guardrail import Guardrail
from finetti.spec.inference import VerdictSpec
from finetti.stats.sequential import sequential_tail

_Decision = Literal["ship", "undecided", "do not ship"]
_BEST_FIRST: tuple[_Decision, ...] = ("ship", "undecided", "do not ship")


@dataclass(frozen=True)
class _Test:
    """Whether a bound is shown to be kept, shown to be broken, or neither."""

    outcome: Literal["kept", "broken", "open", "undefined"]
    tail: float

    @property
    def certainty(self) -> str:
        needed = f"{100 - float(f'{100 * self.tail:.3g}'):.10g}%"
        if self.outcome == "open":
            return f"(a verdict needs a chance of {needed})"
        return f"(with a chance above the {needed} needed)"


@dataclass(frozen=True)
class _Finding:
    """One arm's case."""

    effect: Effect
    decision: _Decision
    reason: str
    unkept: list[Guardrail]

    @property
    def rank(self) -> tuple[int, float]:
        gain = self.effect.difference.median if self.effect.difference else 0.0
        return _BEST_FIRST.index(self.decision), gain if self.effect.lower_is_better else -gain


def required_tail(level: float, treatments: int) -> float:
    """The chance of being wrong that a win may have. The arms share one tail of the interval.

    >>> round(required_tail(0.95, 2), 6)
    0.0125
    """
    return (1 - level) / 2 / treatments


def judge(effects: Sequence[Effect], spec: VerdictSpec, *, withheld: str | None) -> Verdict:
    """The verdict on the overall ``effects``, whose first metric is the primary one.

    An arm ships when its posterior shows that it beats the control, by ``min_lift`` if that is
    given, and that it keeps every guardrail. It does not when the posterior shows the opposite of
    any of these. Showing takes a chance of ``1 - (1 - level) / 2 / treatments``, and more under
    ``sequential``. ``withheld`` is a reason to trust none of the effects.
    """
    sequential = spec.sequential
    findings = _findings(effects, spec)
    if withheld or not findings:
        return Verdict("withheld", withheld or _nothing_to_judge(effects), None, sequential)
    best = min(findings, key=lambda finding: finding.rank)
    looks = "holds however often you look" if sequential else "assumes a planned end to the test"
    reason = f"{best.reason}{_among(best, findings)}. This {looks}."
    arm = best.effect.arm if best.decision == "ship" else None
    return Verdict(best.decision, reason, arm, sequential)


def unkept_guardrails(effects: Sequence[Effect], spec: VerdictSpec) -> dict[str, list[Guardrail]]:
    """For each arm that `judge` weighs, the guardrails that it is not shown to keep."""
    return {finding.effect.arm: finding.unkept for finding in _findings(effects, spec)}


def _findings(effects: Sequence[Effect], spec: VerdictSpec) -> list[_Finding]:
    guardrails, min_lift = _measured_guardrails(effects, spec), spec.min_lift
    judged = [e for e in effects if e.metric == effects[0].metric and e.p_better is not None]
    found = {(effect.metric, effect.arm): effect for effect in effects}
    findings = []
    for effect in judged:
        demand = required_tail(spec.level, len(judged)), spec.sequential
        rails = {g: _test(found.get((g.metric, effect.arm)), g, *demand) for g in guardrails}
        goal = _goal(effect, min_lift)
        decision, reason = _decision(effect, goal, _test(effect, goal, *demand), rails)
        unkept = [guardrail for guardrail, rail in rails.items() if rail.outcome != "kept"]
        findings.append(_Finding(effect, decision, reason, unkept))
    return findings


def _measured_guardrails(effects: Sequence[Effect], spec: VerdictSpec) -> list[Guardrail]:
    guardrails = list(spec.guardrails)
    metrics = dict.fromkeys(effect.metric for effect in effects)
    for guardrail in guardrails:
        if metrics and guardrail.metric not in metrics:
            raise OptionError(
                f"--guardrail '{guardrail}' names none of the metrics that were measured. "
                f"Choose from: {', '.join(metrics)}."
            )
    return guardrails


def _nothing_to_judge(effects: Sequence[Effect]) -> str:
    if not effects:
        return "There is no arm to compare with the control."
    why = [note.message for note in effects[0].notes[:1]]
    return " ".join([f"The arms cannot be compared on {effects[0].metric}.", *why])


def _goal(effect: Effect, min_lift: float) -> Guardrail:
    """Winning, as one more bound on a lift."""
    falls = effect.lower_is_better
    return Guardrail(effect.metric, -min_lift if falls else min_lift, upper=falls)


def _test(effect: Effect | None, bound: Guardrail, tail: float, sequential: bool) -> _Test:
    sides = _sides(effect, bound.bound) if effect else None
    if effect is None or sides is None:
        return _Test("undefined", tail)
    if sequential:
        tail = sequential_tail(tail, effect.n, effect.n_control)
    inside, outside = sides if bound.upper else sides[::-1]
    if (inside if bound.strict else 1 - outside) > 1 - tail:
        return _Test("kept", tail)
    return _Test("broken" if outside > 1 - tail else "open", tail)


def _sides(effect: Effect, lift: float) -> tuple[float, float] | None:
    """The chances of a lift below and above ``lift``. A tie is on neither side."""
    if effect.p_better is None:
        return None
    if lift == 0:
        half_tie = (effect.p_equal or 0.0) / 2
        worse, better = 1 - effect.p_better - half_tie, effect.p_better - half_tie
        return (better, worse) if effect.lower_is_better else (worse, better)
    if effect.lift is None:
        return None
    # Quantiles can put mass on the bound itself, give or take the rounding of a division.
    below, at_most = effect.lift.cdf([lift - 1e-12, lift + 1e-12]).tolist()
    return below, 1 - at_most


def _decision(
    effect: Effect, goal: Guardrail, test: _Test, rails: dict[Guardrail, _Test]
) -> tuple[_Decision, str]:
    subject = effect.arm
    against = f"{effect.control} on {effect.metric}"
    margin = f" by more than {abs(100 * goal.bound):.10g}%" if goal.bound else ""
    wins = f"beats {against}{margin}"
    for guardrail, rail in rails.items():
        if rail.outcome == "broken":
            reason = f"{subject} breaks the guardrail {guardrail} {rail.certainty}"
            return "do not ship", reason
    if test.outcome == "broken":
        loses = f"does not beat {against}{margin}" if margin else f"is worse than {against}"
        return "do not ship", f"{subject} {loses} {test.certainty}"
    if test.outcome == "undefined":
        reason = f"Lift over {against} is undefined, so it cannot be held to --min-lift"
        return "undecided", reason
    if test.outcome == "open":
        reason = f"The data do not show whether {effect.arm} {wins} {test.certainty}"
        return "undecided", reason
    for guardrail, rail in rails.items():
        if rail.outcome != "kept":
            doubt = "is not shown to be kept" if rail.outcome == "open" else "has no lift to test"
            reason = f"{subject} {wins}, but the guardrail {guardrail} {doubt}"
            return "undecided", reason
    kept = f" and keeps {', '.join(map(str, rails))}" if rails else ""
    return "ship", f"{subject} {wins}{kept} {test.certainty}"


def _among(best: _Finding, findings: Sequence[_Finding]) -> str:
    """Where the arm that the reason speaks of stands among several."""
    if len(findings) == 1:
        return ""
    alike = sum(finding.decision == best.decision for finding in findings)
    if best.decision == "do not ship":
        return "; every other arm is ruled out too"
    if best.decision == "undecided":
        return "; no other arm is ready to ship"
    return f"; it leads the {alike} arms that qualify" if alike > 1 else "; no other arm qualifies"
