"""Remarks that travel with a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Something the reader should know: a stable ``code`` for scripts, plain words for people."""

    code: str
    message: str
