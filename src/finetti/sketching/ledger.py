"""The account of every row, kept as a sketch is built."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NoReturn

from finetti.data.table import Table
from finetti.errors import DataError
from finetti.notes import Note
from finetti.sketching.groups import Group, label_in
from finetti.sketching.model import RowCount

NO_ARM = "no arm"
NO_VALUE = "no value"
TOTAL_LINE = "total line"


@dataclass
class Ledger:
    """Rows read and left out so far, with the notes that say so."""

    read: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[Note] = field(default_factory=list)
    units_in_two_arms: int = 0
    mixed_units: Counter[str] = field(default_factory=Counter)
    failures: dict[str, str] = field(default_factory=dict)

    def enter(self, table: Table, rows: int) -> None:
        """Count the ``rows`` of a table as read, with what its reader left out and noted."""
        self.read += rows + table.totals
        self.leave_out(TOTAL_LINE, table.totals)
        self.notes += table.notes

    def leave_out(self, reason: str, rows: float) -> None:
        """Count ``rows`` as left out; ``reason`` is a few words such as "no arm"."""
        if rows:
            self.left_out[reason] += int(rows)

    def fail(self, group: Group, error: DataError) -> None:
        """Raise ``error``, unless ``group`` is in one experiment of many, which must go on."""
        if (experiment := label_in(group.place, "experiment")) is None:
            raise error
        self.failures.setdefault(experiment, str(error))

    def note(self, code: str, message: str) -> None:
        """Add a note."""
        self.notes.append(Note(code, message))

    def check_rows_remain(self, name: str) -> None:
        """Refuse a table of which nothing is left."""
        if self.read == self.left_out.total():
            self.refuse_emptied(name, self.read)

    def refuse_emptied(self, name: str, rows: int) -> NoReturn:
        """Say why none of the ``rows`` that were read from a table can be used."""
        if not rows:
            raise DataError(f"There are no rows in {name}.")
        raise DataError(f"Every row of {name} was left out: {_reasons(self.left_out.items())}.")

    def row_count(self) -> RowCount:
        """The account so far."""
        used = self.read - self.left_out.total()
        return RowCount(self.read, used, dict(sorted(self.left_out.items())))

    def all_notes(self) -> tuple[Note, ...]:
        """Each note once, after one for the rows left out."""
        notes = list(dict.fromkeys(self.notes))
        if self.left_out:
            message = (
                f"Left out {self.left_out.total():,} of {self.read:,} rows: "
                f"{_reasons(sorted(self.left_out.items()))}."
            )
            notes.insert(0, Note("rows_left_out", message))
        return tuple(notes)


def _reasons(left_out: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{reason} ({rows:,})" for reason, rows in left_out)
