"""Finding the wanted columns among a table's names, and the header among a file's first rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TypeVar

from finetti.data.table import Ask, Wanted
from finetti.errors import DataError, FinettiError
from finetti.words import folded, listed, spell_cell

Key = TypeVar("Key")

# How far down a file or sheet the header may stand.
HEADER_ROWS = 200


class MissingColumnError(DataError):
    """A wanted column is not among a table's names."""


@dataclass(frozen=True)
class Header:
    """A table's names, what is wanted of them, and the position of each wanted column."""

    names: Sequence[str]
    wanted: Wanted
    positions: dict[str, int]

    def is_number(self, position: int) -> bool:
        """Whether the column at ``position`` is wanted, and only as a measurement."""
        roles = {
            name in self.wanted.numbers for name, at in self.positions.items() if at == position
        }
        return roles == {True}


def fitting(name: str, names: Sequence[str]) -> list[int]:
    """The positions of ``name``, or else of the names that differ from it in case or spacing."""
    exact = [at for at, other in enumerate(names) if other == name]
    key = "" if exact else folded(name)
    return exact or [at for at, other in enumerate(names) if folded(other) == key]


def match_header(names: Sequence[str], ask: Ask, source: str) -> Header:
    """Find each wanted column among ``names``, or say which is lacking in ``source``."""
    wanted = ask(names)
    positions = {}
    for name in wanted.names:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise DataError(f"Polars takes the name {name!r} for a pattern. Rename the column.")
        fits = fitting(name, names)
        if len(fits) > 1:
            found = " and ".join(spell_cell(names[at]) for at in fits)
            raise DataError(
                f"In {source}, {name!r} could mean the columns {found}. "
                "Type one's exact name, or rename one."
            )
        if fits:
            positions[name] = fits[0]
        elif name not in wanted.optional:
            raise missing_column(name, names, source)
    return Header(names, wanted, positions)


def missing_column(name: str, names: Sequence[str], source: str) -> MissingColumnError:
    """The error for a column that ``source`` lacks, with the nearest names that it has."""
    spellings = {folded(other): other for other in names if other.strip()}
    nearest = [spellings[key] for key in get_close_matches(folded(name), spellings)]
    known = listed(list(spellings.values())) or "none"
    hint = f"Did you mean {' or '.join(map(spell_cell, nearest))}? " if nearest else ""
    return MissingColumnError(
        f"There is no column {name!r} in {source}. {hint}Its columns are: {known}."
    )


def find_header(
    rows: Iterable[tuple[Key, Sequence[str]]], ask: Ask, source: str
) -> tuple[Key, Header]:
    """The first of ``rows`` that holds the wanted columns, with the key that came with it.

    If none does, the error describes the row that came closest.
    """
    closest: Sequence[str] = ()
    best = (0, 0)
    for key, names in rows:
        filled = sum(bool(name.strip()) for name in names)
        try:
            wanted = ask(names)
        except FinettiError:
            wanted = Wanted()  # It is raised again below if this row is the closest.
        found = {name for name in wanted.names if fitting(name, names)}
        if found and found >= set(wanted.names) - wanted.optional:
            return key, match_header(names, ask, source)
        if filled and (len(found), filled) > best:
            closest, best = names, (len(found), filled)
    if not closest:
        raise MissingColumnError(f"There are no rows in {source}.")
    wanted = match_header(closest, ask, source).wanted
    raise missing_column(wanted.names[0], closest, source)
