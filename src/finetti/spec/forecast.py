"""The options that say what rides on a choice."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from finetti.errors import OptionError
from finetti.spec.base import Option, Spec
from finetti.spec.values import MOST_UNITS, amount, as_list, unchanged, whole
from finetti.stats.arrays import Floats

Draws = Mapping[str, Mapping[str, Floats]]
Utility = Callable[[Any, Draws], ArrayLike]
# Each arm's label as it was typed, or "" for every treatment, and its cost.
Costs = tuple[tuple[object, float], ...]
_CostOption = Option[str | float | Sequence[str] | Mapping[str, float], Costs]


def _worth(value: object, option: str) -> float:
    if (worth := amount(value, option)) == 0:
        raise OptionError(f"{option} 0 makes the metric worthless. Give the worth of one unit.")
    return worth


def _costs(value: object, option: str) -> Costs:
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        pairs = [str(text).rpartition("=")[::2] for text in as_list(value)]
    return tuple((arm, amount(cost, option)) for arm, cost in pairs)


class PopulationSpec(Spec):
    """Whom the choice will reach."""

    population: Option[float, int | None] = Option(
        whole(), "The units that will get the chosen arm in each period.", metavar="N"
    )
    periods: Option[float, float] = Option(
        amount,
        "How many periods, each as long as the one that the metric covers; 1 unless given.",
        default=1,
    )

    def future_units(self) -> int:
        """The population times the periods."""
        if self.population is None:
            raise OptionError(
                "Say how many units the choice will reach, as in --population 100000."
            )
        if not 1 <= (units := self.population * self.periods) <= MOST_UNITS:
            raise OptionError(f"--population times --periods must be from 1 to {MOST_UNITS:,}.")
        return round(units)


class StakeSpec(PopulationSpec):
    """What the choice is worth."""

    value: Option[float, float] = Option(
        _worth,
        "What one unit of the first metric is worth, or costs if lower is better; 1 unless given.",
        default=1.0,
    )
    cost: _CostOption = Option(
        _costs,
        "An arm's cost for each unit and period, as new=0.05. A bare number is for every "
        "treatment.",
        default=(),
    )
    fixed_cost: _CostOption = Option(
        _costs,
        "An arm's one-off cost, as new=20000. A bare number is for every treatment.",
        default=(),
    )


class UtilitySpec(StakeSpec):
    """A utility of your own."""

    utility: Option[Utility, Utility | None] = Option(
        unchanged,
        "A function of an action and draws, which returns that action's utility in each draw. "
        "draws[arm][metric] is an array, and an arm's metrics keep their correlation.",
        record="never",
        python_only=True,
    )
    actions: Option[Sequence[Any], Sequence[Any] | None] = Option(
        unchanged,
        "Any objects to pass to utility; the arms, control first, unless given.",
        record="never",
        python_only=True,
    )

    def check(self) -> None:
        super().check()
        if self.utility is None and self.actions is not None:
            raise OptionError("Actions of your own need a utility=, a function of (action, draws).")
        stakes = StakeSpec.options()
        if self.utility is not None and (self.given(*stakes) or not callable(self.utility)):
            raise OptionError(
                "utility= must be a function of (action, draws), and takes the place of "
                f"{', '.join(sorted(stakes))}."
            )
