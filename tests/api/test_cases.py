"""The hard inputs that HMM libraries get wrong, each under default settings."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose

import bayeshmm as bh
from tests.shared import case


def params_of(model):
    emission = model["emission"]
    own = (
        {"y_probs": emission["probs"]}
        if "probs" in emission
        else {"y_mean": emission["means"], "y_sd": emission["sds"]}
    )
    return {"initial": model["initial"], "transition": model["transition"]} | own


def known(model):
    family = bh.Categorical() if "probs" in model["emission"] else bh.Normal()
    return bh.from_params(bh.HMM(len(model["initial"]), family), params_of(model))


def data_of(data):
    if "runs" in data:
        return np.repeat(*zip(*data["runs"], strict=True))
    return data.get("values", data.get("sequences"))


def check(got, expected):
    assert_allclose(got, expected["value"], atol=expected["atol"], rtol=expected.get("rtol", 0))


def runs(path):
    return [[state, len(list(run))] for state, run in itertools.groupby(path.tolist())]


@pytest.mark.parametrize("name", ["faded_state_returns", "million_steps"])
def test_long_runs(name):
    hard = case(name)
    fit, data, expected = known(hard["model"]), data_of(hard["data"]), hard["expected"]
    check(fit.log_likelihood(data), expected["log_likelihood"])
    check(fit.smooth(data)[expected["smoothed_at"]["steps"]], expected["smoothed_at"])
    assert runs(fit.viterbi(data)) == expected["viterbi_runs"]


@pytest.mark.parametrize("name", ["faded_state_returns", "million_steps"])
def test_long_runs_in_single_precision(name):
    hard = case(name)
    model, data, expected = hard["model"], data_of(hard["data"]), hard["expected"]
    scores = -0.5 * (data[:, None] - model["emission"]["means"]) ** 2 - 0.5 * np.log(2 * np.pi)
    with np.errstate(divide="ignore"):
        logs = [x.astype(np.float32) for x in (np.log(model["initial"]), np.log(model["transition"]), scores)]
    check(bh.kernels.log_likelihood(*logs), expected["log_likelihood"])
    check(bh.kernels.smooth(*logs)[expected["smoothed_at"]["steps"]], expected["smoothed_at"])
    assert runs(bh.kernels.viterbi(*logs)) == expected["viterbi_runs"]


@pytest.mark.parametrize("name", ["missing_values_gradient", "structural_zero_gradient"])
def test_gradients(name):
    hard = case(name)
    model, data, expected = hard["model"], hard["data"]["values"], hard["expected"]
    fit = known(model)
    check(fit.log_likelihood(data), expected["log_likelihood"])
    check(fit.smooth(data), expected["smoothed"])
    assert fit.viterbi(data).tolist() == expected["viterbi_path"]

    def log_likelihood(means, log_sds, log_transition):
        hmm = bh.HiddenMarkov(model["initial"], jnp.exp(log_transition), dist.Normal(means, jnp.exp(log_sds)))
        return hmm.log_prob(np.array(data, float))

    with np.errstate(divide="ignore"):
        point = (
            np.array(model["emission"]["means"], float),
            np.log(model["emission"]["sds"]),
            np.log(model["transition"]),
        )
    gradients = jax.jit(jax.grad(log_likelihood, (0, 1, 2)))(*point)
    for got, key in zip(gradients, ("d_means", "d_log_sds", "d_log_transition"), strict=True):
        check(got, expected[key])
    assert not gradients[2][np.equal(model["transition"], 0)].any()


def test_ragged_length_one():
    hard = case("ragged_length_one")
    fit, data, expected = known(hard["model"]), data_of(hard["data"]), hard["expected"]
    check(fit.log_likelihood(data), expected["log_likelihood"])
    check(fit.sequence_log_likelihoods(data), expected["log_likelihood_per_sequence"])
    check(fit.smooth(data), expected["smoothed"] | {"value": np.concatenate(expected["smoothed"]["value"])})
    assert fit.viterbi(data).tolist() == list(itertools.chain(*expected["viterbi_paths"]))


def test_impossible_sequence():
    hard = case("impossible_sequence")
    fit, data = known(hard["model"]), data_of(hard["data"])
    assert fit.log_likelihood(data) == -np.inf
    for query in (fit.viterbi, fit.smooth, fit.filter, fit.expected_counts, lambda rows: fit.sample_paths(2, rows)):
        with pytest.raises(bh.DataError, match=r"probability zero.*row 3 \(counting from 0\)"):
            query(data)


def test_symbol_out_of_range():
    hard = case("symbol_out_of_range")
    for sequence, symbol in zip(data_of(hard["data"]), (3, -1), strict=True):
        with pytest.raises(bh.DataError, match=f"holds {symbol} on row 2 .* 0 to 2"):
            known(hard["model"]).log_likelihood(sequence)


def test_left_to_right_unvisited():
    hard = case("left_to_right_unvisited")
    start, data, expected = params_of(hard["model"]["start"]), data_of(hard["data"]), hard["expected"]
    with pytest.warns(bh.FitWarning, match="state 2 unused"):
        fit = bh.fit(bh.HMM(3, bh.Normal()), data, "em", init=start)
    assert all(np.isfinite(value).all() for value in fit.params.values())
    assert_allclose(fit.params["transition"].sum(1), 1)
    assert (np.diff(fit.history) > -1e-9).all()
    for name in ("initial", "transition"):
        assert not fit.params[name][np.equal(start[name], 0)].any()
    check(fit.params["y_mean"][:2], expected["means_of_states_0_and_1"])
    assert runs(fit.viterbi()) == expected["viterbi_runs"]


def test_label_switching():
    hard = case("label_switching")
    model, data, expected = bh.HMM(2, bh.Normal()), data_of(hard["data"]), hard["expected"]
    posterior = bh.fit(model, data)
    assert posterior.summary()["r_hat"].max() < 1.05
    check(posterior.params["y_sd"], expected["sorted_posterior_mean_sds"])
    assert "divergent" in str(posterior.diagnostics)
    for seed in range(5):
        fit = bh.fit(model, data, "em", seed=seed)
        assert fit.log_likelihood() == pytest.approx(expected["best_known_log_likelihood"], abs=1e-3)
        assert fit.params["y_sd"][0] < fit.params["y_sd"][1]


@pytest.mark.parametrize(("method", "dtype"), [("em", "float64"), ("gradient", "float64"), ("em", "float32")])
def test_badly_scaled_columns(method, dtype):
    data = np.array(data_of(case("badly_scaled_columns")["data"]))
    model, unit, origin = (bh.HMM(2, bh.MultivariateNormal(covariance="diag")), np.array([1e-6, 1]), np.array([0, 1e8]))
    fit, plain = (bh.fit(model, rows, method, dtype=dtype) for rows in (data, (data - origin) / unit))
    assert fit.viterbi().tolist() == plain.viterbi().tolist() == [0] * 30 + [1] * 30 + [0] * 30 + [1] * 30
    assert_allclose((fit.params["y_mean"] - origin) / unit, plain.params["y_mean"], atol=1e-3)
    assert_allclose(fit.params["y_cov"] / np.outer(unit, unit), plain.params["y_cov"], rtol=1e-3)
    assert fit.log_likelihood() == pytest.approx(plain.log_likelihood() - len(data) * np.log(1e-6), abs=1e-3)
