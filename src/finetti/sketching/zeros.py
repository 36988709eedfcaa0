"""Parting the zeros from the events in bins that were made about a regression."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats, quotient


def zeros_apart(cells: Cells) -> Cells:
    """The same counts, means and co-moments, in bins that hold only zeros or none.

    A bin with zeros becomes up to three, each with one value in the first column. The other
    columns follow their regression on it.
    """
    if not (has_zeros := cells.zeros > 0).any():
        return cells
    mixed = cells.taken(has_zeros).combine(np.eye(cells.width))
    mean, products = mixed.mean[:, 0] + mixed.origin, mixed.comoment[:, 0]
    values, counts = _three_values(mixed.count, mixed.zeros, mean, products[:, 0])
    # What varies among zeros alone is rounding.
    slopes = quotient(products, products[:, :1] * (mixed.zeros < mixed.count)[:, None])
    means = mixed.mean + (values - mean)[..., None] * slopes
    means[..., 0] = values
    left = mixed.comoment - slopes[:, :, None] * products[:, None]
    left[:, 0] = left[:, :, 0] = 0
    kept = counts > 0
    comoment = ((counts / mixed.count)[..., None, None] * left)[kept]
    parts = replace(Cells.of_values(means[kept], counts[kept]), comoment=comoment)
    return Cells.merge([cells.taken(~has_zeros), parts])


def _three_values(n: Floats, zeros: Floats, mean: Floats, squares: Floats) -> tuple[Floats, Floats]:
    """The (3, B) values and counts of the zeros, and of two that stand for the events.

    They are exact for up to two events. More lie an SD to each side of their mean, unless that
    would take one over half way to zero.
    """
    events = n - zeros
    centre = quotient(n * mean, events)
    variance = quotient(squares - zeros * centre * mean, events) * (events > 1)
    sd = np.sqrt(variance * (variance > 1e-12 * centre**2))
    # With a whole unit at the far value, events of one sign keep it.
    near = np.minimum(sd, np.maximum(abs(centre) / 2, sd / np.sqrt(np.maximum(events - 1, 1))))
    far, sign = quotient(sd**2, near), np.copysign(1, centre)
    at_far = events * quotient(near, near + far)
    values = np.array([np.zeros(len(n)), centre - sign * near, centre + sign * far])
    return values, np.array([zeros, events - at_far, at_far])
