"""How an option is declared, once, for Python, the command line, files and recorded settings."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import FrozenInstanceError, dataclass
from difflib import get_close_matches
from functools import cache
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    Self,
    TypeVar,
    dataclass_transform,
    get_args,
    get_type_hints,
)

from finetti.errors import OptionError

Typed = TypeVar("Typed")
Parsed = TypeVar("Parsed")
Value = TypeVar("Value")

# Takes a value that is not None, and the option's flag for its messages.
Parser = Callable[[Any, str], Value]


@dataclass(frozen=True)
class Option(Generic[Typed, Parsed]):
    """A field of a spec. Users give it as ``Typed``, and the code reads it as ``Parsed``.

    Attributes
    ----------
    default
        The parsed value when none is given, or a function that makes it.
    metavar
        What the command line's help shows for the value.
    record
        What a result's settings hold: the value as ``typed`` or as ``parsed``, if one was given;
        or the parsed value ``always``, or ``never``.
    shared_by_shards
        Whether sketches must agree on it to be merged.
    python_only
        Whether the command line and experiment files lack it.
    """

    parse: Parser[Parsed]
    help: str
    default: Parsed | Callable[[], Parsed] | None = None
    metavar: str | None = None
    record: Literal["typed", "parsed", "always", "never"] = "typed"
    shared_by_shards: bool = False
    python_only: bool = False

    # Type checkers take the keywords' types from these. At run time a spec holds plain values.
    if TYPE_CHECKING:

        def __get__(self, spec: object, owner: object) -> Parsed: ...
        def __set__(self, spec: object, value: Typed | None) -> None: ...


@dataclass_transform(kw_only_default=True, eq_default=False)
class Spec:
    """Options, parsed and checked against each other. None stands for an option left out.

    A subclass declares each of its options as an `Option`, and the first line of its docstring
    heads them in the command line's help.
    """

    # Inherited options that would have no effect, each with what to say to a user who gives it.
    refuses: ClassVar[Mapping[str, str]] = {}

    if not TYPE_CHECKING:

        def __init__(self, **typed):
            for name in typed.keys() - self.declared().keys():
                raise unknown_option(name, self.options())
            for name, remedy in self.refuses.items():
                if _is_given(typed.get(name)):
                    raise OptionError(f"{flag(name)} has no effect here. {remedy}")
            self._fill({})
            self._update(typed)

        def __setattr__(self, name, value):
            raise FrozenInstanceError(f"cannot assign to {name!r}")

    @classmethod
    @cache
    def declared(cls) -> Mapping[str, Option[Any, Any]]:
        """Every option of this spec and of those that it extends."""
        members = (member for base in reversed(cls.__mro__) for member in vars(base).items())
        return {name: each for name, each in members if isinstance(each, Option)}

    @classmethod
    def options(cls) -> dict[str, Option[Any, Any]]:
        """The options that users may give."""
        return {name: each for name, each in cls.declared().items() if name not in cls.refuses}

    @classmethod
    @cache
    def types(cls) -> Mapping[str, Any]:
        """What users may give for each of ``options``."""
        hints = get_type_hints(cls)
        return {name: get_args(hints[name])[0] for name in cls.options()}

    @classmethod
    def of(cls, other: Spec) -> Self:
        """The options of ``other`` that this spec has too, and defaults for the rest."""
        spec = object.__new__(cls)
        spec._fill(vars(other))
        return spec

    @property
    def typed(self) -> Mapping[str, Any]:
        """The options that were given, as they were given."""
        typed: Mapping[str, Any] = vars(self)["_typed"]
        return typed

    def given(self, *names: str) -> list[str]:
        """Those of ``names`` that were given."""
        return [name for name in names if name in self.typed]

    def replace(self, **typed: Any) -> Self:
        """A spec with these options given too. None takes one back."""
        spec = copy.copy(self)
        spec._update(typed)
        return spec

    def sparing(self, names: Iterable[str]) -> Self:
        """A spec in which these options may go unused, where they would otherwise be refused."""
        spec = copy.copy(self)
        vars(spec)["_spare"] = frozenset(names)
        return spec

    def without_unused(self, names: Iterable[str]) -> Self:
        """A spec without those of ``names`` that may go unused."""
        spare = vars(self).get("_spare", frozenset()).intersection(names)
        return self.replace(**dict.fromkeys(spare)) if spare else self

    def recorded(self) -> dict[str, Any]:
        """The settings that repeat a run, as JSON values."""
        settings = {}
        for name, each in self.options().items():
            if each.record == "always" or (each.record != "never" and name in self.typed):
                value = self.typed[name] if each.record == "typed" else getattr(self, name)
                settings[name] = as_json(value)
        return settings

    def check(self) -> None:
        """Refuse options that are at odds. An override calls its parent's too."""

    def _fill(self, values: Mapping[str, Any]) -> None:
        own = self.declared()
        typed = {name: value for name, value in values.get("_typed", {}).items() if name in own}
        found = {name: values[name] if name in values else _default(own[name]) for name in own}
        vars(self).update(found, _typed=typed)

    def _update(self, changes: Mapping[str, Any]) -> None:
        typed = dict(self.typed)
        for name, value in changes.items():
            option = self.declared()[name]
            if value is not None:
                vars(self)[name] = option.parse(value, flag(name))
            elif name in typed:
                vars(self)[name] = _default(option)
            typed[name] = value
        vars(self)["_typed"] = {k: v for k, v in typed.items() if _is_given(v, getattr(self, k))}
        self.check()


def spelling(keyword: str) -> str:
    """A Python keyword as the command line and TOML spell it. Repeatable options are singular.

    >>> spelling("metrics"), spelling("min_lift")
    ('metric', 'min-lift')
    """
    return {"metrics": "metric", "guardrails": "guardrail"}.get(keyword, keyword.replace("_", "-"))


def flag(keyword: str) -> str:
    """A Python keyword as messages name it."""
    return f"--{spelling(keyword)}"


def unknown_option(name: str, known: Mapping[str, object], where: str = "") -> OptionError:
    """The error for a name that is none of the ``known`` options."""
    near = get_close_matches(name, known, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else f"Choose from {', '.join(sorted(known))}."
    return OptionError(f"There is no option {name!r}{where}. {hint}")


def _is_given(typed: object, parsed: object = None) -> bool:
    """An empty list and a switch that is off are as good as nothing."""
    is_empty = isinstance(typed, list | tuple) and not typed
    return typed is not None and not is_empty and parsed is not False


def _default(option: Option[Any, Any]) -> Any:
    return option.default() if callable(option.default) else option.default


def as_json(value: object) -> Any:
    """An option's value in JSON's types, or else as its text."""
    if isinstance(value, Mapping):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, str | int | float | None) else str(value)
