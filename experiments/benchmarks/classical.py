"""Scoring, smoothing, Viterbi and 20 EM iterations against hmmlearn and dynamax: NumPy in, NumPy out."""

import logging
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import bayeshmm as bh
from experiments.benchmarks.timing import Cell, cold_and_warm
from experiments.benchmarks.workloads import simulate

ITERATIONS = 20
_RNG = np.random.default_rng(0)
WORKLOADS = {
    "4 states x 100,000 steps": ("normal", 4, [100_000]),
    "10 states x 50 sequences x 100 steps": ("normal", 10, [100] * 50),
    "10 states x 13 dimensions, full x 50,000 steps": ("full", 10, [50_000], 13),
    "6 states x 39 dimensions x 300 sequences": ("diag", 6, _RNG.integers(25, 56, 300), 39),
    "64 states x 10,000 steps": ("normal", 64, [10_000]),
    "17 states x 5,000 symbols x 10,000 sequences": ("categorical", 17, _RNG.integers(3, 38, 10_000), 5000),
}


def ours(work):
    families = {"normal": bh.Normal(), "categorical": bh.Categorical()}
    family = families.get(work.form) or bh.MultivariateNormal(covariance=work.form)
    model, data = bh.HMM(len(work.params["initial"]), family), bh.sequences(work.data, work.lengths)
    fit = bh.from_params(model, work.params)
    return {
        "score": lambda: fit.log_likelihood(data),
        "smooth": lambda: fit.smooth(data),
        "Viterbi": lambda: fit.viterbi(data),
        "EM": lambda: bh.fit(model, data, "em", init=work.params, max_iter=ITERATIONS, tol=0).params["transition"],
    }


def _variances(work):
    if work.form == "normal":
        return work.params["y_sd"][:, None] ** 2
    return work.params["y_cov"] if work.form == "full" else np.diagonal(work.params["y_cov"], 0, 1, 2)


def with_hmmlearn(work):
    from hmmlearn import hmm

    states, rows = len(work.params["initial"]), work.data.reshape(len(work.data), -1)

    def build():
        options = {"n_iter": ITERATIONS, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
        if work.form == "categorical":
            model = hmm.CategoricalHMM(states, n_features=work.params["y_probs"].shape[1], **options)
            model.emissionprob_ = work.params["y_probs"].copy()
        else:
            model = hmm.GaussianHMM(states, "full" if work.form == "full" else "diag", covars_prior=0, **options)
            model.means_, model.covars_ = work.params["y_mean"].reshape(states, -1).copy(), _variances(work).copy()
        model.startprob_, model.transmat_ = work.params["initial"].copy(), work.params["transition"].copy()
        return model

    model = build()
    return {
        "score": lambda: model.score(rows, work.lengths),
        "smooth": lambda: model.predict_proba(rows, work.lengths),
        "Viterbi": lambda: model.predict(rows, work.lengths),
        "EM": lambda: build().fit(rows, work.lengths).transmat_,
    }


def _dynamax_emissions(work):
    """The density and the M-step, as dynamax's own models write them but without their priors, and with a mask."""
    from tensorflow_probability.substrates.jax import distributions as tfd

    if work.form == "categorical":
        size = work.params["y_probs"].shape[1]

        def count(weights, y):
            counts = jax.ops.segment_sum(weights, y[:, 0], size).T
            return counts / counts.sum(1, keepdims=True)

        return work.params["y_probs"], lambda probs, y: jnp.log(probs).T[y[..., 0]], count

    def density(params, y):
        if work.form == "full":
            return tfd.MultivariateNormalFullCovariance(*params).log_prob(y[..., None, :])
        return tfd.MultivariateNormalDiag(params[0], jnp.sqrt(params[1])).log_prob(y[..., None, :])

    def moments(weights, y):
        weights = weights / weights.sum(0)
        mean = weights.T @ y
        if work.form == "full":
            return mean, jnp.einsum("tk,ti,tj->kij", weights, y, y) - mean[:, :, None] * mean[:, None]
        return mean, weights.T @ y**2 - mean**2

    return (work.params["y_mean"].reshape(len(work.params["initial"]), -1), _variances(work)), density, moments


def with_dynamax(work):
    """dynamax's kernels under `jit` and `vmap`. It takes no ragged data, so sequences are padded and masked."""
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

    emission, density, maximize = _dynamax_emissions(work)
    params = work.params["initial"], work.params["transition"], emission
    mask = np.arange(work.lengths.max()) < work.lengths[:, None]

    def padded():
        rows = work.data.reshape(len(work.data), -1)
        batch = np.zeros((*mask.shape, rows.shape[1]), rows.dtype)
        batch[mask] = rows
        return batch

    def over_batch(kernel, params, y):
        scores = jnp.where(mask[..., None], density(params[2], y), 0)
        if len(scores) == 1:
            return jax.tree.map(lambda array: array[None], kernel(*params[:2], scores[0]))
        return jax.vmap(kernel, (None, None, 0))(*params[:2], scores)

    def em(params, y):
        def step(params, _):
            posterior = over_batch(hmm_smoother, params, y)
            weights = posterior.smoothed_probs * mask[..., None]
            # Moves into padding are the prior's own: take them off again.
            moves = posterior.trans_probs.sum(0)
            moves -= (posterior.smoothed_probs[:, :-1] * ~mask[:, 1:, None]).sum((0, 1))[:, None] * params[1]
            emission = maximize(weights.reshape(mask.size, -1), y.reshape(mask.size, -1))
            return (weights[:, 0].mean(0), moves / moves.sum(1, keepdims=True), emission), None

        return jax.lax.scan(step, params, length=ITERATIONS)[0][1]

    def call(function, by_row=False):
        compiled = jax.jit(function)

        def run():
            with jax.enable_x64(True):
                result = np.asarray(compiled(params, padded()))
            return result[mask] if by_row else result

        return run

    return {
        "score": call(lambda *given: over_batch(hmm_filter, *given).marginal_loglik.sum()),
        "smooth": call(lambda *given: over_batch(hmm_smoother, *given).smoothed_probs, True),
        "Viterbi": call(lambda *given: over_batch(hmm_posterior_mode, *given), True),
        "EM": call(em),
    }


def _check_agreement(task, name, got, expected):
    if task == "Viterbi":  # a padded tail can change the last states of dynamax's paths
        agrees = np.mean(got == expected) > (0.9999 if name == "hmmlearn" else 0.95)
    else:
        agrees = np.allclose(got, expected, rtol=1e-6, atol=2e-3 if task == "EM" else 1e-6)
    if not agrees:
        raise AssertionError(f"{name} and bayeshmm disagree on {task}")


def run():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", bh.FitWarning)
    contenders = {"bayeshmm": ours, "hmmlearn": with_hmmlearn, "dynamax": with_dynamax}
    for title, recipe in WORKLOADS.items():
        work = simulate(*recipe)
        calls = {name: contender(work) for name, contender in contenders.items()}
        for task in calls["bayeshmm"]:
            timed = {name: cold_and_warm(tasks[task]) for name, tasks in calls.items()}
            for name in timed.keys() - {"bayeshmm"}:
                _check_agreement(task, name, timed[name][2], timed["bayeshmm"][2])
            figures = {f"{name}, ms": 1e3 * warm for name, (_, warm, _) in timed.items()}
            figures["bayeshmm cold, ms"] = 1e3 * timed["bayeshmm"][0]
            fastest = min(warm for name, (_, warm, _) in timed.items() if name != "bayeshmm")
            yield Cell(f"{title}: {task}", figures, fastest / timed["bayeshmm"][1])
