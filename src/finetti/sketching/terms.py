"""What each covariate's column in the cells holds, and how shards come to hold the same ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from finetti import limits
from finetti.sketching.cells import Cells
from finetti.stats.arrays import Floats
from finetti.words import folded

# A term's forms, besides "" for the covariate itself. The last flags the categories with no term.
TOTAL, MISSING, LEVEL, CAPPED, OTHER = "total", "is missing", "= ", "capped at ", "is other"


class Term(NamedTuple):
    """One column of a regression: some ``form`` of a ``covariate``."""

    covariate: str
    form: str = ""

    @property
    def is_category(self) -> bool:
        """Whether it flags one category, or all the others."""
        return self.form.startswith(LEVEL) or self.form == OTHER

    @property
    def is_amount(self) -> bool:
        """Whether it may have outliers."""
        return not self.is_category and (not self.form or TOTAL in self.form)

    @property
    def key(self) -> Term:
        """What two spellings of it have in common."""
        return Term(*map(folded, self))


def shared_terms(shards: Sequence[Sequence[Term]], units: Counter[Term]) -> tuple[Term, ...]:
    """The terms that every shard can give, given the ``units`` that each term's key flags.

    A shard that lacks a category has no such units, unless they are among its others.
    """
    found = {term.key: term for terms in reversed(shards) for term in terms}
    keys = [{term.key for term in terms} for terms in shards]

    def is_known(term: Term, own: set[Term]) -> bool:
        return term.key in own or (term.is_category and Term(term[0], OTHER).key not in own)

    known = [term for term in found.values() if all(is_known(term, own) for own in keys)]
    levels = sorted(
        (term for term in known if term.form.startswith(LEVEL)), key=lambda t: (-units[t.key], t)
    )[: limits.FITTED_CATEGORIES]
    others = {Term(t[0], OTHER).key: Term(t[0], OTHER) for t in found.values() if t.is_category}
    pooled = {Term(t[0], OTHER).key for t in found.values() if t.is_category and t not in levels}
    plain = sorted(term for term in known if not term.is_category)
    return (*plain, *levels, *(others[key] for key in sorted(pooled)))


def conversion(own: Sequence[Term], wanted: Sequence[Term]) -> Floats:
    """The (wanted, own) matrix that makes `shared_terms` of a shard's own."""
    places, matrix = {t.key: at for at, t in enumerate(wanted)}, np.zeros((len(wanted), len(own)))
    for at, term in enumerate(own):
        pooled = places.get(Term(term.covariate, OTHER).key) if term.is_category else None
        if (place := places.get(term.key, pooled)) is not None:
            matrix[place, at] = 1
    return matrix


def converted(cells: Cells, matrix: Floats) -> Cells:
    """The cells with ``matrix`` times their last columns in place of those.

    Bins keep their lead, and so their shape, as far as the new columns can give it.
    """
    own = cells.width - matrix.shape[1]
    weights = np.zeros((own + len(matrix), cells.width))
    weights[:own, :own], weights[own:, own:] = np.eye(own), matrix
    slopes = cells.slopes @ np.linalg.pinv(weights[1:, 1:])
    lost = cells.slopes - slopes @ weights[1:, 1:]
    return replace(replace(cells, slopes=lost).combine(weights), slopes=slopes)
