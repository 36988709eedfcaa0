"""The last step from rows and from summary tables alike: the metrics become a sketch."""

from collections.abc import Mapping, Sequence

from finetti.sketching.groups import EXPERIMENT, Group, label_in
from finetti.sketching.ledger import Ledger
from finetti.sketching.model import Joint, MetricSketch, Sketch
from finetti.sketching.options import settings_of
from finetti.spec.measuring import MeasureSpec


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
    )
    if len(experiments) != 1:
        return sketch
    return sketch.regrouped(lambda group: group.within({EXPERIMENT: None}))
