"""The last step from rows and from summary tables alike: the metrics become a sketch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import narwhals.stable.v2 as nw

from finetti.data.engines.backends import Frame, fetch_streamed
from finetti.data.files.totals import is_total
from finetti.data.labels import label_text
from finetti.sketching.groups import EXPERIMENT, Group, label_in
from finetti.sketching.ledger import Ledger
from finetti.sketching.model import Joint, MetricSketch, Sketch
from finetti.sketching.options import settings_of
from finetti.spec.measuring import MeasureSpec
from finetti.words import folded


def finished(
    metrics: Sequence[MetricSketch],
    sizes: Mapping[Group, int],
    spec: MeasureSpec,
    ledger: Ledger,
    joint: Joint | None = None,
) -> Sketch:
    """The sketch, with its account of the rows."""
    experiments = sorted({name for g in sizes if (name := label_in(g.place, "experiment"))})
    sketch = Sketch(
        metrics=tuple(metrics),
        sizes=dict(sorted(sizes.items())),
        rows=ledger.row_count(),
        settings=settings_of(spec),
        units_in_two_arms=ledger.units_in_two_arms,
        notes=ledger.all_notes(),
        joint=joint,
        experiments=tuple(experiments),
        mixed_units=dict(ledger.mixed_units),
        failures=dict(ledger.failures),
    )
    if len(experiments) != 1:
        return sketch
    return sketch.regrouped(lambda group: group.within({EXPERIMENT: None}))


def with_emptied_experiments(sketch: Sketch, rows: Frame, column: str | None) -> Sketch:
    """With a failure for each experiment in ``column`` whose ``rows`` were all left out."""
    if column is None or not sketch.rows.left_out:
        return sketch
    known = set(map(folded, (*sketch.experiments, *sketch.failures)))
    found = fetch_streamed(rows.group_by(column).agg(finetti_rows=nw.len()))[column]
    labels = {folded(name): name for name in sorted(filter(None, map(label_text, found)))}
    emptied = [name for key, name in labels.items() if key not in known and not is_total(name)]
    reason = "All its rows were left out, for reasons that the count of rows gives."
    return replace(sketch, failures={**sketch.failures, **dict.fromkeys(emptied, reason)})
