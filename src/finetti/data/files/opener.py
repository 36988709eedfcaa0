"""Opening a file by what its first bytes say it is."""

import codecs
import gzip
import lzma
import re
import shutil
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import polars as pl
from narwhals.exceptions import NarwhalsError

from finetti.data.files.archives import unpacked
from finetti.data.files.delimited import delimited_part
from finetti.data.files.json_lines import json_lines_part
from finetti.data.files.lakes import delta_rows
from finetti.data.files.stores import may_be_folder, stored_rows, stored_texts
from finetti.data.formats import PACKED, first_bytes, format_of
from finetti.data.header import match_header
from finetti.data.part import Part, folder_names, pick, with_folders
from finetti.data.paths import arm_label, folder_columns, is_piece
from finetti.data.table import Ask
from finetti.data.urls import public_url, with_public_urls
from finetti.errors import DataError, OptionError
from finetti.spec.reading import ReadSpec

_STREAM_END = b"\xff\xff\xff\xff\0\0\0\0"
# A zip of gzip files is ordinary. A zip that holds itself would never end.
_MOST_LAYERS = 2


@dataclass(frozen=True)
class Opener:
    """Opens files for one reading. ``scratch`` names a new file that lasts as long as that does."""

    ask: Ask
    spec: ReadSpec
    scratch: Callable[[], Path]

    def parts(self, path: Path) -> list[Part]:
        """The tables in a file: one, unless it is a zip, or a workbook of several sheets."""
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

    def delta_part(self, folder: Path) -> Part:
        """The table in a Delta Lake folder."""
        with explained(str(folder)):
            return self._typed(delta_rows(str(folder), str(folder)), str(folder))

    def stored_parts(self, url: str) -> list[Part]:
        """The tables at the URL of a file, a folder or a pattern."""
        with explained(name := public_url(url)):
            try:
                rows = stored_rows(url)
            except FileNotFoundError:
                if not may_be_folder(url):
                    raise
                rows = stored_rows(url := f"{url}/")
            if rows is not None:
                return [replace(self._typed(rows, name), label=arm_label(name))]
            # Polars has decoded them already.
            local = replace(self, spec=ReadSpec(decimal=self.spec.decimal))
            copies = stored_texts(url, self.scratch)
            return [part for each, copy in copies.items() for part in local._parts(copy, each)]

    def _parts(self, path: Path, name: str, layers: int = 0) -> list[Part]:
        form = format_of(path)
        if form not in PACKED:
            parts = self._tables(path, form, name)
            return [replace(part, label=part.label or arm_label(name)) for part in parts]
        if layers == _MOST_LAYERS:
            raise DataError(f"{name} is packed several times over. Unpack it first.")
        parts = []
        for inner, stream in unpacked(path, form, name):
            parts += self._parts(self._copy(stream), inner, layers + 1)
        return parts

    def _tables(self, path: Path, form: str, name: str) -> list[Part]:
        if form == "workbook":
            from finetti.data.files.workbook import workbook_parts

            return workbook_parts(path, name, self.ask, self.spec)
        if form == "sketch":
            raise DataError(f"{name} holds a sketch. Save it as a plain file, and name that file.")
        if form == "arrow stream":
            return [self._typed(_arrow_stream(path), name)]
        if form in ("parquet", "arrow"):
            scan = pl.scan_parquet if form == "parquet" else pl.scan_ipc
            return [self._typed(scan(path, glob=False, hive_partitioning=False), name)]
        if is_piece(name) and not path.stat().st_size:
            return []  # Spark writes one for each task that had no rows.
        path = self._as_utf8(path, name)
        start = b"".join(first_bytes(path).removeprefix(codecs.BOM_UTF8).split())
        if start.startswith(b"[{"):
            raise DataError(f"{name} is one JSON array. Save it as JSON Lines, an object per line.")
        if start.startswith(b'{"'):
            return [json_lines_part(path, name, self.ask, self.scratch)]
        return [delimited_part(path, name, self.ask, self.spec.decimal, self.scratch)]

    def _copy(self, stream: IO[bytes]) -> Path:
        path = self.scratch()
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    def _as_utf8(self, path: Path, name: str) -> Path:
        encoding = self.spec.encoding
        if encoding is None:
            if b"\0" in first_bytes(path):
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
        names, folders = rows.collect_schema().names(), folder_columns(name)
        header = match_header(names + folder_names(folders, names), self.ask, name)
        return Part(name, header, pick(with_folders(rows, folders, names), header), size)


def _arrow_stream(path: Path) -> pl.LazyFrame:
    content = path.read_bytes()
    if not content.endswith(_STREAM_END):  # Polars would give the batches that did arrive.
        raise EOFError("the Arrow stream has no end marker")
    return pl.read_ipc_stream(content).lazy()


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
    except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise DataError(f"{name} is damaged or cut off ({error}). Fetch it again.") from error
    except (
        OSError,
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        NarwhalsError,
    ) as error:
        if "invalid utf-8" in str(error).lower():
            raise not_utf8(name) from error
        said = getattr(error, "strerror", None) or str(error)
        # A server's own reply, and the URL that Polars quotes, may hold a signature.
        reason = with_public_urls(re.split(r"\n|<", said)[0]).rstrip(" .:")
        raise DataError(f"Cannot read {name}: {reason}.") from error if reason == said else None
