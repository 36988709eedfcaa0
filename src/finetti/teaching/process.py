"""The Dirichlet process: uncertainty about a whole distribution."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from finetti import limits, progress
from finetti.errors import DataError, OptionError
from finetti.stats.arrays import Floats, Seed, expit
from finetti.stats.checks import as_counts, as_numbers, draw_count
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.cdf_band import CdfBand
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.dirichlet.mean import DirichletMean, dirichlet_means
from finetti.stats.dirichlet.resampling import STICK_TOLERANCE, break_stick
from finetti.stats.distributions.distribution import CdfTable, Distribution

# A trapezoid rule in log-odds, which integrates smooth quantile functions almost exactly.
_STRETCH = np.linspace(-2.9, 2.9, 601)
_CHANCES = expit(2.5 * np.sinh(_STRETCH))
_WIDTHS = _CHANCES * (1 - _CHANCES) * np.cosh(_STRETCH)


@dataclass(frozen=True, eq=False)
class RandomDistribution:
    """One draw of F: ``weights``, which sum to 1, on ``values``, which rise.

    ``truncation_error`` is the weight that unbroken sticks held, now spread over the rest. No
    chance under this draw is further than that from its value with every stick broken.
    """

    values: Floats
    weights: Floats
    truncation_error: float

    @classmethod
    def of(cls, values: Floats, pieces: Floats) -> RandomDistribution:
        """Pool the ``pieces`` of a unit stick that fell on the same value."""
        points, weights = _pooled(values, pieces)
        total = float(weights.sum())
        return cls(points, weights / total, max(0.0, 1 - total))

    def cdf(self, x: Any) -> Any:
        """The weight at or below ``x``."""
        return CdfTable.discrete(self.values, self.weights).cdf(x)


class DirichletProcess:
    """DP(alpha, base): a random distribution F that averages ``base`` and is worth alpha values.

    Parameters
    ----------
    alpha
        The prior sample size, above zero. For the limit at zero, see `empirical`.
    base
        A SciPy or finetti distribution, a list of values, or a mapping from value to weight.

    Examples
    --------
    >>> from scipy import stats
    >>> posterior = DirichletProcess(2, stats.expon(scale=10)).update([0, 0, 3, 8, 0, 9])
    >>> posterior.alpha, round(posterior.mean_distribution().mean, 4)
    (8.0, 5.0)
    >>> largest = posterior.distribution_of(lambda values, weights: weights.max(), rng=1)
    >>> round(largest.mean, 1)
    0.4
    """

    def __init__(self, alpha: float, base: Any) -> None:
        if not 0 < as_numbers(alpha, "alpha") < math.inf:
            raise OptionError("alpha must be above 0. DirichletProcess.empirical is the limit.")
        # The base measure has two parts: a distribution with a mass, and masses on points.
        self._law, self._law_mass = None, 0.0
        self._values = self._masses = np.empty(0)
        if hasattr(base, "cdf"):
            self._law, self._law_mass = _Law.of(base), float(alpha)
            return
        if isinstance(base, Mapping):
            base = Atoms(np.array(list(base)), np.array(list(base.values())))
        values, weights = (base.values, base.masses) if isinstance(base, Atoms) else (base, None)
        self._values, weights = _pooled(*_sample(values, weights))
        if not weights.size:
            raise DataError("A Dirichlet process needs at least one value with some weight.")
        self._masses = alpha * weights / weights.sum()

    @classmethod
    def empirical(cls, values: ArrayLike, counts: ArrayLike | None = None) -> DirichletProcess:
        """Draper's DP(n, F_n): the posterior of any prior as its alpha falls to zero."""
        data = Atoms(*_sample(values, counts))
        return cls(float(data.masses.sum()) or 1.0, data)

    def __repr__(self) -> str:
        parts = [f"{self._values.size:,} values"] if self._values.size else []
        base = " and ".join([self._law.name, *parts] if self._law else parts)
        return f"DirichletProcess(alpha={self.alpha:g}, base={base})"

    @property
    def alpha(self) -> float:
        """How many observations this is worth."""
        return self._law_mass + float(self._masses.sum())

    def update(self, values: ArrayLike, counts: ArrayLike | None = None) -> DirichletProcess:
        """Draper's posterior, ``DP(alpha + n, (alpha * base + n * F_n) / (alpha + n))``."""
        points = Atoms(self._values, self._masses) + Atoms(*_sample(values, counts))
        posterior = copy.copy(self)
        posterior._values, posterior._masses = _pooled(points.values, points.masses)
        return posterior

    def atoms(self) -> Atoms:
        """The base as atoms whose masses sum to alpha, which makes this a ``prior``."""
        points = Atoms(self._values, self._masses)
        return points + self._law.atoms(self._law_mass) if self._law else points

    def mean_distribution(self) -> Distribution:
        """The distribution of F's mean, computed with no random numbers."""
        atoms = self.atoms()
        if self.alpha >= 2 or atoms.values.size <= 50:
            return dirichlet_means([atoms])[0]
        # So faint a process has a cusp at every atom, and tracing them all would take a minute.
        base = CdfTable.discrete(atoms.values, atoms.masses)
        x = np.unique(base.quantile(np.concatenate([[0], _CHANCES[1::3], [1]])))
        odds = log_odds_positive(x[:, None] - atoms.values, atoms.masses)
        chances = np.maximum.accumulate(expit(odds))
        return DirichletMean(atoms, CdfTable(x, chances))

    def cdf_band(self, x: ArrayLike, *, level: float = 0.95) -> CdfBand:
        """Exact intervals for F(x) at each ``x``, about the base's CDF."""
        points = np.atleast_1d(as_numbers(x, "The points"))
        totals = np.concatenate([[0], np.cumsum(self._masses)])
        below = totals[np.searchsorted(self._values, points, "right")]
        if self._law:
            below = below + self._law_mass * self._law.cdf(points)
        return CdfBand.of(points, below, totals[-1] + self._law_mass, level)

    def stick_breaking(
        self, *, tolerance: float = STICK_TOLERANCE, rng: Seed = None
    ) -> RandomDistribution:
        """One F by Sethuraman's construction, stopped when under ``tolerance`` is left.

        That takes about ``alpha * log(1 / tolerance)`` sticks.
        """
        rng = np.random.default_rng(rng)
        pieces = _pieces(self.alpha, tolerance, rng)
        return RandomDistribution.of(self._from_base(len(pieces), rng), pieces)

    def draw(self, *, tolerance: float = STICK_TOLERANCE, rng: Seed = None) -> RandomDistribution:
        """One F, by the quickest route: Dirichlet weights on points, and sticks for the rest."""
        rng = np.random.default_rng(rng)
        if self._law is None:
            return RandomDistribution(self._values, rng.dirichlet(self._masses), 0.0)
        shares = rng.dirichlet(np.append(self._masses, self._law_mass))
        pieces = shares[-1] * _pieces(self._law_mass, tolerance, rng)
        values = np.append(self._values, self._law.quantile(rng.random(len(pieces))))
        return RandomDistribution.of(values, np.append(shares[:-1], pieces))

    def distribution_of(
        self, function: Callable[[Floats, Floats], float], *, draws: int = 4000, rng: Seed = None
    ) -> CdfTable:
        """The distribution of ``function(values, weights)`` over draws of F, whose values rise."""
        rng = np.random.default_rng(rng)
        results = np.empty(draw_count(draws))
        if not draws:
            raise OptionError("A distribution needs at least one draw.")
        for index in range(len(results)):
            drawn = self.draw(rng=rng)
            results[index] = function(drawn.values.copy(), drawn.weights)
            progress.report("Drawing", index + 1, draws)
        return CdfTable.discrete(as_numbers(results, "The function's results"))

    def polya_urn(self, n: int, *, rng: Seed = None) -> Floats:
        """The next ``n`` observations, with F integrated out.

        After i of them, the next comes from the base with chance ``alpha / (alpha + i)``, and
        otherwise repeats one of the i.
        """
        rng = np.random.default_rng(rng)
        turn = np.arange(draw_count(n))
        ball = rng.random(len(turn)) * (self.alpha + turn)
        source = np.minimum(ball, turn).astype(np.int64)
        while (source != source[source]).any():
            source = source[source]
        first, copies = np.unique(source, return_inverse=True)
        return self._from_base(len(first), rng)[copies]

    def _from_base(self, n: int, rng: np.random.Generator) -> Floats:
        chances = np.append(self._masses, self._law_mass) / self.alpha
        places = rng.choice(len(chances), n, p=chances)
        values, fresh = np.append(self._values, 0.0)[places], places == len(self._values)
        if self._law:
            values[fresh] = self._law.quantile(rng.random(int(fresh.sum())))
        return values


