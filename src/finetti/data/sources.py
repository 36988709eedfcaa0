"""Taking whatever was given as data apart into files, sheets and frames."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import polars as pl

from finetti.data.files.lakes import DELTA, lake_at
from finetti.data.files.opener import Opener
from finetti.data.frames import array_part, frame_part, is_frame
from finetti.data.header import fitting, missing_column
from finetti.data.labels import label_text
from finetti.data.part import Part
from finetti.data.paths import STDIN, find_files, from_home, is_path, look_alike
from finetti.data.table import ARM, VALUE, Ask, Wanted
from finetti.data.urls import is_database, is_stored, public_url
from finetti.errors import DataError, FinettiError
from finetti.notes import Note
from finetti.spec.values import as_list


def open_parts(source: Any, opener: Opener) -> list[Part]:
    """The parts of ``source``, all with the same columns, the arm among them."""
    by_arm = isinstance(source, Mapping) and not _is_columns(source, opener.ask)

    def lenient(names: Sequence[str]) -> Wanted:
        """What is wanted, with the arm optional wherever a key or a name may stand in."""
        wanted = opener.ask(names)
        if wanted.labels and (by_arm or wanted.labels[0] == ARM):
            return replace(wanted, optional=wanted.optional | {wanted.labels[0]})
        return wanted

    if _is_array(source):
        parts = [array_part(source, lenient, "the array")]
    else:
        parts = (_mapped if by_arm else _listed)(source, replace(opener, ask=lenient))
    if not parts:
        raise DataError("No data was given, or only empty files. Name a file, or pass a table.")
    wanted = opener.ask(parts[0].header.names)
    parts = _with_same_columns(parts)
    if not wanted.labels or wanted.labels[0] in parts[0].header.positions:
        return parts
    return _with_arms(parts, wanted, by_arm)


def _is_array(source: Any) -> bool:
    if isinstance(source, list | tuple):
        return bool(source) and isinstance(source[0], Real)
    return len(getattr(source, "shape", ())) == 1 if hasattr(type(source), "dtype") else False


def _is_table(value: Any) -> bool:
    return is_path(value) or isinstance(value, Mapping) or is_frame(value)


def _is_columns(source: Mapping[Any, Any], ask: Ask) -> bool:
    """Whether a mapping's keys name columns, and not arms."""
    if any(map(_is_table, source.values())):
        return False
    try:
        names = ask([VALUE]).names
    except FinettiError:
        return True
    return any(fitting(name, [str(key) for key in source]) for name in names)


def _mapped(source: Mapping[Any, Any], opener: Opener) -> list[Part]:
    parts = []
    for key, values in source.items():
        label, name = label_text(key) or "", f"the data for {key!r}"
        if _is_table(values):
            found = _listed(values, opener, name)
        else:
            found = [array_part(values, opener.ask, name)]
        parts += [replace(part, label=label) for part in found]
    return parts


def _listed(source: Any, opener: Opener, name: str = "the table") -> list[Part]:
    items = as_list(source)
    parts: list[Part] = []
    seen: dict[Path, Path] = {}
    for number, item in enumerate(items, 1):
        if is_database(item):
            raise DataError(f"{public_url(str(item))} is a database, so it must be the only input.")
        if not is_path(item):
            parts.append(
                _in_memory(item, opener.ask, name if len(items) == 1 else f"table {number}")
            )
        elif os.fspath(item) == STDIN:
            parts += opener.stdin_parts()
        elif is_stored(item):
            if sum(isinstance(other, str) and other == item for other in items) > 1:
                raise _given_twice(public_url(item))
            parts += opener.stored_parts(item.strip())
        else:
            found = _on_disk(item, opener, seen)
            is_arm = len(items) > 1 and Path(item).is_dir()
            parts += [replace(part, label=Path(item).stem) for part in found] if is_arm else found
    if parts and (alike := look_alike([file for file in seen.values() if not file.is_dir()])):
        parts[0] = replace(parts[0], notes=(*parts[0].notes, _copies_note(alike[:2])))
    return parts


def _on_disk(item: Any, opener: Opener, seen: dict[Path, Path]) -> list[Part]:
    """The parts that a path, folder or glob names. ``seen`` gains its files."""
    folder = from_home(item)
    is_delta = lake_at(folder) == DELTA
    parts = []
    for file in [folder] if is_delta else find_files(item):
        if file.resolve() in seen:
            raise _given_twice(str(file))
        seen[file.resolve()] = file
        parts += [opener.delta_part(file)] if is_delta else opener.parts(file)
    return parts


def _given_twice(name: str) -> DataError:
    return DataError(f"{name} is given twice, which would count its rows twice.")


def _copies_note(files: list[Path]) -> Note:
    # A note goes into pages and sketches, so it names no more of the folders than it must.
    shared = os.path.commonpath([file.absolute() for file in files])
    one, other = (os.path.relpath(file, shared) for file in files)
    return Note(
        "copied_file",
        f"{one} and {other} seem to be copies, and the rows of both are counted. "
        "If one is a second download of the other, remove it: the intervals are too narrow.",
    )


def _in_memory(item: Any, ask: Ask, name: str) -> Part:
    if part := frame_part(item, ask, name):
        return part
    if is_frame(item):
        raise DataError(
            "Tables in another engine cannot be combined here. "
            "Make them one table there, with a column for the arm."
        )
    raise DataError(
        f"Cannot read data of type {type(item).__name__}. Give a path, several paths, "
        "a data frame, or a mapping from each arm's label to its values."
    )


def _with_same_columns(parts: list[Part]) -> list[Part]:
    clues = {name for part in parts for name in part.header.wanted.clues}
    names = dict.fromkeys(name for part in parts for name in part.header.positions)
    lacking = [(name, p) for p in parts for name in names if name not in p.header.positions]
    for name, part in lacking:
        if name not in clues:
            raise missing_column(name, part.header.names, part.name)

    def shared(rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.drop({name for name, _ in lacking}, strict=False)

    return [part.changed(shared) for part in parts] if lacking else parts


def _with_arms(parts: list[Part], wanted: Wanted, by_arm: bool) -> list[Part]:
    """The parts with their own names as the arm, which none of them has a column for."""
    arm = wanted.labels[0]
    labels = list(dict.fromkeys(part.label for part in parts))
    notes: tuple[Note, ...] = ()
    if not by_arm:
        if len(labels) < 2 or "" in labels:
            if arm in wanted.optional:
                return parts
            error = missing_column(arm, parts[0].header.names, parts[0].name)
            raise DataError(
                f"{error} Name the arm's column with --arm, or give a file for each arm."
            )
        message = "No column was named with --arm, so each file or sheet is taken as an arm."
        notes = (Note("arms_from_names", message),)

    def labelled(part: Part) -> Part:
        label = pl.lit(part.label, pl.Enum(labels)).alias(arm)
        return replace(
            part.changed(lambda rows: rows.with_columns(label)), notes=part.notes + notes
        )

    return list(map(labelled, parts))
