"""A posterior's median and interval."""

from __future__ import annotations

from dataclasses import dataclass, field

from finetti.stats.distributions.distribution import Distribution, StandIn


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
        tail = (1 - level) / 2
        lower, median, upper = sorted(distribution.quantile([tail, 0.5, 1 - tail]).tolist())
        return cls(median, lower, upper, distribution)

    @property
    def width(self) -> float:
        """The length of the interval."""
        return self.upper - self.lower

    @property
    def original(self) -> Distribution:
        return self.distribution
