"""The short road: rows go to the scan as they stand, and it says whether they were fit for that."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import narwhals.stable.v2 as nw

from finetti import limits
from finetti.data.labels import arm_text
from finetti.data.table import Table
from finetti.sketching.groups import EXPERIMENT, collapse
from finetti.sketching.ledger import NO_ARM, NO_VALUE
from finetti.sketching.prepare.caps import Caps
from finetti.sketching.prepare.categories import categorical
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Layout, non_zero
from finetti.sketching.prepare.survey import settle_missing
from finetti.sketching.prepare.units import UnitTable
from finetti.sketching.scan.scanner import Scan
from finetti.spec.expression import MAIN, Column
from finetti.spec.metric import Metric
from finetti.words import folded


class NeedsSurveyError(Exception):
    """Rows that were scanned as they stand have turned out to need a survey first."""


def plain_units(job: Job, table: Table) -> UnitTable | None:
    """The rows as they stand, if the scan alone may be able to account for them."""
    if _needs_survey(job, table):
        return None
    layout = Layout.of(job.recipe, {})
    columns = {m: m.value.name for m in layout.measures if isinstance(m.value, Column)}
    if layout.parts or len(columns) < len(layout.measures):
        return None
    flagged = {layout.measures[m]: c for m, c in columns.items() if m.how == "any"}
    own = {name: name if name in flagged else columns[m] for m, name in layout.measures.items()}
    layout = replace(
        layout,
        measures={measure: own[name] for measure, name in layout.measures.items()},
        metrics={metric: tuple(map(own.__getitem__, n)) for metric, n in layout.metrics.items()},
        covariates={own[name]: text for name, text in layout.covariates.items()},
    )
    flags = {name: non_zero(nw.col(column).cast(nw.Float64)) for name, column in flagged.items()}
    units = UnitTable(table, layout, job.spec.arm, job.recipe.dimensions, job.spec.count)
    return units.with_columns(flags, layout)


def check_plain_scan(job: Job, units: UnitTable, found: Scan, caps: Mapping[Metric, Caps]) -> None:
    """Raise `NeedsSurveyError` if a survey would have changed what the scan ``found``."""
    if not (
        _is_regular(job, units, found)
        and _suits_caps(job, found, caps)
        and _suits_ranks(units, found)
    ):
        raise NeedsSurveyError


def account_for_plain_rows(job: Job, units: UnitTable, found: Scan) -> None:
    """Enter what the scan found in the ledger, as a survey would have."""
    missing = {m.value: found.missing[name] for m, name in units.layout.measures.items()}
    settle_missing(job, units.table, missing)
    job.ledger.enter(units.table, found.rows)
    job.ledger.leave_out(NO_ARM, found.no_arm)
    job.ledger.leave_out(NO_VALUE, min(found.dropped))
    job.ledger.check_rows_remain(units.table.name)


def _needs_survey(job: Job, table: Table) -> bool:
    """Whether the options alone rule the short road out."""
    spec, metrics = job.spec, job.recipe.metrics
    is_timed = MAIN in job.recipe.times
    if spec.unit or spec.cluster or is_timed or (spec.adjust and job.recipe.keeping.mergeable):
        return True
    coded = ("share",) if table.local and not spec.strata else ("share", "quantile")
    if any(m.formula.kind in coded or m.missing != spec.missing for m in metrics):
        return True
    has_caps_apart = EXPERIMENT in job.recipe.dimensions and any(m.cap for m in metrics)
    return has_caps_apart or bool(categorical(job, table.frame))


def _is_regular(job: Job, units: UnitTable, found: Scan) -> bool:
    """Whether labels have one spelling, values are finite, and the rows left out are known."""
    arms = {group.arm for group in found.units}
    labels = {(None, arm) for arm in arms} | {pair for g in found.units for pair in g.place}
    return (
        len(labels) == len({(dimension, folded(label)) for dimension, label in labels})
        and all(map(arm_text, arms))
        and not any(found.infinite.values())
        and not any(found.missing[column] for column in units.layout.covariates)
        and (len(found.dropped) == 1 or min(found.dropped) == 0 or job.spec.missing is None)
    )


def _suits_caps(job: Job, found: Scan, caps: Mapping[Metric, Caps]) -> bool:
    """A cap was set on every row, before any was known to be fit for it."""
    ends = [bounds for each in caps.values() for bounds in each.values()]
    moves_zeros = any(cap < 0 or (floor or 0) > 0 for floor, cap in ends)
    return not any(asked.cap for asked in job.recipe.metrics) or not (
        found.no_arm
        or 1 in collapse(found.units, (), sum).values()
        or any(found.dropped)
        or (moves_zeros and any(found.missing.values()))
        or any(abs(cap) > limits.EXACT_INTEGERS for _, cap in ends)
    )


def _suits_ranks(units: UnitTable, found: Scan) -> bool:
    """Ranks need every row as it stands, and would round a huge integer."""
    ranked = [names[0] for m, names in units.layout.metrics.items() if m.kind == "quantile"]
    sizes = (abs(c.origin + c.mean[:, 0]).max() for block in found.cells for c in block.values())
    return not ranked or not (
        found.no_arm
        or any(found.missing[column] for column in ranked)
        or max(sizes, default=0) > limits.EXACT_INTEGERS
    )
