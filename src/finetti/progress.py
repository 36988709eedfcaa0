"""How long jobs say how far they are, without knowing who is listening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("progress", default=None)


def report(task: str, done: float, total: float | None = None) -> None:
    """Say that ``done`` of ``total`` steps of ``task`` are finished. Call from the main thread."""
    if listener := _listener.get():
        listener(task, done, total)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send every report made inside the block to ``listener``."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
