"""Arcs, final states, STOP, higher orders, stays and continuous time, each against a direct calculation."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm

import bayeshmm as bh
from bayeshmm.kernels.exponential import log_transition_over
from tests.series import forward_log_likelihood

TEXTBOOK = {
    "initial": [1, 0],
    "transition": [[0.5, 0.5], [0.1, 0.9]],
    "y_probs": [[[2 / 3, 1 / 3], [0, 1]], [[1, 0], [0.5, 0.5]]],
}


def on_arcs(states=2, symbols="AB", **options):
    return bh.HMM(states, bh.Categorical(symbols=symbols), emit_on="arcs", **options)


def all_paths(states, steps):
    return np.array(list(itertools.product(range(states), repeat=steps)))


def check_against_paths(fit, data, paths, weights):
    """`paths` has one state a row, and `weights` is each one's joint probability with the data."""
    assert fit.log_likelihood(data) == pytest.approx(np.log(weights.sum()), rel=1e-9)
    visits = np.eye(paths.max() + 1)[paths]
    assert_allclose(
        fit.smooth(data)[-paths.shape[1] :], np.einsum("p,ptk->tk", weights / weights.sum(), visits), atol=1e-9
    )
    order = np.argsort(-weights)[:3]
    best = fit.best_paths(3, data)
    assert best.paths[:, -paths.shape[1] :].tolist() == paths[order].tolist()
    assert_allclose(best.scores, np.log(weights[order]), rtol=1e-9)
    assert fit.viterbi(data)[-paths.shape[1] :].tolist() == paths[order[0]].tolist()


def test_the_textbook_arc_model():
    fit = bh.from_params(on_arcs(), TEXTBOOK)
    assert np.exp(fit.log_likelihood("BBA")) == pytest.approx(0.17884259, abs=1e-8)
    ending = bh.from_params(on_arcs(final=[0]), TEXTBOOK)
    assert np.exp(ending.log_likelihood("BBA")) == pytest.approx(0.04009259, abs=1e-8)
    assert np.exp(fit.path_log_probability([0, 0, 0], "BBA")) == pytest.approx(1 / 108)
    assert fit.viterbi("BBA").tolist() == [1, 1, 1]
    assert np.exp(fit.best_paths(1, "BBA").scores[0]) == pytest.approx(0.10125)
    assert_allclose((ending.forward("BBA") * ending.backward("BBA")).sum(1), 0.04009259, atol=1e-8)
    assert_allclose(ending.filter("BBA"), fit.filter("BBA"))


@pytest.mark.parametrize("allowed", [None, [[1, 1, 0], [0, 1, 1], [1, 1, 1]]])
def test_random_arc_models_agree_with_enumeration(allowed):
    model = on_arcs(3, 2, transitions=bh.Transitions(allowed), final=[0, 2])
    for seed in range(8):
        rng = np.random.default_rng(seed)
        transition = rng.dirichlet(np.ones(3), 3) * (allowed or 1)
        transition /= transition.sum(1, keepdims=True)
        initial, probs, data = (rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(2), (3, 3)), rng.integers(2, size=4))
        params = {"initial": initial, "transition": transition, "y_probs": probs}
        paths = all_paths(3, 5)
        arcs = paths[:, :-1], paths[:, 1:]
        weights = initial[paths[:, 0]] * (transition[arcs] * probs[*arcs, data]).prod(1) * (paths[:, -1] != 1)
        fit = bh.from_params(model, params)
        check_against_paths(fit, data, all_paths(3, 4), weights.reshape(3, -1).sum(0))
        crossings = np.zeros((3, 3, 2))
        np.add.at(crossings, (*arcs, np.broadcast_to(data, arcs[0].shape)), weights[:, None] / weights.sum())
        assert_allclose(fit.expected_counts(data)["y_symbols"], crossings, atol=1e-12)
        assert_allclose(fit.arc_probabilities(data).sum(0), crossings.sum(-1), atol=1e-12)
    with pytest.warns(bh.FitWarning, match="had not settled"):
        stepped = bh.fit(model, data, "em", init=params, max_iter=1).params
    total = crossings.sum(-1)
    assert_allclose(stepped["transition"], total / total.sum(1, keepdims=True), atol=1e-12)
    assert_allclose(stepped["y_probs"][total > 0], crossings[total > 0] / total[total > 0, None], atol=1e-12)


