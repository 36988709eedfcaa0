"""The effects of many experiments on a rate, all at once."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from finetti.inference.comparing import remarks
from finetti.inference.effect import Effect
from finetti.inference.estimate import Estimate
from finetti.inference.portfolio.deferred import Deferred, Question
from finetti.sketching.groups import EXPERIMENT, Group
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.stats.arrays import Floats
from finetti.stats.dirichlet.prior import end_masses
from finetti.stats.dirichlet.rates import FEWEST_EVENTS, Rates


def suits(metric: MetricSketch, spec: VerdictSpec) -> bool:
    """Whether the metric is plain zeros and ones, and verdicts need no more than `rate_effects`."""
    if spec.method != "exact" or spec.prior not in ("default", "none") or metric.uncapped:
        return False
    return (
        not (spec.min_lift or spec.guardrails or spec.sequential)
        and all(g.dimensions <= {EXPERIMENT} and c.width == 1 for g, c in metric.groups.items())
        and metric.is_rate
    )


def rate_effects(questions: Sequence[Question]) -> dict[Question, Effect]:
    """The answers to those ``questions``, all on one metric, that have events enough."""
    counts = np.array([[_counts(q.metric, arm) for arm in (q.arm, q.control)] for q in questions])
    rows = np.flatnonzero((counts >= FEWEST_EVENTS).all(axis=(1, 2)))
    if not rows.size:
        return {}
    counts, spec = counts[rows], questions[0].spec
    masses = np.zeros((len(rows), 2, 2))
    if spec.prior == "default":
        for row, sizes in zip(masses, counts.sum(axis=2).tolist(), strict=True):
            row[:] = end_masses(*sizes)
    zeros, ones = counts.T[..., None] + masses.transpose(2, 0, 1)[:, None]
    rates = Rates(ones, zeros)
    figures = zip(rows.tolist(), counts.tolist(), _figures(rates, counts, spec), strict=True)
    return {
        questions[row]: _effect(questions[row], own, found)
        for (row, own, found), resolved in zip(figures, rates.resolved.tolist(), strict=True)
        if resolved
    }


def _counts(metric: MetricSketch, arm: str) -> tuple[float, float]:
    """An arm's zeros and ones."""
    cells = metric.groups.get(Group(arm))
    zeros = sum(cells.zeros.tolist()) if cells else 0.0
    return zeros, sum(cells.count.tolist()) - zeros if cells else 0.0


def _figures(rates: Rates, counts: Floats, spec: VerdictSpec) -> list[list[float]]:
    """For each pair: the two estimates, the chance of being lower, and the losses either way."""
    difference, ratio = rates.contrast(logarithmic=False), rates.contrast(logarithmic=True)
    chances = 0.5, (1 - spec.level) / 2, (1 + spec.level) / 2
    observed = counts[..., 1] / counts.sum(axis=2)
    # As in compare, gains centre on the data and not on the default prior's pull.
    gain = observed[:, 0] - observed[:, 1]
    below = difference.shortfall(gain - (rates.means[0] - rates.means[1]))
    # A pair that its grid does not resolve may give nonsense, and is not used.
    with np.errstate(all="ignore"):
        ends = [*map(difference.quantile, chances), *np.expm1([*map(ratio.quantile, chances)])]
    figures: list[list[float]] = np.array(
        [*ends, ratio.cdf_at_zero(), below, np.maximum(below + gain, 0)]
    ).T.tolist()
    return figures


def _effect(question: Question, counts: list[list[float]], figures: list[float]) -> Effect:
    (zeros, ones), (zeros_control, ones_control) = counts
    name, (lower, below, above) = question.metric.name, figures[6:]
    falls = name in question.spec.lower_is_better
    n, n_control = round(zeros + ones), round(zeros_control + ones_control)
    labels = question.arm, question.control
    notes = remarks.few_events(
        labels, (n, n_control), (round(zeros), round(zeros_control)), is_rate=True
    )
    return Effect(
        metric=name,
        arm=question.arm,
        control=question.control,
        segment=None,
        n=n,
        n_control=n_control,
        observed=ones / n,
        observed_control=ones_control / n_control,
        difference=Estimate(figures[0], figures[1], figures[2], Deferred(question, "difference")),
        lift=Estimate(figures[3], figures[4], figures[5], Deferred(question, "lift")),
        p_better=lower if falls else 1 - lower,
        expected_loss=above if falls else below,
        expected_loss_control=below if falls else above,
        lower_is_better=falls,
        notes=tuple(notes),
    )
