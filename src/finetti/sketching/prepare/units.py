"""Clean rows to units: totalled, joined to their events, and screened."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame, sums_of
from finetti.data.table import Table
from finetti.sketching.groups import EXPERIMENT, NULL_SEGMENT, Dimension, Group
from finetti.sketching.prepare.clean import FOUND, SurveyedRows
from finetti.sketching.prepare.cluster_sums import with_numbered_clusters
from finetti.sketching.prepare.coding import Coding
from finetti.sketching.prepare.events import ROWS, CleanRows, with_all_events
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Layout, Part
from finetti.sketching.prepare.screen import (
    check_strata,
    clusters_in_one_arm,
    count_open_windows,
    in_one_place,
    varies,
)
from finetti.sketching.prepare.survey import Survey
from finetti.sketching.prepare.times.clock import Clock
from finetti.sketching.prepare.times.growth import timing_of
from finetti.sketching.prepare.times.periods import with_periods
from finetti.sketching.prepare.totalling.totals import Total, Totals
from finetti.sketching.prepare.translate import Translator, as_number
from finetti.sketching.scan.ranks import Coded
from finetti.sketching.scan.tally import rows_changed
from finetti.sketching.timing import Timing
from finetti.spec.expression import MAIN, Column, Node, walk


@dataclass(frozen=True)
class UnitTable:
    """One row for each unit, with the layout's columns, and ``cluster`` if it was asked for.

    Attributes
    ----------
    arm, dimensions, count
        The columns that group and weigh the units.
    labels
        For each of those columns that holds positions, the labels. A plain table has none.
    clusters
        If ``cluster`` holds numbers from 0, a number above them all.
    sources
        Each table's rows, which a quantile of rows goes back to.
    """

    table: Table
    layout: Layout
    arm: str | None
    dimensions: Mapping[Dimension, str]
    count: str | None
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    clusters: int | None = None
    sources: Mapping[str, CleanRows] = field(default_factory=dict)
    timing: Timing | None = None

    @property
    def is_surveyed(self) -> bool:
        """Whether every row is known to be usable, and is accounted for."""
        return bool(self.labels)

    def coded(self, column: str | None) -> Coded:
        """A column of positions, with its labels."""
        return Coded(str(column), self.labels[str(column)])

    def group(self, scanned: Group) -> Group:
        """The group, under its own labels, that the scan calls ``scanned``."""
        if not self.is_surveyed:
            return scanned
        place = tuple((d, self.labels[self.dimensions[d]][int(at)]) for d, at in scanned.place)
        return Group(self.labels["arm"][int(scanned.arm)], place)

    def numbered(self, spellings: Mapping[str | None, Mapping[object, str]]) -> UnitTable:
        """Plain rows with positions in place of labels, given what each column's values spell."""
        frame, labels = self.table.frame, {}
        for at, column in enumerate([self.arm, *self.dimensions.values()]):
            texts, name = spellings[column], f"finetti_code{at}"
            places = {text: place for place, text in enumerate(sorted(set(texts.values())))}
            codes = {raw: places[text] for raw, text in texts.items() if raw is not None}
            frame = Coding(column, tuple(places), codes).with_numbers(frame, name)
            if None in texts:
                frame = frame.with_columns(nw.col(name).fill_null(places[texts[None]]))
            labels[name] = tuple(places)
        arm, *others = labels
        dimensions = dict(zip(self.dimensions, others, strict=True))
        table = replace(self.table, frame=frame)
        return replace(self, table=table, arm=arm, dimensions=dimensions, labels=labels)

    def with_columns(self, columns: Mapping[str, nw.Expr], layout: Layout) -> UnitTable:
        """The same units with more columns, and the layout that says what they are."""
        frame = self.table.frame.with_columns(**columns) if columns else self.table.frame
        return replace(self, table=replace(self.table, frame=frame), layout=layout)


def units_of(job: Job, surveyed: SurveyedRows) -> UnitTable:
    """The units of the main table, with the totals of their events, and every row accounted for."""
    rows, layout, labels, main = surveyed.rows, surveyed.layout, surveyed.labels, surveyed.main
    apart = [labels[EXPERIMENT].column] if EXPERIMENT in labels else []
    table, clock = rows[MAIN].table, rows[MAIN].clock
    if job.spec.unit is not None:
        table, layout = _totalled(job, rows, [*apart, "unit"], labels, layout, main)
    else:
        _confirm(job, main, sums_of(table.frame, **_labels_found(table)))
    frame, clusters = table.frame, None
    if job.spec.cluster is not None:
        table, clusters = with_numbered_clusters(table, is_held=job.spec.unit is not None)
        frame = clusters_in_one_arm(job, table.frame, clusters, labels.get(EXPERIMENT))
    count_open_windows(job, frame, layout, clock)
    job.ledger.check_rows_remain(table.name)
    nameless = (nw.col(c).fill_null(names.index(NULL_SEGMENT)) for c, names in labels.values())
    # A unit with no events has totals of zero.
    filled = {Column(name) for measure, name in layout.measures.items() if measure.table != MAIN}
    parts = {name: _value_of(part, frame, clock, filled) for part, name in layout.parts.items()}
    frame = frame.with_columns(ROWS, *nameless, **parts)
    check_strata(job, frame, labels)
    frame, periods = with_periods(job, frame, labels.get(EXPERIMENT))
    labels = {**labels, **periods}
    units = UnitTable(
        replace(table, frame=frame),
        layout,
        "arm",
        {dimension: coded.column for dimension, coded in labels.items()},
        job.spec.count and "count",
        {"arm": main.arms.labels, **dict(labels.values())},
        clusters,
        rows,
    )
    timing = timing_of(job, frame, layout, rows) if job.recipe.keeping.timing else None
    return replace(units, timing=timing)