@pytest.mark.parametrize("emit_on", ["states", "arcs"])
def test_with_stop_all_strings_add_up_to_one_and_simulation_ends_by_itself(emit_on):
    probs = TEXTBOOK["y_probs"] if emit_on == "arcs" else [[0.3, 0.7], [0.8, 0.2]]
    params = {"initial": [0.6, 0.4], "transition": [[0.1, 0.1], [0.05, 0.05]], "stop": [0.8, 0.9], "y_probs": probs}
    model = bh.HMM(2, bh.Categorical(), emit_on=emit_on, final="stop")
    fit = bh.from_params(model, params)
    strings = [path for length in range(emit_on == "states", 12) for path in all_paths(2, length).astype(int)]
    probabilities = np.exp(fit.sequence_log_likelihoods(strings))
    assert probabilities.sum() == pytest.approx(1, abs=1e-8)
    drawn = fit.simulate(num_sequences=3000)
    lengths = np.bincount(drawn["sequence"], minlength=3000)
    assert_allclose(
        np.bincount(lengths)[:3] / 3000, np.bincount(list(map(len, strings)), probabilities)[:3], atol=0.025
    )
    learned = bh.fit(model, bh.sequences(drawn["y"], lengths), "em", init=params, tol=1e-2).params
    assert_allclose(learned["transition"].sum(1) + learned["stop"], 1)
    assert_allclose(learned["stop"], params["stop"], atol=0.08)


def test_left_to_right_costs_its_arcs_and_refuses_a_sequence_too_short_to_end():
    rng = np.random.default_rng(0)
    words = [rng.normal(np.repeat([0, 4, -3, 2, 7], rng.integers(2, 8, 5)), 0.5) for _ in range(12)]
    model = bh.HMM(5, bh.Normal(), transitions=bh.left_to_right(), final=[4])
    fit = bh.fit(model, words, "em")
    assert_allclose(fit.params["y_mean"], [0, 4, -3, 2, 7], atol=0.3)
    assert fit._knowledge.binding.dynamics.num_arcs == 9
    assert fit.log_likelihood(words[0][:4]) == -np.inf
    with pytest.raises(bh.DataError, match="too short"):
        fit.viterbi(words[0][:4])
    with pytest.raises(bh.DataError, match=r"sequence 12.*too short"):
        bh.fit(model, [*words, words[0][:4]], "em")
    assert fit.simulate(6, uncertainty=False)["state"].iloc[-1] == 4


@pytest.mark.parametrize("initial", ["estimated", "stationary"])
def test_second_order(initial):
    rng = np.random.default_rng(1)
    transition, data = rng.dirichlet(np.ones(2), (2, 2)), rng.normal(size=5)
    params = {"transition": transition, "y_mean": [-1, 1], "y_sd": [1, 1]}
    paths = all_paths(2, 6)  # with the state before the first row
    pairs = np.diag([0.3, 0.7])
    for _ in range(500 if initial == "stationary" else 0):
        pairs = np.einsum("ij,ijk->jk", pairs, transition)
    weights = pairs[paths[:, 0], paths[:, 1]] * transition[paths[:, :-2], paths[:, 1:-1], paths[:, 2:]].prod(1)
    weights *= stats.norm.pdf(data, 2 * paths[:, 1:] - 1).prod(1)
    fit = bh.from_params(bh.HMM(2, bh.Normal(), order=2, initial=initial), params | {"initial": pairs.sum(0)})
    check_against_paths(fit, data, all_paths(2, 5), weights.reshape(2, -1).sum(0))


def test_switching_mean_autoregression_with_driven_transitions():
    rng = np.random.default_rng(2)
    table = pd.DataFrame({"y": rng.normal(size=7), "x": rng.normal(size=7)})
    coef, means, ar = (np.array([[[0, 0], [-1, 0.8]], [[-0.5, -0.6], [0, 0]]]), np.array([-1.0, 1.0]), [0.4, -0.2])
    model = bh.HMM(2, bh.SwitchingMeanAR(2), transitions=bh.Transitions(formula="~ x"), initial=[0.3, 0.7])
    fit = bh.from_params(model, {"transition_coef": coef, "y_mean": means, "y_ar": ar, "y_sd": [1, 0.5]})
    odds = np.exp(coef[..., 0] + coef[..., 1] * table["x"].to_numpy()[:, None, None])
    transition, paths = odds / odds.sum(-1, keepdims=True), all_paths(2, 7)
    gaps = table["y"].to_numpy() - means[paths]
    noise = gaps[:, 2:] - ar[0] * gaps[:, 1:-1] - ar[1] * gaps[:, :-2]
    weights = np.array([0.3, 0.7])[paths[:, 0]] * transition[np.arange(1, 7), paths[:, :-1], paths[:, 1:]].prod(1)
    weights *= stats.norm.pdf(noise, 0, np.array([1, 0.5])[paths[:, 2:]]).prod(1)
    check_against_paths(fit, table, all_paths(2, 5), weights.reshape(4, -1).sum(0))


