"""Whether a row is one unit, as it is taken to be when no option says what else it is."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from finetti.data.engines.backends import Frame, fetch_streamed, rows_in
from finetti.data.frames import as_series
from finetti.data.header import fitting
from finetti.data.labels import NULL_IDS
from finetti.data.scatter import is_in_memory, scattered, scattered_in_frame
from finetti.data.table import ARM, Table, Wanted
from finetti.errors import DataError
from finetti.sketching.groups import EXPERIMENT
from finetti.sketching.recipe import Asked, Recipe
from finetti.sketching.summaries.table import summary_columns
from finetti.spec.expression import MAIN, Column, walk
from finetti.words import folded, spell_cell

_PEOPLE = "user|visitor|customer|member|player|subscriber|patient|subject|participant|person|unit"
_ID = "(id|uuid|guid|key|hash|number|no)"
# The likeliest name for the unit comes first. Patterns see only a name's letters.
_ID_NAMES = [
    re.compile(each)
    for each in (
        rf"user|uid|({_PEOPLE}){_ID}",
        rf"(userpseudo|anonymous|anon|distinct|fullvisitor|client|cookie|device|account){_ID}",
        rf"session{_ID}|id|uuid",
        # These may as well hold kinds, such as new and returning.
        _PEOPLE,
    )
]
_MOST_KINDS = 12
_MANY = "(user|visitor|customer|participant)"
_SIZE_NAME = re.compile(
    rf"(n|num|numberof|of|total|unique|exposed)?{_MANY}s|{_MANY}count|n|nunits|samplesize|trials"
)
_DAY_NAME = re.compile("day|date|ds|dt|week")
# If a row shares its id with this many others on average, variances may be too small by as much.
_MATERIAL = 0.02
_PROBES = 1000


def with_clues(recipe: Recipe, data: Any) -> Wanted:
    """What to read of the main table, with any columns named like units' ids or their number."""
    spec, wanted, header = recipe.spec, recipe.wanted(MAIN), recipe.scope.headers[MAIN]
    if spec.given("unit", "cluster", "count"):
        return wanted

    def unused(metrics: Sequence[Asked], *patterns: re.Pattern[str]) -> list[str]:
        nodes = (node for each in metrics for part in each.formula.parts for node in walk(part))
        used = [spec.arm or ARM, *spec.adjust, *recipe.dimensions.values()]
        used += [node.name for node in nodes if isinstance(node, Column)]
        names = [n for n in _named(header, *patterns) if not fitting(n, used)]
        return [name for name in names if len(fitting(name, header)) == 1][:1]

    ids, sizes = unused(recipe.metrics, *_ID_NAMES), unused(recipe.metrics[:1], _SIZE_NAME)
    # An account may have a number of users, and a ratio of totals is right for totals.
    if _named(ids, *_ID_NAMES[:2]) or recipe.metrics[0].formula.kind == "ratio":
        sizes = []
    # A data frame is asked first, since to convert its ids may take longer than the analysis.
    if ids and (cells := scattered_in_frame(data, ids[0])) is not None:
        ids = ids if _has_repeats(as_series(ids[0], cells, "the table")) else []
    return replace(wanted, clues=(*sizes, *ids))


def check_rows_are_units(recipe: Recipe, read: Table, kept: Table, data: Any) -> None:
    """Stop if a clue shows otherwise in the rows that are ``kept``, of those that were ``read``."""
    for name in (each for each in read.wanted.clues if each in read.frame.collect_schema()):
        if _named([name], _SIZE_NAME):
            _refuse_totals(recipe, kept, name)
            continue
        if read.local and read.size is None:
            read = replace(read, size=rows_in(read.frame))
        if is_in_memory(data) or (cells := scattered(read, name)) is None or _has_repeats(cells):
            _refuse_repeats(recipe, replace(kept, size=kept.size or read.size), name)


def _named(names: Sequence[str], *patterns: re.Pattern[str]) -> list[str]:
    letters = {name: _letters(name) for name in names}
    return [name for each in patterns for name in names if each.fullmatch(letters[name])]


def _letters(name: str) -> str:
    return re.sub(r"[\s_#-]", "", folded(name))


