"""A database table named by a URL, through Ibis. Nothing here lets a password out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_plus

from finetti.data.urls import FILE_SCHEMES, public_url, with_public_urls
from finetti.errors import DataError, FinettiError, MissingExtraError, OptionError

# SQLAlchemy adds its driver to the scheme, and Java a prefix. Ibis takes neither.
_URL = re.compile(r"(?:jdbc:)?([a-z][a-z0-9]+)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)
_SECRET_PARAMETER = re.compile(
    r"[?&;][\w.-]*(?:pass|pwd|token|secret|key|sig|credential)[\w.-]*=([^&]*)", re.IGNORECASE
)
_FORM = "postgresql://USER@HOST:PORT/DATABASE"


@contextmanager
def database_table(url: str, table: str | None) -> Iterator[Any]:
    """The Ibis table ``table``, or ``schema.table``, connected for the length of the block."""
    connection = _connect(url)
    try:
        yield _find(connection, table, public_url(url))
    finally:
        connection.disconnect()


def _connect(url: str) -> Any:
    if not (parts := _URL.fullmatch(url.strip())) or re.search(r"[\s;][\w.-]+\s*=", url):
        raise OptionError(f"Cannot read {public_url(url)} as a URL. Write it as {_FORM}.")
    scheme, rest = parts[1].lower(), parts[2]
    if scheme in FILE_SCHEMES:
        _check_file(scheme, rest.partition("?")[0])
    elif re.search(r"[/?#].*@", rest, re.DOTALL):
        # Parsed as it stands, part of the password would be sent somewhere as a host or a name.
        raise OptionError(
            "The database URL has / ? or # before an @. In a password, write them as %2F, %3F "
            "and %23; after the host, write @ as %40."
        )
    failure: FinettiError
    try:
        import ibis

        return ibis.connect(f"{scheme}://{rest}")
    except ImportError:
        extra = (
            "finetti[postgres]" if scheme.startswith("postgres") else f"ibis-framework[{scheme}]"
        )
        failure = MissingExtraError(f"A {scheme}:// URL needs a driver: pip install '{extra}'")
    except Exception as error:  # Each driver has errors of its own, with no common base.
        reason = " ".join(_without_secrets(str(error), rest).split())
        failure = DataError(
            f"Cannot connect to {public_url(url)}: {reason.rstrip('.')}. Check the URL, which "
            f"looks like {_FORM}."
        )
    # Raised out here so that the driver's error, which may hold the password, is not attached.
    raise failure


def _check_file(scheme: str, path: str) -> None:
    """The engine would make an empty database of a name that is mistyped."""
    is_hosted = path.startswith(("md:", "motherduck:"))
    if not is_hosted and ("#" in path or not Path(path).is_file()):
        raise DataError(
            f"There is no database file at {public_url(f'{scheme}://{path}')}. Write "
            f"{scheme}://shop.db for a path from here, or {scheme}:///data/shop.db for a full one."
        )


def _without_secrets(message: str, address: str) -> str:
    secrets = [address.rpartition("@")[0].partition(":")[2], *_SECRET_PARAMETER.findall(address)]
    spellings = {s for secret in secrets for s in (secret, unquote(secret), unquote_plus(secret))}
    for spelling in sorted(spellings - {""}, key=len, reverse=True):
        message = message.replace(spelling, "***")
    return with_public_urls(message)


def _find(connection: Any, table: str | None, place: str) -> Any:
    from ibis.common.exceptions import IbisError, TableNotFound

    if table:
        *schema, name = table.rsplit(".", 2)
        # Ibis quotes a tuple's parts, and would parse a string as SQL.
        for reading, database in (table, None), (name, tuple(schema) or None):
            with suppress(TableNotFound, IbisError):
                return connection.table(reading, database=database)
    nearest = get_close_matches(table or "", _table_names(connection), n=5, cutoff=0)
    problem = f"{place} has no table {table!r}" if table else f"{place} is a database"
    hint = f", such as {', '.join(map(repr, nearest))}" if nearest else ""
    raise DataError(f"{problem}. Give --table NAME or --table SCHEMA.NAME{hint}.")


def _table_names(connection: Any) -> list[str]:
    if connection.name == "duckdb":  # Ibis lists them by a call that DuckDB 2 has dropped.
        return [name for (name,) in connection.raw_sql("SHOW TABLES").fetchall()]
    return list(connection.list_tables())
