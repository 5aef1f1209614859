"""Times with a time zone: their local and UTC readings, and which of the two a column is counted in."""

from datetime import datetime
from typing import Any

import numpy as np

from bayeshmm.errors import DataError


def read_clocks(values: Any, name: str) -> np.ndarray | None:
    """Return the local and the UTC time of each value, as (rows, 2), or None if the values have no time zone."""
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return None
    import narwhals as nw
    import pandas as pd

    if isinstance(values, pd.DatetimeIndex | pd.arrays.DatetimeArray):
        values = pd.Series(values)
    series = nw.from_native(values, series_only=True, pass_through=True)
    if isinstance(series, nw.Series) and series.dtype == nw.Datetime:
        if getattr(series.dtype, "time_zone", None) is None:
            return None
        readings = series, series.dt.convert_time_zone("UTC")
        return np.stack([reading.dt.replace_time_zone(None).to_numpy() for reading in readings], 1)
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind != "O":
        return None
    present = array[~pd.isna(array)]
    if not len(present) or not all(isinstance(value, datetime) for value in present):
        return None
    is_aware = np.array([value.tzinfo is not None for value in present])
    if not is_aware.any():
        return None
    if not is_aware.all():
        raise DataError(
            f"Column {name!r} mixes times with a time zone, such as {present[is_aware][0]}, and without, "
            f"such as {present[~is_aware][0]}. Give every time a zone, or none."
        )
    local = pd.to_datetime([None if pd.isna(value) else value.replace(tzinfo=None) for value in array])
    return np.stack([local.to_numpy(), pd.to_datetime(array, utc=True).tz_localize(None).to_numpy()], 1)


def select_clock(clocks: np.ndarray) -> np.ndarray:
    """Return the local times where all are in one hour of the day, and otherwise the UTC times.

    Across a daylight-saving change, days and months are even in local time, and hours are even in UTC.
    """
    local, utc = clocks[~np.isnat(clocks).any(1)].T
    hours = local.astype("M8[h]").astype(int)
    offsets = (local - utc).astype("m8[m]").astype(int)
    if len(np.unique(hours % 24)) > 1:
        return clocks[:, 1]
    repeats_an_hour = len(np.unique(np.stack([hours, offsets], 1), axis=0)) > len(np.unique(hours))
    return clocks[:, int(repeats_an_hour)]
