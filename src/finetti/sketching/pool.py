"""Work shared among as many threads as Polars has, with its results kept in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import polars as pl

T = TypeVar("T")
R = TypeVar("R")

# More threads than this would only wait for memory, and each holds a batch.
_MOST_THREADS = 8


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """What threads make of each item, in order, with few items in memory at once."""
    threads = min(pl.thread_pool_size(), _MOST_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
