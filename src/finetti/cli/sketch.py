"""The ``sketch`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import sketch as analysis
from finetti.commands.sketch import SaveOptions


@command
def sketch(data: Data, **options: Unpack[SaveOptions]) -> analysis.SketchResult:
    """Save a summary that stands in for rows, or merge saved ones.

    Shards of one experiment must hold different units. Without --output, it
    only shows what the sketch holds.

    For example:
      finetti sketch monday.csv --arm variant --metric revenue -o monday.sketch
      finetti sketch monday.sketch tuesday.sketch -o week.sketch
      finetti compare week.sketch --control old
    """
    return analysis.sketch(data, **options)
