"""The registry of commands: each one's options, and its help on the command line.

The command ``name`` is the function of that name in ``finetti.commands.name``.
"""

from collections.abc import Mapping
from typing import ClassVar, Literal

from finetti.errors import OptionError
from finetti.spec.base import Spec, flag
from finetti.spec.borrowing import ExperimentsSpec, PastSpec, PoolSpec
from finetti.spec.forecast import PopulationSpec, StakeSpec, UtilitySpec
from finetti.spec.inference import (
    InferenceSpec,
    IntervalSpec,
    StoppingSpec,
    TimelineSpec,
    VerdictSpec,
)
from finetti.spec.measuring import MeasureSpec, Role
from finetti.spec.output import ConfigSpec, DetailSpec, SaveSpec
from finetti.spec.simulation import GoalSpec, TrialSpec

_ONE_POPULATION = {
    "by": "A verdict is on all units. For one segment, give --where; for each, use compare."
}
_NEED_A_TREATMENT = (
    *("against", "calibrate", "guardrails", "min_lift", "lower_is_better", "split"),
    *("sequential", "planned_units"),
)
_NO_TIMELINE = {"daily": "For results day by day, use compare."}
_NO_DRAWS = {"draws": "For more simulated experiments, give --runs."}


class DemoSpec(DetailSpec):
    """See a simulated shop go from raw events to a verdict, and a real trial.

    For example:
      finetti demo
      finetti demo --html demo.html
    """


class DescribeSpec(ConfigSpec, IntervalSpec, MeasureSpec):
    """What happened? Each arm's mean, spread and tail.

    Without --arm, all rows are one group.

    For example:
      finetti describe users.csv --arm variant --metric revenue
      finetti describe users.csv --arm variant --metric revenue --by country
      finetti describe patients.csv --metric died --prior beta:1,1 --json
    """

    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("adjust", "lookback"),
        "Covariates sharpen comparisons, and describe shows the values themselves.",
    )


class CompareSpec(DetailSpec, ConfigSpec, PastSpec, TimelineSpec, VerdictSpec, MeasureSpec):
    """What did the treatment do? Each arm against the control, and a verdict.

    The first metric decides the verdict.

    For example:
      finetti compare users.csv --arm variant --control old --metric revenue
      finetti compare users.csv --arm variant --control old --metric revenue \\
          --metric latency --guardrail 'latency<+2%' --by country --html out.html
      finetti compare control.csv test.csv --metric 'revenue/orders' --json
      finetti compare users.csv --config experiment.toml
    """

    @property
    def gives_verdict(self) -> bool:
        """Whether the data are an experiment to judge."""
        return True

    def check(self) -> None:
        super().check()
        if self.gives_verdict and self.is_planned and self.planned_units is None:
            raise OptionError(
                "--looks needs the end that they lead to, as in --planned-units 200000. "
                "finetti plan finds it."
            )


class BorrowSpec(PoolSpec, CompareSpec):
    """Sharpen the control with other experiments' control groups.

    The data are rows, sketches, or a table with the columns group, n, mean and sd.

    For example:
      finetti borrow groups.csv --treatment T --control C1
      finetti borrow controls.csv
      finetti borrow groups.csv --treatment T --control C1 \\
          --against reservoir --sigma-prior uniform:0.1 --calibrate
      finetti borrow users.csv --arm group --metric revenue --treatment new \\
          --control old --pool march --pool april --model hdp
    """

    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("by", "adjust", "lookback", "past", "daily"), "Leave it out, or use compare."
    )

    def check(self) -> None:
        super().check()
        if self.resamples:
            raise OptionError("borrow takes --method exact or gaussian. To resample, use compare.")
        if self.treatment is None and (unused := self.given(*_NEED_A_TREATMENT)):
            raise OptionError(f"{flag(unused[0])} needs a treatment. Name it with --treatment.")


class PortfolioSpec(ExperimentsSpec, CompareSpec):
    """What have all our experiments done? Each one's verdict, and its lift without the luck.

    The data are rows, a summary table, or sketches that were saved with a --name.
    --control and --split apply to the experiments that have those arms.

    For example:
      finetti portfolio users.csv --experiment test --arm variant --metric revenue
      finetti portfolio totals.csv --experiment test --control 0 --csv > past.csv
      finetti compare new.csv --arm variant --metric revenue --past past.csv
    """

    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(
        ("by", "visitors", "planned_units", "looks", "past", "daily"),
        "It suits one experiment, so use compare.",
    )

    def dimensions(self) -> tuple[tuple[Role, str], ...]:
        return *super().dimensions(), ("experiment", self.experiment or "")


