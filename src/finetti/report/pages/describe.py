"""The readout of a description."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from finetti.commands.describe import Description
from finetti.inference.arms.summaries import ArmSummary
from finetti.report import numbers, plots
from finetti.report.document import Block, Document, Figure, Grid, Heading, Lead, Text
from finetti.report.effects import attributed, grouped
from finetti.report.parts import Notation, ending, notations_of
from finetti.teaching.central_limit import NEGLIGIBLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOTTED_METRICS = 8
_PLOTTED_ARMS = 12
_METHOD = (
    "Intervals are equal-tailed, from a Dirichlet-process posterior that assumes no shape for the "
    "data. Kurtosis is excess kurtosis. A mean of n values "
    "has their skewness divided by the root of n, and their kurtosis divided by n. It "
    f"counts as Gaussian once both are within {NEGLIGIBLE}, and n is at least 30."
)


def page(result: Description) -> Document:
    """Whether the means are Gaussian, then each metric's level, shape and tail."""
    level, notations = result.settings["level"], notations_of(result.sketch)
    blocks: list[Block] = [_lead([arm for arm in result.arms if arm.segment is None])]
    for metric, found in grouped(result.arms, lambda arm: arm.metric).items():
        capped = (
            "" if found[0].cap is None else f" ({numbers.capped(found[0].floor, found[0].cap)})"
        )
        overall = [arm for arm in found if arm.segment is None]
        blocks += [Heading(metric + capped), *_tables(overall, level, notations[metric])]
        blocks += _central_limit(overall)
        if metric in list(notations)[:_PLOTTED_METRICS]:
            blocks += _figures(metric, overall[:_PLOTTED_ARMS], level)
        segments = [arm for arm in found if arm.segment is not None]
        for by, within in grouped(segments, lambda arm: arm.by).items():
            blocks += [Heading(f"{metric} by {by}"), *_tables(within, level, notations[metric])]
    blocks += ending(result)
    return Document("Description", blocks, _METHOD)


def _lead(overall: Sequence[ArmSummary]) -> Lead:
    judged = [arm for arm in overall if arm.gaussian_n]
    worst = max(judged, key=lambda arm: (arm.gaussian_n or 0) / arm.n, default=None)
    metrics, arms = ({getattr(arm, name) for arm in overall} for name in ("metric", "arm"))
    headline = f"{numbers.many(len(metrics), 'metric')} in {numbers.many(len(arms), 'arm')}"
    if worst is None:
        return Lead(headline)
    if worst.n >= (worst.gaussian_n or 0):
        return Lead(headline, ["Where the tails are known, the means are close to Gaussian."])
    warning = (
        f"A Gaussian approximation, as in a t-test, is not safe for the mean of {worst.metric}: "
        f"{worst.arm} has {numbers.count(worst.n)} units and would need about "
        f"{numbers.count(worst.gaussian_n)}."
    )
    return Lead(headline, [warning])


def _figures(metric: str, arms: Sequence[ArmSummary], level: float) -> Iterator[Figure]:
    # Both plots need SciPy, which a readout in the terminal should not wait for.
    def likelihoods(*, log: bool, ax: Axes) -> Axes:
        from finetti.teaching.likelihood import Bernoulli

        rates = {a.arm: Bernoulli(a.successes, a.n) for a in arms if a.successes is not None}
        return plots.likelihood(rates, log=log, title=metric, ax=ax)

    def bands(*, ax: Axes) -> Axes:
        found = {a.arm: band for a in arms if a.sd and (band := a.cdf_band(level=level))}
        return plots.cdf_bands(found, title=metric, ax=ax)

    if any(arm.successes is not None for arm in arms):
        caption = "How well each true rate would explain the data."
        yield Figure(caption, partial(likelihoods, log=False))
        yield Figure("A parabola here means that a Gaussian fits.", partial(likelihoods, log=True))
    elif any(arm.sd and arm.cells for arm in arms):
        caption = f"The distribution of values, with pointwise {numbers.level(level)} bands."
        yield Figure(caption, bands, 3.4)


def _label(arm: ArmSummary) -> str:
    return arm.arm if arm.segment is None else f"{arm.segment}, {arm.arm}"


def _tables(arms: Sequence[ArmSummary], level: float, notation: Notation) -> Iterator[Block]:
    label = "Arm" if arms[0].segment is None else "Segment, arm"
    widths = [arm.posterior.width for arm in arms if arm.posterior]
    spread = min(filter(None, widths), default=0.0)
    for figures in (partial(_level, level=level, notation=notation, spread=spread), _shape, _tail):
        found = [figures(arm) for arm in arms]
        if any(cell != numbers.ABSENT for row in found for cell in row.values()):
            rows = [[_label(arm), *row.values()] for arm, row in zip(arms, found, strict=True)]
            yield Grid([label, *found[0]], rows)
    yield attributed([(_label(arm), note) for arm in arms for note in arm.notes], len(arms))


def _level(arm: ArmSummary, level: float, notation: Notation, spread: float) -> dict[str, str]:
    return {
        "Units": numbers.count(arm.n),
        "Observed": numbers.observed(arm.observed, spread, notation.value),
        f"{numbers.level(level)} interval": numbers.interval(arm.posterior, notation.value),
        "Gaussian from n": numbers.count(arm.gaussian_n),
    }


def _shape(arm: ArmSummary) -> dict[str, str]:
    return {
        "Zeros": numbers.rate(arm.share_zero),
        "SD": numbers.number(arm.sd),
        "SD/mean": numbers.number(arm.noise_to_signal),
        "Skewness": _moment(arm.skewness),
        "Kurtosis": _moment(arm.kurtosis),
    }


def _tail(arm: ArmSummary) -> dict[str, str]:
    if arm.successes is not None:
        return {}
    return {
        "Largest": numbers.trimmed(numbers.number(arm.maximum, (arm.sd or 0.0) / 10)),
        "Variance in largest": numbers.rate(arm.variance_in_largest),
        "Variance in top 1%": numbers.rate(arm.variance_in_top_percent),
    }


def _moment(value: float | None) -> str:
    return numbers.ABSENT if value is None else f"{value:z,.2f}"


def _central_limit(arms: Sequence[ArmSummary]) -> list[Block]:
    """Draper's table of a mean's skewness and kurtosis, for the arm slowest to be Gaussian."""
    slowest = max(arms, key=lambda arm: arm.gaussian_n or 0)
    rows = [
        [numbers.count(row.n), _moment(row.skewness), _moment(row.kurtosis)]
        for row in slowest.central_limit
    ]
    whose = "these" if len(arms) == 1 else f"those of {slowest.arm}"
    words = Text(f"How the mean of n values like {whose} nears a Gaussian:")
    return [words, Grid(["n", "Skewness", "Kurtosis"], rows, labels=0)] if rows else []
