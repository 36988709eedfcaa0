"""The readout of a check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from finetti.commands.check import Check
from finetti.inference.simulation.checking import MethodCheck, Rate
from finetti.report import numbers, parts, plots
from finetti.report.document import Block, Document, Figure, Grid, Heading, Lead, Notes, Text
from finetti.report.effects import grouped

_METHOD = (
    "Each run draws both arms, with replacement, from the units of all arms together. A false "
    "alarm is an A/A run whose interval leaves out zero. Coverage and power come from runs with a "
    "planted lift. A permutation test, on the same runs, shows what power an honest test can have "
    "there. Each ± is one simulation error. Resampling cannot show a tail heavier than the "
    "one in the data."
)


def page(result: Check) -> Document:
    """Which methods keep their promise, then each metric's rates."""
    metrics = grouped(result.checks, lambda each: each.metric)
    blocks: list[Block] = [_lead(result)]
    for checks in metrics.values():
        blocks += _metric(checks, result.runs)
    blocks += parts.ending(result)
    return Document("Calibration on these data", blocks, _METHOD)


def _lead(result: Check) -> Lead:
    if all(each.calibrated is None for each in result.checks):
        return Lead("Nothing could be checked", tone="warning")
    failed = [each for each in result.checks if each.calibrated is False]
    promise = f"{numbers.level(result.settings['level'])} intervals promise"
    names = ", ".join(f"{each.method} on {each.metric}" for each in failed)
    details = [f"More errors than {promise}: {names}." if failed else f"All do as {promise}."]
    defaults = [(c, c.power.rate) for c in result.checks if c.method == "default" and c.power]
    details += [_power(each, power) for each, power in defaults]
    if any(each.method == "default" for each in failed):
        return Lead("The default errs too often on these data", details, "bad")
    if any(each.blind for each, _ in defaults):
        return Lead("The default is blind to lifts that these data can show", details, "bad")
    if any(power < 0.5 for _, power in defaults):
        return Lead(
            "The default keeps its error rate, but mostly misses this lift", details, "warning"
        )
    return Lead("The default can be trusted on these data", details, "good")


def _power(check: MethodCheck, power: float) -> str:
    rival = check.permutation_power
    return (
        f"The default finds a lift of {numbers.lift(check.lift)} in {check.metric} in {power:.1%} "
        f"of runs{f', and a permutation test in {rival.rate:.1%}' if rival else ''}."
    )


def _metric(checks: Sequence[MethodCheck], runs: int) -> Iterator[Block]:
    first = checks[0]
    yield Heading(first.metric)
    if first.lift is not None:
        yield Text(
            f"{numbers.count(runs)} runs of {numbers.count(first.n)} units against "
            f"{numbers.count(first.n_control)}, with no lift and with {numbers.lift(first.lift)}."
            + (f" Each is read {first.looks} times on the way." if first.looks != 1 else "")
        )
        rows = [
            [c.method, *map(_rate, (c.false_alarms, c.false_wins, c.coverage, c.power))]
            for c in checks
        ]
        if first.permutation_power:
            rows.append(["permutation test", "", "", "", _rate(first.permutation_power)])
        yield Grid(["Method", "False alarms", "False wins", "Coverage", "Power"], rows)
        caption = "A method in or below the grey band, of two simulation errors, is safe."
        yield Figure(caption, partial(plots.false_alarms, checks), 3.3)
    yield Notes(first.notes)


def _rate(rate: Rate | None) -> str:
    return numbers.ABSENT if rate is None else f"{rate.rate:.1%} ±{100 * rate.error:.1f}"
