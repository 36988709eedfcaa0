"""A document as one page that needs no network and runs no script."""

from __future__ import annotations

import base64
import io
import re
import threading
import warnings
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from finetti import progress
from finetti.inference.estimate import Estimate
from finetti.report.document import Block, Document, Figure, printable
from finetti.report.exports import closing
from finetti.report.plots.canvas import WIDTH

# Text stays text, so the reader's own fonts draw any script; the salt makes the ids repeatable.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "finetti"}
# Matplotlib reads those from its global settings, so only one thread at a time may swap them.
_DRAWING = threading.Lock()
_RIGHT_TO_LEFT_END = re.compile(r"[\u0590-\u08ff](?=[\W_]+\d)")


class Bar(NamedTuple):
    """Places along a table's shared scale, in percent of its width."""

    zero: float
    lower: float
    median: float
    upper: float


def to_html(document: Document) -> str:
    """The whole page, with its figures."""
    blocks = [*document.blocks, *closing(document)]
    return _rendered("page.html", blocks, title=document.title)


def to_fragment(document: Document) -> str:
    """The words and tables alone, for a notebook, whose own styles apply."""
    return _rendered("blocks.html", [b for b in document.blocks if not isinstance(b, Figure)])


def _rendered(template: str, blocks: Sequence[Block], **context: str) -> str:
    environment = Environment(
        loader=PackageLoader("finetti.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _isolated(value) if type(value) is str else value,
    )
    environment.filters |= {"image": _image, "bars": _bars, "unbroken": _unbroken}
    runs = [(kind.__name__, list(run)) for kind, run in groupby(blocks, type)]
    return environment.get_template(template).render(runs=runs, **context)


def _isolated(text: str) -> str:
    """Printable text in which a right-to-left label cannot capture the number that follows it."""
    return _RIGHT_TO_LEFT_END.sub("\\g<0>\u200e", printable(text))


def _image(figure: Figure) -> Markup:
    import matplotlib.figure
    import matplotlib.style

    progress.report("Drawing", 0)
    out = io.BytesIO()
    with _DRAWING, matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing|Matplotlib currently does not")
        canvas = matplotlib.figure.Figure(figsize=(WIDTH, figure.height), layout="constrained")
        figure.draw(ax=canvas.add_subplot())
        canvas.savefig(out, format="svg", metadata={"Date": None, "Creator": None, "Type": None})
    return Markup("data:image/svg+xml;base64,%s") % base64.b64encode(out.getvalue()).decode()


def _bars(estimates: Sequence[Estimate | None]) -> list[Bar | None]:
    ends = [end for each in estimates if each for end in (each.lower, each.upper)] or [0.0]
    # Zero is shown unless it is so far away that the intervals would shrink to dots.
    ends += [0.0] if min(map(abs, ends)) < 3 * (max(ends) - min(ends)) else []
    low, span = min(ends), (max(ends) - min(ends)) or 1.0
    return [
        Bar(*(round(3 + 94 * (x - low) / span, 1) for x in _places(each))) if each else None
        for each in estimates
    ]


def _places(estimate: Estimate) -> tuple[float, ...]:
    return 0.0, estimate.lower, estimate.median, estimate.upper


def _unbroken(cell: str) -> Markup:
    """A cell of numbers, which a narrow screen breaks before a bracket, or else after "to"."""
    pieces = re.split(r" (?=\()", re.sub(r" (?=to |pts)", "\u00a0", printable(cell)))
    return Markup(" ").join(Markup("<span>%s</span>") % piece for piece in pieces)
