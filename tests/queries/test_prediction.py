"""Looking forward: scores, forecasts, streams and backtests."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayeshmm as bh
from bayeshmm.declare import pieces
from tests.series import STICKY, two_regimes

Y = two_regimes(0, 128)[0]
MODEL = bh.HMM(2, bh.Normal())
PARAMS = {"initial": [0.5, 0.5], "transition": STICKY, "y_mean": [0, 3], "y_sd": [1, 0.7]}
AR = bh.HMM(2, bh.Normal("~ lag(y, 1) + lag(y, 2) + x"))


@pytest.fixture(scope="module")
def autoregression():
    table = pd.DataFrame({"y": Y, "x": np.random.default_rng(0).normal(size=128)})
    return bh.fit(AR, table[:100], "em"), table


def test_predicted_states_and_scores_follow_from_the_filter():
    fit = bh.from_params(MODEL, PARAMS)
    predicted = np.vstack([[0.5, 0.5], fit.filter(Y)[:-1] @ STICKY])
    assert_allclose(fit.predicted(Y), predicted)
    assert_allclose(fit.log_scores(Y), np.log((predicted * stats.norm.pdf(Y[:, None], [0, 3], [1, 0.7])).sum(1)))
    assert_allclose(np.eye(2)[fit.sample_paths(2000, Y)].mean(0), fit.smooth(Y), atol=0.05)
    with pytest.raises(bh.DataError, match="log=True"):
        fit.forward(np.tile(Y, 8))


def test_many_sequences_give_the_same_answers_in_pieces(monkeypatch):
    rng = np.random.default_rng(0)
    fit = bh.from_params(bh.HMM(2, bh.Normal(), final=[1]), PARAMS)
    data = [rng.normal(1, 2, rng.integers(1, 40)) for _ in range(40)]
    questions = fit.sequence_log_likelihoods, fit.smooth, fit.filter, fit.viterbi
    whole = [question(data) for question in questions]
    monkeypatch.setattr(pieces, "_PIECE_SCORES", 256)
    assert len(pieces.pieces_of(fit._knowledge.subject(data).bound)) > 5
    for question, expected in zip(questions, whole, strict=True):
        assert_allclose(question(data), expected, rtol=1e-12)


def test_after_continues_a_history_with_its_lags_and_a_stream_equals_the_filter(autoregression, tmp_path):
    fit, table = autoregression
    old, new = table[:100], table[100:]
    expected = fit.filter(table)[100:]
    assert_allclose(fit.filter(new, after=old), expected)
    assert fit.log_likelihood(new, after=old) == pytest.approx(fit.log_likelihood(table) - fit.log_likelihood())
    stream, rows = fit.stream(), new.to_dict("records")
    got = [stream.update(row) for row in rows[:10]]
    with pytest.raises(bh.DataError, match="'x' is missing"):
        stream.update({"y": 1.0})
    stream.save(tmp_path / "stream.nc")
    resumed = fit.stream(resume=tmp_path / "stream.nc")
    assert_allclose(got + [resumed.update(row) for row in rows[10:]], expected, atol=1e-12)


def test_a_stream_of_known_parameters_starts_afresh_and_takes_gaps():
    fit, rows = bh.from_params(MODEL, PARAMS), [0.3, None, 2.5]
    stream = fit.stream()
    assert_allclose([stream.update(row) for row in rows], fit.filter(rows))


def test_an_estimated_start_is_not_forced_on_other_data():
    rates = bh.dataset("fedfunds")
    early, late = rates[rates["quarter"] < "1981"], rates[rates["quarter"] >= "1981"]
    fit = bh.fit(bh.HMM(2, {"fedfunds": bh.Normal()}), early, "em")
    assert fit.params["initial"][1] < 1e-6 and fit.filter(late)[0, 1] > 0.99
    assert fit.log_likelihood(early) == fit.log_likelihood()


def test_a_forecast_feeds_its_lags_back():
    fit = bh.from_params(
        bh.HMM(1, bh.Normal("~ lag(y, 1) + lag(y, 2) + x")), {"y_mean_coef": [[1, 1.4, -0.6, 2]], "y_sd": [0.5]}
    )
    future = {"x": [1.0, 0.0, -1.0, 0.0]}
    ahead = fit.forecast(4, future, after={"y": [0, 1, 3.0], "x": [0, 0, 0]}, num_draws=4000)
    means, impulse = [1, 3.0], [0, 1.0]
    for x in future["x"]:
        means.append(1 + 1.4 * means[-1] - 0.6 * means[-2] + 2 * x)
        impulse.append(1.4 * impulse[-1] - 0.6 * impulse[-2])
    assert_allclose(ahead.draws["y"].mean(0), means[2:], atol=0.07)
    assert_allclose(ahead.draws["y"].std(0), 0.5 * np.sqrt(np.cumsum(np.square(impulse[1:5]))), rtol=0.04)
    with pytest.raises(bh.DataError, match="coming values of 'x'"):
        fit.forecast(2, after={"y": [0, 1, 3.0], "x": [0, 0, 0]})


def test_forecast_intervals_cover():
    fit = bh.from_params(MODEL, PARAMS)
    series = np.array([two_regimes(seed, 15)[0] for seed in range(1500)])
    summary = fit.forecast(3, after=list(series[:, :12]), num_draws=400).summary(0.9)
    covered = (summary["y_lower"] <= series[:, 12:].ravel()) & (series[:, 12:].ravel() <= summary["y_upper"])
    assert 0.87 < covered.mean() < 0.93
    assert_allclose(
        summary[["p_0", "p_1"]][:3],
        [fit.filter(series[0, :12])[-1] @ np.linalg.matrix_power(STICKY, h) for h in (1, 2, 3)],
    )


def test_a_backtest_never_looks_ahead():
    changed = np.where(np.arange(128) >= 105, 50 * Y + 1000, Y)
    plain = bh.backtest(MODEL, Y, start=80, refit_every=10, estimate="map")
    other = bh.backtest(MODEL, changed, start=80, refit_every=10, estimate="map")
    pd.testing.assert_frame_equal(pd.DataFrame(plain).loc[:104], pd.DataFrame(other).loc[:104], check_exact=True)
    assert (plain["log_score"].loc[105:] != other["log_score"].loc[105:]).all()
    assert all(fit.params["y_mean"][0] < 1 for fit in plain.fits.values())
    assert_allclose(plain["log_score"].loc[90:99], plain.fits[90].log_scores(Y[90:100], after=Y[:90]))


def test_sharing_a_first_count_with_the_training_data_forces_no_start():
    fit = bh.fit(bh.HMM(2, bh.Poisson()), np.repeat([4, 1, 2, 9, 8, 1], [1, 5, 5, 5, 5, 5]), "em")
    assert fit.params["initial"][1] < 1e-6 and fit.smooth([4, 9, 8, 9])[0, 1] > 0.5
