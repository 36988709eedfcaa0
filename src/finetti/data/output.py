"""Atomic writes that replace nothing but an earlier output of the same kind."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from finetti.data.formats import SKETCH_MAGIC, both_ends
from finetti.data.paths import STDIN, expand, is_path
from finetti.data.scratch import tidy_on_sigterm
from finetti.data.urls import is_url, public_url
from finetti.errors import OptionError

# A result's columns vary with its options and with the release. No table of data has this many.
_TELLING_COLUMNS = 10


class _Form(NamedTuple):
    """What messages call one kind of output, and how every release has begun and ended it."""

    name: str
    start: bytes = b""
    end: bytes = b""


_FORMS = {
    "sketch": _Form("a sketch", SKETCH_MAGIC),
    "html": _Form("a page from finetti", b"<!doctype html>", rb"<dt>finetti</dt>"),
    "markdown": _Form("a Markdown readout", b"# ", rb"\n- finetti: \S+\s*\Z"),
    "csv": _Form("a table of such results"),
}


def check_output(
    path: str | os.PathLike[str], form: str, inputs: Any = (), content: bytes = b""
) -> None:
    """Refuse a place that cannot or must not be written, so that a command can stop early.

    ``inputs`` holds whatever was given as data, nested in any way. All but paths is ignored.
    A CSV file bears no mark, so it is known by the columns that it shares with ``content``.
    """
    if is_url(path):
        raise OptionError(f"Cannot write to {public_url(str(path))}. Name a file on this machine.")
    target = Path(path)
    try:
        if target.is_dir():
            raise OptionError(f"Cannot write {target}: it is a folder. Name a file.")
        if not target.parent.is_dir():
            raise OptionError(f"Cannot write {target}: there is no folder {target.parent}.")
        if target.is_file() and any(os.path.samestat(target.stat(), s) for s in _stats(inputs)):
            raise OptionError(f"Will not write over {target}, an input. Name another file.")
        if target.is_file() and not _is_earlier(target, form, content):
            raise OptionError(
                f"Will not write over {target}, which is not {_FORMS[form].name}. "
                "Is the output's name missing? Name a new file, or delete this one first."
            )
    except OSError as error:
        raise _unwritable(target, error) from error


def write_whole(
    path: str | os.PathLike[str], content: str | bytes, form: str, inputs: Any = ()
) -> None:
    """Put ``content`` at ``path``. If anything goes wrong, an earlier file stays as it was."""
    data = content.encode() if isinstance(content, str) else content
    check_output(path, form, inputs, data)
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # A pipe or device must not be replaced by a file.
        else:
            _replace(target.resolve(), data)
    except OSError as error:
        raise _unwritable(target, error) from error


def _is_earlier(target: Path, form: str, content: bytes) -> bool:
    """Whether a file is an output of this form, or is empty, as a new temporary file is."""
    head, tail = both_ends(target)
    if not head:
        return True
    if form == "csv":
        old, new = (set(text.partition(b"\n")[0].strip().split(b",")) for text in (head, content))
        return len(old & new) >= min(_TELLING_COLUMNS, 0.75 * len(new))
    return head.startswith(_FORMS[form].start) and bool(re.search(_FORMS[form].end, tail))


@tidy_on_sigterm()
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
    elif is_path(inputs) and not is_url(inputs):
        yield from (file.stat() for file in expand(inputs))
    elif isinstance(inputs, Mapping):
        # Its other values are columns, whose cells are no paths.
        yield from _stats([v for v in inputs.values() if is_path(v) or isinstance(v, Mapping)])
    elif isinstance(inputs, list | tuple):
        for item in inputs:
            yield from _stats(item)


def _unwritable(target: Path, error: OSError) -> OptionError:
    return OptionError(f"Cannot write {target}: {error.strerror}. Nothing was changed.")
