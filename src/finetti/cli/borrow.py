"""The ``borrow`` command."""

from typing import Unpack

from finetti.cli.frame import Data, command
from finetti.commands import borrow as analysis
from finetti.inference.borrowing.options import BorrowOptions


@command
def borrow(data: Data, **options: Unpack[BorrowOptions]) -> analysis.Borrowing:
    """Sharpen the control with other experiments' control groups.

    The data are rows, sketches, or a table with the columns group, n, mean and sd.

    For example:
      finetti borrow groups.csv --treatment T --control C1
      finetti borrow groups.csv --treatment T --control C1 \\
          --against reservoir --sigma-prior uniform:0.1 --calibrate
      finetti borrow users.csv --arm group --metric revenue --treatment new \\
          --control old --pool march --pool april --model hdp
    """
    return analysis.borrow(data, **options)
