"""The ``plan`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import plan as analysis


@command
def plan(data: Data | None = None, **options: Unpack[analysis.PlanOptions]) -> analysis.Plan:
    """How many units does the experiment need?

    With no --lift, --precision or --units, the data are a running test, and
    the answer is what more units would do for it.

    For example:
      finetti plan --baseline 5% --lift 10% --units-per-day 8000
      finetti plan pilot.csv --metric revenue --units 200000
      finetti plan users.csv --arm variant --control old --metric revenue
    """
    return analysis.plan(data or None, **options)
