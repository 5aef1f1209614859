"""Simulations and forecasts of models whose outputs are covariates of later rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import bayeshmm as bh
from bayeshmm.queries import feedback

STICKY = [[0.9, 0.1], [0.2, 0.8]]


def make_fit(formula, coef, sd=1e-9, **arguments):
    model = bh.HMM(len(coef), {"y": bh.Normal(formula)}, initial="uniform", **arguments)
    return bh.from_params(model, {"y_mean_coef": coef, "y_sd": sd} | ({"transition": STICKY} if len(coef) > 1 else {}))


@pytest.fixture
def window_sizes(monkeypatch):
    """The number of steps in each call of the compiled sampler."""
    sizes, sample_window = [], feedback._sample_window

    def record_size(plan, problem, shared, by_draw):
        sizes.append(len(shared[1]))
        return sample_window(plan, problem, shared, by_draw)

    monkeypatch.setattr(feedback, "_sample_window", record_size)
    return sizes


def test_a_persistent_autoregression_samples_each_step_once(window_sizes):
    drawn = make_fit("~ lag(y, 1)", [[0, 0.999], [0, 0.999]], [1, 2]).simulate(3000)
    y, states = drawn["y"].to_numpy(), drawn["state"].to_numpy()
    noise = (y[1:] - 0.999 * y[:-1]) / np.array([1, 2])[states[1:]]
    assert noise.std() == pytest.approx(1, abs=0.05) and abs(np.corrcoef(noise[:1024], noise[1024:2048])[0, 1]) < 0.1
    assert sum(window_sizes) == 3 * 1024


def test_nonlinear_lags_follow_their_recursion_across_windows_and_sequences(monkeypatch, window_sizes):
    monkeypatch.setattr(feedback, "_MAX_WINDOW_STEPS", 4)
    coef = np.array([[0.3, 0.9, 0.5, -0.1], [-0.2, 1.0, -0.4, 0.2]])
    fit = make_fit("~ lag(y, 1) + sin(lag(y, 2)) + lag(y, 1):x", coef, sequence="id")
    rng = np.random.default_rng(0)
    data = {"id": rng.permutation(np.repeat([5, 3, 4], [19, 2, 7])), "x": rng.normal(size=28), "y": rng.normal(size=28)}
    drawn = fit.simulate(data=data)
    for _, own in drawn.groupby("id"):
        y, x, states = own["y"].to_numpy(), own["x"].to_numpy(), own["state"].to_numpy()
        design = np.column_stack([np.ones(len(y) - 2), y[1:-1], np.sin(y[:-2]), y[1:-1] * x[2:]])
        assert_allclose(y[2:], (design * coef[states[2:]]).sum(1), atol=1e-7)
        assert_allclose(y[:2], data["y"][own.index[:2]])
    assert sum(window_sizes) <= 4 * 20


def test_switching_mean_forecasts_have_the_exact_mean():
    model = bh.HMM(2, bh.SwitchingMeanAR(1), initial="uniform")
    fit = bh.from_params(model, {"transition": STICKY, "y_mean": [0, 10], "y_ar": [0.8], "y_sd": [0.1, 0.1]})
    forecast = fit.forecast(6, after=np.array([10, 10, 0.2]), num_draws=500)
    deviations = forecast.draws["y"] - 10 * forecast.paths
    assert_allclose(deviations.mean(0), 0.2 * 0.8 ** np.arange(1, 7), atol=0.025)


def test_transitions_driven_by_lagged_symbols():
    """The state is the symbol, so the chain is a plain one whose transitions are known."""
    coef = np.array([[[0, 0], [-1, 5]], [[3, -5], [0, 0]]])
    emissions = {"y": bh.Categorical(np.eye(2), symbols=["a", "b"])}
    model = bh.HMM(2, emissions, transitions="~ C(lag(y, 1), levels=['a', 'b'])", initial="uniform")
    forecast = bh.from_params(model, {"transition_coef": coef}).forecast(4, after="ba", num_draws=1000)
    transition = np.array([[expit(1), expit(-1)], [expit(-2), expit(2)]])
    expected = [np.linalg.matrix_power(transition, steps)[0] for steps in range(1, 5)]
    assert_allclose(forecast.states, expected, atol=0.03)
    assert ((forecast.draws["y"] == "b") == forecast.paths).all()


def test_sequences_with_fed_back_transitions_end_in_a_final_state():
    model = bh.HMM(2, bh.Normal([-1, 1], 1e-6), transitions="~ lag(y, 1)", initial="uniform", final=[1])
    fit = bh.from_params(model, {"transition_coef": [[[0, 0], [-0.5, 0.5]], [[-1, -1], [0, 0]]]})
    paths = fit.simulate(3, num_sequences=1000)["state"].to_numpy().reshape(-1, 3)
    assert (paths[:, 2] == 1).all()
    assert paths[:, 1].mean() == pytest.approx(expit(2) / (expit(2) + expit(-1)), abs=0.04)


def test_explosive_counts_are_an_error():
    fit = bh.from_params(bh.HMM(1, bh.Poisson("~ lag(y, 1)")), {"y_rate_coef": [[1, 1]]})
    with pytest.raises(bh.DataError, match="explosive"):
        fit.simulate(30)


def test_simulation_repeats_the_covariates_for_each_sequence():
    fit = make_fit("~ x", [[0, 1]])
    drawn = fit.simulate(data={"x": [1.0, 2.0]}, num_sequences=3)
    assert drawn["sequence"].tolist() == [0, 0, 1, 1, 2, 2]
    assert_allclose(drawn["y"], [1, 2] * 3, atol=1e-7)
    with pytest.raises(bh.ModelError, match="num_sequences is 3"):
        fit.simulate(data=[{"x": [1.0]}, {"x": [2.0]}], num_sequences=3)
