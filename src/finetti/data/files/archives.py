"""The files inside a compressed file or a zip."""

import zipfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO

from finetti.data.files.lakes import refuse_archived_lake
from finetti.data.paths import is_hidden
from finetti.errors import DataError

_MODULES = {"gzip": "gzip", "bzip2": "bz2", "xz": "lzma"}


def unpacked(path: Path, form: str, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    """The name and the contents of each file in ``path``, which has one of the packed formats."""
    if form == "zip":
        yield from _members(path, name)
    elif form == "zstd":
        import pyarrow as pa

        with pa.input_stream(str(path), compression="zstd") as stream:
            yield name, stream
    else:
        with import_module(_MODULES[form]).open(path) as stream:
            yield name, stream


def _members(path: Path, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    with zipfile.ZipFile(path) as archive:
        files = sorted((each for each in archive.infolist() if not each.is_dir()), key=str)
        refuse_archived_lake([each.filename for each in files], name)
        for each in files:
            if is_hidden(PurePosixPath(each.filename).parts):
                continue
            try:
                stream = archive.open(each)
            except RuntimeError as error:
                raise DataError(
                    f"{name} has a password or an unusual compression. Unpack it first."
                ) from error
            with stream:
                yield f"{name}/{each.filename}", stream
