"""The command line."""

from __future__ import annotations

import atexit
import ctypes
import gc
import os
import sys
from collections.abc import Sequence

from finetti.errors import FinettiError

BAD_INPUT = 2
# What a shell reports for a process ended by SIGINT and by SIGPIPE.
INTERRUPTED = 130
PIPE_CLOSED = 141
_M_ARENA_MAX = -8


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if arguments is None:
        _spare_the_collector()
        _spare_address_space()
        arguments = sys.argv[1:]
    try:
        # Imported here so that Ctrl-C during start-up is as quiet as at any other time.
        from finetti.cli.app import run

        run(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return PIPE_CLOSED
    except FinettiError as error:
        return _refuse(_without_secrets(str(error), arguments))
    except OSError as error:
        subject = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        return _refuse(f"{subject}{error.strerror or error}.")
    except MemoryError:
        return _refuse("There is not enough memory. Ask for fewer metrics, segments or draws.")
    return 0


def _spare_the_collector() -> None:
    """Imports make many objects and no garbage. Sifting them took a fifth of a short run."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _spare_address_space() -> None:
    """glibc reserves 64 MiB for each thread, which under `ulimit -v` leaves none for the rows."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 2)


def _without_secrets(message: str, arguments: Sequence[str]) -> str:
    """A message may quote any argument, or its part after an "=", that is misplaced."""
    from finetti.data.urls import is_url, public_url

    words = [word for word in arguments if not word.startswith("-")]
    words += (word.partition("=")[2] for word in arguments)
    for url in sorted(filter(is_url, words), key=len, reverse=True):
        for spelling in (url, repr(url)[1:-1]):
            message = message.replace(spelling, public_url(url))
    return message


def _refuse(message: str) -> int:
    from finetti.report.document import printable

    print("finetti:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    return BAD_INPUT
