"""The notes on an effect: why a value is missing, and what should temper trust in it."""

from __future__ import annotations

import math
from collections.abc import Sequence

from finetti.inference.arms.evidence import Evidence
from finetti.inference.arms.sample import Sample
from finetti.inference.effect import Effect
from finetti.notes import Note, chance_text
from finetti.sketching.model import MetricSketch
from finetti.stats.distributions.contrast import Contrast

FEWEST_UNITS = 2
_FEW_EVENTS = 10
# Among fewer units than this, one value often holds most of the variance and is no outlier.
_FEWEST_FOR_WHALE = 20
_CHANCE_GAP = 0.03
_CHANCE_GAP_AT_THRESHOLD = 0.005

NO_VARIATION = Note(
    "no_variation",
    "There is no variation: every unit in both arms has the same value, to within rounding, so "
    "nothing can be inferred.",
)
_ALL_EXPLAINED = Note(
    NO_VARIATION.code,
    "There is no variation left once the covariates are taken out, so one of them probably holds "
    "the metric itself. Give --adjust only columns from before the experiment.",
)
_STRATA_ALIKE = Note(
    NO_VARIATION.code,
    "There is no variation: within each stratum, every unit in both arms has the same value.",
)
_GAUSSIAN_LIFT = Note(
    "gaussian_lift",
    "The Gaussian intervals for lift and for the difference disagree about zero, because lift is "
    "far from Gaussian here. Trust the difference.",
)
_MOMENTS_ONLY = Note(
    "gaussian_approximation",
    "Only the mean and SD are known, so this is the Gaussian approximation. "
    "It can be far off for heavy tails; rows or a sketch give the exact answer.",
)
_NO_VARIANCE = Note(
    "no_variance", "The summary gives no SD or variance here, so nothing can be inferred."
)


def too_little_data(effect: Effect) -> Note | None:
    """Why an arm is too small to compare, if one is."""
    where = "" if effect.segment is None else " in this segment"
    for label, n in ((effect.control, effect.n_control), (effect.arm, effect.n)):
        if n == 0:
            return Note("empty_arm", f"Arm {label!r} has no values{where}, so nothing is compared.")
        if n < FEWEST_UNITS:
            return Note(
                "one_unit",
                f"Arm {label!r} has only one unit{where}, which is too few for any inference.",
            )
    return None


def nothing_to_infer(effect: Effect, evidence: Evidence) -> Note | None:
    """Why arms that are large enough still cannot be compared, if they cannot."""
    for label, sample in zip((effect.arm, effect.control), evidence.samples, strict=True):
        if sample.observed is None:
            return Note(
                "no_denominator", f"The denominator totals zero in arm {label!r}: it has no ratio."
            )
        if math.isnan(sample.variance):
            return _NO_VARIANCE
    if evidence.varies:
        return None
    if evidence.explained:
        return _ALL_EXPLAINED
    return _STRATA_ALIKE if evidence.weighting else NO_VARIATION


def no_lift(effect: Effect) -> Note:
    """Why there is a difference but no lift."""
    reason = "is zero" if effect.observed_control == 0 else "may be zero or of either sign"
    return Note(
        "no_lift", f"Lift is undefined because the control's value {reason}. Use the difference."
    )


def about_data(effect: Effect, evidence: Evidence, metric: MetricSketch) -> list[Note]:
    """What in the data should temper trust in the effect."""
    if evidence.moments_only:
        return [_MOMENTS_ONLY]
    notes = _few_events(effect, evidence, metric) or _one_value_dominates(effect, evidence)
    notes += [_set_aside(*each) for each in evidence.adjustment.set_aside.items()]
    if refusal := evidence.adjustment.refusal:
        notes.append(Note("not_adjusted", f"Nothing is adjusted here, because {refusal}."))
    return notes


def _set_aside(covariate: str, errors: float) -> Note:
    message = (
        f"The covariate {covariate!r} is set aside: it differs between the arms by {errors:,.1f} "
        "standard errors, which is beyond chance. The treatment may have changed it, or the arms "
        "were not randomized alike. Check that it was measured before exposure."
    )
    return Note("covariate_set_aside", message)


