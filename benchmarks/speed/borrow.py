"""Borrowing, beside JAGS on the notes' model and NumPyro on the same binned HDP.

JAGS is Debian's ``jags``. The NumPyro row is left out where that package is not installed.
"""

import subprocess
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.speed.harness import Case, run
from finetti.commands.borrow import borrow
from finetti.inference.borrowing.controls import Controls
from finetti.sketching.build import build_sketch
from finetti.spec.inference import VerdictSpec
from finetti.spec.measuring import MeasureSpec
from finetti.stats.distributions.contrast import Contrast
from finetti.stats.distributions.distribution import Normal
from finetti.stats.hierarchy.convergence import r_hat_and_effective_size
from finetti.stats.hierarchy.hdp import CHAINS, sample_hdp
from finetti.stats.hierarchy.random_effects import SigmaPrior, fit_random_effects

LABELS = ["T", *(f"C{i}" for i in range(1, 11))]
NAMED = {"treatment": "T", "control": "C1", "pool": LABELS[2:]}
HDP = NAMED | {"model": "hdp", "seed": 0}
UNITS = 12_272_728
# The notes' ten similar control groups, after their treatment.
MEANS = np.array([9.286, 9.193, 9.204, 9.191, 9.222, 9.206, 9.191, 9.208, 9.211, 9.209, 9.197])
SDS = np.array([129.7, 144.6, 141.4, 143.9, 139.7, 139.3, 144.0, 130.1, 138.3, 143.0, 142.2])
ERRORS = SDS / np.sqrt(UNITS)

JAGS_MODEL = """model {
  reservoir ~ dnorm(0, 1.0E-10)
  sigma ~ dunif(0, 0.1)
  truth[1] ~ dnorm(0, 1.0E-10)
  for (i in 2:11) { truth[i] ~ dnorm(reservoir, pow(sigma, -2)) }
  for (i in 1:11) { y[i] ~ dnorm(truth[i], pow(error[i], -2)) }
  lift <- truth[1] / reservoir - 1
}"""
JAGS_SCRIPT = """model in model.bug
data in data.R
compile
parameters in start.R
initialize
update 1000
monitor lift
update 99000
coda *
"""


