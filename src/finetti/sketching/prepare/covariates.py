"""Each covariate as columns of a regression: its value and its absence, or its categories."""

from __future__ import annotations

from dataclasses import replace

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.engines.backends import sums_of
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.terms import LEVEL, MISSING, OTHER, Term

# With more than this share of the units pooled, strata would do noticeably better.
_MUCH_POOLED = 0.1


def with_terms(job: Job, units: UnitTable) -> UnitTable:
    """The units with a column, never null, for each term of each metric's regression."""
    layout, columns, shared = units.layout, dict[str, nw.Expr](), dict[str, Term]()
    found = {}
    if units.is_surveyed and layout.covariates:
        lacks = {name: nw.col(name).is_null() for name in layout.covariates}
        found = sums_of(units.table.frame, **lacks, units=nw.col("arm") >= 0)
    for name, covariate in layout.covariates.items():
        if name in layout.levels:
            own = _categories(job, name, covariate, layout.levels[name], found)
        else:
            own = _amounts(job, name, covariate, found.get(name, 0))
        for at, (form, value) in enumerate(own.items()):
            shared[column := f"{name}_term{at}" if found else name] = Term(covariate, form)
            columns |= {column: value} if found else {}
    terms = {m: shared | layout.terms.get(m, {}) for m in layout.metrics if m.kind != "quantile"}
    for metric, own_terms in terms.items():
        limits.TERMS.check(len(own_terms), f"The adjustment of {metric.name!r}")
    return units.with_columns(columns, replace(layout, terms=terms))


def _amounts(job: Job, name: str, covariate: str, lacking: int) -> dict[str, nw.Expr]:
    """A unit with no value gets a zero, and a column that says so.

    A sketch meant for merging always has that column, since another shard may need it.
    """
    forms = {"": nw.col(name).cast(nw.Float64).fill_null(0.0)}
    if lacking or job.recipe.keeping.mergeable:
        forms[MISSING] = nw.col(name).is_null().cast(nw.Int32)
    if lacking:
        job.ledger.note(
            "missing_covariate",
            f"Units with no value of {covariate!r} are kept, and adjusted as a group of their "
            f"own: {lacking:,} in all.",
        )
    return forms


def _categories(
    job: Job, name: str, covariate: str, levels: tuple[str, ...], found: dict[str, int]
) -> dict[str, nw.Expr]:
    position = nw.col(name).fill_null(-1)
    forms = {LEVEL + level: (position == at).cast(nw.Int32) for at, level in enumerate(levels)}
    if found[name] or not forms:
        forms[OTHER] = (position < 0).cast(nw.Int32)
    if found[name] > _MUCH_POOLED * found["units"]:
        job.ledger.note(
            "categories_pooled",
            f"{found[name]:,} of {found['units']:,} units have no value of {covariate!r}, or one "
            f"outside its {len(levels):,} commonest, and are adjusted as one group. "
            f"--strata {covariate} would compare the arms within every value.",
        )
    return forms
