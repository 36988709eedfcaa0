import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.distributions.distribution import CdfTable, Normal
from finetti.stats.totals.predictive import gaussian_total, urn_total

CHANCES = np.array([0.001, 0.025, 0.2, 0.5, 0.8, 0.975, 0.999])
# What docs/method/totals.md promises of a CDF.
ERROR = 0.01


def total(values, masses, units):
    atoms = Atoms(np.array(values, float), np.array(masses, float))
    return urn_total(dirichlet_means([atoms])[0], units, atoms)


def enumerated(values, masses, units):
    """Every way to share the units among the atoms, with its Dirichlet-multinomial chance."""
    picks = itertools.combinations_with_replacement(range(len(values)), units)
    counts = np.array([np.bincount(each, minlength=len(values)) for each in picks])
    return CdfTable.discrete(
        counts @ values, stats.dirichlet_multinomial(masses, units).pmf(counts)
    )


@pytest.mark.parametrize(
    ("ones", "zeros", "units"),
    [(1, 1, 9), (30, 70, 1), (30, 70, 500), (0.5, 300, 10_000), (3, 1e7, 10**7), (1e4, 1e5, 999)],
)
def test_conversions_are_beta_binomial(ones, zeros, units):
    found, exact = total([0, 1], [zeros, ones], units), stats.betabinom(units, ones, zeros)
    counts = np.arange(min(units, 1000) + 1.0)
    assert found.is_discrete
    assert found.cdf(counts) == pytest.approx(exact.pmf(counts).cumsum(), abs=ERROR)


@pytest.mark.parametrize(("ones", "zeros", "units"), [(1, 1, 200), (1, 5, 1000), (1.1, 11, 1000)])
def test_a_light_urn_is_beta_binomial_too(ones, zeros, units):
    counts = np.arange(units + 1.0)
    exact = stats.betabinom(units, ones, zeros).pmf(counts).cumsum()
    assert total([0, 1], [zeros, ones], units).cdf(counts) == pytest.approx(exact, abs=ERROR)


def test_no_events_stay_likely_far_beyond_the_sample():
    exact = stats.betabinom(150_000, 0.5, 500).pmf(0)
    assert total([0, 1], [500, 0.5], 150_000).cdf(0.0) == pytest.approx(exact, abs=ERROR)


@pytest.mark.parametrize(("mass", "units"), [(1e3, 10**5), (100, 10**5), (1e6, 10**5)])
def test_a_long_run_of_conversions_is_smooth(mass, units):
    found = total([0, 1], [0.7 * mass, 0.3 * mass], units)
    counts = np.arange(units + 1.0)
    exact = stats.betabinom(units, 0.3 * mass, 0.7 * mass).pmf(counts).cumsum()
    assert np.abs(found.cdf(counts + 0.5) - exact).max() < ERROR


@pytest.mark.parametrize("units", [10**9, 10**11, 10**15])
def test_a_vast_urn_keeps_its_digits(units):
    mass = 1e12
    sd = np.sqrt(0.21 * units * (mass + units) / (mass + 1))
    found = total([0, 1], [0.7 * mass, 0.3 * mass], units)
    assert found.cdf(stats.norm(0.3 * units, sd).ppf(CHANCES)) == pytest.approx(CHANCES, abs=ERROR)


def test_a_mixture_of_priors_mixes_its_totals():
    masses, counts = [[200.9, 2.1], [200.1, 2.9]], np.arange(301.0)
    exact = np.mean([stats.betabinom(300, b, a).cdf(counts) for a, b in masses], axis=0)
    assert total([0, 1], masses, 300).cdf(counts) == pytest.approx(exact, abs=ERROR)


@pytest.mark.parametrize("units", [1, 4, 12])
@pytest.mark.parametrize(
    ("values", "masses"),
    [
        ([0, 9.99, 19.99, 49.99], [800, 100, 70, 30]),
        ([0, 1.234, 5.678, 3e25], [90, 5, 4, 1]),
        ([0.317, 1.732, 2.718], [1, 1, 1]),
        ([-1e6, -1.414, -0.577, 0], [1, 20, 30, 50]),
    ],
)
def test_few_units_fall_where_enumeration_puts_them(values, masses, units):
    found, exact = total(values, masses, units), enumerated(values, masses, units)
    points = exact.values[::2]
    near = 1e-13 * np.abs(points)
    assert found.cdf(points + near) == pytest.approx(exact.cdf(points + near), abs=ERROR)
    assert found.below(points - near) == pytest.approx(exact.below(points - near), abs=ERROR)


