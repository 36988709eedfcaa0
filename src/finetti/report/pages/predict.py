"""The readout of a prediction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from finetti.commands.predict import Prediction
from finetti.inference.forecast.prediction import Total
from finetti.report import numbers, plots
from finetti.report.document import Block, Document, Facts, Figure, Fold, Grid, Heading, Lead
from finetti.report.effects import attributed, grouped
from finetti.report.parts import MEASURED, checks, guardrail_blocks, verdict_lead
from finetti.words import counting_order

_PLOTS = 4
# With more metrics than this, all but the first are folded.
_OPEN_METRICS = 3
_METHOD = (
    "Each total is the posterior predictive of that many future units, which holds both the doubt "
    "about the arm's distribution and the units' own variation. Totals and changes are expected "
    "values, with equal-tailed intervals. Under the default prior the expected change is the "
    "observed one."
)


def page(result: Prediction) -> Document:
    """The first metric's expected change, then every total."""
    level = numbers.level(result.settings["level"])
    metrics = grouped(result.predictions, lambda total: total.metric)
    known = [total for total in result.predictions if total.total_difference]
    primary = (known or result.predictions)[0].metric
    featured = [total for total in metrics[primary] if total.total_difference]
    featured = [total for total in featured if total.arm == result.verdict.leader] or featured
    changes = [_change(total, level) for total in featured]
    headline = f"Total {primary} over {numbers.count(result.units)} future units"
    evidence = verdict_lead(result.verdict)
    verdict = f"Verdict: {evidence.headline}. {result.verdict.reason}"
    blocks: list[Block] = [Lead(headline, [*changes, verdict])]
    if result.verdict.decision == "withheld":
        blocks = [evidence, Lead(f"{headline}, at face value", changes)]
    blocks += guardrail_blocks(result.verdict)
    shown = list(metrics) if len(metrics) <= _OPEN_METRICS else [primary]
    for metric in shown:
        blocks += [Heading(metric), *_metric(result, metrics[metric], level)]
    words, blocks = result.meanings, [*blocks, *checks(result)]
    if own := {metric: words[metric] for metric in shown if metric in words}:
        blocks += [MEASURED, Facts(own)]
    blocks += [
        Fold(metric, words.get(metric, ""), list(_metric(result, totals, level)))
        for metric, totals in metrics.items()
        if metric not in shown
    ]
    return Document("Prediction", blocks, _METHOD)


def _change(total: Total, level: str) -> str:
    return (
        f"With {total.arm} in place of {total.control}, expect a change of "
        f"{numbers.signed(total.expected_difference)} ({level} interval "
        f"{numbers.interval(total.total_difference, numbers.signed)})."
    )


def _metric(result: Prediction, totals: Sequence[Total], level: str) -> Iterator[Block]:
    if known := [total for total in totals if total.total_difference]:
        yield from _tables(known, level)
    yield attributed([(t.arm, note) for t in totals for note in t.notes], len(totals))
    caption = f"The expected change, with the {level} interval shaded."
    yield from (Figure(caption, partial(plots.predictive, total)) for total in known[:_PLOTS])
    own = (total for total in result.segments if total.metric == totals[0].metric)
    for by, within in grouped(own, lambda total: total.by).items():
        yield from [Heading(f"{totals[0].metric} by {by}"), *_segments(within, level)]


def _tables(totals: Sequence[Total], level: str) -> Iterator[Grid]:
    """Each arm's total is the control's plus its change, so that the figures add up."""
    first = totals[0]
    arms = {first.control: (0.0, first.total_control)}
    arms |= {total.arm: (total.expected_difference or 0.0, total.total) for total in totals}
    finest = min(abs(total.expected_difference or 0.0) for total in totals)
    base = first.expected_control or 0.0
    rows = [
        [arm, numbers.number(base + change, finest), numbers.interval(total)]
        for arm, (change, total) in arms.items()
    ]
    bars = [total for _, total in arms.values()]
    yield Grid(["Arm", "Expected total", f"{level} interval"], rows, bars=bars)
    rows = [
        [
            total.arm,
            numbers.signed(total.expected_difference),
            numbers.interval(total.total_difference, numbers.signed),
            numbers.chance(total.p_better),
        ]
        for total in totals
    ]
    yield Grid(["Arm", "Expected change", f"{level} interval", "Chance better"], rows)


def _segments(totals: Sequence[Total], level: str) -> Iterator[Block]:
    totals = sorted(totals, key=lambda total: counting_order(str(total.segment)))
    rows = [
        [
            str(total.segment),
            total.arm,
            numbers.count(total.units),
            numbers.signed(total.expected_difference),
            numbers.interval(total.total_difference, numbers.signed),
        ]
        for total in totals
    ]
    if any(total.total_difference for total in totals):
        columns = ["Segment", "Arm", "Future units", "Expected change", f"{level} interval"]
        yield Grid(columns, rows, labels=2)
    remarks = dict.fromkeys((str(total.segment), note) for total in totals for note in total.notes)
    yield attributed(list(remarks), len({total.segment for total in totals}))
