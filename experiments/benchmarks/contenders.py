"""One cold run of one whole analysis: `python -m experiments.benchmarks.contenders CONTENDER ANALYSIS`.

It prints JSON with the seconds from data to result, compilation included. With `BAYESHMM_CHECKOUT` set, it runs
the bayeshmm in that directory.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np

if "BAYESHMM_CHECKOUT" in os.environ:
    sys.path.insert(0, os.environ["BAYESHMM_CHECKOUT"])
    import bayeshmm as bh

    del sys.path[0]

import bayeshmm as bh
from experiments.benchmarks.analyses import ANALYSES

EM_ITERATIONS = 50
SHORT_RUN = 100  # NUTS iterations, of which those after the pilot window give the rate
PILOT_WINDOW = 60
MSM_SCRIPT = """
suppressMessages(library(msm))
visits <- read.csv(commandArgs(TRUE)[1])
rates <- rbind(c(0, 0.1, 0, 0), c(0, 0, 0.1, 0), c(0, 0, 0, 0.1), 0)
seconds <- system.time(fit <- msm(state ~ months, ptnum, data = visits, qmatrix = rates,
                                  covariates = ~ hieffusn + ollwsdrt, control = list(reltol = 1e-12)))
cat(seconds[["elapsed"]], -fit$minus2loglik / 2)
"""


def compute_min_ess(draws):
    from arviz_stats.base import array_stats

    flat = np.concatenate([np.reshape(values, (*values.shape[:2], -1)) for values in draws], -1)
    return float(array_stats.ess(flat[..., np.ptp(flat, (0, 1)) > 1e-12], chain_axis=0, draw_axis=1).min())


def fit_posterior(model, data):
    began = time.perf_counter()
    fit = bh.fit(model, data)
    return {
        "seconds": time.perf_counter() - began,
        "ess": compute_min_ess(fit.draws.values()),
        "converged": fit.converged,
        "steps": float(fit._knowledge.estimate.statistics["n_steps"].mean()),
    }


def extrapolate_posterior(model, data):
    """Stop a default fit after `SHORT_RUN` iterations, and extend its latest rate to those that it has planned."""
    from tqdm.auto import tqdm

    began, updates = time.perf_counter(), []

    def record_update(bar, count=1):
        bar.n += count
        if bar.desc == "NUTS" and bar.n >= PILOT_WINDOW:
            updates.append((time.perf_counter() - began, bar.n, bar.total))
        if len(updates) > 1 and bar.n >= SHORT_RUN:
            raise StopIteration

    tqdm.update = record_update
    try:
        bh.fit(model, data, progress=True)
    except StopIteration:
        (first_seconds, first_count, _), (seconds, count, total) = updates[0], updates[-1]
        return {"seconds": seconds + (total - count) * (seconds - first_seconds) / (count - first_count)}
    raise RuntimeError("The fit reported no progress to extrapolate from.")


def fit_em(model, data):
    began = time.perf_counter()
    fit = bh.fit(model, data, "em")
    return {
        "seconds": time.perf_counter() - began,
        "log_likelihood": fit.max_log_likelihood,
        "converged": fit.converged,
    }


def fit_psor_with_errors(model, data):
    """msm takes covariates from the start of an interval, and conditions on each patient's first state."""
    shifted = data.groupby("ptnum")[["hieffusn", "ollwsdrt"]].shift()
    data, times = data.assign(**shifted), []
    for _ in range(2):
        began = time.perf_counter()
        fit = bh.fit(model, data, "em")
        fit.summary()
        times.append(time.perf_counter() - began)
    first_states = data.groupby("ptnum")["state"].first() - 1
    conditional = fit.max_log_likelihood - np.log(fit.params["initial"][first_states]).sum()
    return {"seconds": times[0], "warm_seconds": times[1], "log_likelihood": conditional}


def fit_with_msm(model, data):
    with tempfile.TemporaryDirectory() as directory:
        script, table = Path(directory, "fit.R"), Path(directory, "visits.csv")
        script.write_text(MSM_SCRIPT)
        data.to_csv(table, index=False)
        seconds, log_likelihood = map(float, subprocess.check_output(["Rscript", script, table]).split())
    return {"seconds": seconds, "warm_seconds": seconds, "log_likelihood": log_likelihood}


def sample_with_nutpie(model, data):
    """nutpie's low-rank adaptation on bayeshmm's own JAX log density, started at a posterior mode for free."""
    import jax
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    from bayeshmm.declare.binding import DeclaredBinding
    from bayeshmm.inference.objective import loss_and_gradient, report, to_free, to_values

    mode = bh.fit(model, data, "em", estimate="map").params
    with jax.enable_x64(True):
        binding = DeclaredBinding(model, data, "sampler")
        problem = binding.training.problem.for_inference()
        start = np.clip(to_free(problem, problem.recover(mode)), -5, 5)

    def compute_log_density(point):
        with jax.enable_x64(True):
            loss, gradient = loss_and_gradient(problem, point)
        return -loss, -gradient

    began = time.perf_counter()
    compiled = from_pyfunc(
        problem.size,
        lambda: compute_log_density,
        lambda *_: lambda point: {"point": point},
        [np.dtype(float)],
        [(problem.size,)],
        ["point"],
        make_initial_point_fn=lambda seed: start + np.random.default_rng(seed).normal(0, 0.05, problem.size),
    )
    trace = nutpie.sample(compiled, chains=4, draws=1000, seed=0, adaptation="low_rank", progress_bar=False)
    seconds = time.perf_counter() - began
    with jax.enable_x64(True):
        draws = report(binding, to_values(problem, trace.posterior["point"].to_numpy()))
    return {"seconds": seconds, "ess": compute_min_ess(draws.values())}


def _time_twice(call):
    times = [time.perf_counter()]
    for _ in range(2):
        call()
        times.append(time.perf_counter())
    return dict(zip(("seconds", "warm_seconds"), np.diff(times).tolist(), strict=True))


def iterate_autoregression(model, data):
    """`EM_ITERATIONS` from one start, on the trials end to end, as dynamax needs them."""
    model = replace(model, sequence=None)
    return _time_twice(lambda: bh.fit(model, data, "em", num_starts=1, max_iter=EM_ITERATIONS, tol=0))


def iterate_with_dynamax(model, data):
    import jax
    from dynamax.hidden_markov_model import LinearAutoregressiveHMM

    jax.config.update("jax_enable_x64", True)
    rows = jax.numpy.asarray(data[list(next(iter(model.emissions)))].to_numpy())
    hmm = LinearAutoregressiveHMM(model.num_states, rows.shape[1])

    def fit():
        start = hmm.initialize(jax.random.key(0), method="kmeans", emissions=rows)
        inputs = hmm.compute_inputs(rows)
        jax.block_until_ready(hmm.fit_em(*start, rows, inputs=inputs, num_iters=EM_ITERATIONS, verbose=False))

    return _time_twice(fit)


def main(contender, analysis):
    run, (model, data) = globals()[contender], ANALYSES[analysis]()
    bh.fit  # noqa: B018  # imports are not timed, for any contender
    with warnings.catch_warnings(action="ignore"):
        print(json.dumps(run(model, data)))


if __name__ == "__main__":
    main(*sys.argv[1:])
