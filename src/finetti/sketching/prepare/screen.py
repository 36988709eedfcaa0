"""Leaving out and counting the units that cannot be used, and settling each one's labels."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from operator import and_

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame, fetch, fetch_streamed, sums_of
from finetti.errors import DataError
from finetti.sketching.groups import EXPERIMENT, SEVERAL_SEGMENTS, Dimension
from finetti.sketching.prepare.cluster_sums import in_several_arms
from finetti.sketching.prepare.events import ROWS
from finetti.sketching.prepare.job import Job
from finetti.sketching.prepare.measures import Layout
from finetti.sketching.prepare.times.clock import Clock
from finetti.sketching.scan.ranks import Coded

_FEW_IN_TWO_STRATA = 0.05


def in_one_place(
    job: Job, frame: Frame, labels: Mapping[Dimension, Coded], layout: Layout
) -> Frame:
    """The units that have one arm and one cluster. Those with two other labels get a third."""
    ledger, is_kept = job.ledger, ~varies("arm")
    flags = {"arm": varies("arm")}
    if job.spec.cluster:
        flags["cluster"], is_kept = is_kept & varies("cluster"), is_kept & ~varies("cluster")
    changing = {d: coded for d, coded in labels.items() if d.role != "experiment"}
    others = [*(coded.column for coded in changing.values()), *layout.covariates]
    found = _count(frame, flags, {name: is_kept & varies(name) for name in others})
    for label in flags:
        if units := found[label]:
            _leave_out(job, "unit", label, units, found[f"{label}_rows"])
    if found["arm"] and not job.spec.cluster:
        _count_mixed(job, frame, labels.get(EXPERIMENT), found["arm"])
    if any(found[label] for label in flags):
        frame = frame.filter(is_kept)
    for dimension, (column, names) in changing.items():
        if found[column]:
            ledger.note(
                "units_in_two_segments",
                f"Units with more than one value of {dimension.name!r} form the {dimension.role} "
                f"{SEVERAL_SEGMENTS!r}: {found[column]:,} in all. A treatment that moves units "
                "between segments biases each segment's result.",
            )
            several = nw.when(varies(column)).then(names.index(SEVERAL_SEGMENTS))
            frame = frame.with_columns(several.otherwise(nw.col(column)).alias(column))
    for name, column in layout.covariates.items():
        if found[name]:
            kept = "first category" if name in layout.levels else "mean"
            ledger.note(
                "covariate_varies",
                f"Units whose rows differ in {column!r} take its {kept}: {found[name]:,} in all. "
                "If the treatment changes how many rows a unit has, give each unit one value "
                "instead.",
            )
    return frame


def clusters_in_one_arm(
    job: Job, frame: Frame, clusters: int | None, experiments: Coded | None
) -> Frame:
    """The rows of the clusters that have one arm in their experiment. They may be numbered."""
    arm, keys = nw.col("arm"), [*([experiments.column] if experiments else []), "cluster"]
    if (doubted := in_several_arms(frame, clusters) if clusters else frame) is None:
        return frame
    spans = doubted.group_by(*keys).agg(ROWS.sum(), least_arm=arm.min(), most_arm=arm.max())
    found = _count(spans, {"arm": varies("arm")}, {})
    if not found["arm"]:
        return frame
    _leave_out(job, "cluster", "arm", found["arm"], found["arm_rows"])
    _count_mixed(job, spans, experiments, found["arm"])
    kept = frame.join(spans.filter(varies("arm")).select(*keys), on=keys, how="anti")
    # Numbered rows are added up in their order, which a streamed join would not keep.
    return nw.from_native(fetch(kept).lazy()) if clusters else kept


def check_strata(job: Job, frame: Frame, labels: Mapping[Dimension, Coded]) -> None:
    """Refuse strata that cut across what was randomized, but for a few units with two labels."""
    keys = [*([labels[EXPERIMENT].column] if EXPERIMENT in labels else []), "cluster"]
    for dimension, (column, names) in labels.items():
        if dimension.role != "stratum" or not (job.spec.cluster or job.spec.unit):
            continue
        label, spans = nw.col(column), frame
        is_spread = label == names.index(SEVERAL_SEGMENTS)
        if job.spec.cluster:
            spans = frame.group_by(*keys).agg(least_label=label.min(), most_label=label.max())
            label, is_spread = nw.col("least_label"), varies("label")
        found = sums_of(spans, spread=is_spread, all=label >= 0)
        if found["spread"] > (0 if job.spec.cluster else _FEW_IN_TWO_STRATA * found["all"]):
            what = "cluster" if job.spec.cluster else "unit"
            raise DataError(
                f"{found['spread']:,} of {found['all']:,} {what}s have more than one value of "
                f"{dimension.name!r}. --strata needs the one stratum in which each {what} was "
                "randomized. For periods, give the time of exposure with --time instead."
            )


def count_open_windows(job: Job, frame: Frame, layout: Layout, clock: Clock) -> None:
    """Count the units that leave each metric. If they leave all, their rows are left out."""
    windows = sorted({asked.window for asked in layout.asked.values() if asked.window})
    if not windows:
        return
    flags = {f"open{at}": ~clock.has_closed(w, nw.col("start")) for at, w in enumerate(windows)}
    found = _count(frame, {"all": reduce(and_, flags.values())}, flags | {"units": ROWS >= 0})
    for flag, window in zip(flags, windows, strict=True):
        if found[flag]:
            names = [m.name for m, asked in layout.asked.items() if asked.window == window]
            job.ledger.note(
                "window_open",
                f"{found[flag]:,} of {found['units']:,} units are left out of {', '.join(names)}, "
                f"since their window of {window} had not closed by "
                f"{clock.end_time:%Y-%m-%d %H:%M}.",
            )
    if all(asked.window for asked in layout.asked.values()):
        job.ledger.leave_out("window still open", found["all_rows"])


def _count_mixed(job: Job, spans: Frame, experiments: Coded | None, mixed: int) -> None:
    job.ledger.units_in_two_arms += mixed
    if experiments:
        counted = spans.filter(varies("arm")).group_by(experiments.column).agg(nw.len())
        for at, units in fetch_streamed(counted).iter_rows():
            job.ledger.mixed_units[experiments.labels[at]] += units


def varies(name: str) -> nw.Expr:
    """Whether the rows of a unit, or of a cluster, differ in this column."""
    return (nw.col(f"least_{name}") != nw.col(f"most_{name}")).fill_null(False)


def _count(
    frame: Frame, with_rows: Mapping[str, nw.Expr], flags: Mapping[str, nw.Expr]
) -> dict[str, int]:
    """The units under each flag, and for those ``with_rows`` the rows that they stand for."""
    rows = {f"{name}_rows": ROWS * flag.cast(nw.Int32) for name, flag in with_rows.items()}
    return sums_of(frame, **with_rows, **rows, **flags)


def _leave_out(job: Job, what: str, label: str, count: int, rows: int) -> None:
    job.ledger.leave_out(f"{what} in two {label}s", rows)
    job.ledger.note(
        f"{what}s_in_two_{label}s",
        f"{what.capitalize()}s in more than one {label} were left out: {count:,} in all.",
    )
