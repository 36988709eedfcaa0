"""Remarks that travel with a result."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Note:
    """Something the reader should know: a stable ``code`` for scripts, plain words for people."""

    code: str
    message: str


def without(notes: Iterable[Note], *codes: str) -> tuple[Note, ...]:
    """The notes that have none of these codes."""
    return tuple(note for note in notes if note.code not in codes)


def chance_text(chance: float) -> str:
    """A probability in percent, which is never shown as certain."""
    return ">99.9%" if chance > 0.999 else "<0.1%" if chance < 0.001 else f"{chance:.1%}"


def chance_beside(chance: float, needed: float) -> str:
    """A chance, with the digits to show which side of ``needed`` it is on.

    >>> chance_beside(0.967, 0.975), chance_beside(0.97496, 0.975), chance_beside(1.0, 0.9995)
    ('96.7%', '97.496%', '>99.99%')
    """
    bar, percent = float(threshold_text(needed).removesuffix("%")), 100 * chance
    for decimals in range(1, 13):
        ceiling = 100 - 10.0**-decimals
        shown = round(min(percent, ceiling), decimals)
        is_vague = percent > ceiling and chance <= needed
        if not is_vague and not math.isclose(shown, bar) and (shown > bar) == (chance > needed):
            break
    if decimals == 1 or decimals == 12:
        return chance_text(chance)
    return f"{'>' * (percent > ceiling)}{shown:.{decimals}f}%"


def threshold_text(chance: float) -> str:
    """A chance that must be exceeded, with three digits of what it leaves."""
    return f"{100 - float(f'{100 * (1 - chance):.3g}'):.13g}%"
