"""The hierarchical Dirichlet process on a few classes of values.

With the groups' own distributions integrated out, what is left is the concentration and the base
distribution's share of each class. Their posterior is so near a known form that independent
proposals from it are mostly accepted, and no step's cost depends on the number of units.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from finetti.stats.arrays import Floats, Ints
from finetti.stats.hierarchy.random_effects import Pooling, SigmaPrior, bulk

CHAINS = 4
_WARM_UP = 50
_CELLS = 64
_MODE_STEPS = 30
# Proposals are a little wider than the posterior, so that a chain cannot stick in a tail.
_TEMPER = 0.85
_LEAST_CONCENTRATION = 1e-3
# Past this multiple of the prior's typical concentration, groups are as good as identical.
_MOST_CONCENTRATION = 1e5
# Past this concentration, differences of log-gammas start to lose their digits.
_PRECISE_CONCENTRATION = 1e11


@dataclass(frozen=True, eq=False)
class Classes:
    """Groups' units, sorted into classes of values that all groups share.

    Attributes
    ----------
    counts : (G, C)
    values : (C,)
        Each class's mean over all groups.
    prior : (C,)
        The masses of the base distribution's own Dirichlet prior; positive where a class is empty.
    residuals : (G,)
        Each group's mean distance from its units' class means.
    residual_variance
        The variance of one unit about its class's mean.
    """

    counts: Floats
    values: Floats
    prior: Floats
    residuals: Floats
    residual_variance: float = 0.0

    @property
    def sizes(self) -> Floats:
        """(G,): each group's units."""
        sizes: Floats = self.counts.sum(axis=1)
        return sizes

    @property
    def sd(self) -> float:
        """The SD of one unit, over all groups and the prior."""
        masses = self.counts.sum(axis=0) + self.prior
        shares = masses / masses.sum()
        between = shares @ (self.values - shares @ self.values) ** 2
        return math.sqrt(between + self.residual_variance)

    def residual_pooling(self, concentration: Floats) -> Pooling:
        """The residuals as Gaussian random effects, in units of one unit's residual SD."""
        scale = math.sqrt(self.residual_variance) or math.inf
        return Pooling(self.residuals / scale, self.sizes**-0.5, (concentration + 1) ** -0.5)


@dataclass(frozen=True, eq=False)
class HdpPosterior:
    """Draws of the ``concentration`` (D,) and ``base`` shares (D, C), one chain after another."""

    classes: Classes
    concentration: Floats
    base: Floats
    acceptance: float

    @property
    def sigma(self) -> Floats:
        """Draws of the SD between the groups' true means."""
        return self.classes.sd / np.sqrt(self.concentration + 1)

    def base_mean(self, rng: np.random.Generator) -> Floats:
        """Draws of the base distribution's mean."""
        pooling = self.classes.residual_pooling(self.concentration)
        return self._mean(self.base, rng.normal(pooling.centre, np.sqrt(pooling.variance)))

    def group_means(self, groups: slice, rng: np.random.Generator, *, thin: int = 1) -> Floats:
        """(G, D): draws of the chosen groups' true means."""
        alpha = self.concentration[::thin]
        masses = alpha[:, None] * self.base[::thin] + self.classes.counts[groups, None]
        gammas = rng.standard_gamma(masses)
        within = self.classes.residual_pooling(alpha).groups(np.ones(1))
        residuals = rng.normal(within.locations[groups], within.scales[groups])
        return self._mean(gammas, residuals)

    def new_group_mean(self, rng: np.random.Generator) -> Floats:
        """Draws of the true mean of a group not yet seen."""
        # The floor keeps a draw whose Gammas all underflow from dividing by zero.
        gammas = np.maximum(rng.standard_gamma(self.concentration[:, None] * self.base), 1e-300)
        within = self.classes.residual_pooling(self.concentration).new_group(np.ones(1))
        residuals = rng.normal(within.locations, within.scales)
        return self._mean(gammas, residuals)

    def _mean(self, weights: Floats, residuals: Floats) -> Floats:
        between: Floats = weights @ self.classes.values / weights.sum(axis=-1)
        return between + math.sqrt(self.classes.residual_variance) * residuals


def sample_hdp(
    classes: Classes, sigma_prior: SigmaPrior, draws: int, *, rng: np.random.Generator
) -> HdpPosterior:
    """Sample ``F_i ~ DP(alpha, F_0)`` with ``F_0 ~ DP(gamma, G)``, as Draper proposes.

    On classes this is ``counts_i ~ DirichletMultinomial(alpha * base)`` with
    ``base ~ Dirichlet(prior)``. Groups' means then differ with an SD near ``sd / sqrt(alpha)``,
    which has the prior ``sigma_prior``. The sampler is independence Metropolis-Hastings.

    Examples
    --------
    >>> counts = np.array([[900.0, 100.0], [905.0, 95.0], [898.0, 102.0]])
    >>> classes = Classes(counts, np.array([0.0, 1.0]), np.full(2, 0.5), np.zeros(3))
    >>> rng = np.random.default_rng(1)
    >>> fit = sample_hdp(classes, SigmaPrior("half-cauchy", 0.01), 4000, rng=rng)
    >>> round(float(fit.base_mean(rng).mean()), 2)
    0.1
    """
    target = _Target(classes, sigma_prior)
    length = draws // CHAINS + _WARM_UP
    log_alpha, base, log_proposal = target.propose(CHAINS * length, rng)
    log_weights = (target.log_density(log_alpha, base) - log_proposal).reshape(CHAINS, length)
    visited = np.array([_walk(chain, rng) for chain in log_weights])[:, _WARM_UP:]
    kept = (visited + length * np.arange(CHAINS)[:, None]).ravel()
    acceptance = float((np.diff(visited) > 0).mean())
    return HdpPosterior(classes, np.exp(log_alpha[kept]), base[kept], acceptance)


