"""The options of the simulated experiments behind `plan` and `check`."""

import math

from finetti import limits
from finetti.errors import OptionError
from finetti.spec.base import Option, Spec, flag
from finetti.spec.values import (
    Fraction,
    OptionalFraction,
    amount,
    parse_fraction,
    share_between,
    whole,
)

_ENOUGH_FOR_A_ROW = 1000
_runs = whole(100, limits.RUNS)


def _pace(value: object, option: str) -> float:
    if not (pace := amount(value, option)) > 1e-9:
        raise OptionError(f"{option} {value} must be above 0.")
    return pace


class TrialSpec(Spec):
    """What to simulate."""

    lift: OptionalFraction = Option(
        parse_fraction,
        "The lift to plant, such as 5%. Unless given, one that most runs find, but not all.",
        metavar="LIFT",
    )
    runs: Option[float, int] = Option(
        _runs,
        "Simulated experiments of each kind; 1,000 unless given.",
        default=1000,
        metavar="N",
        record="always",
    )


class GoalSpec(Spec):
    """What to plan for."""

    baseline: OptionalFraction = Option(
        share_between(0, 1), "The control's rate, such as 5%, in place of data.", metavar="SHARE"
    )
    lift: OptionalFraction = Option(
        parse_fraction,
        "Find the units that detect this lift, such as 3%; with --units, find their power.",
        metavar="LIFT",
    )
    precision: OptionalFraction = Option(
        share_between(0, 1),
        "Find the units that give lift to within this much either way, such as 1%.",
        metavar="LIFT",
    )
    units: Option[float, int | None] = Option(
        whole(),
        "Find the smallest lift that this many units, in all arms together, can detect.",
        metavar="N",
    )
    power: Fraction = Option(
        share_between(0.2, 1),
        "The chance of detecting the lift, or of settling a running test; 80% unless given.",
        default=0.8,
        metavar="SHARE",
        record="always",
    )
    units_per_day: Option[float, float | None] = Option(
        _pace, "The units that enter the experiment each day, to turn units into days."
    )
    more: Option[float, int | None] = Option(
        whole(), "For a running test, a number of further units to weigh.", metavar="N"
    )
    runs: Option[float, int] = Option(
        _runs,
        "Simulated experiments behind each answer; 4,000 unless given.",
        default=4000,
        metavar="N",
        record="always",
    )

    @property
    def goals(self) -> list[str]:
        """The options that size a new experiment. With none, the data are a running test."""
        return self.given("lift", "precision", "units", "past")

    @property
    def row_runs(self) -> int:
        """A table's rows take a quarter of the runs, once that is enough to rank them."""
        return max(self.runs // 4, min(self.runs, _ENOUGH_FOR_A_ROW))

    def days(self, units: int) -> int | None:
        """How long so many units take to enter, if the pace is known."""
        return None if self.units_per_day is None else math.ceil(units / self.units_per_day)

    def check(self) -> None:
        super().check()
        if self.precision is not None and self.given("lift", "units"):
            raise OptionError("--precision sets the size by itself. Leave out --lift and --units.")
        running = self.given("more", "population", "periods", "value", "cost", "fixed_cost")
        if self.given("past"):
            # The population is then what the best size is reckoned over.
            running = [name for name in running if name not in ("population", "periods")]
        if self.goals and running:
            raise OptionError(
                f"{flag(running[0])} is for a running test, and {flag(self.goals[0])} for a new "
                "one. Leave out one of them."
            )
