"""The ``predict`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import predict as analysis


@command
def predict(data: Data, **options: Unpack[analysis.PredictOptions]) -> analysis.Prediction:
    """What will happen? Each metric's total over future units, under each arm.

    For example:
      finetti predict users.csv --arm variant --control old --metric revenue \\
          --population 2000000 --periods 12
    """
    return analysis.predict(data, **options)
