"""How names and labels are compared, and how messages quote them."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

MIDNIGHT = " 00:00:00"
_LISTED = 20
_WHOLE_FLOAT = re.compile(r"(-?\d+)[.,]0+")


@lru_cache(maxsize=4096)
def folded(text: str) -> str:
    """What is left of a name or label without case, spacing, a midnight or a final ".0"."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(MIDNIGHT)
    whole = _WHOLE_FLOAT.fullmatch(text)
    return whole[1] if whole else text


def listed(labels: Sequence[str]) -> str:
    """Labels for a message, quoted, and cut short if there are many."""
    more = len(labels) - _LISTED
    return ", ".join(map(spell_cell, labels[:_LISTED])) + (f" and {more:,} more" * (more > 0))


def joined(words: Sequence[str], most: int = _LISTED) -> str:
    """Words as a sentence lists them, and cut short if there are many.

    >>> joined(["a", "b", "c"]), joined(["a", "b", "c", "d"], most=2)
    ('a, b and c', 'a, b and 2 more')
    """
    shown = [*words[:most], f"{len(words) - most:,} more"] if len(words) > most else words
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def spell_cell(value: object) -> str:
    """A cell as a message shows it: short, and with any control characters escaped."""
    if value is None:
        return "an empty cell"
    if isinstance(value, str) and len(value) > 60:
        value = value[:57] + "..."
    return repr(value).removesuffix(".0")


def counting_order(label: str) -> str:
    """A key for labels that puts "week 2" before "week 10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label)
