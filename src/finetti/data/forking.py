"""Polars' threads do not survive a fork, so a forked process would wait for them for ever."""

import os

from finetti.errors import FinettiError

_first_reader: int | None = None


def refuse_if_forked() -> None:
    """Stop at once in a process that was forked from one that had already read a table."""
    global _first_reader
    _first_reader = _first_reader or os.getpid()
    if _first_reader != os.getpid():
        raise FinettiError(
            "This process was forked from one that had already read a table, and Polars cannot "
            'run here. Start workers with multiprocessing.get_context("spawn"), or use threads.'
        )
