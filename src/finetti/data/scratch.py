"""Temporary files, which do not outlast the command even if it is told to terminate."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def scratch_files() -> Iterator[Callable[[], Path]]:
    """A source of private temporary paths, which touches the disk only when it is used."""
    folders: list[Path] = []
    numbers = count()

    def new_path() -> Path:
        if not folders:
            stack.enter_context(tidy_on_sigterm())
            folders.append(Path(stack.enter_context(TemporaryDirectory(prefix="finetti-"))))
        return folders[0] / f"rows{next(numbers)}"

    with ExitStack() as stack:
        yield new_path


@contextmanager
def tidy_on_sigterm() -> Iterator[None]:
    """Have SIGTERM unwind the block before it ends the process, unless a program handles it."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    received = threading.Event()

    def unwind(number: int, _: object) -> None:
        if not received.is_set():  # A second signal must not cut the tidying short.
            received.set()
            raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if received.is_set():
            signal.raise_signal(signal.SIGTERM)
