"""The part that a parameter plays, which sets its range, its link and its default prior.

Scales come from the bulk of the data, so that outliers do not inflate them. Each prior is then widened until it
covers the distant rows too, so that a rare state is estimated from its own rows. The priors stay light-tailed and
conjugate: an unused state stays within about the range of the data.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayeshmm.data.table import has_gaps
from bayeshmm.declare.priors import Prior, named
from bayeshmm.declare.problem import Scale

CEILING = 1e6  # beyond this a concentration is as good as infinite, and log-gammas lose their digits
_MAX_DISPERSION_CEILING = 1e18
_MAX_PRIOR_Z = 3.0  # no observation lies more prior sds than this from the prior's center
_TIE_TOLERANCE = 1e-9  # in interquartile ranges
_TRIMMED_FRACTION = 0.05
_FENCE_WIDTH = 1.5  # in units of the trimmed range: 6.6 sds from the mean of a normal sample
_MAX_DISTANT_FRACTION = 0.1
_MIN_CLUSTER_SIZE = 4
_MIN_CLUSTER_GAP = 20.0  # in units of the cluster's range


def compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sd of each column, ignoring NaN. Both are 0 for an empty column."""
    if len(values) and not has_gaps(values):
        mean = np.einsum("ij->j", values) / len(values)  # a matrix product would leave BLAS threads spinning
        centred = values - mean
        return mean, np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(values))
    missing = np.isnan(values)
    count = np.maximum(len(values) - missing.sum(0), 1)
    mean = np.where(missing, 0, values).sum(0) / count
    return mean, np.sqrt((np.where(missing, 0, values - mean) ** 2).sum(0) / count)


def _find_distinct_values(values: np.ndarray) -> np.ndarray:
    """Return sorted values without ties. Rounding errors, as in differences of prices, must not look like a cluster."""
    points = np.unique(values)
    if len(points) < 2:
        return points
    quarter = len(points) // 4
    tolerance = _TIE_TOLERANCE * (points[-1 - quarter] - points[quarter])
    return points[np.append(True, np.diff(points) > tolerance)]


def _compute_fences(points: np.ndarray) -> tuple[float, float]:
    """Return the limits of the bulk of sorted distinct values. Counting ties once keeps sparse columns whole."""
    if len(points) <= _MIN_CLUSTER_SIZE:
        return -np.inf, np.inf
    num_trimmed = int(np.ceil(_TRIMMED_FRACTION * len(points)))
    low, high = points[num_trimmed], points[-1 - num_trimmed]
    return low - _FENCE_WIDTH * (high - low), high + _FENCE_WIDTH * (high - low)


