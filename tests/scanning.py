"""Running one scanner or the other on a few columns."""

from typing import get_args

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl

from finetti.data.table import Table
from finetti.sketching.groups import ONLY_ARM, Dimension, Group
from finetti.sketching.scan import query
from finetti.sketching.scan.bins import Block
from finetti.sketching.scan.kernel import runner, threads
from finetti.sketching.scan.scanner import scan
from finetti.spec.measuring import Role

X, RATIO, ADJUSTED = Block(("x",)), Block(("x", "y"), is_ratio=True), Block(("x", "z"))
ALL = Group(ONLY_ARM)
SCANNERS = ["query", "numpy", "compiled"]
_KERNEL = threads.tally


def use(scanner, patch, batch_rows=200):
    """Send local tables to the query, or to one form of the kernel in many small batches."""
    patch.setattr(threads, "tally", _by_query if scanner == "query" else _KERNEL)
    patch.setattr(runner, "COMPILE_AFTER", 0 if scanner == "compiled" else np.inf)
    patch.setattr(threads, "BATCH_ROWS", batch_rows)


def _by_query(frame, plans, *, roles, size):
    return query.tally(nw.from_native(frame), plans, roles)


def scanned(columns, blocks=(X,), arm=None, **options):
    """A keyword that is a role, as in ``segment="by"``, names a column of labels."""
    columns_of = {role: options.pop(role) for role in get_args(Role) if role in options}
    dimensions = {Dimension(role, name): name for role, name in columns_of.items()}
    frame = pl.DataFrame(columns)
    table = Table(frame=nw.from_native(frame.lazy()), name="the table", size=frame.height)
    return scan(table, blocks, arm=arm, dimensions=dimensions, **options)
