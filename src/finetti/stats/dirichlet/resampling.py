"""The mean's distribution by simulation: both bootstraps, and stick-breaking.

A draw is a ratio of two weighted totals; for a plain mean the second column is all ones.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, replace
from threading import Event
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from finetti import limits, progress
from finetti.errors import DataError, OptionError
from finetti.stats.arrays import Floats, Ints

if TYPE_CHECKING:
    from finetti.stats.dirichlet.atoms import Atoms

Resampling = Literal["bayesian-bootstrap", "bootstrap", "stick-breaking"]

# The share of the stick that may be left unbroken.
STICK_TOLERANCE = 1e-6

# What each kind of random number costs, where a step is one unit in a compiled loop.
_POISSON_STEPS, _GAMMA_STEPS, _BINOMIAL_STEPS, _STICK_STEPS = 4, 32, 128, 64
# A Poisson table starts from exp(-count), which must not underflow.
_MOST_TABULATED = 700
# Poisson counts aim this many standard deviations short, so that they seldom overshoot.
_POISSON_MARGIN = 4
_WORTH_COMPILING = 2 * 10**6
_BATCH_STEPS = 2**25
_STICKS_AT_ONCE = 2**18
_BLOCK = 2048
_UNROLLED_BLOCK, _MOST_UNROLLED = 2**15, 2**21


@dataclass(frozen=True)
class _Sampler:
    """``totals(draws, rng)`` gives both columns' totals in each draw, at ``steps`` a draw."""

    totals: Callable[[int, np.random.Generator], Floats]
    steps: float


def resample_means(
    atoms: Atoms,
    method: Resampling,
    draws: int,
    rng: np.random.Generator,
    *,
    threads: int | None = None,
) -> Floats:
    """Draws of the mean of ``atoms``, or of their ratio if they have denominators.

    ``bayesian-bootstrap`` weights the values by a Dirichlet(masses) draw, and ``stick-breaking``
    reaches the same distribution by Sethuraman's construction. ``bootstrap`` weights them by a
    Multinomial(n, masses / n) draw, which is a different distribution and needs whole masses.
    A draw whose denominators total zero has no ratio, and is drawn again.

    The draws depend on ``rng`` and not on ``threads``, which is one for each core unless given.

    Examples
    --------
    >>> from finetti.stats.dirichlet.atoms import Atoms
    >>> one_in_ten = Atoms(np.array([0.0, 1.0]), np.array([9.0, 1.0]))
    >>> means = resample_means(one_in_ten, "bootstrap", 100_000, np.random.default_rng(0))
    >>> round(float(np.mean(means == 0)), 2), round(0.9**10, 2)
    (0.35, 0.35)
    """
    limits.DRAWS.check(draws, "The request")
    if draws < 1:
        raise OptionError("--draws must be at least 1.")
    stop = Event()
    sampler = _sampler(atoms, method, draws, stop)
    limits.RESAMPLING_STEPS.check(sampler.steps * draws, f"Resampling {draws:,} times")
    size = max(1, int(_BATCH_STEPS / sampler.steps))
    entropy = rng.integers(2**63, size=2).tolist()

    def batch(start: int) -> Floats:
        stream = np.random.default_rng([*entropy, start])
        return _ratios(sampler, min(size, draws - start), stream)

    means, starts = np.empty(draws), range(0, draws, size)
    with ThreadPoolExecutor(threads or os.cpu_count()) as pool:
        try:
            for start, part in zip(starts, pool.map(batch, starts), strict=True):
                means[start : start + size] = part
                progress.report("Resampling", start + len(part), draws)
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)
    return means


