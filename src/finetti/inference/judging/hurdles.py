"""What an arm must be shown to do before it ships, in real experiments and in simulated ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from finetti.inference.effect import Effect
from finetti.inference.judging.stopping import Look, StoppingRule
from finetti.spec.guardrail import Guardrail
from finetti.spec.inference import VerdictSpec


@dataclass(frozen=True)
class Hurdle:
    """A bound on one metric's lift: the goal, or a guardrail.

    Attributes
    ----------
    keeping, breaking
        How many claims share the errors allowed, in showing that it is kept and that it is broken.
        Any one arm can ship, so keeping is shared among the arms. Any one guardrail can rule an
        arm out, but "do not ship" needs every arm ruled out, so breaking is shared among those.
    """

    bound: Guardrail
    keeping: float = 1
    breaking: float = 1
    is_goal: bool = False

    @property
    def metric(self) -> str:
        return self.bound.metric

    @property
    def lift(self) -> float:
        """The lift at which the bound lies."""
        return self.bound.bound

    @property
    def uncapped(self) -> Hurdle:
        """What the metric must not be shown to break without its cap. Of the goal, that is harm."""
        return replace(self, bound=replace(self.bound, bound=0.0)) if self.is_goal else self

    def chances(self, below: Any, above: Any) -> tuple[Any, Any]:
        """The chances that it is kept and broken, from those of a lift below and above it."""
        inside, outside = (below, above) if self.bound.upper else (above, below)
        return inside if self.bound.strict else 1 - outside, outside

    def shown(self, below: Any, above: Any, rule: StoppingRule, look: Look) -> tuple[Any, Any]:
        """Whether it is shown to be kept, and to be broken. Chances may be arrays of runs."""
        kept, broken = self.chances(below, above)
        return kept > 1 - rule.tail(look, self.keeping), broken > 1 - rule.tail(look, self.breaking)


def goal_for(metric: str, lift: float, treatments: int, *, falls: bool) -> Hurdle:
    """Beating the control by more than ``lift``."""
    bound = Guardrail(metric, -lift if falls else lift, upper=falls)
    return Hurdle(bound, treatments, is_goal=True)


def guardrail_hurdles(spec: VerdictSpec, treatments: int) -> list[Hurdle]:
    """A hurdle for each guardrail."""
    return [Hurdle(rail, treatments, len(spec.guardrails)) for rail in spec.guardrails]


def sides(effect: Effect | None, lift: float) -> tuple[float, float] | None:
    """The chances of a lift below and above ``lift``, if it has any. A tie is on neither side."""
    if effect is None or effect.p_better is None:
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
