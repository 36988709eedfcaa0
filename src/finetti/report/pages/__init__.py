"""One module for each command, whose ``page(result)`` says what the readout holds."""

from dataclasses import replace
from importlib import import_module

from finetti.commands.result import Result
from finetti.data.urls import public_name
from finetti.report.document import Document


def page_of(result: Result) -> Document:
    """The readout of a result. Only its own command's module is loaded."""
    document: Document = import_module(f"{__name__}.{result.command}").page(result)
    # A readout gets passed around, so it names no password and no folder.
    names = list(map(public_name, result.sources))
    return replace(
        document, settings={"command": result.command, "data": names, **document.settings}
    )
