"""One module for each command, whose ``page(result)`` says what the readout holds."""

from importlib import import_module

from finetti.report.document import Document


def page_of(command: str, result: object) -> Document:
    """The readout of ``command``'s result. Only that command's module is loaded."""
    document: Document = import_module(f"{__name__}.{command}").page(result)
    return document