def _few_events(effect: Effect, evidence: Evidence, metric: MetricSketch) -> list[Note]:
    zeros = [round(s.zeros) for s in evidence.samples]
    labels, units = (effect.arm, effect.control), (effect.n, effect.n_control)
    # Finding whether it is a rate reads every bin, and only matters where zeros are few.
    is_rate = min(zeros) < _FEW_EVENTS and not metric.is_ratio and metric.is_rate
    return few_events(labels, units, zeros, is_rate=is_rate)


def few_events(
    labels: Sequence[str], units: Sequence[int], zeros: Sequence[int], *, is_rate: bool
) -> list[Note]:
    """Values that are seldom other than zero in an arm or its control, or a rate's rare zeros."""
    events = [n - k for n, k in zip(units, zeros, strict=True)]
    for counts, what in ((events, "not zero"), (zeros, "zero")):
        rare = any(k < min(_FEW_EVENTS, n / 2) for k, n in zip(counts, units, strict=True))
        if rare and (counts is events or is_rate):
            message = (
                f"Events are too few to size the effect well: {counts[0]:,} in {labels[0]!r} and "
                f"{counts[1]:,} in {labels[1]!r} are {what}."
            )
            return [Note("few_events", message)]
    return []


def _one_value_dominates(effect: Effect, evidence: Evidence) -> list[Note]:
    variance = sum(sample.variance for sample in evidence.samples)
    if not variance:
        return []
    for index, sample in enumerate(evidence.samples):
        part, numerator, size = _farthest_unit(sample)
        if sample.n < _FEWEST_FOR_WHALE or part <= variance / 2 or size >= sample.total_size:
            continue
        means = [s.estimate for s in evidence.samples]
        means[index] += (sample.estimate * size - numerator) / (sample.total_size - size)
        level = abs(evidence.origin + means[1])
        without = f"the difference is {means[0] - means[1]:+,.4g}"
        if effect.lift and level > 1e-9 * abs(sample.estimate):
            without = f"the observed lift is {(means[0] - means[1]) / level:+,.1%}"
        value = f"{numerator + evidence.origin * size:,.10g}"
        value += f" over {size:,.6g}" if evidence.is_ratio else ""
        is_adjusted = evidence.adjustment.slopes.any() or evidence.weighting
        value += " after adjustment" if is_adjusted else ""
        message = (
            f"One value in {(effect.arm, effect.control)[index]!r}, {value}, holds "
            f"{min(part / variance, 0.99):.0%} of the variance. Without it {without}."
        )
        return [Note("one_value_dominates", message)]
    return []


def _farthest_unit(sample: Sample) -> tuple[float, float, float]:
    """Its part of the estimate's variance, its numerator and its denominator."""
    pull, numerator, size = sample.farthest
    return (pull / sample.total_size) ** 2, numerator, size


def gaussian_lift_disagrees(effect: Effect) -> list[Note]:
    """A note if just one of the two Gaussian intervals holds zero."""
    holds_zero = {e.lower <= 0 <= e.upper for e in (effect.lift, effect.difference) if e}
    return [_GAUSSIAN_LIFT] if len(holds_zero) > 1 else []


def gaussian_disagrees(effect: Effect, gaussian: Contrast, level: float) -> list[Note]:
    """A note if a t-test would tell another story."""
    assert effect.p_better is not None
    rough = gaussian.p_better(effect.lower_is_better)
    decisive = [abs(chance - 0.5) > level / 2 for chance in (effect.p_better, rough)]
    matters = _CHANCE_GAP_AT_THRESHOLD if decisive[0] != decisive[1] else _CHANCE_GAP
    if abs(rough - effect.p_better) < matters:
        return []
    ending = ""
    if decisive[0] != decisive[1]:
        ending = ", and would call it settled" if decisive[1] else ", and would call it unsettled"
    message = (
        f"The Gaussian approximation, as in a t-test, puts the chance of being better at "
        f"{chance_text(rough)} instead of {chance_text(effect.p_better)}{ending}."
    )
    return [Note("gaussian_disagrees", message)]
