"""The kinds of metric, behind one protocol."""

from finetti.inference.kinds.base import Kind
from finetti.inference.kinds.mean import Mean
from finetti.inference.kinds.quantile import Quantile
from finetti.inference.kinds.ratio import Ratio
from finetti.sketching.model import MetricSketch

__all__ = ["Kind", "kind_of"]


def kind_of(sketched: MetricSketch) -> Kind:
    """The statistics that suit a metric's sketch."""
    if sketched.metric.kind == "quantile":
        return Quantile(sketched)
    return Ratio(sketched) if sketched.is_ratio else Mean(sketched)
