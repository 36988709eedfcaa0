"""The ``check`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import check as analysis


@command
def check(data: Data, **options: Unpack[analysis.CheckOptions]) -> analysis.Check:
    """Can the answer be trusted? A/A tests and planted lifts on your own data.

    For example:
      finetti check users.csv --arm variant --control old --metric revenue
      finetti check pilot.csv --metric revenue --split control=90,new=10
    """
    return analysis.check(data, **options)
