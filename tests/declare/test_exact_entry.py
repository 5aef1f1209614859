"""With `exact_entry` and labels, a row records an entry only if its label or its observation says so."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm

import bayeshmm as bh

RATES = np.array([[-0.5, 0.3, 0.2], [0, -0.4, 0.4], [0, 0, 0]])


def make_fit(family, params):
    transitions = bh.ContinuousTime(RATES > 0, exact_entry="dead")
    model = bh.HMM(["well", "ill", "dead"], {"y": family}, transitions=transitions, time="t", known_states="state")
    return bh.from_params(model, {"initial": [0.5, 0.3, 0.2], "transition_rate": RATES} | params)


def test_unlabelled_rows_before_the_entry_are_in_other_states():
    fit = make_fit(bh.Normal(), {"y_mean": [0, 2, 1], "y_sd": [1, 1, 1]})
    data = {"t": [0, 1, 1.5, 3, 4], "y": [0.9, 1.1, None, None, None], "state": [None, None, None, "dead", None]}
    densities = stats.norm.pdf([[0.9], [1.1]], [0, 2])
    alive = ([0.5, 0.3] * densities[0]) @ expm(RATES[:2, :2]) * densities[1]
    assert fit.log_likelihood(data) == pytest.approx(np.log(alive @ expm(2 * RATES[:2, :2]) @ RATES[:2, 2]))
    filtered, stream = fit.filter(data), fit.stream()
    assert filtered[:, 2].tolist() == [0, 0, 0, 1, 1]
    assert_allclose(
        [stream.update(dict(zip(data, row, strict=True))) for row in zip(*data.values(), strict=True)], filtered
    )


def test_an_observation_that_only_the_absorbing_state_emits_records_the_entry():
    fit = make_fit(bh.Categorical([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]]), {})
    expected = 0.5 * 0.9 * expm(2 * RATES)[0, :2] @ RATES[:2, 2]
    assert fit.log_likelihood({"t": [0, 2], "y": [0, 2], "state": ["well", None]}) == pytest.approx(np.log(expected))
