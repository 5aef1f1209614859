"""Data in every form that users have it, and data that cannot be used."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bayeshmm as bh
from bayeshmm.data.layout import lay_out
from bayeshmm.data.table import Table
from bayeshmm.data.times import gaps
from tests.series import STICKY, two_regimes

PARAMS = {"initial": [0.5, 0.5], "transition": STICKY, "y_mean": [0, 3], "y_sd": [1, 1]}
Y = [1.0, None, 3.0, 0.0, 4.0]
ARRAY = np.array(Y, float)


def known(**options):
    return bh.from_params(bh.HMM(2, bh.Normal(), **options), PARAMS)


@pytest.mark.parametrize(
    "data",
    [
        Y,
        ARRAY[:, None],
        np.ma.masked_equal([1, -9, 3, 0, 4], -9),
        pd.Series(Y, dtype="Int64"),
        pl.Series(Y),
        {"y": Y, "other": "unused"},
        pd.DataFrame({"y": pd.array(Y, "Float64"), "z": list("abcde")}, index=[9, 3, 3, 1, 0]),
        pl.DataFrame({"y": Y}).lazy(),
        pd.DataFrame({"level": Y}),
    ],
)
def test_every_form_of_one_sequence_gives_one_result(data):
    assert_allclose(known().smooth(data), known().smooth(ARRAY), rtol=0)


def test_several_sequences_in_any_form_and_order():
    expected = np.concatenate([known().smooth(ARRAY[:2]), known().smooth(ARRAY[2:])])
    for data in ([ARRAY[:2], ARRAY[2:]], [Y[:2], Y[2:]], bh.sequences(ARRAY, [2, 3])):
        assert_allclose(known().smooth(data), expected)
    order = [2, 0, 3, 1, 4]
    table = pl.DataFrame({"y": ARRAY, "site": ["a"] * 5, "animal": [7, 7, 3, 3, 3]})[order]
    assert_allclose(known(sequence=["site", "animal"]).smooth(table), expected[order])


@pytest.mark.parametrize("seed", range(20))
def test_a_layout_gives_every_row_back(seed):
    rng = np.random.default_rng(seed)
    lengths, lead = rng.integers(1, 30, rng.integers(1, 40)), seed % 2
    table = Table({}, lengths, rng.permutation(lengths.sum()))
    layout = lay_out(table, lead=lead, lanes=8)
    rows = np.arange(1, lengths.sum() + 1)
    assert (layout.unpack(layout.pack(rows)) == rows).all()
    assert layout.start.reshape(layout.lanes, -1)[:, 0].all()
    assert (layout.sum_by_sequence(np.ones(layout.size)) == lengths + lead).all()


@pytest.mark.parametrize(
    ("family", "data", "message"),
    [
        (bh.Normal(), [], "empty"),
        (bh.Normal(), pd.DataFrame({"y": []}), "empty"),
        (bh.Normal(), [[1.0, 2.0], []], "Sequence 1 is empty"),
        (bh.Normal(), [1.0], "1 observed row, fewer than the 2 states"),
        (bh.Normal(), [None] * 5, "Every value of 'y' is missing"),
        (bh.Normal(), [1, 2, np.inf], "holds inf on row 2"),
        (bh.Normal(), pd.DataFrame({"y": ["1", "2", "n/a"]}), "holds 'n/a' on row 2"),
        (bh.Normal(), np.zeros((2, 3, 4)), r"shape \(2, 3, 4\)"),
        (bh.Normal(), 5, "Cannot read"),
        (bh.Normal(), None, "Cannot read"),
        (bh.Normal(), np.ones(4, complex), "complex"),
        (bh.Normal(), bh.sequences(ARRAY, [2, 2]), "add up to the 5 rows"),
        (bh.Poisson(), [1, 2.5, 3], "holds 2.5 on row 1 .* whole numbers"),
        (bh.Gamma(), [1, 0, 3], "zero_mass=True"),
        (bh.Beta(), [0.2, 1, 0.3], "holds 1 on row 1"),
        (bh.Bernoulli(), [0, 1, 2], "holds 2 on row 2"),
        (bh.Binomial(3), [0, 4, 2], "row 1 .* over the 3 trials"),
        (bh.VonMises(), [10.5, -170.2, 95.0], "degrees"),
        (bh.Categorical(), [f"id{number}" for number in range(5000)], "looks like an ID"),
    ],
)
def test_unusable_data_is_named(family, data, message):
    with pytest.raises(bh.DataError, match=message):
        bh.fit(bh.HMM(2, family), data, "em")


def test_a_constant_column_is_not_called_converged():
    with pytest.warns(bh.FitWarning) as caught:
        fit = bh.fit(bh.HMM(2, bh.Normal()), np.full(100, 7.0), "em")
    assert not fit.converged and "at its floor" in str(caught[0].message)
    assert_allclose(fit.params["y_mean"], 7)


def test_ties_do_not_collapse_a_state():
    y = two_regimes()[0]
    y[::9] = 3.0
    fit = bh.fit(bh.HMM(2, bh.Normal()), y, "em")
    assert fit.converged and fit.params["y_sd"].min() > 0.3


def test_angles_on_any_branch():
    fit = bh.from_params(bh.HMM(1, bh.VonMises()), {"y_mean": [3.0], "y_concentration": [2.0]})
    angles = np.array([-3.1, 0.2, 2.9])
    assert_allclose(
        [fit.log_likelihood(y) for y in (angles % (2 * np.pi), angles + 4 * np.pi)], fit.log_likelihood(angles)
    )


TRADING_DAYS = pd.bdate_range("2024-12-16", periods=16).drop(pd.to_datetime(["2024-12-25", "2025-01-01"]))


@pytest.mark.parametrize(
    ("times", "following"),
    [
        (np.arange(5) * 0.1, 0.5),
        (pd.date_range("2023-11-30", periods=5, freq="ME"), pd.Timestamp("2024-04-30")),
        (["1999Q3", "1999Q4", "2000Q1"], pd.Timestamp("2000-04-01")),
        (pd.period_range("1999", periods=4, freq="Y"), pd.Timestamp("2003-01-01")),
        (pd.date_range("2024-03-29", periods=5, tz="Europe/Paris"), pd.Timestamp("2024-04-03")),
        (pd.date_range("2024-03-31", periods=5, freq="h", tz="Europe/Paris"), pd.Timestamp("2024-03-31 04:00")),
        (pd.bdate_range("2001-09-05", "2001-09-19").delete(range(4, 8)), pd.Timestamp("2001-09-20")),
        (pd.bdate_range("2024-01-15", "2024-02-23").delete(range(19, 25)), pd.Timestamp("2024-02-26")),
        (
            pd.to_datetime(["2024-01-04 16:00", "2024-01-05 16:00", "2024-01-08 16:00"]),
            pd.Timestamp("2024-01-09 16:00"),
        ),
        (
            pd.bdate_range("2024-01-07", periods=10, freq="C", weekmask="Sun Mon Tue Wed Thu"),
            pd.Timestamp("2024-01-21"),
        ),
        ([202311, 202312, 202401], 202402),
        ([202310.0, 202311.0, 202312.0], 202401),
        (["202311", "202312"], pd.Timestamp("2024-01-01")),
        ([202401312330, 202401312345], 202402010000),
        ([200098, 200099, 200100], 200101),
        (TRADING_DAYS[:-1], pd.Timestamp("2025-01-06")),
    ],
)
def test_calendar_steps_count_as_even(times, following):
    table = pd.DataFrame({"t": times, "y": 1.0})
    assert known(time="t").log_likelihood(table) == known().log_likelihood(table)
    assert known(time="t").forecast(1, after=table, num_draws=2).summary()["t"][0] == following


@pytest.mark.parametrize(
    ("times", "fault"),
    [
        ([1, 2, 3, 5], "uneven gap"),
        ([1, 2, 2, 3], "repeats"),
        ([1, 2, 3, 2], "backwards"),
        (["2024-01", "2024-02", "2024-03", "2024-05"], "uneven gap"),
        (pd.to_datetime(["2024-01-08", "2024-01-09", "2024-01-11", "2024-01-12"]), "uneven gap"),
        (TRADING_DAYS.delete(range(2, 7)), "uneven gap"),
        (pd.bdate_range("2024-01-01", periods=100).delete(range(40, 50)), "uneven gap"),
        ([202311, 202312, 202402], "uneven gap"),
    ],
)
def test_real_gaps_name_the_remedies(times, fault):
    with pytest.raises(bh.DataError, match=f"{fault}.*ContinuousTime.*count each row as one step"):
        known(time="t").log_likelihood(pd.DataFrame({"t": times, "y": 1.0}))


def test_continuous_time_does_not_subtract_compact_dates():
    reader = bh.HMM(2, bh.Normal(), time="t").reader
    with pytest.raises(bh.DataError, match=r"pd.to_datetime\(column, format='%Y%m'\)"):
        gaps(reader.read({"t": [202308, 202309, 202312, 202401, 202405]}), "t")
    assert gaps(reader.read({"t": [202308, 202309, 202312, 202401, 202450]}), "t").tolist() == [0, 1, 3, 89, 49]


def test_steps_and_angles_on_the_plane_and_on_the_globe():
    square = pl.DataFrame({"x": [0, 3, 3, 3, 0, 9], "y": [0, 0, 4, 4, 4, 9], "id": list("aaaaab")})
    track = bh.steps_and_angles(square, sequence="id")
    assert_allclose(track["step"], [3, 4, 0, 3, np.nan, np.nan])
    assert_allclose(track["angle"], [np.nan, np.pi / 2] + [np.nan] * 4)
    globe = bh.steps_and_angles(pd.DataFrame({"lon": [179, -179, -179], "lat": [0, 0, -1]}), "lon", "lat", lonlat=True)
    assert_allclose(globe["step"][:2], [222.639, 110.574], rtol=1e-5)
    assert globe["angle"][1] == pytest.approx(-np.pi / 2)
