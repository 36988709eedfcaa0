"""Running one scanner or the other on a few columns."""

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti.data.table import Table
from finetti.sketch import kernel
from finetti.sketch import scan as scan_module
from finetti.sketch.model import ONLY_ARM, Group
from finetti.sketch.scan import Block, scan

X, RATIO, ADJUSTED = Block(("x",)), Block(("x", "y"), is_ratio=True), Block(("x", "z"))
ALL = Group(ONLY_ARM)


def use(scanner, patch):
    """Send tables of any size to one scanner. The kernel gets many small batches."""
    patch.setattr(scan_module, "KERNEL_VALUES", 0 if scanner == "kernel" else np.inf)
    patch.setattr(kernel, "BATCH_ROWS", 200)


def scanned(columns, blocks=(X,), **options):
    frame = pl.DataFrame(columns)
    table = Table(frame=nw.from_native(frame.lazy()), name="the table", size=frame.height)
    return scan(table, blocks, **options)
