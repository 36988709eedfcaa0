"""Array types and arithmetic shared by the numerical code."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Seed = int | np.random.Generator | np.random.SeedSequence | None
T = TypeVar("T")
U = TypeVar("U")

# The nodes of the two-point Gauss rule on [0, 1].
TWO_POINT_GAUSS = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
_LONGEST_IN_ONE_THREAD = 10_000


def expit(log_odds: Floats) -> Floats:
    """Chances from log-odds above -709. SciPy's own would slow every start by its import."""
    chances: Floats = 1 / (1 + np.exp(-log_odds))
    return chances


def aligned(
    make: Callable[..., NDArray[Any]], shape: tuple[int, int], word: type[Any], first: int = 0
) -> NDArray[Any]:
    """8-byte words from ``np.zeros`` or the like, of which the ``first`` begins a cache line."""
    room = make(shape[0] * shape[1] + 7, word)
    start = -(room.ctypes.data // 8 + first) % 8
    return room[start : start + shape[0] * shape[1]].reshape(shape)


def run_starts(values: NDArray[Any]) -> Ints:
    """Where each run of equal values begins."""
    changed = np.ones(len(values), dtype=bool)
    changed[1:] = values[1:] != values[:-1]
    return changed.nonzero()[0]


def significant(value: float, digits: int) -> float:
    """``value`` rounded to so many significant digits.

    >>> significant(12_345, 2), significant(0.012345, 3)
    (12000.0, 0.0123)
    """
    return float(f"{value:.{digits}g}")


def bisected(is_short: Callable[[float], bool], most: float, steps: int = 50) -> float:
    """The least x from 0 to ``most`` that is no longer short, or else ``most``.

    >>> round(bisected(lambda x: x * x < 2, 10), 6)
    1.414214
    """
    low, high = 0.0, most
    for _ in range(steps):
        middle = (low + high) / 2
        low, high = (middle, high) if is_short(middle) else (low, middle)
    return high


def quotient(above: Floats, below: Floats) -> Floats:
    """The quotient, or 0 where there is nothing to divide by."""
    return above / np.where(below == 0, np.inf, below)


def dots(left: Floats, right: Floats) -> Floats:
    """`np.vecdot`, but never in BLAS's threads, which then spin for far longer than they saved."""
    if left.shape[-1] <= _LONGEST_IN_ONE_THREAD:
        return np.asarray(np.vecdot(left, right))
    return np.asarray(np.einsum("...i,...i->...", left, right))


def in_batches(
    function: Callable[[list[T]], Sequence[U]],
    items: Sequence[T],
    describe: Callable[[T], tuple[Hashable, int]],
    most: int,
) -> list[U]:
    """What ``function`` gives for each item, when it is handed those of one kind together.

    ``describe`` gives an item's kind and size. A batch has one item, or sizes that total ``most``
    at most. NumPy's cost for each call is then paid once a batch, and memory stays bounded.

    >>> in_batches(lambda batch: [len(batch)] * len(batch), "aabaa", lambda x: (x, 1), 3)
    [3, 3, 1, 3, 1]
    """
    if len(items) == 1:
        return list(function([items[0]]))
    batches: list[list[int]] = []
    filling: dict[Hashable, tuple[list[int], int]] = {}
    for index, (kind, size) in enumerate(map(describe, items)):
        batch, room = filling.get(kind, ([], -1))
        if size > room:
            batches.append(batch := [])
            room = most
        batch.append(index)
        filling[kind] = batch, room - size
    found: dict[int, U] = {}
    for batch in batches:
        found.update(zip(batch, function([items[index] for index in batch]), strict=True))
    return [found[index] for index in range(len(items))]
