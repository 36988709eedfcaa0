"""Can the answer be trusted on data like these?"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from finetti.commands.decorator import command
from finetti.commands.earlier import open_pilot
from finetti.commands.result import Result
from finetti.inference.experiment import Experiment
from finetti.inference.simulation.checking import MethodCheck, method_checks
from finetti.notes import Note
from finetti.sketching.model import RowCount
from finetti.spec.commands import CheckSpec
from finetti.spec.simulation import TrialSpec


@dataclass(frozen=True)
class Check(Result):
    """Each method's record on experiments resampled from the data."""

    command = "check"
    records = "checks"

    checks: tuple[MethodCheck, ...]
    runs: int
    rows: RowCount
    notes: tuple[Note, ...]
    settings: dict[str, Any]
    experiment: Experiment = field(repr=False, compare=False)


@command(CheckSpec)
def check(data: Any, spec: CheckSpec) -> Check:
    """Run A/A tests and planted lifts on resamples of the data, at the data's own split.

    Every run draws both arms, with replacement, from the units of all arms together. The default
    prior, no prior and the Gaussian method each analyse the same runs, and a permutation test
    shows what power there is to be had.

    Parameters
    ----------
    data
        Rows, a sketch, or a result of `compare` or `borrow`. Without an arm column, the units
        are split evenly or by ``split``.

    Examples
    --------
    >>> from finetti.datasets import ihga
    >>> result = check(ihga(), arm="group", metrics=["hospitalizations"], count="people", seed=0)
    >>> [each.method for each in result.checks], result.checks[0].n
    (['default', 'prior none', 'gaussian'], 285)
    """
    pilot, spec = open_pilot(data, spec)
    checks = [
        each for metric in pilot.sketch.metrics for each in method_checks(pilot, metric, spec)
    ]
    settings = {name: value for name, value in pilot.settings.items() if name not in spec.refuses}
    settings |= TrialSpec.of(spec).recorded() | {"seed": spec.seed}
    return Check(tuple(checks), spec.runs, pilot.sketch.rows, pilot.sketch.notes, settings, pilot)
