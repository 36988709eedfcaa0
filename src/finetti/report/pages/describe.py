"""The readout of a description."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from finetti.analysis.describe import ArmSummary, Description
from finetti.report import numbers, plots
from finetti.report.document import Block, Document, Figure, Heading, Lead, Notes, Table
from finetti.report.effects import attributed, grouped
from finetti.report.parts import Units, row_account, units_of
from finetti.stats.central_limit import NEGLIGIBLE
from finetti.stats.likelihood import Bernoulli

_PLOTTED_METRICS = 8
_PLOTTED_ARMS = 12
_METHOD = (
    "Intervals are equal-tailed, from a Dirichlet-process posterior that assumes no shape for the "
    "data. Kurtosis is excess kurtosis, and noise is the SD as a multiple of the mean. A mean of n "
    "values has their skewness divided by the root of n, and their kurtosis divided by n. It "
    f"counts as Gaussian once both are within {NEGLIGIBLE}, and n is at least 30."
)


def page(result: Description) -> Document:
    """Whether the means are Gaussian, then each metric's level, shape and tail."""
    level, units = result.settings["level"], units_of(result.sketch)
    blocks: list[Block] = [_lead([arm for arm in result.arms if arm.segment is None])]
    for metric, found in grouped(result.arms, lambda arm: arm.metric).items():
        capped = "" if found[0].cap is None else f" (capped at {numbers.number(found[0].cap)})"
        overall = [arm for arm in found if arm.segment is None]
        blocks += [Heading(metric + capped), *_tables(overall, level, units[metric])]
        blocks += _central_limit(overall)
        if metric in list(units)[:_PLOTTED_METRICS]:
            blocks += _figures(metric, overall[:_PLOTTED_ARMS], level)
        if within := [arm for arm in found if arm.segment is not None]:
            blocks += [Heading(f"{metric} by segment"), *_tables(within, level, units[metric])]
    blocks += [Heading("Checks"), row_account(result.rows), Notes(result.notes)]
    return Document("Description", blocks, _METHOD, result.settings)


def _lead(overall: Sequence[ArmSummary]) -> Lead:
    judged = [arm for arm in overall if arm.gaussian_n]
    worst = max(judged, key=lambda arm: (arm.gaussian_n or 0) / arm.n, default=None)
    metrics, arms = ({getattr(arm, name) for arm in overall} for name in ("metric", "arm"))
    headline = f"{_some(len(metrics), 'metric')} in {_some(len(arms), 'arm')}"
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
    if rates := {a.arm: Bernoulli(a.successes, a.n) for a in arms if a.successes is not None}:
        draw = partial(plots.likelihood, rates, title=metric)
        yield Figure("How well each true rate would explain the data.", draw)
        yield Figure("A parabola here means that a Gaussian fits.", partial(draw, log=True))
    elif bands := {a.arm: band for a in arms if a.sd and (band := a.cdf_band(level=level))}:
        caption = f"The distribution of values, with pointwise {numbers.level(level)} bands."
        yield Figure(caption, partial(plots.cdf_bands, bands, title=metric), 3.4)


def _some(n: int, thing: str) -> str:
    return f"{n:,} {thing}{'' if n == 1 else 's'}"


def _label(arm: ArmSummary) -> str:
    return arm.arm if arm.segment is None else f"{arm.segment}, {arm.arm}"


def _tables(arms: Sequence[ArmSummary], level: float, units: Units) -> Iterator[Block]:
    label = "Arm" if arms[0].segment is None else "Segment, arm"
    tables = [
        (["Units", "Observed", f"{numbers.level(level)} interval"], lambda a: _level(a, units)),
        (["Zeros", "SD", "Noise", "Skewness", "Kurtosis"], _shape),
        (["Maximum", "Its variance", "Top 1%'s variance", "Gaussian from n"], _tail),
    ]
    for columns, cells in tables:
        rows = [[_label(arm), *cells(arm)] for arm in arms]
        if any(cell != numbers.ABSENT for row in rows for cell in row[1:]):
            yield Table([label, *columns], rows)
    yield attributed([(_label(arm), note) for arm in arms for note in arm.notes], len(arms))


def _level(arm: ArmSummary, units: Units) -> list[str]:
    spread = arm.posterior.upper - arm.posterior.lower if arm.posterior else 0.0
    interval = numbers.interval(arm.posterior, units.value)
    return [numbers.count(arm.n), units.value(arm.observed, spread), interval]


def _shape(arm: ArmSummary) -> list[str]:
    spread = map(numbers.number, (arm.sd, arm.noise_to_signal))
    return [numbers.rate(arm.share_zero), *spread, _moment(arm.skewness), _moment(arm.kurtosis)]


def _tail(arm: ArmSummary) -> list[str]:
    shares = map(numbers.rate, (arm.variance_in_largest, arm.variance_in_top_percent))
    return [numbers.number(arm.maximum, arm.sd or 0.0), *shares, numbers.count(arm.gaussian_n)]


def _moment(value: float | None) -> str:
    return numbers.ABSENT if value is None else f"{value:z,.2f}"


def _central_limit(arms: Sequence[ArmSummary]) -> list[Table]:
    """Equation 9 for the arm whose mean is the slowest to become Gaussian."""
    slowest = max(arms, key=lambda arm: arm.gaussian_n or 0)
    rows = [
        [numbers.count(row.n), _moment(row.skewness), _moment(row.kurtosis)]
        for row in slowest.central_limit
    ]
    columns = [f"Mean of n like {slowest.arm}", "Skewness", "Kurtosis"]
    return [Table(columns, rows, labels=0)] if rows else []