def _real(ids: pl.Series) -> pl.Series:
    """Without the cells that name no one."""
    if ids.dtype in (pl.String, pl.Categorical, pl.Enum):
        return ids.filter(~ids.cast(pl.String).is_in(NULL_IDS))
    return ids.drop_nulls().drop_nans() if ids.dtype.is_float() else ids.drop_nulls()


def _has_repeats(ids: pl.Series) -> bool:
    if ids.dtype.is_nested() or ids.dtype == pl.Object:
        return False
    ids = _real(ids)
    hashes = ids.hash().to_numpy(writable=True)
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _refuse_repeats(recipe: Recipe, table: Table, name: str) -> None:
    """Count all the rows of the ids in some rows. An engine's are simply its first."""
    apart = [column for each, column in recipe.dimensions.items() if each == EXPERIMENT]
    # Where each arm has a file, each may number its units from one.
    apart += [arm] if (arm := recipe.spec.arm) and not fitting(arm, table.header) else []
    rows = table.frame.select(*apart, name)
    if not _is_id_type(rows.collect_schema()[name]):
        return
    probes = fetch_streamed(_spread(rows, table).head(2 * _PROBES))
    ids = _real(probes[name]).unique(maintain_order=True)
    is_bare = _ID_NAMES[-1].fullmatch(_letters(name)) and not _ID_NAMES[0].fullmatch(_letters(name))
    if len(ids) <= (_MOST_KINDS if is_bare else 0):
        return
    theirs = rows.filter(nw.col(name).is_in(ids.to_list()))
    counts = fetch_streamed(theirs.group_by(*apart, name).agg(finetti_rows=nw.len()))
    found = probes.join(counts, on=[*apart, name]).sort(
        "finetti_rows", name, descending=[True, False]
    )
    if found["finetti_rows"].sum() > (1 + _MATERIAL) * found.height:
        *_, example, copies = found.row(0)
        option = shlex.quote(name)
        raise DataError(
            f"Column {name!r} looks like the units' ids, but repeats: {spell_cell(example)} has "
            f"{copies:,} rows in {table.name}. Taken as separate units, they would give intervals "
            f"that are too narrow. Give --unit {option} to total each one's rows, --cluster "
            f"{option} to measure per row, or --unit none if each row was randomized on its own."
        )


def _is_id_type(dtype: nw.dtypes.DType) -> bool:
    return dtype.is_numeric() or dtype in (nw.String, nw.Categorical, nw.Enum, nw.Binary)


def _spread(rows: Frame, table: Table) -> Frame:
    if not (table.local and table.size):
        return rows
    native: pl.LazyFrame = rows.to_native()
    return nw.from_native(native.gather_every(table.size // _PROBES or 1))


def _refuse_totals(recipe: Recipe, table: Table, name: str) -> None:
    cells = fetch_streamed(table.frame.select(name).head(_PROBES))[name].cast(pl.String)
    digits = _real(cells).str.replace(r"\.0$", "").str.replace_all(r"[\s,.']", "")
    sizes = digits.cast(pl.UInt64, strict=False)
    is_numbering = len(sizes) > 2 and (sizes.cast(pl.Float64).diff().drop_nulls() == 1).all()
    if 2 * (sizes > 1).sum() <= len(sizes) or is_numbering:
        return
    first, header = recipe.metrics[0], table.header
    ways = []
    if summary_columns(header, recipe.spec.replace(metrics=None)):
        days = "".join(f" and give --time {shlex.quote(d)}" for d in _named(header, _DAY_NAME)[:1])
        ways.append(f"To read them as totals, leave out --metric{days}.")
    if first.formula.kind == "mean":
        ratio = shlex.quote(f"{first.definition.value}/{name}")
        ways.append(f"To compare a ratio of totals over the rows, give --metric {ratio}.")
    raise DataError(
        f"The rows of {table.name} look like totals, since column {name!r} counts units in each. "
        f"{' '.join(ways)} If all of a row's units have its values, give --count "
        f"{shlex.quote(name)}; if each row was randomized as one unit, give --unit none."
    )
