"""The conjugate models for exchangeable categories: Beta-binomial and Dirichlet-multinomial."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from finetti.errors import DataError, OptionError
from finetti.stats.arrays import Floats, Seed
from finetti.stats.checks import as_counts, as_numbers, as_size, draw_count
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.distributions.distribution import Distribution


@dataclass(frozen=True)
class Beta(Distribution):
    """Uncertainty about a chance: density proportional to ``p**(ones-1) * (1-p)**(zeros-1)``.

    It acts like a data set of ``ones`` 1s and ``zeros`` 0s. The 1s come first, as is usual;
    Draper lists the 0s first.

    Examples
    --------
    >>> posterior = Beta(1, 1).update(72, 400)
    >>> posterior
    Beta(ones=73, zeros=329)
    >>> posterior.quantile([0.025, 0.975]).round(3).tolist()
    [0.145, 0.221]
    """

    ones: float
    zeros: float

    def __post_init__(self) -> None:
        if not (0 < self.ones < math.inf and 0 < self.zeros < math.inf):
            raise OptionError(f"{self} needs two masses above zero. Try 0.001 for a diffuse one.")

    @property
    def sample_size(self) -> float:
        """How many observations this is worth: ``ones + zeros``."""
        return self.ones + self.zeros

    def update(self, successes: float, n: float) -> Beta:
        """The posterior after ``successes`` 1s among ``n`` observations."""
        as_counts([successes, n - successes], "The numbers of successes and failures")
        return Beta(self.ones + successes, self.zeros + (n - successes))

    def predictive(self, n: int) -> Any:
        """The number of 1s among ``n`` new observations, as a ``scipy.stats.betabinom``."""
        return stats.betabinom(as_size(n, "n"), self.ones, self.zeros)

    def atoms(self) -> Atoms:
        """The same masses on 0 and 1, which makes this a ``prior`` for ``compare``."""
        return Atoms(np.array([0.0, 1.0]), np.array([self.zeros, self.ones], dtype=float))

    def density(self, p: ArrayLike) -> Any:
        """The density at ``p``."""
        return np.exp(stats.beta.logpdf(p, self.ones, self.zeros))

    @property
    def mean(self) -> float:
        return self.ones / self.sample_size

    @property
    def sd(self) -> float:
        return math.sqrt(self.ones * self.zeros / (self.sample_size + 1)) / self.sample_size

    def _cdf(self, x: Floats) -> Floats:
        return np.asarray(special.betainc(self.ones, self.zeros, np.clip(x, 0, 1)))

    def _quantile(self, p: Floats) -> Floats:
        return np.asarray(special.betaincinv(self.ones, self.zeros, p))

    def _draws(self, n: int, rng: np.random.Generator) -> Floats:
        return rng.beta(self.ones, self.zeros, n)


class Dirichlet:
    """Uncertainty about the shares of categories: density proportional to ``prod(p**(mass-1))``.

    Parameters
    ----------
    masses
        A mass above zero for each category. A mapping names the categories, which need not be
        numbers; otherwise they are 0, 1, 2, ...

    Examples
    --------
    >>> plans = Dirichlet({"free": 1, "pro": 1, "team": 1}).observe(["pro", "free", "pro"])
    >>> plans
    Dirichlet({'free': 2.0, 'pro': 3.0, 'team': 1.0})
    >>> plans.share("pro").mean
    0.5
    """

    def __init__(self, masses: Mapping[Any, float] | Iterable[float]) -> None:
        named = dict(masses) if isinstance(masses, Mapping) else dict(enumerate(masses))
        self.categories: tuple[Hashable, ...] = tuple(named)
        self.masses = as_counts(list(named.values()), "The masses", size=len(named))
        if len(named) < 2 or not self.masses.all():
            raise OptionError(
                "A Dirichlet needs two or more masses, all above zero. Try 0.001 for a diffuse one."
            )

    def __repr__(self) -> str:
        return f"Dirichlet({dict(zip(self.categories, self.masses.tolist(), strict=True))})"

    @property
    def sample_size(self) -> float:
        """How many observations this is worth: the sum of the masses."""
        return float(self.masses.sum())

    def update(self, counts: Mapping[Any, float] | ArrayLike) -> Dirichlet:
        """The posterior, Dirichlet(masses + counts). Give counts by name, or all in order."""
        if isinstance(counts, Mapping):
            self._require(counts)
            counts = [counts.get(category, 0) for category in self.categories]
        masses = self.masses + as_counts(counts, "The counts", size=len(self.masses))
        return Dirichlet(dict(zip(self.categories, masses, strict=True)))

    def observe(self, observations: Iterable[Hashable]) -> Dirichlet:
        """The posterior after ``observations``, each of which is a category."""
        return self.update(Counter(observations))

    @property
    def mean(self) -> Floats:
        """The expected shares, which are also the chances for the next observation."""
        return self.masses / self.sample_size

    @property
    def covariance(self) -> Floats:
        """The shares' covariance, ``(diag(mean) - outer(mean, mean)) / (sample_size + 1)``."""
        return (np.diag(self.mean) - np.outer(self.mean, self.mean)) / (self.sample_size + 1)

    @property
    def sd(self) -> Floats:
        """The shares' standard deviations."""
        return np.sqrt(self.mean * (1 - self.mean) / (self.sample_size + 1))

    def share(self, category: Hashable) -> Beta:
        """The distribution of one category's share."""
        self._require([category])
        place = self.categories.index(category)
        return Beta(float(self.masses[place]), float(np.delete(self.masses, place).sum()))

    def draws(self, n: int, *, rng: Seed = None) -> Floats:
        """``n`` draws of the shares, one in each row."""
        return np.random.default_rng(rng).dirichlet(self.masses, draw_count(n, len(self.masses)))

    def predictive(self, n: int) -> Any:
        """The counts among ``n`` new observations, as a ``scipy.stats.dirichlet_multinomial``."""
        return stats.dirichlet_multinomial(self.masses, as_size(n, "n"))

    def atoms(self, values: ArrayLike | None = None) -> Atoms:
        """The masses on ``values``, or on the categories themselves if they are numbers."""
        points = as_numbers(self.categories if values is None else values, "The categories' values")
        if points.shape != self.masses.shape:
            raise DataError(f"Give one value for each of the {len(self.masses):,} categories.")
        return Atoms(points, self.masses)

    def mean_distribution(self, values: ArrayLike | None = None) -> Distribution:
        """The exact distribution of the population mean, ``sum(shares * values)``."""
        return dirichlet_means([self.atoms(values)])[0]

    def _require(self, categories: Iterable[Hashable]) -> None:
        known = set(self.categories)
        for category in categories:
            if category not in known:
                raise DataError(f"{category!r} is not a category here. Give it a prior mass.")
