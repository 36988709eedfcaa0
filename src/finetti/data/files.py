"""Opening a file by what its first bytes say it is."""

import bz2
import codecs
import gzip
import lzma
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import polars as pl
from narwhals.exceptions import NarwhalsError

from finetti.data.delimited import delimited_part
from finetti.data.formats import SKETCH_MAGIC as SKETCH_MAGIC
from finetti.data.header import match_header
from finetti.data.json_lines import json_lines_part
from finetti.data.part import Part, pick
from finetti.data.table import Ask
from finetti.errors import DataError, OptionError
from finetti.spec.reading import ReadSpec

_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Opener:
    """Opens files for one reading. ``scratch`` names a new file that lasts as long as that does."""

    ask: Ask
    spec: ReadSpec
    scratch: Callable[[], Path]

    def parts(self, path: Path) -> list[Part]:
        """The tables in a file: one, unless it is a workbook with a sheet for each arm."""
        with explained(str(path)):
            if not path.is_file():  # A pipe can be read only once.
                with path.open("rb") as pipe:
                    return self._parts(self._copy(pipe), str(path))
            return self._parts(path, str(path))

    def stdin_parts(self) -> list[Part]:
        """The tables on standard input."""
        if sys.stdin is None or sys.stdin.isatty():
            raise DataError("Nothing is piped to standard input. Pipe a table in, or name a file.")
        with explained("standard input"):
            return self._parts(self._copy(sys.stdin.buffer), "standard input")

    def _parts(self, path: Path, name: str) -> list[Part]:
        start = _first_bytes(path)
        for magic, unpack in _UNPACKERS.items():
            if start.startswith(magic):
                with unpack(path) as packed:
                    path = self._copy(packed)
        start = _first_bytes(path)
        if start.startswith(_WORKBOOKS):
            from finetti.data.workbook import workbook_parts

            return workbook_parts(path, name, self.ask, self.spec.sheet)
        if start.startswith(SKETCH_MAGIC):
            raise DataError(f"{name} holds a sketch. Save it as a plain file, and name that file.")
        if start.startswith(b"PAR1"):
            return [self._typed(pl.scan_parquet(path, glob=False, hive_partitioning=False), name)]
        if start.startswith(b"ARROW1"):
            return [self._typed(pl.scan_ipc(path, glob=False, hive_partitioning=False), name)]
        if start.startswith(b"\xff\xff\xff\xff"):
            return [self._typed(_arrow_stream(path), name)]
        path = self._as_utf8(path, name)
        start = b"".join(_first_bytes(path).removeprefix(codecs.BOM_UTF8).split())
        if start.startswith(b"[{"):
            raise DataError(f"{name} is one JSON array. Save it as JSON Lines, an object per line.")
        if start.startswith(b'{"'):
            return [json_lines_part(path, name, self.ask, self.scratch)]
        return [delimited_part(path, name, self.ask, self.scratch)]

    def _copy(self, stream: IO[bytes]) -> Path:
        path = self.scratch()
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def _as_utf8(self, path: Path, name: str) -> Path:
        encoding = self.spec.encoding
        if encoding is None:
            if b"\0" in _first_bytes(path):
                raise not_utf8(name)
            return path
        target = self.scratch()
        try:
            with (
                path.open(encoding=encoding, newline="") as text,
                target.open("w", encoding="utf-8", newline="") as copy,
            ):
                shutil.copyfileobj(text, copy)
        except LookupError as error:
            raise OptionError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from error
        except UnicodeError as error:
            raise DataError(f"{name} is not {encoding} text. Try another --encoding.") from error
        return target

    def _typed(self, rows: pl.LazyFrame, name: str) -> Part:
        """A file that knows its types, with any columns that folders such as arm=new/ stand for."""
        size = rows.select(pl.len()).collect().item()
        schema = rows.collect_schema()
        for key, _, value in (folder.partition("=") for folder in Path(name).parent.parts):
            if value and key not in schema:
                cell = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
                rows = rows.with_columns(pl.lit(cell, pl.String).alias(key))
        header = match_header(rows.collect_schema().names(), self.ask, name)
        return Part(name, header, pick(rows, header), size)


def _arrow_stream(path: Path) -> pl.LazyFrame:
    content = path.read_bytes()
    if not content.endswith(_STREAM_END):  # Polars would give the batches that did arrive.
        raise EOFError("the Arrow stream has no end marker")
    return pl.read_ipc_stream(content).lazy()


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(64)


def not_utf8(name: str) -> DataError:
    """The error for a file whose text is in some other encoding."""
    return DataError(
        f"{name} is not UTF-8 text. Name its encoding, as in --encoding cp1252 (Excel's CSV) "
        "or --encoding utf-16 (Excel's Unicode text)."
    )


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn the ways in which reading ``name`` can fail into errors that say what to do."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise not_utf8(name) from error
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
        raise DataError(f"{name} is damaged or cut off ({error}). Fetch it again.") from error
    except OSError as error:
        raise DataError(f"Cannot read {name}: {error.strerror or error}.") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, NarwhalsError) as error:
        if "invalid utf-8" in str(error).lower():
            raise not_utf8(name) from error
        raise DataError(f"Cannot read {name}: {str(error).partition(chr(10))[0]}") from error
