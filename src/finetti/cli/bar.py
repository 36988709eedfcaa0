"""A progress bar that appears only once a job has proved slow."""

from __future__ import annotations

import threading

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from finetti.report.document import printable

_PATIENCE_SECONDS = 0.7


class Bar:
    """A listener for ``finetti.progress`` that draws on standard error, and then clears it."""

    def __init__(self) -> None:
        self._display = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=30),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._display.add_task("Working", total=None)
        # A timer, because an engine's query reports nothing until it is done.
        self._timer = threading.Timer(_PATIENCE_SECONDS, self._display.start)

    def __call__(self, task: str, done: float, total: float | None) -> None:
        shown = self._display.tasks[0]
        shown.description, shown.completed, shown.total = printable(task), done, total

    def __enter__(self) -> Bar:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        if self._display.live.is_started:
            self._display.stop()