def _compute_cluster_width(points: np.ndarray) -> float:
    """Return the smallest range of 4% of the sorted distinct values, or half that of an isolated group at an end."""
    span = max(10, len(points) // 25)
    width = (points[span:] - points[:-span]).min(initial=np.inf)
    for end in (points[: span + 2], points[::-1][: span + 2]):
        distances = np.abs(end[_MIN_CLUSTER_SIZE - 1 :] - end[:1])
        is_isolated = np.diff(distances) > _MIN_CLUSTER_GAP * distances[:-1]
        width = min(width, distances[:-1][is_isolated].min(initial=np.inf) / 2)
    return width


class Summary:
    """Statistics of each column of an output, which priors and floors are scaled to. Row order does not matter."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @cached_property
    def distinct_values(self) -> list[np.ndarray]:
        return [_find_distinct_values(column[~np.isnan(column)]) for column in self.values.T]

    @cached_property
    def is_distant(self) -> np.ndarray:
        """The few values that lie far outside the range of the others: outliers, or the rows of a rare state."""
        low, high = np.reshape([_compute_fences(points) for points in self.distinct_values], (-1, 2)).T
        is_outside = (self.values < low) | (self.values > high)
        if not is_outside.any():
            return is_outside
        return is_outside & (is_outside.sum(0) <= np.ceil(_MAX_DISTANT_FRACTION * (~np.isnan(self.values)).sum(0)))

    @cached_property
    def bulk(self) -> np.ndarray:
        """The values, with NaN in place of the distant ones."""
        return np.where(self.is_distant, np.nan, self.values) if self.is_distant.any() else self.values

    @cached_property
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return compute_moments(self.bulk)

    @property
    def mean(self) -> np.ndarray:
        return self.moments[0]

    @property
    def sd(self) -> np.ndarray:
        """Of the bulk. A constant column gets its magnitude, or 1."""
        mean, sd = self.moments
        return np.where(sd > 1e-13 * np.abs(mean), sd, np.where(mean == 0, 1, np.abs(mean)))

    @cached_property
    def extremes(self) -> np.ndarray:
        """The minima and the maxima, of shape (2, columns)."""
        return np.array([points[[0, -1]] if len(points) else np.zeros(2) for points in self.distinct_values]).T

    @cached_property
    def logs(self) -> Summary:
        """The statistics of the logarithms of the positive values."""
        return Summary(np.log(np.where(self.values > 0, self.values, np.nan)))

    @cached_property
    def narrowest(self) -> np.ndarray:
        """About a tenth of the sd for one hump of values, and far less where the data has a narrow cluster."""
        return np.minimum(0.11 * self.sd, [_compute_cluster_width(points) for points in self.distinct_values])

    @cached_property
    def widest(self) -> np.ndarray:
        """About twice the sd, or the sd of the distant values among themselves where that is larger."""
        if not self.is_distant.any():
            return 2.2 * self.sd
        return np.maximum(2.2 * self.sd, compute_moments(np.where(self.is_distant, self.values, np.nan))[1])

    @property
    def floor(self) -> np.ndarray:
        return np.minimum(0.001 * self.sd, 0.02 * self.narrowest)


class Role(NamedTuple):
    scale: Scale
    described: str  # the default prior, in words
    guess: Callable[[Summary], tuple[Any, Any]]  # the centre and width of plausible values, on the link scale
    conjugate: Callable[[Summary], Prior] | None = None  # the default prior, if not normal on the link scale
    floored: bool = False  # a state collapses as this parameter falls
    ceiling: Callable[[Summary], Any] | None = None
    sharpens: bool = False  # a state collapses as this parameter rises
    is_simplex: bool = False
    typical_width: Callable[[Summary], Any] | None = None  # the width without distant rows, for scaling coordinates

    def default_prior(self, summary: Summary) -> Prior:
        if self.conjugate is not None:
            return self.conjugate(summary)
        centre, width = self.guess(summary)
        return named("LogNormal" if self.scale == "positive" else "Normal", loc=centre, scale=width)


def _widen_to_cover(width: np.ndarray, center: np.ndarray, extremes: np.ndarray) -> np.ndarray:
    return np.maximum(width, np.abs(extremes - center).max(0) / _MAX_PRIOR_Z)


def _guess_location(summary: Summary) -> tuple[Any, Any]:
    return summary.mean, _widen_to_cover(1.5 * summary.sd, summary.mean, summary.extremes)


def _guess_spread(summary: Summary) -> tuple[Any, Any]:
    low, high = np.log(summary.narrowest), np.log(summary.widest)
    return (low + high) / 2, (high - low) / 4


def _guess_magnitude(summary: Summary) -> tuple[Any, Any]:
    logs = summary.logs
    mean, sd = logs.moments
    # Single values near zero are ordinary under these families, so only a group of them widens the prior.
    lows = [points[:_MIN_CLUSTER_SIZE][-1] if len(points) else 0 for points in logs.distinct_values]
    return mean, _widen_to_cover(np.maximum(1.5 * sd, 0.5), mean, np.array([lows, logs.extremes[1]]))


def _guess_inverse_magnitude(summary: Summary) -> tuple[Any, Any]:
    centre, width = _guess_magnitude(summary)
    return -centre, width


def _compute_extreme_rates(summary: Summary) -> np.ndarray:
    """Return the rates nearest to the mean that have the smallest and largest count within two Poisson sds."""
    low, high = summary.extremes
    return np.array(
        [np.minimum(low + 2 * np.sqrt(low), summary.mean), np.maximum(high - 2 * np.sqrt(high), summary.mean)]
    )


def _guess_rate(summary: Summary) -> tuple[Any, Any]:
    mean = np.maximum(summary.mean, 0.01)
    extremes = np.maximum(_compute_extreme_rates(summary), np.minimum(mean, 0.5))
    return np.log(mean), _widen_to_cover(np.clip(1.5 * summary.sd / mean, 0.75, 2.5), np.log(mean), np.log(extremes))


def _make_rate_prior(summary: Summary) -> Prior:
    mean, sd = summary.moments
    mean = np.where(mean > 0, mean, 1 / max(len(summary.values), 1))  # a column of zeros is scaled as if it had a 1
    extremes = _compute_extreme_rates(summary)
    width = _widen_to_cover(1.5 * np.maximum(sd, np.sqrt(mean)), mean, extremes)
    # The concentration acts as a count, which must not move one row at the lowest rate by over a Poisson sd.
    max_concentration = 1 + np.sqrt(extremes[0]) / np.maximum(1 - extremes[0] / mean, 1e-12)
    concentration = np.clip((mean / width) ** 2, 1, max_concentration)
    rate = np.minimum(np.sqrt(concentration) / width, concentration / mean)
    return named("Gamma", concentration=concentration, rate=rate)


def _guess_dispersion(summary: Summary) -> tuple[Any, Any]:
    """Counts look Poisson once the concentration passes their mean, so the prior must reach that far."""
    low, high = -1.0, np.log(np.maximum(summary.mean, np.exp(5)))
    return (low + high) / 2, (high - low) / (2 * _MAX_PRIOR_Z)


def _compute_dispersion_ceiling(summary: Summary) -> np.ndarray:
    """Return a concentration at which the variance is within 0.01% of the Poisson's, for every observed count."""
    return np.clip(1e4 * summary.extremes[1], CEILING, _MAX_DISPERSION_CEILING)


def _uniform(summary: Summary) -> Prior:
    return named("Beta", concentration1=1, concentration0=1)


def _any_direction(summary: Summary) -> Prior:
    return named("Uniform", low=-np.pi, high=np.pi)


def _constant(centre: float, width: float) -> Callable[[Summary], tuple[Any, Any]]:
    return lambda summary: (centre, width)


_LOG_NORMAL = "LogNormal, scaled to the data"

ROLES = {
    "location": Role("real", "Normal, scaled to the data", _guess_location, typical_width=lambda data: 1.5 * data.sd),
    "spread": Role("positive", _LOG_NORMAL, _guess_spread, floored=True),
    "magnitude": Role("positive", _LOG_NORMAL, _guess_magnitude),
    "inverse_magnitude": Role("positive", _LOG_NORMAL, _guess_inverse_magnitude),
    "rate": Role("positive", "Gamma, scaled to the data", _guess_rate, _make_rate_prior),
    "probability": Role("probability", "Beta(1, 1)", _constant(0, 1.5), _uniform),
    "angle": Role("circle", "uniform on the circle", _constant(0, 1.5), _any_direction),
    "precision": Role("positive", "LogNormal(0.5, 1.5)", _constant(0.5, 1.5), ceiling=lambda _: CEILING, sharpens=True),
    "shape": Role("positive", "LogNormal(2, 1)", _constant(2, 1), ceiling=lambda _: CEILING),
    "dispersion": Role("positive", _LOG_NORMAL, _guess_dispersion, ceiling=_compute_dispersion_ceiling),
    "coefficient": Role("real", "Normal(0, 0.5)", _constant(0, 0.5)),
    "simplex": Role("probability", "Dirichlet(1)", _constant(0, 2), is_simplex=True),
    "covariance": Role("covariance", f"uniform correlations; sds {_LOG_NORMAL}", _guess_spread, floored=True),
}
