"""Blocks that several commands' readouts share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from finetti.inference.allocation import ALARM
from finetti.inference.effect import SampleRatio, Verdict
from finetti.notes import Note
from finetti.report import numbers
from finetti.report.document import Block, Facts, Grid, Heading, Lead, Notes, Tone
from finetti.sketching.model import MetricSketch, RowCount, Sketch

_TONES: dict[str, Tone] = {"ship": "good", "do not ship": "bad", "withheld": "warning"}
_UNUSUAL = 0.05
_UNSEEN = "so units lost from one arm would go unseen."
_UNCHECKED = {
    "unknown": f"Not checked, since the plan is unknown, {_UNSEEN}",
    "ramp": "Not checked against a plan, since it changed. --split checks the last phase.",
    "strata": f"Not checked, since it differs between strata, {_UNSEEN}",
}


class Units(NamedTuple):
    """How to spell a metric's values, and changes in them."""

    value: numbers.Format = numbers.number
    change: numbers.Format = numbers.signed
    per: str = ""


RATE = Units(numbers.rate, numbers.points)


def units_of(sketch: Sketch) -> dict[str, Units]:
    """Each metric's units: percentages for a share or a column of zeros and ones."""
    return {each.metric.name: _units(each) for each in sketch.metrics}


def _units(metric: MetricSketch) -> Units:
    if metric.is_rate:
        return RATE
    return Units(per=" per unit" if metric.metric.kind == "mean" and not metric.is_ratio else "")


def verdict_lead(verdict: Verdict, *details: str) -> Lead:
    """The verdict and its reason, followed by ``details`` such as what it is worth."""
    headline = "No verdict" if verdict.decision == "withheld" else verdict.decision.capitalize()
    if verdict.decision == "ship" and verdict.arm is not None:
        headline += f" {verdict.arm}"
    return Lead(headline, (verdict.reason, *details), _TONES.get(verdict.decision, "neutral"))


def shading(level: float) -> str:
    """The caption of a plotted posterior."""
    return f"The median, with the {numbers.level(level)} interval shaded."


def checks(
    rows: RowCount | None, notes: Sequence[Note], sample_ratio: SampleRatio | None = None
) -> list[Block]:
    """The health checks and general notes with which a readout ends."""
    if rows is None:
        return [Notes(notes)]
    facts = split_check(sample_ratio), row_account(rows)
    return [Heading("Checks"), *facts, *_phases(sample_ratio), Notes(notes)]


def split_check(check: SampleRatio | None) -> Facts:
    """The arms' shares of the units, and whether chance explains them."""
    if check is None:
        return Facts({})
    total = sum(check.observed.values())
    shares = ", ".join(f"{numbers.rate(n / total)} in {arm}" for arm, n in check.observed.items())
    if check.p_value is None:
        return Facts({"Split": f"{shares}. {_UNCHECKED[str(check.unchecked)]}"})
    plan = "the planned split" if check.planned else "an even split"
    plan += f" from {check.since} on" if check.since else ""
    finding = f"Fits {plan}" if check.passed else f"Does NOT fit {plan}"
    p_value = "p < 0.001" if check.p_value < 0.001 else f"p = {check.p_value:.3f}"
    if check.passed and check.p_value < _UNUSUAL:
        finding, p_value = f"Unusual for {plan}", f"{p_value}; a verdict is withheld below {ALARM}"
    return Facts({"Split": f"{finding} ({p_value}): {shares}."})


def _phases(check: SampleRatio | None) -> list[Grid]:
    if check is None or not check.phases:
        return []
    rows = []
    for phase in check.phases:
        total = sum(phase.units.values())
        shares = (numbers.rate(n / total) for n in phase.units.values())
        rows.append([phase.start, numbers.count(total), *shares])
    return [Grid(["Phase from", "Units", *check.phases[0].units], rows)]


def row_account(rows: RowCount) -> Facts:
    """The rows that were read, used and left out.

    >>> row_account(RowCount(1200, 1190, {"no arm": 10})).items["Rows"]
    '1,200 read, 1,190 used. Left out: 10 (no arm).'
    """
    left_out = ", ".join(f"{numbers.count(n)} ({why})" for why, n in rows.left_out.items() if n)
    used = "all" if rows.used == rows.read else numbers.count(rows.used)
    account = f"{numbers.count(rows.read)} read, {used} used."
    return Facts({"Rows": f"{account} Left out: {left_out}." if left_out else account})
