"""Decoding where a chain's first state also tells of the time before the data."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import bayeshmm as bh


def stationary(emissions=None, **options):
    return bh.HMM(2, emissions or bh.Normal(), initial="stationary", sequence="id", **options)


def without_three_zeros(rng):
    transition = rng.dirichlet([1, 1], (2, 2))
    transition[0, 0] = [0, 1]
    return {"transition": transition}


CASES = {
    "third order": (stationary(order=3), lambda rng: {"transition": rng.dirichlet([1, 1], (2, 2, 2))}),
    "a move forbidden by its history": (stationary(order=2), without_three_zeros),
    "stays": (stationary(transitions=bh.SemiMarkov("poisson")), lambda rng: {"duration_rate": rng.uniform(1, 8, 2)}),
    "stays past the cut-off": (
        stationary(transitions=bh.SemiMarkov("poisson", 3), final=[1]),
        lambda rng: {"duration_rate": rng.uniform(1, 3, 2)},
    ),
    "stays that cannot be short": (
        stationary(transitions=bh.SemiMarkov("free")),
        lambda rng: {"duration_probs": np.pad(rng.dirichlet([1, 1, 1], 2), ((0, 0), (1, 0)))},
    ),
    "driven autoregression": (
        bh.HMM(2, bh.SwitchingMeanAR(3), transitions=bh.Transitions(formula="~ x"), initial="uniform", sequence="id"),
        lambda rng: {
            "transition_coef": rng.normal(size=(2, 2, 2)) * (1 - np.eye(2))[..., None],
            "y_ar": [0.5, -0.3, 0.2],
        },
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_paths_are_ranked_over_all_that_could_have_gone_before(name):
    model, draw = CASES[name]
    for seed in range(10):
        rng = np.random.default_rng(seed)
        fit = bh.from_params(model, {"y_mean": [-0.5, 0.5], "y_sd": [1, 1]} | draw(rng))
        ids = np.repeat(range(3), np.array([5, 1, 2]) + model.lags)
        table = pd.DataFrame({"id": ids, "y": rng.normal(size=len(ids)), "x": rng.normal(size=len(ids))})
        best, ranked = fit.viterbi(table), fit.best_paths(32, table)
        for sequence, own in table.groupby("id"):
            paths = np.array(list(itertools.product(range(2), repeat=len(own) - model.lags)))
            scores = np.array([fit.path_log_probability(np.pad(path, (model.lags, 0)), own) for path in paths])
            order = np.argsort(-scores)[: np.isfinite(scores).sum()]
            rows = own.index[model.lags :]
            assert best[rows].tolist() == paths[order[0]].tolist()
            assert ranked.paths[: len(order), rows].tolist() == paths[order].tolist()
            assert_allclose(ranked.scores[: len(order), sequence], scores[order], rtol=1e-9)
            assert logsumexp(ranked.scores[:, sequence]) == pytest.approx(fit.log_likelihood(own), rel=1e-9)


def test_geometric_stays_are_decoded_as_the_plain_model_is():
    rng, stay = np.random.default_rng(0), np.array([0.9, 0.7])
    outputs, data = {"y_mean": [-0.5, 0.5], "y_sd": [1, 1]}, [rng.normal(size=n) for n in rng.integers(1, 40, 300)]
    plain = bh.HMM(2, bh.Normal(), initial="stationary")
    semi = bh.HMM(2, bh.Normal(), initial="stationary", transitions=bh.SemiMarkov("geometric", 12))
    expected = bh.from_params(plain, outputs | {"transition": [[0.9, 0.1], [0.3, 0.7]]}).viterbi(data)
    assert (bh.from_params(semi, outputs | {"duration_mean": stay / (1 - stay)}).viterbi(data) == expected).all()


def test_an_impossible_opening_is_refused():
    model = bh.HMM(2, bh.Categorical(symbols="AB"), order=2, initial="stationary")
    fit = bh.from_params(model, without_three_zeros(np.random.default_rng(0)) | {"y_probs": np.eye(2)})
    assert fit.viterbi("AAB").tolist() == [0, 0, 1]
    with pytest.raises(bh.DataError, match="impossible"):
        fit.viterbi("AAAB")
