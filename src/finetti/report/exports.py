"""A document as Markdown, and a result as CSV or JSON."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from finetti.commands.result import Result
from finetti.report.document import (
    Block,
    Cell,
    Code,
    Document,
    Facts,
    Grid,
    Heading,
    Lead,
    Notes,
    Text,
    printable,
)

# Characters with a meaning anywhere in a line, and what opens a list or a rule at its start.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|$&~#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|^[-+=](?=[-+= ])|(?<=\d)[.)](?= )"
)


def to_markdown(document: Document) -> str:
    """The document without its figures, as GitHub-flavoured Markdown."""
    blocks = [Facts(document.about), *document.unfolded(), *closing(document)]
    parts = [f"# {_escaped(document.title)}", *map(_markdown, blocks)]
    return "\n\n".join(filter(None, parts)) + "\n"


def closing(document: Document) -> list[Block]:
    """The method and how to repeat the run, with which a saved readout ends."""
    from importlib.metadata import version

    method: list[Block] = [Heading("Method"), Text(document.method)] if document.method else []
    repeat = [Heading("To repeat this"), *document.repeat] if document.repeat else []
    return [*method, *repeat, Facts({"finetti": version("finetti")})]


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
        case Code():
            fence = "`" * max(map(len, ["``", *re.findall("`+", block.text)])) + "`"
            return f"{fence}{block.language}\n{block.text}\n{fence}"
        case Grid():
            rule = [":--" if i < block.labels else "--:" for i in range(len(block.columns))]
            header, *body = (list(map(_in_table, row)) for row in block.cells)
            return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body])
    return ""


def _in_table(cell: Cell) -> str:
    mark = cell.mark and f"**{_escaped(cell.mark)}**"
    below = cell.below and f"({_escaped(cell.below)})"
    return " ".join(filter(None, [mark, _escaped(cell.text), below]))


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {_escaped(item)}" for item in items)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text).strip())
