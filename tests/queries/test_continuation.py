"""Batch queries, `after=`, streams and forecasts agree on every kind of model, and match sequences and times alike."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeshmm as bh

TRANSITION = np.array([[0.9, 0.1], [0.2, 0.8]])
COEF = np.array([[[0, 0], [-1, 0.8]], [[-0.5, -0.6], [0, 0]]])
NORMAL = {"y_mean": np.array([-1.0, 1.0]), "y_sd": np.array([1, 0.7])}
AUTOREGRESSION = {"y_mean_coef": np.array([[-1, 0.5], [1, -0.2]]), "y_sd": np.array([1, 0.7])}
# For each kind of model: the family of y, the other arguments of HMM, and the parameters.
KINDS = {
    "plain": (bh.Normal(), {}, NORMAL | {"transition": TRANSITION}),
    "lagged covariate": (
        bh.Normal(),
        {"transitions": "~ lag(x, 2)", "initial": "stationary"},
        NORMAL | {"transition_coef": COEF},
    ),
    "autoregression on arcs": (
        bh.Normal("~ lag(y, 1)"),
        {"emit_on": "arcs"},
        {"transition": TRANSITION, "y_mean_coef": COEF / 2, "y_sd": TRANSITION + 0.5},
    ),
    "switching mean": (
        bh.SwitchingMeanAR(2),
        {"transitions": "~ x"},
        NORMAL | {"transition_coef": COEF, "y_ar": [0.4, -0.2]},
    ),
    "semi-Markov": (bh.Normal(), {"transitions": bh.SemiMarkov()}, NORMAL | {"duration_rate": [1, 2]}),
    "continuous time": (
        bh.Normal("~ lag(y, 1)"),
        {"transitions": bh.ContinuousTime(formula="~ lag(x, 1)")},
        AUTOREGRESSION | {"transition_rate_coef": COEF},
    ),
}


def make_fit(kind, scale=1.0):
    """Return the model of this kind, for a column y that is multiplied by `scale`."""
    family, arguments, params = KINDS[kind]
    factors = {"y_mean": scale, "y_sd": scale, "y_mean_coef": np.array([scale, 1])}
    model = bh.HMM(2, {"y": family}, sequence="id", time="t", **{"initial": [0.3, 0.7]} | arguments)
    return bh.from_params(model, {name: np.multiply(value, factors.get(name, 1)) for name, value in params.items()})


@cache
def make_table():
    """Return three interleaved sequences of different lengths."""
    rng = np.random.default_rng(0)
    ids = pd.Series(rng.permutation(np.repeat(["b", "c", "a"], [7, 9, 8])))
    return pd.DataFrame(
        {"id": ids, "t": ids.groupby(ids).cumcount(), "x": rng.normal(size=24), "y": rng.normal(size=24)}
    )


@pytest.mark.parametrize("kind", KINDS)
def test_batch_after_stream_and_forecast_agree(kind, tmp_path):
    fit, table = make_fit(kind), make_table()
    expected = fit.filter(table)
    history, new = table[table["t"] < 4], table[table["t"] >= 4].sort_values(["t", "id"], ascending=[True, False])
    assert_allclose(fit.filter(new, after=history), expected[new.index])
    parts = dict(list(new.groupby("id")))
    assert_allclose(fit.filter(list(parts.values()), after=history), expected[pd.concat(parts.values()).index])

    stream, rows = fit.stream(after=history), new.to_dict("records")
    streamed = [stream.update(row) for row in rows[:2]]
    stream.save(tmp_path / "stream.nc")
    resumed = fit.stream(resume=tmp_path / "stream.nc")
    assert_allclose(streamed + [resumed.update(row) for row in rows[2:]], expected[new.index])

    stream, is_scored = fit.stream(), table["t"] >= fit.model.lags
    streamed = np.array([stream.update(row) for row in table.to_dict("records")])
    assert_allclose(streamed[is_scored], expected[is_scored])

    future = new[(new["t"] < 6) & (new["id"] != "b")]
    forecast = fit.forecast(2, future.drop(columns="y"), after=history, num_draws=2)
    assert forecast.index["sequence"].tolist() == future["id"].tolist()
    unobserved = future.assign(y=future["y"].where(future["t"] == 5, 0.0))
    assert_allclose(forecast.states[:2], fit.predicted(unobserved, after=history)[:2])


@pytest.mark.parametrize("kind", KINDS)
def test_permuting_rows_permutes_results_and_rescaling_rescales_them(kind):
    fit, table = make_fit(kind), make_table()
    filtered, log_likelihoods = fit.filter(table), pd.Series(fit.sequence_log_likelihoods(table), table["id"].unique())
    for order in (["id", "t"], ["t", "x"]):
        permuted = table.sort_values(order)
        assert_allclose(fit.filter(permuted), filtered[permuted.index])
        assert_allclose(fit.sequence_log_likelihoods(permuted), log_likelihoods[permuted["id"].unique()])

    scaled_fit, scaled = make_fit(kind, 1e4), table.assign(y=1e4 * table["y"])
    num_scored = table["id"].value_counts()[log_likelihoods.index] - fit.model.lags
    assert_allclose(scaled_fit.filter(scaled), filtered)
    assert_allclose(scaled_fit.sequence_log_likelihoods(scaled), log_likelihoods - num_scored * np.log(1e4))
    future = table[table["t"].between(4, 5) & (table["id"] != "b")]
    forecasts = [
        own.forecast(2, future, after=rows[rows["t"] < 4], num_draws=2)
        for own, rows in ((fit, table), (scaled_fit, scaled))
    ]
    assert_allclose(forecasts[1].draws["y"], 1e4 * forecasts[0].draws["y"])


def list_continuations(fit, history, row):
    new = pd.DataFrame([row])
    return [
        lambda: fit.filter(new, after=history),
        lambda: fit.stream(after=history).update(row),
        lambda: fit.forecast(1, new, after=history, num_draws=2),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": "a", "t": 40}, "uneven gap"),
        ({"id": "a", "t": 7}, "repeats"),
        ({"id": "a", "t": 2}, "backwards"),
        ({"id": "short", "t": 5}, "uneven gap"),
        ({"id": 1, "t": 8}, "differs in type"),
    ],
)
def test_every_continuation_rejects_the_same_rows(row, message):
    history = pd.concat([make_table(), pd.DataFrame([{"id": "short", "t": 0, "x": 0.0, "y": 0.0}])])
    for call in list_continuations(make_fit("plain"), history, row | {"y": 0.5}):
        with pytest.raises(bh.DataError, match=message):
            call()


def test_ambiguous_and_unknown_ids_are_errors():
    fit, table = make_fit("plain"), make_table()
    first = table[table["id"] == "a"]
    for call in list_continuations(fit, [first, first], {"id": "a", "t": 8, "y": 0.5}):
        with pytest.raises(bh.DataError, match="Several sequences of the history have the ID 'a'"):
            call()
    with pytest.raises(bh.DataError, match="'b', which the history does not have"):
        fit.forecast(1, {"id": ["a", "b"], "t": [8, 7]}, after=first)
    with pytest.raises(bh.DataError, match="no column 'y'"):
        fit.stream(after=first).update({"id": "a", "yy": 0.5})


def test_rows_without_an_id_or_a_time_continue_the_latest_sequence():
    fit = make_fit("plain")
    history = pd.DataFrame({"id": "a", "t": pd.bdate_range("2024-01-01", periods=9), "y": np.linspace(-1, 1, 9)})
    new = pd.DataFrame(
        {"id": "a", "t": pd.to_datetime(["2024-01-12", "2024-01-15", "2024-01-16"]), "y": [0.2, np.nan, -0.4]}
    )
    expected = fit.filter(pd.concat([history, new]))[9:]
    assert_allclose(fit.filter(new[["y"]], after=history), expected)
    stream = fit.stream(after=history)
    assert_allclose([stream.update(row) for row in (0.2, {"t": "2024-01-15"}, {"y": -0.4})], expected)
    with pytest.raises(bh.DataError, match="repeats"):
        stream.update({"t": "2024-01-16", "y": 0.0})


def test_known_parameters_take_categories_from_the_history_or_the_formula():
    history, row = pd.DataFrame({"g": list("abba"), "y": [0.1, 2, 1, -1]}), {"g": "b", "y": 1.5}
    params = {"transition": TRANSITION, "y_mean_coef": [[0, 1], [1, 1]], "y_sd": [1, 1]}
    implicit, explicit = (
        bh.from_params(bh.HMM(2, {"y": bh.Normal(formula)}, initial="uniform"), params)
        for formula in ("~ g", "~ C(g, levels=['a', 'b'])")
    )
    expected = implicit.filter(pd.concat([history, pd.DataFrame([row])]))
    assert_allclose(implicit.filter(pd.DataFrame([row]), after=history)[0], expected[-1])
    assert_allclose(implicit.stream(after=history).update(row), expected[-1])
    stream = explicit.stream()
    assert_allclose([stream.update(own) for own in [*history.to_dict("records"), row]], expected)
    with pytest.raises(bh.ModelError, match="levels="):
        implicit.filter(pd.DataFrame([row]))


@pytest.mark.parametrize(
    "query",
    [
        lambda fit, y: fit.sample_paths(10**11, y),
        lambda fit, y: fit.best_paths(10**11, y),
        lambda fit, y: fit.impute(y, num_draws=10**11),
        lambda fit, y: fit.forecast(1, after=y, num_draws=10**11),
        lambda fit, y: fit.forecast(10**11, after=y),
        lambda fit, y: fit.simulate(10**11),
        lambda fit, y: fit.simulate(10, num_sequences=10**11),
        lambda fit, y: fit.simulate(data=y, num_sequences=10**11),
        lambda fit, y: bh.from_params(bh.HMM(2, bh.Normal(), transitions=bh.SemiMarkov(max_duration=10**11)), NORMAL),
    ],
)
def test_the_memory_limit_is_checked_before_allocating(query):
    """An array of any of these sizes would raise `MemoryError`."""
    fit = bh.from_params(bh.HMM(2, bh.Normal(), initial="uniform"), NORMAL | {"transition": TRANSITION})
    with pytest.raises(bh.ModelError, match="BAYESHMM_MEMORY_GB"):
        query(fit, np.zeros(20))
