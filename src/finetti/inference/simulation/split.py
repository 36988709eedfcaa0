"""How a simulated experiment shares its units among the arms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from finetti.inference.experiment import Experiment, find_control
from finetti.inference.health.allocation import arm_sizes, planned_shares
from finetti.inference.judging.stopping import Look
from finetti.spec.inference import VerdictSpec

_TWO_ARMS = ("control", "treatment")


@dataclass(frozen=True)
class Split:
    """Each arm's share of the units. Simulations use the smallest treatment, the hardest case."""

    shares: dict[str, float]
    control: str

    @classmethod
    def of(cls, spec: VerdictSpec, pilot: Experiment | None) -> Split:
        """The planned split, or else an even one among the data's arms or among two."""
        arms = list(arm_sizes(pilot.sketch)) if pilot else []
        if pilot is None or len(arms) < 2:
            arms, control = [], spec.control
        else:
            control = pilot.control
        if (split := spec.split) is None:
            shares = dict.fromkeys(sorted(arms) or _TWO_ARMS, 1.0)
            control = control if arms else None
        else:
            shares = planned_shares(split, arms or _TWO_ARMS, arms)
            shares = {arm: share for arm, share in shares.items() if share}
        total = sum(shares.values())
        return cls({a: s / total for a, s in shares.items()}, find_control(control, list(shares)))

    @property
    def pair(self) -> tuple[float, float]:
        """The shares of the smallest treatment and of the control."""
        least = min(share for arm, share in self.shares.items() if arm != self.control)
        return least, self.shares[self.control]

    @property
    def fewest_units(self) -> int:
        """The size that gives every arm two units."""
        return math.ceil(2 / min(self.pair))

    def look(self, units: float) -> Look:
        """The smallest treatment and the control, each of 2 or more, after so many ``units``."""
        treatment, control = (max(round(units * share), 2) for share in self.pair)
        return Look(treatment, control, units)

    def looks(self, units: float, count: int) -> Sequence[Look]:
        """So many evenly spaced looks, of which the last is at ``units``."""
        return [self.look(units * (index / count)) for index in range(1, count + 1)]
