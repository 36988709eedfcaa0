"""Labels of arms and segments as text, and which spellings mean the same one."""

import unicodedata
from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal

from finetti.notes import Note
from finetti.words import MIDNIGHT, folded

# What exporters write for a null. "NA" is not here, since it is also a country and a region.
_NULL_LABELS = frozenset({"", "#N/A", "NaN", "nan", "<NA>", "NULL", "\\N"})
_NULL_ARMS = frozenset({"NA", "N/A", "null"})
# Nor is what a tracker or a formula leaves where it found no id.
_FAILED_IDS = frozenset({"None", "n/a", "undefined", "(null)", "#REF!", "#VALUE!", "#DIV/0!"})
NULL_IDS = sorted(_NULL_LABELS | _NULL_ARMS | _FAILED_IDS)
# What Excel saves in place of an id of 12 or more digits, and other programs from 16 digits on.
ROUNDED_ID = r"^-?[1-9][.,][0-9]+(E\+[0-9]{2}|[eE]\+?(1[5-9]|[2-9][0-9]))$"


def label_text(raw: object) -> str | None:
    """A label of any type as text, or None if it is empty.

    Examples
    --------
    >>> [label_text(raw) for raw in (0, 0.0, True, " old ", float("nan"))]
    ['0', '0', 'true', 'old', None]
    """
    if raw is None:
        return None
    if isinstance(raw, bool):
        return str(raw).lower()
    if isinstance(raw, float | Decimal) and abs(float(raw)) < 1e16 and raw == int(raw):
        return str(int(raw))
    if isinstance(raw, datetime):
        # pandas has no type for dates, and a column of times is read as timestamps.
        raw = str(raw).removesuffix(MIDNIGHT)
    text = raw.decode(errors="backslashreplace") if isinstance(raw, bytes) else str(raw)
    text = unicodedata.normalize("NFC", text.strip())
    return None if text in _NULL_LABELS else text


def arm_text(raw: object) -> str | None:
    """As `label_text`, except that R's NA and Spark's null name no arm."""
    text = label_text(raw)
    return None if text in _NULL_ARMS else text


def match_label(wanted: object, labels: Iterable[str]) -> str | None:
    """The label that is ``wanted``, or else the only one that is another spelling of it.

    Examples
    --------
    >>> match_label(0, ["0.0", "1.0"]), match_label("control", ["Control", "new"])
    ('0.0', 'Control')
    """
    text, labels = label_text(wanted), list(labels)
    if text is None or text in labels:
        return text
    fits = [label for label in labels if folded(label) == folded(text)]
    return fits[0] if len(fits) == 1 else None


def fold_spellings(units: Mapping[str, float]) -> tuple[dict[str, str], list[Note]]:
    """Map each label to its commonest spelling, given the units of each, and note what merged.

    Examples
    --------
    >>> fold_spellings({"Control": 2, "control": 5, "new": 7})[0]
    {'new': 'new', 'control': 'control', 'Control': 'control'}
    """
    families: dict[str, list[str]] = {}
    for label in sorted(units, key=lambda label: (-units[label], label)):
        families.setdefault(folded(label), []).append(label)
    notes = [
        Note("labels_merged", f"{' and '.join(map(repr, family))} are read as {family[0]!r}.")
        for family in families.values()
        if len(family) > 1
    ]
    return {label: family[0] for family in families.values() for label in family}, notes
