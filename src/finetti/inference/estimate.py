"""A posterior's median and interval."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from finetti.stats.distributions.distribution import Distribution, StandIn
from finetti.stats.distributions.relative import quantiles_of


@dataclass(frozen=True)
class Estimate(StandIn):
    """A posterior with its median and equal-tailed interval."""

    median: float
    lower: float
    upper: float
    distribution: Distribution = field(repr=False, compare=False)

    @classmethod
    def of(cls, distribution: Distribution, level: float) -> Estimate:
        """Summarise ``distribution`` with an interval that holds ``level`` of its mass."""
        return cls.of_each([distribution], level)[0]

    @classmethod
    def of_each(cls, distributions: Sequence[Distribution], level: float) -> list[Estimate]:
        """`of` for several distributions, at less cost than one by one."""
        tail = (1 - level) / 2
        rows = map(sorted, quantiles_of(distributions, np.array([tail, 0.5, 1 - tail])).tolist())
        return [
            cls(median, lower, upper, distribution)
            for (lower, median, upper), distribution in zip(rows, distributions, strict=True)
        ]

    @property
    def width(self) -> float:
        """The length of the interval."""
        return self.upper - self.lower

    @property
    def original(self) -> Distribution:
        return self.distribution
