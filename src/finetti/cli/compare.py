"""The ``compare`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import compare as analysis
from finetti.inference.options import CompareOptions


@command
def compare(data: Data, **options: Unpack[CompareOptions]) -> analysis.Comparison:
    """What did the treatment do? Each arm against the control, and a verdict.

    The first metric decides the verdict.

    For example:
      finetti compare users.csv --arm variant --control old --metric revenue
      finetti compare users.csv --arm variant --control old --metric revenue \\
          --metric latency --guardrail 'latency<+2%' --by country --html out.html
      finetti compare control.csv test.csv --metric 'revenue/orders' --json
      finetti compare users.csv --config experiment.toml
    """
    return analysis.compare(data, **options)
