"""A document as one page that needs no network and runs no script."""

from __future__ import annotations

import base64
import io
import re
import threading
import warnings
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from finetti import progress
from finetti.inference.estimate import Estimate
from finetti.report.document import Bar, Block, Document, Figure, Fold, printable
from finetti.report.exports import closing
from finetti.report.plots.canvas import WIDTH

# Text stays text, so the reader's own fonts draw any script; the salt makes the ids repeatable.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "finetti"}
_NO_METADATA = {"Date": None, "Creator": None, "Type": None}
# Matplotlib reads those from its global settings, so only one thread at a time may swap them.
_DRAWING = threading.Lock()
_RIGHT_TO_LEFT_END = re.compile(r"[\u0590-\u08ff](?=[\W_]+\d)")


class Places(NamedTuple):
    """Places along a bar's scale, in percent of its width."""

    zero: float
    lower: float
    median: float
    upper: float
    bounds: Sequence[float] = ()


def to_html(document: Document) -> str:
    """The whole page, with its figures."""
    titles = [block.title for block in document.blocks if isinstance(block, Fold)]
    anchors = {title: f"detail-{at}" for at, title in enumerate(titles, start=1)}
    return _rendered("page.html", document, anchors=anchors, closing=closing(document))


def to_fragment(document: Document) -> str:
    """The readout for a notebook. It has no links, which another cell's could clash with."""
    return _rendered("fragment.html", document, anchors={})


def _rendered(template: str, document: Document, **context: Any) -> str:
    environment = Environment(
        loader=PackageLoader("finetti.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: _isolated(value) if type(value) is str else value,
    )
    filters = _image, _shared_scale, _places, _runs, _unbroken
    environment.filters |= {each.__name__.removeprefix("_"): each for each in filters}
    return environment.get_template(template).render(document=document, **context)


def _runs(blocks: Sequence[Block]) -> list[tuple[str, list[Block]]]:
    return [(kind.__name__, list(run)) for kind, run in groupby(blocks, type)]


def _isolated(text: str) -> str:
    """Printable text in which a right-to-left label cannot capture the number that follows it."""
    return _RIGHT_TO_LEFT_END.sub("\\g<0>\u200e", printable(text))


def _image(figure: Figure) -> Markup:
    """The figure as an image, whose alternative text is its title and its caption."""
    import matplotlib.figure
    import matplotlib.style

    progress.report("Drawing", 0)
    out = io.BytesIO()
    with _DRAWING, matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Glyph \d+ .* missing|Matplotlib currently does not")
        canvas = matplotlib.figure.Figure(figsize=(WIDTH, figure.height), layout="constrained")
        ax = figure.draw(ax=canvas.add_subplot())
        canvas.savefig(out, format="svg", transparent=True, metadata=_NO_METADATA)
    labels = ax.get_title("left"), ax.get_xlabel()
    about = ". ".join(label.replace(r"\$", "$").rstrip("?") for label in labels if label)
    source = base64.b64encode(out.getvalue()).decode()
    image = Markup('<img src="data:image/svg+xml;base64,%s" alt="Plot: %s. %s">')
    return image % (source, about, printable(figure.caption))


def _shared_scale(estimates: Sequence[Estimate | None]) -> list[Places | None]:
    ends = [end for each in estimates if each for end in (each.lower, each.upper)] or [0.0]
    # Zero is shown unless it is so far away that the intervals would shrink to dots.
    ends += [0.0] if min(map(abs, ends)) < 3 * (max(ends) - min(ends)) else []
    return [_between(min(ends), max(ends), each) if each else None for each in estimates]


def _places(bar: Bar) -> Places:
    return _between(-bar.reach, bar.reach, bar.estimate, bar.bounds)


def _between(low: float, high: float, estimate: Estimate, bounds: Sequence[float] = ()) -> Places:
    values = 0.0, estimate.lower, estimate.median, estimate.upper, *bounds
    zero, lower, median, upper, *rest = (
        round(3 + 94 * (x - low) / (high - low or 1.0), 1) for x in values
    )
    return Places(zero, lower, median, upper, rest)


def _unbroken(cell: str) -> Markup:
    """A cell of numbers, which a narrow screen breaks before a bracket, or else after "to"."""
    pieces = re.split(r" (?=\()", re.sub(r" (?=to |pts)", "\u00a0", printable(cell)))
    return Markup(" ").join(Markup("<span>%s</span>") % piece for piece in pieces)
