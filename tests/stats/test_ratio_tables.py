"""Means and ratios, reduced once and in batches, against the integral at each point."""

import numpy as np
import pytest

from finetti.stats.arrays import expit
from finetti.stats.dirichlet.atoms import Atoms, reduce_all
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.dirichlet.mean import dirichlet_means


@pytest.mark.parametrize("units_each", [1, 30, 10**7])
@pytest.mark.parametrize("sigma", [0.5, 3])
@pytest.mark.parametrize("ends", [[[0.5, 0.5]], [[0.1, 0.9], [0.9, 0.1]]])
def test_a_ratio_of_many_atoms_keeps_its_accuracy(units_each, sigma, ends):
    rng = np.random.default_rng(0)
    sizes = rng.poisson(3, 2000) + 1.0
    own = Atoms(sizes * rng.lognormal(0, sigma, 2000), np.full(2000, float(units_each)), sizes)
    atoms = own + Atoms(np.array([0.0, own.values.max()]), np.array(ends), np.ones(2))
    assert_accurate(*dirichlet_means([atoms]))


def assert_accurate(ratio, chances=(1e-4, 0.025, 0.3, 0.5, 0.975, 1 - 1e-4)):
    points, atoms = ratio.quantile(list(chances)), ratio.atoms
    exact = log_odds_positive(points[:, None] * atoms.sizes - atoms.values, atoms.masses)
    assert ratio.cdf(points) == pytest.approx(expit(exact), abs=3e-5)


SIZES = {
    "counts": lambda rng, n: rng.poisson(3, n) + 0.0,
    "heavy": lambda rng, n: np.ceil(rng.pareto(1.1, n)),
    "alike": lambda rng, n: 1.0 + (np.arange(n) % 100 == 1),
}
VALUES = {
    "apart": lambda rng, sizes: rng.lognormal(0, 2, len(sizes)),
    "curved": lambda rng, sizes: sizes**2.5 + 0.1,
    "three events": lambda rng, sizes: 1.0 * (np.arange(len(sizes)) < 3),
    "a whale": lambda rng, sizes: sizes * np.r_[1e4, rng.normal(5, 1, len(sizes) - 1)],
}


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("values", VALUES)
def test_a_ragged_batch_gives_each_member_its_own_answer(sizes, values):
    rng, batch = np.random.default_rng(1), []
    for n, each in (3, 1.0), (40, 1.0), (200, 1.0), (250, 50.0), (1400, 1.0), (1300, 4.0):
        below = SIZES[sizes](rng, n) + (np.arange(n) < 3)
        above = VALUES[values](rng, below) * (1 + np.arange(n) / n)
        batch += [Atoms(above, np.full(n, each), below), Atoms(above + below, np.full(n, each))]
    flat = Atoms(np.arange(2.0, 402, 2), np.full(200, 100.0), np.arange(1.0, 201))
    point, *found = dirichlet_means([flat, *batch])
    assert point.quantile([0, 1]) == pytest.approx([2, 2], abs=1e-12)
    for atoms, together in zip(batch, found, strict=True):
        assert together.atoms is atoms
        assert_accurate(together)


def test_rounding_next_to_zero_is_not_traced():
    sizes = np.r_[np.ceil(np.random.default_rng(0).pareto(1.1, 1000)), 1]
    no_events = Atoms(np.r_[np.zeros(1000), 1], np.r_[np.ones(1000), 0.5], sizes)
    (ratio,) = dirichlet_means([no_events])
    assert_accurate(ratio, (0.001, 0.5, 0.999))
    assert len(ratio.tabulated.values) < 5000


@pytest.mark.parametrize("units_each", [3, 100, 10**4, 10**8])
def test_fewer_nodes_among_many_units_keep_the_far_tails(units_each):
    values = np.random.default_rng(2).lognormal(0, 1, 1000)
    atoms = Atoms(values, np.full(1000, float(units_each)))
    (mean,) = dirichlet_means([atoms])
    assert_accurate(mean)
    far, (rule,) = mean.quantile([1e-8, 1 - 1e-8])[:, None], reduce_all([atoms])
    exact = log_odds_positive(far - values, atoms.masses)
    assert log_odds_positive(far - rule.values, rule.masses) == pytest.approx(exact, abs=1e-3)
    assert units_each < 100 or rule.values.size < 8
