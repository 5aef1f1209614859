"""One whole, cold posterior fit: `python -m experiments.benchmarks.samplers CONTENDER WORK CHAINS DRAWS`.

It prints the seconds from data to draws, compilation included, and the draws' smallest bulk ESS.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import softmax

from experiments.benchmarks.workloads import paths, simulate

STAN = """
data { int T; int K; vector[T] y; }
parameters { simplex[K] initial; array[K] simplex[K] transition; ordered[K] mu; vector<lower=0>[K] sigma; }
model {
  matrix[K, K] moves;
  matrix[K, T] scores;
  for (k in 1:K) {
    transition[k] ~ dirichlet(1 + 4 * one_hot_vector(K, k));
    moves[k] = transition[k]';
    scores[k] = (-0.5 * square((y - mu[k]) / sigma[k]) - log(sigma[k]))';
  }
  mu ~ normal(0, 1.5);
  sigma ~ lognormal(log(0.5), 0.75);
  target += hmm_marginal(scores, moves, initial);
}
"""


def load(work):
    """The series, the number of states, and any covariate."""
    if work != "covariates":
        states, steps = map(int, work.split("x"))
        return simulate("normal", states, [steps]).data, states, None
    rng = np.random.default_rng(0)
    x, apart = rng.normal(size=(50, 100)), 1 - np.eye(3)
    transition = softmax(apart * (-2.5 + rng.normal(0, 0.7, (3, 3)) * x.reshape(-1, 1, 1)), -1)
    return rng.normal(2.5 * paths(rng, transition, [100] * 50), 1).reshape(50, 100), 3, x


def sensible_start(y, states):
    """For peers, on standardised data. From a random start they often stick in a poor mode, and have no ESS."""
    quantiles = np.quantile((y - y.mean()) / y.std(), (np.arange(states) + 0.5) / states)
    return quantiles, np.full(states, 1 / states), 0.8 * np.eye(states) + 0.2 / states


def with_bayeshmm(chains):
    import bayeshmm as bh
    from bayeshmm.api.front import fit

    def sample(y, states, x, draws):
        model = bh.HMM(states, bh.Normal(), transitions=None if x is None else bh.Transitions(formula="~ x"))
        data = y if x is None else bh.sequences({"y": y.ravel(), "x": x.ravel()}, [y.shape[1]] * len(y))
        drawn = fit(model, data, num_chains=chains, num_samples=draws).draws
        return drawn, drawn["y_mean"]

    return sample


def with_numpyro(chains):
    from experiments import plain_numpyro

    plain_numpyro.prepare(chains)

    def sample(y, states, x, draws):
        start = dict(zip(("mean", "sd", "transition"), sensible_start(y, states), strict=True))
        drawn, _ = plain_numpyro.sample(y, states, "normal", x, chains=chains, warmup=draws, draws=draws, start=start)
        return drawn, y.mean() + y.std() * drawn["mean"]

    return sample


def with_stan(chains):
    from cmdstanpy import CmdStanModel

    def sample(y, states, x, draws):
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "hmm.stan")
            source.write_text(STAN)
            data = {"T": len(y), "K": states, "y": (y - y.mean()) / y.std()}
            start = dict(zip(("mu", "sigma", "transition"), sensible_start(y, states), strict=True))
            run = CmdStanModel(stan_file=source).sample(
                data, chains=chains, seed=0, inits=start, iter_warmup=draws, iter_sampling=draws, show_progress=False
            )
            drawn = {name: value.reshape(chains, draws, -1) for name, value in run.stan_variables().items()}
        return drawn, y.mean() + y.std() * drawn["mu"]

    return sample


def main(contender, work, chains, draws):
    sample = {"bayeshmm": with_bayeshmm, "NumPyro": with_numpyro, "Stan": with_stan}[contender](int(chains))
    data, began = load(work), time.perf_counter()
    drawn, means = sample(*data, int(draws))
    seconds = time.perf_counter() - began

    from arviz_stats.base import array_stats

    flat = np.concatenate([np.reshape(values, (*values.shape[:2], -1)) for values in drawn.values()], -1)
    ess = array_stats.ess(flat[..., flat.std((0, 1)) > 0], chain_axis=0, draw_axis=1).min()
    print(json.dumps({"seconds": seconds, "ess": float(ess), "means": means.mean(1).tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
