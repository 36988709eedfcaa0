"""A prior, as users write it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from finetti.errors import OptionError
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.prior import ExplicitPrior, Prior
from finetti.words import folded, listed

TypedPriors = str | ExplicitPrior | Mapping[Any, str | ExplicitPrior]


@dataclass(frozen=True)
class TypedPrior:
    """A prior on a few values, as typed on the command line."""

    text: str
    values: tuple[float, ...]
    masses: tuple[float, ...]

    def atoms(self) -> Atoms:
        return Atoms(np.array(self.values), np.array(self.masses))

    def __str__(self) -> str:
        return self.text


class ArmPriors(dict[str, Prior]):
    """A stated prior, or none, for each arm's label."""

    def atoms(self) -> Atoms:
        """What is asked of a prior where the arms are not told apart."""
        raise OptionError("Simulated arms have no priors of their own. Give one prior for all.")


def prior_for(prior: Prior, arm: str | None) -> Prior:
    """One arm's prior."""
    if not isinstance(prior, ArmPriors) or arm is None:
        return prior
    for label, own in prior.items():
        if folded(label) == folded(arm):
            return own
    raise OptionError(f"prior= names {listed([*prior])}, but not {arm!r}. Give it one, or 'none'.")


def parse_prior(prior: TypedPriors, option: str = "--prior") -> Prior:
    """Read ``default``, ``none``, ``beta:ONES,ZEROS`` or ``dp:ALPHA:VALUE,VALUE,...``.

    A mapping gives one for each arm.

    >>> parse_prior("dp:3:0,0,50").atoms().masses.tolist()
    [1.0, 1.0, 1.0]
    """
    if isinstance(prior, Mapping):
        priors = ArmPriors({str(arm): parse_prior(own, option) for arm, own in prior.items()})
        if not priors or any(own == "default" or isinstance(own, dict) for own in priors.values()):
            raise OptionError(
                "The default prior is set by all arms together. Give each arm a stated prior, or "
                "'none'."
            )
        return priors
    if not isinstance(prior, str) and isinstance(prior, ExplicitPrior):
        return prior
    text = str(prior).strip().lower()
    try:
        match text.split(":"):
            case ["default"]:
                return "default"
            case ["none"]:
                return "none"
            case ["beta", masses] if masses.count(",") == 1:
                return _checked(text, (1.0, 0.0), _numbers(masses))
            case ["dp", alpha, points]:
                values = _numbers(points)
                return _checked(text, values, (float(alpha) / len(values),) * len(values))
    except ValueError:
        pass
    raise OptionError(
        f"{option} {prior!r} is not a prior. Give default, none, beta:ONES,ZEROS such as "
        "beta:1,1, or dp:ALPHA:VALUES such as dp:5:0,0,20,100. Masses must be above 0."
    )


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in text.split(","))


def _checked(text: str, values: tuple[float, ...], masses: tuple[float, ...]) -> TypedPrior:
    if not all(map(math.isfinite, values)) or not all(1e-12 < mass < 1e12 for mass in masses):
        raise ValueError(text)
    return TypedPrior(text, values, masses)
