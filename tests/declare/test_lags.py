"""Which rows a lag costs, and which covariates the rows that only supply lags use."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import bayeshmm as bh
from bayeshmm.declare.binding import DeclaredBinding
from tests.series import forward_log_likelihood

COEF = np.array([[[0, 0], [-1, 0.8]], [[-0.5, -0.6], [0, 0]]])
MEANS, SDS = np.array([-1.0, 1.0]), np.array([1, 0.5])
PARAMS = {"transition_coef": COEF, "y_mean": MEANS, "y_sd": SDS}
X, Y = np.random.default_rng(0).normal(size=(2, 6))


def compute_transitions(x):
    return softmax(COEF[..., 0] + COEF[..., 1] * x[:, None, None], -1)


def compute_stationary(transition):
    leaving = np.array([transition[1, 0], transition[0, 1]])
    return leaving / leaving.sum()


@pytest.mark.parametrize("initial", ["uniform", "stationary"])
@pytest.mark.parametrize("lag", [1, 2])
def test_a_lagged_covariate_governs_the_first_transition_that_has_it(initial, lag):
    fit = bh.from_params(bh.HMM(2, bh.Normal(), transitions=f"~ lag(x, {lag})", initial=initial), PARAMS)
    transitions = compute_transitions(np.roll(X, lag)[lag - 1 :])
    start = [0.5, 0.5] if initial == "uniform" else compute_stationary(transitions[1])
    expected = forward_log_likelihood(start, transitions, stats.norm.pdf(Y[lag - 1 :, None], MEANS, SDS))
    assert fit.log_likelihood({"y": Y, "x": np.append(X[:-1], np.nan)}) == pytest.approx(expected)


def test_lagged_outputs_and_emission_covariates_condition_on_the_first_rows():
    assert bh.HMM(2, bh.Normal(), transitions="~ lag(y, 1)").lags == 1
    assert bh.HMM(2, bh.Normal("~ lag(x, 1)"), transitions="~ lag(x, 1)").lags == 1
    assert bh.HMM(2, bh.Normal(), transitions="~ lag(x, 1)", emit_on="arcs").lags == 1


@pytest.mark.parametrize("initial", ["uniform", "stationary"])
def test_rows_that_only_supply_lags_use_their_own_covariates_or_else_the_next_rows(initial):
    model, ar = bh.HMM(2, bh.SwitchingMeanAR(2), transitions="~ x", initial=initial), [0.4, -0.2]
    paths = np.array(list(itertools.product(range(2), repeat=6)))
    deviations = Y - MEANS[paths]
    noise = deviations[:, 2:] - ar[0] * deviations[:, 1:-1] - ar[1] * deviations[:, :-2]
    densities = stats.norm.pdf(noise, 0, SDS[paths[:, 2:]]).prod(1)
    sequences, expected = [], []
    for missing in ([], [0], [1], [0, 1]):
        x = pd.Series(X).mask(np.isin(range(6), missing))
        transitions = compute_transitions(x.bfill().to_numpy())
        start = np.array([0.5, 0.5]) if initial == "uniform" else compute_stationary(transitions[0])
        priors = start[paths[:, 0]] * transitions[np.arange(1, 6), paths[:, :-1], paths[:, 1:]].prod(1)
        sequences.append({"y": Y, "x": x})
        expected.append(np.log(priors @ densities))
    assert_allclose(bh.from_params(model, PARAMS | {"y_ar": ar}).sequence_log_likelihoods(sequences), expected)


def test_revision_1_learns_its_encodings_from_the_rows_that_it_scored():
    model = bh.HMM(2, bh.Normal(), transitions="~ lag(x, 1)")
    for revision, rows in ((1, X[1:-1]), (2, X[:-1])):
        binding = DeclaredBinding(model, {"y": Y, "x": X}, "likelihood", revision=revision)
        assert binding.formulas["transition"].encoding.means[1] == pytest.approx(rows.mean())
        assert binding.training.observed.sum() == len(rows) + 1