def break_stick(alpha: float, tolerance: float, rng: np.random.Generator) -> Iterator[Floats]:
    """The pieces of a unit stick, some at a time, until less than ``tolerance`` of it is left.

    Each piece is a Beta(1, alpha) share of what is left. That share is ``1 - exp(-E / alpha)``
    for an exponential E, so a run of breaks is one cumulative sum.
    """
    spent, goal = 0.0, -math.log(tolerance)
    while spent < goal:
        expected = alpha * (goal - spent)
        count = int(min(expected + 3 * math.sqrt(expected) + 2, _STICKS_AT_ONCE))
        logs = spent + np.cumsum(rng.standard_exponential(count)) / alpha
        logs = np.concatenate([[spent], logs[: np.searchsorted(logs, goal) + 1]])
        left = np.exp(-logs)
        yield left[:-1] - left[1:]
        spent = logs[-1]


def _ratios(sampler: _Sampler, draws: int, rng: np.random.Generator) -> Floats:
    totals = sampler.totals(draws, rng)
    while (undefined := totals[:, 1] == 0).any():
        totals[undefined] = sampler.totals(int(undefined.sum()), rng)
    return totals[:, 0] / totals[:, 1]


def _sampler(atoms: Atoms, method: Resampling, draws: int, stop: Event) -> _Sampler:
    masses = np.atleast_2d(atoms.masses)
    is_ratio = atoms.denominators is not None
    below = np.ones(len(atoms.values)) if atoms.denominators is None else atoms.denominators
    columns = np.array([atoms.values, below], dtype=float)
    if not (masses @ np.abs(below) > 0).all():
        raise DataError("There is nothing to resample: no value has both mass and a denominator.")
    if method == "stick-breaking":
        return _stick_breaking(columns, masses, stop)
    if method == "bayesian-bootstrap":
        return _bayesian_bootstrap(columns, masses, draws)
    if method != "bootstrap":
        raise OptionError(f"{method!r} is not bayesian-bootstrap, bootstrap or stick-breaking.")
    if len(masses) > 1 or (masses % 1).any():
        raise OptionError("The bootstrap needs whole counts. Use --method bayesian-bootstrap.")
    return _bootstrap(columns, masses, draws, is_ratio)


@dataclass(frozen=True)
class _ByRarity:
    """Common values for NumPy's samplers, and rare ones in blocks of one count for the loops."""

    common: Floats
    masses: Floats
    rare: Floats
    edges: Ints
    counts: Ints

    @classmethod
    def of(cls, columns: Floats, masses: Floats, least_common: int, draws: int) -> _ByRarity:
        counts = masses[0]
        is_rare = (counts < least_common) & (counts % 1 == 0) & (masses == counts).all(axis=0)
        if int(is_rare.sum()) * draws < _WORTH_COMPILING:
            is_rare[:] = False
        order = np.flatnonzero(is_rare)[counts[is_rare].argsort(kind="stable")]
        changes = np.flatnonzero(np.diff(counts[order], append=-1)) + 1
        edges = np.union1d(np.arange(0, len(order) + 1, _BLOCK), changes)
        each = counts[order[edges[:-1]]].astype(np.int64)
        rare = columns.take(order, axis=1)
        return cls(columns[:, ~is_rare], masses[:, ~is_rare], rare, edges, each)

    @property
    def sizes(self) -> Ints:
        """The units in each block."""
        return self.counts * np.diff(self.edges)

    def unrolled(self) -> _ByRarity:
        """Values that repeat, once for each unit if there is room, which makes far fewer blocks."""
        units = int(self.sizes.sum())
        if not _POISSON_STEPS * self.rare.shape[1] < units <= _MOST_UNROLLED:
            return self
        rare = self.rare.repeat(self.counts.repeat(np.diff(self.edges)), axis=1)
        edges = np.append(np.arange(0, units, _UNROLLED_BLOCK), units)
        return replace(self, rare=rare, edges=edges, counts=np.ones(len(edges) - 1, np.int64))


def _keys(draws: int, rng: np.random.Generator) -> NDArray[np.uint64]:
    return rng.integers(2**64, size=draws, dtype=np.uint64)


