"""Bayesian non-parametric analysis of randomized experiments.

Every public name is listed here, and loaded when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finetti import datasets
    from finetti.commands.borrow import Borrowing, borrow
    from finetti.commands.check import Check, check
    from finetti.commands.compare import Comparison, compare
    from finetti.commands.decide import Decision, decide
    from finetti.commands.describe import Description, describe
    from finetti.commands.plan import Plan, plan
    from finetti.commands.portfolio import Portfolio, portfolio
    from finetti.commands.predict import Prediction, predict
    from finetti.commands.sketch import Sketch, sketch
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
    "Portfolio",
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
    "portfolio",
    "predict",
    "sketch",
]

# The module that holds each of those names.
_HOMES = {
    "commands.borrow": ("Borrowing", "borrow"),
    "commands.check": ("Check", "check"),
    "commands.compare": ("Comparison", "compare"),
    "commands.decide": ("Decision", "decide"),
    "commands.describe": ("Description", "describe"),
    "commands.plan": ("Plan", "plan"),
    "commands.portfolio": ("Portfolio", "portfolio"),
    "commands.predict": ("Prediction", "predict"),
    "commands.sketch": ("Sketch", "sketch"),
    "errors": ("DataError", "FinettiError", "LimitError", "MissingExtraError", "OptionError"),
    "inference.effect": ("Effect", "Verdict"),
    "inference.estimate": ("Estimate",),
    "notes": ("Note",),
    "stats.distributions.distribution": ("Distribution",),
    "teaching.central_limit": ("central_limit_table",),
    "teaching.conjugate": ("Beta", "Dirichlet"),
    "teaching.likelihood": ("Bernoulli", "maximum_likelihood"),
    "teaching.poisson_lognormal": ("poisson_lognormal",),
    "teaching.process": ("DirichletProcess",),
}


def __getattr__(name: str) -> Any:
    if name in ("datasets", "plots"):
        return import_module("finetti.report.plots" if name == "plots" else "finetti.datasets")
    if name == "__version__":
        return import_module("importlib.metadata").version("finetti")
    for home, names in _HOMES.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"finetti.{home}"), name))
    raise AttributeError(f"module 'finetti' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
