"""A covariate as the user names it: a column of amounts, or one of categories."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

_STATED = re.compile(r"\s*(category|number)\s*\((.+)\)\s*", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Under a name that ends in one of these, numbers name things and do not measure them.
_ID_ENDINGS = frozenset({"id", "uuid", "code", "key", "zip", "zipcode", "postcode", "sku", "fips"})
# These say so only as the whole name, unlike years_in_school.
_THINGS = frozenset(
    {"school", "class", "classroom", "teacher", "store", "shop", "branch", "site", "clinic"}
    | {"hospital", "village", "city", "county", "district", "state", "region", "country", "market"}
    | {"campaign", "channel", "category", "group", "team", "block", "cluster", "household"}
)


@dataclass(frozen=True)
class Covariate:
    """``stated`` is what the user said that the column holds, as in ``category(plan)``."""

    column: str
    stated: Literal["category", "number"] | None = None

    @classmethod
    def of(cls, text: str) -> Covariate:
        """Read one value of ``--adjust``.

        >>> [Covariate.of(text).is_named for text in ("storeId", "category(x)", "number(school)")]
        [True, True, False]
        """
        if not (found := _STATED.fullmatch(text)):
            return cls(text)
        return cls(found[2].strip(), "number" if found[1].lower() == "number" else "category")

    @property
    def is_named(self) -> bool:
        """Whether even numbers in it are the names of categories."""
        if self.stated:
            return self.stated == "category"
        words = [word.lower() for word in _WORD.findall(self.column.rpartition(".")[2])]
        thing = "".join(words).removesuffix("number").removesuffix("no").removesuffix("id")
        return thing in _THINGS or not _ID_ENDINGS.isdisjoint(words[-1:])
