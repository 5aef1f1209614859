"""Covariance matrices of collinear columns."""

import jax
import numpy as np
import pandas as pd
import pytest

import bayeshmm as bh
from bayeshmm.declare.binding import DeclaredBinding

STATES = np.arange(300) // 30 % 2
SOURCES = np.random.default_rng(0).normal(size=(300, 3)) + 20 * STATES[:, None] * np.array([1, -1, 0])
MIXING = np.array([[1, 0, 1], [0, 1e3, 0], [0, 0, 1e-4]])


def test_nearly_collinear_columns_get_the_sample_covariance():
    fit = bh.fit(bh.HMM(2, bh.MultivariateNormal()), SOURCES @ MIXING, "em", num_starts=2)
    unmixing = np.linalg.inv(MIXING)
    expected = [np.cov(SOURCES[state == STATES].T, ddof=0) for state in range(2)]
    assert fit.converged
    np.testing.assert_allclose(unmixing.T @ fit.params["y_cov"] @ unmixing, expected, atol=1e-5)
    variances = fit.params["y_cov"][:, 2, 2]
    errors = fit.summary().loc[["y_cov[0, 2, 2]", "y_cov[1, 2, 2]"], "sd"]
    np.testing.assert_allclose(errors, variances * np.sqrt(2 / 150), rtol=0.1)


def test_free_coordinates_of_nearly_collinear_columns_are_of_order_one():
    values = SOURCES @ MIXING
    with jax.enable_x64(True):
        block = DeclaredBinding(bh.HMM(1, bh.MultivariateNormal()), values, "sampler").training.problem.blocks["y_cov"]
        free = jax.jit(block.unconstrain)(np.cov(values[STATES == 0].T)[None])
    assert np.abs(np.asarray(free)[:3]).max() < 5


def test_dependent_columns_are_named():
    table = pd.DataFrame(SOURCES, columns=list("abc")).eval("total = a + 1000 * c")
    with pytest.raises(bh.DataError, match=r"'a', 'c', 'total' are linearly dependent.*rank 3 of 4"):
        bh.fit(bh.HMM(2, {tuple(table): bh.MultivariateNormal()}), table, "em")
