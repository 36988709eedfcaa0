"""Whether units reached the arms in the planned shares: overall, and in each segment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from finetti.data.labels import match_label
from finetti.errors import OptionError
from finetti.inference.effect import Phase, SampleRatio
from finetti.sketching.groups import EXPERIMENT, PHASE, Dimension, Place, across, collapse
from finetti.sketching.model import Sketch
from finetti.sketching.phases import time_order
from finetti.spec.inference import UNKNOWN_SPLIT, Shares
from finetti.stats.arrays import Floats, Ints
from finetti.stats.significance import chi_square_point, chi_square_tail, misfit
from finetti.words import listed

ALARM = 0.001
# Nobody plans a smaller step than this factor in an arm's odds, so one is taken for a fault.
_SMALLEST_STEP = 1.25


def sample_ratio(sketch: Sketch, split: Shares | None) -> SampleRatio | None:
    """One chi-square test across all arms, against equal shares unless a ``split`` is planned.

    In a ramp, the plan is the last phase's. Equal shares are not assumed of a ramp, nor of strata
    whose splits differ.
    """
    units = arm_sizes(sketch)
    phases = _phases(sketch, list(units)) if PHASE in across(sketch.sizes) else ()
    is_ramp = bool(phases) and _differ_by_design(np.array([[*p.units.values()] for p in phases]))
    if not split and len(units) > 1 and (reason := _unchecked(sketch, split, is_ramp)):
        return SampleRatio(units, {}, False, None, True, reason, phases)
    plan = planned_shares(split, sketch.arms, list(units)) if split else dict.fromkeys(units, 1.0)
    due = [arm for arm, share in plan.items() if share]
    whole = [phase for phase in phases if is_ramp and all(map(phase.units.get, due))]
    seen = whole[-1].units if whole else sketch.units
    observed = {arm: seen.get(arm, 0) for arm in plan if arm in due or seen.get(arm, 0) > 1}
    ratio = _tested(sketch, observed, plan, planned=bool(split))
    return ratio and replace(ratio, phases=phases, since=whole[-1].start if whole else None)


def arm_sizes(sketch: Sketch) -> dict[str, int]:
    """Each arm's units. A lone row, such as a Total line, is no arm unless a plan names it."""
    return {arm: n for arm, n in sketch.units.items() if n > 1}


def planned_shares(split: Shares, arms: Sequence[str], required: Sequence[str]) -> dict[str, float]:
    """Each arm's share in ``split``, which must name all the ``required`` arms."""
    if split == UNKNOWN_SPLIT:
        raise OptionError("A simulation needs a split. Give the shares, or leave out --split.")
    plan = {match_label(arm, arms) or str(arm).strip(): share for arm, share in split}
    if len(plan) < len(split):
        raise OptionError("--split names an arm twice. Give each arm one share.")
    if unplanned := [arm for arm in required if arm not in plan]:
        raise OptionError(f"--split gives no share for {listed(unplanned)}. Name every arm.")
    return {arm: share for arm, share in sorted(plan.items()) if share or arm in required}


def unsound_segments(sketch: Sketch) -> list[Place]:
    """The segments whose split is not that of their column's other segments, in like strata."""
    columns = sorted({dimension for ((dimension, _),) in sketch.segments})
    found: list[Place] = []
    for column in columns:
        table = _SplitCounts.of(sketch, {column}, across(sketch.sizes, "stratum"))
        found += [table.parts[at] for at in table.odd_parts(ALARM / len(columns))]
    return sorted(found)


def _unchecked(sketch: Sketch, split: Shares | None, is_ramp: bool) -> str | None:
    if split == UNKNOWN_SPLIT:
        return "unknown"
    if is_ramp:
        return "ramp"
    if columns := across(sketch.sizes, "stratum") - {PHASE}:
        table = _SplitCounts.of(sketch, columns, ())
        differ = table.chance_of_misfit() < ALARM and _differ_by_design(table.counts)
        return "strata" if differ else None
    return None


def _phases(sketch: Sketch, arms: Sequence[str]) -> tuple[Phase, ...]:
    found: dict[str, dict[str, int]] = {}
    for (arm, ((_, start),)), n in collapse(sketch.sizes, [PHASE], sum).items():
        if arm in arms:
            found.setdefault(start, dict.fromkeys(arms, 0))[arm] = n
    phases = tuple(Phase(start, found[start]) for start in sorted(found, key=time_order))
    return phases if len(phases) > 1 else ()


def _differ_by_design(counts: Floats) -> bool:
    """Whether the splits in these (parts, arms) counts differ by as much as a plan would."""
    odds = (counts + 0.5) / (counts.sum(axis=1, keepdims=True) - counts + 0.5)
    return bool((odds.max(axis=0) >= _SMALLEST_STEP * odds.min(axis=0)).any())


