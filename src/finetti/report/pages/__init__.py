"""One module for each command, whose ``page(result)`` says what the readout holds."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from finetti.data.database import is_url, public_url
from finetti.report.document import Document


def page_of(command: str, result: object, sources: Sequence[Any] = ()) -> Document:
    """The readout of ``command``'s result on these files or URLs. Only its module is loaded."""
    document: Document = import_module(f"{__name__}.{command}").page(result)
    # A readout gets passed around, so it names no password and no folder.
    names = [public_url(each) if is_url(each) else Path(each).name for each in sources]
    return replace(document, settings={"command": command, "data": names, **document.settings})
