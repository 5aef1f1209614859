"""Fits of hand-written models: supports, collapse, closed-over arrays and the caller's JAX settings."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeshmm as bh
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.inference.relabel import Labeller
from bayeshmm.inference.workers import in_parallel

STATES = np.arange(60) // 15 % 2
NOISE = np.random.default_rng(0).normal(size=60)


def observe_series(data, mean, sd=1.0):
    hmm = bh.HiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], dist.Normal(mean, sd))
    numpyro.sample("y", hmm, obs=data["y"])


@pytest.mark.parametrize(
    ("make_prior", "is_symmetric"),
    [
        (lambda: dist.Uniform(np.zeros(2), 10), True),
        (lambda: dist.Uniform(0, np.array([10, 10.001])), False),
        (lambda: dist.TruncatedNormal(low=np.array([-50.0, -60.0])), False),
        (lambda: dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)), False),
    ],
)
def test_states_are_exchangeable_only_if_their_supports_are(make_prior, is_symmetric):
    def model(data):
        observe_series(data, numpyro.sample("mean", make_prior()))

    with jax.enable_x64(True):
        assert Labeller(HandwrittenBinding(model, {"y": NOISE}, "likelihood")).symmetry.is_complete == is_symmetric


def test_point_estimate_stays_in_a_support_that_reverses_the_states():
    def model(data):
        observe_series(data, numpyro.sample("mean", dist.Uniform(np.array([3.0, -3.0]), np.array([12.0, 3.0]))))

    y = 8 * STATES + NOISE
    fit = bh.fit(model, {"y": y}, "em", num_starts=2)
    assert_allclose(fit.params["mean"], [y[STATES == 1].mean(), y[STATES == 0].mean()], atol=1e-3)


@pytest.mark.parametrize(
    ("first_state", "sd", "is_estimated", "is_collapsed"),
    [
        (NOISE, 0.01, False, False),  # a misfit, which puts most rows far below the peak
        (0, 1e-9, False, False),  # a point mass by design
        (1e-7 * NOISE, 1e-7, True, False),  # narrow, but so are its rows
        (0, 1e-7, True, True),
        (1e-15 * NOISE, 1e-15, True, True),  # rounding error
    ],
)
@pytest.mark.parametrize("unit", [1.0, 1e9])
def test_collapse_needs_an_estimated_width_on_tied_rows(first_state, sd, is_estimated, is_collapsed, unit):
    def model(data):
        mean, sds = (numpyro.sample(name, dist.LogNormal(np.zeros(2))) for name in ("mean", "sd"))
        observe_series(data, mean, sds if is_estimated else sds.at[0].set(data["sd"][0]))

    data = {"y": unit * np.where(STATES, 5 + NOISE, first_state), "sd": np.array([unit * sd])}
    with jax.enable_x64(True):
        problem = HandwrittenBinding(model, data, "likelihood").training.problem
        collapsed = problem.collapsed({"mean": unit * np.array([0.0, 5.0]), "sd": unit * np.array([sd, 1.0])})
    assert collapsed == ["the density of state 0"] * is_collapsed


@pytest.mark.parametrize("convert", [jnp.asarray, lambda array: jnp.add(array, 0) * 2 / 2])
def test_closed_over_array_keeps_each_callers_precision(convert):
    baseline = 1.7e9 + 7.3 * np.arange(60)

    def model(data):
        observe_series(data, numpyro.sample("mean", dist.Normal(np.zeros(2))) + convert(baseline)[:, None])

    def add_baseline(x):
        return x + convert(baseline)

    def centered_model(data):
        observe_series(data, numpyro.sample("mean", dist.Normal(np.zeros(2))))

    params = {"mean": np.array([0.0, 1.0])}
    expected = bh.from_params(centered_model, params).log_likelihood({"y": NOISE})
    float32_function = jax.jit(add_baseline)
    float32_function(1.0)
    known = bh.from_params(model, params)
    assert known.log_likelihood({"y": baseline + NOISE}) == pytest.approx(expected, abs=1e-4)
    assert float32_function(1.0).dtype == np.float32
    assert np.abs(known.residuals({"y": baseline + NOISE})["y"] - NOISE).max() < 1.01


def test_worker_threads_inherit_the_callers_settings():
    def read_settings(_):
        return jax.default_device.value, jax.enable_x64.value, jax.numpy_rank_promotion.value

    with jax.default_device(jax.devices()[0]), jax.enable_x64(True), jax.numpy_rank_promotion("warn"):
        assert in_parallel(read_settings, range(2), threads=2) == [(jax.devices()[0], True, "warn")] * 2


def test_results_do_not_depend_on_the_callers_settings():
    def compute_results():
        fit = bh.fit(bh.HMM(2, bh.Normal()), 8 * STATES + NOISE, "em", num_starts=1)
        return np.concatenate([fit.params["y_mean"], fit.viterbi(), fit.simulate(5)["y"]])

    expected = compute_results()
    with (
        jax.default_prng_impl("rbg"),
        jax.legacy_prng_key("error"),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        assert_array_equal(compute_results(), expected)
        assert jax.default_prng_impl.value == "rbg"
