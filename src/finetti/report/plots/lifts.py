"""The plot of what many experiments say of true lifts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from finetti.errors import DataError
from finetti.report.plots import canvas
from finetti.report.plots.canvas import BLUE, GREY, literal
from finetti.words import listed

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from finetti.commands.portfolio import Portfolio

# Finer bars would show wiggles in the mixture that no data can resolve.
_MOST_BARS = 25


def true_lifts(result: Portfolio, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The learnt distribution of a metric's true lifts, over the raw lifts that it came from."""
    record = next((each for each in result.metrics if metric in (None, each.metric)), None)
    if record is None:
        learnt = listed([each.metric for each in result.metrics]) or "no metric"
        raise DataError(f"There is no such distribution to plot. One was learnt for {learnt}.")
    ideas = (e for e in result.effects if e.metric == record.metric and e.shrunk)
    raw = np.array([effect.lift.median for effect in ideas if effect.lift])
    ends = [*np.quantile(raw, [0.01, 0.99]), *record.lift.quantile([0.1, 0.9])]
    edges = np.linspace(min(ends), max(ends), min(_MOST_BARS, 10 + len(raw) // 5) + 1)
    ax = canvas.axes(ax, f"Ideas' lifts on {literal(record.metric, 22)}", "Lift", "Share of ideas")
    shares = np.histogram(raw, edges)[0] / len(raw)
    ax.stairs(shares, edges, fill=True, color=GREY, alpha=0.3, label="Raw estimates")
    ax.plot(*canvas.curve(record.lift, edges), color=BLUE, label="True lifts, as learnt")
    canvas.ticks(ax.xaxis, canvas.signed_percent)
    canvas.ticks(ax.yaxis, canvas.percent)
    canvas.zero_line(ax)
    canvas.legend(ax)
    return ax
