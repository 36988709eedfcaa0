import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.distributions.distribution import Normal
from finetti.stats.distributions.normal_mixture import NormalMixture
from finetti.stats.hierarchy.robust import Student, mix, robust_update, safe_chance, table_skewness


def gaussian(location, scale):
    return NormalMixture(np.array([location]), np.array([scale]), np.ones(1))


def test_a_skewed_control_keeps_its_shape():
    (own,) = dirichlet_means([Atoms(np.array([0.0, 1.0]), np.array([97.5, 3.5]))])
    beta = stats.beta(3.5, 97.5)

    def integral(flat, top=1):
        def product(x):
            return beta.pdf(x) * (0.3 * stats.norm.pdf(x, 0.02, 0.004) + flat * 0.7 / (10 * own.sd))

        return integrate.quad(product, 0, top, points=[0.02])[0]

    found = robust_update(own, own.sd, gaussian(0.02, 0.004), 0.3)
    assert found.p_exchangeable == pytest.approx(integral(0) / integral(1), abs=1e-4)
    assert found.posterior.cdf(0.05) == pytest.approx(integral(1, 0.05) / integral(1), abs=1e-4)
    assert table_skewness(own.tabulated) == pytest.approx(beta.stats("s"), rel=0.01)


@given(st.floats(-60, 60), st.floats(1e-4, 10), st.floats(0.01, 0.99))
def test_gaussians_give_the_closed_form_however_narrow_the_predictive(location, scale, chance):
    found = robust_update(Normal(0, 1), 1, gaussian(location, scale), chance)
    alike = chance * stats.norm.pdf(location, 0, np.hypot(1, scale))
    p = alike / (alike + (1 - chance) / 10)
    assert found.p_exchangeable == pytest.approx(p, abs=2e-3)
    assert found.posterior.mean == pytest.approx(p * location / (1 + scale**2), abs=1e-2)


def test_the_prior_chance_falls_with_the_stake_skewness_and_few_units():
    vague, sharp = gaussian(0, 0.5), gaussian(0, 0.01)
    assert safe_chance(1, 1, vague) == 0.5 > safe_chance(1, 1, sharp) > safe_chance(3, 1, sharp)
    assert safe_chance(1, 1, vague, skewness=-1) < 0.25
    assert safe_chance(1, 1, vague, units=5) < 0.25


def test_student_and_mix():
    student = Student(3, 2, 5)
    assert student.quantile(0.975) == pytest.approx(3 + 2 * 2.570582)
    mixed = mix(student.tabulated, Normal(0, 1).tabulated, 0.25)
    assert mixed.cdf(1.0) == pytest.approx(student.cdf(1.0) / 4 + 0.75 * 0.841345, abs=1e-4)
