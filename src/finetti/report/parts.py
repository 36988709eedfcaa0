"""Blocks that several commands' readouts share."""

from __future__ import annotations

from finetti.analysis.effect import Verdict
from finetti.report import numbers
from finetti.report.document import Facts, Lead, Tone
from finetti.sketch.model import RowCount

_TONES: dict[str, Tone] = {"ship": "good", "do not ship": "bad", "withheld": "warning"}


def verdict_lead(verdict: Verdict, *details: str) -> Lead:
    """The verdict and its reason, followed by ``details`` such as what it is worth."""
    headline = "No verdict" if verdict.decision == "withheld" else verdict.decision.capitalize()
    if verdict.decision == "ship" and verdict.arm is not None:
        headline += f" {verdict.arm}"
    return Lead(headline, (verdict.reason, *details), _TONES.get(verdict.decision, "neutral"))


def row_account(rows: RowCount) -> Facts:
    """The rows that were read, used and left out.

    >>> row_account(RowCount(1200, 1190, {"no arm": 10})).items["Rows"]
    '1,200 read, 1,190 used. Left out: 10 (no arm).'
    """
    left_out = ", ".join(f"{numbers.count(n)} ({why})" for why, n in rows.left_out.items() if n)
    used = "all" if rows.used == rows.read else numbers.count(rows.used)
    account = f"{numbers.count(rows.read)} read, {used} used."
    return Facts({"Rows": f"{account} Left out: {left_out}." if left_out else account})
