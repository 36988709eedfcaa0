"""What happened? Each arm's mean, spread and tail."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from finetti import limits
from finetti.commands.decorator import command
from finetti.commands.result import Result
from finetti.inference.arms.summaries import ArmSummary
from finetti.inference.experiment import find_arm
from finetti.inference.kinds import kind_of
from finetti.notes import Note
from finetti.sketching.build import build_sketch
from finetti.sketching.groups import Group
from finetti.sketching.model import RowCount, Sketch
from finetti.spec.commands import DescribeSpec
from finetti.spec.inference import IntervalSpec, VerdictSpec


@dataclass(frozen=True)
class Description(Result):
    """A summary of each metric in each arm, and then in each of the arm's segments."""

    command = "describe"
    records = "arms"

    arms: tuple[ArmSummary, ...]
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    sketch: Sketch = field(repr=False, compare=False)

    def to_rows(self) -> list[dict[str, Any]]:
        """One flat dictionary for each arm, without its central-limit table."""
        return [
            {name: value for name, value in row.items() if name != "central_limit"}
            for row in super().to_rows()
        ]


@command(DescribeSpec)
def describe(data: Any, spec: DescribeSpec) -> Description:
    """Summarise each arm, or all rows as one group if there is no ``arm``.

    Examples
    --------
    >>> (deaths,) = describe({"patients": [1] * 72 + [0] * 328}).arms
    >>> deaths.mean, round(deaths.posterior.lower, 3), round(deaths.posterior.upper, 3)
    (0.18, 0.145, 0.22)
    """
    sketch, inference = build_sketch(data, spec), VerdictSpec.of(spec)
    control = None if spec.control is None else find_arm(spec.control, sketch.arms, "--control")
    labels = sorted(sketch.arms, key=lambda arm: arm != control)
    groups = [Group(arm, place) for place in ((), *sketch.segments) for arm in labels]
    limits.RESULT_CELLS.check(len(sketch.metrics) * len(groups), "The description")
    arms = [
        found for metric in sketch.metrics for found in kind_of(metric).summaries(groups, inference)
    ]
    settings = {**sketch.settings, **IntervalSpec.of(spec).replace(control=control).recorded()}
    return Description(tuple(arms), sketch.rows, sketch.notes, settings, sketch)
