import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from finetti import progress
from finetti.errors import FinettiError, LimitError
from finetti.stats.dirichlet import resampling, resampling_kernels
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.mean import dirichlet_means
from finetti.stats.dirichlet.resampling import break_stick, resample_means
from tests.figures import assert_figures, cdf_gap

METHODS = ["bayesian-bootstrap", "bootstrap", "stick-breaking"]
ONE_IN_TEN = Atoms(np.array([0.0, 1.0]), np.array([9.0, 1.0]))


@pytest.fixture(params=["numpy", "compiled"])
def either_loop(request, monkeypatch):
    monkeypatch.setattr(resampling, "_BLOCK", 37)
    monkeypatch.setattr(resampling, "_WORTH_COMPILING", 0 if request.param == "compiled" else 1e99)


def drawn(atoms, method, draws, seed=0, **options):
    return resample_means(atoms, method, draws, np.random.default_rng(seed), **options)


def revenue(distinct, *, ratio=False, most=3):
    """Many zeros, then values that few units share."""
    rng = np.random.default_rng(1)
    values = np.r_[0, np.sort(rng.lognormal(0, 1.5, distinct))]
    counts = np.r_[100.0, rng.integers(1, most + 1, distinct)]
    return Atoms(values, counts, rng.integers(1, 5, distinct + 1) + values**0.5 if ratio else None)


@pytest.mark.parametrize("ratio", [False, True])
@pytest.mark.parametrize("most", [2, 70])
def test_the_bayesian_bootstrap_agrees_with_the_exact_method(either_loop, ratio, most):
    atoms = revenue(300, ratio=ratio, most=most)
    assert cdf_gap(drawn(atoms, "bayesian-bootstrap", 8000), dirichlet_means([atoms])[0].cdf) < 2.2


@pytest.mark.parametrize("ratio", [False, True])
def test_stick_breaking_agrees_with_the_exact_method(ratio):
    atoms = revenue(20, ratio=ratio)
    assert cdf_gap(drawn(atoms, "stick-breaking", 5000), dirichlet_means([atoms])[0].cdf) < 2.2


@pytest.mark.parametrize("method", ["bayesian-bootstrap", "stick-breaking"])
def test_a_mixture_of_priors_is_a_mixture_of_betas(either_loop, method):
    atoms = Atoms(np.array([0.0, 0.0, 1.0]), np.array([[5, 0.95, 0.25], [5, 0.05, 2.5]]))
    betas = stats.beta([[0.25], [2.5]], [[5.95], [5.05]])
    assert cdf_gap(drawn(atoms, method, 5000), lambda x: betas.cdf(x).mean(axis=0)) < 2.2


@pytest.mark.parametrize("ratio", [False, True])
@pytest.mark.parametrize("most", [3, 12])
def test_the_bootstrap_agrees_with_resampling_the_rows(either_loop, ratio, most):
    atoms = revenue(200, ratio=ratio, most=most)
    rows = np.repeat(np.arange(len(atoms.values)), atoms.masses.astype(int))

    picked = np.random.default_rng(2).choice(rows, (4000, len(rows)))
    below = atoms.denominators[picked].sum(axis=1) if ratio else len(rows)
    slow = atoms.values[picked].sum(axis=1) / below
    assert stats.ks_2samp(drawn(atoms, "bootstrap", 8000), slow).pvalue > 1e-4


def test_the_bootstrap_is_not_the_dirichlet_process(either_loop, reference):
    """With one 1 in ten, they are Binomial(10, 0.1) / 10 and Beta(1, 9)."""
    laws = {"bootstrap": stats.binom(10, 0.1), "dp": stats.beta(1, 9)}
    exact = {f"{name}_skewness": law.stats("s") for name, law in laws.items()}
    exact |= {f"{name}_p_zero": law.cdf(0) for name, law in laws.items()}
    exact |= {"bootstrap_variance": laws["bootstrap"].var() / 100}
    exact |= {"dp_variance": dirichlet_means([ONE_IN_TEN])[0].sd ** 2}
    assert_figures(reference["cases"]["bootstrap_vs_dp"]["results"], exact)

    ones = 10 * drawn(ONE_IN_TEN, "bootstrap", 200_000)
    expected = 200_000 * np.diff([0, *laws["bootstrap"].cdf(range(5)), 1])
    assert stats.chisquare(np.bincount(np.minimum(ones, 5).astype(int)), expected).pvalue > 1e-4
    assert cdf_gap(drawn(ONE_IN_TEN, "bayesian-bootstrap", 200_000), laws["dp"].cdf) < 2.2


