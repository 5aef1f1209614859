"""Check and time bayeshmm on JAX's default device: `python -m experiments.benchmarks.device [SECTION ...]`.

The sections are `kernels` and `fits` (the default), `schedules`, `dynamax` and `large`.
"""

import json
import os
import sys
import time
import warnings
from functools import partial
from unittest.mock import patch

import jax
import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import bayeshmm as bh
from bayeshmm.kernels.chain import Chain, Schedule
from bayeshmm.kernels.forward_backward import run_smoother, total_log_likelihood
from bayeshmm.kernels.moves import Dense
from bayeshmm.kernels.paths import best_path
from experiments.benchmarks.timing import cold_and_warm, in_fresh_process
from experiments.benchmarks.workloads import paths, simulate

KERNELS = {
    "likelihood": lambda chain: total_log_likelihood(chain.fold()),
    "gradient": lambda chain: (
        jax.grad(lambda chain: total_log_likelihood(chain.fold()), allow_int=True)(chain).moves.weights
    ),
    "smoothing": lambda chain: run_smoother(chain.fold()).counts.states,
    "Viterbi": lambda chain: best_path(chain.fold()),
}
SCHEDULES = {"chunked scan": Schedule(parallel=False), "parallel in time": Schedule(parallel=True)}
TOLERANCES = {"float64": 1e-8, "float32": 1e-3}
# Differences from the CPU's estimates, in the units of the parameters. NUTS has Monte Carlo error.
FIT_TOLERANCES = {"em": 2e-3, "nuts": 2e-2}


def list_dtypes():
    return ["float32"] if jax.default_backend() == "tpu" else ["float64", "float32"]


def simulate_log_arrays(num_states, num_steps):
    """Return the log initial, log transition and log emission arrays of a Gaussian HMM."""
    work = simulate("normal", num_states, [num_steps])
    log_emission = stats.norm.logpdf(work.data[:, None], work.params["y_mean"], work.params["y_sd"])
    return np.log(work.params["initial"]), np.log(work.params["transition"]), log_emission


def make_chain(log_arrays, schedule):
    log_initial, log_transition, log_emission = log_arrays
    is_sequence_start = np.arange(len(log_emission)) == 0
    return Chain(log_initial, Dense(log_transition), log_emission, is_sequence_start, schedule=schedule)


def time_on_device(function, *arguments):
    """Return the cold time, the warm time and the result. Transfers to and from the device are not timed."""
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return cold_and_warm(lambda: jax.block_until_ready(compiled(*arguments)), seconds=0.2)


def compute_error(result, expected):
    """Return the fraction of a path that differs, or the largest difference relative to the largest value."""
    result, expected = np.asarray(result), np.asarray(expected)
    if np.issubdtype(result.dtype, np.integer):
        return np.mean(result != expected)
    return np.abs(result - expected).max() / np.abs(expected).max()


def report_result(title, cold, warm, error, tolerance):
    print(f"{title:<58} cold {cold:6.2f} s   warm {1e3 * warm:10.2f} ms   error {error:.1e}", flush=True)
    if not error <= tolerance:
        raise AssertionError(f"{title}: error {error:.1e} exceeds tolerance {tolerance:.0e}")


def compare_schedules(sizes, dtypes):
    """Time each kernel under both schedules, and check it against the CPU's chunked scan in float64."""
    for num_states, num_steps in sizes:
        log_arrays = simulate_log_arrays(num_states, num_steps)
        for name, kernel in KERNELS.items():
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                expected = np.asarray(jax.jit(kernel)(make_chain(log_arrays, SCHEDULES["chunked scan"])))
            for dtype in dtypes:
                for label, schedule in SCHEDULES.items():
                    with jax.enable_x64(dtype == "float64"):
                        cold, warm, result = time_on_device(kernel, make_chain(log_arrays, schedule))
                    title = f"{name}, {num_states} x {num_steps:,}, {dtype}, {label}"
                    report_result(title, cold, warm, compute_error(result, expected), TOLERANCES[dtype])


def compare_with_dynamax():
    from dynamax.hidden_markov_model import hmm_smoother, parallel_hmm_smoother

    def smooth_with_dynamax(smoother, log_initial, log_transition, log_emission):
        return smoother(jax.numpy.exp(log_initial), jax.numpy.exp(log_transition), log_emission).smoothed_probs

    smoothers = {
        "bayeshmm": bh.kernels.smooth,
        "dynamax, parallel": partial(smooth_with_dynamax, parallel_hmm_smoother),
        "dynamax, sequential": partial(smooth_with_dynamax, hmm_smoother),
    }
    for num_states, num_steps in ((25, 10_000), (4, 1_000_000)):
        log_arrays = simulate_log_arrays(num_states, num_steps)
        with jax.enable_x64(True):
            timings = {name: time_on_device(smoother, *log_arrays) for name, smoother in smoothers.items()}
        for name, (cold, warm, result) in timings.items():
            error = compute_error(result, timings["bayeshmm"][2])
            report_result(f"smoothing, {num_states} x {num_steps:,}, {name}", cold, warm, error, 1e-6)


