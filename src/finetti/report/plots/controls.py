"""Plots of what several control groups say together."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from finetti.errors import DataError, OptionError
from finetti.report.plots import canvas
from finetti.report.plots.canvas import BLUE, GREY, ORANGE, literal, literals
from finetti.report.plots.effects import intervals, name_rows
from finetti.stats.arrays import significant

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from finetti.commands.borrow import Borrowing
    from finetti.inference.borrowing.findings import Reservoir


def sigma(result: Borrowing, *, ax: Axes | None = None) -> Axes:
    """The posterior of sigma, the SD between the control groups' true means."""
    reservoir = _reservoir(result)
    ax = canvas.axes(ax, "How far the control groups differ", "SD between groups (sigma)")
    canvas.density(ax, reservoir.sigma, "Posterior")
    ax.set_xlim(left=max(0.0, ax.get_xlim()[0]))
    canvas.ticks(ax.xaxis, canvas.amount)
    if reservoir.sigma_truncated:
        bound = reservoir.sigma.quantile(1.0)
        ax.axvline(bound, **canvas.style(1), label="The prior's bound A cuts it off")
        canvas.legend(ax)
    return ax


def sensitivity(result: Borrowing, *, ax: Axes | None = None) -> Axes:
    """The borrowed effect under narrower and wider priors on sigma, beside the unborrowed one."""
    family = _reservoir(result).sigma_prior.partition(":")[0]
    if not result.sensitivity:
        raise DataError("There is no effect to plot. Name the treatment with --treatment.")
    scale = "lift" if all(each.lift for each in result.sensitivity) else "difference"
    name = "Bound A of the uniform" if family == "uniform" else f"Scale of the {family}"
    ax = canvas.axes(ax, "Does the prior matter?", f"{name} prior on sigma", scale.capitalize())
    if alone := getattr(result.effects[1], scale):
        ax.axhspan(alone.lower, alone.upper, color=GREY, alpha=0.15, lw=0, label="Unborrowed")
    for each in result.sensitivity:
        if estimate := getattr(each, scale):
            colour, mark, label = (ORANGE, "D", "Prior used") if each.used else (BLUE, "o", None)
            ax.vlines(each.scale, estimate.lower, estimate.upper, color=colour)
            ax.plot(each.scale, estimate.median, mark, color=colour, label=label)
    ax.set_xscale("log")
    ax.set_xticks([each.scale for each in result.sensitivity])
    ax.minorticks_off()
    canvas.ticks(ax.xaxis, lambda value: canvas.amount(significant(value, 2)), most=None)
    canvas.ticks(ax.yaxis, canvas.signed_percent if scale == "lift" else canvas.amount)
    if ax.get_ylim()[0] < 0 < ax.get_ylim()[1]:
        ax.axhline(0, **canvas.GUIDE)
    canvas.legend(ax)
    return ax


def shrinkage(result: Borrowing, *, ax: Axes | None = None) -> Axes:
    """Each control group's mean from its own data, and shrunk toward the reservoir's."""
    reservoir = _reservoir(result)
    groups, height = reservoir.groups, shrinkage_height(result)
    metric = literal(reservoir.metric)
    ax = canvas.axes(ax, "Control groups", f"Each group's {metric}", height=height)
    raw = [(y - 0.17, group.raw) for y, group in enumerate(groups)]
    intervals(ax, raw, "Raw", GREY, "o", "white")
    shrunk = [(y + 0.17, group.shrunk) for y, group in enumerate(groups)]
    intervals(ax, shrunk, "Shrunk", ORANGE, "o", ORANGE)
    ax.axvline(reservoir.mean.median, color=BLUE, linewidth=1, ls="--", label="Reservoir mean")
    shown = literals((group.label for group in groups), 18)
    names = [shown[group.label] + (" (own)" if group.own else "") for group in groups]
    name_rows(ax, names, [group.own for group in groups])
    canvas.ticks(ax.xaxis, canvas.amount, most=4)
    canvas.legend(ax)
    return ax


def shrinkage_height(result: Borrowing) -> float:
    """The height in inches at which the groups' rows are easy to read."""
    return 1.7 + 0.25 * len(_reservoir(result).groups)


def calibration(result: Borrowing, *, ax: Axes | None = None) -> Axes:
    """How often intervals cover the true lift against the bound A, over the simulated sigmas."""
    if (found := result.calibration) is None:
        raise OptionError("There is no calibration to plot. Borrow with calibrate=True.")
    ax = canvas.axes(ax, "Do intervals cover as promised?", "Bound A", "Coverage", height=3.6)
    bounds = [row.bound for row in found.coverage]
    least, most = np.array([(row.least, row.most) for row in found.coverage]).transpose(1, 2, 0)
    for i, level in enumerate(found.levels):
        look = canvas.style(i)
        ax.axhline(level, color=look["color"], linewidth=0.5)
        ax.fill_between(bounds, least[i], most[i], color=look["color"], alpha=0.15, linewidth=0)
        ax.plot(bounds, least[i], **look, label=f"{canvas.percent(level)} interval")
    ax.axvline(found.best, color=GREY, linewidth=1, label=f"A to use, {found.best:g}")
    canvas.log_axis(ax)
    ax.set_yticks(found.levels)
    canvas.ticks(ax.yaxis, canvas.percent, most=None)
    canvas.legend(ax)
    return ax


def _reservoir(result: Borrowing) -> Reservoir:
    if result.reservoir is None:
        raise DataError("Nothing was borrowed, so there is nothing to plot; see the notes.")
    return result.reservoir
