"""Command-line options, made from the same specs that declare the Python keywords."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from types import GenericAlias, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from cyclopts import Group, Parameter

from finetti.spec.base import Option, Spec, flag
from finetti.spec.commands import COMMANDS
from finetti.spec.output import PrintSpec
from finetti.spec.reading import ReadSpec

_DATA = Parameter(
    help="Files, folders, saved sketches or a database URL; - reads standard input.",
    group=Group("Data", sort_key=-1),
    negative=(),
    json_list=False,
    show_default=False,
)
_METAVARS = {int: "N", float: "NUMBER", list[int]: "N", list[float]: "NUMBER"}


def function_for(command: str) -> Callable[..., None]:
    """A function that runs the command, with the signature that Cyclopts reads."""

    def run(data: list[str] | None = None, **typed: Any) -> None:
        from finetti.cli.run import run_command

        run_command(command, typed | {"data": data})

    spec = COMMANDS[command]
    parameters = [*_keywords(spec, PrintSpec)]
    if issubclass(spec, ReadSpec):
        kind, data = inspect.Parameter.POSITIONAL_OR_KEYWORD, Annotated[list[str], _DATA]
        parameters.insert(0, inspect.Parameter("data", kind, default=None, annotation=data))
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def _keywords(*specs: type[Spec]) -> Iterator[inspect.Parameter]:
    """Each option, under the heading of the spec that declares it.

    One that a command refuses is read but not listed, so that the refusal can give the remedy.
    """
    groups: dict[str, Group] = {}
    for spec in specs:
        for name, option in spec.declared().items():
            if not option.python_only:
                owner: Any = next(base for base in spec.__mro__ if name in vars(base))
                title = str(owner.__doc__).partition("\n")[0].rstrip(".")
                group = groups.setdefault(title, Group(title, sort_key=len(groups)))
                kind = _command_line_type(owner.types()[name])
                yield _keyword(name, option, kind, group, show=name not in spec.refuses)


def _keyword(
    name: str, option: Option[Any, Any], kind: Any, group: Group, *, show: bool
) -> inspect.Parameter:
    parameter = Parameter(
        name=[flag(name), *(["-o"] if name == "output" else [])],
        help=option.help + (" Repeatable." if get_origin(kind) is list else ""),
        group=group,
        show=show,
        metavar=option.metavar or _METAVARS.get(kind, "TEXT"),
        negative=(),
        show_default=False,
        json_list=False,
        allow_leading_hyphen=kind in (str, list[str]),
    )
    # The type is not Optional, or the word "none" in "--prior none" would be read as no value.
    annotation = Annotated[kind, parameter]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _command_line_type(hint: Any) -> Any:
    """A flag, a number, a choice or a list of them where Python takes nothing else, or text."""
    union = get_origin(hint) in (Union, UnionType)
    kinds = set(get_args(hint) if union else [hint])
    for kind in kinds:
        if get_origin(kind) is Sequence:
            return GenericAlias(list, _command_line_type(get_args(kind)[0]))
    if kinds == {int, float}:
        return float
    only = kinds.pop() if len(kinds) == 1 else str
    return only if only in (bool, int, float) or get_origin(only) is Literal else str
