"""What a comparison says of each arm, in the form that predictions and decisions need."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

from finetti.commands.compare import compare_experiment, open_guarded
from finetti.errors import OptionError
from finetti.inference.effect import Effect, Verdict
from finetti.inference.evidence import Evidence, gather_evidence
from finetti.inference.experiment import Experiment
from finetti.inference.options import CompareOptions
from finetti.inference.settings import Settings
from finetti.notes import Note
from finetti.sketching.model import MetricSketch, RowCount
from finetti.stats.distributions.distribution import Affine, Distribution

_FOR_SIMULATION = ("seed", "draws")


@runtime_checkable
class Analysed(Protocol):
    """What ``compare`` and ``borrow`` return."""

    @property
    def verdict(self) -> Verdict: ...
    @property
    def effects(self) -> tuple[Effect, ...]: ...
    @property
    def rows(self) -> RowCount: ...
    @property
    def notes(self) -> tuple[Note, ...]: ...
    @property
    def settings(self) -> dict[str, Any]: ...
    @property
    def experiment(self) -> Experiment: ...


@dataclass(frozen=True, eq=False)
class ArmMean:
    """One arm's metric, measured from ``origin``.

    ``expected`` is the posterior's mean, less any pull of the default prior: that raises a small
    arm's mean, which must not pass for a gain.
    """

    origin: float
    posterior: Distribution
    expected: float

    def centred(self, origin: float = 0.0) -> Distribution:
        """The posterior moved to have the ``expected`` mean, measured from this ``origin``."""
        shift = self.origin - origin + self.expected - self.posterior.tabulated.mean
        return Affine(self.posterior, shift)


def analysed(data: Any, options: Any, *, joint: bool = False) -> tuple[Analysed, Settings]:
    """The comparison that ``data`` is or gives, and the settings for simulating from it."""
    if not isinstance(data, Analysed):
        refuse_segments(options)
        experiment = open_guarded(data, options, joint=joint)
        return compare_experiment(experiment, options), experiment.settings
    for name in sorted(CompareOptions.__optional_keys__ - set(_FOR_SIMULATION)):
        if options.get(name) is not None:
            raise OptionError(
                f"The option {name!r} cannot change a finished result. "
                "Give it to compare or borrow, or pass the data themselves."
            )
    asked = Settings.of(options)
    return data, replace(data.experiment.settings, seed=asked.seed, draws=asked.draws)


def refuse_segments(options: Any) -> None:
    """Only `compare` and `describe` answer for each segment."""
    if options.get("by"):
        raise OptionError(
            "--by is for compare and describe. This command answers for one population: leave "
            "--by out, or keep only one segment's rows."
        )


def notes_on_data(result: Analysed) -> tuple[Note, ...]:
    """A result's notes, without the one that explains the columns of `compare`."""
    return tuple(note for note in result.notes if note.code != "best_of_all_arms")


def overall_effects(result: Analysed) -> list[tuple[MetricSketch, list[Effect]]]:
    """Each metric with its arms' overall effects."""
    found: dict[str, dict[str, Effect]] = {}
    for effect in result.effects:
        if effect.segment is None:
            # A borrowed effect comes before the unborrowed one.
            found.setdefault(effect.metric, {}).setdefault(effect.arm, effect)
    return [(m, list(found[m.metric.name].values())) for m in result.experiment.sketch.metrics]


def evidence_for(metric: MetricSketch, effect: Effect, *, adjusted: bool = True) -> Evidence:
    """The evidence of an effect's arm and control, both of which must have units."""
    arms = [cells for arm in (effect.arm, effect.control) if (cells := metric.cells(arm))]
    if not adjusted:
        arms = [metric.without_covariates(cells) for cells in arms]
    return gather_evidence(metric, *arms)


def arm_means(
    metric: MetricSketch, effect: Effect, settings: Settings, evidence: Evidence | None = None
) -> list[ArmMean]:
    """The arm_mean of an effect's arm and of its control; neither if nothing was inferred."""
    if effect.posterior is None or effect.posterior_control is None:
        return []
    posteriors = [effect.posterior, effect.posterior_control]
    if metric.metric.kind == "quantile":
        return [ArmMean(0.0, posterior, posterior.tabulated.mean) for posterior in posteriors]
    evidence = evidence or evidence_for(metric, effect)
    arm, control = (_measured_from(evidence.origin, posterior) for posterior in posteriors)
    expected = _mean(arm), _mean(control)
    if settings.prior == "default":
        # The two expected losses differ by the centred gain, also where the control was borrowed.
        gain = (effect.expected_loss_control or 0.0) - (effect.expected_loss or 0.0)
        observed = evidence.samples[0].estimate
        expected = observed, observed + (gain if effect.lower_is_better else -gain)
    return [ArmMean(evidence.origin, *each) for each in zip((arm, control), expected, strict=True)]


def _mean(posterior: Distribution) -> float:
    return posterior.tabulated.mean if posterior.mean is None else posterior.mean


def _measured_from(origin: float, posterior: Distribution) -> Distribution:
    if isinstance(posterior, Affine) and (posterior.shift, posterior.scale) == (origin, 1):
        return posterior.base
    return Affine(posterior, -origin) if origin else posterior
