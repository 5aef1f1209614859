"""Step lengths and turning angles from the fixes of a track."""

from typing import Any

import numpy as np

from bayeshmm.data.columns import numbers, refuse
from bayeshmm.data.geodesics import compute_geodesics
from bayeshmm.data.reader import Reader
from bayeshmm.errors import DataError


def wrap_angle(angle: Any) -> Any:
    """The same direction, between -pi and pi."""
    return angle - 2 * np.pi * (angle / (2 * np.pi)).round()


def steps_and_angles(
    data: Any, x: str = "x", y: str = "y", *, sequence: Any = None, lonlat: bool = False, unit: float = 1.0
) -> Any:
    """The table with two more columns: `step`, the distance to the next fix, and `angle`, the turn at this one.

    Steps are in the coordinates' units, or for `lonlat` degrees in kilometres on the WGS84 ellipsoid, divided by
    `unit`. Angles are radians, positive to the left, and missing at the ends of a track and beside a step of
    length zero.
    """
    import narwhals as nw

    keys = () if sequence is None else (sequence,) if isinstance(sequence, str) else tuple(sequence)
    if not hasattr(data, "columns"):
        raise DataError(f"steps_and_angles takes a pandas or polars table, not a {type(data).__name__}.")
    table = Reader({x, y, *keys}, (x, y), True, keys).read(data)
    east, north = numbers(table, x), numbers(table, y)
    previous = table.earlier(1)
    before = [np.where(table.step == 0, np.nan, coordinate[previous]) for coordinate in (east, north)]
    if lonlat:
        refuse(table, x, np.abs(east) > 360, "a longitude is at most 360 degrees")
        refuse(table, y, np.abs(north) > 90, "a latitude is between -90 and 90 degrees")
        length, departure, arrival, converged = compute_geodesics(before[0], before[1], east, north)
        refuse(table, x, ~converged, "that fix is on the opposite side of the Earth from the one before it. Check it")
    else:
        length = np.hypot(east - before[0], north - before[1])
        departure = arrival = np.arctan2(north - before[1], east - before[0])

    step, angle = np.full((2, table.num_rows), np.nan)
    later, earlier = table.step > 0, previous[table.step > 0]
    step[earlier] = length[later] / unit
    moved = (length[later] > 0) & (length[earlier] > 0)
    angle[earlier] = np.where(moved, wrap_angle(departure[later] - arrival[earlier]), np.nan)
    frame = nw.from_native(data, eager_only=True)
    added = (
        nw.new_series(name, values, backend=frame.implementation) for name, values in [("step", step), ("angle", angle)]
    )
    return frame.with_columns(*added).to_native()
