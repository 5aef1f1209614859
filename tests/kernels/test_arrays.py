"""The three-array interface: precision, JAX's transformations, and errors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayeshmm import kernels
from bayeshmm.errors import DataError, ModelError
from tests.enumeration import marginals, path_probabilities

RNG = np.random.default_rng(0)
INITIAL, TRANSITION = np.array([0.6, 0.4, 0]), np.array([[0.7, 0.3, 0], [0, 0.6, 0.4], [0, 0, 1]])
EMISSION = RNG.uniform(0.1, 1, (5, 3))
with np.errstate(divide="ignore"):
    LOGS = tuple(map(np.log, (INITIAL, TRANSITION, EMISSION)))
PATHS, WEIGHTS = path_probabilities(INITIAL, TRANSITION, EMISSION)


def test_float64_input_keeps_its_precision_and_no_setting_changes():
    assert_allclose(kernels.log_likelihood(*LOGS), np.log(WEIGHTS.sum()), rtol=1e-14)
    assert_allclose(kernels.smooth(*LOGS), marginals(PATHS, WEIGHTS, 3)[0], rtol=1e-12)
    assert_allclose(kernels.filter(*LOGS)[-1], kernels.smooth(*LOGS)[-1], rtol=1e-12)
    assert kernels.viterbi(*LOGS).tolist() == PATHS[WEIGHTS.argmax()].tolist()
    assert kernels.smooth(*(x.astype(np.float32) for x in LOGS)).dtype == np.float32
    assert jnp.ones(1).dtype == jnp.float32


def test_moves_may_vary_by_step():
    transition = RNG.dirichlet(np.ones(3), (5, 3))
    expected = np.log(path_probabilities(INITIAL, transition, EMISSION)[1].sum())
    assert_allclose(kernels.log_likelihood(LOGS[0], np.log(transition[1:]), LOGS[2]), expected, rtol=1e-13)


@pytest.mark.parametrize("kernel", [kernels.log_likelihood, kernels.filter, kernels.smooth, kernels.viterbi])
def test_jit_and_vmap(kernel):
    batch = np.stack([LOGS[2], LOGS[2][::-1] * 400])
    got = jax.jit(jax.vmap(lambda emission: kernel(LOGS[0], LOGS[1], emission)))(batch)
    assert_allclose(got, [kernel(LOGS[0], LOGS[1], emission) for emission in batch], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("contradiction", [0, 900])
def test_the_hessian_is_the_covariance_of_the_visits(contradiction):
    scores = LOGS[2].copy()
    scores[0, :2] -= contradiction  # the same for every possible path, and too much for scaling
    scores[1, 2] += contradiction
    scores[4, 2] -= contradiction
    log_weights = np.log(WEIGHTS[WEIGHTS > 0]) + (scores - LOGS[2])[np.arange(5), PATHS[WEIGHTS > 0]].sum(1)
    visits = np.eye(3)[PATHS[WEIGHTS > 0]].reshape(-1, 15)
    expected = np.cov(visits.T, aweights=np.exp(log_weights - log_weights.max()), bias=True)
    with jax.enable_x64(True):
        for second in (jax.jacfwd, jax.jacrev):
            hessian = jax.jit(second(jax.grad(kernels.log_likelihood, 2), 2))(LOGS[0], LOGS[1], scores)
            assert_allclose(hessian.reshape(15, 15), expected, atol=1e-10)


@pytest.mark.parametrize("kernel", [kernels.filter, kernels.smooth, kernels.viterbi])
def test_an_impossible_sequence_names_its_first_impossible_row(kernel):
    scores = LOGS[2].copy()
    scores[2, :2] = scores[3, 2] = -np.inf
    assert kernels.log_likelihood(LOGS[0], LOGS[1], scores) == -np.inf
    with pytest.raises(DataError, match=r"probability zero.*row 3"):
        kernel(LOGS[0], LOGS[1], scores)


def test_wrong_shapes_are_named():
    with pytest.raises(ModelError, match=r"\(3,\), \(3, 3\) and \(3, 5\)"):
        kernels.log_likelihood(LOGS[0], LOGS[1], LOGS[2].T)
