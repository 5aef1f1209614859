import numpy as np
import pandas as pd
import pytest
from matplotlib import dates
from matplotlib.collections import PolyCollection
from numpy.testing import assert_allclose, assert_array_equal

import bayeshmm as bh
from bayeshmm.plots.style import state_colours
from tests.plots.looking import ODD_COLUMN, ODD_STATES, dots, strips, texts


def test_dots_and_strips_show_the_data_and_the_smoother_on_real_dates(posterior, gnp):
    top, bottom = posterior.plot_states().axes
    places, colours = dots(top)
    assert dates.num2date(places[0, 0]).date().isoformat() == "1951-04-01"
    assert_allclose(places[:, 1], gnp["growth"])
    assert_allclose(colours, state_colours(2)[posterior.smooth().argmax(1)])
    assert_allclose(strips(bottom), posterior.smooth(), atol=1e-9)


def test_the_filter_can_be_drawn_from_thinned_draws(posterior):
    figure = posterior.plot_states(kind="filter", num_draws=5)
    assert_allclose(strips(figure.axes[-1]), posterior.filter(num_draws=5), atol=1e-9)


def test_shading_covers_exactly_the_marked_rows(known):
    table = pd.DataFrame({"y": np.zeros(6), "year": np.arange(2000, 2006), "slump": [1, 1, 0, 0, 0, 1]})
    figure = known.plot_states(table, x="year", shade="slump")
    (periods,) = (item for item in figure.axes[0].collections if isinstance(item, PolyCollection))
    spans = [(path.vertices[:, 0].min(), path.vertices[:, 0].max()) for path in periods.get_paths()]
    assert spans == [(1999.5, 2001.5), (2004.5, 2005.5)]
    assert {"year", "slump"} <= set(texts(figure))


def test_interleaved_sequences_are_drawn_in_turn_and_names_stay_text(driven, panel):
    figure = driven.plot_states()
    in_turn = np.concatenate([panel[ODD_COLUMN][start::3] for start in range(3)])
    assert_array_equal(dots(figure.axes[0])[0][:, 1], in_turn)
    shown = texts(figure)
    assert {ODD_COLUMN, "_b", "$c$", "missing"} <= set(shown)
    assert [shown.count(state) for state in ODD_STATES] == [2, 2]  # on the axis, and in the legend
    assert_array_equal(dots(driven.plot_states(sequence="_b").axes[0])[0][:, 1], panel[ODD_COLUMN][1::3])


def test_a_million_rows_are_binned_and_keep_their_outlier(known):
    values = np.random.default_rng(0).normal(np.repeat([0, 4], 500_000), 0.5)
    values[123_457] = -9
    top, bottom = known.plot_states(values).axes
    places = dots(top)[0]
    assert len(places) < 25_000 and [123_457, -9] in places.tolist()
    assert_allclose(strips(bottom), known.smooth(values).reshape(1000, -1, 2).mean(1), atol=1e-9)


def test_many_columns_are_cut_short_and_can_be_chosen():
    params = {"initial": [1], "transition": [[1]], "y_mean": np.zeros((1, 9)), "y_sd": np.ones((1, 9))}
    fit, data = bh.from_params(bh.HMM(1, bh.Normal()), params), np.arange(27.0).reshape(3, 9)
    assert "The first 6 of 9 columns; choose others with columns=." in texts(fit.plot_states(data))
    assert_array_equal(dots(fit.plot_states(data, columns="y[8]").axes[0])[0][:, 1], data[:, 8])


def test_symbols_are_named_on_the_axis(arcs):
    top = arcs.plot_states("ABBA").axes[0]
    names = [label.get_text() for label in top.get_yticklabels()]
    assert [names[int(code)] for code in dots(top)[0][:, 1]] == list("ABBA")


def test_a_hand_written_model_is_drawn(handwritten, counts):
    top, bottom = handwritten.plot_states().axes
    assert_array_equal(dots(top)[0][:, 1], counts["count"])
    assert_allclose(strips(bottom), handwritten.smooth(), atol=1e-9)


def test_a_state_keeps_its_colour_however_many_there_are():
    assert_array_equal(state_colours(40)[:11], state_colours(11))
    assert len(np.unique(state_colours(200), axis=0)) == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": [1, 2]}, "one value a row, 135 in all"),
        ({"shade": "recession"}, "the whole table as data="),
        ({"shade": np.arange(135)}, "True or False"),
        ({"columns": "grwth"}, "the outputs 'growth'"),
        ({"sequence": "other"}, "the sequences are 0"),
        ({"kind": "viterbi"}, "'smooth', 'filter'"),
        ({"num_draws": 0}, "num_draws"),
    ],
)
def test_bad_arguments_name_the_fix(posterior, options, message):
    with pytest.raises((bh.DataError, bh.ModelError), match=message):
        posterior.plot_states(**options)


def test_a_track_joins_rows_only_within_a_sequence(driven, panel):
    table = panel.assign(east=np.arange(150.0), north=np.arange(150.0) % 3)
    axes = driven.plot_track("east", "north", table).axes[0]
    steps = np.array(axes.collections[0].get_segments())
    assert_array_equal(np.diff(steps, axis=1)[:, 0], np.tile([3, 0], (147, 1)))
    path = np.array([ODD_STATES.index(state) for state in driven.viterbi(table)])
    assert_allclose(axes.collections[0].get_colors()[:, :3], state_colours(2)[path[steps[:, 0, 0].astype(int)]])
    from_arrays = driven.plot_track(table["east"].to_numpy(), table["north"].to_numpy()).axes[0]
    assert_array_equal(from_arrays.collections[0].get_segments(), steps)