class PredictSpec(PopulationSpec, CompareSpec):
    """What will happen? Each metric's total over future units, under each arm.

    For example:
      finetti predict users.csv --arm variant --control old --metric revenue \\
          --population 2000000 --periods 12
    """

    refuses: ClassVar[Mapping[str, str]] = _NO_TIMELINE


class DecideSpec(UtilitySpec, CompareSpec):
    """What should we do? The arm with the greatest expected worth, after costs.

    The first metric is the one that has a value.

    For example:
      finetti decide users.csv --arm variant --control old --metric revenue \\
          --population 2000000 --value 0.3 --cost new=0.05 --fixed-cost 40000
    """

    refuses: ClassVar[Mapping[str, str]] = _NO_TIMELINE

    def check(self) -> None:
        super().check()
        if self.utility and self.given("by"):
            raise OptionError("utility= sees whole arms, not segments. Leave out it or by=.")


class PlanSpec(StakeSpec, GoalSpec, CompareSpec):
    """How many units does the experiment need?

    With no --lift, --precision or --units, the data are a running test, and
    the answer is what more units would do for it.

    For example:
      finetti plan --baseline 5% --lift 10% --units-per-day 8000
      finetti plan pilot.csv --metric revenue --units 200000
      finetti plan pilot.csv --metric revenue --lift 5% --looks 14
      finetti plan users.csv --arm variant --control old --metric revenue
    """

    refuses: ClassVar[Mapping[str, str]] = _ONE_POPULATION | _NO_DRAWS | _NO_TIMELINE

    @property
    def gives_verdict(self) -> bool:
        return not self.goals

    @property
    def size(self) -> int | None:
        """The units of a new experiment, if they are given."""
        return self.units or self.planned_units

    @property
    def unknown(self) -> Literal["units", "lift", "power"]:
        """What is to be found for a new experiment."""
        return "units" if self.size is None else "lift" if self.lift is None else "power"

    def check(self) -> None:
        super().check()
        if self.resamples:
            raise OptionError(f"--method {self.method} is too slow to simulate. Leave it out.")
        if self.planned_units and (self.precision or self.size != self.planned_units):
            other = self.given("precision", "units")[-1]
            raise OptionError(
                f"--planned-units and {flag(other)} both set the size. For planned looks "
                "at another size, give --looks in its place."
            )
        unused = self.given(*MeasureSpec.options(), "guardrails")
        if self.baseline is not None and unused:
            raise OptionError(
                f"{flag(unused[0])} needs pilot data. Give either those or a --baseline rate."
            )
        if self.goals == ["past"] and self.population is None:
            raise OptionError(
                "With --past, plan sizes a new experiment. Give --lift, --precision or --units; "
                "or --population, to find the size that gains the most."
            )
        if self.baseline is not None and not self.goals:
            raise OptionError("Say what to plan for: --lift 5%, --precision 2% or --units 100000.")


class CheckSpec(TrialSpec, ConfigSpec, StoppingSpec, InferenceSpec, MeasureSpec):
    """Can the answer be trusted? A/A tests and planted lifts on your own data.

    For example:
      finetti check users.csv --arm variant --control old --metric revenue
      finetti check pilot.csv --metric revenue --split control=90,new=10
    """

    refuses: ClassVar[Mapping[str, str]] = {
        **_ONE_POPULATION,
        **_NO_DRAWS,
        **dict.fromkeys(("prior", "method"), "check tries three methods side by side."),
    }


class SketchSpec(ConfigSpec, SaveSpec, MeasureSpec):
    """Save a summary that stands in for rows, or merge saved ones.

    Shards of one experiment must hold different units. Without --output, it
    only shows what the sketch holds.

    For example:
      finetti sketch monday.csv --arm variant --metric revenue -o monday.sketch
      finetti sketch monday.sketch tuesday.sketch -o week.sketch
      finetti compare week.sketch --control old
    """


COMMANDS: Mapping[str, type[Spec]] = {
    "demo": DemoSpec,
    "describe": DescribeSpec,
    "compare": CompareSpec,
    "borrow": BorrowSpec,
    "portfolio": PortfolioSpec,
    "predict": PredictSpec,
    "decide": DecideSpec,
    "plan": PlanSpec,
    "check": CheckSpec,
    "sketch": SketchSpec,
}
