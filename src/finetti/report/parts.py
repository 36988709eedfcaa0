"""Blocks that several commands' readouts share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from finetti.commands.result import Result
from finetti.inference.effect import GuardrailStatus, SampleRatio, Verdict
from finetti.inference.health.allocation import ALARM
from finetti.notes import chance_beside, threshold_text, without
from finetti.report import numbers
from finetti.report.document import Block, Cell, Facts, Grid, Heading, Lead, Notes, Tone
from finetti.sketching.model import MetricSketch, RowCount, Sketch
from finetti.words import joined

_TONES: dict[str, Tone] = {"ship": "good", "do not ship": "bad", "withheld": "warning"}
_MARKS: dict[str, tuple[str, Tone]] = {
    "win": ("win", "good"),
    "loss": ("LOSS", "bad"),
    "kept": ("kept", "good"),
    "broken": ("BROKEN", "bad"),
    "open": ("open", "warning"),
}
_LOSSES_IN_A_HEADLINE = 2
_LIKELY = 0.9
_UNUSUAL = 0.05
_ONE_LINE = 72
MEASURED = Heading("What was measured")
_UNSEEN = "so units lost from one arm would go unseen."
_UNCHECKED = {
    "unknown": f"Not checked, since the plan is unknown, {_UNSEEN}",
    "ramp": "Not checked against a plan, since it changed. --split checks the last phase.",
    "strata": f"Not checked, since it differs between strata, {_UNSEEN}",
}


class Notation(NamedTuple):
    """How to spell a metric's values, and changes in them."""

    value: numbers.Format = numbers.number
    change: numbers.Format = numbers.signed
    per: str = ""


RATE = Notation(numbers.rate, numbers.points)


def notations_of(sketch: Sketch) -> dict[str, Notation]:
    """Each metric's notation: percentages for a share or a column of zeros and ones."""
    return {each.name: _notation(each) for each in sketch.metrics}


def _notation(metric: MetricSketch) -> Notation:
    if metric.is_rate:
        return RATE
    return Notation(per=" per unit" if metric.metric.kind == "mean" and not metric.is_ratio else "")


def verdict_lead(verdict: Verdict, *details: str) -> Lead:
    """The verdict and its reason, followed by ``details`` such as what it is worth."""
    headline = "No verdict" if verdict.decision == "withheld" else verdict.decision.capitalize()
    if verdict.decision == "ship" and verdict.arm is not None:
        headline += f" {verdict.arm}"
    tone = _TONES.get(verdict.decision, "neutral")
    if verdict.losses:
        headline, tone = headline + harms(verdict.losses), "warning"
    if verdict.futile:
        headline += ", and unlikely to change"
    return Lead(headline, (verdict.reason, *details), tone)


def harms(metrics: Sequence[str]) -> str:
    """What a headline adds about the metrics on which its arm loses."""
    return f", but it harms {joined(metrics, _LOSSES_IN_A_HEADLINE)}"


def marked(cell: Cell, finding: str | None) -> Cell:
    """The cell with the word and tone for an effect's discovery or a guardrail's status."""
    mark, tone = _MARKS[finding] if finding else ("", "neutral")
    return replace(cell, mark=mark, tone=tone)


def guardrail_blocks(verdict: Verdict) -> list[Block]:
    """Each guardrail's status in each arm."""
    rails: dict[str, dict[str, GuardrailStatus]] = {}
    for each in verdict.guardrails:
        rails.setdefault(each.guardrail, {})[each.arm] = each
    rows: list[list[str | Cell]] = [
        [rail, *(marked(_chance_kept(g), g.status) for g in arms.values())]
        for rail, arms in rails.items()
    ]
    columns = ["Guardrail", *dict.fromkeys(each.arm for each in verdict.guardrails)]
    heading = Heading("Guardrails, with the chance that each is kept")
    return [heading, Grid(columns, rows)] if rows else []


