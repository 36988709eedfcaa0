"""One module for each command, whose ``page(result)`` says what the readout holds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import PurePath

from finetti.commands.result import Result
from finetti.report import numbers
from finetti.report.document import Block, Document, Lead, Notes
from finetti.report.parts import all_units
from finetti.report.repeat import repeat_blocks
from finetti.words import joined

_SENTENCE_END = re.compile(r"(?<=\.) ")
_MOST_FILES = 6


def page_of(result: Result) -> Document:
    """The readout of a result. Only its own command's module is loaded."""
    document: Document = import_module(f"{__name__}.{result.command}").page(result)
    name = _experiment(result)
    return replace(
        document,
        title=f"{name}: {document.title}" if name else document.title,
        blocks=_said_once(document.blocks),
        about=_about(result),
        repeat=repeat_blocks(result.call) if result.call else (),
        details=result.details,
    )


def _experiment(result: Result) -> str | None:
    """The name that its sketch was given, or else that of its experiment file."""
    if result.sketched and len(result.sketched.experiments) == 1:
        return result.sketched.experiments[0]
    return PurePath(result.call.config).stem if result.call and result.call.config else None


def _about(result: Result) -> dict[str, str]:
    about, call, sketch = {}, result.call, result.sketched
    if call and (names := list(dict.fromkeys(filter(None, call.databases + call.files)))):
        about["Data"] = joined(names, _MOST_FILES)
    if sketch is None:
        return about
    days = list(sketch.days)
    if sketch.exposed or days:
        ends = dict.fromkeys(sketch.exposed or (days[0], days[-1]))
        about["Exposed" if sketch.exposed else "Dates"] = " to ".join(ends)
    about |= {"Until": days[-1]} if sketch.exposed and days else {}
    for name in ("until", "where"):
        about |= {name.capitalize(): sketch.settings[name]} if name in sketch.settings else {}
    if units := all_units(result):
        about[f"{units[1].capitalize()}s"] = numbers.count(units[0])
    return about


def _said_once(blocks: Sequence[Block]) -> list[Block]:
    """The blocks, without any note that a lead already spells out."""
    said = " ".join(text for block in blocks if isinstance(block, Lead) for text in block.details)

    def is_new(message: str) -> bool:
        return any(sentence not in said for sentence in _SENTENCE_END.split(message))

    return [
        Notes([note for note in block.notes if is_new(note.message)])
        if isinstance(block, Notes)
        else block
        for block in blocks
    ]
