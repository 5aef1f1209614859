"""Profile likelihoods along directions in which the loss is far from quadratic."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from bayeshmm.inference.curvature import Loss, minimize
from bayeshmm.inference.workers import stop_if_cancelled

RISE_AT_95 = 1.92  # half the 95% quantile of chi-squared with one degree of freedom
_MAX_RISE = 5.0
_MAX_DISTANCE = 10.0  # in standardized coordinates
_MAX_NODES = 24
_MAX_SCORE_STEP = 1.3  # between nodes, in signed roots of twice the rise
_OPEN_SD = 1.5  # of draws on a side that the data does not bound, in standardized coordinates
_MAX_LOG_GROWTH = np.log(10)  # of a positive parameter, at three such sds


class ProfileSide(NamedTuple):
    """The nodes of a profile on one side of its origin, the first of which is the origin."""

    distances: np.ndarray
    offsets: np.ndarray  # (nodes, coordinates), from the origin
    rises: np.ndarray  # of the loss
    open_sd: float = _OPEN_SD

    @property
    def is_closed(self) -> bool:
        return bool(self.rises.max() >= _MAX_RISE)

    def is_flat(self, tolerance: float) -> bool:
        """Whether the loss changes by less than `tolerance` over the first unit of distance."""
        end = np.searchsorted(self.distances, 1.0)
        return bool(end < len(self.rises) and (np.abs(self.rises[: end + 1]) < tolerance).all())

    def limit_growth(self, log_growth: np.ndarray) -> ProfileSide:
        """Narrow the draws of an open side, given the largest log ratio of a positive parameter at each node."""
        limit = np.interp(_MAX_LOG_GROWTH, np.maximum.accumulate(log_growth), self.distances, right=np.inf)
        return self._replace(open_sd=min(_OPEN_SD, float(limit) / 3))

    def find_distances(self, rises: np.ndarray) -> np.ndarray:
        """Return where the loss first rises by `rises`, or the last distance if it never does."""
        return np.interp(np.sqrt(rises), np.sqrt(np.maximum.accumulate(self.rises)), self.distances)

    def interpolate_offsets(self, distances: np.ndarray) -> np.ndarray:
        weights = [np.interp(distances, self.distances, node) for node in np.eye(len(self.distances))]
        return np.transpose(weights) @ self.offsets


class Profile(NamedTuple):
    lower: ProfileSide
    upper: ProfileSide

    def compute_offsets(self, scores: np.ndarray) -> np.ndarray:
        """Map standard normal `scores` to offsets whose central intervals are likelihood-ratio intervals.

        Facing a boundary the rise is exponential rather than half a chi-squared, which gives the rule of three: after
        no event in n trials, the 95% interval ends near 3 / n.
        """
        offsets = np.zeros((len(scores), self.lower.offsets.shape[1]))
        for side, opposite, rows in ((self.lower, self.upper, scores < 0), (self.upper, self.lower, scores > 0)):
            size = np.abs(scores[rows])
            is_one_sided = opposite.rises.max() < RISE_AT_95
            distances = side.find_distances(-np.log(2) - log_ndtr(-size) if is_one_sided else size**2 / 2)
            if not side.is_closed:
                distances = np.minimum(distances, side.open_sd * np.minimum(size, 3))
            offsets[rows] = side.interpolate_offsets(distances)
        return offsets


def trace_side(
    loss: Loss, origin: np.ndarray, origin_loss: float, direction: np.ndarray, sd: float, nuisance_root: np.ndarray
) -> ProfileSide:
    """Follow a profile by predictor-corrector continuation, until the loss has risen enough or the range ends.

    Args:
        loss: The loss and its gradient.
        origin: Where the profile starts.
        origin_loss: The loss at `origin`.
        direction: One unit of distance along the profile.
        sd: The distance at which the Hessian predicts a rise of one half.
        nuisance_root: Columns, one standard deviation long, that span the directions to minimize over.
    """
    distances, offsets, rises = [0.0], [np.zeros(len(origin))], [0.0]
    tangent, step, score = direction, min(0.5, 0.7 * sd), 0.0
    max_distance = _MAX_DISTANCE * max(1, sd / 3)
    for _ in range(_MAX_NODES):
        stop_if_cancelled()
        point, value = _correct_point(loss, origin + offsets[-1] + step * tangent, origin_loss, nuisance_root)
        gain = np.sqrt(2 * max(value - origin_loss, 0)) - score
        if not gain <= _MAX_SCORE_STEP:
            step *= 0.4
            continue
        tangent = (point - origin - offsets[-1]) / step
        distances.append(distances[-1] + step)
        offsets.append(point - origin)
        rises.append(value - origin_loss)
        if rises[-1] >= _MAX_RISE or distances[-1] >= 0.99 * max_distance:
            break
        score += gain
        step = min(step * 0.8 / max(gain, 0.4), max_distance - distances[-1])
    return ProfileSide(np.array(distances), np.array(offsets), np.array(rises))


def _correct_point(loss: Loss, point: np.ndarray, origin_loss: float, root: np.ndarray) -> tuple[np.ndarray, float]:
    """Minimize over the columns of `root`. Where little is to be gained, one Newton step does."""
    value, gradient = loss(point)
    slope = root.T @ gradient
    decrement = slope @ slope / 2
    if decrement <= 1e-4 + 0.05 * min(abs(value - origin_loss), _MAX_RISE):
        return point - root @ slope, value - decrement
    point, losses, _ = minimize(loss, point, 15, 1e-3, root)
    return point, losses[-1]
