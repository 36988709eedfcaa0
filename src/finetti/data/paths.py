"""From what the user typed to the files that it names."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from finetti.errors import DataError

STDIN = "-"
_END_BYTES = 1 << 14
# Smaller files, such as empty parts, are often alike by right.
_TELLING_BYTES = 1 << 11


def is_path(source: Any) -> bool:
    """Whether ``source`` names files, and does not hold rows itself."""
    return isinstance(source, str | os.PathLike)


def expand(source: str | os.PathLike[str]) -> list[Path]:
    """The files that a path, folder or glob names, in order. A file of that very name wins."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's version raises on "~typo"
    if path.is_dir():
        return sorted(file for file in path.rglob("*") if _is_data(file, path))
    if path.exists():
        return [path]
    matches = sorted(glob.glob(str(path), recursive=True))  # noqa: PTH207 - it may be absolute
    files = (file for match in matches if Path(match).exists() for file in expand(match))
    return list(dict.fromkeys(files))


def find_files(source: str | os.PathLike[str]) -> list[Path]:
    """As `expand`, but a source that names no file is an error."""
    files = expand(source) if os.fspath(source) else []
    if not files:
        problem = "holds no files" if Path(source).is_dir() else "matches no file"
        raise DataError(f"{os.fspath(source)!r} {problem}. Check the path.")
    return files


def look_alike(files: Sequence[Path]) -> list[Path]:
    """The first set of files that share their size and the bytes at both ends, if any do."""
    by_size: dict[int, list[Path]] = {}
    for file in files:
        by_size.setdefault(file.stat().st_size, []).append(file)
    for size, rivals in by_size.items():
        by_ends: dict[int, list[Path]] = {}
        for file in rivals if len(rivals) > 1 and size >= _TELLING_BYTES else ():
            with file.open("rb") as stream:
                head = stream.read(_END_BYTES)
                stream.seek(max(size - _END_BYTES, 0))
                by_ends.setdefault(hash((head, stream.read())), []).append(file)
        if alike := next((same for same in by_ends.values() if len(same) > 1), None):
            return alike
    return []


def _is_data(file: Path, folder: Path) -> bool:
    # Spark and Excel leave markers, checksums and locks beside the data.
    names = file.relative_to(folder).parts
    hidden = any(name.startswith((".", "_", "~$")) and "=" not in name for name in names)
    return not hidden and not file.is_dir()
