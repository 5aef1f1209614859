"""Categorical dtypes, large integers, time zones and nested lists keep their meaning."""

from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayeshmm as bh
from bayeshmm.data.columns import find_levels, numbers
from bayeshmm.data.reader import Reader
from bayeshmm.data.table import concatenate
from bayeshmm.data.times import check_even, next_times

DOSES = ["low", "mid", "high", "extreme"]
VALUES = ["mid", "high", None, "low"]
DOSE_COLUMN = pd.Categorical(VALUES, DOSES)


def read_table(data, sequence=()):
    return Reader({"y", "t", *sequence}, ("y",), False, sequence).read(data)


@pytest.mark.parametrize(
    "data",
    [
        DOSE_COLUMN,
        pd.Series(DOSE_COLUMN),
        {"y": DOSE_COLUMN},
        pd.DataFrame({"y": DOSE_COLUMN.as_ordered()}),
        pl.Series(VALUES, dtype=pl.Enum(DOSES)),
        pl.DataFrame({"y": VALUES}, {"y": pl.Enum(DOSES)}).lazy(),
        pa.Table.from_pandas(pd.DataFrame({"y": DOSE_COLUMN.as_ordered()})),
        [pd.Series(DOSE_COLUMN[:2]), pd.Series(DOSE_COLUMN[2:])],
        bh.sequences(pd.DataFrame({"y": DOSE_COLUMN}), [1, 3]),
    ],
)
def test_category_order_is_kept_from_every_container(data):
    table = read_table(data)
    assert table["y"].tolist() == VALUES
    assert find_levels(table, "y") == DOSES[:3]
    assert find_levels(table.take(np.array([0, 1])), "y") == ["mid", "high"]
    assert list(bh.Categorical().alphabet(table, "y", None)) == DOSES
    assert list(bh.Categorical().alphabet(table, "y", 3)) == DOSES[:3]


def test_a_fit_orders_symbols_and_states_by_their_dtypes_and_is_saved_so(tmp_path):
    frame = pd.DataFrame(
        {
            "y": pd.cut([1, 1, 1, 7, 7, 12, 12, 12], [0, 5, 10, 15]).reorder_categories(
                pd.interval_range(0, 15, 3)[::-1]
            ),
            "health": pd.Categorical(["well"] * 4 + ["ill"] * 4, ["well", "ill"]),
        }
    )
    fit = bh.fit(bh.HMM(2, {"y": bh.Categorical()}, known_states="health"), frame, "em")
    fit.save(tmp_path / "fit.nc")
    for result in (fit, bh.load(tmp_path / "fit.nc")):
        assert list(result.states) == ["well", "ill"]
        assert_allclose(result.params["y_probs"], [[0, 0.25, 0.75], [0.75, 0.25, 0]], atol=1e-9)
        assert result.viterbi(frame[["y"]][:2]).tolist() == ["well", "well"]


def test_categories_without_a_declared_order_are_sorted():
    assert find_levels(read_table(pl.Series(VALUES, dtype=pl.Categorical)), "y") == ["high", "low", "mid"]
    inferred = [pd.Series(list(text), dtype="category") for text in ("ca", "ba")]
    assert find_levels(read_table(inferred), "y") == ["a", "b", "c"]


@pytest.mark.parametrize(
    "ids",
    [
        np.array([2**60 + 1, 2**60 + 2], object),
        [10**20 + 1, 10**20 + 2],
        [2**63 + 1, 2**63 + 2, -1],
        [2**60 + 1, 2**60 + 2, 0.5],
        [Decimal(10**20 + 1), Decimal(10**20 + 2)],
        pl.Series([10**20 + 1, 10**20 + 2], dtype=pl.Int128),
        pd.Categorical([2**60 + 1, 2**60 + 2]),
    ],
)
def test_large_ids_stay_distinct(ids):
    assert read_table({"id": ids, "y": np.zeros(len(ids))}, ("id",)).names.tolist() == list(ids)


@pytest.mark.parametrize("make_column", [list, pl.Series, lambda values: pd.Series(values, dtype="Int64")])
def test_large_integers_beside_nulls_are_exact_labels_and_still_numbers(make_column):
    table = read_table({"y": make_column([2**60 + 1, None, 2**60 + 2])})
    assert find_levels(table, "y") == [2**60 + 1, 2**60 + 2]
    assert_array_equal(numbers(table, "y"), [2.0**60, np.nan, 2.0**60])


