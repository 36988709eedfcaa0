"""Plots of effects over time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from finetti.errors import DataError
from finetti.inference.comparing.timeline import AgedEffect, DailyEffect
from finetti.inference.effect import Effect
from finetti.report.plots import canvas
from finetti.report.plots.canvas import literal, literals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

E = TypeVar("E", bound=Effect)

_MOST_TICKS = 3
# The first days' intervals may be so wide that the last would look like a line.
_MOST_WIDTHS = 3


def timeline(
    effects: Sequence[DailyEffect],
    metric: str | None = None,
    *,
    bounds: Sequence[float] = (),
    ax: Axes | None = None,
) -> Axes:
    """One metric's cumulative lift on each day, from a comparison's ``timeline``.

    The band is the interval under the stopping rule. The metric is the first unless it is named.
    ``bounds`` are guardrails' bounds on lift, as fractions.
    """
    rows = [(e.date, e) for e in _of_metric(effects, metric)]
    ax = _bands(ax, rows, "Day", "Cumulative {}")
    if bounds and rows[-1][1].lift:
        canvas.bound_lines(ax.axhline, bounds)
        ends = [*ax.get_ylim(), *(1.1 * bound for bound in bounds)]
        ax.set_ylim(min(ends), max(ends))
        canvas.legend(ax)
    return ax


def since_exposure(
    effects: Sequence[AgedEffect], metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """One metric's lift in each span of days after exposure, from ``since_exposure``."""
    rows = [(f"{e.from_day}-{e.to_day}", e) for e in _of_metric(effects, metric)]
    return _bands(ax, rows, "Days since exposure", "{} in the span", most_ticks=len(rows))


def _of_metric(effects: Sequence[E], metric: str | None) -> list[E]:
    name = metric or next((effect.metric for effect in effects), None)
    if not (own := [e for e in effects if e.metric == name and e.difference]):
        what = "" if name is None else f" for {name}"
        raise DataError(f"There are no effects over time to plot{what}. They need --daily.")
    return own


def _bands(
    ax: Axes | None,
    rows: Sequence[tuple[str, Effect]],
    x: str,
    y: str,
    most_ticks: int = _MOST_TICKS,
) -> Axes:
    last = rows[-1][1]
    scale = "lift" if last.lift else "difference"
    ax = canvas.axes(ax, literal(last.metric, 32), x, y.format(scale).capitalize())
    places = {label: at for at, label in enumerate(dict.fromkeys(label for label, _ in rows))}
    arms: dict[str, list[tuple[float, ...]]] = {}
    for label, effect in rows:
        if e := getattr(effect, scale):
            arms.setdefault(effect.arm, []).append((places[label], e.lower, e.median, e.upper))
    names = literals(arms, 16)
    for index, (arm, points) in enumerate(arms.items()):
        at, lower, median, upper = np.array(points).T
        style = canvas.style(index)
        ax.fill_between(at, lower, upper, color=style["color"], alpha=0.18, linewidth=0)
        ax.vlines(at[-1], lower[-1], upper[-1], color=style["color"], linewidth=1.4)
        ax.plot(at, median, marker="o", markersize=2.5, label=names[arm], **style)
    ax.axhline(0, **canvas.GUIDE)
    ax.set_ylim(_view(np.array([point for points in arms.values() for point in points])))
    ticks = np.unique(np.linspace(0, len(places) - 1, most_ticks).round().astype(int))
    labels = list(places)
    ax.set_xticks(ticks, [literal(labels[at], 16) for at in ticks])
    canvas.ticks(ax.yaxis, canvas.signed_percent if last.lift else canvas.amount)
    if len(arms) > 1:
        canvas.legend(ax)
    return ax


def _view(points: np.typing.NDArray[np.float64]) -> tuple[float, float]:
    """Zero, and as much of each interval as does not crush the typical one."""
    _, lower, median, upper = points.T
    reach, middle = _MOST_WIDTHS * np.median(upper - lower), np.median(median)
    settled = median[upper - lower <= reach]
    low = min(0, *settled, max(lower.min(), middle - reach))
    high = max(0, *settled, min(upper.max(), middle + reach))
    margin = 0.05 * (high - low) or 0.01
    return float(low - margin), float(high + margin)
