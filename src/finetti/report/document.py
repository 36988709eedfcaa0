"""What a readout says, apart from how it is shown. Every string is plain text, never markup."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING, Literal

from finetti.inference.estimate import Estimate
from finetti.notes import Note

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Tone = Literal["good", "bad", "neutral", "warning"]

# Control characters, and those that reverse the direction of the text that follows.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# With more closed folds than this, text does not list what they are about.
_MOST_GISTS = 10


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
class Code:
    """Text to be pasted, which is never wrapped or respelt. It must be printable already."""

    text: str
    language: str


@dataclass(frozen=True)
class Bar:
    """An interval that a page draws, from ``-reach`` to ``reach``, with any guardrails' bounds."""

    estimate: Estimate
    reach: float
    bounds: Sequence[float] = ()


@dataclass(frozen=True)
class Cell:
    """A cell that holds more than its ``text``.

    Attributes
    ----------
    below, terse
        A second line, and a shorter form of it for a table that would not fit the terminal.
    mark, tone
        A word such as "win", and its colour.
    link
        The title of the `Fold` that says more.
    """

    text: str
    below: str = ""
    terse: str = ""
    mark: str = ""
    tone: Tone = "neutral"
    bar: Bar | None = None
    link: str | None = None

    @classmethod
    def of(cls, cell: str | Cell) -> Cell:
        return cell if isinstance(cell, Cell) else cls(cell)


@dataclass(frozen=True)
class Grid:
    """Formatted cells. The first ``labels`` columns hold words, and the rest hold numbers.

    A page draws ``bars``, one for each row, as intervals on a shared scale.
    """

    columns: Sequence[str | Cell]
    rows: Sequence[Sequence[str | Cell]]
    labels: int = 1
    bars: Sequence[Estimate | None] = ()

    @property
    def cells(self) -> list[list[Cell]]:
        """The header, then the rows."""
        return [list(map(Cell.of, row)) for row in (self.columns, *self.rows)]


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


@dataclass(frozen=True)
class Fold:
    """Detail, which a page folds under its ``title`` and ``gist``, and text leaves out.

    One that ``is_open`` is shown all the same.
    """

    title: str
    gist: str
    blocks: Sequence[Block]
    is_open: bool = False


Block = Lead | Heading | Text | Facts | Code | Grid | Notes | Figure | Fold


@dataclass(frozen=True)
class Document:
    """A readout. With ``details``, every fold is open.

    Pages and Markdown begin with what it is ``about``, and end with the ``method`` and how to
    ``repeat`` the run.
    """

    title: str
    blocks: Sequence[Block]
    method: str = ""
    about: Mapping[str, str] = field(default_factory=dict)
    repeat: Sequence[Block] = ()
    details: bool = False

    def unfolded(self) -> list[Block]:
        """The blocks for a form that has neither folds nor figures."""
        found: list[Block] = []
        for is_fold, run in groupby(self.blocks, lambda block: isinstance(block, Fold)):
            if is_fold:
                heading = [found.pop()] if found and isinstance(found[-1], Heading) else []
                folds = [block for block in run if isinstance(block, Fold)]
                found += _opened(folds) if self.details else _closed(folds, heading)
            else:
                found += run
        shown: list[Block] = []
        for block in found:
            if isinstance(block, Facts) and shown and isinstance(shown[-1], Facts):
                shown[-1] = Facts({**shown[-1].items, **block.items})
            elif isinstance(block, Notes) and shown and isinstance(shown[-1], Notes):
                shown[-1] = Notes([*shown[-1].notes, *block.notes])
            elif not isinstance(block, Figure):
                shown.append(block)
        return shown


def _opened(folds: Sequence[Fold]) -> Iterator[Block]:
    for fold in folds:
        yield Heading(fold.title)
        yield from [Text(fold.gist)] if fold.gist else []
        yield from fold.blocks


def _closed(folds: Sequence[Fold], heading: Sequence[Block]) -> Iterator[Block]:
    if len(folds) <= _MOST_GISTS and (gists := {f.title: f.gist for f in folds if f.gist}):
        yield from [*heading, Facts(gists)]
    yield Text("--details prints each metric in full.")
    yield from _opened([replace(fold, gist="") for fold in folds if fold.is_open])


def printable(text: str) -> str:
    r"""``text`` with anything that could steer a terminal spelt out.

    >>> print(printable("a\x1b[31m"))
    a\x1b[31m
    """
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)