def test_signed_and_unsigned_sequences_are_joined_exactly():
    parts = [np.array([2**60 + 1], np.int64), np.array([2**60 + 2], np.uint64)]
    assert read_table(parts)["y"].tolist() == [2**60 + 1, 2**60 + 2]


ZONED_CONTAINERS = {
    "frame": lambda times: pd.DataFrame({"t": times}),
    "series": lambda times: {"t": pd.Series(times)},
    "index": lambda times: {"t": times},
    "polars": lambda times: {"t": pl.from_pandas(pd.Series(times))},
    "datetimes": lambda times: {"t": list(times.to_pydatetime())},
    "offsets": lambda times: {"t": [datetime.fromisoformat(time.isoformat()) for time in times]},
    "text": lambda times: {"t": [time.isoformat() for time in times]},
}


@pytest.mark.parametrize("container", ZONED_CONTAINERS)
@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (pd.date_range("2024-01-01", periods=6, freq="MS", tz="Europe/Berlin"), "2024-07-01"),
        (pd.bdate_range("2024-01-01", periods=10, tz="Asia/Tokyo"), "2024-01-15"),
        (pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Berlin"), "2024-10-27T04:00"),
    ],
)
def test_zoned_times_are_read_alike_from_every_container(container, times, expected):
    assert next_times(read_table(ZONED_CONTAINERS[container](times)), "t", 1) == np.datetime64(expected)


def test_zoned_rows_that_arrive_one_at_a_time_share_one_clock():
    times = pd.date_range("2024-10-27", periods=6, freq="h", tz="Europe/Berlin")
    for first in range(5):
        joined = concatenate([read_table({"t": times[row : row + 1]}) for row in (first, first + 1)])
        assert np.diff(joined["t"]) == np.timedelta64(1, "h")
    check_even(read_table({"t": times}), "t")


def test_zoned_and_naive_times_cannot_be_mixed():
    with pytest.raises(bh.DataError, match="mixes times with a time zone"):
        read_table({"t": [pd.Timestamp("2024-01-01", tz="Asia/Tokyo"), pd.Timestamp("2024-01-02")]})


@pytest.mark.parametrize("rows", [[[0], [2], [1]], [(0.5,), (None,), (1.5,)], [["a"], ["b"], ["a"]]])
def test_a_nested_list_of_one_column_is_one_sequence(rows):
    table = read_table(rows)
    assert table.lengths.tolist() == [3]
    assert_array_equal(table["y"], read_table(np.array(rows, object))["y"])


def test_each_column_of_a_nested_list_has_its_own_type():
    table = Reader({"symbol", "y"}, ("symbol", "y"), True).read([["a", 1.5], ["b", None]])
    assert table["symbol"].tolist() == ["a", "b"]
    assert_array_equal(numbers(table, "y"), [1.5, np.nan])


def test_a_column_of_lists_is_a_vector():
    rows = [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
    for frame in (pd.DataFrame({"y": rows}), pl.DataFrame({"y": rows})):
        assert_array_equal(numbers(read_table(frame), "y"), rows)


def test_geographic_steps_and_headings_match_the_published_geodesic():
    from bayeshmm.data.geodesics import compute_geodesics

    def to_degrees(*parts):
        return np.array([np.dot(parts, [1, 1 / 60, 1 / 3600])])

    # Flinders Peak to Buninyong, the worked example of the Geocentric Datum of Australia's technical manual.
    start, end = (
        (to_degrees(144, 25, 29.5244), -to_degrees(37, 57, 3.7203)),
        (to_degrees(143, 55, 35.3839), -to_degrees(37, 39, 10.1561)),
    )
    length, departure, arrival, _ = compute_geodesics(*start, *end)
    assert_allclose(length, 54.972271, atol=1e-6)
    assert_allclose((90 - np.degrees(departure)) % 360, to_degrees(306, 52, 5.37), atol=1e-5)
    assert_allclose((90 - np.degrees(arrival)) % 360, to_degrees(307, 10, 25.07), atol=1e-5)


def test_repeated_missing_and_antipodal_fixes():
    track = pd.DataFrame({"x": [5, 5, np.nan, 0, 0], "y": [60, 60, 60, 0, 90]})
    assert_allclose(bh.steps_and_angles(track, lonlat=True)["step"], [0, np.nan, np.nan, 10001.965729, np.nan])
    with pytest.raises(bh.DataError, match="opposite side of the Earth"):
        bh.steps_and_angles(pd.DataFrame({"x": [0, 179.8], "y": [0, 0.1]}), lonlat=True)
