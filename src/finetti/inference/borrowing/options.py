"""The options of `borrow`, and what they mean once checked."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from finetti import limits
from finetti.errors import OptionError
from finetti.inference.experiment import Experiment, counting_order, find_arm
from finetti.inference.options import CompareOptions
from finetti.sketching.model import MetricSketch
from finetti.spec.values import choice, parse_fraction, read_runs
from finetti.stats.distributions.distribution import Normal
from finetti.stats.hierarchy.random_effects import SigmaFamily, SigmaPrior
from finetti.words import listed

Model = Literal["gaussian", "hdp"]
Against = Literal["own", "reservoir"]

_RUNS = 20_000
_FEWEST_RUNS = 1_000
_NOT_OFFERED = {"by": "--by", "adjust": "--adjust", "guardrails": "--guardrail"}


class BorrowOptions(CompareOptions, total=False):
    """What to borrow, and how.

    Attributes
    ----------
    treatment
        The treatment arm's label.
    pool
        Another control group to borrow from. In a summary table, all other rows unless given.
    model
        gaussian (random effects; the default) or hdp (a hierarchical Dirichlet process).
    against
        Measure the effect against the experiment's own control (the default), or against the
        mean of the reservoir that all control groups come from, as in Draper's notes.
    sigma_prior
        The prior on the SD between groups: uniform:A, half-normal:SCALE or half-cauchy:SCALE.
        Unless given, its scale is the own control's standard error.
    mean_prior
        A prior on the reservoir's mean, such as normal:0,88. It is flat unless given.
    exchangeable
        The prior chance that the own control is like the others. Unless given it is 50%, or less
        where that would not keep the intervals' coverage.
    calibrate
        Find the bound A of uniform:A whose intervals against the reservoir cover best.
    sigma
        The true SD between groups to calibrate for, such as 0.01, or a range, such as 0:0.1.
    runs
        Simulated experiments for each sigma; 20,000 unless given.
    """

    treatment: str | float | bool | None
    pool: str | Sequence[str] | None
    model: Model | None
    against: Against | None
    sigma_prior: str | None
    mean_prior: str | None
    exchangeable: str | float | None
    calibrate: bool | None
    sigma: str | float | None
    runs: float | None


@dataclass(frozen=True)
class Borrower:
    """The checked choices of model. None leaves a choice to the data."""

    model: Model
    against: Against
    sigma_prior: SigmaPrior | None
    mean_prior: Normal | None
    exchangeable: float | None
    sigma_range: tuple[float, float] | None
    runs: int

    @property
    def takes_all_as_alike(self) -> bool:
        """Whether the own control is surely exchangeable with the others."""
        return self.against == "reservoir" or self.exchangeable == 1

    @classmethod
    def of(cls, options: BorrowOptions) -> Borrower:
        """Check the options, before any data are read."""
        _refuse_clashes(options)
        return cls(
            choice(options.get("model"), "--model", Model),
            choice(options.get("against"), "--against", Against),
            _sigma_prior(options.get("sigma_prior")),
            _mean_prior(options.get("mean_prior")),
            _exchangeable(options.get("exchangeable")),
            _sigma_range(options.get("sigma")),
            read_runs(options.get("runs"), _RUNS, _FEWEST_RUNS),
        )


def only_metric(experiment: Experiment) -> MetricSketch:
    """The one metric to borrow for."""
    metric, *others = experiment.sketch.metrics
    if others:
        names = listed([each.metric.name for each in experiment.sketch.metrics])
        raise OptionError(f"borrow takes one metric at a time. Give one --metric of {names}.")
    if metric.metric.kind == "quantile":
        raise OptionError("borrow works on means, shares and ratios. For a quantile use compare.")
    if any(cells.width > 1 + metric.is_ratio for cells in metric.groups.values()):
        raise OptionError("borrow cannot use covariates. Sketch the data again without --adjust.")
    return metric


def find_groups(experiment: Experiment, options: BorrowOptions) -> tuple[str, list[str]]:
    """The treatment and the other control groups."""
    arms, control = experiment.sketch.arms, experiment.control
    if (wanted := options.get("treatment")) is None:
        raise OptionError(f"Name the treatment with --treatment. The groups are {listed(arms)}.")
    treatment = find_arm(wanted, arms, "--treatment")
    if treatment == control:
        raise OptionError(f"--treatment and --control both name {control!r}. Name two groups.")
    others = sorted((arm for arm in arms if arm not in (treatment, control)), key=counting_order)
    if (given := options.get("pool")) is None:
        groups = experiment.sketch.metrics[0].groups.values()
        # Counts of successes give whole distributions, but still one row for each group.
        is_summary = experiment.sketch.rows.used <= len(arms) or all(c.moments_only for c in groups)
        if others and not is_summary:
            raise OptionError(
                "Name each control group to borrow from with --pool, so that no other treatment "
                f"is taken for a control. The other groups are {listed(others)}."
            )
        return treatment, others
    named = [given] if isinstance(given, str | numbers.Real) else given
    pool = {find_arm(label, arms, "--pool") for label in named}
    if treatment in pool:
        raise OptionError(f"--pool names the treatment, {treatment!r}. Pool only control groups.")
    return treatment, [arm for arm in others if arm in pool]


def _refuse_clashes(options: BorrowOptions) -> None:
    for name, spelling in _NOT_OFFERED.items():
        if options.get(name):
            raise OptionError(f"borrow has no {spelling}. Leave it out, or use compare.")
    if options.get("method") not in (None, "exact", "gaussian"):
        raise OptionError("borrow takes --method exact or gaussian. To resample, use compare.")
    if options.get("against") == "reservoir" and options.get("exchangeable") is not None:
        raise OptionError("--against reservoir takes all groups as alike. Drop --exchangeable.")
    if options.get("model") == "hdp" and options.get("mean_prior") is not None:
        raise OptionError("--mean-prior is for --model gaussian. With hdp, give a --prior.")
    for name in ("sigma", "runs"):
        if options.get(name) is not None and not options.get("calibrate"):
            raise OptionError(f"--{name} only sets up --calibrate. Add that, or leave it out.")


def _exchangeable(given: str | float | None) -> float | None:
    if given is None:
        return None
    chance = 1.0 if given in (1, "1", "1.0") else parse_fraction(given, "--exchangeable")
    if not 0 < chance <= 1:
        raise OptionError(f"--exchangeable {given} must be above 0 and at most 100%.")
    return chance


def _numbers(text: str, separator: str) -> list[float]:
    """The numbers in ``text``, or none if any of it is not a number of a workable size."""
    try:
        found = [float(part) for part in text.split(separator)]
    except ValueError:
        return []
    usable = (limits.SMALLEST_SPREAD <= abs(x) <= limits.LARGEST_VALUE or x == 0 for x in found)
    return found if all(usable) else []


def _sigma_prior(given: object) -> SigmaPrior | None:
    if given is None:
        return None
    name, _, rest = str(given).strip().lower().partition(":")
    scale = _numbers(rest, ",")
    for family in get_args(SigmaFamily):
        if name.replace("-", "") == family.replace("-", "") and len(scale) == 1 and scale[0] > 0:
            return SigmaPrior(family, scale[0])
    raise OptionError(
        f"--sigma-prior {given!r} is not a prior. Give uniform:A, half-normal:SCALE or "
        "half-cauchy:SCALE with a number above 0 in the metric's units, as in uniform:0.1."
    )


def _mean_prior(given: object) -> Normal | None:
    if given is None:
        return None
    name, _, rest = str(given).strip().lower().partition(":")
    found = _numbers(rest, ",")
    if name != "normal" or len(found) != 2 or found[1] <= 0:
        raise OptionError(f"--mean-prior {given!r} must be normal:MEAN,SD, as in normal:0,88.")
    return Normal(*found)


def _sigma_range(given: object) -> tuple[float, float] | None:
    if given is None:
        return None
    ends = _numbers(str(given), ":")
    if not 1 <= len(ends) <= 2 or not 0 <= ends[0] <= ends[-1]:
        raise OptionError(f"--sigma {given!r} must be an SD, as in 0.01, or a range, as in 0:0.1.")
    return ends[0], ends[-1]
