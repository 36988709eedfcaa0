"""The readout of a decision."""

from __future__ import annotations

from collections.abc import Iterator

from finetti.commands.decide import Decision
from finetti.inference.experiment import counting_order
from finetti.report import numbers
from finetti.report.document import Block, Document, Grid, Heading, Lead
from finetti.report.effects import attributed, grouped
from finetti.report.parts import checks, verdict_lead

_METHOD = (
    "The best action has the greatest expected utility. Gains are against the first action, and "
    "under the default prior they centre on the observed difference. Expected loss is what an "
    "action is expected to give up against whichever is truly best. The break-even cost is the "
    "cost for each unit and period at which an arm ties with the control."
)


def page(result: Decision) -> Document:
    """The best action and what it is worth, then every action."""
    own = [(action.arm, note) for action in result.actions for note in action.notes]
    blocks: list[Block] = [_lead(result), _table(result), attributed(own, len(result.actions))]
    blocks += _segments(result)
    blocks += checks(result.rows, result.notes)
    return Document("Decision", blocks, _METHOD, result.settings)


def _lead(result: Decision) -> Lead:
    evidence = verdict_lead(result.verdict)
    if result.best is None:
        return evidence
    first = result.actions[0]
    best = next(action for action in result.actions if action.arm == result.best)
    gain = f"It is expected to gain {numbers.number(best.expected_gain)} over {first.arm}."
    details = [
        *([] if best is first else [gain]),
        *(
            f"{each.arm} would gain {numbers.number(each.expected_gain)} over {first.arm}, but is "
            "held back by a guardrail."
            for each in result.actions
            if each.expected_loss is None and (each.expected_gain or 0) > (best.expected_gain or 0)
        ),
        f"The chance that it is truly best is {numbers.chance(best.p_best)}. Perfect information "
        f"would be worth {_loss(result.value_of_information, result)}, and more data less.",
        f"Verdict, costs aside: {evidence.headline}. {result.verdict.reason}",
    ]
    return Lead(f"Best action: {result.best}", details, "neutral" if best is first else "good")


def _loss(loss: float | None, result: Decision) -> str:
    largest = max(action.expected_loss or 0.0 for action in result.actions)
    return numbers.loss(loss, largest / 1e5)


def _table(result: Decision) -> Grid:
    columns = ["Action", "Expected utility", "Expected gain", "Expected loss", "Chance best"]
    rows = [
        [
            action.arm,
            numbers.number(action.expected_utility, action.expected_gain or 0.0),
            numbers.signed(action.expected_gain),
            _loss(action.expected_loss, result),
            numbers.chance(action.p_best),
        ]
        for action in result.actions
    ]
    if any(action.break_even_cost is not None for action in result.actions):
        columns.append("Break-even cost")
        for row, action in zip(rows, result.actions, strict=True):
            row.append(numbers.number(action.break_even_cost))
    return Grid(columns, rows)


def _segments(result: Decision) -> Iterator[Block]:
    for by, choices in grouped(result.segments, lambda choice: choice.by).items():
        rows, remarks = [], []
        for choice in sorted(choices, key=lambda choice: counting_order(choice.segment)):
            remarks += [(choice.segment, note) for each in choice.actions for note in each.notes]
            rows += [
                [
                    choice.segment,
                    each.arm + " (best)" * (each.arm == choice.best),
                    numbers.count(choice.units),
                    numbers.signed(each.expected_gain),
                    numbers.chance(each.p_best),
                ]
                for each in choice.actions
            ]
        yield Heading(f"By {by}, before one-off costs")
        yield Grid(["Segment", "Action", "Future units", "Expected gain", "Chance best"], rows, 2)
        yield attributed(list(dict.fromkeys(remarks)), len(choices))
