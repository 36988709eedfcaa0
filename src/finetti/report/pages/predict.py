"""The readout of a prediction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from finetti.commands.predict import Prediction
from finetti.inference.experiment import counting_order
from finetti.inference.forecast.prediction import Total
from finetti.report import numbers, plots
from finetti.report.document import Block, Document, Figure, Grid, Heading, Lead
from finetti.report.effects import attributed, grouped
from finetti.report.parts import checks, shading, verdict_lead

_PLOTS = 4
_METHOD = (
    "Each total is the posterior predictive of that many future units, which holds both the doubt "
    "about the arm's distribution and the units' own variation. Totals are medians, with "
    "equal-tailed intervals. Under the default prior the expected difference is the observed one."
)


def page(result: Prediction) -> Document:
    """The first metric's expected change, then every total."""
    level = numbers.level(result.settings["level"])
    metrics = grouped(result.predictions, lambda total: total.metric)
    known = [total for total in result.predictions if total.total_difference]
    primary = (known or result.predictions)[0].metric
    changes = [_change(total, level) for total in metrics[primary] if total.total_difference]
    headline = f"Total {primary} over {numbers.count(result.units)} future units"
    evidence = verdict_lead(result.verdict)
    verdict = f"Verdict: {evidence.headline}. {result.verdict.reason}"
    blocks: list[Block] = [Lead(headline, [*changes, verdict])]
    if result.verdict.decision == "withheld":
        blocks = [evidence, Lead(f"{headline}, at face value", changes)]
    caption = shading(result.settings["level"])
    blocks += [Figure(caption, partial(plots.predictive, total)) for total in known[:_PLOTS]]
    for totals in metrics.values():
        blocks += _metric(totals, level)
    for (metric, by), totals in grouped(result.segments, lambda t: (t.metric, t.by)).items():
        blocks += [Heading(f"{metric} by {by}"), *_segments(totals, level)]
    blocks += checks(result.rows, result.notes)
    return Document("Prediction", blocks, _METHOD, result.settings)


def _change(total: Total, level: str) -> str:
    return (
        f"With {total.arm} in place of {total.control}, expect a change of "
        f"{numbers.signed(total.expected_difference)} ({level} interval "
        f"{numbers.interval(total.total_difference, numbers.signed)})."
    )


def _metric(totals: Sequence[Total], level: str) -> Iterator[Block]:
    yield Heading(totals[0].metric)
    if known := [total for total in totals if total.total_difference]:
        arms = {known[0].control: known[0].total_control} | {t.arm: t.total for t in known}
        rows = [
            [arm, numbers.median(total), numbers.interval(total)] for arm, total in arms.items()
        ]
        yield Grid(["Arm", "Total", f"{level} interval"], rows, bars=list(arms.values()))
        rows = [
            [
                total.arm,
                numbers.median(total.total_difference, numbers.signed),
                numbers.interval(total.total_difference, numbers.signed),
                numbers.chance(total.p_better),
            ]
            for total in known
        ]
        yield Grid(["Arm", "Difference", f"{level} interval", "Chance better"], rows)
    yield attributed([(t.arm, note) for t in totals for note in t.notes], len(totals))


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