EMBEDDED = np.array([[0, 0.3, 0.7], [0.5, 0, 0.5], [0.9, 0.1, 0]])
OUTPUTS = {"initial": [0.2, 0.5, 0.3], "y_mean": [-1, 0, 1], "y_sd": [1, 1, 1]}
FREE = np.array([[0.2, 0.5, 0.3], [0.6, 0, 0.4], [0.5, 0.5, 0]])


@pytest.mark.parametrize(
    ("durations", "params", "extra_steps"),
    [
        ("poisson", {"duration_rate": [0.5, 2, 4]}, lambda state: stats.poisson([0.5, 2, 4][state])),
        (
            "negative_binomial",
            {"duration_mean": [1, 2, 1], "duration_concentration": 3},
            lambda state: stats.nbinom(3, 3 / (3 + [1, 2, 1][state])),
        ),
        ("free", {"duration_probs": FREE}, lambda state: stats.rv_discrete(values=(range(3), FREE[state]))),
    ],
)
def test_stays_agree_with_enumeration_of_segmentations(durations, params, extra_steps):
    data, paths, weights = np.random.default_rng(3).normal(size=5), all_paths(3, 5), []
    for path in paths:
        states, lengths = np.array([(state, len(list(run))) for state, run in itertools.groupby(path)]).T
        ended = [extra_steps(state).pmf(length - 1) for state, length in zip(states[:-1], lengths, strict=False)]
        censored = extra_steps(states[-1]).sf(lengths[-1] - 2)
        weights.append(
            OUTPUTS["initial"][path[0]] * np.prod(ended) * censored * EMBEDDED[states[:-1], states[1:]].prod()
        )
    weights = np.array(weights) * stats.norm.pdf(data, paths - 1).prod(1)
    fit = bh.from_params(
        bh.HMM(3, bh.Normal(), transitions=bh.SemiMarkov(durations)), OUTPUTS | params | {"transition": EMBEDDED}
    )
    check_against_paths(fit, data, paths, weights)
    assert_allclose(fit.dwell_times()["estimate"], [extra_steps(state).mean() + 1 for state in range(3)])


@pytest.mark.parametrize("initial", ["estimated", "stationary"])
def test_geometric_stays_are_the_plain_model(initial):
    stay, data = np.array([0.9, 0.5, 0.7]), np.random.default_rng(4).normal(size=100)
    plain = {"transition": np.diag(stay) + (1 - stay[:, None]) * EMBEDDED}
    semi = {"transition": EMBEDDED, "duration_mean": stay / (1 - stay)}
    first = bh.from_params(bh.HMM(3, bh.Normal(), initial=initial), OUTPUTS | plain)
    second = bh.from_params(
        bh.HMM(3, bh.Normal(), initial=initial, transitions=bh.SemiMarkov("geometric", 6)), OUTPUTS | semi
    )
    assert second.log_likelihood(data) == pytest.approx(first.log_likelihood(data), rel=1e-10)


@pytest.fixture(scope="module")
def long_stays():
    rng = np.random.default_rng(5)
    path = np.concatenate([np.full(1 + rng.poisson([40, 10][stay % 2]), stay % 2) for stay in range(20)])
    return rng.normal(2.5 * path, 1)


def test_the_cut_off_grows_and_compare_prefers_the_semi_markov_model(long_stays):
    semi = bh.fit(bh.HMM(2, bh.Normal(), transitions=bh.SemiMarkov()), long_stays, "em", num_starts=8)
    assert_allclose(semi.params["duration_rate"], [40, 10], rtol=0.2)
    assert semi.converged
    assert bh.compare({"plain": bh.fit(bh.HMM(2, bh.Normal()), long_stays, "em"), "semi": semi}).index[0] == "semi"
    assert semi.forecast(5, num_draws=20).states.shape == (5, 2)


