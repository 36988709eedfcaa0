"""Folders whose log, and not their files, says which rows a table holds."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import polars as pl

from finetti.errors import DataError, MissingExtraError

DELTA = "Delta Lake"
# What each kind of table keeps in its own folder.
LOGS = {
    DELTA: "_delta_log/*.json",
    "Iceberg": "metadata/*.metadata.json",
    "Hudi": ".hoodie/hoodie.propertie[s]",
}


def lake_at(folder: Path) -> str | None:
    """The kind of table whose own folder this is, if any."""
    for kind, log in LOGS.items():
        inner, _, files = log.partition("/")
        if os.path.isdir(folder / inner) and any((folder / inner).glob(files)):  # noqa: PTH112
            return kind
    return None


def refuse_lake_files(files: Iterable[Path]) -> None:
    """Stop if a folder or a glob has reached into such a table."""
    parents = {file.parent for file in files}
    folders = {above for each in map(Path.resolve, parents) for above in (each, *each.parents)}
    for folder in sorted(folders):
        if kind := lake_at(folder):
            raise lake_refusal(kind, str(folder))


def refuse_archived_lake(members: Sequence[str], name: str) -> None:
    """Stop if a zip holds such a table."""
    for kind, log in LOGS.items():
        if any(PurePosixPath(member).match(log) for member in members):
            raise lake_refusal(kind, f"The folder in {name}")


def lake_refusal(kind: str, folder: str) -> DataError:
    """The error for files of a table that would be read without its log."""
    remedy = (
        "Name the table's own folder, unpacked and with no pattern."
        if kind == DELTA
        else "Open it with Polars, DuckDB or Spark and pass that table, or export it to Parquet."
    )
    return DataError(
        f"{folder} is a table in {kind} format, whose files also hold deleted and replaced rows. "
        f"{remedy}"
    )


def delta_rows(folder: str, name: str) -> pl.LazyFrame:
    """The current rows of a Delta Lake table."""
    try:
        from deltalake.exceptions import DeltaError
    except ImportError as error:
        raise MissingExtraError(
            f"{name} is a Delta Lake table, which needs: pip install 'finetti[delta]'"
        ) from error
    try:
        rows = pl.scan_delta(folder)
        rows.collect_schema()
    except DeltaError as error:
        raise OSError(str(error)) from None
    return rows
