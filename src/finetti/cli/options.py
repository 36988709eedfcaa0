"""Command-line options, made from the same TypedDicts that declare the Python keywords."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Container, Iterator, Sequence
from types import GenericAlias, NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from cyclopts import Group, Parameter

from finetti.report.exports import option_name

_PLACEHOLDERS = {
    **dict.fromkeys(["arm", "count", "unit", "cluster", "by", "adjust", "time"], "COLUMN"),
    **dict.fromkeys(["control", "treatment", "pool"], "LABEL"),
    **dict.fromkeys(["metrics", "lower_is_better"], "METRIC"),
    **dict.fromkeys(["config", "events", "html", "output"], "FILE"),
    **dict.fromkeys(["population", "units", "more", "draws", "runs"], "N"),
    **dict.fromkeys(["lift", "min_lift", "precision"], "LIFT"),
    **dict.fromkeys(["level", "power", "baseline", "exchangeable"], "SHARE"),
}
_ATTRIBUTE = re.compile(r"^(\w[\w, ]*)(?::.*)?\n((?: +.+\n?)+)", re.MULTILINE)


def parameters(*declarations: type, unlisted: Container[str] = ()) -> Iterator[inspect.Parameter]:
    """One keyword for each key of the TypedDicts, grouped and explained as their docstrings say."""
    groups: dict[str, Group] = {}
    for declaration in declarations:
        explained = {
            name: entry
            for base in _lineage(declaration)
            for name, entry in _explained(base).items()
        }
        for name, hint in get_type_hints(declaration).items():
            title, words = explained[name]
            group = groups.setdefault(title, Group(title, sort_key=len(groups)))
            yield _parameter(name, _command_line_type(hint), words, group, name not in unlisted)


def _parameter(name: str, kind: Any, words: str, group: Group, show: bool) -> inspect.Parameter:
    numeric = {int: "N", float: "NUMBER", list[int]: "N", list[float]: "NUMBER"}
    option = Parameter(
        name=[f"--{option_name(name)}", *(["-o"] if name == "output" else [])],
        help=words + (" Repeatable." if get_origin(kind) is list else ""),
        group=group,
        show=show,
        metavar=_PLACEHOLDERS.get(name, numeric.get(kind, "TEXT")),
        negative=(),
        show_default=False,
        json_list=False,
        allow_leading_hyphen=kind in (str, list[str]),
    )
    # The type is not Optional, or the word "none" in "--prior none" would be read as no value.
    annotation = Annotated[kind, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _lineage(declaration: type) -> list[type]:
    """A TypedDict, after those it extends. Python 3.11 forgets them, but its module names them."""
    bases = [
        each
        for each in vars(sys.modules[declaration.__module__]).values()
        if is_typeddict(each) and each.__annotations__.keys() < declaration.__annotations__.keys()
    ]
    return [*(older for base in bases for older in _lineage(base)), declaration]


def _explained(declaration: type) -> dict[str, tuple[str, str]]:
    """The summary line and the entry for each key under Attributes in the docstring."""
    summary, _, rest = inspect.cleandoc(declaration.__doc__ or "").partition("\n")
    return {
        name: (summary.rstrip("."), " ".join(words.replace("``", "").split()))
        for names, words in _ATTRIBUTE.findall(rest)
        for name in names.replace(",", " ").split()
    }


def _command_line_type(hint: Any) -> Any:
    """A flag, a number, a choice or a list of them where Python takes nothing else, or text."""
    union = get_origin(hint) in (Union, UnionType)
    kinds = set(get_args(hint) if union else [hint]) - {NoneType}
    for kind in kinds:
        if get_origin(kind) is Sequence:
            return GenericAlias(list, _command_line_type(get_args(kind)[0]))
    if kinds == {int, float}:
        return float
    only = kinds.pop() if len(kinds) == 1 else str
    return only if only in (bool, int, float) or get_origin(only) is Literal else str