def test_a_given_cut_off_that_matters_is_reported(long_stays):
    with pytest.warns(bh.FitWarning, match="cut-off of 32"):
        fit = bh.fit(bh.HMM(2, bh.Normal(), transitions=bh.SemiMarkov(max_duration=32)), long_stays, "em", num_starts=8)
    assert not fit.converged


CHAIN = np.array([[-0.5, 0.5, 0], [0, -0.5, 0.5], [0, 0, 0]])  # a repeated eigenvalue, with one eigenvector


def test_rate_matrices_over_very_short_and_very_long_gaps():
    gaps, rates = np.array([0, 1e-12, 0.3, 7, 40, 3000, 1e15]), np.maximum(CHAIN, 0)[None]
    with jax.enable_x64(True), np.errstate(divide="ignore"):
        logs = np.asarray(jax.jit(log_transition_over)(rates, gaps))
        slopes = jax.jit(jax.jacrev(lambda scale: log_transition_over(scale * rates, gaps)[1:, 0, :2]))(1.0)
        assert_allclose(logs[:, 0, 0], -0.5 * gaps, rtol=1e-9, atol=1e-15)
        assert_allclose(logs[:, 0, 1], np.log(0.5 * gaps) - 0.5 * gaps, rtol=1e-9)
    assert logs[1, 0, 2] == pytest.approx(np.log(0.125e-24))
    assert (logs[:, 1, 0] == -np.inf).all()
    assert_allclose(np.exp(logs[2:5]), [expm(CHAIN * gap) for gap in gaps[2:5]], atol=1e-14)
    assert_allclose(slopes, np.stack([-0.5 * gaps, 1 - 0.5 * gaps], 1)[1:], rtol=1e-8, atol=1e-12)


def test_continuous_time_with_dates_covariates_and_an_exact_death():
    days, x, seen = np.array([0, 2, 3, 10, 14]), np.array([np.nan, 0.5, -1, 0, 1]), [0, 0, 1, 0, 2]
    table = pd.DataFrame({"date": pd.Timestamp("2024-02-25") + pd.to_timedelta(days, "D"), "x": x, "y": seen})
    allowed, probs = (np.array([[0, 1, 1], [1, 0, 1], [0, 0, 0]]), np.array([[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0, 1]]))
    coef = np.random.default_rng(0).normal([-2, 0], 0.5, (3, 3, 2)) * allowed[..., None]
    moves = bh.ContinuousTime(allowed, "~ x", exact_entry=["dead"])
    model = bh.HMM(["well", "ill", "dead"], bh.Categorical(probs), transitions=moves, time="date", initial=[1, 0, 0])
    fit = bh.from_params(model, {"transition_rate_coef": coef})
    rates = np.exp(coef[..., 0] + coef[..., 1] * np.nan_to_num(x)[:, None, None]) * allowed
    transition = expm((rates - np.eye(3) * rates.sum(-1, keepdims=True)) * np.diff(days, prepend=0)[:, None, None])
    transition[-1, :2, 2] = transition[-1, :2] @ rates[-1, :, 2]
    assert fit.log_likelihood(table) == pytest.approx(forward_log_likelihood([1, 0, 0], transition, probs.T[seen]))
    assert fit.viterbi(table)[[0, -1]].tolist() == ["well", "dead"]


def test_sojourn_times_occupancy_and_forecasts_in_continuous_time():
    model = bh.HMM(3, bh.Normal(), transitions=bh.ContinuousTime(), time="t")
    fit = bh.from_params(model, OUTPUTS | {"transition_rate": CHAIN})
    assert fit.dwell_times()["estimate"].tolist() == [2, 2, np.inf]
    assert_allclose(fit.occupancy([3.0])["estimate"], OUTPUTS["initial"] @ expm(3 * CHAIN))
    history = {"t": [0, 1.5], "y": [-1, 0.2]}
    ahead = fit.forecast(2, {"t": [2, 6]}, after=history, num_draws=10)
    assert_allclose(ahead.states, [fit.filter(history)[-1] @ expm(gap * CHAIN) for gap in (0.5, 4.5)])
