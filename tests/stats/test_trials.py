import numpy as np
import pytest

from finetti.inference.arms.evidence import gather_evidence
from finetti.inference.arms.posterior import contrasts
from finetti.sketching.cells import Cells
from finetti.sketching.model import MetricSketch
from finetti.spec.inference import VerdictSpec
from finetti.spec.metric import Metric
from finetti.spec.prior import parse_prior
from finetti.stats.dirichlet.atoms import Atoms
from finetti.stats.dirichlet.trials import SimulatedArm, Trials

_random = np.random.default_rng(0)
_sizes = np.ceil(_random.lognormal(2, 0.5, 60))
POPULATIONS = {
    "rare": Atoms(np.array([0.0, 1.0]), np.array([0.99, 0.01])),
    "heavy": Atoms(np.r_[0, _random.lognormal(0, 2, 100)], np.r_[230, np.ones(100)]),
    "ratio": Atoms(_sizes * _random.normal(5, 1, 60), np.ones(60), _sizes),
}


def one_by_one(population, treatment, control, settings):
    """The same runs through the analysis that compare uses."""
    is_ratio = population.denominators is not None
    rows = np.c_[population.values, population.denominators] if is_ratio else population.values
    metric = MetricSketch(Metric("x", "mean", "x"), {}, is_ratio)
    batch = [
        gather_evidence(metric, Cells.of_values(rows, t), Cells.of_values(rows, c))
        for t, c in zip(treatment.counts, control.counts, strict=True)
    ]
    return contrasts(batch, settings)


@pytest.mark.parametrize("name", POPULATIONS)
@pytest.mark.parametrize("sizes", [(1000, 1000), (1000, 9000)])
@pytest.mark.parametrize("prior", ["default", "none", "gaussian"])
def test_agrees_with_compare(name, sizes, prior):
    population, rng = POPULATIONS[name], np.random.default_rng(1)
    arms = [SimulatedArm.sampled(population, n, 15, rng) for n in sizes]
    settings = VerdictSpec(method="gaussian") if prior == "gaussian" else VerdictSpec(prior=prior)
    trials = Trials(*arms, None if prior == "gaussian" else prior)
    exact = one_by_one(population, *arms, settings)
    assert trials.chance_above() == pytest.approx([each.p_greater for each in exact], abs=0.002)
    for chance, each in zip(trials.chance_above(1.01), exact, strict=True):
        assert each.lift is None or chance == pytest.approx(1 - each.lift.cdf(0.01), abs=0.002)


def test_an_explicit_prior_agrees_with_compare():
    prior, rng = parse_prior("beta:20,300"), np.random.default_rng(2)
    arms = [SimulatedArm.sampled(POPULATIONS["rare"], n, 15, rng) for n in (500, 2000)]
    exact = one_by_one(POPULATIONS["rare"], *arms, VerdictSpec(prior=prior))
    expected = [each.p_greater for each in exact]
    assert Trials(*arms, prior).chance_above() == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("prior", ["default", "none", None])
def test_no_events_favour_neither_arm(prior):
    arms = [SimulatedArm.on(POPULATIONS["rare"], np.array([[n, 0.0]])) for n in (10, 1000)]
    assert Trials(*arms, prior).chance_above().tolist() == [0.5]
