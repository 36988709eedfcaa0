"""How to repeat a run: a command, or an experiment file where flags cannot say it all."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from finetti.commands.call import Call
from finetti.data.paths import STDIN
from finetti.report.document import UNPRINTABLE, Block, Code, Text
from finetti.spec.base import flag, spelling
from finetti.spec.expression import UNNAMED
from finetti.words import joined

_FILE = "repeat.toml"
_WIDTH = 76


def repeat_blocks(call: Call) -> list[Block]:
    """Where to run it, and what."""
    words = list(_needs(call))
    arguments = None if call.config else _arguments(call.options)
    if arguments is not None:
        return [Text(" ".join([*words, "Run:"])), Code(_command(call.command, arguments), "sh")]
    return [
        Text(" ".join([*words, f"Save this as {_FILE}:"])),
        Code(experiment_file(call.options), "toml"),
        Text("Then run:"),
        Code(_command(call.command, [f"--config {_FILE}"]), "sh"),
    ]


def experiment_file(options: Mapping[str, Any]) -> str:
    """The options in TOML.

    >>> print(experiment_file({"metrics": {"a b": {"cap": 5}}, "min_lift": "1%"}))
    min-lift = "1%"
    <BLANKLINE>
    [metrics]
    "a b" = { cap = 5 }
    """
    tables = {name: value for name, value in options.items() if isinstance(value, Mapping)}
    lines = [_pair(spelling(name), value) for name, value in options.items() if name not in tables]
    for name, table in tables.items():
        title = name if name == "metrics" else spelling(name)
        lines += ["", f"[{title}]", *(_pair(key, value) for key, value in table.items())]
    return "\n".join(lines).lstrip("\n")


def _needs(call: Call) -> Iterator[str]:
    if call.lacks:
        yield f"Only Python can repeat this in full: what follows lacks {joined(call.lacks)}."
    if call.tables:
        yield f"Save what was given in memory as {joined(call.tables)}."
    if files := [name for name in dict.fromkeys(call.files + call.tables) if name != STDIN]:
        yield f"Go to a folder that holds {joined(files)}."
    if STDIN in call.files:
        yield "Pipe the same data to the command."
    if any(call.databases):
        yield "Put the login and any parameters back in the database's address."


def _arguments(options: Mapping[str, Any]) -> list[str] | None:
    """Each option with its value, quoted for a shell; None if only a file can hold them."""
    arguments = []
    for name, value in options.items():
        if name == "events" and isinstance(value, Mapping) and UNNAMED not in value:
            value = [f"{k}={v}" if isinstance(v, str) else v for k, v in value.items()]
        for item in value if isinstance(value, list) else [value]:
            text = str(item)
            is_flag_like = text.startswith("-") and text != STDIN
            is_plain = isinstance(item, str | int | float) and not UNPRINTABLE.search(text)
            if not is_plain or (is_flag_like and name == "data"):
                return None
            if name == "data":
                arguments.append(shlex.quote(text))
            elif item is True and name not in ("control", "treatment", "pool"):
                arguments.append(flag(name))
            else:
                text = text.removesuffix(".0") if isinstance(item, float) else text
                arguments.append(f"{flag(name)}{'=' if is_flag_like else ' '}{shlex.quote(text)}")
    return arguments


def _command(name: str, arguments: list[str]) -> str:
    lines = [f"finetti {name}"]
    for argument in arguments:
        if len(lines[-1]) + len(argument) < _WIDTH:
            lines[-1] += f" {argument}"
        else:
            lines.append(f"  {argument}")
    return " \\\n".join(lines)


def _pair(key: object, value: Any) -> str:
    name = str(key)
    return f"{name if re.fullmatch(r'[A-Za-z0-9_-]+', name) else _toml(name)} = {_toml(value)}"


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pair(k, v) for k, v in value.items() if v is not None)} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    text = json.dumps(value, ensure_ascii=False)
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
