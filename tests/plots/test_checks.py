"""Pictures of forecasts and residuals, and ArviZ's own pictures."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.collections import QuadMesh
from numpy.testing import assert_allclose

import bayeshmm as bh
from bayeshmm.plots.residuals import autocorrelation
from tests.plots.looking import ODD_COLUMN, dots, strips, texts


def test_the_fan_is_the_forecast_on_the_coming_dates(posterior):
    top, bottom = posterior.plot_forecast(4, history=8, level=0.8).axes
    forecast = posterior.forecast(4)
    table = forecast.summary(0.8)
    x, mean = (values[1:-1] for values in top.lines[1].get_data())
    assert_allclose(x, dates.date2num(pd.date_range("1985-01-01", periods=4, freq="QS")))
    assert_allclose(mean, table["growth_mean"])
    assert set(top.collections[1].get_paths()[0].vertices[:, 1]) == {*table.growth_lower, *table.growth_upper}
    assert_allclose(strips(bottom), np.vstack([posterior.filter()[-8:], forecast.states]), atol=1e-9)


def test_a_forecast_of_a_panel_takes_covariates_and_shows_one_sequence(driven, panel):
    future = panel[["id", "heat", "site"]][:6]
    top = driven.plot_forecast(2, future, sequence="_b", history=5).axes[0]
    table = driven.forecast(2, future).summary()
    assert_allclose(dots(top)[0][:, 1], panel[ODD_COLUMN][1::3][-5:])
    assert_allclose(top.lines[1].get_ydata()[1:-1], table[table["sequence"] == "_b"][f"{ODD_COLUMN}_mean"])
    with pytest.raises(bh.DataError, match="the forecast is of 'a', '_b'"):
        driven.plot_forecast(2, future, sequence="d")


def test_a_forecast_of_symbols_shows_their_chances():
    params = {"initial": [1, 0], "transition": [[0, 1], [1, 0]], "y_probs": [[0, 1], [1, 0]]}
    fit = bh.from_params(bh.HMM(2, bh.Categorical(symbols=["on", "off"])), params)
    top = fit.plot_forecast(3, after=["off", "on"], num_draws=10).axes[0]
    (mesh,) = (item for item in top.collections if isinstance(item, QuadMesh))
    assert mesh.get_array().tolist() == [[0, 1, 0], [1, 0, 1]]


def test_residuals_are_ranked_and_correlated(posterior):
    left, right = posterior.plot_residuals(lags=3).axes
    residuals = posterior.residuals()["growth"].to_numpy()
    assert_allclose(dots(left)[0][:, 1], np.sort(residuals))
    centred = residuals - residuals.mean()
    expected = [np.mean(centred[lag:] * centred[:-lag]) / centred.var() for lag in (1, 2, 3)]
    assert_allclose(dots(right)[0][:, 1], expected)


def test_autocorrelation_skips_gaps_and_never_crosses_sequences():
    values, step = np.array([1, 1, np.nan, 1, -1, -1, -1.0]), np.array([0, 1, 2, 3, 0, 1, 2])
    correlations, pairs = autocorrelation(values, step, 20)
    assert correlations.tolist() == [1, 1, 1] and pairs.tolist() == [3, 2, 1]


def test_residuals_keep_a_columns_name(driven):
    assert f"residual of {ODD_COLUMN}" in texts(driven.plot_residuals())


@pytest.mark.parametrize(
    ("name", "options", "label"),
    [
        ("trace", {}, "growth_mean"),
        ("rank", {"var_names": ["growth_mean"]}, "low"),
        ("forest", {}, "high"),
        ("pair", {"var_names": ["growth_mean", "growth_sd"]}, "growth_sd"),
        ("energy", {}, "marginal"),
        ("prior_posterior", {"var_names": ["growth_sd"]}, "prior"),
        ("ppc_dist", {}, "growth"),
        ("ppc_dist", {"group": "prior_predictive"}, "growth"),
    ],
)
def test_arviz_draws_idata_as_it_is(posterior, name, options, label):
    getattr(az, f"plot_{name}")(posterior.idata, **options)
    assert any(axes.has_data() for axes in plt.gcf().axes)
    assert label in " ".join(filter(None, texts(plt.gcf()))).lower()
