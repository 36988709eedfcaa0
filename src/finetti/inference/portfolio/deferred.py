"""Posteriors that are worked out again when asked for, since thousands would not fit in memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from finetti.inference.comparing.estimation import estimate_effects
from finetti.inference.effect import Effect
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.distributions.distribution import Distribution, StandIn


@dataclass(frozen=True, eq=False)
class Question:
    """All that one effect follows from."""

    metric: MetricSketch
    arm: str
    control: str
    spec: VerdictSpec

    @cached_property
    def answer(self) -> Effect:
        """The effect, with its posteriors."""
        return estimate_effects(self.metric, [self.arm], self.control, [()], self.spec)[0]


@dataclass(frozen=True, eq=False)
class Deferred(StandIn):
    """The distribution that is the field ``name`` of a question's answer."""

    question: Question
    name: str

    @property
    def original(self) -> Distribution:
        found: Distribution = getattr(self.question.answer, self.name)
        return found