@pytest.mark.parametrize("units", [60, 200])
def test_totals_of_many_sales_keep_their_jumps(units):
    values, masses = np.array([0, 4.99, 12.5, 199]), np.array([800, 120, 60, 20])
    sales = np.indices((70, 45, 25)).reshape(3, -1).T
    sales = sales[sales.sum(axis=1) <= units]
    counts = np.c_[units - sales.sum(axis=1), sales]
    exact = CdfTable.discrete(
        counts @ values, stats.dirichlet_multinomial(masses, units).pmf(counts)
    )
    points = exact.values + 1e-6
    assert np.abs(total(values, masses, units).cdf(points) - exact.cdf(points)).max() < ERROR


@pytest.mark.parametrize("step", [1 / 3, 1e-9, 1e15, np.pi])
def test_a_lattice_may_have_any_step(step):
    found, counts = total([0, step], [700, 300], 2000), np.arange(500.0, 700)
    exact = stats.betabinom(2000, 300, 700).pmf(np.arange(700)).cumsum()[500:]
    assert found.cdf((counts + 1e-6) * step) == pytest.approx(exact, abs=ERROR)


def test_the_units_beside_a_whale_show_in_its_totals():
    values, masses = np.array([0, 1.234, 5.678, 3e7]), np.array([10, 5, 4, 1])
    found, exact = total(values, masses, 12), enumerated(values, masses, 12)
    points = exact.values + 1e-3
    assert found.cdf(points) == pytest.approx(exact.cdf(points), abs=ERROR)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    size=st.sampled_from([3, 9, 25]),
    zeros=st.sampled_from([1, 100, 10**5]),
    times=st.floats(-2, 4),
)
def test_any_urn_matches_its_dirichlet_multinomial_counts(seed, size, zeros, times):
    rng, draws = np.random.default_rng(seed), 100_000
    values = np.r_[0, rng.lognormal(0, 2, size) * rng.choice([1, 1, -1], size)]
    masses = np.r_[zeros, np.ceil(rng.lognormal(0, 1.5, size))]
    units = int(np.ceil(masses.sum() * 10**times))
    exact = CdfTable.discrete(rng.multinomial(units, rng.dirichlet(masses, draws)) @ values)
    points = exact.values + 1e-9 * np.abs(exact.values)
    noise = 1.5 / np.sqrt(draws)
    assert (
        np.abs(total(values, masses, units).cdf(points) - exact.cdf(points)).max() < ERROR + noise
    )


def test_units_that_are_all_alike_have_one_total():
    assert total([2.5], [40], 8).quantile([0.0, 1.0]).tolist() == [20, 20]


@pytest.mark.parametrize("units", [1, 30, 1000])
def test_a_mean_with_two_humps_is_convolved_with_its_units(units):
    def cdf(x, units, variance):
        humps = [(0.6, 0, 0.1), (0.4, 0.5, 0.2)]
        return sum(
            w * stats.norm(units * at, np.sqrt((units * sd) ** 2 + units * variance)).cdf(x)
            for w, at, sd in humps
        )

    grid = np.linspace(-2, 3, 2001)
    mean = CdfTable(grid, cdf(grid, 1, 0))
    # Forty atoms of a Gauss-Hermite rule are Gaussian units in all but name.
    values, weights = np.polynomial.hermite_e.hermegauss(40)
    totals = [gaussian_total(mean, units, 2.0)]
    if units > 1:
        totals.append(urn_total(mean, units, Atoms(2 * values, 1e6 * weights)))
    for found, error in zip(totals, (1e-3, 0.01), strict=False):
        assert cdf(found.quantile(CHANCES), units, 4) == pytest.approx(CHANCES, abs=error)


def test_a_known_mean_leaves_independent_units():
    coin = Atoms(np.array([0.0, 1.0]), np.array([7.0, 3.0]))
    found, counts = urn_total(Normal(0.3, 0), 20, coin), np.arange(15.0)
    assert found.cdf(counts + 0.5) == pytest.approx(stats.binom(20, 0.3).cdf(counts), abs=ERROR)