@pytest.mark.parametrize("margin", [4, 0], ids=["usual", "often overshooting"])
def test_repeated_values_are_resampled_as_a_multinomial(monkeypatch, margin):
    monkeypatch.setattr(resampling, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(resampling, "_POISSON_MARGIN", margin)
    counts, draws = np.array([1, 30, 30, 699, 2000]), 100_000
    # Values that are powers of 1,000 spell each one's count in the resample's total.
    totals = drawn(Atoms(np.array([1, 1e3, 1e6, 1e9, 0]), 1.0 * counts), "bootstrap", draws) * 2760
    found = np.round(totals).astype(int)[:, None] // 1000 ** np.arange(4) % 1000
    for part in ([0], [1], [3], [1, 2], [0, 1, 2, 3]):
        chances = stats.binom.cdf(np.arange(1000), 2760, counts[part].sum() / 2760)
        seen = np.bincount(found[:, part].sum(axis=1), minlength=1000).cumsum() / draws
        assert np.abs(seen - chances).max() * draws**0.5 < 2.2


def test_a_resample_with_nothing_to_divide_by_is_drawn_again(either_loop):
    atoms = Atoms(np.array([0.0, 20.0]), np.array([9.0, 1.0]), np.array([0.0, 1.0]))
    assert set(drawn(atoms, "bootstrap", 500)) == {20}


@pytest.mark.parametrize("method", METHODS)
def test_one_seed_gives_one_answer_at_any_thread_count(either_loop, monkeypatch, method):
    monkeypatch.setattr(resampling, "_BATCH_STEPS", 5000)
    one, many, other = (
        drawn(revenue(50), method, 200, seed, threads=threads)
        for seed, threads in [(0, 1), (0, 5), (1, 1)]
    )
    assert np.array_equal(one, many)
    assert len(np.unique([one, other])) == 400


def test_progress_rises_to_the_total():
    heard = []
    with progress.listening(lambda task, done, total: heard.append((done, total))):
        drawn(ONE_IN_TEN, "bootstrap", 300_000)
    assert len(heard) > 1
    assert heard == sorted(heard)
    assert heard[-1] == (300_000, 300_000)


def test_an_interrupt_leaves_no_thread_working(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    started, threads = [], threading.active_count()
    monkeypatch.setattr(resampling, "break_stick", lambda *a: started.append(1) or break_stick(*a))
    with progress.listening(interrupt), pytest.raises(KeyboardInterrupt):
        drawn(Atoms(np.arange(2.0), np.full(2, 1e4)), "stick-breaking", 5000, threads=2)
    assert len(started) < 2500
    assert threading.active_count() == threads


@pytest.mark.parametrize("method", METHODS)
def test_an_absurd_job_is_refused(method):
    with pytest.raises(LimitError, match="--method exact"):
        drawn(Atoms(np.arange(1e6), np.ones(10**6)), method, 10**7)


@pytest.mark.parametrize(
    ("masses", "method", "draws", "words"),
    [
        ([1.5, 1], "bootstrap", 10, "whole counts"),
        ([1, 1], "jackknife", 10, "is not"),
        ([1, 1], "bootstrap", 0, "--draws"),
        ([0, 0], "bootstrap", 10, "nothing to resample"),
    ],
)
def test_mistakes_are_named(masses, method, draws, words):
    with pytest.raises(FinettiError, match=words):
        drawn(Atoms(np.arange(2.0), np.array(masses, dtype=float)), method, draws)


@given(st.floats(1e-3, 1e5), st.floats(1e-9, 0.5))
def test_breaking_stops_at_the_first_stick_within_the_tolerance(alpha, tolerance):
    pieces = np.concatenate(list(break_stick(alpha, tolerance, np.random.default_rng(0))))
    assert 1 - pieces.sum() - 1e-14 <= tolerance <= 1 - pieces[:-1].sum() + 1e-14


def test_each_break_takes_a_beta_share_of_what_is_left():
    pieces = np.concatenate(list(break_stick(2000, 1e-3, np.random.default_rng(0))))
    assert cdf_gap(pieces / (1 - pieces.cumsum() + pieces), stats.beta(1, 2000).cdf) < 2.2


@given(st.floats(1e-100, 1))
def test_the_compiled_logarithm_matches_numpys(u):
    assert resampling_kernels.minus_log(u) == pytest.approx(-np.log(u), rel=0, abs=1e-13)


def test_the_compiled_generator_is_splitmix64():
    first = [resampling_kernels.random_bits(np.uint64(0), position) for position in range(2)]
    assert first == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
