"""The inference options, checked and with their defaults filled in."""

from __future__ import annotations

import numbers
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import numpy as np

from finetti import limits
from finetti.errors import OptionError
from finetti.inference.options import InferenceOptions, Method
from finetti.spec.values import choice, parse_fraction, whole
from finetti.stats.dirichlet.prior import Prior, parse_prior

_FEWEST_DRAWS = 100


@dataclass(frozen=True)
class Settings:
    """How posteriors are computed and summarised."""

    prior: Prior = "default"
    level: float = 0.95
    method: Method = "exact"
    draws: int = 10_000
    seed: int = 0
    lower_is_better: frozenset[str] = frozenset()

    @classmethod
    def of(cls, options: InferenceOptions) -> Settings:
        """Check the options, and choose a seed if there is none."""
        method = choice(options.get("method"), "--method", Method)
        prior = parse_prior(options.get("prior"))
        if method in ("gaussian", "bootstrap"):
            if not isinstance(prior, str):
                raise OptionError(f"--method {method} uses no prior. Leave out one or the other.")
            prior = "none"
        asked = options.get("draws")
        draws = cls.draws if asked is None else whole(asked, "--draws", _FEWEST_DRAWS)
        limits.DRAWS.check(draws, "--draws")
        return cls(prior, _level(options.get("level")), method, draws, _seed(options.get("seed")))

    @property
    def resamples(self) -> bool:
        """Whether the method uses random numbers."""
        return self.method not in ("exact", "gaussian")

    def rng_for(self, *names: str | None) -> np.random.Generator:
        """Random numbers of their own for these names, so that other arms change nothing."""
        return np.random.default_rng([self.seed, *repr(names).encode()])

    def as_json(self) -> dict[str, Any]:
        """What is needed to repeat the run."""
        chosen = {"prior": str(self.prior), "level": self.level, "method": self.method}
        if self.resamples:
            chosen |= {"draws": self.draws, "seed": self.seed}
        if self.lower_is_better:
            chosen["lower_is_better"] = sorted(self.lower_is_better)
        return chosen


def check_names(options: Mapping[str, object], allowed: Any) -> None:
    """Refuse a keyword that the TypedDict ``allowed`` does not have, since it would do nothing."""
    known = allowed.__optional_keys__ | allowed.__required_keys__
    for name in sorted(options.keys() - known):
        near = get_close_matches(name, known, n=1)
        hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(sorted(known))}."
        raise OptionError(f"There is no option {name!r}. {hint}")


def _level(given: str | float | None) -> float:
    level = Settings.level if given is None else parse_fraction(given, "--level")
    if not 0.01 <= level <= 0.99999:
        raise OptionError(f"--level {given} must be from 1% to 99.999%, such as 95% or 0.95.")
    return level


def _seed(given: object) -> int:
    if given is None:
        return secrets.randbits(32)
    if not isinstance(given, numbers.Integral) or int(given) < 0:
        raise OptionError(f"--seed {given!r} must be a whole number, at least 0.")
    return int(given)
