"""Whether covariates differ between the arms by more than randomization allows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from finetti.inference.arms.stack import Stack

# How often a balanced set of covariates loses one.
_FALSE_ALARM = 1e-3


def unbalanced(stack: Stack, names: Sequence[str]) -> list[dict[str, float]]:
    """In each place, the named last columns that differ, and by how many standard errors.

    Each arm is set against the rest. A whale in a small arm would fool the pooled standard error,
    and the lack of one would fool Welch's, so the larger is used.
    """
    arms, places = stack.lengths.shape
    if arms < 2 or not names:
        return [{} for _ in range(places)]
    (means, comoments), last, n = stack.moments(), slice(-len(names), None), stack.n[..., None]
    means, squares = means[..., last], comoments.diagonal(0, 2, 3)[..., last].clip(0)
    units = n.sum(axis=0)
    pooled = (n * means).sum(axis=0) / units
    rest, gaps = units - n, means - pooled
    total = (squares + n * gaps**2).sum(axis=0)
    gaps *= units / rest
    of_rest = (total - squares - gaps**2 * n * rest / units).clip(0)
    variance = np.maximum(
        total / (units - 1) * (1 / n + 1 / rest), squares / n**2 + of_rest / rest**2
    )
    scores = (abs(gaps) / (np.sqrt(variance) + 1e-13 * abs(pooled) + 1e-300)).max(axis=0)
    allowed = _FALSE_ALARM / (len(names) * (arms if arms > 2 else 1))
    found = (sorted(zip(row, names, strict=True)) for row in scores.tolist())
    return [{name: z for z, name in row if math.erfc(z / math.sqrt(2)) < allowed} for row in found]
