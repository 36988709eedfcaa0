"""Plots of what is to come: totals, the power of a size, and false alarms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from finetti.errors import DataError
from finetti.report.plots import canvas
from finetti.report.plots.canvas import BLUE, GREY, literal, literals
from finetti.report.plots.effects import name_rows
from finetti.stats.arrays import significant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from finetti.commands.decide import Decision
    from finetti.commands.plan import Plan
    from finetti.inference.forecast.prediction import Total
    from finetti.inference.simulation.checking import MethodCheck


def predictive(total: Total, *, ax: Axes | None = None) -> Axes:
    """The predictive distribution of one of a prediction's totals, less the control's.

    The line marks the expected change.
    """
    if total.total_difference is None:
        raise DataError(f"There is no total of {total.metric} to plot; see the notes.")
    names = literals([total.control, total.arm], 16)
    label = f"Change from {names[total.control]} to {names[total.arm]}"
    ax = canvas.axes(ax, f"Future total of {literal(total.metric, 24)}", label)
    marked = replace(total.total_difference, median=total.expected_difference or 0.0)
    canvas.density(ax, marked, "Prediction")
    canvas.ticks(ax.xaxis, canvas.amount)
    canvas.zero_line(ax)
    return ax


def gains(decision: Decision, *, ax: Axes | None = None) -> Axes:
    """Each action's gain over the first, after costs, with its interval."""
    first, *others = decision.actions
    if not (actions := [each for each in others if each.gain]):
        raise DataError("No action has a gain to plot; see the notes.")
    names = literals((each.arm for each in decision.actions), 16)
    title = f"Gain over {names[first.arm]}"
    ax = canvas.axes(ax, title, "Gain, after costs", height=gains_height(decision))
    for y, each in enumerate(actions):
        assert each.gain is not None and each.expected_gain is not None
        colour = GREY if each.expected_loss is None else BLUE
        ax.hlines(y, each.gain.lower, each.gain.upper, color=colour, linewidth=2)
        ax.plot(each.expected_gain, y, "o", color=colour)
    barred = ("\n(held back)" * (each.expected_loss is None) for each in actions)
    labels = [names[each.arm] + aside for each, aside in zip(actions, barred, strict=True)]
    name_rows(ax, labels, [each.arm == decision.best for each in actions])
    ax.axvline(0, **canvas.GUIDE)
    canvas.ticks(ax.xaxis, canvas.amount, most=4)
    return ax


def gains_height(decision: Decision) -> float:
    """The height in inches at which the actions' rows are easy to read."""
    return 0.8 + 0.4 * len(decision.actions)


def power(plan: Plan, *, ax: Axes | None = None) -> Axes:
    """A planned experiment's power against its size, or a running one's chance of settling."""
    curves: dict[str, list[tuple[int, float]]] = {}
    names = literals([*(s.metric for s in plan.sizes), *(e.arm for e in plan.extensions)], 14)
    for size in plan.sizes:
        if size.curve and size.lift is not None:
            lift = canvas.signed_percent(significant(size.lift, 3))
            curves[f"{names[size.metric]} {lift}"] = [(p.units, p.power) for p in size.curve]
    for each in plan.extensions:
        curves.setdefault(names[each.arm], []).append((each.more, each.p_settled))
    if not curves:
        raise DataError("There is no power to plot. Plan for a lift, or for a running test.")
    words = ("Power", "Units", "Chance of finding the lift")
    ax = canvas.axes(
        ax, *words if plan.sizes else ("Does waiting pay?", "More units", "Chance of a verdict")
    )
    for i, (label, points) in enumerate(curves.items()):
        ax.plot(*np.transpose(points), marker="o", markersize=4, **canvas.style(i), label=label)
    ax.axhline(plan.settings["power"], **canvas.GUIDE, label="Goal")
    ax.set_ylim(0, 1.03)
    canvas.log_axis(ax)
    canvas.ticks(ax.yaxis, canvas.percent, most=6)
    canvas.legend(ax)
    return ax


def false_alarms(checks: Sequence[MethodCheck], *, ax: Axes | None = None) -> Axes:
    """Calibration curves for one metric's ``checks``: A/A false alarms against those promised."""
    found = {each.method: each.chances for each in checks if each.chances is not None}
    if not found:
        raise DataError("No A/A test was run, so there is nothing to plot; see the notes.")
    title = f"A/A tests of {literal(checks[0].metric, 24)}"
    ax = canvas.axes(ax, title, "False alarms promised", "False alarms found", 3.3)
    promised = np.linspace(0, 0.2, 81)
    for i, (method, chances) in enumerate(found.items()):
        tails = np.sort(2 * np.minimum(chances, 1 - chances))
        ax.plot(
            promised, tails.searchsorted(promised) / len(tails), **canvas.style(i), label=method
        )
    noise = 2 * np.sqrt(promised * (1 - promised) / len(tails))
    low, high = np.maximum(promised - noise, 0), promised + noise
    ax.fill_between(promised, low, high, color=GREY, alpha=0.2, lw=0, label="As promised")
    canvas.ticks(ax.xaxis, canvas.percent)
    canvas.ticks(ax.yaxis, canvas.percent)
    canvas.legend(ax)
    return ax
