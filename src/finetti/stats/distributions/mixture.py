"""What mixtures of any family share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import Distribution


@dataclass(frozen=True, eq=False, repr=False)
class Mixture(Distribution):
    """Components with (K,) means ``locations`` and positive SDs ``scales``, and their weights."""

    locations: Floats
    scales: Floats
    weights: Floats

    def blend(self, other: Self, share: float) -> Self:
        """This mixture with chance ``share``, and otherwise ``other``."""
        return type(self)(
            np.concatenate([self.locations, other.locations]),
            np.concatenate([self.scales, other.scales]),
            np.concatenate([share * self.weights, (1 - share) * other.weights]),
        )

    @cached_property
    def mean(self) -> float:
        return float(self.weights @ self.locations)

    @cached_property
    def sd(self) -> float:
        return math.sqrt(self.weights @ (self.scales**2 + (self.locations - self.mean) ** 2))
