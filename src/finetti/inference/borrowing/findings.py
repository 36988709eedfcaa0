"""What a fit says of the control groups, and of its own prior."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from finetti.inference.borrowing.controls import Controls
from finetti.inference.borrowing.models import BorrowingModel, Sampling
from finetti.inference.estimate import Estimate
from finetti.notes import Note
from finetti.stats.distributions.distribution import Affine, Distribution
from finetti.stats.distributions.normal_mixture import NormalMixture
from finetti.stats.hierarchy.random_effects import SigmaPrior, fit_random_effects

_FALSE_CONFLICTS = 0.05
_UNLIKELY = 0.1
_WIDER_BOUND = 100
_NEGLIGIBLE_BEYOND_BOUND = 0.01


@dataclass(frozen=True)
class ControlGroup:
    """One control group: its mean from its own data, and once ``shrunk`` toward the others.

    ``p_value`` is the chance of lying so far from what the rest of the groups predict.
    """

    label: str
    own: bool
    n: int
    observed: float | None
    raw: Estimate
    shrunk: Estimate
    p_value: float | None


@dataclass(frozen=True)
class Reservoir:
    """What the control groups say together.

    Attributes
    ----------
    units_gained
        The units that the own control would need to add for as narrow an interval alone; below
        zero if borrowing widened it.
    prior_exchangeable, p_exchangeable
        The chance that the own control is like the others, before and after the data.
    sigma
        The SD between the groups' true means.
    sigma_truncated
        Whether a uniform prior's bound cuts off values of sigma that the data allow.
    mean, new_group
        The mean of the reservoir, and of a group not yet drawn from it.
    conflict
        The group that conflicts most with the rest, if any does.
    """

    metric: str
    units_gained: int
    prior_exchangeable: float
    p_exchangeable: float
    sigma_prior: str
    sigma: Estimate
    sigma_truncated: bool
    mean: Estimate
    new_group: Estimate
    conflict: str | None
    groups: tuple[ControlGroup, ...]
    sampling: Sampling | None


def describe_reservoir(fit: BorrowingModel, metric: str, *, has_own: bool) -> Reservoir:
    """Summarise ``fit`` in the metric's own units."""
    controls = fit.controls
    tails, origin, level = _conflicts(controls), controls.evidence.origin, controls.spec.level
    return Reservoir(
        metric=metric,
        units_gained=_units_gained(fit) if has_own else 0,
        prior_exchangeable=fit.prior_exchangeable,
        p_exchangeable=fit.p_exchangeable,
        sigma_prior=str(fit.sigma_prior),
        sigma=_estimate(fit.sigma, 0.0, level),
        sigma_truncated=_truncated(fit),
        mean=_estimate(fit.reservoir, origin, level),
        new_group=_estimate(fit.new_group, origin, level),
        conflict=_worst(controls, tails),
        groups=_groups(fit, tails, has_own=has_own),
        sampling=fit.sampling,
    )


def _groups(
    fit: BorrowingModel, tails: list[float | None], *, has_own: bool
) -> tuple[ControlGroup, ...]:
    controls, level = fit.controls, fit.controls.spec.level
    each = zip(controls.labels, controls.groups, [fit.own, *fit.others], tails, strict=True)
    return tuple(
        ControlGroup(
            label=label,
            own=has_own and group is controls.own,
            n=round(group.sample.n),
            observed=group.sample.observed,
            raw=_estimate(group.posterior, group.origin, level),
            shrunk=_estimate(shrunk, controls.evidence.origin, level),
            p_value=tail,
        )
        for label, group, shrunk, tail in each
    )


def _estimate(posterior: Distribution, origin: float, level: float) -> Estimate:
    return Estimate.of(Affine(posterior, origin), level)


def with_scaled_prior(fit: BorrowingModel, factor: float) -> BorrowingModel:
    """The same model with the scale of sigma's prior multiplied by ``factor``."""
    prior = replace(fit.sigma_prior, scale=factor * fit.sigma_prior.scale)
    return replace(fit, sigma_prior=prior)


def notes_on_fit(fit: BorrowingModel, reservoir: Reservoir) -> Iterator[Note]:
    """What the reader should know before trusting the borrowed effect."""
    own = next((group.label for group in reservoir.groups if group.own), None)
    if fit.pooling.against == "reservoir":
        yield Note(
            "against_reservoir",
            f"The borrowed effect is against the mean of all control groups. If {own!r} differs "
            "from that mean, the gap passes for an effect. --against own guards against this.",
        )
    if reservoir.conflict not in (None, own):
        yield Note(
            "group_conflicts",
            f"Group {reservoir.conflict!r} conflicts with the other control groups. If something "
            "made it different, leave it out of --pool.",
        )
    elif reservoir.conflict or fit.p_exchangeable < _UNLIKELY * fit.prior_exchangeable:
        guarded = fit.prior_exchangeable < 1
        effect = "so little is borrowed" if guarded else "so prefer what its own data say"
        yield Note(
            "own_control_conflicts",
            f"The experiment's own control, {own!r}, conflicts with the other groups, {effect}.",
        )
    if reservoir.sigma_truncated:
        yield Note(
            "sigma_truncated",
            f"The bound in {reservoir.sigma_prior} cuts off values of sigma that the data allow, "
            "so the answer depends on it. --calibrate looks for a bound that covers well.",
        )


def distrust(sampling: Sampling | None) -> Note | None:
    """The reason to give no verdict from these draws, if there is one."""
    if sampling is None or sampling.trusted:
        return None
    return Note(
        "poor_sampling",
        f"The draws cannot be trusted: R-hat is {sampling.r_hat:.3f} and they are worth "
        f"{sampling.effective_draws:,.0f} independent ones. Ask for more with --draws.",
    )


def _units_gained(fit: BorrowingModel) -> int:
    """Judged by the intervals' widths, since a far tail of little chance can set a variance."""
    own, level = fit.controls.own, fit.controls.spec.level
    alone, borrowed = (Estimate.of(each, level) for each in (own.posterior, fit.control))
    ratio = alone.width / borrowed.width
    return round(own.sample.n * (ratio**2 - 1))


def _conflicts(controls: Controls) -> list[float | None]:
    """Each group's two-sided tail chance, under the Gaussian model of the rest."""
    estimates, errors = controls.estimates, controls.errors
    if len(errors) == 1:
        return [None]
    prior, tails = SigmaPrior("half-normal", controls.own.error), list[float | None]()
    for group, (estimate, error) in enumerate(zip(estimates, errors, strict=True)):
        new = fit_random_effects(
            np.delete(estimates, group), np.delete(errors, group), prior
        ).new_group
        scales = np.hypot(new.scales, error)
        sides = (
            NormalMixture(s * (new.locations - estimate), scales, new.weights) for s in (1, -1)
        )
        tails.append(2 * min(side.cdf(0.0) for side in sides))
    return tails


def _worst(controls: Controls, tails: list[float | None]) -> str | None:
    if min(tail or 0.0 for tail in tails) >= _FALSE_CONFLICTS / len(tails) or tails[0] is None:
        return None
    if len(tails) == 2:
        return controls.labels[0]
    # Tails can all round to zero, and then the distance from the median decides.
    distances = -np.abs(controls.estimates - np.median(controls.estimates))
    return min(zip(tails, distances, controls.labels, strict=True))[2]


def _truncated(fit: BorrowingModel) -> bool:
    if fit.sigma_prior.family != "uniform":
        return False
    within = with_scaled_prior(fit, _WIDER_BOUND).sigma.cdf(fit.sigma_prior.scale)
    return 1 - within > _NEGLIGIBLE_BEYOND_BOUND