@dataclass(frozen=True)
class _Law:
    """What the process needs of a distribution, whichever library it comes from."""

    name: str
    cdf: Callable[[Floats], Floats]
    quantile: Callable[[Floats], Floats]

    @classmethod
    def of(cls, base: Any) -> _Law:
        inverses = [getattr(base, n) for n in ("ppf", "icdf", "quantile") if hasattr(base, n)]
        try:
            as_numbers(inverses[0](0.5), "The base's quantiles")
        except (IndexError, TypeError) as error:
            raise OptionError(
                "The base must be a distribution of one number with its parameters filled in, "
                "such as scipy.stats.gamma(2)."
            ) from error
        name = getattr(getattr(base, "dist", None), "name", type(base).__name__)
        return cls(name, base.cdf, inverses[0])

    def atoms(self, mass: float) -> Atoms:
        values, weights = _pooled(as_numbers(self.quantile(_CHANCES), "The base's tails"), _WIDTHS)
        if len(values) < len(_CHANCES) / 2:
            # So many ties mean a discrete law, whose own masses are better than the rule's.
            weights = np.diff(self.cdf(values), prepend=0)
        return Atoms(values, mass * weights / weights.sum())


def _sample(values: ArrayLike, counts: ArrayLike | None) -> tuple[Floats, Floats]:
    points = np.atleast_1d(as_numbers(values, "The values"))
    if points.ndim > 1:
        raise DataError(f"The values must be a flat list, not of shape {points.shape}.")
    counts = np.ones(len(points)) if counts is None else counts
    return points, as_counts(counts, "The counts or weights", size=len(points))


def _pooled(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    points, index = np.unique(values[weights > 0], return_inverse=True)
    return points, np.bincount(index, weights[weights > 0]).astype(float)


def _pieces(alpha: float, tolerance: float, rng: np.random.Generator) -> Floats:
    if not 0 < tolerance < 1:
        raise OptionError(f"The tolerance must be between 0 and 1, such as 1e-6, not {tolerance}.")
    # Sorting and pooling keep several arrays of this length.
    limits.NUMBERS_HELD.check(
        -4 * alpha * math.log(tolerance), f"Stick-breaking with alpha = {alpha:g}"
    )
    return np.concatenate(list(break_stick(alpha, tolerance, rng)))
