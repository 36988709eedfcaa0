"""The random-effects Poisson model: the parametric rival that Draper mentions for counts."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from finetti.errors import DataError
from finetti.stats.arrays import Floats
from finetti.stats.checks import as_counts
from finetti.teaching.likelihood import Fit, maximum_likelihood

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(48)


def poisson_lognormal(
    values: ArrayLike, treated: ArrayLike, counts: ArrayLike | None = None
) -> Fit:
    """Fit ``y ~ Poisson(exp(intercept + effect * treated + sigma * z))``, z standard normal.

    The parameters are (intercept, effect, sigma), and ``exp(effect)`` is the ratio of the arms'
    means. ``treated`` is 1 or 0 for each of ``values``, which ``counts`` units share.

    Examples
    --------
    >>> fit = poisson_lognormal([0, 1, 4, 0, 1, 4], [0, 0, 0, 1, 1, 1], [50, 20, 10, 50, 20, 10])
    >>> round(float(np.exp(fit.mle[1])), 4)
    1.0
    """
    outcomes = as_counts(values, "The values", size=np.size(values))
    arms = as_counts(treated, "The treatment flags", size=len(outcomes))
    units = np.ones(len(arms)) if counts is None else as_counts(counts, "Counts", size=len(arms))
    if (outcomes % 1).any() or not np.isin(arms, (0, 1)).all():
        raise DataError("The model needs whole values, and treatment flags that are 0 or 1.")
    events = np.bincount(arms.astype(int), units * outcomes, minlength=2)
    if not events.all():
        raise DataError("The model has no maximum unless each arm has a value above zero.")
    (y, arm), index = np.unique([outcomes, arms], axis=1, return_inverse=True)
    shared = np.bincount(index.ravel(), units)

    def log_likelihood(intercept: float, effect: float, sigma: float) -> float:
        return float(shared @ log_chances(y, intercept + effect * arm, sigma))

    control, treatment = np.log(events / np.bincount(arms.astype(int), units))
    return maximum_likelihood(
        lambda *point: log_likelihood(*point) if point[2] >= 0 else -np.inf,
        [control, treatment - control, 0.5],
    )


def log_chances(values: Floats, location: Floats, sigma: float) -> Floats:
    """The log chance of each value under ``Poisson(exp(location + sigma * z))``.

    The Gauss-Hermite rule for z is centred on each integrand's own peak, which is narrow for a
    large value, and whose place has a closed form in Wright's omega function.
    """
    y, centre = values[:, None], location[:, None]
    with np.errstate(divide="ignore"):
        omega = special.wrightomega(centre + sigma**2 * y + 2 * np.log(sigma))
    width = 1 / np.sqrt(1 + omega)
    z = sigma * y - (omega / sigma if sigma else 0) + width * _NODES
    log_rate = centre + sigma * z
    terms = y * log_rate - np.exp(log_rate) + (_NODES**2 - z**2) / 2
    integral = special.logsumexp(terms, b=width * _WEIGHTS / _WEIGHTS.sum(), axis=1)
    return np.asarray(integral - special.gammaln(values + 1))
