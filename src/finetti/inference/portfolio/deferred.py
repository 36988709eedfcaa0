"""Posteriors that are worked out again when asked for, since thousands would not fit in memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from finetti.inference.effect import Effect
from finetti.inference.estimation import estimate_effects
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import CdfTable, Distribution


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
class Deferred(Distribution):
    """The distribution that is the field ``name`` of a question's answer."""

    question: Question
    name: str

    @property
    def _found(self) -> Distribution:
        found: Distribution = getattr(self.question.answer, self.name)
        return found

    def _cdf(self, x: Floats) -> Floats:
        return self._found._cdf(x)

    def _quantile(self, p: Floats) -> Floats:
        return self._found._quantile(p)

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self._found._draws(n, rng)

    @property
    def mean(self) -> float | None:
        return self._found.mean

    @property
    def sd(self) -> float | None:
        return self._found.sd

    @cached_property
    def tabulated(self) -> CdfTable:
        return self._found.tabulated
