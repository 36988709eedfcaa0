"""What all plots share. Matplotlib is imported only when one is drawn."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from finetti.inference.estimate import Estimate
from finetti.report.document import printable
from finetti.stats.arrays import Floats
from finetti.stats.distributions.distribution import Distribution

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# Narrow enough that labels are still 11 pixels high on a phone.
WIDTH = 4.4
BLUE, ORANGE, GREY, RED = "#1f5fa8", "#c45a00", "#666666", "#b3261e"
_COLOURS = (BLUE, ORANGE, "#00795c", "#a0408a", "#222222")
_DASHES = ("-", "--", "-.", ":")
# The look of a line that marks zero or a goal.
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}


def axes(ax: Axes | None, title: str, x: str, y: str = "", height: float = 3.0) -> Axes:
    """``ax``, or new axes from pyplot, with a title and labels that are already ``literal``."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(WIDTH, height), layout="constrained").add_subplot()
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=x, ylabel=y)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def literal(text: str, longest: int = 24) -> str:
    """A user's label, shortened in the middle, that Matplotlib will not read as mathematics."""
    text = printable(text)
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    # A legend skips any label that starts with an underscore.
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def literals(labels: Iterable[str], longest: int = 24) -> dict[str, str]:
    """Each label as a `literal`, shortened so that no two look the same.

    >>> [*literals([f"checkout_redesign_{x}_rollout_2026" for x in "ab"], 12).values()]
    ['…sign_a_rol…', '…sign_b_rol…']
    """
    labels, shown = list(dict.fromkeys(labels)), {}
    for label in labels:
        twins = [each for each in labels if literal(each, longest) == literal(label, longest)]
        shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*twins, strict=False))
        start = len(list(shared)) - longest // 2 + 1
        part = f"…{label[start : start + longest - 2]}…" if twins[1:] and start > 0 else label
        shown[label] = literal(part, longest)
    if len(set(shown.values())) < len(shown):
        return {label: f"{text} ({at})" for at, (label, text) in enumerate(shown.items(), start=1)}
    return shown


def style(index: int) -> dict[str, Any]:
    """A line that differs from its neighbours in both colour and dash."""
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def legend(ax: Axes, columns: int = 2) -> None:
    """A key below the plot, where it can hide nothing."""
    from matplotlib.transforms import ScaledTranslation

    below = ax.transAxes + ScaledTranslation(0, -0.45, ax.figure.dpi_scale_trans)
    ax.legend(
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=below,
        ncols=columns,
        frameon=False,
        columnspacing=1.0,
        handlelength=1.5,
    )


def ticks(axis: Axis, spell: Callable[[float], str], most: int | None = 5) -> None:
    """Spell the ticks of an axis; ``most`` is None to leave them where they are."""
    from matplotlib.ticker import MaxNLocator

    if most is not None:
        axis.set_major_locator(MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    axis.set_major_formatter(lambda value, _: spell(value))


def log_axis(ax: Axes) -> None:
    """Make the x axis logarithmic, with plain numbers for ticks."""
    from matplotlib.ticker import LogLocator, NullFormatter

    ax.set_xscale("log")
    low, high = ax.get_xlim()
    steps = (1.0,) if high > 300 * low else (1.0, 2.0, 5.0)
    ax.xaxis.set_major_locator(LogLocator(subs=steps, numticks=7))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ticks(ax.xaxis, amount, most=None)


def amount(value: float) -> str:
    """A round number, in few characters.

    >>> amount(2.5e6), amount(20000), amount(0.1 + 0.2)
    ('2.5M', '20,000', '0.3')
    """
    for size, suffix in ((1e9, "B"), (1e6, "M")):
        if size <= abs(value) < 1000 * size and value % (size / 100) == 0:
            return f"{value / size:.12g}{suffix}"
    return f"{value + 0.0:,.12g}"


def percent(value: float) -> str:
    return f"{amount(100 * value)}%"


def signed_percent(value: float) -> str:
    return f"+{percent(value)}" if value > 0 else percent(value)


def density(ax: Axes, estimate: Estimate, label: str, **look: Any) -> Floats:
    """Draw a posterior with its interval shaded and its median marked; return the edges used."""
    low, high = estimate.quantile([0.001, 0.999])
    # A lift's tails can be so long that its body would be a spike.
    reach = 0.6 * estimate.width
    if reach > 0:
        low, high = max(low, estimate.lower - reach), min(high, estimate.upper + reach)
    margin = 0.08 * (high - low) or 0.5 * abs(high) or 1.0
    edges = np.linspace(low - margin, high + margin, 161)
    x, y = curve(estimate, edges)
    y = _uncombed(y) / (edges[1] - edges[0])
    colour = ax.plot(x, y, label=label, **(look or style(0)))[0].get_color()
    inside = np.linspace(estimate.lower, estimate.upper, 120)
    ax.fill_between(inside, np.interp(inside, x, y), color=colour, alpha=0.16, linewidth=0)
    ax.vlines(estimate.median, 0, np.interp(estimate.median, x, y), color=colour, linewidth=1)
    ax.set_yticks([])
    ax.spines["left"].set_visible(False)
    ax.set_ylim(0, 1.15 * max(np.max(line.get_ydata()) for line in ax.lines))
    return edges


def _uncombed(chances: Floats) -> Floats:
    """A quantile's posterior sits on the data's own values. Blur it until it has no teeth."""
    steps = np.arange(-48, 49)
    blurred = chances
    for width in (1, 2, 3, 5, 8, 12):
        # One hump rises once and falls once.
        if np.abs(np.diff(blurred)).sum() < 2.3 * blurred.max():
            break
        kernel = np.exp(-0.5 * (steps / width) ** 2)
        blurred = np.convolve(chances, kernel / kernel.sum(), "same").astype(float)
    return blurred


def curve(distribution: Distribution, edges: Floats) -> tuple[Floats, Floats]:
    """The chance of each step between even ``edges``, which also shows a discrete posterior."""
    return (edges[1:] + edges[:-1]) / 2, np.diff(distribution.cdf(edges))


def bound_lines(line: Callable[..., object], bounds: Iterable[float]) -> None:
    """Mark guardrails' bounds on lift, with an axes' ``axvline`` or ``axhline``."""
    for bound in bounds:
        line(bound, color=RED, linewidth=1.4, label=f"Guardrail, {signed_percent(bound)}")


def zero_line(ax: Axes) -> None:
    """Mark no change, if it is in view."""
    low, high = ax.get_xlim()
    if low < 0 < high:
        ax.axvline(0, **GUIDE)
