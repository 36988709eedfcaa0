"""One module for each command, whose ``page(result)`` says what the readout holds."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from finetti.commands.result import Result
from finetti.data.database import is_url
from finetti.report.document import Document


def page_of(result: Result) -> Document:
    """The readout of a result. Only its own command's module is loaded."""
    document: Document = import_module(f"{__name__}.{result.command}").page(result)
    # A readout gets passed around, so it names no password and no folder.
    names = [each if is_url(each) else Path(each).name for each in result.sources]
    return replace(
        document, settings={"command": result.command, "data": names, **document.settings}
    )
