"""The notes on an effect: why a value is missing, and what should temper trust in it."""

from __future__ import annotations

import math

import numpy as np

from finetti.analysis.effect import Effect
from finetti.analysis.evidence import Evidence, Sample
from finetti.notes import Note
from finetti.sketch.model import MetricSketch
from finetti.stats.contrast import Contrast

_FEW_EVENTS = 10
# Among fewer units than this, one value often holds most of the variance and is no outlier.
_FEWEST_FOR_WHALE = 20
_CHANCE_GAP = 0.03
_CHANCE_GAP_AT_THRESHOLD = 0.005

NO_VARIATION = Note(
    "no_variation",
    "There is no variation: every unit in both arms has the same value, so nothing can be inferred.",
)
_MOMENTS_ONLY = Note(
    "gaussian_approximation",
    "Only the mean and SD are known, so this is the Gaussian approximation. "
    "It can be far off for heavy tails; rows or a sketch give the exact answer.",
)
_NO_VARIANCE = Note(
    "no_variance", "The summary gives no SD or variance here, so nothing can be inferred."
)


def too_little_data(effect: Effect, fewest: int) -> Note | None:
    """Why an arm is too small to compare, if one is."""
    where = "" if effect.segment is None else " in this segment"
    for label, n in ((effect.control, effect.n_control), (effect.arm, effect.n)):
        if n == 0:
            return Note("empty_arm", f"Arm {label!r} has no values{where}, so nothing is compared.")
        if n < fewest:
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
    return None if evidence.varies else NO_VARIATION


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
    return _few_events(effect, evidence) or _one_value_dominates(effect, evidence, metric)


def _few_events(effect: Effect, evidence: Evidence) -> list[Note]:
    events = [round(s.n - s.residuals.zeros.sum()) for s in evidence.samples]
    if not any(
        k < min(_FEW_EVENTS, s.n / 2) for k, s in zip(events, evidence.samples, strict=True)
    ):
        return []
    message = (
        f"Events are too few to say much: {events[0]:,} in {effect.arm!r} and {events[1]:,} in "
        f"{effect.control!r} are not zero."
    )
    return [Note("few_events", message)]


def _one_value_dominates(effect: Effect, evidence: Evidence, metric: MetricSketch) -> list[Note]:
    variance = sum(sample.variance for sample in evidence.samples)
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
        value += f" over {size:,.6g}" if metric.is_ratio else ""
        value += " after adjustment" if sample.variance != sample.raw_variance else ""
        message = (
            f"One value in {(effect.arm, effect.control)[index]!r}, {value}, holds "
            f"{min(part / variance, 0.99):.0%} of the variance. Without it {without}."
        )
        return [Note("one_value_dominates", message)]
    return []


def _farthest_unit(sample: Sample) -> tuple[float, float, float]:
    """Its part of the estimate's variance, its numerator and its denominator."""
    _, numerators, sizes = sample.extremes
    pulls = np.abs(numerators - sample.estimate * sizes) / sample.total_size
    end = pulls.argmax()
    return float(pulls[end]) ** 2, float(numerators[end]), float(sizes[end])


def gaussian_disagrees(effect: Effect, gaussian: Contrast, level: float) -> list[Note]:
    """A note if a t-test would tell another story."""
    assert effect.p_better is not None
    rough = 1 - gaussian.p_greater if effect.lower_is_better else gaussian.p_greater
    decisive = [abs(chance - 0.5) > level / 2 for chance in (effect.p_better, rough)]
    matters = _CHANCE_GAP_AT_THRESHOLD if decisive[0] != decisive[1] else _CHANCE_GAP
    if abs(rough - effect.p_better) < matters:
        return []
    ending = ""
    if decisive[0] != decisive[1]:
        ending = ", and would call it settled" if decisive[1] else ", and would call it unsettled"
    message = (
        f"The Gaussian approximation, as in a t-test, puts the chance of being better at "
        f"{_percent(rough)} instead of {_percent(effect.p_better)}{ending}."
    )
    return [Note("gaussian_disagrees", message)]


def _percent(chance: float) -> str:
    return ">99.9%" if chance > 0.999 else "<0.1%" if chance < 0.001 else f"{chance:.1%}"
