"""Bayesian non-parametric analysis of randomized experiments.

Every public name is listed here, and loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finetti import datasets
    from finetti.api import (
        Borrowing,
        Check,
        Comparison,
        Decision,
        Description,
        Plan,
        Prediction,
        Sketch,
        borrow,
        check,
        compare,
        decide,
        describe,
        plan,
        predict,
        sketch,
    )
    from finetti.errors import DataError, FinettiError, LimitError, MissingExtraError, OptionError
    from finetti.inference.effect import Effect, Verdict
    from finetti.inference.estimate import Estimate
    from finetti.notes import Note
    from finetti.report import plots
    from finetti.stats.distributions.distribution import Distribution
    from finetti.teaching.central_limit import central_limit_table
    from finetti.teaching.conjugate import Beta, Dirichlet
    from finetti.teaching.likelihood import Bernoulli, maximum_likelihood
    from finetti.teaching.poisson_lognormal import poisson_lognormal
    from finetti.teaching.process import DirichletProcess

__all__ = [
    "Bernoulli",
    "Beta",
    "Borrowing",
    "Check",
    "Comparison",
    "DataError",
    "Decision",
    "Description",
    "Dirichlet",
    "DirichletProcess",
    "Distribution",
    "Effect",
    "Estimate",
    "FinettiError",
    "LimitError",
    "MissingExtraError",
    "Note",
    "OptionError",
    "Plan",
    "Prediction",
    "Sketch",
    "Verdict",
    "borrow",
    "central_limit_table",
    "check",
    "compare",
    "datasets",
    "decide",
    "describe",
    "maximum_likelihood",
    "plan",
    "plots",
    "poisson_lognormal",
    "predict",
    "sketch",
]

# Where those names live, lightest first. Each is looked for in these, in order.
_HOMES = (
    "errors",
    "notes",
    "inference.effect",
    "inference.estimate",
    "api",
    "teaching.central_limit",
    "teaching.conjugate",
    "stats.distributions.distribution",
    "teaching.likelihood",
    "teaching.poisson_lognormal",
    "teaching.process",
)


def __getattr__(name: str) -> Any:
    if name in ("datasets", "plots"):
        return import_module("finetti.report.plots" if name == "plots" else "finetti.datasets")
    if name == "__version__":
        return import_module("importlib.metadata").version("finetti")
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := import_module(f"finetti.{home}"), name):
            return globals().setdefault(name, getattr(module, name))
    raise AttributeError(f"module 'finetti' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
