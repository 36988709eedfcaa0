"""Whether covariates differ between the arms by more than randomization allows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from finetti.sketching.cells import Cells

# How often a balanced set of covariates loses one.
_FALSE_ALARM = 1e-3


def unbalanced(arms: Sequence[Cells], names: Sequence[str]) -> dict[str, float]:
    """Those of the cells' last columns, by name, that differ, and by how many standard errors.

    Each arm is set against the rest. A whale in a small arm would fool the pooled standard error,
    and the lack of one would fool Welch's, so the larger is used.
    """
    if len(arms) < 2 or not names:
        return {}
    last = slice(-len(names), None)
    n = np.array([[cells.n] for cells in arms])
    means = np.array([cells.moments()[0][last] for cells in arms])
    squares = np.array([cells.moments()[1].diagonal()[last] for cells in arms]).clip(0)
    pooled = (n * means).sum(axis=0) / n.sum()
    rest, gaps = n.sum() - n, means - pooled
    total = (squares + n * gaps**2).sum(axis=0)
    gaps *= n.sum() / rest
    of_rest = (total - squares - gaps**2 * n * rest / n.sum()).clip(0)
    variance = np.maximum(
        total / (n.sum() - 1) * (1 / n + 1 / rest), squares / n**2 + of_rest / rest**2
    )
    scores = (abs(gaps) / (np.sqrt(variance) + 1e-13 * abs(pooled) + 1e-300)).max(axis=0)
    tests = len(names) * (len(arms) if len(arms) > 2 else 1)
    found = sorted(zip(scores.tolist(), names, strict=True))
    return {name: z for z, name in found if math.erfc(z / math.sqrt(2)) * tests < _FALSE_ALARM}
