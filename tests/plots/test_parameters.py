"""Pictures of what the parameters mean."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.patches import Circle
from numpy.testing import assert_allclose
from scipy import linalg, stats

import bayeshmm as bh
from bayeshmm.plots.selection import plot_selection
from bayeshmm.plots.style import state_colours
from tests.plots.looking import KNOWN, ODD_COLUMN, ODD_STATES, texts


def labels(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_emissions_without_data_are_each_states_density(known):
    lines = known.plot_emissions().axes[0].lines
    for line, mean, sd, colour in zip(lines, KNOWN["y_mean"], KNOWN["y_sd"], state_colours(2), strict=True):
        x, height = line.get_data()
        assert_allclose(height, stats.norm.pdf(x, mean, sd), atol=0.03 * height.max())
        assert_allclose(to_rgb(line.get_color()), colour)


def test_emissions_over_data_are_weighted_by_each_states_share(handwritten):
    lines = handwritten.plot_emissions().axes[0].lines[:2]
    for line, rate, share in zip(lines, handwritten.params["rate"], handwritten.smooth().mean(0), strict=True):
        x, height = line.get_data()
        assert_allclose(height, share * stats.poisson.pmf(x, rate), atol=0.002)


def test_emissions_on_arcs_have_a_curve_for_each_allowed_arc():
    params = {"initial": [1, 0], "transition": [[0.5, 0.5], [0, 1]], "y_sd": np.ones((2, 2))}
    model = bh.HMM(2, bh.Normal(), emit_on="arcs")
    figure = bh.from_params(model, params | {"y_mean": [[1000, 1010], [1020, 1030]]}).plot_emissions()
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in figure.axes[0].lines]
    assert_allclose(peaks, [1000, 1010, 1030], atol=0.4)
    assert {"0 → 0", "0 → 1", "1 → 1"} <= set(texts(figure))


def test_symbols_show_their_exact_probabilities(arcs):
    assert labels(arcs.plot_emissions()) == ["0.8", "0.2", "0.45", "0.55", "0.3", "0.7"]


def test_the_graph_writes_outputs_on_arcs_and_marks_the_start_and_end(arcs):
    figure = arcs.plot_transitions()
    on_arcs = ["0.6\nA: 0.8\nB: 0.2", "0.4\nA: 0.45\nB: 0.55", "1\nA: 0.3\nB: 0.7"]
    assert labels(figure) == ["0", "1", *on_arcs, "start"]
    first, second, ring = (patch.center for patch in figure.axes[0].patches if isinstance(patch, Circle))
    assert tuple(ring) == tuple(second) != tuple(first)


def test_stop_is_a_node_or_a_column():
    params = KNOWN | {"transition": [[0.2, 0.7], [0.25, 0.35]], "stop": [0.1, 0.4]}
    fit = bh.from_params(bh.HMM(2, bh.Normal(), final="stop"), params)
    moves = ["0.2", "0.7", "0.1", "0.25", "0.35", "0.4"]
    assert labels(fit.plot_transitions())[:9] == ["0", "1", "STOP", *moves]
    assert labels(fit.plot_transitions(kind="matrix")) == ["0.5", "0.5", *moves]


def test_continuous_time_shows_rates(illness):
    figure = illness.plot_transitions()
    assert labels(figure) == ["well", "ill", "dead", "0.2", "0.05", "0.1", "0.4", "start"]
    assert "Rates of moving, per unit of age." in texts(figure)


def test_a_rare_move_is_drawn_and_staying_is_not_rounded_to_one():
    fit = bh.from_params(bh.HMM(2, bh.Normal()), KNOWN | {"transition": [[0.9998, 0.0002], [0.5, 0.5]]})
    assert {"0.9998", "0.0002"} <= set(labels(fit.plot_transitions()))


def test_many_states_and_higher_orders_are_matrices():
    flat = {"initial": np.full(30, 1 / 30), "transition": np.full((30, 30), 1 / 30)}
    many = bh.from_params(bh.HMM(30, bh.Normal()), flat | {"y_mean": np.arange(30), "y_sd": np.ones(30)})
    assert many.plot_transitions().axes[0].images[0].get_array().shape[:2] == (31, 30)
    moves = [[[0.1, 0.9], [0.2, 0.8]], [[0.3, 0.7], [0.4, 0.6]]]
    second = bh.from_params(bh.HMM(["a", "b"], bh.Normal(), order=2), KNOWN | {"transition": moves})
    figure = second.plot_transitions()
    assert labels(figure)[2::2] == ["0.1", "0.2", "0.3", "0.4"]
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()][1:3] == ["a, a", "a, b"]
    with pytest.raises(bh.ModelError, match="kind='matrix'"):
        second.plot_transitions(kind="graph")


def test_moves_under_covariates_are_means_over_the_rows(driven, panel):
    intercept, slope = driven.params["transition_coef"][0, 1]
    leaving = stats.logistic.cdf(intercept + slope * panel["heat"][3:]).mean()
    figure = driven.plot_transitions()
    assert labels(figure)[3] == f"{leaving:.2g}"
    assert set(ODD_STATES) <= set(texts(figure))


def test_a_hand_written_chain_is_read_from_its_site(handwritten):
    shown = [float(text) for text in labels(handwritten.plot_transitions())[2:6]]
    assert_allclose(shown, handwritten.params["transition"].ravel(), atol=0.005)


def test_effects_have_a_panel_for_each_origin_coloured_by_destination(driven):
    figure = driven.plot_effects("heat")
    line = figure.axes[0].lines[1]
    intercept, slope = driven.params["transition_coef"][0, 1]
    assert_allclose(line.get_ydata(), stats.logistic.cdf(intercept + slope * line.get_xdata()))
    assert_allclose(to_rgb(line.get_color()), state_colours(2)[1])
    assert {*(f"from {state}" for state in ODD_STATES), "long-run probability"} <= set(texts(figure))
    assert {"wood", "field", f"{ODD_COLUMN}_mean"} <= set(texts(driven.plot_effects("site")))


def test_one_panel_goes_into_the_users_axes(driven):
    figure, (left, right) = plt.subplots(1, 2)
    assert driven.plot_effects("heat", parameter="stationary", ax=right) is figure
    assert (len(left.lines), len(right.lines), plt.get_fignums()) == (0, 2, [figure.number])
    with pytest.raises(bh.ModelError, match="parameter="):
        driven.plot_effects("heat", ax=left)


def test_dwell_times_are_geometric_or_exponential(known, illness):
    x, height = known.plot_dwell_times().axes[0].lines[1].get_data()
    assert_allclose(height, stats.geom.pmf(x, 0.2))
    figure = illness.plot_dwell_times()
    well, _ = figure.axes[0].lines
    assert_allclose(well.get_ydata(), stats.expon.pdf(well.get_xdata(), scale=4))
    assert "Never left: 'dead'." in " ".join(texts(figure))


def test_occupancy_is_the_matrix_exponential(illness):
    lines = illness.plot_occupancy([5, 0, 2]).axes[0].lines
    expected = [linalg.expm(illness.params["transition_rate"] * time)[0] for time in (0, 2, 5)]
    assert_allclose(np.transpose([line.get_ydata() for line in lines]), expected, atol=1e-9)


def test_selection_draws_each_criterion_and_flags_a_doubtful_fit():
    columns = {"aic": [9, 5, 4], "bic": [10, 6, 7], "converged": [True, True, False], "collapsed": False}
    figure = plot_selection(pd.DataFrame(columns, [1, 2, 3]), {"aic": 3, "bic": 2}, None)
    drawn = [line.get_xydata().tolist() for line in figure.axes[0].lines]
    assert [[1, 10], [2, 6], [3, 7]] in drawn and [[2, 6]] in drawn
    assert {"AIC picks 3", "BIC picks 2", "collapsed or not converged"} <= set(texts(figure))


def test_known_parameters_with_a_formula_take_their_fixed_values_from_the_model():
    family = bh.Categorical(probs=[[0.75, 0.25], [0.1, 0.9]])
    fit = bh.from_params(
        bh.HMM(2, {"y": family}, transitions="~ x", initial=[1, 0]), {"transition_coef": np.zeros((2, 2, 2))}
    )
    bars = fit.plot_emissions({"y": [0, 1, 1], "x": [0.0, 1, 2]}).axes[0].patches
    assert_allclose([bar.get_height() for bar in bars], [0.75, 0.25, 0.1, 0.9])


def test_emissions_need_a_value_in_the_data(known):
    with pytest.raises(bh.DataError, match="Every value of 'y' is missing"):
        known.plot_emissions(np.full(3, np.nan))
