"""When a test may be read, and how much surer that makes every claim have to be."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.notes import without
from finetti.spec.inference import VerdictSpec
from finetti.stats.sequential import planned_tail, sequential_tail


class Look(NamedTuple):
    """The units so far: in an arm, in its control, and in the whole experiment."""

    n: float
    n_control: float
    units: float

    @classmethod
    def at(cls, effect: Effect, units: int) -> Look:
        return cls(effect.n, effect.n_control, units)


@dataclass(frozen=True)
class StoppingRule:
    """One look at the end; any looks with no end (``sequential``); or looks to a planned end.

    Verdicts, guardrails, wins, intervals and simulations all take their thresholds from `tail`.
    """

    level: float = 0.95
    sequential: bool = False
    planned_units: float | None = None
    looks: int | None = None

    @classmethod
    def of(cls, spec: VerdictSpec) -> StoppingRule:
        return cls(spec.level, spec.sequential, spec.planned_units, spec.looks)

    @property
    def is_fixed(self) -> bool:
        return not self.sequential and self.planned_units is None

    def tail(self, look: Look, claims: float = 1) -> float:
        """The chance of being wrong that a claim may have at this look.

        So many ``claims`` share one tail of the level, over all looks.

        >>> round(StoppingRule().tail(Look(500, 500, 1500), claims=2), 6)
        0.0125
        """
        tail = (1 - self.level) / 2 / claims
        if self.planned_units is not None:
            return planned_tail(tail, look.units / self.planned_units, self.looks)
        return sequential_tail(tail, look.n, look.n_control) if self.sequential else tail

    def final_tail(self, claims: float = 1) -> float:
        """`tail` at the planned end."""
        return self.tail(Look(0, 0, self.planned_units or 0), claims)

    def interval(self, estimate: Estimate | None, look: Look) -> Estimate | None:
        """The estimate with an interval that holds at all looks at once."""
        if estimate is None or self.is_fixed:
            return estimate
        return Estimate.of(estimate.distribution, 1 - 2 * self.tail(look))

    def held(self, effect: Effect, units: int) -> Effect:
        """The effect with every `interval` under this rule, after so many ``units`` in all."""
        if self.is_fixed or effect.difference is None:
            return effect
        look, shrunk = Look.at(effect, units), effect.shrunk
        if shrunk and (estimate := self.interval(shrunk.estimate, look)):
            shrunk = replace(shrunk, estimate=estimate)
        return replace(
            effect,
            difference=self.interval(effect.difference, look),
            lift=self.interval(effect.lift, look),
            uncapped=effect.uncapped and self.held(effect.uncapped, units),
            shrunk=shrunk,
            # That note says what a single look would call settled.
            notes=without(effect.notes, "gaussian_disagrees"),
        )

    @property
    def promise(self) -> str:
        """What a verdict under this rule assumes, in a sentence."""
        if self.is_fixed:
            return "This assumes a planned end to the test."
        if self.looks is None:
            return "This holds however often you look, and so do the intervals."
        looks = "one look" if self.looks == 1 else f"{self.looks} evenly spaced looks"
        return f"This holds for {looks} to the planned end, and so do the intervals."


def judged_effects(effects: Sequence[Effect]) -> list[Effect]:
    """The first metric's overall effects, for the arms that could be compared on it."""
    first = (e for e in effects if e.metric == effects[0].metric and e.segment is None)
    return [effect for effect in first if effect.p_better is not None]


def units_seen(effects: Sequence[Effect]) -> int:
    """How far an experiment has come: its first metric's units in all arms, at their worth."""
    counted = judged_effects(effects) or effects[:1]
    treated = sum(e.worth * e.n for e in counted)
    return max(round(treated + sum(e.worth * e.n_control for e in counted[:1])), 1)
