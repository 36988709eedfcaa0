"""A prior, as users write it."""

import math
from dataclasses import dataclass

import numpy as np

from finetti.errors import OptionError
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.prior import ExplicitPrior, Prior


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


def parse_prior(prior: str | ExplicitPrior, option: str = "--prior") -> Prior:
    """Read ``default``, ``none``, ``beta:ONES,ZEROS`` or ``dp:ALPHA:VALUE,VALUE,...``.

    >>> parse_prior("dp:3:0,0,50").atoms().masses.tolist()
    [1.0, 1.0, 1.0]
    """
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
