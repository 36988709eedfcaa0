"""Effects over time, as tables, plots and sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from finetti.commands.compare import Comparison
from finetti.inference.comparing.novelty import Trend
from finetti.inference.effect import Effect
from finetti.inference.judging.stopping import StoppingRule
from finetti.report import numbers, plots
from finetti.report.document import Block, Figure, Grid, Heading, Text
from finetti.report.effects import bounds_on, grouped
from finetti.report.parts import Notation

# A longer timeline shows its last week day by day, and evenly spaced days before that.
_MOST_DAYS, _LAST_DAYS = 45, 7
_ONE_LOOK = (
    "Each interval holds for one look, so stopping on the first day that leaves out zero gives "
    "false wins. To act on any day, give --sequential or --planned-units."
)


def timeline_blocks(
    result: Comparison, metric: str, notation: Notation, *, plotted: bool
) -> Iterator[Block]:
    """One metric day by day, and then by the time since exposure."""
    if not (days := [effect for effect in result.timeline if effect.metric == metric]):
        return
    rule = StoppingRule.of(result.experiment.spec)
    shown = _shown(list(dict.fromkeys(effect.date for effect in result.timeline)))
    band = f"with its {numbers.level(rule.level)} interval shaded."
    yield Heading(f"{metric}, day by day")
    if metric == result.timeline[0].metric:
        yield Text(_reading(rule, is_thinned=any(e.date not in shown for e in days)))
    if plotted and any(effect.difference for effect in days):
        bounds = bounds_on(metric, result.experiment.spec.guardrails)
        draw = partial(plots.timeline, days, bounds=bounds)
        yield Figure(f"The effect up to each day, {band}", draw)
    yield _grid("Up to", [(e.date, e) for e in days if e.date in shown], rule, notation)
    if spans := [e for e in result.since_exposure if e.metric == metric and e.difference]:
        yield Heading(f"{metric}, by days since exposure")
        trends = (_trend(trend) for trend in result.trends if trend.metric == metric)
        yield from (Text(words) for words in trends if words not in trend_warnings(result))
        if plotted:
            caption = f"The effect in each span after exposure, {band}"
            yield Figure(caption, partial(plots.since_exposure, spans))
        yield _grid("Days", [(f"{e.from_day} to {e.to_day}", e) for e in spans], rule, notation)


def trend_warnings(result: Comparison) -> list[str]:
    """A sentence for each clear trend of the first metric, unless the verdict is withheld."""
    first = (t for t in result.trends if t.metric == result.effects[0].metric and t.change)
    return [] if result.verdict.decision == "withheld" else [_trend(trend) for trend in first]


def _reading(rule: StoppingRule, *, is_thinned: bool) -> str:
    words = ["Each row has all the data up to the end of its day."]
    words += ["Some days are not shown; --json has them all."] * is_thinned
    if rule.is_fixed:
        return " ".join([*words, _ONE_LOOK])
    looks = "on all days at once" if rule.looks is None else "on the days of the planned looks"
    return " ".join([*words, f"The intervals follow the stopping rule, and hold {looks}."])


def _shown(days: Sequence[str]) -> set[str]:
    step = -(-len(days) // _MOST_DAYS) or 1
    return {*days[::step], *days[-_LAST_DAYS:]}


def _grid(
    when: str, rows: Sequence[tuple[str, Effect]], rule: StoppingRule, notation: Notation
) -> Grid:
    arms = grouped(rows, lambda row: row[1].arm)
    is_lift = any(own[-1][1].lift for own in arms.values())
    scale, spell = ("lift", numbers.lift) if is_lift else ("difference", notation.change)
    cells = [
        [
            *[arm] * (len(arms) > 1),
            label,
            numbers.count(effect.n + effect.n_control),
            numbers.median(getattr(effect, scale), spell),
            numbers.interval(getattr(effect, scale), spell),
            numbers.chance(effect.p_better),
        ]
        for arm, own in arms.items()
        for label, effect in own
    ]
    labels = [*["Arm"] * (len(arms) > 1), when]
    figures = ["Units", scale.capitalize(), f"{numbers.level(rule.level)} interval"]
    return Grid([*labels, *figures, "Chance better"], cells, labels=len(labels))


def _trend(trend: Trend) -> str:
    span = "day" if trend.days == 1 else f"{trend.days} days"
    early, late = (numbers.median(each, numbers.lift) for each in (trend.early, trend.late))
    subject = f"the effect of {trend.arm} on {trend.metric}"
    finding = (
        f"{subject[0].upper()}{subject[1:]} is clearly {trend.change}"
        if trend.change
        else f"The data do not show that {subject} fades or grows"
    )
    return (
        f"{finding}: among {numbers.count(trend.units)} units followed for {2 * trend.days} days, "
        f"the lift is {early} in the first {span} after exposure and {late} in the next."
    )
