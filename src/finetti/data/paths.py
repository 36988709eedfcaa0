"""From what the user typed to the files that it names."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import unquote

from finetti.data.files.lakes import refuse_lake_files
from finetti.data.formats import both_ends
from finetti.errors import DataError

STDIN = "-"
# Smaller files, such as empty parts, are often alike by right.
_TELLING_BYTES = 1 << 11
_MARKER = re.compile(
    r"_SUCCESS|_temporary|_(common_|spark_)?metadata|_(started|committed)_.*|__MACOSX|~\$.*"
)
# How Spark, Hive, DuckDB, Dask, BigQuery and Polars name the pieces of one table.
_PIECE = re.compile(r"(part[-._]\d|data_\d|\d{6}_\d|0{6}|[0-9a-f]{8}-?[0-9a-f]{4}-?[0-9a-f]{4})")
_PACKED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")


def is_path(source: Any) -> bool:
    """Whether ``source`` names files, and does not hold rows itself."""
    return isinstance(source, str | os.PathLike)


def from_home(source: str | os.PathLike[str]) -> Path:
    """The path, with any ~ spelt out."""
    return Path(os.path.expanduser(source))  # noqa: PTH111 - Path's version raises on "~typo"


def expand(source: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, folder or glob names, in order. A file of that very name wins."""
    path = from_home(source)
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if _is_data(file, path))
    if path.exists():
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 - it may be absolute
    kept = (each for each in map(Path, matches) if each.exists() and not is_marker(each.parts))
    files = (file for match in kept for file in expand(match))
    return list(dict.fromkeys(files))


def find_files(source: str | os.PathLike[str]) -> list[Path]:
    """As `expand`, but a source that names no file is an error."""
    files = expand(source) if os.fspath(source) else []
    if not files:
        problem = "holds no files" if Path(source).is_dir() else "matches no file"
        raise DataError(f"{os.fspath(source)!r} {problem}. Check the path.")
    if not os.path.isfile(from_home(source)):  # noqa: PTH113
        refuse_lake_files(files)
    return files


def is_marker(names: Sequence[str]) -> bool:
    """Whether a path's parts are those of something that Spark or Excel left beside the data."""
    return any(map(_MARKER.fullmatch, names))


def is_hidden(names: Sequence[str]) -> bool:
    """Whether a path within a folder is passed over when the whole folder is read."""
    return any(name.startswith((".", "_", "~$")) and "=" not in name for name in names)


def is_piece(name: str) -> bool:
    """Whether a program named this file, as one piece of a table."""
    return bool(_PIECE.match(PurePath(name).name))


def arm_label(name: str) -> str:
    """The arm that a file's name suggests. A piece has its folder's, and a partition none.

    >>> arm_label("in/old.csv.gz"), arm_label("new/part-0.csv"), arm_label("day=1/part-0.csv")
    ('old', 'new', '')
    """
    path = PurePath(name)
    if is_piece(name):
        return "" if "=" in path.parent.name else path.parent.stem
    return (path.with_suffix("") if path.suffix in _PACKED_SUFFIXES else path).stem


def folder_columns(name: str) -> dict[str, str | None]:
    """The columns that a file's folders stand for.

    >>> folder_columns("out/variant=new%20page/day=__HIVE_DEFAULT_PARTITION__/0.csv")
    {'variant': 'new page', 'day': None}
    """
    pairs = (folder.partition("=") for folder in PurePath(name).parent.parts)
    return {
        key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, _, value in pairs
        if key and value
    }


def look_alike(files: Sequence[Path]) -> list[Path]:
    """The first set of files that share their size and the bytes at both ends, if any do."""
    by_size: dict[int, list[Path]] = {}
    for file in files:
        by_size.setdefault(file.stat().st_size, []).append(file)
    for size, rivals in by_size.items():
        by_ends: dict[int, list[Path]] = {}
        for file in rivals if len(rivals) > 1 and size >= _TELLING_BYTES else ():
            by_ends.setdefault(hash(both_ends(file)), []).append(file)
        if alike := next((same for same in by_ends.values() if len(same) > 1), None):
            return alike
    return []


def _is_data(file: Path, folder: Path) -> bool:
    return not is_hidden(file.relative_to(folder).parts) and not file.is_dir()
