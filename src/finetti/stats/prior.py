"""Priors for an arm's distribution: the default, none, or one that the user states."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from finetti.errors import OptionError
from finetti.stats.arrays import Floats
from finetti.stats.atoms import Atoms


@runtime_checkable
class ExplicitPrior(Protocol):
    """A DP(alpha, F0) prior, given to every arm."""

    def atoms(self) -> Atoms:
        """F0 as atoms whose masses sum to alpha."""
        ...


Prior = Literal["default", "none"] | ExplicitPrior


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


def parse_prior(prior: str | ExplicitPrior | None) -> Prior:
    """Read ``default``, ``none``, ``beta:ONES,ZEROS`` or ``dp:ALPHA:VALUE,VALUE,...``.

    >>> parse_prior("dp:3:0,0,50").atoms().masses.tolist()
    [1.0, 1.0, 1.0]
    """
    if prior is not None and not isinstance(prior, str) and isinstance(prior, ExplicitPrior):
        return prior
    text = "default" if prior is None else str(prior).strip().lower()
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
        f"--prior {prior!r} is not a prior. Give default, none, beta:ONES,ZEROS such as beta:1,1, "
        "or dp:ALPHA:VALUES such as dp:5:0,0,20,100. Masses must be above 0."
    )


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in text.split(","))


def _checked(text: str, values: tuple[float, ...], masses: tuple[float, ...]) -> TypedPrior:
    if not all(map(math.isfinite, values)) or not all(1e-12 < mass < 1e12 for mass in masses):
        raise ValueError(text)
    return TypedPrior(text, values, masses)


def end_masses(n: float, n_other: float) -> Floats:
    """The default prior's masses at the bottom and top of the range, a row for each component.

    One observation is shared between the ends as (u, 1 - u) or (1 - u, u) with equal chance,
    where u is the smaller arm's share of the units.

    >>> end_masses(100, 300).tolist()
    [[0.25, 0.75], [0.75, 0.25]]
    """
    share = min(n, n_other) / (n + n_other)
    # So near a half, one component differs from the mixture by under 2e-5, at half the cost.
    if share > 0.495:
        return np.array([[0.5, 0.5]])
    return np.array([[share, 1 - share], [1 - share, share]])
