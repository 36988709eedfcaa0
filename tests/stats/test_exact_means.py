import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from finetti.errors import OptionError
from finetti.spec.prior import parse_prior
from finetti.stats.dirichlet.atoms import Atoms, two_point_rule
from finetti.stats.dirichlet.contour import log_odds_positive
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.dirichlet.prior import end_masses
from finetti.stats.distributions.contrast import Contrast, GaussianContrast, chances_of_best
from finetti.stats.distributions.distribution import Affine, CdfTable, Normal
from finetti.stats.significance import chi_square_tail

BETAS = [
    (0.01, 1e3),
    (0.15, 500),
    (0.5, 0.5),
    (1.5, 1e3),
    (2, 3),
    (72, 328),
    (1e3, 0.5),
    (5e5, 5e6),
]
CHANCES = np.linspace(0.001, 0.999, 200)


def beta(ones, zeros):
    return dirichlet_means([Atoms(np.array([1.0, 0.0]), np.array([ones, zeros], float))])[0]


def resolvable_points(a, b):
    points = stats.beta.ppf(CHANCES, a, b)
    return points[(points > 1e-25) & (points < 1 - 1e-11)]


@pytest.mark.parametrize(("a", "b"), [*BETAS, (0.001, 0.001), (1e8, 9e8)])
def test_the_contour_integral_is_the_beta_cdf(a, b):
    t = resolvable_points(a, b)
    odds = log_odds_positive(t[:, None] - np.array([1.0, 0.0]), np.array([a, b], float))
    assert special.expit(odds) == pytest.approx(stats.beta.cdf(t, a, b), abs=1e-6)


def test_the_right_bend_is_chosen_for_any_beta():
    """Around Beta(30, 970) the wrong bend has a low, fast hump that is easily missed."""
    rng = np.random.default_rng(0)
    masses = 10 ** rng.uniform([-1, 0], [3, 6], (20_000, 2))
    chances = rng.uniform(0.01, 0.99, len(masses))
    t = special.betaincinv(*masses.T, chances)
    odds = log_odds_positive(t[:, None] - np.array([1.0, 0.0]), masses[:, None])
    assert np.abs(special.expit(odds) - chances).max() < 1e-6


@pytest.mark.parametrize(("a", "b"), BETAS)
def test_the_table_is_the_beta_distribution(a, b):
    posterior, exact, t = beta(a, b), stats.beta(a, b), resolvable_points(a, b)
    assert posterior.cdf(t) == pytest.approx(exact.cdf(t), abs=1e-4)
    ends = [0.025, 0.5, 0.975]
    assert posterior.quantile(ends) == pytest.approx(exact.ppf(ends), abs=0.002 * exact.std())
    assert (posterior.mean, posterior.sd) == pytest.approx((exact.mean(), exact.std()))


@given(st.lists(st.integers(-60, 60), min_size=3, max_size=7, unique=True))
def test_unit_masses_give_the_b_spline(powers):
    """The mean under Dirichlet(1, ..., 1) has a B-spline density, whatever the knots' scales."""
    from fractions import Fraction
    from math import prod

    values = np.sort([np.sign(k) * 1.4 ** abs(k) for k in powers])
    (posterior,) = dirichlet_means([Atoms(values, np.ones(len(values)))])
    knots = [Fraction(v) for v in values]
    for t in posterior.quantile([0.01, 0.3, 0.6, 0.99]):
        above = sum(
            max(v - Fraction(t), 0) ** (len(knots) - 1) / prod(v - w for w in knots if w != v)
            for v in knots
        )
        assert posterior.cdf(t) == pytest.approx(1 - float(above), abs=1e-4)


def test_a_mixture_is_the_average_of_its_components():
    masses = np.array([3.0, 500.0]) + end_masses(1000, 99_000)
    (mixture,) = dirichlet_means([Atoms(np.array([1.0, 0.0]), masses)])
    t = np.linspace(0, 0.03, 50)
    exact = np.mean([stats.beta.cdf(t, *row) for row in masses], axis=0)
    assert mixture.cdf(t) == pytest.approx(exact, abs=1e-4)


def test_a_ratio_of_gamma_variables_is_beta_prime():
    atoms = Atoms(np.array([1.0, 0.0, 0.0]), np.array([3.0, 5.0, 9.0]), np.array([0.0, 1.0, 0.0]))
    t = stats.betaprime.ppf(CHANCES, 3, 5)
    assert dirichlet_means([atoms])[0].cdf(t) == pytest.approx(CHANCES, abs=1e-4)


