"""Intervals, bands and forecasts of point fits on a boundary, on a ridge, or with a spline."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import bayeshmm as bh
from bayeshmm.inference.laplace import StoredLaplace
from tests.series import markov_path


def test_separation_is_named_and_bounded_by_the_rule_of_three():
    rng = np.random.default_rng(1)
    entry_probabilities = np.repeat([0.15, 0.0], 10)
    states = np.array(
        [markov_path(rng, 30, [[1 - p, p], [0.2, 0.8]], index % 2) for index, p in enumerate(entry_probabilities)]
    )
    table = {
        "id": np.repeat(np.arange(20), 30),
        "group": np.repeat(["a", "b"], 300),
        "y": rng.normal(20.0 * states).ravel(),
    }
    fit = bh.fit(bh.HMM(2, {"y": bh.Normal()}, transitions="~ group", sequence="id"), table, "em", num_starts=2)
    summary, name = fit.summary(), "transition_coef[0, 1, group[T.b]]"
    assert summary.index[summary["boundary"]].tolist() == [name]
    assert np.isnan(summary.loc[name, "lower"]) and summary.loc[name, "upper"] < 0
    assert [name in item.message for item in fit.diagnostics.findings if item.kind == "separation"] == [True]
    assert fit.num_parameters == 9

    bound = 3 / (states[10:, :-1] == 0).sum()
    band = fit.effects("group", ["b"]).query("parameter == 'transition' and entry == '0, 1'").iloc[0]
    assert band["lower"] < 1e-3 * bound and band["upper"] == pytest.approx(bound, rel=0.2)
    history = {column: values[300:330] for column, values in table.items()}
    assert bound / 20 < fit.forecast(1, {"group": ["b"]}, after=history).states[0, 1] < bound

    stored = StoredLaplace.from_arrays(fit._knowledge.laplace.to_arrays())
    assert (stored.points == fit._knowledge.laplace.points).all()


def test_a_product_of_parameters_counts_once_and_first_row_categories_have_no_effect():
    """In the Cormack-Jolly-Seber model only the product of the last survival and detection is identified."""
    rng = np.random.default_rng(0)
    is_alive = np.cumprod(rng.random((400, 3)) < 0.6, 1)
    seen = np.column_stack([np.full(400, np.nan), is_alive * (rng.random((400, 3)) < 0.7)])
    table = {"id": np.repeat(np.arange(400), 4), "year": np.tile(np.arange(4), 400), "seen": seen.ravel()}
    emission = bh.Bernoulli(bh.Param(formula="~ C(year)", fixed=[[np.nan] * 3, [-30, 0, 0]]))
    transitions = bh.Transitions([[1, 1], [0, 1]], "~ C(year)")
    model = bh.HMM(2, {"seen": emission}, transitions=transitions, initial=[1, 0], sequence="id")
    fit = bh.fit(model, table, "em", num_starts=2)
    summary, names = fit.summary(), ["transition_coef[0, 1, C(year)[T.3]]", "seen_prob_coef[0, C(year)[T.3]]"]
    assert fit.num_parameters == 5 and fit.aic == pytest.approx(10 - 2 * fit.log_likelihood())
    assert summary.loc[names, ["sd", "lower", "upper"]].isna().all(axis=None)
    assert summary.drop(names).notna().all(axis=None)
    (message,) = (item.message for item in fit.diagnostics.findings if item.kind == "unidentified")
    assert all(name in message for name in names)

    survival = fit.effects("year").query("parameter == 'transition' and entry == '0, 0'")
    widths = (survival["upper"] - survival["lower"]).to_numpy()
    assert survival["year"].tolist() == [1, 2, 3] and widths[0] < 0.2 and not widths[2] < 0.5
    with pytest.raises(bh.DataError, match="values= holds 0"):
        fit.effects("year", [0])


def test_a_spline_band_is_that_of_least_squares():
    rng = np.random.default_rng(0)
    x, grid = rng.random(400), np.array([0.05, 0.17, 0.35, 0.52, 0.87])
    table = {"x": x, "y": 3 * np.sin(9 * x) + rng.normal(0, 0.3, 400)}
    fit = bh.fit(bh.HMM(1, {"y": bh.Normal("~ s(x)")}), table, "em", num_starts=1)
    design, at_grid = (BSpline.design_matrix(values, np.arange(-3, 11) / 7, 3).toarray() for values in (x, grid))
    expected = 1.96 * fit.params["y_sd"] * np.sqrt(np.diag(at_grid @ np.linalg.inv(design.T @ design) @ at_grid.T))
    band = fit.effects("x", grid)
    assert_allclose([band["estimate"] - band["lower"], band["upper"] - band["estimate"]], [expected] * 2, rtol=0.12)
    assert_allclose(
        fit.draws["y_mean_smooth_x"].std((0, 1)).ravel(), fit.summary().filter(like="smooth_x[", axis=0)["sd"], rtol=0.1
    )
