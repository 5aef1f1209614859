"""Single comparisons: a gradient against dynamax, and Hamilton's model against statsmodels."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import bayeshmm as bh
from experiments.benchmarks.timing import Cell, cold_and_warm
from experiments.benchmarks.workloads import simulate


def _cell(work, peer, ours, theirs):
    figures = {"bayeshmm, ms": 1e3 * ours[1], "peer": peer, "peer, ms": 1e3 * theirs[1]}
    return Cell(
        work, figures | {"bayeshmm cold, ms": 1e3 * ours[0], "peer cold, ms": 1e3 * theirs[0]}, theirs[1] / ours[1]
    )


def gradient():
    from dynamax.hidden_markov_model import hmm_filter

    work = simulate("normal", 4, [100_000])

    def ours(params, y):
        emission = dist.Normal(params["y_mean"], params["y_sd"])
        return bh.HiddenMarkov(params["initial"], params["transition"], emission).log_prob(y)

    def theirs(params, y):
        scores = jax.scipy.stats.norm.logpdf(y[:, None], params["y_mean"], params["y_sd"])
        return hmm_filter(params["initial"], params["transition"], scores).marginal_loglik

    def timed(function):
        compiled = jax.jit(jax.value_and_grad(function))
        return cold_and_warm(lambda: jax.block_until_ready(compiled(work.params, y)))

    with jax.enable_x64(True):
        y = jnp.asarray(work.data)
        results = timed(ours), timed(theirs)
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-6), results[0][2], results[1][2])
    return _cell("value and gradient, 4 states x 100,000 steps", "dynamax", *results)


def hamilton():
    from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

    y = bh.dataset("gnp")["growth"].to_numpy()
    model = bh.HMM(2, bh.SwitchingMeanAR(4, sd=bh.Param(shared=True)), initial="stationary")
    ours = cold_and_warm(lambda: bh.fit(model, y, "em").log_likelihood(), 2)
    with warnings.catch_warnings(action="ignore"):
        theirs = cold_and_warm(lambda: MarkovAutoregression(y, 2, 4, switching_ar=False).fit().llf, 2)
    np.testing.assert_allclose(ours[2], theirs[2], atol=1e-3)
    return _cell("Hamilton's model, default fit (ours tries 16 starts, theirs one)", "statsmodels", ours, theirs)


def run():
    yield gradient()
    yield hamilton()
