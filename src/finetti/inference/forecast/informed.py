"""Effects as forecasts take them once past experiments have shrunk their lifts."""

from __future__ import annotations

from dataclasses import replace

from finetti.inference.effect import Effect
from finetti.notes import Note
from finetti.stats.distributions.distribution import Affine, CdfTable

FROM_PAST = Note(
    "from_past",
    "These figures follow from the lift as past experiments shrink it. The verdict does not.",
)


def informed(effect: Effect) -> Effect:
    """An overall effect with arms whose difference follows from its shrunk lift, if it has one.

    Forecasts take the arms as independent, so the control is held at its expected value, and the
    arm carries all the doubt about their difference.
    """
    if not effect.shrunk:
        return effect
    control = _expected(effect)[1]
    return replace(
        effect,
        posterior=Affine(effect.shrunk.estimate.tabulated, control, abs(control)),
        posterior_control=Affine(CdfTable.discrete([0.0]), control),
        pulls=(0.0, 0.0),
        notes=(FROM_PAST, *effect.notes),
    )


def recentred(effect: Effect, overall: Effect) -> Effect:
    """The effect with its lift moved as far as the past moves the ``overall`` one.

    Each arm keeps its own doubt, as its total must, and as a segment must.
    """
    if not (overall.shrunk and effect.posterior):
        return effect
    arm, control = _expected(overall)
    moved = overall.shrunk.estimate.tabulated.mean - (arm - control) / abs(control)
    posterior = Affine(effect.posterior, moved * abs(_expected(effect)[1]))
    return replace(effect, posterior=posterior, notes=(FROM_PAST, *effect.notes))


def _expected(effect: Effect) -> tuple[float, float]:
    assert effect.posterior and effect.posterior_control
    means = effect.posterior.tabulated.mean, effect.posterior_control.tabulated.mean
    return means[0] - effect.pulls[0], means[1] - effect.pulls[1]