def _labels_found(table: Table) -> dict[str, nw.Expr]:
    return {} if table.local else {FOUND: nw.col(FOUND)}


def _confirm(job: Job, surveyed: Survey, found: Mapping[str, int]) -> None:
    """Hold the rows that another engine finds, and the labels that it looks up, to the survey's."""
    labelled = (surveyed.table.size or 0) + sum(coding.rows for coding in surveyed.labels.values())
    if not job.is_replay and found.get(FOUND, labelled) != labelled:
        raise rows_changed()


def _totalled(
    job: Job,
    rows: Mapping[str, CleanRows],
    keys: Sequence[str],
    labels: Mapping[Dimension, Coded],
    layout: Layout,
    surveyed: Survey,
) -> tuple[Table, Layout]:
    """One row for each unit that has one arm, and the layout less any needless ranking of rows."""
    changing = [coded.column for coded in labels.values() if coded.column not in keys]
    units = _own_totals(job, rows[MAIN], keys, [*changing, *layout.levels])
    flags = {"all": ROWS >= 0, "valued": ROWS > 0, "mixed": varies("arm")}
    found = sums_of(units.table.frame, **flags, **_labels_found(units.table))
    _confirm(job, surveyed, found)
    repeats = rows[MAIN].rows - found["valued"]
    is_repeated = found["all"] != rows[MAIN].table.size
    spent = FOUND, *["least_", "most_"] * (not is_repeated)
    needed = (name for name in units.table.frame.collect_schema() if not name.startswith(spent))
    table = replace(units.table, frame=units.table.frame.select(*needed), size=found["all"])
    units = replace(units, table=table)
    if job.recipe.events:
        job.ledger.leave_out("repeated exposure", repeats)
        units = with_all_events(job, units, rows, some_are_mixed=found["mixed"] > 0)
    if not repeats:
        lone = [metric for metric, measure in layout.ranked.items() if measure.table == MAIN]
        layout = replace(
            layout,
            metrics=layout.metrics | {metric: layout.metrics[metric][:1] for metric in lone},
            ranked={m: measure for m, measure in layout.ranked.items() if m not in lone},
        )
    shares = {n: _mean(n).fill_null(0.0) for name in job.recipe.events for n in rows[name].shares}
    frame = units.table.frame.with_columns(**shares) if shares else units.table.frame
    if is_repeated:
        frame = in_one_place(job, frame, labels, layout)
    return replace(units.table, frame=frame), layout


def _own_totals(job: Job, main: CleanRows, keys: Sequence[str], labels: Sequence[str]) -> Totals:
    """Each unit's totals in the main table, with the least and the most of each of its labels.

    Values are summed, unless the rows are repeated exposures. A covariate or a category describes
    the unit, so it is averaged.
    """
    ranged = ["arm", *labels, *(["cluster"] if job.spec.cluster else [])]
    totals = {"rows": Total("rows")} | ({"start": Total("time", "min")} if main.is_timed else {})
    totals |= {"start_day": Total("day", "min")} if main.clock.dated else {}
    totals |= {} if main.table.local else {FOUND: Total(FOUND)}
    before, after = {}, {name: nw.col(f"least_{name}") for name in ranged}
    for measure, name in main.measures.items():
        if name in labels:
            continue
        before[name] = nw.col(name).cast(nw.Float64)
        totals[name] = Total(name, "max" if measure.how == "any" else "sum")
        is_mean = measure.how in ("share", "covariate") or bool(job.recipe.events)
        if measure.how != "any" and (is_mean or measure.missing == "drop"):
            before[f"known_{name}"] = as_number(~nw.col(name).is_null())
            totals[f"known_{name}"] = Total(f"known_{name}")
            after[name] = (
                _mean(name) if is_mean else nw.when(nw.col(f"known_{name}") > 0).then(name)
            )
        ranged += [name] if measure.how == "covariate" else []
    for name in dict.fromkeys(ranged):
        totals |= {f"least_{name}": Total(name, "min"), f"most_{name}": Total(name, "max")}
    rows = replace(main.table, frame=main.table.frame.with_columns(ROWS, **before))
    units = Totals.of(job, rows, keys, totals)
    return units.with_frame(units.table.frame.with_columns(**after))


def _mean(name: str) -> nw.Expr:
    known = nw.col(f"known_{name}")
    return nw.col(name) / nw.when(known > 0).then(known)


def _value_of(part: Part, frame: Frame, clock: Clock, filled: Collection[Node]) -> nw.Expr:
    value = Translator(frame, filled).number(part.formula)
    columns = (each for each in walk(part.formula) if isinstance(each, Column))
    conditions = [~nw.col(column.name).is_null() for column in columns if column not in filled]
    conditions += [clock.has_closed(part.window, nw.col("start"))] if part.window else []
    conditions += [nw.col(part.having) > 0] if part.having else []
    return nw.when(*conditions).then(value) if conditions else value
