"""The options that say how arms are compared, and what a verdict requires."""

import math
import numbers
import re
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from finetti import limits
from finetti.errors import OptionError
from finetti.spec.base import Option, Spec
from finetti.spec.guardrail import Guardrail, parse_guardrail
from finetti.spec.prior import TypedPriors, parse_prior
from finetti.spec.values import (
    Fraction,
    Label,
    Switch,
    Texts,
    by_arm,
    each,
    one_of,
    parse_fraction,
    switch,
    text,
    unchanged,
    whole,
)
from finetti.stats.dirichlet.prior import Prior

Method = Literal["exact", "gaussian", "bayesian-bootstrap", "bootstrap", "stick-breaking"]
# Each arm's label as it was typed, and its planned share.
Shares = tuple[tuple[object, float], ...]
UNKNOWN_SPLIT: Shares = ()

_FEWEST_DRAWS = 100
_MOST_LOOKS = 100
_PLANNED_SHARE = re.compile(r"(.+?)=\s*([0-9.]+)\s*%?\s*(?:,|$)")


def _level(value: str | float, option: str) -> float:
    level = parse_fraction(value, option)
    if not 0.01 <= level <= 0.99999:
        raise OptionError(f"{option} {value} must be from 1% to 99.999%, such as 95% or 0.95.")
    return level


def _seed(value: object, option: str) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < 0:
        raise OptionError(f"{option} {value!r} must be a whole number, at least 0.")
    return int(value)


def _split(value: str | Mapping[str, float], option: str) -> Shares:
    if isinstance(value, str) and value.strip().lower() == "unknown":
        return UNKNOWN_SPLIT
    try:
        shares = tuple((arm, float(share)) for arm, share in by_arm(value, _PLANNED_SHARE))
    except (TypeError, ValueError):
        shares = ()
    above_zero = sum(share > 0 for _, share in shares)
    if above_zero < 2 or not all(0 <= share < math.inf for _, share in shares):
        raise OptionError(
            f"{option} {value!r} must give each arm one share, and two of them above 0, as in "
            "old=90,new=10, or else be unknown."
        )
    return shares


def _min_lift(value: str | float, option: str) -> float:
    if (lift := parse_fraction(value, option)) < 0:
        raise OptionError(
            f"{option} {value} is negative. Give the size of the improvement, as in 1%, "
            "also where lower is better."
        )
    return lift


def _looks(value: object, option: str) -> int | None:
    if value == "any":
        return None
    if (looks := whole()(value, option)) > _MOST_LOOKS:
        raise OptionError(
            f"{option} {looks} is more than {_MOST_LOOKS}. Give {option} any, which costs about "
            "the same."
        )
    return looks


class IntervalSpec(Spec):
    """Each arm's posterior."""

    control: Option[Label, Label | None] = Option(
        unchanged, "The control arm's label.", metavar="LABEL"
    )
    prior: Option[TypedPriors, Prior] = Option(
        parse_prior,
        "default, none (alpha -> 0), or an explicit prior such as beta:1,1 or dp:5:0,10,100.",
        default="default",
        record="always",
    )
    level: Fraction = Option(
        _level,
        "The mass of each interval; 95% unless given.",
        default=0.95,
        metavar="SHARE",
        record="always",
    )


class InferenceSpec(IntervalSpec):
    """How arms are compared."""

    lower_is_better: Texts = Option(
        each(text),
        "A metric for which a fall is the win.",
        default=(),
        metavar="METRIC",
        record="parsed",
    )
    method: Option[Method, Method] = Option(
        one_of(Method),
        "How the posterior is computed; exact unless given.",
        default="exact",
        record="always",
    )
    draws: Option[float, int] = Option(
        whole(_FEWEST_DRAWS, limits.DRAWS),
        "Draws for the resampling methods; 10,000 unless given.",
        default=10_000,
        metavar="N",
        record="never",
    )
    seed: Option[int, int] = Option(
        _seed,
        "The seed for anything random. One is chosen and reported unless given.",
        default=lambda: secrets.randbits(32),
        record="never",
    )
    split: Option[str | Mapping[str, float], Shares | None] = Option(
        _split,
        "The planned allocation, such as old=90,new=10, for the sample-ratio check; or unknown.",
    )

    def check(self) -> None:
        super().check()
        if self.method in ("gaussian", "bootstrap"):
            if not isinstance(self.prior, str):
                raise OptionError(
                    f"--method {self.method} uses no prior. Leave out one or the other."
                )
            vars(self)["prior"] = "none"

    @property
    def resamples(self) -> bool:
        """Whether the method uses random numbers."""
        return self.method not in ("exact", "gaussian")

    @property
    def randomness(self) -> dict[str, int]:
        """The settings to record where draws were made."""
        return {"draws": self.draws, "seed": self.seed}

    def recorded(self) -> dict[str, Any]:
        return super().recorded() | (self.randomness if self.resamples else {})

    def rng_for(self, *names: str | None) -> np.random.Generator:
        """Random numbers of their own for these names, so that other arms change nothing."""
        return np.random.default_rng([self.seed, *repr(names).encode()])


class StoppingSpec(Spec):
    """When the test may be read. Unless one of these is given: once, at its end."""

    planned_units: Option[float, int | None] = Option(
        whole(4),
        "The units, in all arms together, at which the test is to end. It may be read on the way.",
        metavar="N",
    )
    looks: Option[float | Literal["any"], int | None] = Option(
        _looks,
        "How many evenly spaced looks lead to the planned end; any number unless given.",
        metavar="K",
    )
    sequential: Switch = Option(
        switch, "With no planned end, give a verdict that holds at any look.", default=False
    )

    @property
    def is_planned(self) -> bool:
        """Whether the looks lead to a planned end."""
        return bool(self.given("planned_units", "looks"))

    def check(self) -> None:
        super().check()
        if self.sequential and self.is_planned:
            raise OptionError(
                "--sequential is for a test with no planned end, and --planned-units and --looks "
                "for one that has it. Leave out one or the other."
            )


class VerdictSpec(StoppingSpec, InferenceSpec):
    """What a verdict requires."""

    guardrails: Option[str | Sequence[str], tuple[Guardrail, ...]] = Option(
        each(lambda value, _: parse_guardrail(value)),
        "A bound on a metric's lift that shipping requires, such as 'latency<+2%'.",
        default=(),
    )
    min_lift: Fraction = Option(
        _min_lift,
        "The smallest lift that matters, such as 1% or 0.01.",
        default=0.0,
        metavar="LIFT",
    )


class TimelineSpec(Spec):
    """Results over time."""

    daily: Switch = Option(
        switch, "Also give the effect up to each day, and by days since exposure.", default=False
    )
