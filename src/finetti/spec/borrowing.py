"""The options that say what `borrow` borrows, and how."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from finetti import limits
from finetti.errors import OptionError
from finetti.spec.base import Option, Spec, flag
from finetti.spec.values import (
    Label,
    Switch,
    Text,
    column,
    each,
    one_of,
    parse_fraction,
    switch,
    unchanged,
    whole,
)
from finetti.stats.distributions.distribution import Normal
from finetti.stats.hierarchy.random_effects import SigmaFamily, SigmaPrior

Model = Literal["gaussian", "hdp"]
Against = Literal["own", "reservoir"]


def _exchangeable(value: str | float, option: str) -> float:
    chance = 1.0 if value in (1, "1", "1.0") else parse_fraction(value, option)
    if not 0 < chance <= 1:
        raise OptionError(f"{option} {value} must be above 0 and at most 100%.")
    return chance


def _numbers(text: str, separator: str) -> list[float]:
    """The numbers in ``text``, or none if any of it is not a number of a workable size."""
    try:
        found = [float(part) for part in text.split(separator)]
    except ValueError:
        return []
    usable = (limits.SMALLEST_SPREAD <= abs(x) <= limits.LARGEST_VALUE or x == 0 for x in found)
    return found if all(usable) else []


def _sigma_prior(value: object, option: str) -> SigmaPrior:
    name, _, rest = str(value).strip().lower().partition(":")
    scale = _numbers(rest, ",")
    for family in get_args(SigmaFamily):
        if name.replace("-", "") == family.replace("-", "") and len(scale) == 1 and scale[0] > 0:
            return SigmaPrior(family, scale[0])
    raise OptionError(
        f"{option} {value!r} is not a prior. Give uniform:A, half-normal:SCALE or "
        "half-cauchy:SCALE with a number above 0 in the metric's units, as in uniform:0.1."
    )


def _mean_prior(value: object, option: str) -> Normal:
    name, _, rest = str(value).strip().lower().partition(":")
    found = _numbers(rest, ",")
    if name != "normal" or len(found) != 2 or found[1] <= 0:
        raise OptionError(f"{option} {value!r} must be normal:MEAN,SD, as in normal:0,88.")
    return Normal(*found)


def _sigma_range(value: object, option: str) -> tuple[float, float]:
    ends = _numbers(str(value), ":")
    if not 1 <= len(ends) <= 2 or not 0 <= ends[0] <= ends[-1]:
        raise OptionError(f"{option} {value!r} must be an SD, as in 0.01, or a range, as in 0:0.1.")
    return ends[0], ends[-1]


class ExperimentsSpec(Spec):
    """Which experiments there are."""

    experiment: Text = Option(
        column, "The column that names each row's experiment.", metavar="COLUMN"
    )


class PastSpec(Spec):
    """What earlier experiments showed."""

    past: Option[Any, Any] = Option(
        unchanged,
        "Past experiments' lifts, as portfolio --csv writes them, to use as a prior.",
        metavar="FILE",
        record="never",
    )


class PoolSpec(Spec):
    """What to borrow, and how."""

    treatment: Option[Label, Label | None] = Option(
        unchanged,
        "The treatment arm's label. Without one, --control is sharpened, or a new one is forecast.",
        metavar="LABEL",
    )
    pool: Option[str | Sequence[str], tuple[Label, ...] | None] = Option(
        each(unchanged),
        "Another control group to borrow from. In a summary table, all other rows unless given.",
        metavar="LABEL",
    )
    model: Option[Model, Model] = Option(
        one_of(Model),
        "gaussian (random effects, with Betas for rates; the default) or hdp (a hierarchical "
        "Dirichlet process).",
        default="gaussian",
        record="always",
    )
    against: Option[Against, Against] = Option(
        one_of(Against),
        "Measure the effect against the experiment's own control (the default), or against the "
        "mean of the reservoir that all control groups come from, as in Draper's notes.",
        default="own",
        record="always",
    )
    sigma_prior: Option[str, SigmaPrior | None] = Option(
        _sigma_prior,
        "The prior on the SD between groups: uniform:A, half-normal:SCALE or half-cauchy:SCALE. "
        "It is for the first metric. Unless given, its scale is the own control's standard error.",
    )
    mean_prior: Option[str, Normal | None] = Option(
        _mean_prior,
        "A prior on the reservoir's mean, such as normal:0,88. It is flat unless given.",
    )
    exchangeable: Option[str | float, float | None] = Option(
        _exchangeable,
        "The prior chance that the own control is like the others. Unless given it is 50%, or "
        "less where that would not keep the intervals' coverage.",
        metavar="SHARE",
    )
    calibrate: Switch = Option(
        switch,
        "Find the bound A of uniform:A whose intervals against the reservoir cover best.",
        default=False,
    )
    sigma: Option[str | float, tuple[float, float] | None] = Option(
        _sigma_range,
        "The true SD between groups to calibrate for, such as 0.01, or a range, such as 0:0.1.",
    )
    runs: Option[float, int] = Option(
        whole(1000, limits.RUNS),
        "Simulated experiments for each sigma; 20,000 unless given.",
        default=20_000,
        metavar="N",
    )

    @property
    def takes_all_as_alike(self) -> bool:
        """Whether the own control is surely exchangeable with the others."""
        return self.against == "reservoir" or self.exchangeable == 1

    def check(self) -> None:
        super().check()
        if self.against == "reservoir" and self.exchangeable is not None:
            raise OptionError("--against reservoir takes all groups as alike. Drop --exchangeable.")
        if self.model == "hdp" and self.mean_prior is not None:
            raise OptionError("--mean-prior is for --model gaussian. With hdp, give a --prior.")
        if not self.calibrate and (unused := self.given("sigma", "runs")):
            raise OptionError(
                f"{flag(unused[0])} only sets up --calibrate. Add that, or leave it out."
            )