def _walk(log_weights: Floats, rng: np.random.Generator) -> Ints:
    """The proposal at which a chain stands after each one is offered to it."""
    weights = log_weights.tolist()
    offers = (log_weights + rng.standard_exponential(len(weights))).tolist()
    current, visited = 0, []
    for step, offer in enumerate(offers):
        if offer >= weights[current]:
            current = step
        visited.append(current)
    return np.array(visited)


@dataclass(frozen=True, eq=False)
class _Target:
    """The posterior of log alpha and the base's log-ratios, and an approximation to it."""

    classes: Classes
    sigma_prior: SigmaPrior

    def log_density(self, log_alpha: Floats, base: Floats) -> Floats:
        from scipy.special import gammaln

        classes, alpha = self.classes, self._precise(log_alpha)
        sigma = classes.sd * np.exp(-log_alpha / 2)
        total: Floats = self.sigma_prior.log_density(sigma) + np.log(sigma)
        total += np.log(base) @ classes.prior
        masses = alpha[:, None] * base
        at_masses, at_alpha = gammaln(masses), gammaln(alpha)
        for counts in classes.counts:
            total += (gammaln(masses + counts) - at_masses).sum(axis=1)
            total -= gammaln(alpha + counts.sum()) - at_alpha
        if classes.residual_variance > 0:
            total += classes.residual_pooling(alpha).log_likelihood
        return total

    def laplace(self, log_alpha: Floats) -> tuple[Floats, Floats, Floats]:
        """At each alpha: the base's mode, the curvature in its logs, and alpha's log density."""
        from scipy.special import digamma, polygamma

        counts, prior = self.classes.counts[:, None], self.classes.prior
        alpha = self._precise(log_alpha)[:, None]
        tables = (alpha * counts / (alpha + counts.sum(axis=2, keepdims=True))).sum(axis=0) + prior
        for _ in range(_MODE_STEPS):
            masses = alpha * tables / tables.sum(axis=1, keepdims=True)
            tables = prior + masses * (digamma(masses + counts) - digamma(masses)).sum(axis=0)
        curvature = masses**2 * (polygamma(1, masses) - polygamma(1, masses + counts)).sum(axis=0)
        curvature += prior
        base = masses / alpha
        volume = np.log(curvature).sum(axis=1) + np.log((base**2 / curvature).sum(axis=1))
        return base, curvature, self.log_density(log_alpha, base) - volume / 2

    def propose(self, n: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
        """Log alpha from a histogram, the base from scaled Gammas, and their log density."""
        from scipy.special import gammaln

        low, high = bulk(lambda points: self.laplace(points)[2], *self._range())
        width = (high - low) / _CELLS
        centres = low + width * (np.arange(_CELLS) + 0.5)
        modes, curvature, logs = self.laplace(centres)
        chances = np.exp(_TEMPER * (logs - logs.max()))
        chances /= chances.sum()
        shapes = _TEMPER * curvature
        cell = rng.choice(_CELLS, n, p=chances)
        gammas = np.maximum(rng.standard_gamma(shapes[cell]), 1e-100)
        base = gammas * (modes / shapes)[cell]
        log_shares = np.log(gammas / gammas.sum(axis=1, keepdims=True))
        constant = gammaln(shapes.sum(axis=1)) - gammaln(shapes).sum(axis=1)
        return (
            centres[cell] + width * rng.uniform(-0.5, 0.5, n),
            base / base.sum(axis=1, keepdims=True),
            np.log(chances[cell]) + constant[cell] + np.vecdot(shapes[cell], log_shares),
        )

    def _range(self) -> tuple[float, float]:
        typical = (self.classes.sd / self.sigma_prior.scale) ** 2
        least = typical if self.sigma_prior.family == "uniform" else _LEAST_CONCENTRATION
        return math.log(least), math.log(_MOST_CONCENTRATION * max(typical, 1.0))

    def _precise(self, log_alpha: Floats) -> Floats:
        """Alpha, held where it so dwarfs the groups that the likelihood has levelled off."""
        most = max(_PRECISE_CONCENTRATION, 100 * float(self.classes.sizes.max()))
        return np.minimum(np.exp(log_alpha), most)


def tightest_classes(count: Floats, mean: Floats, most: int) -> Ints:
    """Join sorted runs of units into at most ``most`` classes that leave the least variance.

    Returns each run's class. Dynamic programming finds the best split exactly.

    >>> tightest_classes(np.ones(5), np.array([0.0, 1, 10, 11, 50]), 3).tolist()
    [0, 0, 1, 1, 2]
    """
    if len(count) <= most:
        return np.arange(len(count))
    centred = mean - count @ mean / count.sum()
    units, totals = (np.concatenate([[0.0], np.cumsum(x)]) for x in (count, count * centred))
    span = units - units[:, None]
    # explained[i, j] is the sum of squares that a class of runs i to j - 1 accounts for.
    explained = np.full_like(span, -np.inf)
    np.divide((totals - totals[:, None]) ** 2, span, explained, where=span > 0)
    best, starts = explained[0], []
    for _ in range(most - 1):
        joined = best[:, None] + explained
        starts.append(joined.argmax(axis=0))
        best = joined.max(axis=0)
    cuts, end = np.zeros(len(count), dtype=np.int64), len(count)
    for start in reversed(starts):
        end = start[end]
        cuts[end] = 1
    return np.cumsum(cuts)
