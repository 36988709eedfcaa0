"""Atomic writes that refuse to replace an input."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from finetti.data.paths import STDIN, expand, is_path
from finetti.errors import OptionError


def check_output(path: str | os.PathLike[str], inputs: Any = ()) -> None:
    """Refuse a place that cannot or must not be written, so that a command can stop early.

    ``inputs`` holds whatever was given as data, nested in any way. All but paths is ignored.
    """
    target = Path(path)
    try:
        if target.is_dir():
            raise OptionError(f"Cannot write {target}: it is a folder. Name a file.")
        if not target.parent.is_dir():
            raise OptionError(f"Cannot write {target}: there is no folder {target.parent}.")
        if target.is_file() and any(os.path.samestat(target.stat(), s) for s in _stats(inputs)):
            raise OptionError(f"Will not write over {target}, an input. Name another file.")
    except OSError as error:
        raise _unwritable(target, error) from error


def write_whole(path: str | os.PathLike[str], content: str | bytes, inputs: Any = ()) -> None:
    """Put ``content`` at ``path``. If anything goes wrong, an earlier file stays as it was."""
    check_output(path, inputs)
    target = Path(path)
    data = content.encode() if isinstance(content, str) else content
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # A pipe or device must not be replaced by a file.
        else:
            _replace(target.resolve(), data)
    except OSError as error:
        raise _unwritable(target, error) from error


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".finetti-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _stats(inputs: Any) -> Iterator[os.stat_result]:
    if isinstance(inputs, str) and inputs == STDIN:
        yield os.fstat(0)
    elif is_path(inputs):
        yield from (file.stat() for file in expand(inputs))
    elif isinstance(inputs, Mapping):
        # Its other values are columns, whose cells are no paths.
        yield from _stats([value for value in inputs.values() if is_path(value)])
    elif isinstance(inputs, list | tuple):
        for item in inputs:
            yield from _stats(item)


def _unwritable(target: Path, error: OSError) -> OptionError:
    return OptionError(f"Cannot write {target}: {error.strerror}. Nothing was changed.")
