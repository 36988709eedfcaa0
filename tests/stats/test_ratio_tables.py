"""A ratio of many atoms, whose table is interpolated, against the integral at each point."""

import numpy as np
import pytest

from finetti.stats.arrays import expit
from finetti.stats.dirichlet.atoms import Atoms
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
    (ratio,) = dirichlet_means([atoms])
    points = np.array([ratio.quantile(p) for p in (1e-4, 0.025, 0.3, 0.5, 0.975, 1 - 1e-4)])
    exact = log_odds_positive(points[:, None] * atoms.denominators - atoms.values, atoms.masses)
    assert [ratio.cdf(x) for x in points] == pytest.approx(expit(exact), abs=3e-5)
