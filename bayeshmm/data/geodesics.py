"""Shortest paths on the WGS84 ellipsoid, by the inverse formula of Vincenty (1975, Survey Review 23, 88-93)."""

from typing import NamedTuple

import numpy as np

_FLATTENING = 1 / 298.257223563
_POLAR_RADIUS_KM = 6378.137 * (1 - _FLATTENING)
_MAX_ITERATIONS = 200
_TOLERANCE = 1e-14  # radians of longitude


class Geodesics(NamedTuple):
    length: np.ndarray  # kilometres
    departure: np.ndarray  # the heading at the start, in radians anticlockwise from east
    arrival: np.ndarray  # the heading at the end
    converged: np.ndarray  # False only for nearly antipodal points


def compute_geodesics(
    longitude: np.ndarray, latitude: np.ndarray, end_longitude: np.ndarray, end_latitude: np.ndarray
) -> Geodesics:
    """Return the geodesic between each pair of points, which are in degrees. Missing points give NaN."""
    reduced_latitudes = np.arctan((1 - _FLATTENING) * np.tan(np.radians([latitude, end_latitude])))
    (sin_start, sin_end), (cos_start, cos_end) = np.sin(reduced_latitudes), np.cos(reduced_latitudes)
    difference = np.radians((end_longitude - longitude) - 360 * np.round((end_longitude - longitude) / 360))
    spherical_difference = difference  # of the longitudes on the auxiliary sphere
    for _ in range(_MAX_ITERATIONS):
        sin_difference, cos_difference = np.sin(spherical_difference), np.cos(spherical_difference)
        east = cos_end * sin_difference
        north = cos_start * sin_end - sin_start * cos_end * cos_difference
        sin_arc, cos_arc = np.hypot(east, north), sin_start * sin_end + cos_start * cos_end * cos_difference
        arc = np.arctan2(sin_arc, cos_arc)
        sin_azimuth = _divide_or_zero(cos_start * east, sin_arc)  # where the geodesic crosses the equator
        cos_azimuth_squared = 1 - sin_azimuth**2
        cos_midpoint = cos_arc - _divide_or_zero(2 * sin_start * sin_end, cos_azimuth_squared)
        weight = _FLATTENING / 16 * cos_azimuth_squared * (4 + _FLATTENING * (4 - 3 * cos_azimuth_squared))
        series = arc + weight * sin_arc * (cos_midpoint + weight * cos_arc * (2 * cos_midpoint**2 - 1))
        updated = difference + (1 - weight) * _FLATTENING * sin_azimuth * series
        converged = ~(np.abs(updated - spherical_difference) > _TOLERANCE)
        spherical_difference = updated
        if converged.all():
            break
    arrival = np.arctan2(cos_start * sin_end * cos_difference - sin_start * cos_end, cos_start * sin_difference)
    length = _convert_arc_to_km(arc, cos_midpoint, cos_azimuth_squared)
    return Geodesics(length, np.arctan2(north, east), arrival, converged)


def _convert_arc_to_km(arc: np.ndarray, cos_midpoint: np.ndarray, cos_azimuth_squared: np.ndarray) -> np.ndarray:
    eccentricity_term = cos_azimuth_squared * (1 / (1 - _FLATTENING) ** 2 - 1)
    scale = np.polyval([-175, 320, -768, 4096, 16384], eccentricity_term) / 16384
    weight = np.polyval([-47, 74, -128, 256, 0], eccentricity_term) / 1024
    third_order = weight / 6 * cos_midpoint * (4 * np.sin(arc) ** 2 - 3) * (4 * cos_midpoint**2 - 3)
    second_order = weight / 4 * (np.cos(arc) * (2 * cos_midpoint**2 - 1) - third_order)
    return _POLAR_RADIUS_KM * scale * (arc - weight * np.sin(arc) * (cos_midpoint + second_order))


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator != 0)
