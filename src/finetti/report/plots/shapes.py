"""Plots of the data's own distribution, and of a rate's likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from finetti.report.plots import canvas
from finetti.report.plots.canvas import literal, literals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from finetti.stats.dirichlet.cdf_band import CdfBand
    from finetti.teaching.likelihood import Bernoulli

_TAILS = (1e-6, 1e-5, 1e-4, 0.001, 0.01, 0.1)
_LOWEST_LOG_LIKELIHOOD = -8.0


def cdf_bands(bands: Mapping[str, CdfBand], *, title: str = "", ax: Axes | None = None) -> Axes:
    """Each labelled posterior CDF with its pointwise band, as logit F against log x.

    Zeros are where the curves start. With negative values the x axis is linear.
    """
    logarithmic = all(b.x.min() >= 0 and (b.x > 0).sum() > 2 for b in bands.values())
    x_label = "Value (log scale)" if logarithmic else "Value"
    ax = canvas.axes(ax, literal(title, 32), x_label, "Share at or below (logit)", 3.4)
    ax.set_yscale("logit")
    names = literals(bands, 16)
    for i, (label, band) in enumerate(bands.items()):
        inside = (band.mean > 0) & (band.mean < 1) & ((band.x > 0) | (not logarithmic))
        # A step runs on to the next value, which after the last is the maximum.
        x = np.append(band.x[inside], band.x[-1])
        mean, lower, upper = (
            np.clip(np.append(y[inside], y[inside][-1:]), 1e-9, 1 - 1e-9)
            for y in (band.mean, band.lower, band.upper)
        )
        look, x = canvas.style(i), x[: len(mean)]
        ax.fill_between(x, lower, upper, step="post", color=look["color"], alpha=0.15, linewidth=0)
        ax.step(x, mean, where="post", **look, label=names[label])
    if logarithmic:
        canvas.log_axis(ax)
    else:
        canvas.ticks(ax.xaxis, canvas.amount)
    low, high = ax.get_ylim()
    chances = [p for p in (*_TAILS, 0.5, *(1 - p for p in _TAILS[::-1])) if low <= p <= high]
    ax.set_yticks(
        chances if len(chances) > 1 else np.unique(np.linspace(low, high, 6)[1:-1].round(2))
    )
    ax.minorticks_off()
    canvas.ticks(ax.yaxis, canvas.percent, most=None)
    canvas.legend(ax)
    return ax


def likelihood(
    samples: Mapping[str, Bernoulli], *, log: bool = False, title: str = "", ax: Axes | None = None
) -> Axes:
    """Each labelled sample's likelihood for a rate, or its logarithm, relative to its maximum."""
    y_label = "Relative log-likelihood" if log else "Relative likelihood"
    ax = canvas.axes(ax, literal(title, 32), "True rate", y_label)
    names = literals(samples, 16)
    ends = np.array([each.posterior().quantile([1e-5, 1 - 1e-5]) for each in samples.values()])
    for i, (label, sample) in enumerate(samples.items()):
        p = np.unique(
            [*np.linspace(ends.min(), ends.max(), 100), *np.linspace(ends[i, 0], ends[i, 1], 100)]
        )
        relative = sample.log_likelihood(p) - sample.log_likelihood(sample.mle)
        ax.plot(p, relative if log else np.exp(relative), **canvas.style(i), label=names[label])
    ax.set_ylim((_LOWEST_LOG_LIKELIHOOD, 0.4) if log else (0, 1.05))
    canvas.ticks(ax.xaxis, canvas.percent)
    canvas.legend(ax)
    return ax
