"""Bayesian non-parametric analysis of randomized experiments.

Every public name is listed here, and loaded when it is first used.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from finetti import datasets as datasets
    from finetti.api.compare import Comparison as Comparison
    from finetti.api.compare import compare as compare
    from finetti.errors import FinettiError as FinettiError

_PUBLIC = {
    "api.compare": ["compare", "Comparison"],
    "analysis.effect": ["Effect", "Verdict"],
    "analysis.result": ["Estimate"],
    "errors": ["FinettiError", "DataError", "OptionError", "LimitError", "MissingExtraError"],
}
_MODULES = {"datasets": "datasets", "plots": "report.plots"}
_HOMES = {name: home for home, names in _PUBLIC.items() for name in names}

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"finetti.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"finetti.{_MODULES[name]}")
    raise AttributeError(f"module 'finetti' has no attribute {name!r}")
