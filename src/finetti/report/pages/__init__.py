"""One module for each command, whose ``page(result)`` says what the readout holds."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module

from finetti.commands.result import Result
from finetti.data.urls import public_name
from finetti.report.document import Block, Document, Facts, Heading

CHECKS = Heading("Checks")


def page_of(result: Result) -> Document:
    """The readout of a result. Only its own command's module is loaded."""
    document: Document = import_module(f"{__name__}.{result.command}").page(result)
    # A readout gets passed around, so it names no password and no folder.
    names = list(map(public_name, result.sources))
    settings = {"command": result.command, "data": names, **document.settings}
    return replace(document, blocks=_with_meanings(document.blocks, result), settings=settings)


def _with_meanings(blocks: Sequence[Block], result: Result) -> Sequence[Block]:
    """Say what each metric is, ahead of the checks."""
    if not (meanings := result.meanings):
        return blocks
    at = blocks.index(CHECKS) if CHECKS in blocks else len(blocks)
    return [*blocks[:at], Heading("What was measured"), Facts(meanings), *blocks[at:]]
