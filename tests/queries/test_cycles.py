"""Stationary distributions and dwell times under a cyclic covariate."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayeshmm as bh
from bayeshmm.queries.cycles import count_phases, find_cycle

HOURS = np.arange(24)
COEFFICIENTS = np.array([[[0, 0], [-2.5, 1.5]], [[-1.5, -1.5], [0, 0]]])
SINE = "~ sin(2 * pi * x / 24)"


def make_fit(formula):
    model = bh.HMM(2, {"y": bh.Normal()}, transitions=formula, initial="uniform")
    return bh.from_params(model, {"transition_coef": COEFFICIENTS, "y_mean": [0.0, 3.0], "y_sd": [1.0, 1.0]})


def make_table(x):
    return {"x": x, "y": np.zeros(len(x))}


@pytest.mark.parametrize(
    ("formula", "x", "expected"),
    [
        (SINE, np.arange(30), 24),
        (SINE, np.arange(100) / 2, 48),
        ("~ x", np.tile(HOURS, 3), 24),
        ("~ x", np.tile(np.repeat(HOURS, 2), 3)[5:], 48),
        ("~ x", np.tile(np.repeat([0, 1], [8, 16]), 5), 24),
        ("~ x", np.arange(100), None),
        ("~ x", np.repeat([0, 1, 0], 30), None),
        ("~ x", np.random.default_rng(0).integers(2, size=200), None),
        (SINE, np.random.default_rng(0).integers(24, size=200), None),
    ],
)
def test_only_a_covariate_that_repeats_with_the_step_is_cyclic(formula, x, expected):
    cycle = find_cycle(make_fit(formula)._knowledge.binding_for(make_table(x)))
    assert (cycle and count_phases(cycle)) == expected


def test_occupancy_and_dwell_times_are_those_of_the_iterated_chain():
    exits = expit(np.array([-2.5, -1.5]) + np.outer(np.sin(2 * np.pi * HOURS / 24), [1.5, -1.5]))
    occupancy, entries = [np.full(2, 0.5)], []
    for hour in np.tile(HOURS, 50):
        entries.append((occupancy[-1] * exits[hour])[::-1])
        occupancy.append(occupancy[-1] * (1 - exits[hour]) + entries[-1])
    later_exits = exits[(HOURS[:, None] + np.arange(1, 400)) % 24]
    by_entry = np.cumprod(1 - later_exits, 1) / (1 - later_exits) * later_exits
    masses = np.einsum("tk,tdk->kd", entries[-24:] / np.sum(entries[-24:], 0), by_entry)

    fit, table = make_fit(SINE), make_table(np.tile(HOURS, 3))
    stationary = fit.effects("x", HOURS, data=table).query("parameter == 'stationary'")
    assert_allclose(stationary["estimate"], np.transpose(occupancy[-24:]).ravel(), atol=1e-9)
    assert_allclose(fit.dwell_times(data=table)["estimate"], masses @ np.arange(1, 400), rtol=1e-6)
    distribution = fit.dwell_distribution(data=table).query("length <= 20")
    assert_allclose(distribution["estimate"], masses[:, :20].ravel(), atol=1e-6)
