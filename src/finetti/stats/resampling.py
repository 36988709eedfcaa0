"""The mean's distribution by simulation: both bootstraps, and stick-breaking.

A draw is a ratio of two weighted totals; for a plain mean the second column is all ones.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from finetti import limits, progress
from finetti.errors import DataError, OptionError
from finetti.stats.arrays import Floats

if TYPE_CHECKING:
    from finetti.stats.atoms import Atoms

Resampling = Literal["bayesian-bootstrap", "bootstrap", "stick-breaking"]

# The share of the stick that may be left unbroken.
STICK_TOLERANCE = 1e-6

WORK = limits.Limit(
    2 * 10**12, "steps (draws × values)", "Ask for fewer --draws, or use --method exact."
)

# A step is one row in a compiled loop. These are what NumPy's samplers cost, in steps. A value
# that fewer units share than its sampler costs is cheaper to resample row by row.
_GAMMA_STEPS, _BINOMIAL_STEPS, _STICK_STEPS = 16, 64, 64
_WORTH_COMPILING = 2 * 10**6
_BATCH_STEPS = 2**24
_STICKS_AT_ONCE = 2**18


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
    >>> from finetti.stats.atoms import Atoms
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
        return _stick_breaking(columns, masses, draws, stop)
    if method == "bayesian-bootstrap":
        return _bayesian_bootstrap(columns, masses, draws)
    if method != "bootstrap":
        raise OptionError(f"{method!r} is not bayesian-bootstrap, bootstrap or stick-breaking.")
    if len(masses) > 1 or (masses % 1).any():
        raise OptionError("The bootstrap needs whole counts. Use --method bayesian-bootstrap.")
    return _bootstrap(columns, masses, draws, is_ratio)


def _check_work(steps: float, draws: int) -> None:
    WORK.check(steps * draws, f"Resampling {draws:,} times")


def _split(
    columns: Floats, masses: Floats, cost: int, draws: int
) -> tuple[Floats, Floats, Floats, float]:
    """The rows of rare values; the other values' columns and masses; and the steps in a draw."""
    counts = masses[0]
    rare = (counts < cost) & (counts % 1 == 0) & (masses == counts).all(axis=0)
    if int(rare.sum()) * draws < _WORTH_COMPILING:
        rare[:] = False
    steps = float(counts[rare].sum() + cost * (~rare).sum())
    _check_work(steps, draws)
    rows = np.repeat(columns, np.where(rare, counts, 0).astype(np.int64), axis=1)
    return rows, columns[:, ~rare], masses[:, ~rare], steps


def _keys(draws: int, rng: np.random.Generator) -> NDArray[np.uint64]:
    return rng.integers(2**64, size=draws, dtype=np.uint64)


def _totals(weights: Floats, columns: Floats) -> Floats:
    # Not a matrix product, whose rounding follows the BLAS library's thread count.
    totals: Floats = np.einsum("...a,ca->...c", weights, columns)
    return totals


def _bayesian_bootstrap(columns: Floats, masses: Floats, draws: int) -> _Sampler:
    rows, common, shapes, steps = _split(columns, masses, _GAMMA_STEPS, draws)

    def totals(count: int, rng: np.random.Generator) -> Floats:
        result = _totals(rng.standard_gamma(shapes[rng.integers(len(shapes), size=count)]), common)
        if rows.size:
            from finetti.stats.resampling_kernels import weighted_totals

            result += weighted_totals(rows, _keys(count, rng))
        return result

    return _Sampler(totals, steps)


def _bootstrap(columns: Floats, masses: Floats, draws: int, is_ratio: bool) -> _Sampler:
    rows, common, (counts,), steps = _split(columns, masses, _BINOMIAL_STEPS, draws)
    units, sizes = int(masses.sum()), counts
    if rows.size:
        from finetti.stats.resampling_kernels import BLOCK, resampled_totals

        # A block of rows is drawn like one common value, and then within itself.
        blocks = np.diff(np.arange(0, rows.shape[1], BLOCK), append=rows.shape[1])
        sizes = np.concatenate([counts, blocks])

    def totals(count: int, rng: np.random.Generator) -> Floats:
        picks = rng.multinomial(units, sizes / units, size=count)
        result = _totals(picks[:, : len(counts)].astype(float), common)
        if rows.size:
            in_blocks = np.ascontiguousarray(picks[:, len(counts) :])
            result += resampled_totals(rows, _keys(count, rng), in_blocks, is_ratio)
        return result

    return _Sampler(totals, steps)


def _stick_breaking(columns: Floats, masses: Floats, draws: int, stop: Event) -> _Sampler:
    alphas = masses.sum(axis=1)
    edges = np.cumsum(masses / alphas[:, None], axis=1)[:, :-1]
    # Each draw also pays Python's overhead, about that of a thousand sticks.
    steps = _STICK_STEPS * (1000 - alphas.max() * math.log(STICK_TOLERANCE))
    _check_work(steps, draws)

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
