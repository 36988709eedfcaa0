from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import gammaln

from finetti.stats.hierarchy.hdp import Classes, sample_hdp, tightest_classes
from finetti.stats.hierarchy.random_effects import SigmaPrior, fit_random_effects

VALUES = np.array([0.0, 1.0, 2.0, 7.0])
# 1 / sqrt(alpha) is half-normal with this scale, between the ends of the sampler's range.
SCALE = 0.3
ALPHAS = np.geomspace(1e-3, 1e5 / SCALE**2, 600)
PRIOR = stats.halfnorm.pdf(ALPHAS**-0.5, scale=SCALE) * ALPHAS**-0.5


def fit(counts, prior, draws, rng):
    classes = Classes(counts.astype(float), VALUES, prior, np.zeros(len(counts)))
    return sample_hdp(classes, SigmaPrior("half-normal", SCALE * classes.sd), draws, rng=rng)


def restaurant_gibbs(counts, prior, sweeps, rng):
    """Seat every unit at a table, then draw the base and alpha given the tables."""
    kinds = np.repeat(np.tile(np.arange(len(VALUES)), len(counts)), counts.ravel())
    already_seated = np.concatenate([np.arange(count) for count in counts.ravel()])
    fixed = np.log(PRIOR + 1e-300) + sum(
        gammaln(ALPHAS) - gammaln(ALPHAS + n) for n in counts.sum(1)
    )
    alpha, base = 10.0, np.full(len(VALUES), 1 / len(VALUES))
    for _ in range(sweeps):
        mass = alpha * base[kinds]
        opens = rng.random(len(kinds)) < mass / (mass + already_seated)
        base = rng.dirichlet(prior + np.bincount(kinds, opens, len(VALUES)))
        alpha = ALPHAS[np.argmax(fixed + opens.sum() * np.log(ALPHAS) + rng.gumbel(size=600))]
        groups = rng.dirichlet(alpha * base + counts[0]), base, rng.dirichlet(alpha * base)
        yield alpha, *(np.array(groups) @ VALUES)


@pytest.mark.parametrize(
    "counts", [[[9, 4, 1, 0], [7, 5, 2, 0], [8, 3, 3, 0]], [[2, 3, 9, 1], [14, 2, 0, 0]]]
)
def test_agrees_with_a_slow_sampler_that_seats_every_unit(counts):
    rng = np.random.default_rng(1)
    counts, prior = np.array(counts), np.array([0.5, 0, 0, 0.5])
    slow = np.array(list(restaurant_gibbs(counts, prior, 20_000, rng)))[200:].T
    ours = fit(counts, prior, 40_000, rng)
    own = ours.group_means(slice(1), rng)[0]
    fast = ours.concentration, own, ours.base_mean(rng), ours.new_group_mean(rng)
    for theirs, draws in zip(slow, fast, strict=True):
        for point in np.quantile(draws, [0.05, 0.25, 0.5, 0.75, 0.95]):
            batches = (theirs <= point).reshape(30, -1).mean(axis=1)
            error = np.hypot(batches.std(ddof=1) / np.sqrt(30), 0.5 / np.sqrt(20_000))
            assert batches.mean() == pytest.approx(np.mean(draws <= point), abs=4 * error)


def test_simulation_based_calibration():
    rng, prior, ranks = np.random.default_rng(2), np.ones(4), []
    for _ in range(300):
        alpha, base = rng.choice(ALPHAS, p=PRIOR / PRIOR.sum()), rng.dirichlet(prior)
        groups = rng.dirichlet(alpha * base, 3)
        counts = rng.multinomial(40, groups)
        if np.count_nonzero(counts.sum(axis=0)) > 1:
            ours = fit(counts, prior, 400, rng)
            draws = ours.concentration, ours.base_mean(rng), ours.group_means(slice(1), rng)
            truths = alpha, base @ VALUES, groups[0] @ VALUES
            ranks.append([np.mean(d < truth) for d, truth in zip(draws, truths, strict=True)])
    for column in np.array(ranks).T:
        assert stats.chisquare(np.histogram(column, 10, (0, 1))[0]).pvalue > 0.001


def test_with_one_class_it_is_the_gaussian_model():
    rng = np.random.default_rng(3)
    sizes, means = np.array([1e4, 2e4, 5e3, 1e4]), np.array([0.03, -0.02, 0.05, 0.0])
    prior = SigmaPrior("uniform", 0.05)
    ours = sample_hdp(
        Classes(sizes[:, None], np.zeros(1), np.zeros(1), means, 4.0), prior, 40_000, rng=rng
    )
    exact = fit_random_effects(means, 2 / np.sqrt(sizes), prior)
    pairs = (
        (ours.sigma, exact.sigma),
        (ours.base_mean(rng), exact.mean),
        (ours.group_means(slice(1), rng)[0], exact.groups[0]),
    )
    for draws, posterior in pairs:
        assert stats.kstest(draws, posterior.cdf).statistic < 0.012


@given(
    st.lists(
        st.tuples(st.integers(-50, 50), st.integers(1, 1000)),
        min_size=4,
        max_size=8,
        unique_by=lambda run: run[0],
    )
)
def test_no_split_leaves_less_variance_than_the_one_found(runs):
    mean, count = np.array(sorted(runs), dtype=float).T

    def left(kind):
        centres = np.bincount(kind, count * mean) / np.bincount(kind, count)
        return count @ (mean - centres[kind]) ** 2

    places = np.arange(len(mean))
    splits = [np.searchsorted(cuts, places, "right") for cuts in combinations(places[1:], 2)]
    assert left(tightest_classes(count, mean, 3)) == pytest.approx(min(map(left, splits)))
