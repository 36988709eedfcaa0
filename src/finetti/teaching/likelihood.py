"""Fisher's summary of a likelihood: its maximum, its curvature there, and the Wald interval."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import differentiate, optimize, special

from finetti.errors import DataError
from finetti.notes import Note
from finetti.stats.arrays import Floats
from finetti.stats.checks import as_counts, as_numbers, as_size, interval_tail
from finetti.teaching.conjugate import Beta

# A search that moves less than this many steps has confirmed the one before.
_SETTLED = 1e-3
_JEFFREYS = Beta(0.5, 0.5)


def _wald(estimate: Any, standard_error: Any, level: float) -> tuple[Any, Any]:
    reach = -float(special.ndtri(interval_tail(level))) * standard_error
    return estimate - reach, estimate + reach


@dataclass(frozen=True)
class Bernoulli:
    """The likelihood of a chance p, from ``successes`` 1s among ``n`` observations.

    It is ``p**s * (1 - p)**(n - s)``, so the number of successes s is a sufficient statistic.

    Examples
    --------
    >>> deaths = Bernoulli(72, 400)
    >>> deaths.mle, round(deaths.information)
    (0.18, 2710)
    >>> [round(end, 3) for end in deaths.wald_interval()]
    [0.142, 0.218]
    >>> deaths.posterior()
    Beta(ones=72.5, zeros=328.5)
    """

    successes: int
    n: int

    def __post_init__(self) -> None:
        if not as_size(self.successes, "successes") <= as_size(self.n, "n") > 0:
            raise DataError(f"{self} needs an observation, and no more successes than n.")

    @classmethod
    def of(cls, observations: ArrayLike) -> Bernoulli:
        """The likelihood of a list of 0s and 1s."""
        values = as_numbers(observations, "The observations")
        if not np.isin(values, (0, 1)).all():
            raise DataError("The Bernoulli model needs observations that are all 0 or 1.")
        return cls(int(values.sum()), values.size)

    @property
    def sufficient_statistic(self) -> int:
        """All that the likelihood needs of the observations, given their number."""
        return self.successes

    def likelihood(self, p: ArrayLike) -> Any:
        """The chance of the observed sequence, at each ``p``."""
        return np.exp(self.log_likelihood(p))

    def log_likelihood(self, p: ArrayLike) -> Any:
        """``s * log(p) + (n - s) * log(1 - p)``."""
        chance, failures = _chances(p), self.n - self.successes
        return special.xlogy(self.successes, chance) + special.xlog1py(failures, -chance)

    def score(self, p: ArrayLike) -> Any:
        """The log-likelihood's slope, ``s / p - (n - s) / (1 - p)``."""
        chance, failures = _chances(p), self.n - self.successes
        with np.errstate(divide="ignore"):
            rise = self.successes / chance if self.successes else 0
            return rise - (failures / (1 - chance) if failures else 0)

    @property
    def mle(self) -> float:
        """The maximum likelihood estimate, ``s / n``."""
        return self.successes / self.n

    @property
    def information(self) -> float | None:
        """The observed information, ``n / (mle * (1 - mle))``; None at 0 or n successes."""
        return None if self.notes else self.n**3 / (self.successes * (self.n - self.successes))

    @property
    def variance(self) -> float | None:
        """The estimate's variance in repeated sampling, ``1 / information``."""
        return self.information and 1 / self.information

    @property
    def standard_error(self) -> float | None:
        """The square root of ``variance``."""
        return self.variance and math.sqrt(self.variance)

    def wald_interval(self, *, level: float = 0.95) -> tuple[float, float] | None:
        """``mle ± z * standard_error``; None where that is unusable, and ``notes`` says why."""
        return None if self.notes else _wald(self.mle, self.standard_error, level)

    def posterior(self, prior: Beta = _JEFFREYS) -> Beta:
        """The posterior of p, under Jeffreys' prior unless another is given."""
        return prior.update(self.successes, self.n)

    @property
    def notes(self) -> tuple[Note, ...]:
        """Why the Wald interval is unusable, if it is."""
        if 0 < self.successes < self.n:
            return ()
        reason = f"with {self.successes:,} successes in {self.n:,} it would have no width"
        return (Note("wald_unusable", f"The Wald interval is unusable: {reason}."),)


def _chances(p: ArrayLike) -> Floats:
    chances = as_counts(p, "Chances")
    if (chances > 1).any():
        raise DataError("Chances cannot be above 1.")
    return chances


