"""The experiment file: options in TOML, the same for the command line and for Python."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from finetti.errors import OptionError
from finetti.spec.base import Spec, spelling, unknown_option
from finetti.spec.commands import COMMANDS
from finetti.spec.inference import VerdictSpec
from finetti.spec.output import FilePath, PrintSpec
from finetti.spec.values import as_list


def with_config(command: str, typed: Mapping[str, Any]) -> dict[str, Any]:
    """``typed`` over the command's table in its ``config`` file, over that file's top level.

    One file serves every command, so the top level may hold options that only others take. The
    result has no ``config``, and may have ``data`` and the options of `PrintSpec`.
    """
    given = {name: value for name, value in typed.items() if value is not None}
    if (path := given.pop("config", None)) is None:
        return given
    content, own = _load(path), _keywords(COMMANDS[command])
    tables = {name: content.pop(name) for name in COMMANDS if isinstance(content.get(name), dict)}
    shared = _options(content, _keywords(*COMMANDS.values()), f" in {path}")
    table = _options(tables.get(command, {}), own, f" for {command}, in {path}")
    from_file = {name: shared[name] for name in shared if name in own.values()} | table
    defined = _defined(shared.get("metrics")) | _defined(table.get("metrics"))
    return _by_name(from_file | given, defined)


def _defined(metrics: Any) -> dict[str, Any]:
    return metrics if isinstance(metrics, dict) else {}


def _by_name(options: dict[str, Any], defined: Mapping[str, Any]) -> dict[str, Any]:
    """Metrics of the file's that are picked by name, or that guardrails name, keep their specs."""
    picked = options.get("metrics")
    if not defined or not isinstance(picked, str | list | tuple):
        return options
    rails = VerdictSpec(guardrails=options.get("guardrails")).guardrails
    names = as_list(picked)
    names += [rail.metric for rail in rails if rail.metric in defined]
    metrics = [{n: defined[n]} if isinstance(n, str) and n in defined else n for n in names]
    return options | {"metrics": metrics}


def _load(path: FilePath) -> dict[str, Any]:
    if not isinstance(path, str | os.PathLike):
        raise OptionError("--config must be the path of a TOML file.")
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise OptionError(f"Cannot read {path} as TOML, in UTF-8: {error}.") from error


def _keywords(*specs: type[Spec]) -> dict[str, str]:
    """The Python keyword for each key that a file may hold, which is spelt either way."""
    specs = (*specs, PrintSpec)
    options = (each for spec in specs for each in spec.options().items())
    names = [name for name, option in options if not option.python_only and name != "config"]
    return {key: name for name in ("data", *names) for key in (name, spelling(name))}


def _options(table: Mapping[str, Any], keywords: Mapping[str, str], where: str) -> dict[str, Any]:
    options = {}
    for key, value in table.items():
        if key not in keywords:
            raise unknown_option(key, keywords, where)
        if keywords[key] in options:
            raise OptionError(f"The option {key!r} is given twice{where}, under two spellings.")
        options[keywords[key]] = value
    return options
