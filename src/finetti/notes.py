"""Remarks that travel with a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Something the reader should know: a stable ``code`` for scripts, plain words for people."""

    code: str
    message: str


def chance_text(chance: float) -> str:
    """A probability in percent, which is never shown as certain."""
    return ">99.9%" if chance > 0.999 else "<0.1%" if chance < 0.001 else f"{chance:.1%}"
