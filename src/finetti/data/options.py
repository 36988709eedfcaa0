"""Refusing a reading option that none of a call's inputs could use."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from zipfile import BadZipFile

from finetti.data.formats import PACKED, format_of
from finetti.data.frames import is_remote
from finetti.data.paths import STDIN, expand, is_path
from finetti.data.urls import is_database, is_url
from finetti.errors import OptionError
from finetti.spec.values import as_list

# For each option, the formats that it may affect, and words for them. A frame can hold text.
_TYPED = ("parquet", "arrow", "arrow stream", "frame", "stored")
_AFFECTS = {
    "sheet": (("workbook", "unopened"), "a workbook"),
    "encoding": (("text", "unopened"), "a text file on this machine"),
    "table": (("database",), "a database URL"),
    "decimal": (("text", "workbook", "unopened", *_TYPED), "a file of rows, or a table in memory"),
}


def check_reading_options(typed: Mapping[str, Any], data: Any, files: Sequence[Any]) -> None:
    """``files`` are the paths and URLs of all the inputs, those in ``data`` among them."""
    given = [option for option in _AFFECTS if typed.get(option) is not None]
    if not given:
        return
    found = [_formats(source) for source in files]
    if found and not found[0]:
        return  # The reader has the words for a path that names no file.
    formats = {name for each in found for name in each}
    if any(map(_is_rows, as_list(data))):
        formats.add("frame")
    for option in given:
        affected, words = _AFFECTS[option]
        if formats.isdisjoint(affected):
            raise OptionError(
                f"--{option} has no effect here, since no input is {words}. Leave it out."
            )


def _formats(source: Any) -> set[str]:
    if is_url(source):
        return {"database" if is_database(source) else "stored"}
    if str(source) == STDIN:
        return {"unopened"}
    with suppress(OSError, ValueError, BadZipFile):
        # A pipe must not lose its first bytes.
        names = {format_of(file) if file.is_file() else "unopened" for file in expand(source)}
        return {"unopened" if name in PACKED else name for name in names}
    return set()


def _is_rows(item: Any) -> bool:
    """Whether ``item`` holds rows in this process. A sketch, like any result, has a command."""
    return not (is_path(item) or hasattr(type(item), "command") or is_remote(item))
