"""Plots of a treatment's effects."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from finetti.errors import DataError
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.report.plots import canvas
from finetti.report.plots.canvas import BLUE, GREY, ORANGE, literal, literals

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class _Row(NamedTuple):
    label: str
    heading: bool
    effect: Effect | None


def lift(
    effect: Effect | Sequence[Effect], *, bounds: Sequence[float] = (), ax: Axes | None = None
) -> Axes:
    """The posterior of an effect's lift, or of several arms' on one metric.

    One effect has its Gaussian approximation laid over it. Where lift is undefined, the difference
    is drawn. ``bounds`` are guardrails' bounds on lift, as fractions.
    """
    offered = [effect] if isinstance(effect, Effect) else effect
    scale = "lift" if any(each.lift for each in offered) else "difference"
    if not (effects := [each for each in offered if getattr(each, scale)]):
        raise DataError(f"There is no posterior of {offered[0].metric} to plot; see the notes.")
    first, names = effects[0], literals((each.arm for each in effects), 16)
    within = "" if first.segment is None else f" in {literal(first.segment, 12)}"
    subject = f": {names[first.arm]}" if len(effects) == 1 else ""
    against = f"{scale.capitalize()}{subject} against {literal(first.control, 16)}"
    ax = canvas.axes(ax, literal(first.metric, 36) + within, against)
    for at, each in enumerate(effects):
        label = names[each.arm] if len(effects) > 1 else "Posterior"
        edges = canvas.density(ax, getattr(each, scale), label, **canvas.style(at))
    if len(effects) == 1 and (gaussian := getattr(first, f"gaussian_{scale}")):
        x, y = canvas.curve(gaussian, edges)
        y /= edges[1] - edges[0]
        ax.plot(x, y, **canvas.style(1), label="Gaussian approximation")
        ax.set_ylim(top=np.clip(1.1 * y.max(), *np.array([1, 3]) * ax.get_ylim()[1]))
    canvas.bound_lines(ax.axvline, bounds if scale == "lift" else ())
    if len(ax.lines) > 1:
        canvas.legend(ax, columns=4 if max(map(len, names.values())) < 4 < len(ax.lines) else 2)
    canvas.ticks(ax.xaxis, canvas.signed_percent if scale == "lift" else canvas.amount)
    canvas.zero_line(ax)
    return ax


def forest(effects: Sequence[Effect], *, ax: Axes | None = None) -> Axes:
    """The interval for lift of each metric, arm and segment; segments are both raw and shrunk.

    An interval far wider than the rest runs off the edge, and ends in an arrowhead.
    """
    rows = _rows(effects)
    ax = canvas.axes(ax, "", "Lift against the control", height=forest_height(effects))
    series: dict[str, list[tuple[float, Estimate]]] = {"Overall": [], "Raw": [], "Shrunk": []}
    for y, (_, _, effect) in enumerate(rows):
        if effect is None:
            continue
        is_lift = effect.shrunk and effect.shrunk.scale == "lift"
        shrunk = effect.shrunk if is_lift and effect.segment is not None else None
        if shrunk:
            series["Shrunk"].append((y + 0.17, shrunk.estimate))
        if effect.lift:
            kind = "Overall" if effect.segment is None else "Raw"
            series[kind].append((y - 0.17 * bool(shrunk), effect.lift))
        elif not shrunk:
            ax.text(0, y, " no lift; see the notes", color=GREY, va="center")
    ax.set_xlim(_view(series["Overall"] + series["Shrunk"], series["Raw"]))
    looks = {"Overall": (BLUE, "D", BLUE), "Raw": (GREY, "o", "white")}
    for name, found in series.items():
        if found:
            label = name if name == "Overall" else f"Segment, {name.lower()}"
            intervals(ax, found, label, *looks.get(name, (ORANGE, "o", ORANGE)))
    name_rows(ax, [row.label for row in rows], [row.heading for row in rows])
    canvas.ticks(ax.xaxis, canvas.signed_percent, most=5)
    canvas.zero_line(ax)
    if series["Raw"]:
        canvas.legend(ax, columns=2)
    return ax


def forest_height(effects: Sequence[Effect]) -> float:
    """The height in inches at which a forest's rows are easy to read."""
    segments = any(effect.segment is not None for effect in effects)
    return 0.9 + 0.5 * segments + 0.25 * len(_rows(effects))


def intervals(
    ax: Axes, rows: Sequence[tuple[float, Estimate]], label: str, colour: str, mark: str, fill: str
) -> None:
    """Draw each estimate at its height, with an arrowhead where it leaves a fixed view."""
    y, lower, median, upper = np.array([(y, e.lower, e.median, e.upper) for y, e in rows]).T
    ax.hlines(y, lower, upper, color=colour, linewidth=1.4)
    ax.plot(median, y, mark, color=colour, markerfacecolor=fill, markersize=4.5, label=label)
    if not ax.get_autoscalex_on():
        left, right = ax.get_xlim()
        for edge, beyond, head in ((left, lower < left, "<"), (right, upper > right, ">")):
            if (at := y[beyond]).size:
                ax.plot(np.full_like(at, edge), at, head, color=colour, markersize=4, clip_on=False)


def name_rows(ax: Axes, labels: Sequence[str], bold: Sequence[bool]) -> None:
    """Label rows from the top down."""
    ax.set_yticks(range(len(labels)), labels)
    for text, heading in zip(ax.get_yticklabels(), bold, strict=True):
        text.set_fontweight("bold" if heading else "normal")
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    ax.grid(axis="y", color="#eeeeee")
    ax.set_axisbelow(True)


def _rows(effects: Sequence[Effect]) -> list[_Row]:
    """Metrics, then their arms if there are several, then each arm's segments."""
    metrics = {name: i for i, name in enumerate(dict.fromkeys(e.metric for e in effects))}
    arms = {name: i for i, name in enumerate(dict.fromkeys(e.arm for e in effects))}
    rows, last = [], ("", "")
    several = len({e.by for e in effects} - {None}) > 1
    where = {e.place: f"{e.by}: {e.segment}" if several else f"in {e.segment}" for e in effects}
    shown = literals(metrics) | literals(arms) | literals(where.values())
    for e in sorted(effects, key=lambda e: (metrics[e.metric], arms[e.arm], e.segment is not None)):
        own = e if e.segment is None else None
        if e.metric != last[0]:
            name = shown[e.metric] + ("\n(lower is better)" if e.lower_is_better else "")
            rows.append(_Row(name, True, own if len(arms) == 1 else None))
        if len(arms) > 1 and (e.metric, e.arm) != last:
            rows.append(_Row(shown[e.arm], False, own))
        if e.segment is not None:
            rows.append(_Row(shown[where[e.place]], False, e))
        last = e.metric, e.arm
    return rows


def _view(
    main: Sequence[tuple[float, Estimate]], rest: Sequence[tuple[float, Estimate]]
) -> tuple[float, float]:
    """Zero and the main intervals, and as much of the rest as does not crush them."""
    ends = [0.0, *(end for _, e in main or rest for end in (e.lower, e.upper))]
    low, high = min(ends), max(ends)
    reach = (high - low) or 0.01
    ends += [
        min(max(end, low - reach), high + reach) for _, e in rest for end in (e.lower, e.upper)
    ]
    return min(ends) - 0.05 * reach, max(ends) + 0.05 * reach
