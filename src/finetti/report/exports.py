"""A document as Markdown, and a result as CSV or JSON."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from finetti.commands.result import Result
from finetti.records import plain
from finetti.report.document import (
    Block,
    Document,
    Facts,
    Grid,
    Heading,
    Lead,
    Notes,
    Text,
    printable,
)
from finetti.spec.base import spelling

# Characters with a meaning anywhere in a line, and what opens a list or a rule at its start.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|^[-+=](?=[-+= ])|(?<=\d)[.)](?= )"
)


def to_markdown(document: Document) -> str:
    """The document without its figures, as GitHub-flavoured Markdown."""
    parts = [f"# {_escaped(document.title)}", *map(_markdown, document.blocks)]
    parts += map(_markdown, closing(document))
    return "\n\n".join(filter(None, parts)) + "\n"


def closing(document: Document) -> list[Block]:
    """The method and the settings, with which a saved readout ends."""
    from importlib.metadata import version

    given = plain(document.settings).items()
    settings = {spelling(k): _setting(value) for k, value in given if value not in (None, [], {})}
    method = [Text(document.method)] if document.method else []
    return [
        Heading("Method and settings"),
        *method,
        Facts(settings | {"finetti": version("finetti")}),
    ]


def _setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_setting, value))
    if isinstance(value, dict):
        return "; ".join(f"{name} = {_setting(item)}" for name, item in value.items())
    return str(value)


def to_json(result: Result) -> str:
    """The result as strict JSON, in ASCII so that no label can steer a terminal."""
    return json.dumps(result.to_dict(), indent=2, allow_nan=False) + "\n"


def to_csv(result: Result) -> str:
    """The result's table at full precision, with no cell that a spreadsheet would run."""
    rows = result.to_rows()
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerows([_cell(name) for name in row] for row in rows[:1])
    writer.writerows([_cell(value) for value in row.values()] for row in rows)
    return out.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | Mapping):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _markdown(block: Block) -> str:
    match block:
        case Lead():
            return "\n\n".join([f"**{_escaped(block.headline)}**", *map(_escaped, block.details)])
        case Heading():
            return f"## {_escaped(block.text)}"
        case Text():
            return _escaped(block.text)
        case Facts():
            return _bullets(f"{name}: {value}" for name, value in block.items.items())
        case Notes():
            return _bullets(block.messages)
        case Grid():
            rule = [":--" if i < block.labels else "--:" for i in range(len(block.columns))]
            header, *body = (list(map(_escaped, row)) for row in [block.columns, *block.rows])
            return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body])
    return ""


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(item)}" for item in items)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())