def _totals(weights: Floats, columns: Floats) -> Floats:
    # Not a matrix product, whose rounding follows the BLAS library's thread count.
    totals: Floats = np.einsum("...a,ca->...c", weights, columns)
    return totals


def _bayesian_bootstrap(columns: Floats, masses: Floats, draws: int) -> _Sampler:
    parts = _ByRarity.of(columns, masses, _GAMMA_STEPS, draws)

    def totals(count: int, rng: np.random.Generator) -> Floats:
        shapes = parts.masses[rng.integers(len(masses), size=count)]
        result = _totals(rng.standard_gamma(shapes), parts.common)
        if parts.rare.size:
            from finetti.stats.dirichlet.resampling_kernels import weighted_totals

            result += weighted_totals(parts.rare, parts.edges, _keys(count, rng), parts.counts)
        return result

    return _Sampler(totals, _GAMMA_STEPS * parts.masses.shape[1] + parts.sizes.sum())


def _bootstrap(columns: Floats, masses: Floats, draws: int, is_ratio: bool) -> _Sampler:
    parts = _ByRarity.of(columns, masses, _MOST_TABULATED, draws)
    units, rare_units = int(masses.sum()), int(parts.sizes.sum())
    chances = np.append(parts.masses, rare_units) / units
    singly = parts.unrolled()

    def totals(count: int, rng: np.random.Generator) -> Floats:
        picks = rng.multinomial(units, chances, size=count)
        result = _totals(picks[:, :-1].astype(float), parts.common)
        if rare_units:
            result += _rare_totals(parts, singly, picks[:, -1], is_ratio, rng)
        return result

    rare_steps = min(rare_units, _POISSON_STEPS * parts.rare.shape[1])
    return _Sampler(totals, _BINOMIAL_STEPS * len(chances) + rare_steps)


def _rare_totals(
    parts: _ByRarity, singly: _ByRarity, picks: Ints, is_ratio: bool, rng: np.random.Generator
) -> Floats:
    """The totals of ``picks[draw]`` units taken at random from those with rare values.

    Independent Poisson counts are multinomial given their sum. So where values repeat, most picks
    are made that way, a value at a time, and only the shortfall ``singly``. That is exact.
    """
    from finetti.stats.dirichlet.resampling_kernels import poisson_totals, resampled_totals

    units, start = parts.sizes.sum(), np.zeros((len(picks), 3))
    if units > _POISSON_STEPS * parts.rare.shape[1]:
        rates = parts.counts.astype(float) * max(0.0, 1 - _POISSON_MARGIN / math.sqrt(units))
        start = poisson_totals(parts.rare, parts.edges, _keys(len(picks), rng), rates)
        start[start[:, 2] > picks] = 0
    rest = rng.multinomial(picks - start[:, 2].astype(np.int64), singly.sizes / units)
    keys = _keys(len(picks), rng)
    totals: Floats = resampled_totals(singly.rare, singly.edges, keys, rest, is_ratio)
    return totals + start[:, :2]


def _stick_breaking(columns: Floats, masses: Floats, stop: Event) -> _Sampler:
    alphas = masses.sum(axis=1)
    edges = np.cumsum(masses / alphas[:, None], axis=1)[:, :-1]
    # Each draw also pays Python's overhead, about that of a thousand sticks.
    steps = _STICK_STEPS * (1000 - alphas.max() * math.log(STICK_TOLERANCE))

    def totals(count: int, rng: np.random.Generator) -> Floats:
        result = np.zeros((count, 2))
        for draw, component in enumerate(rng.integers(len(masses), size=count)):
            for pieces in break_stick(alphas[component], STICK_TOLERANCE, rng):
                if stop.is_set():
                    raise CancelledError
                # Places found in order and dealt out at random are as good as independent
                # ones, and several times quicker to look up.
                places = edges[component].searchsorted(np.sort(rng.random(len(pieces))), "right")
                result[draw] += _totals(rng.permutation(pieces), columns.take(places, axis=1))
        return result

    return _Sampler(totals, steps)
