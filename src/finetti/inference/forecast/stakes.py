"""What rides on a choice: how many units it reaches, what the metric is worth, what arms cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from finetti.errors import OptionError
from finetti.inference.experiment import Experiment, find_arm
from finetti.inference.kinds import kind_of
from finetti.spec.forecast import Costs, StakeSpec


@dataclass(frozen=True)
class Stakes:
    """A linear utility: ``units * (worth * metric - costs[arm]) - fixed_costs[arm]``."""

    units: int
    worth: float
    costs: Mapping[str, float]
    fixed_costs: Mapping[str, float]

    @classmethod
    def of(cls, spec: StakeSpec, experiment: Experiment, units: int) -> Stakes:
        """The stakes on the experiment's first metric."""
        first = experiment.sketch.metrics[0]
        if kind_of(first).no_total and spec.given(*StakeSpec.options()):
            raise OptionError(
                f"{first.name} is a quantile, with no total to put a value on. "
                "Name a mean or a ratio first, and keep the quantile as a --guardrail."
            )
        falls = first.name in experiment.spec.lower_is_better
        return cls(
            units,
            -abs(spec.value) if falls else spec.value,
            _by_arm(spec.cost, "--cost", experiment),
            _by_arm(spec.fixed_cost, "--fixed-cost", experiment),
        )

    def outlay(self, arm: str) -> float:
        """All that choosing ``arm`` costs."""
        return self.units * self.costs[arm] + self.fixed_costs[arm]


def _by_arm(typed: Costs, option: str, experiment: Experiment) -> dict[str, float]:
    arms = experiment.sketch.arms
    named = [(find_arm(arm, arms, option) if arm != "" else None, cost) for arm, cost in typed]
    if len(costs := dict(named)) < len(named):
        raise OptionError(f"{option} gives the same arm two costs. Give each arm one.")
    defaults = dict.fromkeys(arms, costs.pop(None, 0.0)) | {experiment.control: 0.0}
    return {arm: costs.get(arm, defaults[arm]) for arm in arms}