def _chance_kept(rail: GuardrailStatus) -> Cell:
    """An open guardrail may be all but certain, so it says what it still needs."""
    if rail.status != "open" or rail.chance is None or rail.chance < _LIKELY:
        return Cell(numbers.chance(rail.chance))
    if rail.needed is None:
        return Cell(numbers.chance(rail.chance), "not judged")
    return Cell(chance_beside(rail.chance, rail.needed), f"needs {threshold_text(rail.needed)}")


def shading(level: float) -> str:
    """The caption of a plotted posterior."""
    return f"The median, with the {numbers.level(level)} interval shaded."


def meanings(result: Result) -> list[Block]:
    """What each metric is, in words."""
    return [MEASURED, Facts(words)] if (words := result.meanings) else []


def ending(result: Result) -> list[Block]:
    """What most readouts end with."""
    return [*checks(result), *meanings(result)]


def checks(result: Result) -> list[Block]:
    """The health checks, in one line if they all pass, and the result's own notes."""
    rows: RowCount | None = getattr(result, "rows", None)
    ratio: SampleRatio | None = getattr(result, "sample_ratio", None)
    # The account of rows says all that their note does.
    notes = Notes(without(getattr(result, "notes", ()), "rows_left_out"))
    if rows is None:
        return [notes]
    account = row_account(rows, all_units(result))
    if ratio is None:
        return [Facts({"Rows": account}), notes]
    if ratio.p_value is None or ratio.p_value < _UNUSUAL or not ratio.passed or ratio.phases:
        facts = split_check(ratio), Facts({"Rows": account})
        return [Heading("Checks"), *facts, *_phases(ratio), notes]
    split = f"{'planned' if ratio.planned else 'even'} split (p = {ratio.p_value:.2f})"
    verdict: Verdict | None = getattr(result, "verdict", None)
    is_unsound = any(note.code == "split_differs_by_segment" for note in notes.notes)
    if is_unsound or (verdict and verdict.decision == "withheld"):
        return [Facts({"Split": f"As a whole, it fits the {split}.", "Rows": account}), notes]
    line = f"Passed: {split}; {account.replace(' read', ' rows read', 1)}"
    if any(rows.left_out.values()) or len(line) > _ONE_LINE:
        return [Facts({"Checks": f"Passed: {split}.", "Rows": account}), notes]
    return [Facts({"Checks": line}), notes]


def split_check(check: SampleRatio) -> Facts:
    """The arms' shares of the units, and whether chance explains them."""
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


def _phases(check: SampleRatio) -> list[Grid]:
    if not check.phases:
        return []
    rows = []
    for phase in check.phases:
        total = sum(phase.units.values())
        shares = (numbers.rate(n / total) for n in phase.units.values())
        rows.append([phase.start, numbers.count(total), *shares])
    return [Grid(["Phase from", "Units", *check.phases[0].units], rows)]


def all_units(result: Result) -> tuple[int, str] | None:
    """How many things were randomized, and what they are. Borrowing sketches only two arms."""
    if (sketch := result.sketched) is None or "pool" in getattr(result, "settings", ()):
        return None
    return sum(sketch.units.values()), "cluster" if sketch.settings.get("cluster") else "unit"


def row_account(rows: RowCount, units: tuple[int, str] | None = None) -> str:
    """The rows that were read, used and left out, and `all_units` if they are not as many.

    >>> row_account(RowCount(1200, 1190, {"no arm": 10}))
    '1,200 read, 1,190 used. Left out: 10 (no arm).'
    """
    left_out = ", ".join(f"{numbers.count(n)} ({why})" for why, n in rows.left_out.items() if n)
    used = "all" if rows.used == rows.read else numbers.count(rows.used)
    account = f"{numbers.count(rows.read)} read, {used} used"
    if units and units[0] != rows.used:
        account += f", for {numbers.many(*units)}"
    return f"{account}. Left out: {left_out}." if left_out else f"{account}."
