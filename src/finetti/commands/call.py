"""What a command was asked, in a form that holds no folder, no secret and no data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

from finetti.data.paths import STDIN, is_path
from finetti.data.urls import FILE_SCHEMES, is_database, is_url, public_name, public_url
from finetti.sketching.model import Sketch
from finetti.spec.base import Spec, as_json
from finetti.spec.events import Source
from finetti.spec.expression import UNNAMED
from finetti.spec.metric import recorded_metrics

# These can go on from a comparison by making it again.
_REPEAT_A_COMPARISON = ("predict", "decide")


@dataclass(frozen=True)
class Call:
    """A command with the ``options`` that repeat it, as an experiment file would hold them.

    Attributes
    ----------
    files, tables, databases
        The names that the options give to files, to what was only in memory, and to databases.
    lacks
        What only Python can give, and the options therefore leave out.
    config
        The name of the experiment file, if there was one.
    """

    command: str
    options: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    databases: list[str] = field(default_factory=list)
    lacks: list[str] = field(default_factory=list)
    config: str | None = None

    @classmethod
    def of(
        cls,
        command: str,
        data: Any,
        spec: Spec,
        settings: Mapping[str, Any],
        config: Any,
        earlier: Call | None,
    ) -> Call:
        """The call of ``command`` that gave ``settings``, on data or an ``earlier`` result."""
        inherited = earlier.config if earlier else None
        call = cls(command, config=public_name(config) if config else inherited)
        if earlier and earlier.command != "sketch":
            call._go_on_from(earlier, spec)
        elif data is not None:
            call._name_inputs(data, spec)
        for name in spec.given(*spec.options()):
            value = spec.typed[name]
            if spec.options()[name].python_only or (name == "prior" and not _is_text(value)):
                call.lacks.append(f"the {name} given in Python")
            elif name not in ("events", "past"):
                call.options[name] = _public(name, value, spec)
        if "seed" in settings and "seed" in spec.options():
            call.options["seed"] = settings["seed"]
        if "past" in spec.typed:
            call.options["past"] = call._named(spec.typed["past"], "past.csv", {})
        return call

    def _go_on_from(self, earlier: Call, spec: Spec) -> None:
        if earlier.command != "compare" or self.command not in _REPEAT_A_COMPARISON:
            self.lacks.append(f"the result of {earlier.command} that it went on from")
            return
        kept = {"data", *spec.options()}
        self.options.update({k: v for k, v in earlier.options.items() if k in kept})
        for name in ("files", "tables", "databases", "lacks"):
            getattr(self, name).extend(getattr(earlier, name))

    def _name_inputs(self, data: Any, spec: Spec) -> None:
        events: Mapping[str, Source] = getattr(spec, "events", {})
        folders = _folders([path for each in (data, *events.values()) for path in _paths(each)])
        saved = "data.sketch" if isinstance(data, Sketch) else "data.parquet"
        self.options["data"] = self._named(data, saved, folders)
        if isinstance(data, Mapping) and self.tables and not spec.given("arm"):
            self.lacks.append("the values given in Python")
            del self.options["data"], self.tables[:]
        tables = {}
        for name, source in events.items():
            # Beside a database, a name with no file is one of its tables.
            is_table = self.databases and is_path(source.data) and not _is_there(source.data)
            named = str(source.data) if is_table else None
            named = named or self._named(source.data, f"{name}.parquet", folders)
            own = {key: value for key, value in vars(source).items() if key != "data" and value}
            tables[name] = {"data": named, **own} if own or not isinstance(named, str) else named
        if tables:
            is_bare = list(tables) == [UNNAMED] and isinstance(tables[UNNAMED], str)
            self.options["events"] = tables[UNNAMED] if is_bare else tables

    def _named(self, source: Any, saved: str, folders: Mapping[str, str]) -> Any:
        """``source`` by its public names, or as a file called ``saved`` if it was in memory."""
        if not _paths(source):
            self.tables.append(saved)
            return saved
        if isinstance(source, Mapping):
            return {str(arm): self._named(each, saved, folders) for arm, each in source.items()}
        if isinstance(source, list | tuple):
            names = [self._named(each, saved, folders) for each in source]
            return names[0] if len(names) == 1 else names
        if is_database(source):
            scheme = public_url(str(source)).partition("://")[0]
            if not any(each in scheme for each in FILE_SCHEMES):
                self.databases.append(public_name(source))
                return self.databases[-1]
            self.files.append(public_name(source))
            self.databases.append("")
            return f"{scheme}://{self.files[-1]}"
        folder, name = _split(source)
        self.files.append(folders.get(folder, "") + name)
        return self.files[-1]


def _is_text(prior: object) -> bool:
    priors = prior.values() if isinstance(prior, Mapping) else [prior]
    return all(isinstance(each, str) for each in priors)


def _public(name: str, value: Any, spec: Spec) -> Any:
    if name == "metrics":
        return recorded_metrics(getattr(spec, name))
    if spec.options()[name].record == "parsed" and not isinstance(value, str | int | float):
        value = getattr(spec, name)  # Such as a timedelta, which only Python would read back.
    if name == "output":
        return public_name(value)
    # Python may give these in forms that no text has, such as a pair of timedeltas.
    return as_json(getattr(spec, name) if spec.options()[name].record == "parsed" else value)


def _paths(source: Any) -> list[Any]:
    """The paths and URLs that ``source`` is made of; none if any of it is in memory."""
    source = source.data if isinstance(source, Source) else source
    if is_path(source):
        return [source]
    parts = source.values() if isinstance(source, Mapping) else source
    is_several = isinstance(source, Mapping | list | tuple)
    return list(parts) if is_several and all(map(is_path, parts)) else []


def _is_there(path: Any) -> bool:
    return is_url(path) or os.path.lexists(path) or len(PurePath(path).parts) > 1 or _is_wild(path)


def _is_wild(text: Any) -> bool:
    return not set(os.fsdecode(text)).isdisjoint("*?[")


def _split(source: Any) -> tuple[str, str]:
    """The folder that says where an input is, and the rest, which says what it is.

    A pattern is part of the rest, and so is a folder such as ``day=1``, which stands for a column.
    """
    if is_url(source) or source == STDIN:
        return public_url(str(source)).rpartition("/")[0], public_name(source)
    path = PurePath(os.path.abspath(source))  # noqa: PTH100 - resolve() would follow links
    is_pattern = not os.path.lexists(source)
    own = (at for at, part in enumerate(path.parts) if is_pattern and _is_wild(part))
    start = next(own, len(path.parts) - 1)
    while start > 1 and "=" in path.parts[start - 1]:
        start -= 1
    return str(PurePath(*path.parts[:start])), "/".join(path.parts[start:])


def _folders(paths: list[Any]) -> dict[str, str]:
    """A stand-in for each folder, if the inputs could not be told apart in one."""
    places = list(dict.fromkeys(_split(path) for path in paths if not is_database(path)))
    folders, names = dict.fromkeys(place[0] for place in places), [place[1] for place in places]
    if len(folders) < 2 or (len(set(names)) == len(names) and not any(map(_is_wild, names))):
        return {}
    return {folder: f"folder{at}/" for at, folder in enumerate(folders, start=1)}