def simulate_gaussian(num_states=3, lengths=(2000,)):
    work = simulate("normal", num_states, lengths)
    return bh.HMM(num_states, bh.Normal()), bh.sequences(work.data, work.lengths), {}


def simulate_full_covariance():
    work = simulate("full", 3, [3000], 4)
    return bh.HMM(3, bh.MultivariateNormal(covariance="full")), work.data, {}


def simulate_covariates(num_rows=3000):
    rng = np.random.default_rng(0)
    x = rng.normal(size=num_rows)
    logits = (1 - np.eye(2)) * (-2 + x[:, None, None] * np.array([[0.8], [-0.8]]))
    path = paths(rng, special.softmax(logits, -1), [num_rows])
    data = pd.DataFrame({"x": x, "y": rng.normal(3 * path + 0.5 * x, 1)})
    return bh.HMM(2, {"y": bh.Normal("~ x")}, transitions="~ x"), data, {}


def simulate_continuous_time(num_subjects=100, num_visits=20):
    rng = np.random.default_rng(0)
    time_deltas = rng.uniform(0.2, 2, (num_subjects, num_visits))
    rates = np.array([[-0.2, 0.2], [0.3, -0.3]])
    path = paths(rng, linalg.expm(time_deltas.reshape(-1, 1, 1) * rates), [num_visits] * num_subjects)
    subjects = np.repeat(np.arange(num_subjects), num_visits)
    data = pd.DataFrame({"subject": subjects, "time": time_deltas.cumsum(1).ravel(), "y": rng.normal(3 * path, 1)})
    transitions = bh.ContinuousTime(1 - np.eye(2))
    return bh.HMM(2, {"y": bh.Normal()}, transitions=transitions, sequence="subject", time="time"), data, {}


def simulate_long_em():
    work = simulate("normal", 8, [2_000_000])
    return bh.HMM(8, bh.Normal()), work.data, {"init": work.params, "max_iter": 20, "tol": 0}


# Each returns a model, its data and options for `bh.fit`.
WORKLOADS = {
    "3 x 2,000": simulate_gaussian,
    "3 x 200 sequences": partial(simulate_gaussian, 3, range(10, 210)),
    "full covariance": simulate_full_covariance,
    "covariates": simulate_covariates,
    "continuous time": simulate_continuous_time,
}
LARGE_WORKLOADS = {
    "8 x 2,000,000, 20 iterations": simulate_long_em,
    "8 x 2,000,000": partial(simulate_gaussian, 8, [2_000_000]),
    "4 x 200,000": partial(simulate_gaussian, 4, [200_000]),
}


def run_fit(workload, method, dtype):
    """Fit twice. After each fit, print the times so far and the estimates as JSON."""
    model, data, options = (WORKLOADS | LARGE_WORKLOADS)[workload]()
    seconds = []
    for _ in range(2):
        start_time = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=bh.FitWarning):
            params = bh.fit(model, data, method, dtype=dtype, **options).params
        seconds.append(time.perf_counter() - start_time)
        estimates = np.concatenate([np.ravel(params[name]) for name in sorted(params)])
        print(json.dumps({"seconds": seconds, "estimates": estimates.tolist()}), flush=True)


def compare_fits(cases):
    """Run each fit in a fresh process on the default device, and in another on the CPU in float64."""
    for workload, method, dtype in cases:
        result, _ = in_fresh_process("device", "fit", workload, method, dtype)
        with patch.dict(os.environ, JAX_PLATFORMS="cpu"):
            expected, _ = in_fresh_process("device", "fit", workload, method, "float64")
        error = np.abs(np.subtract(result["estimates"], expected["estimates"])).max()
        report_result(f"{method}, {workload}, CPU", *expected["seconds"], 0, 0)
        report_result(f"{method}, {workload}, {dtype}", *result["seconds"], error, FIT_TOLERANCES[method])


def list_fit_cases():
    cases = [(workload, method, list_dtypes()[0]) for workload in WORKLOADS for method in FIT_TOLERANCES]
    return cases + [("3 x 2,000", method, dtype) for method in FIT_TOLERANCES for dtype in list_dtypes()[1:]]


SECTIONS = {
    "kernels": lambda: compare_schedules([(4, 100_000), (16, 10_000)], list_dtypes()),
    "fits": lambda: compare_fits(list_fit_cases()),
    "schedules": lambda: compare_schedules(
        [(num_states, num_steps) for num_states in (4, 16, 32) for num_steps in (100, 10_000, 1_000_000)], ["float64"]
    ),
    "dynamax": compare_with_dynamax,
    "large": lambda: compare_fits(zip(LARGE_WORKLOADS, ("em", "em", "nuts"), ["float64"] * 3, strict=True)),
}


def main(arguments):
    if arguments[:1] == ["fit"]:
        run_fit(*arguments[1:])
        return
    # The fits run in child processes, which need GPU memory too.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    device = jax.devices()[0]
    print(f"{device.platform}: {device.device_kind}, JAX {jax.__version__}")
    for section in arguments or ["kernels", "fits"]:
        SECTIONS[section]()


if __name__ == "__main__":
    main(sys.argv[1:])
