"""The ``describe`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import describe as analysis
from finetti.commands.describe import DescribeOptions


@command
def describe(data: Data, **options: Unpack[DescribeOptions]) -> analysis.Description:
    """What happened? Each arm's mean, spread and tail.

    Without --arm, all rows are one group.

    For example:
      finetti describe users.csv --arm variant --metric revenue
      finetti describe users.csv --arm variant --metric revenue --by country
      finetti describe patients.csv --metric died --prior beta:1,1 --json
    """
    return analysis.describe(data, **options)
