"""Covariates, lags, splines and several streams."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, softmax

import bayeshmm as bh
from tests.series import STICKY, forward_log_likelihood, markov_path

BASE = {"initial": [0.5, 0.5], "transition": STICKY}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    path = markov_path(rng, 240)
    frame = pd.DataFrame(
        {"id": np.repeat(["a", "b"], 120), "x": rng.normal(50, 10, 240), "kind": rng.choice(["u", "v"], 240)}
    )
    slope, level = np.take([0.1, -0.05], path), np.take([-5, 9], path)
    return frame.assign(y=level + slope * frame["x"] + (frame["kind"] == "v") + rng.normal(0, 0.5, 240))


@pytest.fixture(scope="module")
def regression(table):
    return bh.fit(bh.HMM(2, {"y": bh.Normal("~ x + kind")}, sequence="id"), table, "em")


def test_coefficients_come_in_the_data_units_with_their_terms(regression):
    assert_allclose(regression.params["y_mean_coef"], [[-5, 0.1, 1], [9, -0.05, 1]], rtol=0.2)
    assert "y_mean_coef[0, kind[T.v]]" in regression.summary().index


def test_new_data_reuses_the_training_encoding(regression, table):
    part = table[table["kind"] == "v"].iloc[5:35].assign(id="new")
    params = regression.params
    means = np.column_stack([np.ones(30), part["x"], np.ones(30)]) @ params["y_mean_coef"].T
    emission = stats.norm.pdf(part["y"].to_numpy()[:, None], means, params["y_sd"])
    start = (2 * params["initial"] + 0.5) / 3  # both training sequences began in one state
    assert regression.log_likelihood(part) == pytest.approx(
        forward_log_likelihood(start, params["transition"], emission)
    )


def test_effects_follow_the_coefficients(regression):
    effects = regression.effects("x", [30, 70]).query("entry == '0'")
    assert np.diff(effects["estimate"])[0] == pytest.approx(40 * regression.params["y_mean_coef"][0, 1])
    assert ((effects["lower"] < effects["estimate"]) & (effects["estimate"] < effects["upper"])).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(x=t["x"].mask(t.index == 130)), r"'x' is missing on row 130 \(step 10 of sequence 'b'"),
        (lambda t: t.assign(kind=t["kind"].mask(t.index == 7, "w")), r"'kind' holds 'w' on row 7 .* 'u', 'v'"),
        (lambda t: t.rename(columns={"kind": "kinds"}), "no column 'kind'. Did you mean 'kinds'"),
        (lambda t: t.assign(x=t["x"].mask(t.index == 3, np.inf)), "'x' holds inf on row 3"),
    ],
)
def test_bad_covariates_are_named(regression, table, change, message):
    with pytest.raises(bh.DataError, match=message):
        regression.smooth(change(table))


def test_collinear_terms_are_named(table):
    with pytest.raises(bh.DataError, match="'z' is a combination of 'x'"):
        bh.fit(bh.HMM(2, {"y": bh.Normal("~ x + z")}), table.assign(z=2 * table["x"] + 1), "em")


@pytest.mark.parametrize(
    "formula",
    [
        "~ __import__('os')",
        "~ I(x.__class__)",
        "~ I([y for y in x])",
        "~ np.load('a')",
        "~ {open('a')}",
        "y ~ x",
        "~ x | g",
    ],
)
def test_a_formula_is_never_free_code(formula):
    with pytest.raises(bh.ModelError):
        bh.Normal(formula)


def test_lags_stay_within_interleaved_sequences():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"id": list("abababbac"), "my y": rng.normal(size=9)})
    coef = np.array([[0, 0.5, -0.2], [1, -0.3, 0.1]])
    model = bh.HMM(2, {"my y": bh.Normal("~ lag(`my y`) + lag(`my y`, 2)")}, sequence="id")
    fit = bh.from_params(model, BASE | {"my y_mean_coef": coef, "my y_sd": [1, 2]})
    expected = []
    for _, own in frame.groupby("id")["my y"]:
        y = own.to_numpy()
        means = np.column_stack([np.ones_like(y[2:]), y[1:-1], y[:-2]]) @ coef.T
        expected.append(forward_log_likelihood([0.5, 0.5], STICKY, stats.norm.pdf(y[2:, None], means, [1, 2])))
    assert_allclose(fit.sequence_log_likelihoods(frame), expected, atol=1e-12)
    assert (fit.log_scores(frame) == 0).tolist() == [True] * 4 + [False] * 4 + [True]
    assert_allclose(fit.filter(frame)[:4], 0.5)


def test_streams_with_their_own_gaps_and_formulas_on_every_part():
    rng = np.random.default_rng(2)
    x, counts, hits, trials = (
        rng.normal(size=6),
        rng.poisson(3, 6).astype(float),
        rng.integers(4, size=6),
        rng.integers(4, 9, 6),
    )
    counts[2] = np.nan
    frame = {"x": x, "count": counts, "hits": hits, "trials": trials, "move": [*"lrrl", None, "r"]}
    emissions = {"count": bh.Poisson("~ x"), "hits": bh.Binomial("trials", "~ x"), "move": bh.Categorical("~ x")}
    coef = rng.normal(size=(5, 2, 2))
    moves = rng.normal(size=(2, 2, 2)) * (1 - np.eye(2))[..., None]
    params = {
        "count_rate_coef": coef[0],
        "hits_prob_coef": coef[1],
        "transition_coef": moves,
        "initial_coef": [[0, 0], coef[3, 0]],
    }
    params["move_probs_coef"] = np.stack([0 * coef[2], coef[2]], 1)
    fit = bh.from_params(bh.HMM(2, emissions, transitions=bh.Transitions(formula="~ x"), initial="~ x"), params)
    linear = np.einsum("pkc,tc->ptk", coef, np.column_stack([np.ones(6), x]))
    emission = np.nan_to_num(stats.poisson.pmf(counts[:, None], np.exp(linear[0])), nan=1)
    emission *= stats.binom.pmf(hits[:, None], trials[:, None], expit(linear[1]))
    emission *= [
        {"l": expit(-row), "r": expit(row), None: np.ones(2)}[move]
        for move, row in zip(frame["move"], linear[2], strict=True)
    ]
    transition = softmax(moves[..., 0] + moves[..., 1] * x[:, None, None], -1)
    assert fit.log_likelihood(frame) == pytest.approx(
        forward_log_likelihood(softmax([0, linear[3, 0, 0]]), transition, emission)
    )


def test_a_partly_missing_vector_uses_its_observed_part():
    rng = np.random.default_rng(3)
    path, cov = markov_path(rng, 300), np.array([[1, 0.8], [0.8, 1]])
    whole = rng.multivariate_normal([0, 0], cov, 300) + 4 * path[:, None]
    data = np.where(rng.uniform(size=(300, 2)) < 0.2, np.nan, whole)
    fit = bh.fit(bh.HMM(2, bh.MultivariateNormal()), data, "em", num_starts=4)
    params = fit.params
    emission = [
        [
            stats.multivariate_normal.pdf(row[seen], mean[seen], own[np.ix_(seen, seen)]) if seen.any() else 1
            for mean, own in zip(params["y_mean"], params["y_cov"], strict=True)
        ]
        for row, seen in zip(data, ~np.isnan(data), strict=True)
    ]
    assert fit.log_likelihood() == pytest.approx(
        forward_log_likelihood(params["initial"], params["transition"], np.array(emission))
    )
    assert_allclose(params["y_cov"], [cov, cov], atol=0.3)
    half = np.isnan(data) & ~np.isnan(data[:, ::-1])
    errors = fit.impute(num_draws=50)["y"].mean(0)[half] - whole[half]
    assert errors.std() < 0.8  # the other column alone leaves 0.6; ignoring it leaves 1


def test_a_vector_autoregression_is_recovered_from_its_own_simulation():
    model = bh.HMM(2, {("a", "b"): bh.MultivariateNormal("~ lag(a, 1) + lag(b, 1)")})
    coef = np.array([[[0, 0.5, 0.2], [0, -0.3, 0.4]], [[5, 0.1, 0], [3, 0.2, -0.4]]])
    truth = bh.from_params(model, BASE | {"a_b_mean_coef": coef, "a_b_cov": [np.eye(2)] * 2})
    drawn = truth.simulate(1500, data=pd.DataFrame({"a": np.zeros(1500), "b": 0.0}))
    fit = bh.fit(model, drawn, "em", num_starts=4).align(bh.fit(model, drawn, "em", init=truth))
    assert_allclose(fit.params["a_b_mean_coef"], coef, atol=0.3)
    assert_allclose(fit.params["a_b_mean_coef"][..., 1:], coef[..., 1:], atol=0.1)


def test_penalised_and_cyclic_splines_find_the_curves():
    rng = np.random.default_rng(4)
    x, hour, path = rng.uniform(-2, 2, 500), rng.uniform(0, 24, 500), markov_path(rng, 500)
    y = np.where(path, 8 + np.cos(2 * np.pi * hour / 24), x**2) + rng.normal(0, 0.3, 500)
    model = bh.HMM(2, {"y": bh.Normal("~ s(x) + s(hour, k=8, period=24)")})
    fit = bh.fit(model, {"x": x, "hour": hour, "y": y}, "em", num_starts=2)
    curve = fit.effects("x", [-1.5, 0, 1.5]).query("entry == '0'")["estimate"]
    assert_allclose(curve, [2.25, 0, 2.25], atol=0.2)
    cycle = fit.effects("hour", [0, 12, 24]).query("entry == '1'")["estimate"].to_numpy()
    assert_allclose(cycle, [9, 7, 9], atol=0.2)
    assert cycle[0] == pytest.approx(cycle[2])
    assert fit.params["y_mean_smooth_x_sd"][1] < 0.1 * fit.params["y_mean_smooth_x_sd"][0]