@dataclass(frozen=True, eq=False)
class Fit:
    """The maximum of a log-likelihood in k parameters.

    Attributes
    ----------
    mle : (k,)
    maximum
        The log-likelihood at ``mle``.
    information : (k, k)
        The observed information: minus the second derivatives at ``mle``. It is None, as is all
        that follows from it, where the maximum is not a smooth peak; ``notes`` then says so.
    """

    mle: Floats
    maximum: float
    information: Floats | None
    log_likelihood: Callable[..., float] = field(repr=False)
    notes: tuple[Note, ...] = ()

    def likelihood(self, *parameters: float) -> float:
        """The likelihood, as a fraction of its maximum."""
        return math.exp(self.log_likelihood(*parameters) - self.maximum)

    def score(self, *parameters: float) -> Floats:
        """The log-likelihood's gradient."""
        point = np.array(parameters, dtype=float)
        steps = _steps(self.log_likelihood, point)
        with np.errstate(all="ignore"):
            local = _rescaled(self.log_likelihood, point, steps)
            return np.asarray(differentiate.jacobian(local, 0 * point).df / steps)

    @property
    def covariance(self) -> Floats | None:
        """The estimates' covariance in repeated sampling: the inverse of ``information``."""
        return None if self.information is None else np.linalg.inv(self.information).astype(float)

    @property
    def standard_error(self) -> Floats | None:
        """Each estimate's standard error."""
        return None if self.covariance is None else np.sqrt(np.diag(self.covariance))

    def wald_interval(self, *, level: float = 0.95) -> Floats | None:
        """``mle ± z * standard_error``, with a row for each parameter."""
        return None if self.notes else np.column_stack(_wald(self.mle, self.standard_error, level))


def maximum_likelihood(log_likelihood: Callable[..., float], start: ArrayLike) -> Fit:
    """Maximise ``log_likelihood(a, b, ...)``, a function of a few numbers, from ``start``.

    Outside the parameters' range the function may return NaN or minus infinity, or raise the
    ValueError that ``math.log`` does. The search finds a local maximum.

    Examples
    --------
    Five waiting times that total 20, with an unknown rate:

    >>> fit = maximum_likelihood(lambda rate: 5 * np.log(rate) - 20 * rate, start=1)
    >>> fit.mle.round(6).tolist(), fit.information.round(3).tolist()
    ([0.25], [[80.0]])
    """
    point = np.atleast_1d(as_numbers(start, "The starting values"))
    with np.errstate(all="ignore"):
        if not np.isfinite(log_likelihood(*point)):
            raise DataError(f"The log-likelihood is not finite at {point}. Start somewhere else.")
        function = _minus_infinity_outside(log_likelihood)
        # Each search is in units that suit where the last one ended.
        steps = _steps(function, point)
        for _ in range(3):
            move = _climb(_rescaled(function, point, steps), len(point))
            point = point + steps * move
            if np.abs(move).max() < _SETTLED:
                break
            steps = _steps(function, point)
        information = _information(function, point, steps)
    reason = (
        "The Wald interval is unusable: the search ended at an edge, on a ridge or on a slope, "
        "not at a smooth peak. Try another start, or other parameters."
    )
    notes = (Note("wald_unusable", reason),) if information is None else ()
    return Fit(point, function(*point), information, function, notes)


def _minus_infinity_outside(log_likelihood: Callable[..., float]) -> Callable[..., float]:
    def guarded(*parameters: float) -> float:
        try:
            with np.errstate(all="ignore"):
                value = float(log_likelihood(*parameters))
        except (ValueError, ArithmeticError):
            return -math.inf
        return value if math.isfinite(value) else -math.inf

    return guarded


def _steps(function: Callable[..., float], point: Floats) -> Floats:
    """For each parameter, a step that stays in range and bends the function by under a half.

    At a peak that is just under a standard error, whatever the parameter's units.
    """
    middle = function(*point)

    def is_gentle(move: Floats) -> bool:
        return abs(function(*(point + move)) + function(*(point - move)) - 2 * middle) < 0.5

    steps = 1e6 * np.maximum(np.abs(point), 1)
    for index, axis in enumerate(np.eye(len(point))):
        while steps[index] > 1e-100 and not is_gentle(steps[index] * axis):
            steps[index] /= 2
    return steps


def _rescaled(
    function: Callable[..., float], point: Floats, steps: Floats
) -> Callable[[Floats], Floats]:
    """``function`` in steps from ``point``, taking parameters down the first axis as SciPy does."""
    middle = function(*point)
    return lambda moves: np.apply_along_axis(
        lambda move: function(*(point + steps * move)) - middle, 0, moves
    )


def _climb(local: Callable[[Floats], Floats], size: int) -> Floats:
    simplex = np.eye(size + 1, size, k=-1)
    options = {"initial_simplex": simplex, "xatol": 1e-8, "fatol": math.inf}
    found = optimize.minimize(
        lambda x: -local(x), simplex[0], method="Nelder-Mead", options=options
    )
    return np.asarray(found.x)


def _information(function: Callable[..., float], point: Floats, steps: Floats) -> Floats | None:
    here = np.zeros(len(point))
    local = _rescaled(function, point, steps)
    slope = differentiate.jacobian(local, here, maxiter=1, initial_step=0.25).df
    found = differentiate.hessian(local, here, maxiter=2, order=4, initial_step=0.25)
    bend = -(found.ddf + found.ddf.T) / 2
    if not np.isfinite(bend).all():
        return None
    # Refining the differences changes the bend at a kink, and not at a smooth peak.
    is_peak = np.linalg.eigvalsh(bend)[0] > max(1e-9, 20 * found.error.max())
    if not is_peak or slope @ np.linalg.solve(bend, slope) > 1e-4:
        return None
    return np.asarray(bend / np.outer(steps, steps))
