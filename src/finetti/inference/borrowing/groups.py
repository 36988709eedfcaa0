"""Which treatment and control groups `borrow` works on."""

from __future__ import annotations

from typing import NamedTuple

from finetti.data.labels import match_label
from finetti.errors import OptionError
from finetti.inference.experiment import find_arm, find_control
from finetti.inference.kinds import kind_of
from finetti.sketching.model import Sketch
from finetti.spec.commands import BorrowSpec
from finetti.words import counting_order, listed


class Roles(NamedTuple):
    """With no ``treatment``, ``control`` is sharpened. With neither, a new one is forecast."""

    treatment: str | None
    control: str | None
    pool: list[str]


def check_metrics(sketch: Sketch) -> None:
    """Refuse what cannot be borrowed for. A later quantile is simply not borrowed."""
    if kind_of(sketch.metrics[0]).no_total:
        raise OptionError("borrow works on means, shares and ratios. For a quantile use compare.")
    if any(cells.width > 1 + m.is_ratio for m in sketch.metrics for cells in m.groups.values()):
        raise OptionError(
            "borrow cannot use covariates. Sketch the data again without --adjust or --lookback."
        )


def find_roles(sketch: Sketch, spec: BorrowSpec) -> Roles:
    """The treatment, the own control and the other control groups."""
    arms, treatment, control = sketch.arms, None, match_label("control", sketch.arms)
    if spec.treatment is not None:
        treatment = find_arm(spec.treatment, arms, "--treatment")
    elif spec.pool is None and match_label("treatment", arms):
        raise OptionError(f"Name the treatment with --treatment. The groups are {listed(arms)}.")
    if treatment is not None or spec.control is not None:
        control = find_control(spec.control, arms)
    if treatment is not None and treatment == control:
        raise OptionError(f"--treatment and --control both name {control!r}. Name two groups.")
    if control is None and spec.exchangeable is not None:
        raise OptionError("--exchangeable is about the own control. Name it with --control.")
    others = sorted((arm for arm in arms if arm not in (treatment, control)), key=counting_order)
    if spec.pool is None:
        if others and not _is_summary(sketch):
            raise OptionError(
                "Name each control group to borrow from with --pool, so that no other treatment "
                f"is taken for a control. The other groups are {listed(others)}."
            )
        return Roles(treatment, control, others)
    pool = {find_arm(label, arms, "--pool") for label in spec.pool}
    if treatment in pool:
        raise OptionError(f"--pool names the treatment, {treatment!r}. Pool only control groups.")
    return Roles(treatment, control, [arm for arm in others if arm in pool])


def _is_summary(sketch: Sketch) -> bool:
    # Counts of successes give whole distributions, but still one row for each group.
    one_row_each = sketch.rows.used <= len(sketch.arms) * len(sketch.metrics)
    return one_row_each or all(cells.moments_only for cells in sketch.metrics[0].groups.values())