def jags_job(folder):
    data = {"y": MEANS, "error": ERRORS}
    files = {
        "model.bug": JAGS_MODEL,
        "data.R": "".join(f"{k} <- c({', '.join(map(str, v))})\n" for k, v in data.items()),
        "start.R": "reservoir <- 9.2\nsigma <- 0.02\n",
        "run.cmd": JAGS_SCRIPT,
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    job = partial(subprocess.run, ["jags", "run.cmd"], cwd=folder, check=True, capture_output=True)
    job()
    theirs = np.quantile(np.loadtxt(folder / "CODAchain1.txt")[:, 1], [0.025, 0.5, 0.975])
    np.testing.assert_allclose(theirs, quadrature()[0], atol=3e-4)
    return job


def quadrature():
    fit = fit_random_effects(MEANS[1:], ERRORS[1:], SigmaPrior("uniform", 0.1))
    chances = [0.025, 0.5, 0.975]
    lift = Contrast(Normal(MEANS[0], ERRORS[0]), fit.mean).lift
    return lift.quantile(chances), fit.groups.quantiles(chances), fit.sigma.quantile(chances)


def revenue(units):
    """Simulated groups like the notes': nine in ten values are zero, with a lognormal tail."""
    rng, values = np.random.default_rng(0), np.zeros((len(LABELS), units))
    for row in values:
        buyers = rng.random(units) < 0.093
        row[buyers] = rng.lognormal(3.05, 1.76, buyers.sum())
    arms = pl.Series(LABELS, dtype=pl.Enum(LABELS))
    arm = pl.concat([arms[i : i + 1].extend_constant(LABELS[i], units - 1) for i in range(11)])
    return pl.DataFrame({"arm": arm.rechunk(), "x": values.ravel()})


def numpyro_job(classes, prior, draws):
    """NUTS on the same posterior, compiled and tuned beforehand. Returns log alpha and the base."""
    import jax
    import jax.numpy as jnp
    import numpyro
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    numpyro.enable_x64()
    sizes, scale = classes.sizes, np.sqrt(classes.residual_variance)

    def model():
        # Past a concentration of 1e11 NumPyro's log-gammas are noise, in which its chain sticks.
        sigma = dist.TruncatedCauchy(0.0, prior.scale, low=classes.sd / 1e11**0.5)
        alpha = (classes.sd / numpyro.sample("sigma", sigma)) ** 2
        base = numpyro.sample("base", dist.Dirichlet(classes.prior + 1e-9))
        numpyro.sample("counts", dist.DirichletMultinomial(alpha * base, sizes), obs=classes.counts)
        centre = numpyro.sample("centre", dist.Normal(0, scale))
        spread = scale * jnp.sqrt(1 / sizes + 1 / (alpha + 1))
        numpyro.sample("residuals", dist.Normal(centre, spread), obs=classes.residuals)

    counts = classes.counts.sum(axis=0) + classes.prior
    start = {"sigma": prior.scale / 3, "base": counts / counts.sum(), "centre": 0.0}
    kernel = NUTS(model, dense_mass=True, init_strategy=init_to_value(values=start))
    chain = MCMC(kernel, num_warmup=1000, num_samples=draws, progress_bar=False)
    chain.warmup(jax.random.key(0))
    step = jax.jit(
        lambda state: jax.lax.scan(
            lambda s, _: (s := kernel.sample(s, (), {}), s.z), state, length=draws
        )[1]
    )
    constrain = jax.jit(jax.vmap(kernel.postprocess_fn((), {})))

    def job():
        found = constrain(step(chain.post_warmup_state))
        return np.asarray(found["sigma"]), np.asarray(found["base"])

    return job


def sampler_case(sketch):
    controls = Controls.of(sketch.metrics[0], "T", LABELS[1:], VerdictSpec())
    classes, prior = controls.classes, SigmaPrior("half-cauchy", controls.own.error)

    def ours():
        fit = sample_hdp(classes, prior, 10_000, rng=np.random.default_rng(0))
        return fit.sigma, fit.base

    def worth(sigma, base):
        watched = sigma, base @ classes.values
        return min(r_hat_and_effective_size(x.reshape(CHAINS, -1))[1] for x in watched)

    theirs = numpyro_job(classes, prior, 2000)
    our_draws, their_draws = ours(), theirs()
    np.testing.assert_allclose(np.median(their_draws[0]), np.median(our_draws[0]), rtol=0.2)
    name = f"HDP sampler, {worth(*our_draws):,.0f} effective draws"
    scale = worth(*our_draws) / worth(*their_draws)
    peer = "NumPyro NUTS, warm, scaled to as many"
    return Case(name, ours, theirs, peer, target=10, peer_scale=scale, repeats=3)


def cases():
    with tempfile.TemporaryDirectory() as folder:
        jags, peer = jags_job(Path(folder)), "JAGS, 100,000 iterations"
        yield Case("Random effects, N = 10, with intervals", quadrature, jags, peer, target=50)
        table = pl.DataFrame({"group": LABELS, "n": UNITS, "mean": MEANS, "sd": SDS})
        whole = partial(borrow, table, **NAMED)
        yield Case("All of borrow, with five priors on sigma", whole, jags, peer, repeats=3)
    calibrate = partial(whole, calibrate=True, seed=0)
    yield Case("borrow --calibrate, five sigmas of 20,000 runs", calibrate, repeats=1)
    options = {"arm": "arm", "metrics": ["x"]}
    tenth, rows = build_sketch(revenue(UNITS // 10), MeasureSpec(**options)), revenue(UNITS)
    whole = partial(borrow, rows, **options, **HDP)
    yield Case("HDP, 11 groups, 135 million rows in memory", whole, repeats=3)
    sketch = build_sketch(rows, MeasureSpec(**options))
    del rows, whole
    after, smaller = (partial(borrow, each, **HDP) for each in (sketch, tenth))
    yield Case("The same after the scan", after, smaller, "A tenth of the rows", target=1 / 1.5)
    if find_spec("numpyro"):
        yield sampler_case(sketch)


if __name__ == "__main__":
    run(cases())
