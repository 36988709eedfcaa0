"""What makes a function of data and a spec into a command, with the spec's options as keywords."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from finetti.commands.call import Call
from finetti.commands.result import Result
from finetti.data.options import check_reading_options
from finetti.data.paths import is_path
from finetti.data.urls import is_url, public_url
from finetti.errors import OptionError
from finetti.sketching.recipe import UNUSED
from finetti.spec.base import Spec
from finetti.spec.config import with_config
from finetti.spec.events import data_in
from finetti.spec.output import DetailSpec, PrintSpec

P = ParamSpec("P")
S = TypeVar("S", bound=Spec)
R = TypeVar("R", bound=Result)
R_co = TypeVar("R_co", bound=Result, covariant=True)

_NAMES_FILES = (str, os.PathLike, list, tuple, dict)


class Command(Protocol[P, R_co]):
    """A command as editors and type checkers see it."""

    def __call__(self, data: Any = None, *args: P.args, **options: P.kwargs) -> R_co: ...


def command(
    declared: Callable[P, S], *, needs_data: bool = True
) -> Callable[[Callable[[Any, S], R]], Command[P, R]]:
    """Turn ``answer(data, spec)`` into ``answer(data, **options)``."""
    spec_type = cast(Any, declared)

    def decorate(answer: Callable[[Any, S], R]) -> Command[P, R]:
        def run(data: Any = None, **typed: Any) -> R:
            options = with_config(answer.__name__, typed | {"data": data})
            data = options.pop("data", None)
            if data is None and needs_data:
                raise OptionError("Name the file or table that holds the data.")
            unprinted = PrintSpec.options().keys() - typed.keys()
            spec = spec_type(**{k: options[k] for k in options if k not in unprinted})
            if typed.get("metrics") is not None:
                # The file's options may be meant for metrics that were not picked.
                spec = spec.sparing(name for name in options if typed.get(name) is None)
            inputs = _files([data, data_in(options.get("events"))])
            # An experiment file serves many calls, so its own reading options may go unused.
            check_reading_options(typed, data, inputs)
            result = answer(data, spec)
            inputs += _files([typed.get("config"), options.get("past")])
            inputs += data.inputs if isinstance(data, Result) else ()
            earlier = data.call if isinstance(data, Result) else None
            settings = getattr(result, "settings", {})
            spec = spec.without_unused(UNUSED.keys() - settings.keys())
            call = Call.of(answer.__name__, data, spec, settings, typed.get("config"), earlier)
            details = DetailSpec.of(spec).details
            return replace(result, inputs=inputs, call=call, details=details)

        for name in ("__module__", "__name__", "__qualname__"):
            setattr(run, name, getattr(answer, name))
        run.__doc__ = _documented(answer, spec_type)
        vars(run)["__signature__"] = _signature(answer, spec_type)
        return cast(Command[P, R], run)

    return decorate


def _signature(answer: Callable[..., Any], spec: type[Spec]) -> inspect.Signature:
    data = inspect.Parameter("data", inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in spec.types().items()
    ]
    return inspect.signature(answer).replace(parameters=[data, *keywords])


def _documented(answer: Callable[..., Any], spec: type[Spec]) -> str:
    """The function's docstring, with each option's help ahead of its examples."""
    options = "".join(f"{name}\n    {each.help}\n" for name, each in spec.options().items())
    text, mark, examples = inspect.cleandoc(answer.__doc__ or "").partition("\nExamples\n")
    return f"{text}\nOther Parameters\n----------------\n{options}{mark}{examples}"


def _files(source: object) -> tuple[Any, ...]:
    """The files and URLs among a call's data, without any password."""
    if isinstance(source, Mapping):
        # Its other values are columns, whose cells are no paths.
        source = list(filter(is_path, source.values()))
    if isinstance(source, list | tuple):
        nested = (item for item in source if isinstance(item, _NAMES_FILES))
        return tuple(file for item in nested for file in _files(item))
    if is_path(source):
        return (public_url(str(source)) if is_url(source) else source,)
    return ()
