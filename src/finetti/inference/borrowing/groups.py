"""Which metric, treatment and control groups `borrow` works on."""

from __future__ import annotations

from finetti.errors import OptionError
from finetti.inference.experiment import Experiment, counting_order, find_arm
from finetti.inference.kinds import kind_of
from finetti.sketching.model import MetricSketch
from finetti.spec.borrowing import PoolSpec
from finetti.words import listed


def only_metric(experiment: Experiment) -> MetricSketch:
    """The one metric to borrow for."""
    metric, *others = experiment.sketch.metrics
    if others:
        names = listed([each.metric.name for each in experiment.sketch.metrics])
        raise OptionError(f"borrow takes one metric at a time. Give one --metric of {names}.")
    if kind_of(metric).no_total:
        raise OptionError("borrow works on means, shares and ratios. For a quantile use compare.")
    if any(cells.width > 1 + metric.is_ratio for cells in metric.groups.values()):
        raise OptionError("borrow cannot use covariates. Sketch the data again without --adjust.")
    return metric


def find_groups(experiment: Experiment, pooling: PoolSpec) -> tuple[str, list[str]]:
    """The treatment and the other control groups."""
    arms, control = experiment.sketch.arms, experiment.control
    if (wanted := pooling.treatment) is None:
        raise OptionError(f"Name the treatment with --treatment. The groups are {listed(arms)}.")
    treatment = find_arm(wanted, arms, "--treatment")
    if treatment == control:
        raise OptionError(f"--treatment and --control both name {control!r}. Name two groups.")
    others = sorted((arm for arm in arms if arm not in (treatment, control)), key=counting_order)
    if pooling.pool is None:
        groups = experiment.sketch.metrics[0].groups.values()
        # Counts of successes give whole distributions, but still one row for each group.
        is_summary = experiment.sketch.rows.used <= len(arms) or all(c.moments_only for c in groups)
        if others and not is_summary:
            raise OptionError(
                "Name each control group to borrow from with --pool, so that no other treatment "
                f"is taken for a control. The other groups are {listed(others)}."
            )
        return treatment, others
    pool = {find_arm(label, arms, "--pool") for label in pooling.pool}
    if treatment in pool:
        raise OptionError(f"--pool names the treatment, {treatment!r}. Pool only control groups.")
    return treatment, [arm for arm in others if arm in pool]
