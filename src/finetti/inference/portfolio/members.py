"""A sketch of many experiments, taken apart into each one's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

from finetti.data.labels import match_label
from finetti.errors import DataError, OptionError
from finetti.inference.experiment import find_arm, find_control
from finetti.inference.health.checks import Health, check_health
from finetti.notes import Note
from finetti.sketching.groups import EXPERIMENT, NULL_SEGMENT, Group, label_in
from finetti.sketching.model import MetricSketch, Sketch
from finetti.spec.inference import UNKNOWN_SPLIT, Shares, VerdictSpec
from finetti.spec.prior import ArmPriors, prior_for
from finetti.words import counting_order, listed

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Member:
    """One experiment. ``control`` is None if it cannot be analysed, and ``health`` says why."""

    name: str
    sketch: Sketch
    control: str | None
    health: Health

    @property
    def treatments(self) -> list[str]:
        """Every arm but the control."""
        return [arm for arm in self.sketch.arms if arm != self.control]


def members_of(sketch: Sketch, spec: VerdictSpec) -> list[Member]:
    """Each experiment with its own arms, control and checks, in the order of their names."""
    sizes = _apart(sketch.sizes, sketch)
    metrics = [_metric_apart(metric, sketch) for metric in sketch.metrics]
    mixed = sketch.mixed_units if len(sizes) > 1 else dict.fromkeys(sizes, sketch.units_in_two_arms)
    members = []
    for name in sorted({*sizes, *sketch.failures}, key=counting_order):
        own = replace(
            sketch,
            metrics=tuple(each[name] for each in metrics if name in sizes),
            sizes=sizes.get(name, {}),
            joint=None,
            experiments=(name,),
            units_in_two_arms=mixed.get(name, 0),
        )
        members.append(_member(name, own, spec))
    _refuse_unused(members, spec)
    return members


def _apart(values: Mapping[Group, T], sketch: Sketch) -> dict[str, dict[Group, T]]:
    parts: dict[str, dict[Group, T]] = {name: {} for name in sketch.experiments}
    for group, value in values.items():
        # A sketch of one experiment has no dimension for it.
        alone = sketch.experiments[0] if len(parts) == 1 else None
        if (name := label_in(group.place, "experiment") or alone) is not None:
            place = tuple(pair for pair in group.place if pair[0] != EXPERIMENT)
            parts[name][Group(group.arm, place)] = value
    return parts


def _metric_apart(metric: MetricSketch, sketch: Sketch) -> dict[str, MetricSketch]:
    ranks = _apart(metric.ranks, sketch)
    uncapped = _metric_apart(metric.uncapped, sketch) if metric.uncapped else {}
    below = _metric_apart(metric.below, sketch) if metric.below else {}
    return {
        name: replace(
            metric,
            groups=groups,
            ranks=ranks[name],
            uncapped=uncapped.get(name),
            **(metric.bounds[name]._asdict() if name in metric.bounds else {}),
            below=below.get(name),
        )
        for name, groups in _apart(metric.groups, sketch).items()
    }


def _member(name: str, sketch: Sketch, spec: VerdictSpec) -> Member:
    arms = sketch.arms
    try:
        if name == NULL_SEGMENT:
            raise DataError("These rows name no experiment.")
        if name in sketch.failures:
            raise DataError(sketch.failures[name])
        for arm in arms:
            prior_for(spec.prior, arm)
        if len(arms) < 2:
            raise DataError(f"A comparison needs two arms, but it has {listed(arms) or 'none'}.")
        control = match_label(spec.control, arms) or find_control(None, arms)
        return Member(name, sketch, control, check_health(sketch, _plan_for(arms, spec.split)))
    except (DataError, OptionError) as error:
        return Member(name, sketch, None, Health(None, (Note("not_analysed", str(error)),)))


def _plan_for(arms: tuple[str, ...], split: Shares | None) -> Shares | None:
    """A plan is for the experiments that have just its arms."""
    named = {match_label(arm, arms) for arm, share in split or () if share}
    return split if named == set(arms) or split == UNKNOWN_SPLIT else None


def _refuse_unused(members: list[Member], spec: VerdictSpec) -> None:
    """An option that fits no experiment is a slip, and not a finding about each of them."""
    arms = sorted({arm for member in members for arm in member.sketch.arms})
    for option, wanted, fits in (
        ("--control", spec.control, lambda own: match_label(spec.control, own)),
        ("--split", spec.split, lambda own: _plan_for(own, spec.split) is not None),
    ):
        if wanted is not None and not any(fits(member.sketch.arms) for member in members):
            raise OptionError(f"{option} fits no experiment's arms. The arms are {listed(arms)}.")
    for label in spec.prior if isinstance(spec.prior, ArmPriors) else ():
        find_arm(label, arms, "--prior")
    if all(member.control is None for member in members):
        first = members[0]
        raise OptionError(
            f"No experiment can be analysed. In {first.name!r}: {first.health.withheld}"
        )
