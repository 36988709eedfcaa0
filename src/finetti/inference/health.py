"""Checks on the experiment as a whole: its sample ratio and its units."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from finetti.data.labels import match_label
from finetti.errors import OptionError
from finetti.inference.effect import SampleRatio
from finetti.notes import Note
from finetti.sketching.groups import EXPERIMENT, Place, collapse
from finetti.sketching.model import Sketch
from finetti.spec.inference import Shares
from finetti.stats.significance import chi_square_tail, misfit
from finetti.words import listed

_ALARM = 0.001
_MANY_IN_TWO_ARMS = 0.01


@dataclass(frozen=True)
class Health:
    """What the checks found. ``withheld`` is the reason, if any, to give no verdict."""

    sample_ratio: SampleRatio | None
    notes: tuple[Note, ...]

    @property
    def withheld(self) -> str | None:
        return " ".join(note.message for note in self.notes) or None


def check_health(sketch: Sketch, split: Shares | None) -> Health:
    """Check the arms' sizes against the planned ``split``, and count units in two arms."""
    ratio, notes = sample_ratio(sketch, split), []
    if ratio and not ratio.passed:
        notes.append(_mismatch(ratio))
    mixed = sketch.units_in_two_arms / max(sketch.units_in_two_arms + sum(sketch.units.values()), 1)
    if mixed > _MANY_IN_TWO_ARMS:
        message = f"{mixed:.1%} of units were in more than one arm, so the assignment is suspect."
        notes.append(Note("many_units_in_two_arms", message))
    return Health(ratio, tuple(notes))


def sample_ratio(sketch: Sketch, split: Shares | None) -> SampleRatio | None:
    """One chi-square test across all arms, against equal shares unless a ``split`` is planned."""
    units = sketch.units
    # A lone row, such as a Total line, is no arm unless the plan names it.
    real = sorted(arm for arm, n in units.items() if n > 1)
    plan = dict.fromkeys(real, 1.0) if split is None else planned_shares(split, sorted(units), real)
    observed = {arm: units.get(arm, 0) for arm in plan}
    # Each of several merged experiments was split on its own.
    experiments: dict[Place, list[str]] = {}
    places = {group.arm: group.place for group in collapse(sketch.sizes, [EXPERIMENT], sum)}
    for arm in plan:
        experiments.setdefault(places.get(arm, ()), []).append(arm)
    expected: dict[str, float] = {}
    degrees = 0
    for arms in experiments.values():
        total, shares = sum(observed[arm] for arm in arms), sum(plan[arm] for arm in arms)
        if total:
            expected |= {arm: total * plan[arm] / shares for arm in arms}
            degrees += len(arms) - 1
    if not degrees:
        return None
    statistic = misfit([(observed[arm], n) for arm, n in expected.items()])
    p_value = chi_square_tail(statistic, degrees)
    return SampleRatio(observed, expected, split is not None, p_value, p_value >= _ALARM)


def planned_shares(split: Shares, arms: Sequence[str], required: Sequence[str]) -> dict[str, float]:
    """Each arm's share in ``split``, which must name all the ``required`` arms."""
    plan = {match_label(arm, arms) or str(arm).strip(): share for arm, share in split}
    if len(plan) < len(split):
        raise OptionError("--split names an arm twice. Give each arm one share.")
    if unplanned := [arm for arm in required if arm not in plan]:
        raise OptionError(f"--split gives no share for {listed(unplanned)}. Name every arm.")
    return dict(sorted(plan.items()))


def _mismatch(ratio: SampleRatio) -> Note:
    worst = max(ratio.expected, key=lambda a: misfit([(ratio.observed[a], ratio.expected[a])]))
    expected = ratio.expected[worst]
    basis = "the plan" if ratio.planned else "an equal split"
    remedy = "Find out how units were lost or misassigned."
    if not ratio.planned:
        remedy = "If an unequal split was planned, give it with --split, as in --split A=90,B=10."
    return Note(
        "sample_ratio_mismatch",
        f"Arm {worst!r} has {ratio.observed[worst]:,} units where {basis} gives "
        f"{expected:,.{0 if expected >= 1 else 2}f}, which chance does not explain. {remedy}",
    )
