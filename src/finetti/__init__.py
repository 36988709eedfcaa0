"""Bayesian non-parametric analysis of randomized experiments.

Every public name is listed here, and loaded when it is first used.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finetti import datasets
    from finetti.analysis.effect import Effect, Verdict
    from finetti.analysis.result import Estimate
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
    from finetti.notes import Note
    from finetti.report import plots
    from finetti.stats.central_limit import central_limit_table
    from finetti.stats.conjugate import Beta, Dirichlet
    from finetti.stats.distribution import Distribution
    from finetti.stats.likelihood import Bernoulli, maximum_likelihood
    from finetti.stats.poisson_lognormal import poisson_lognormal
    from finetti.stats.process import DirichletProcess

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
    "analysis.effect",
    "analysis.result",
    "api",
    "stats.central_limit",
    "stats.conjugate",
    "stats.distribution",
    "stats.likelihood",
    "stats.poisson_lognormal",
    "stats.process",
)


class _CallablePackage(ModuleType):
    """``finetti.sketch`` names both a subpackage and a function, so the package can be called."""

    def __call__(self, data: Any, **options: Any) -> Any:
        return import_module("finetti.api").sketch(data, **options)


import_module("finetti.sketch").__class__ = _CallablePackage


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
