"""Checks on the experiment as a whole: its sample ratio and its units."""

from __future__ import annotations

from dataclasses import dataclass

from finetti.errors import OptionError
from finetti.inference.effect import SampleRatio
from finetti.inference.health.allocation import sample_ratio
from finetti.inference.health.strays import stray_advice
from finetti.notes import Note
from finetti.sketching.model import Sketch
from finetti.spec.inference import Shares
from finetti.stats.significance import misfit

_MANY_IN_TWO_ARMS = 0.01
_LOST = "Find out how units were lost or misassigned."
_POOLED_RAMP = Note(
    "pooled_ramp",
    "The split changed while these running totals built up, so the arms' units came at different "
    "times and cannot be compared. Give each day's own totals, or the rows with --time.",
)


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
    try:
        ratio, notes = sample_ratio(sketch, split), []
    except OptionError as error:
        raise OptionError(f"{error} {stray_advice(sketch)}".strip()) from None
    if sketch.pooled_ramps & {None, *sketch.experiments}:
        notes.append(_POOLED_RAMP)
    elif ratio and not ratio.passed:
        notes.append(_mismatch(ratio, sketch))
    mixed = sketch.units_in_two_arms / max(sketch.units_in_two_arms + sum(sketch.units.values()), 1)
    if mixed > _MANY_IN_TWO_ARMS:
        message = f"{mixed:.1%} of units were in more than one arm, so the assignment is suspect."
        notes.append(Note("many_units_in_two_arms", message))
    return Health(ratio, tuple(notes))


def _mismatch(ratio: SampleRatio, sketch: Sketch) -> Note:
    is_timed = bool(sketch.timed or sketch.settings.get("time"))
    strays = [] if ratio.planned else [stray_advice(sketch)]
    worst = max(ratio.expected, key=lambda a: misfit([(ratio.observed[a], ratio.expected[a])]))
    expected = ratio.expected[worst]
    arm = f"In the phase from {ratio.since}, arm" if ratio.since else "Arm"
    basis = "the plan" if ratio.planned else "an equal split"
    return Note(
        "sample_ratio_mismatch",
        f"{arm} {worst!r} has {ratio.observed[worst]:,} units where {basis} gives "
        f"{expected:,.{2 if 0 < expected < 1 else 0}f}, which chance does not explain. "
        + " ".join(filter(None, [*strays, *_remedies(ratio, is_timed=is_timed)])),
    )


def _remedies(ratio: SampleRatio, *, is_timed: bool) -> list[str]:
    if ratio.since:
        return ["In a ramp, --split is the last phase's. If that is what you gave:", _LOST.lower()]
    if ratio.phases:
        return ["The split drifted, by too little for a ramp.", _LOST]
    ramp = (
        "If the split changed while the test ran, as in a ramp, the arms cannot be pooled: name "
        "the time of exposure with --time, or the periods with --strata."
    )
    steady = (
        "If an unequal split was planned and held throughout, give it with --split, as in "
        "--split A=90,B=10, or else give --split unknown."
    )
    return [*[ramp] * (not is_timed), _LOST if ratio.planned else steady]
