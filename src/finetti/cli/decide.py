"""The ``decide`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import decide as analysis


@command
def decide(data: Data, **options: Unpack[analysis.DecideOptions]) -> analysis.Decision:
    """What should we do? The arm with the greatest expected worth, after costs.

    The first metric is the one that has a value.

    For example:
      finetti decide users.csv --arm variant --control old --metric revenue \\
          --population 2000000 --value 0.3 --cost new=0.05 --fixed-cost 40000
    """
    return analysis.decide(data, **options)
