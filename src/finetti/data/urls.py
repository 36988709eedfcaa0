"""Telling URLs from paths, and what of either may be printed or saved."""

import os
import re
from pathlib import PurePosixPath

# What Polars reads. Any other scheme is a database's.
_STORE = re.compile(r"(s3a?|gs|gcs|az|azure|adl|abfss?|https?)://", re.IGNORECASE)
# One slash is what pathlib leaves of two, and one letter is a Windows drive.
_SCHEME = re.compile(r"\s*[\"']?((?:jdbc:)?[a-z][a-z0-9+_.-]+)://?", re.IGNORECASE)
_LOGIN = re.compile(r"(^|[\s;?&])(password|pwd)\s*=|^[^/\\:]{2,}:.*@", re.IGNORECASE | re.DOTALL)
_PARAMETERS = re.compile(r"[?#;&]|\s[\w.-]+\s*=")
_URL_IN_TEXT = re.compile(r"[a-z][a-z0-9+_.-]+://[^\s'\"]*[^\s'\").,:]", re.IGNORECASE)
# Databases that are files.
FILE_SCHEMES = ("sqlite", "duckdb")


def is_url(source: object) -> bool:
    """Whether ``source`` is an address, even a mistyped one, and so may hold a secret.

    >>> is_url("host=db password=x"), is_url("postgresql:/db/shop"), is_url("C:/ana@work/a.csv")
    (True, True, False)
    """
    if not isinstance(source, str | os.PathLike):
        return False
    text = os.fsdecode(source)
    is_like = _SCHEME.match(text) or _LOGIN.search(text)
    return bool(is_like) and not os.path.exists(text)  # noqa: PTH110 - Path's raises on a long one


def is_stored(source: object) -> bool:
    """Whether ``source`` is the URL of files, in cloud storage or on the web."""
    return isinstance(source, str) and _STORE.match(source.lstrip()) is not None


def is_database(source: object) -> bool:
    """Whether ``source`` is meant as the address of a database."""
    return is_url(source) and not is_stored(source)


def public_url(url: str) -> str:
    """``url`` as a message may show it: without its user, password and parameters.

    >>> public_url("postgresql://ana:p/ss@db.example:5432/shop?sslmode=require")
    'postgresql://db.example:5432/shop'
    """
    if not (scheme := _SCHEME.match(url)):
        return "the connection string"
    rest = url[scheme.end() :]
    place = _PARAMETERS.split(rest, maxsplit=1)[0]
    if "@" in rest[len(place) :] and (":" in place or not is_stored(url)):
        # That @ may end a password that holds a ? or be part of a parameter, so nothing is safe.
        place = "..."
    elif not is_stored(url) or re.match(r"[^/]*[:@]", place):
        place = place.rpartition("@")[2]
    return f"{scheme[1]}://{place}"


def public_name(source: str | os.PathLike[str]) -> str:
    """What a page or a sketch, which get passed around, calls an input: no folder, no secret.

    >>> public_name("/home/ana/orders/"), public_name("https://example.org/7f3a/a.csv?sig=9c")
    ('orders', 'a.csv')
    """
    text = os.fsdecode(source)
    if not is_url(text):
        return os.path.basename(os.path.normpath(text))  # noqa: PTH119 - Path(".") has no name
    shown = public_url(text)
    is_file = is_stored(text) or any(name in shown.partition("://")[0] for name in FILE_SCHEMES)
    return PurePosixPath(shown).name if is_file else shown


def with_public_urls(message: str) -> str:
    """A library's message, with each URL in it made public."""
    return re.sub(r"\?\S+=\S*", "", _URL_IN_TEXT.sub(lambda url: public_url(url[0]), message))
