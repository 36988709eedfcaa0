"""What a file is, by its first bytes."""

import re
import zipfile
from pathlib import Path

SKETCH_MAGIC = b"finetti-sketch "
_END_BYTES = 1 << 14
# These hold other files, of any kind.
PACKED = ("gzip", "bzip2", "xz", "zstd", "zip")

_STARTS = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY|\x17rE)",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "sketch": SKETCH_MAGIC,
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1",
    "arrow stream": rb"\xff\xff\xff\xff",
}


def first_bytes(path: Path) -> bytes:
    """Enough of a file to tell its format."""
    with path.open("rb") as file:
        return file.read(64)


def both_ends(path: Path) -> tuple[bytes, bytes]:
    """Enough of a file's start and of its end to tell it from others."""
    with path.open("rb") as file:
        head = file.read(_END_BYTES)
        file.seek(max(path.stat().st_size - _END_BYTES, 0))
        return head, file.read()


def format_of(path: Path) -> str:
    """The name of a binary format, or "text"."""
    start = first_bytes(path)
    name = next((name for name, pattern in _STARTS.items() if re.match(pattern, start)), "text")
    return "workbook" if name == "zip" and _is_workbook(path) else name


def _is_workbook(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return bool({"[Content_Types].xml", "mimetype"} & set(archive.namelist()))
