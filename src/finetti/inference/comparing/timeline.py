"""Effects over time: as they stood at the end of each day, and by the time since exposure."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from finetti import progress
from finetti.inference.comparing.estimation import estimate_effects
from finetti.inference.comparing.novelty import Trend, trend_of
from finetti.inference.effect import Effect
from finetti.inference.experiment import Experiment
from finetti.inference.judging.stopping import StoppingRule
from finetti.notes import Note
from finetti.sketching.model import Age, Sketch


@dataclass(frozen=True)
class DailyEffect(Effect):
    """An overall effect at the end of ``date``, which is an ISO date or a table's own label."""

    date: str = field(kw_only=True)


@dataclass(frozen=True)
class AgedEffect(Effect):
    """An overall effect from ``from_day`` up to ``to_day`` days after each unit's exposure."""

    from_day: int = field(kw_only=True)
    to_day: int = field(kw_only=True)


def daily_effects(
    experiment: Experiment, judged: Callable[[Experiment], Sequence[Effect]]
) -> tuple[DailyEffect, ...]:
    """Each day's ``judged`` effects, from the first on which the control had a rival."""
    found: list[DailyEffect] = []
    days = experiment.sketch.days
    for done, (day, sketch) in enumerate(days.items(), start=1):
        effects = judged(then) if (then := _on(experiment, sketch)) else ()
        found += [DailyEffect(**vars(e), date=day) for e in effects if e.n or e.n_control]
        progress.report("Comparing each day", done, len(days))
    return tuple(found)


def aged_effects(experiment: Experiment) -> tuple[tuple[AgedEffect, ...], tuple[Trend, ...]]:
    """The effects in each span after exposure, and each metric's and arm's trend."""
    found = {age: _effects(experiment, sketch) for age, sketch in experiment.sketch.ages.items()}
    pairs = {
        key: (early, late, age.last)
        for age in sorted(found)
        if age.followed > age.last
        for key, early in found[age].items()
        if (late := found.get(Age(age.last, age.followed, age.followed), {}).get(key))
    }
    trends = (trend_of(*pair, claims=len(pairs)) for pair in pairs.values())
    rule, units = StoppingRule.of(experiment.spec), sum(experiment.sketch.units.values())
    spans = (
        AgedEffect(**vars(rule.held(effect, units)), from_day=age.first, to_day=age.last)
        for age in sorted(found)
        if age.followed == age.last
        for effect in found[age].values()
    )
    return tuple(spans), tuple(filter(None, trends))


def last_day_notes(effects: Sequence[Effect], timeline: Sequence[DailyEffect]) -> Iterator[Note]:
    """Without ``--until``, windows close at the last row's time, and not at the end of its day."""
    units = {(e.metric, e.arm): e.n + e.n_control for e in effects if e.segment is None}
    last = [effect for effect in timeline if effect.date == timeline[-1].date]
    if any(e.n + e.n_control > units.get((e.metric, e.arm), 0) for e in last):
        day = timeline[-1].date
        yield Note(
            "last_day_whole",
            f"The timeline takes {day} as a whole day, so its last row has units whose windows "
            f"closed after the last row of the data. If that day is complete, give --until {day}.",
        )


def _on(experiment: Experiment, sketch: Sketch) -> Experiment | None:
    is_compared = experiment.control in sketch.arms and len(sketch.arms) > 1
    return replace(experiment, sketch=sketch) if is_compared else None


def _effects(experiment: Experiment, sketch: Sketch) -> dict[tuple[str, str], Effect]:
    if (then := _on(experiment, sketch)) is None:
        return {}
    return {
        (effect.metric, effect.arm): effect
        for metric in sketch.metrics
        for effect in estimate_effects(metric, then.treatments, then.control, [()], then.spec)
    }
