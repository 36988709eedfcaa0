"""What rides on a choice: how many units it reaches, what the metric is worth, what arms cost."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from finetti.errors import OptionError
from finetti.inference.experiment import Experiment, find_arm
from finetti.spec.values import MOST_UNITS, amount, whole

Costs = str | float | Sequence[str] | Mapping[str, float]


class PopulationOptions(TypedDict, total=False):
    """Whom the choice will reach.

    Attributes
    ----------
    population
        The units that will get the chosen arm in each period.
    periods
        How many periods, each as long as the one that the metric covers; 1 unless given.
    """

    population: float | None
    periods: float | None


class StakeOptions(PopulationOptions, total=False):
    """What the choice is worth.

    Attributes
    ----------
    value
        What one unit of the first metric is worth, or costs if lower is better; 1 unless given.
    cost
        An arm's cost for each unit and period, as new=0.05. A bare number is for every treatment.
    fixed_cost
        An arm's one-off cost, as new=20000. A bare number is for every treatment.
    """

    value: float | None
    cost: Costs | None
    fixed_cost: Costs | None


@dataclass(frozen=True)
class Stakes:
    """A linear utility: ``units * (worth * metric - costs[arm]) - fixed_costs[arm]``."""

    units: int
    worth: float
    costs: Mapping[str, float]
    fixed_costs: Mapping[str, float]

    @classmethod
    def of(cls, options: StakeOptions, experiment: Experiment, units: int) -> Stakes:
        """The stakes on the experiment's first metric."""
        given = options.get("value")
        worth = 1.0 if given is None else amount(given, "--value")
        if worth == 0:
            raise OptionError("--value 0 makes the metric worthless. Give the worth of one unit.")
        falls = experiment.sketch.metrics[0].metric.name in experiment.settings.lower_is_better
        return cls(
            units,
            -abs(worth) if falls else worth,
            _by_arm(options.get("cost"), "--cost", experiment),
            _by_arm(options.get("fixed_cost"), "--fixed-cost", experiment),
        )

    def outlay(self, arm: str) -> float:
        """All that choosing ``arm`` costs."""
        return self.units * self.costs[arm] + self.fixed_costs[arm]


def future_units(options: PopulationOptions) -> int:
    """The population times the periods."""
    population, periods = options.get("population"), options.get("periods")
    if population is None:
        raise OptionError("Say how many units the choice will reach, as in --population 100000.")
    units: float = whole(population, "--population")
    if periods is not None:
        units *= amount(periods, "--periods")
    if not 1 <= units <= MOST_UNITS:
        raise OptionError(f"--population times --periods must be from 1 to {MOST_UNITS:,}.")
    return round(units)


def _by_arm(given: Costs | None, option: str, experiment: Experiment) -> dict[str, float]:
    items: list[tuple[object, object]] = []
    if isinstance(given, Mapping):
        items = list(given.items())
    elif given is not None:
        texts = given if isinstance(given, list | tuple) else [given]
        items = [str(text).rpartition("=")[::2] for text in texts]
    arms = experiment.sketch.arms
    named = [(find_arm(arm, arms, option) if arm != "" else None, cost) for arm, cost in items]
    if len(costs := dict(named)) < len(named):
        raise OptionError(f"{option} gives the same arm two costs. Give each arm one.")
    defaults = dict.fromkeys(arms, costs.pop(None, 0)) | {experiment.control: 0}
    return {arm: amount(costs.get(arm, defaults[arm]), option) for arm in arms}
