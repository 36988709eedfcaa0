"""What makes an analysis's result something to look at and to hand on."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from finetti.commands.result import Result
from finetti.data.output import write_whole
from finetti.report import exports, terminal
from finetti.report.document import Document
from finetti.report.pages import page_of
from finetti.stats.arrays import Seed

if TYPE_CHECKING:
    import xarray

Destination = str | os.PathLike[str] | None


class Readout(Result):
    """A result that prints as on the command line, and shows as tables in a notebook.

    Each ``to_`` method that takes a ``path`` also saves its text there, whole or not at all.
    """

    _command: str
    _data: Sequence[object]
    _inputs: object

    def __str__(self) -> str:
        return terminal.to_text(self._page()).rstrip("\n")

    def _repr_html_(self) -> str:
        from finetti.report import html

        return html.to_fragment(self._page())

    def to_html(self, path: Destination = None) -> str:
        """One self-contained page, with plots."""
        from finetti.report import html

        return self._saved(html.to_html(self._page()), path)

    def to_markdown(self, path: Destination = None) -> str:
        """The readout as GitHub-flavoured Markdown."""
        return self._saved(exports.to_markdown(self._page()), path)

    def to_csv(self, path: Destination = None) -> str:
        """The result's table, at full precision."""
        return self._saved(exports.to_csv(self), path)

    def to_arviz(self, draws: int = 4000, *, rng: Seed = None) -> xarray.Dataset:
        """Independent draws of each posterior in the result's table, in the form ArviZ takes.

        The dimensions are ``chain``, ``draw`` and ``row``. Each posterior is drawn on its own, so
        the draws carry no correlation between rows or variables.
        """
        from finetti.report.draws import to_dataset

        return to_dataset(self, draws, rng)

    def _page(self) -> Document:
        return page_of(self._command, self, self._data)

    def _saved(self, text: str, path: Destination) -> str:
        if path is not None:
            write_whole(path, text, self._inputs)
        return text