def _tested(
    sketch: Sketch, observed: dict[str, int], plan: Mapping[str, float], *, planned: bool
) -> SampleRatio | None:
    # Each of several merged experiments was split on its own.
    experiments: dict[Place, list[str]] = {}
    apart = collapse(sketch.sizes, [EXPERIMENT], sum) if EXPERIMENT in across(sketch.sizes) else {}
    places = {group.arm: group.place for group in apart}
    for arm in observed:
        experiments.setdefault(places.get(arm, ()), []).append(arm)
    expected: dict[str, float] = {}
    degrees = 0
    for arms in experiments.values():
        total, shares = sum(observed[arm] for arm in arms), sum(plan[arm] for arm in arms)
        if total and shares:
            expected |= {arm: total * plan[arm] / shares for arm in arms}
            degrees += len(arms) - 1
    if not degrees:
        return None
    statistic = misfit([(observed[arm], n) for arm, n in expected.items()])
    p_value = chi_square_tail(statistic, degrees)
    return SampleRatio(observed, expected, planned, p_value, p_value >= ALARM)


@dataclass(frozen=True, eq=False)
class _SplitCounts:
    """Each arm's ``counts`` in rows, each of which lies in one of the ``parts`` and one block."""

    parts: list[Place]
    part: Ints
    block: Ints
    counts: Floats

    @classmethod
    def of(
        cls, sketch: Sketch, parts: Iterable[Dimension], blocks: Iterable[Dimension]
    ) -> _SplitCounts:
        own = frozenset(parts)
        apart = {EXPERIMENT} & across(sketch.sizes)
        arms = {arm: at for at, arm in enumerate(arm_sizes(sketch))}
        rows: dict[Place, list[int]] = {}
        for (arm, place), n in collapse(sketch.sizes, {*own, *blocks, *apart}, sum).items():
            if arm in arms and n:
                rows.setdefault(place, [0] * len(arms))[arms[arm]] = n
        numbers: dict[bool, dict[Place, int]] = {True: {}, False: {}}

        def number(place: Place, is_own: bool) -> int:
            key = tuple(pair for pair in place if (pair[0] in own) == is_own)
            return numbers[is_own].setdefault(key, len(numbers[is_own]))

        part, block = (np.array([number(p, side) for p in rows], int) for side in (True, False))
        counts = np.array(list(rows.values()), float).reshape(len(rows), len(arms))
        return cls(list(numbers[True]), part, block, counts)

    def chance_of_misfit(self) -> float:
        """The chance of parts whose splits differ this much, were all split alike."""
        observed, expected, _ = self._against_blocks(np.ones(len(self.parts), bool))
        degrees = (len(self.parts) - 1) * (observed.shape[1] - 1)
        pairs = zip(observed.ravel().tolist(), expected.ravel().tolist(), strict=True)
        return chi_square_tail(misfit(list(pairs)), degrees) if degrees > 0 else 1.0

    def odd_parts(self, alarm: float) -> list[int]:
        """The parts that chance does not explain. The worst go first, lest they taint the rest."""
        degrees, included = self.counts.shape[1] - 1, np.ones(len(self.parts), bool)
        if degrees < 1 or len(self.parts) < 2:
            return []
        limit = chi_square_point(alarm / len(self.parts), degrees)
        while True:
            observed, expected, spread = self._against_blocks(included)
            rows = zip(observed.tolist(), expected.tolist(), strict=True)
            misfits = np.array([misfit(list(zip(*row, strict=True))) for row in rows])
            scores = np.divide(misfits, spread, np.zeros(len(spread)), where=spread > 1e-9)
            if scores.max() <= limit:
                return list(np.flatnonzero(~included).tolist())
            included &= scores <= max(limit, scores.max() / 2)

    def _against_blocks(self, included: np.typing.NDArray[np.bool_]) -> tuple[Floats, ...]:
        """Each part's counts, those that its blocks' splits give, and the variance of the gap.

        That variance is Mantel and Haenszel's, as a share of a multinomial's.
        """
        counts = self.counts * included[self.part, None]
        in_block = _sums(self.block, counts)[self.block]
        n, whole = counts.sum(axis=1), np.maximum(in_block.sum(axis=1), 1)
        shares = in_block / whole[:, None]
        variance = n * (1 - (shares**2).sum(axis=1)) * (whole - n) / np.maximum(whole - 1, 1)
        observed, expected = _sums(self.part, counts), _sums(self.part, n[:, None] * shares)
        units = np.maximum(observed.sum(axis=1), 1)
        multinomial = np.maximum(units - (expected**2).sum(axis=1) / units, 1e-9)
        return observed, expected, np.bincount(self.part, variance) / multinomial


def _sums(index: Ints, rows: Floats) -> Floats:
    return np.array([np.bincount(index, column) for column in rows.T], float).T
