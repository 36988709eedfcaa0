"""What both scanners are asked for, how they bin a row, and what they add up in each bin.

A row's bin is the sign of its lead ``d`` and the binary exponent of ``d**4 * EDGE``, which makes
four bins per doubling. The kernel reads that exponent from the float's bits and the query
computes it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from finetti.sketching.groups import Dimension
from finetti.stats.arrays import Ints

# Keeps round numbers off the bins' edges, where engines could disagree.
EDGE = 1.1
EXPONENT_BIAS = 1023
BINS_PER_DOUBLING = 4
# A second column's size is binned more coarsely: this many neighbouring bins count as one.
BINS_PER_SIZE = 2

# Bins for rows that add nothing to the cells. A lead's bin is smaller than these.
LEFT_OUT, NO_UNITS, BAD_COUNT = 2048, 2049, 2050
LARGEST_COUNT = 2.0**53

# A cell's key packs its group, its lead's bin and its second column's size, in that order.
SIZES = 2048
BINS = 8192
GROUP = BINS * SIZES

# The sums of a cell. Those after FIXED depend on the number of columns: see Block.
LOW, HIGH, S1, S2, S3, S4, COUNT, ZEROS, ROWS, FIXED = range(10)

# A group's arm, then its label in each dimension, as the table holds them. Null and NaN are None.
Labels = tuple[Any, ...]


@dataclass(frozen=True)
class Block:
    """Columns whose moments are kept together.

    Attributes
    ----------
    columns
        The numerator, then the denominator if ``is_ratio``, then any covariates.
    is_joint
        Only the cross-products are wanted, so the lead is the first column and not a residual.
    bounds
        The kernel keeps a single column's values below the first, and above the second, apart.
    uncapped
        A block with such bounds, whose column held within them is this one's.
    """

    columns: tuple[str, ...]
    is_ratio: bool = False
    is_joint: bool = False
    bounds: tuple[float, float] = (-math.inf, math.inf)
    uncapped: Block | None = None

    @property
    def width(self) -> int:
        """The number of columns, k."""
        return len(self.columns)

    @property
    def has_sizes(self) -> bool:
        """Whether rows are also binned on the size of the second column, less its centre.

        Units that share a bin then stay close together when the slopes are later changed.
        """
        return self.width > 1 and not self.is_joint

    @property
    def missing(self) -> slice:
        """Where a cell's sums count the rows in which each column is null or NaN."""
        return slice(FIXED, FIXED + self.width)

    @property
    def infinite(self) -> slice:
        """Where they count the rows in which each column is too large."""
        return slice(self.missing.stop, self.missing.stop + self.width)

    @property
    def others(self) -> slice:
        """Where they total the columns after the first, each less its centre."""
        return slice(self.infinite.stop, self.infinite.stop + self.width - 1)

    @property
    def products(self) -> slice:
        """Where they total the products of ``pairs``."""
        return slice(self.others.stop, self.others.stop + len(self.pairs[0]))

    @cached_property
    def pairs(self) -> tuple[Ints, Ints]:
        """The first and the second columns of `pairs_of`."""
        first, second = np.array(pairs_of(self.width), dtype=np.int64).reshape(-1, 2).T
        return first, second


@dataclass(frozen=True)
class Roles:
    """The columns that group and weigh the rows, and whether an empty cell counts as zero."""

    arm: str | None = None
    dimensions: Mapping[Dimension, str] = field(default_factory=dict)
    count: str | None = None
    missing_is_zero: bool = False

    @property
    def naming(self) -> list[str | None]:
        """The column behind each of a group's ``Labels``."""
        return [self.arm, *self.dimensions.values()]

    @property
    def labels(self) -> list[str]:
        """The columns that name a row's group, each once."""
        return list(dict.fromkeys(name for name in self.naming if name is not None))


def pairs_of(width: int) -> list[tuple[int, int]]:
    """The columns (i, j), with j <= i, of each product but the lead's square."""
    return [(i, j) for i in range(1, width) for j in range(i + 1)]


def cell_key(group: Any, lead_bin: Any, size: Any) -> Any:
    """One integer that sorts cells by group, then lead, then size."""
    return (group * BINS + lead_bin + BINS // 2) * SIZES + size + SIZES // 2


def split_key(key: Ints) -> tuple[Ints, Ints]:
    """The group and the lead's bin of each key."""
    group = key // GROUP
    return group, key // SIZES - group * BINS - BINS // 2
