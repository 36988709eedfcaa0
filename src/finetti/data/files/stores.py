"""Files in cloud storage and on the web. Polars fetches them, with its own credentials."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

import polars as pl

from finetti.data.files.lakes import DELTA, LOGS, delta_rows, lake_refusal
from finetti.data.paths import is_marker
from finetti.data.urls import public_url
from finetti.errors import DataError

_ARROW_SUFFIXES = (".arrow", ".feather", ".ipc")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".gz", ".zst")
_LOCAL_SUFFIXES = (".xlsx", ".xls", ".xlsm", ".ods", ".zip", ".bz2", ".xz", ".sketch")
# What lies between a table's own folder and its files.
_INSIDE = re.compile(r"(/data)?(/[^/]*=[^/]*)*(/[^/]*[*\[].*)?/?$")
_FILE = "\0file"


def stored_rows(url: str) -> pl.LazyFrame | None:
    """The rows at ``url``, left where they are, or None if it names text."""
    name = public_url(url)
    suffix = PurePosixPath(name).suffix.lower()
    if suffix in _LOCAL_SUFFIXES:
        raise DataError(f"A {suffix} file cannot be read from a URL. Download {name} first.")
    if not _is_web(url) and (not suffix or "*" in url) and _is_delta(url):
        return delta_rows(url, name)
    if suffix in _ARROW_SUFFIXES:
        return pl.scan_ipc(url, glob=not _is_web(url))
    if suffix in _TEXT_SUFFIXES:
        return None
    hive = {} if _is_web(url) else {"hive_partitioning": True, "hidden_file_prefix": ("_", ".")}
    rows = pl.scan_parquet(url, glob=not _is_web(url), **hive)  # type: ignore[arg-type]
    try:
        rows.collect_schema()
    except pl.exceptions.PolarsError as error:
        if suffix in (".parquet", ".pq") or "out of specification" not in str(error):
            raise
        return None
    return rows


def stored_texts(url: str, scratch: Callable[[], Path]) -> dict[str, Path]:
    """A local copy of each text file at ``url``, by name, so that it is checked like any other."""
    copies: dict[str, Path] = {}
    files = f"{url}**/*" if url.endswith("/") and not _is_web(url) else url
    lines = pl.scan_lines(files, glob=not _is_web(url), include_file_paths=_FILE)
    try:
        for batch in lines.collect_batches():
            for (file,), rows in batch.partition_by(_FILE, as_dict=True, include_key=False).items():
                name = public_url(str(file))
                if not is_marker(PurePosixPath(name).parts):
                    with copies.setdefault(name, scratch()).open("ab") as copy:
                        rows.write_csv(copy, include_header=False, quote_style="never")
    except pl.exceptions.ComputeError as error:
        if "utf8" not in str(error).lower().replace("-", ""):
            raise
        raise DataError(
            f"{public_url(url)} is neither Parquet nor UTF-8 text. Download it first."
        ) from None
    if not copies:
        raise DataError(f"There are no rows in {public_url(url)}. Check the URL.")
    return copies


def may_be_folder(url: str) -> bool:
    """Whether a URL that names no file may lack only the slash by which Polars knows a folder."""
    return not _is_web(url) and not url.endswith("/") and "*" not in url


def _is_web(url: str) -> bool:
    return url.lower().startswith("http")


def _is_delta(url: str) -> bool:
    """Whether a folder is a Delta Lake table. Any other way into a logged table is refused."""
    for folder in dict.fromkeys([re.sub(r"/[^/]*[*\[].*|/$", "", url), _INSIDE.sub("", url, 1)]):
        for kind, log in LOGS.items():
            # Polars has no listing of its own, and fails on a pattern that matches nothing.
            with suppress(pl.exceptions.PolarsError, OSError):
                if pl.scan_lines(f"{folder}/{log}").head(1).collect().height:
                    if kind == DELTA and folder == url.rstrip("/"):
                        return True
                    raise lake_refusal(kind, public_url(folder))
    return False
