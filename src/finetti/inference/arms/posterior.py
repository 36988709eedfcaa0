"""Each arm's posterior, under the chosen prior and method."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from finetti.errors import OptionError
from finetti.inference.arms.evidence import Evidence
from finetti.inference.arms.sample import Sample
from finetti.spec.inference import VerdictSpec
from finetti.spec.prior import prior_for
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.dirichlet.prior import Prior
from finetti.stats.distributions.contrast import Contrast, GaussianContrast
from finetti.stats.distributions.distribution import CdfTable, Distribution, Normal


def prior_atoms(evidence: Evidence, prior: Prior, arm: int) -> Atoms | None:
    """What the prior adds to one of the arms, measured from the evidence's origin."""
    prior = prior_for(prior, evidence.arms[arm] if evidence.arms else None)
    if prior == "none":
        return None
    if prior == "default":
        return evidence.default_atoms(arm)
    if evidence.is_ratio:
        refuse_explicit(prior)
    return prior.atoms().shifted(-evidence.origin)


def refuse_explicit(prior: Prior) -> None:
    """Refuse an explicit prior, for units that each hold more than one value."""
    if not isinstance(prior, str):
        raise OptionError(
            "An explicit --prior describes one value for each unit, so it cannot be used with a "
            "ratio, --cluster, or a quantile of several rows to a unit. Use --prior default or "
            "--prior none."
        )


def posterior_atoms(evidence: Evidence, spec: VerdictSpec) -> list[Atoms]:
    """Each arm's Dirichlet posterior: its own atoms and the prior's."""
    # What a seed draws must not depend on the order of the bins.
    own = [each.atoms if spec.resamples else each.unsorted_atoms for each in evidence.samples]
    return [
        atoms + added if (added := prior_atoms(evidence, spec.prior, arm)) else atoms
        for arm, atoms in enumerate(own)
    ]


def prior_pulls(evidence: Evidence, contrast: Contrast, prior: Prior) -> tuple[float, float]:
    """How far the default prior moved each arm's posterior mean from its estimate.

    It raises a small arm more than a large one, which must not pass for a gain. So whatever is
    expected of an arm is its posterior's mean less its pull. A stated prior is meant to pull.
    """
    if prior != "default":
        return 0.0, 0.0
    arm, control = evidence.samples
    means = contrast.treatment.tabulated.mean, contrast.control.tabulated.mean
    return means[0] - arm.estimate, means[1] - control.estimate


def is_gaussian(evidence: Evidence, spec: VerdictSpec) -> bool:
    """Whether the posteriors are the Gaussian approximation, by choice or for want of a shape."""
    return spec.method == "gaussian" or evidence.moments_only


def posteriors(
    batch: Sequence[Evidence],
    spec: VerdictSpec,
    streams: Sequence[Sequence[np.random.Generator]] | None = None,
) -> list[list[Distribution]]:
    """The posterior of every arm in each of ``batch``, measured from its origin.

    A resampling method takes each arm's random numbers from ``streams``.
    """
    shaped = [evidence for evidence in batch if not is_gaussian(evidence, spec)]
    atoms = [arm for evidence in shaped for arm in posterior_atoms(evidence, spec)]
    found = _resampled(atoms, spec, batch, streams) if spec.resamples else dirichlet_means(atoms)
    remaining = iter(found)
    return [
        [
            _normal(sample) if is_gaussian(evidence, spec) else next(remaining)
            for sample in evidence.samples
        ]
        for evidence in batch
    ]


def contrasts(
    batch: Sequence[Evidence],
    spec: VerdictSpec,
    streams: Sequence[Sequence[np.random.Generator]] | None = None,
) -> list[Contrast]:
    """The first arm against the second in each of ``batch``."""
    return [
        gaussian_contrast(evidence)
        if is_gaussian(evidence, spec)
        else Contrast(arms[0], arms[1], evidence.origin, evidence.level_error)
        for evidence, arms in zip(batch, posteriors(batch, spec, streams), strict=True)
    ]


def gaussian_contrast(evidence: Evidence) -> Contrast:
    """The Gaussian approximation of the first arm against the second."""
    treatment, control = map(_normal, evidence.samples)
    return GaussianContrast(treatment, control, evidence.origin, evidence.level_error)


def _normal(sample: Sample) -> Normal:
    return Normal(sample.estimate, math.sqrt(sample.variance))


def _resampled(
    atoms: list[Atoms],
    spec: VerdictSpec,
    batch: Sequence[Evidence],
    streams: Sequence[Sequence[np.random.Generator]] | None,
) -> list[CdfTable]:
    from finetti.stats.dirichlet.resampling import resample_means

    assert spec.method != "exact" and spec.method != "gaussian"
    streams = streams or [spec.rng_for(str(i)).spawn(len(e.samples)) for i, e in enumerate(batch)]
    used = [
        rng for e, arms in zip(batch, streams, strict=True) for rng in arms if not e.moments_only
    ]
    return [
        CdfTable.of_draws(resample_means(arm, spec.method, spec.draws, rng))
        for arm, rng in zip(atoms, used, strict=True)
    ]