def test_a_batch_gives_what_its_members_give_alone():
    rng = np.random.default_rng(0)
    batch = [Atoms(rng.lognormal(0, 2, n), np.ones(n)) for n in (1, 2, 3, 40, 50, 900)]
    for atoms, together in zip(batch, dirichlet_means(batch), strict=True):
        alone = dirichlet_means([atoms])[0]
        assert together.quantile([0.1, 0.9]) == pytest.approx(alone.quantile([0.1, 0.9]))


@given(st.integers(0, 10_000), st.integers(13, 300))
def test_reduction_keeps_the_moments(seed, size):
    rng = np.random.default_rng(seed)
    atoms = Atoms(rng.standard_cauchy(size), rng.integers(1, 100, size).astype(float))
    rule, scale = atoms.reduced(), np.abs(atoms.values).max()
    for power in range(16):
        kept, had = (a.masses @ (a.values / scale) ** power for a in (rule, atoms))
        assert kept == pytest.approx(had, abs=1e-8)


def test_a_faint_whale_leaves_the_bulk_its_spread():
    rule = Atoms(np.append(np.arange(50.0), 1e17), np.append(np.ones(50), 0.01)).reduced()
    bulk = rule.values < 1e3
    assert rule.masses[bulk] @ rule.values[bulk] ** 2 == pytest.approx(49 * 50 * 99 / 6)


def test_two_points_match_three_moments():
    x = np.random.default_rng(0).exponential(size=50)
    x -= x.mean()
    offsets, masses = two_point_rule(np.array([50.0]), np.array([x.var()]), np.array([sum(x**3)]))
    for power in range(4):
        assert np.sum(masses * offsets**power) == pytest.approx(np.sum(x**power), abs=1e-9)


@pytest.mark.parametrize(
    ("t", "c"), [((1.5, 1000.5), (0.5, 1000.5)), ((20.5, 980.5), (35, 9000)), ((3, 4), (900, 1e3))]
)
def test_contrasts_of_betas_match_quadrature(t, c):
    contrast, first, second = Contrast(beta(*t), beta(*c)), stats.beta(*t), stats.beta(*c)

    def over_control(function):
        return integrate.quad(lambda p: function(second.ppf(p)), 0, 1, epsabs=1e-7, limit=200)[0]

    assert contrast.p_greater == pytest.approx(over_control(first.sf), abs=1e-4)
    for p in (0.025, 0.975):
        d, lift = contrast.difference.quantile(p), contrast.lift.quantile(p)
        assert over_control(lambda x, d=d: first.cdf(x + d)) == pytest.approx(p, abs=1e-4)
        assert over_control(lambda x, k=1 + lift: first.cdf(x * k)) == pytest.approx(p, abs=1e-4)
    partial = stats.beta(t[0] + 1, t[1])
    loss = over_control(lambda x: x * first.cdf(x) - first.mean() * partial.cdf(x))
    assert contrast.shortfall() == pytest.approx(loss, abs=1e-4 * contrast.difference.sd)


def test_lift_has_moments_only_where_they_exist():
    lift = Contrast(beta(30, 70), beta(20, 80)).lift
    assert lift.mean == pytest.approx(0.3 * 99 / 19 - 1, abs=1e-5)
    assert Contrast(beta(30, 70), beta(0.9, 80)).lift.mean is None
    assert Contrast(beta(30, 70), beta(2, 80)).lift.sd is None
    assert Contrast(Normal(10, 1), Normal(10, 1)).lift.mean is None


def test_a_far_quantile_of_lift_is_found_when_the_control_can_reach_zero():
    lift = Contrast(Affine(beta(1e4, 1), 1 - 1e6, 1e6), Affine(beta(4000, 1), -399, 400)).lift
    chances = np.array([5e-6, 1e-4, 0.5, 1 - 1e-4, 1 - 5e-6])
    reached = lift.cdf(lift.quantile(chances))
    assert special.logit(reached) == pytest.approx(special.logit(chances), abs=0.01)


def test_many_draws_make_a_short_table_that_follows_them():
    draws = np.random.default_rng(0).lognormal(0, 1, 200_000)
    table = CdfTable.of_draws(draws)
    assert len(table.values) < 2000
    assert table.cdf(np.quantile(draws, CHANCES)) == pytest.approx(CHANCES, abs=3e-4)
    assert table.mean == pytest.approx(draws.mean(), rel=1e-3)


