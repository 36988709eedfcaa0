"""A database table named by a URL, through Ibis. Nothing here lets a password out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from typing import Any, TypeGuard
from urllib.parse import unquote, unquote_plus

from finetti.errors import DataError, FinettiError, MissingExtraError, OptionError

_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_SECRET_PARAMETER = re.compile(r"[?&;][\w.-]*(?:password|pwd|token|secret)=([^&]*)", re.IGNORECASE)


def is_url(source: object) -> TypeGuard[str]:
    """Whether ``source`` names a database and not a file."""
    return isinstance(source, str) and _URL.match(source) is not None


def public_url(url: str) -> str:
    """``url`` as it may be printed or saved: without its user, password and parameters.

    >>> public_url("postgresql://ana:p/ss@db.example:5432/shop?sslmode=require")
    'postgresql://db.example:5432/shop'
    """
    scheme, _, rest = url.partition("://")
    secret = _SECRET_PARAMETER.search(rest)
    place = rest[rest.rfind("@") + 1 : secret.start() if secret else None]
    return f"{scheme}://{place.partition('?')[0]}"


@contextmanager
def database_table(url: str, table: str | None) -> Iterator[Any]:
    """The Ibis table ``table``, or ``schema.table``, connected for the length of the block."""
    connection = _connect(url)
    try:
        yield _find(connection, table, public_url(url))
    finally:
        connection.disconnect()


def _connect(url: str) -> Any:
    scheme, _, rest = url.partition("://")
    if re.search(r"[/?#].*@", rest, re.DOTALL):
        # Parsed as it stands, part of the password would be sent somewhere as a host or a name.
        raise OptionError(
            "The database URL has / ? or # before an @. In a password, write them as %2F, %3F "
            "and %23; after the host, write @ as %40."
        )
    failure: FinettiError
    try:
        import ibis

        return ibis.connect(url)
    except ImportError:
        extra = (
            "finetti[postgres]" if scheme.startswith("postgres") else f"ibis-framework[{scheme}]"
        )
        failure = MissingExtraError(f"A {scheme}:// URL needs a driver: pip install '{extra}'")
    except Exception as error:  # Each driver has errors of its own, with no common base.
        reason = " ".join(_without_secrets(str(error), rest).split())
        failure = DataError(
            f"Cannot connect to {public_url(url)}: {reason.rstrip('.')}. Check the URL, which "
            "looks like postgresql://USER@HOST:PORT/DATABASE."
        )
    # Raised out here so that the driver's error, which may hold the password, is not attached.
    raise failure


def _without_secrets(message: str, address: str) -> str:
    secrets = [address.rpartition("@")[0].partition(":")[2], *_SECRET_PARAMETER.findall(address)]
    spellings = {s for secret in secrets for s in (secret, unquote(secret), unquote_plus(secret))}
    for spelling in sorted(spellings - {""}, key=len, reverse=True):
        message = message.replace(spelling, "***")
    return message


def _find(connection: Any, table: str | None, place: str) -> Any:
    from ibis.common.exceptions import TableNotFound

    if table:
        *schema, name = table.rsplit(".", 2)
        # Ibis quotes a tuple's parts, and would parse a string as SQL.
        for reading, database in (table, None), (name, tuple(schema) or None):
            with suppress(TableNotFound):
                return connection.table(reading, database=database)
    nearest = get_close_matches(table or "", connection.list_tables(), n=5, cutoff=0)
    problem = f"{place} has no table {table!r}" if table else f"{place} is a database"
    hint = f", such as {', '.join(map(repr, nearest))}" if nearest else ""
    raise DataError(f"{problem}. Give --table NAME or --table SCHEMA.NAME{hint}.")
