"""What a readout says, apart from how it is shown. Every string is plain text, never markup."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from finetti.inference.estimate import Estimate
from finetti.notes import Note

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Tone = Literal["good", "bad", "neutral", "warning"]

# Control characters, and those that reverse the direction of the text that follows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Lead:
    """The answer in a few words, then the reason and what it is worth, a paragraph each."""

    headline: str
    details: Sequence[str] = ()
    tone: Tone = "neutral"


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Facts:
    """Labelled values, one to a line."""

    items: Mapping[str, str]


@dataclass(frozen=True)
class Grid:
    """Formatted cells. The first ``labels`` columns hold words, and the rest hold numbers.

    A page draws ``bars``, one for each row, as intervals on a shared scale.
    """

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    bars: Sequence[Estimate | None] = ()


@dataclass(frozen=True)
class Notes:
    notes: Sequence[Note]

    @property
    def messages(self) -> list[str]:
        """Each message once."""
        return list(dict.fromkeys(note.message for note in self.notes))


@dataclass(frozen=True)
class Figure:
    """A plot, which only a page shows. ``draw`` is called with ``ax=``; ``height`` is in inches."""

    caption: str
    draw: Callable[..., Axes]
    height: float = 3.0


Block = Lead | Heading | Text | Facts | Grid | Notes | Figure


@dataclass(frozen=True)
class Document:
    """A readout. Pages and Markdown end with the ``method`` and the ``settings`` of the run."""

    title: str
    blocks: Sequence[Block]
    method: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


def printable(text: str) -> str:
    r"""``text`` with anything that could steer a terminal spelt out.

    >>> print(printable("a\x1b[31m"))
    a\x1b[31m
    """
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