def test_the_best_of_many_arms_matches_a_closed_form():
    """Among arms whose CDFs are x**a, each is the greatest with a chance in proportion to a."""
    powers = np.geomspace(1, 300, 150)
    arms = dirichlet_means([Atoms(np.array([1.0, 0.0]), np.array([a, 1])) for a in powers])
    assert chances_of_best(arms) == pytest.approx(powers / powers.sum(), abs=1e-5)


def test_general_contrasts_agree_with_the_gaussian_closed_forms():
    arms = Normal(-9.0, 0.3), Normal(-10.0, 0.4)
    general, closed = Contrast(*arms), GaussianContrast(*arms)
    assert general.difference.quantile(CHANCES) == pytest.approx(
        stats.norm.ppf(CHANCES, 1, 0.5), abs=1e-4
    )
    assert general.shortfall(-0.7) == pytest.approx(closed.shortfall(-0.7), abs=1e-5)
    assert general.lift.quantile(0.5) == pytest.approx(0.1, abs=1e-5)


@given(*[st.lists(st.integers(1, 6), min_size=1, max_size=9)] * 2)
def test_discrete_contrasts_match_all_pairs(t, c):
    contrast = Contrast(CdfTable.discrete(t), CdfTable.discrete(c))
    pairs = np.subtract.outer(t, c)
    assert contrast.p_equal == pytest.approx(np.mean(pairs == 0))
    assert contrast.p_greater == pytest.approx(np.mean(pairs > 0) + np.mean(pairs == 0) / 2)
    assert contrast.shortfall() == pytest.approx(np.maximum(-pairs, 0).mean(), abs=1e-12)
    chances = [0.0251, 0.5001, 0.9749]
    for distribution, values in ((contrast.difference, pairs), (contrast.lift, pairs / c)):
        expected = np.quantile(values, chances, method="inverted_cdf")
        assert distribution.quantile(chances).tolist() == expected.tolist()


@pytest.mark.parametrize("lowest", [False, True])
def test_chances_of_best_match_quadrature(lowest):
    shapes = [(10, 90), (14, 86), (120, 880), (1.5, 10)]
    exact = [stats.beta(*shape) for shape in shapes]

    def chance(arm):
        def beaten(p):
            x = arm.ppf(p)
            return np.prod([b.sf(x) if lowest else b.cdf(x) for b in exact if b is not arm])

        return integrate.quad(beaten, 0, 1, epsabs=1e-6)[0]

    found = chances_of_best([beta(*shape) for shape in shapes], lowest=lowest)
    assert found == pytest.approx([chance(arm) for arm in exact], abs=1e-4)


def test_tied_arms_share_the_chance_of_being_best():
    arms = [CdfTable.discrete([5]), CdfTable.discrete([5]), CdfTable.discrete([4, 5])]
    assert chances_of_best(arms) == pytest.approx([5 / 12, 5 / 12, 1 / 6])


def test_draws_follow_the_distribution_and_the_seed():
    posterior = Affine(beta(3, 9), 10.0, 2.0)
    draws = posterior.draws(20_000, rng=0)
    assert stats.kstest(draws, stats.beta(3, 9, 10, 2).cdf).pvalue > 0.001
    assert draws.tolist() == posterior.draws(20_000, rng=0).tolist()


@pytest.mark.parametrize("text", ["flat", "beta:1", "beta:0,1", "dp:1", "dp:-1:3", "dp:1:inf", 3])
def test_a_malformed_prior_is_refused(text):
    with pytest.raises(OptionError, match="--prior"):
        parse_prior(text)


@given(st.floats(0.001, 900), st.integers(1, 199))
def test_the_chi_square_tail_is_scipys(statistic, degrees):
    expected = stats.chi2.sf(statistic, degrees)
    assert chi_square_tail(statistic, degrees) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("zeros", [1e5, 1e9, 1e12])
@pytest.mark.parametrize("refund", [0.0, -0.03, -1.0])
@pytest.mark.parametrize("events", [0.25, 1, 2])
def test_the_table_of_rare_events_has_the_dirichlets_moments(zeros, refund, events):
    values, masses = np.array([0.0, 1.0, refund]), np.array([zeros, events, 1.0])
    (found,) = dirichlet_means([Atoms(values, masses)])
    mean = np.average(values, weights=masses)
    sd = np.sqrt(np.average((values - mean) ** 2, weights=masses) / (masses.sum() + 1))
    assert (found.tabulated.mean, found.tabulated.sd) == pytest.approx((mean, sd), abs=2e-4 * sd)
