"""The readout of a decision."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from finetti.commands.decide import Decision
from finetti.inference.forecast.actions import Action
from finetti.report import numbers, plots
from finetti.report.document import Block, Cell, Document, Figure, Grid, Heading, Lead
from finetti.report.effects import attributed, grouped
from finetti.report.parts import ending, guardrail_blocks, harms, verdict_lead
from finetti.report.plots.forecasts import gains_height
from finetti.words import counting_order, joined

_METHOD = (
    "The best action has the greatest expected utility. Gains are against the first action, and "
    "under the default prior they centre on the observed difference. Expected loss is what an "
    "action is expected to give up against whichever is truly best. The break-even cost is the "
    "cost for each unit and period at which an arm ties with the control."
)


def page(result: Decision) -> Document:
    """The best action and what it is worth, then every action."""
    level = numbers.level(result.settings["level"])
    # The guardrails' own table says what holds an arm back.
    own = [(a.arm, note) for a in result.actions for note in a.notes if note.code != "guardrail"]
    blocks: list[Block] = [_lead(result, level), *_tables(result, level)]
    blocks.append(attributed(own, len(result.actions)))
    if any(action.gain for action in result.actions):
        caption = f"Each action's expected gain, with its {level} interval."
        blocks.append(Figure(caption, partial(plots.gains, result), gains_height(result)))
    blocks += [*guardrail_blocks(result.verdict), *_segments(result)]
    return Document("Decision", [*blocks, *ending(result)], _METHOD)


def _lead(result: Decision, level: str) -> Lead:
    if result.best is None:
        return verdict_lead(result.verdict, _stakes(result))
    first = result.actions[0]
    best = next(action for action in result.actions if action.arm == result.best)
    outcome = f"No action that can be chosen is expected to gain over {first.arm}."
    if best is not first:
        interval = numbers.interval(best.gain, numbers.signed)
        outcome = (
            f"It is expected to gain {numbers.number(best.expected_gain)} over {first.arm} "
            f"({level} interval {interval})."
        )
    held = [
        f"{each.arm} would gain {numbers.number(each.expected_gain)}"
        for each in result.actions
        if each.expected_loss is None and (each.expected_gain or 0) > (best.expected_gain or 0)
    ]
    barred = f"{joined(held)} over {first.arm}, but {'are' if held[1:] else 'is'} held back"
    doubt = (
        f"The chance that {best.arm} is truly best is {numbers.chance(best.p_best)}. Perfect "
        f"information would be worth {_loss(result.value_of_information, result)}, and more data "
        "less."
    )
    details = [
        f"{outcome} {_stakes(result)}",
        f"{barred} by a guardrail. {doubt}" if held else doubt,
        _evidence(result),
    ]
    headline = f"Best action: {result.best}"
    if not result.losses:
        return Lead(headline, details, "neutral" if best is first else "good")
    if result.verdict.arm != result.best:
        details.append(f"{result.best} loses on {joined([*result.losses.values()])}.")
    return Lead(headline + harms([*result.losses]), details, "warning")


def _stakes(result: Decision) -> str:
    settings, metric = result.settings, result.experiment.sketch.metrics[0].name
    if "population" not in settings:
        return "Gains are in the units of your own utility."
    value, periods = float(settings.get("value", 1)), float(settings.get("periods", 1))
    value = -abs(value) if metric in result.experiment.spec.lower_is_better else value
    each = "" if periods == 1 else "each of "
    costs = ", after costs" if settings.keys() & {"cost", "fixed_cost"} else ""
    return (
        f"Gains count {metric} at {value:,.10g} apiece{costs}, for "
        f"{numbers.many(float(settings['population']), 'unit')} in {each}{periods:,.10g} "
        f"period{'s' * (periods != 1)} as long as the one that the metric covers."
    )


def _evidence(result: Decision) -> str:
    """The verdict, in words that name no second winner."""
    verdict, control = result.verdict, result.experiment.control
    if verdict.arm is None:
        return f"Stakes aside, no arm is shown to be fit to ship. {verdict.reason}"
    if verdict.arm == result.best:
        return f"Stakes aside, the evidence agrees: {verdict.reason}"
    metric = result.experiment.sketch.metrics[0].name
    return f"{verdict.arm} does beat {control} on {metric}, but is worth less at these stakes."


def _loss(loss: float | None, result: Decision) -> str:
    largest = max(action.expected_loss or 0.0 for action in result.actions)
    return numbers.loss(loss, largest / 1e5)


def _tables(result: Decision, level: str) -> Iterator[Grid]:
    """What each action gains, and then what lies behind that. Each table fits a phone."""
    gains: list[list[str | Cell]] = [
        [
            _name(each, result.best),
            numbers.signed(each.expected_gain),
            numbers.interval(each.gain, numbers.signed) if at else "",
            numbers.chance(each.p_best),
        ]
        for at, each in enumerate(result.actions)
    ]
    yield Grid(["Action", "Expected gain", f"{level} interval", "Chance best"], gains)
    priced = any(action.break_even_cost is not None for action in result.actions)
    rows = [
        [
            each.arm,
            numbers.number(each.expected_utility, each.expected_gain or 0.0),
            _loss(each.expected_loss, result),
            *[numbers.number(each.break_even_cost)] * priced,
        ]
        for each in result.actions
    ]
    yield Grid(["Action", "Expected utility", "Expected loss", *["Break-even cost"] * priced], rows)


def _name(action: Action, best: str | None) -> str:
    is_held = any(note.code == "guardrail" for note in action.notes)
    return action.arm + (" (best)" if action.arm == best else " (held back)" * is_held)


def _segments(result: Decision) -> Iterator[Block]:
    overall = {note for action in result.actions for note in action.notes}
    for by, choices in grouped(result.segments, lambda choice: choice.by).items():
        rows, remarks = [], []
        for choice in sorted(choices, key=lambda choice: counting_order(choice.segment)):
            notes = (note for each in choice.actions for note in each.notes)
            remarks += [(choice.segment, note) for note in notes if note not in overall]
            rows += [
                [
                    choice.segment,
                    _name(each, choice.best),
                    numbers.count(choice.units),
                    numbers.signed(each.expected_gain),
                    numbers.chance(each.p_best),
                ]
                for each in choice.actions
            ]
        yield Heading(f"By {by}, before one-off costs")
        yield Grid(["Segment", "Action", "Future units", "Expected gain", "Chance best"], rows, 2)
        yield attributed(list(dict.fromkeys(remarks)), len(choices))
