import numpy as np
import pytest

from finetti.stats.distributions.distribution import Affine, CdfTable, Normal
from finetti.stats.distributions.relative import Difference, Lift, cdfs_of, quantiles_of

CHANCES = np.array([0.005, 0.025, 0.2, 0.5, 0.8, 0.975, 0.995])


@pytest.mark.parametrize(("law", "density"), [(Difference, 0.1), (Lift, 0.25)])
def test_the_controls_jumps_add_density(law, density):
    even = CdfTable(np.array([0.0, 10.0]), np.array([0.0, 1.0]))
    found = law(even, CdfTable.discrete([2, 3]))._cdf_and_density(np.array([1.0]))[1]
    assert found == pytest.approx(density)


@pytest.mark.parametrize("law", [Difference, Lift])
@pytest.mark.parametrize("level", [1, 1e9])
def test_a_jump_that_holds_both_bounds_is_the_quantile(law, level):
    t, c = (CdfTable.discrete(level + np.arange(3.0), w) for w in ([1, 97, 2], [2, 96, 2]))
    assert law(t, c).quantile(0.5) == 0
    t, c = (CdfTable.discrete(level + np.arange(3.0), w) for w in ([40, 30, 30], [1, 1, 98]))
    assert law(t, c).quantile(0.2) == pytest.approx(-2 if law is Difference else -2 / (level + 2))


@pytest.mark.parametrize("seed", range(20))
def test_quantiles_among_jumps_and_slopes_invert_the_cdf(seed):
    rng = np.random.default_rng(seed)

    def mixed():
        values = np.sort(rng.choice(rng.lognormal(0, 2, 6), 14))
        return CdfTable(values, np.r_[0, np.sort(rng.random(12)), 1])

    for law in (Difference(mixed(), mixed()), Lift(mixed(), mixed())):
        found = law.quantile(CHANCES)
        near = 1e-6 * (1 + np.abs(found))
        assert (law.cdf(found - near) <= CHANCES).all()
        assert (law.cdf(found + near) >= CHANCES).all()


def test_a_near_miss_on_a_flat_stretch_does_not_end_the_search():
    t = CdfTable(np.array([0, 1, 2, 2.001, 100]), np.array([0, 0.4999, 0.49991, 0.6, 1]))
    c = CdfTable(np.array([0, 1e-3]), np.array([0.0, 1.0]))
    assert Difference(t, c).quantile(0.5) == pytest.approx(2, abs=0.002 * t.sd)


@pytest.mark.parametrize("law", [Difference, Lift])
@pytest.mark.parametrize("atoms", [3, 30, 1_000])
def test_quantiles_of_discrete_arms_are_those_of_all_pairs(law, atoms):
    rng = np.random.default_rng(atoms)
    (t, c), (t_weights, c_weights) = rng.lognormal(0, 1, (2, 2, atoms))
    pairs = (t[:, None] - c) / (c if law is Lift else 1)
    every = CdfTable.discrete(pairs.ravel(), np.outer(t_weights, c_weights).ravel())
    found = law(CdfTable.discrete(t, t_weights), CdfTable.discrete(c, c_weights)).quantile(CHANCES)
    assert np.isin(found, pairs).all()
    assert (every.quantile(CHANCES - 1e-5) <= found).all()
    assert (found <= every.quantile(CHANCES)).all()


def test_a_ragged_batch_agrees_with_one_by_one_and_with_the_normal():
    def table(mean, sd, every):
        whole = Normal(mean, sd).tabulated
        return CdfTable(whole.values[::every], whole.chances[::every])

    steps, point = CdfTable.discrete([1, 2, 4], [1, 2, 1]), CdfTable.discrete([3])
    arms = [table(11, 3, 1), table(6, 4, 2), table(9, 1, 5), table(8, 0.5, 8), steps, point]
    laws = [Difference(t, c) for t in arms for c in arms]
    laws += [Affine(Lift(t, c, 30.0), 1.0, 2.0) for t in arms for c in arms] + [Normal(1, 2)]
    quantiles = quantiles_of(laws, CHANCES)
    chances = cdfs_of(laws, quantiles + 0.01)
    assert quantiles[1] == pytest.approx(Normal(5, 5).quantile(CHANCES), abs=1e-3)
    for law, own, reached in zip(laws, quantiles, chances, strict=True):
        assert own == pytest.approx(law.quantile(CHANCES), abs=1e-9)
        assert reached == pytest.approx(law.cdf(own + 0.01), abs=1e-12)
    assert laws[0].cdf([]).size == laws[0].quantile([]).size == 0


@pytest.mark.parametrize("atoms", [3, 40, 600])
def test_a_discrete_quantile_is_an_atom_that_reaches_its_chance(atoms):
    t, c = np.random.default_rng(atoms).lognormal(0, 0.5, (2, atoms))
    for law, every in (Difference, t[:, None] - c), (Lift, (t[:, None] - c) / c):
        found = law(CdfTable.discrete(t), CdfTable.discrete(c)).quantile(CHANCES)
        for x, p in zip(found, CHANCES, strict=True):
            assert np.abs(every - x).min() < 1e-14
            assert (every < x - 1e-13).mean() <= p + 1e-12
            assert (every <= x + 1e-13).mean() >= p - 4e-5 * p * (1 - p)
