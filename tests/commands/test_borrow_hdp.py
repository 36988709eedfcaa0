import numpy as np
import pytest
from scipy import stats

from finetti.commands.borrow import borrow
from finetti.sketching.cells import Cells
from finetti.sketching.groups import Group
from finetti.sketching.model import MetricSketch, RowCount, Sketch
from finetti.spec.metric import Metric

POOL = [f"C{i}" for i in range(2, 9)]
OPTIONS = {"treatment": "T", "control": "C1", "pool": POOL, "model": "hdp", "seed": 0}
N = 20_000


def groups(draw):
    rng = np.random.default_rng(0)
    return {label: draw(rng) for label in ["T", "C1", *POOL]}


def gaussian(rng):
    return rng.normal(10, 2, N)


def heavy(rng):
    return (rng.random(N) < 0.3) * rng.lognormal(0, 1.3, N)


def ends(result, which=0):
    difference = result.effects[which].difference
    return np.array([difference.lower, difference.median, difference.upper])


def width(result, which=0):
    return np.ptp(ends(result, which))


def binned(data, per_doubling, centres):
    """A sketch whose bins are made here, at any width and about any centres."""

    def cells(values, centre):
        lead = values - centre
        key = np.sign(lead) * (1e4 + np.floor(per_doubling * np.log2(np.abs(lead) + 1e-300)))
        bins = [values[key == each] for each in np.unique(key)]
        count, mean = np.array([[len(b), b.mean()] for b in bins]).T
        m2, m3, m4 = np.array([[((b - b.mean()) ** k).sum() for k in (2, 3, 4)] for b in bins]).T
        low, high = np.array([[b.min(), b.max()] for b in bins]).T
        zero, slopes = np.zeros(len(bins)), np.zeros((len(bins), 0))
        return Cells(count, zero, zero, slopes, low, high, mean[:, None], m2[:, None, None], m3, m4)

    found = {Group(arm): cells(data[arm], at) for arm, at in zip(data, centres, strict=True)}
    metric = MetricSketch(Metric("x", "mean", "x"), found)
    return Sketch((metric,), dict.fromkeys(found, N), RowCount(9 * N, 9 * N))


@pytest.mark.parametrize("draw", [gaussian, heavy])
def test_it_pools_identical_groups(draw):
    data = groups(draw)
    data |= dict.fromkeys(POOL, data["C1"])
    pure = borrow(data, **OPTIONS, exchangeable=1)
    own = pure.reservoir.groups[0]
    assert own.shrunk.sd == pytest.approx(own.raw.sd / np.sqrt(8), rel=0.1)
    default = borrow(data, **OPTIONS)
    assert width(default) < 0.93 * width(default, 1)
    assert default.reservoir.sampling.effective_draws > 5000


@pytest.mark.parametrize("draw", [gaussian, heavy])
def test_it_stops_when_groups_differ(draw):
    data = {
        arm: values * (1 + place / 5) for place, (arm, values) in enumerate(groups(draw).items())
    }
    unguarded = borrow(data, **OPTIONS, exchangeable=1).reservoir
    own = unguarded.groups[0]
    assert abs(own.shrunk.mean - own.raw.mean) < 0.1 * abs(unguarded.mean.mean - own.raw.mean)
    result = borrow(data, **OPTIONS)
    assert ends(result) == pytest.approx(ends(result, 1), abs=0.05 * width(result, 1))


@pytest.mark.parametrize("errors", [5, 100])
def test_a_conflicting_own_control_is_not_dragged(errors):
    data = groups(gaussian)
    data["C1"] += errors * 2 / np.sqrt(N) + 10 - data["C1"].mean()
    result = borrow(data, **OPTIONS)
    assert ends(result)[1] == pytest.approx(ends(result, 1)[1], abs=0.01 * width(result, 1))
    assert result.reservoir.conflict == "C1"


def test_it_agrees_with_the_gaussian_model_on_gaussian_groups():
    data = groups(gaussian)
    hdp, other = (borrow(data, **OPTIONS | {"model": model}) for model in ("hdp", "gaussian"))
    assert ends(hdp) == pytest.approx(ends(other), abs=0.05 * width(other))


@pytest.mark.parametrize(("draw", "centre"), [(gaussian, 10), (heavy, 0)])
@pytest.mark.parametrize("spread", [0, 1.5])
def test_halving_the_bins_does_not_move_the_answer(draw, centre, spread):
    data = groups(draw)
    error = data["C1"].std() / data["C1"].mean() / np.sqrt(N)
    factors = 1 + spread * error * np.random.default_rng(1).normal(size=9)
    data = {arm: data[arm] * factor for arm, factor in zip(data, factors, strict=True)}
    coarse, fine = (borrow(binned(data, k, [centre] * 9), **OPTIONS) for k in (4, 8))
    assert ends(fine) == pytest.approx(ends(coarse), abs=0.03 * width(coarse))


def test_sketches_about_different_centres_still_pool():
    data = groups(gaussian)
    shared = borrow(binned(data, 4, [10] * 9), **OPTIONS)
    apart = borrow(binned(data, 4, np.linspace(9.7, 10.3, 9)), **OPTIONS)
    assert ends(apart) == pytest.approx(ends(shared), abs=0.05 * width(shared))


def test_a_huge_offset_changes_nothing():
    data = groups(lambda rng: rng.poisson(1, N).astype(float))
    plain, moved = (borrow({a: v + at for a, v in data.items()}, **OPTIONS) for at in (0, 1e9))
    assert ends(moved) == pytest.approx(ends(plain), abs=0.02 * width(plain))


def test_too_few_draws_withhold_the_verdict_and_a_seed_repeats_them():
    data = groups(gaussian)
    data["T"] += 1
    assert borrow(data, **OPTIONS).verdict.decision == "ship"
    few = borrow(data, **OPTIONS | {"seed": None}, draws=200)
    assert few.verdict.decision == "withheld"
    assert "--draws" in few.verdict.reason
    assert ends(borrow(data, **few.settings)) == pytest.approx(ends(few), abs=1e-9)


def test_controls_with_no_events_or_on_a_far_larger_scale():
    zeros = dict.fromkeys(["C1", *POOL], np.zeros(1000)) | {"T": 1.0 * (np.arange(1000) < 20)}
    apart = groups(gaussian)
    apart["C2"] *= 1e9
    for data in (zeros, apart):
        result = borrow(data, **OPTIONS, draws=2000)
        assert ends(result) == pytest.approx(ends(result, 1), abs=0.05 * width(result, 1))


def test_a_stated_prior_joins_the_classes_that_it_shares():
    successes = np.array([50, 48, 53, 51])
    data = {"group": ["T", "C1", "C2", "C3", "C4"], "n": [500] * 5, "successes": [55, *successes]}
    priors = {"prior": "beta:2,30", "sigma_prior": "half-cauchy:0.0134", "exchangeable": 1}
    found = borrow(data, **OPTIONS | {"pool": None}, **priors).reservoir.sigma
    # The same posterior on a grid, where sigma is the SD over the root of alpha.
    rate, sigma = np.meshgrid(np.linspace(0.05, 0.17, 200), np.arange(0.00005, 0.1, 0.0001))
    alpha = 0.1 * 0.9 / sigma**2
    each = stats.betabinom.pmf(successes[:, None, None], 500, alpha * rate, alpha * (1 - rate))
    weights = each.prod(0) * stats.beta.pdf(rate, 2, 30) * stats.halfcauchy.pdf(sigma, 0, 0.0134)
    assert weights[sigma < found.median].sum() / weights.sum() == pytest.approx(0.5, abs=0.03)
