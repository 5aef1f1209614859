"""The distribution of an optimum: normal where the loss is quadratic, and by profile likelihood where it is not.

A direction is degenerate if the loss has almost no curvature along it and is not quadratic. The estimate then lies on
a boundary or on a ridge, and the Hessian there says nothing of how far the data lets it move. Draws are instead built
around an anchor: the nearby point at which a weak, constant pull towards typical values balances the data.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.special import ndtri

from bayeshmm.inference.curvature import Loss, compute_coordinate_scales, hessian, minimize
from bayeshmm.inference.objective import precision
from bayeshmm.inference.profiles import RISE_AT_95, Profile, ProfileSide, trace_side
from bayeshmm.inference.progress import ProgressBar, make_progress_bar
from bayeshmm.inference.workers import in_parallel

# Curvatures in standardized coordinates. For a log rate or a logit, that is about the number of events.
_DEGENERATE_CURVATURE = 0.1
_NORMAL_CURVATURE = 10.0
_NORMAL_MARGINAL_CURVATURE = 100.0  # the log sd of n random effects has curvature 2n, and stays skewed for longer
_MIN_CURVATURE = 1e-8
_DEGENERATE_SD = 3.0
_PULL = 0.3  # the expected count, at the anchor, of an event that never occurred: near Jeffreys' posterior median
_FLAT_RISE = 3e-3
_BOUNDARY_LOGIT = 7.0
_NUM_PILOT_DRAWS = 16
_PROGRESS_DELAY = 1.0  # seconds


class Objective(NamedTuple):
    """A loss, and what its coordinates mean."""

    loss: Loss
    unscaled: np.ndarray  # the coordinates that are in the data's own units
    get_typical_point: Callable[[], np.ndarray]
    compute_features: Callable[[np.ndarray], np.ndarray]  # the quantities that reach a boundary one at a time
    compute_log_sizes: Callable[[np.ndarray], np.ndarray]  # of the positive parameters
    is_marginal: bool = False  # whether `loss` runs an inner optimization: costly, noisier and not thread-safe
    progress: bool | None = None


class Expansion(NamedTuple):
    """The loss to second order about a point."""

    point: np.ndarray
    value: float
    gradient: np.ndarray
    root: np.ndarray  # a column for each independent direction, one standard deviation long
    is_degenerate: np.ndarray
    is_weak: np.ndarray  # not degenerate, but with too little curvature to be taken as normal untested


class Approximation:
    """Each stage is computed on first use: `optimum`, then `anchor`, then the profiles."""

    def __init__(self, objective: Objective, point: np.ndarray) -> None:
        self.objective, self.loss = objective, objective.loss
        self._threads = 1 if objective.is_marginal else None
        matrix = self._compute_hessian(point)
        self._scale = self._choose_scale(point, matrix)
        self.optimum = self._expand_loss(point, matrix)

    def _map_columns[T](self, function: Callable[[np.ndarray], T], columns: np.ndarray) -> list[T]:
        return in_parallel(function, columns.T, threads=self._threads)

    def _make_bar(self, label: str, total: int) -> ProgressBar:
        return make_progress_bar(label, self.objective.progress, total, "direction", _PROGRESS_DELAY)

    def _compute_hessian(self, point: np.ndarray) -> np.ndarray:
        step = 30 * precision() ** 0.25 if self.objective.is_marginal else None
        with self._make_bar("Standard errors", len(point)) as bar:
            return np.nan_to_num(hessian(self.loss, point, step, self._threads, bar.update))

    def _is_quadratic(self, point: np.ndarray, value: float, column: np.ndarray, tolerance: float) -> bool:
        """Whether the loss rises by 2, within a factor of `tolerance`, at two standard deviations on each side."""
        return all(2 / tolerance < self.loss(point + sign * column)[0] - value < 2 * tolerance for sign in (2, -2))

    def _choose_scale(self, point: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """An unscaled coordinate is measured by its curvature, unless that describes it badly, as under separation."""
        scale, value = compute_coordinate_scales(matrix, self.objective.unscaled), self.loss(point)[0]
        for index in np.flatnonzero(self.objective.unscaled & (np.abs(np.diagonal(matrix)) < _NORMAL_CURVATURE)):
            column = (np.arange(len(point)) == index) / np.sqrt(abs(matrix[index, index]) + 1e-300)
            if not self._is_quadratic(point, value, column, 1.25):
                scale[index] = max(1, abs(point[index]) / 30)
        return scale

    def _expand_loss(self, point: np.ndarray, matrix: np.ndarray) -> Expansion:
        value, gradient = self.loss(point)
        eigenvalues, vectors = np.linalg.eigh(matrix * self._scale * self._scale[:, None])
        curvature = np.maximum(np.abs(eigenvalues), _MIN_CURVATURE)
        root = self._scale[:, None] * vectors / np.sqrt(curvature)
        # Nearly collinear covariates also give little curvature, but their loss is quadratic.
        is_degenerate = curvature < _DEGENERATE_CURVATURE
        tested = is_degenerate & (eigenvalues > _MIN_CURVATURE)
        is_quadratic = self._map_columns(lambda column: self._is_quadratic(point, value, column, 2), root[:, tested])
        is_degenerate[tested] = np.logical_not(is_quadratic)
        root[:, is_degenerate] = self._scale[:, None] * vectors[:, is_degenerate] * _DEGENERATE_SD
        limit = _NORMAL_MARGINAL_CURVATURE if self.objective.is_marginal else _NORMAL_CURVATURE
        is_weak = (curvature >= _DEGENERATE_CURVATURE) & (curvature < limit)
        return Expansion(point, value, gradient, root, is_degenerate, is_weak)

    def _select_feature_slopes(self, point: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the slopes along `columns` of as many features: those that move most, and independently."""
        compute = self.objective.compute_features
        moved = [compute(point + 0.01 * column) - compute(point - 0.01 * column) for column in columns.T]
        slopes = np.hstack([np.array(moved) / 0.02, 0.5 * columns.T / self._scale])
        pivots = scipy.linalg.qr(slopes, mode="r", pivoting=True)[1]
        return slopes[:, pivots[: len(slopes)]].T

    def _align_columns(self, point: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Rotate eigenvectors, which mix the parameters arbitrarily, so that each moves mostly one feature."""
        if columns.shape[1] < 2:
            return columns
        slopes = self._select_feature_slopes(point, columns)
        return columns @ scipy.linalg.polar(slopes.T / np.linalg.norm(slopes, axis=1))[0]

    def _find_anchor(self) -> np.ndarray:
        point, _, _, root, is_degenerate, is_weak = self.optimum
        columns = root[:, is_degenerate]
        slopes = self._select_feature_slopes(point, columns)
        basis = columns @ np.linalg.inv(slopes)  # each column moves its feature by 1, and the others by 0
        projection = slopes @ (columns.T / self._scale**2) / _DEGENERATE_SD**2
        typical = self.objective.get_typical_point()
        # The same pull holds weakly determined directions near the estimate, or the pulled ones could displace them.
        weak = root[:, is_weak].T / self._scale
        pulled = np.vstack([projection, weak / np.linalg.norm(weak, axis=1, keepdims=True) / self._scale])
        targets = np.concatenate([projection @ typical, pulled[len(projection) :] @ point])

        def compute_penalized_loss(trial: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.loss(trial)
            features = pulled @ trial - targets
            norms = np.hypot(1, features)
            return value + _PULL * norms.sum(), gradient + _PULL * (features / norms) @ pulled

        features = projection @ (point - typical)
        starts = [point + basis @ (features.clip(-limit, limit) - features) for limit in (3, 6, 12, 24, np.inf)]
        start = min(starts, key=lambda trial: compute_penalized_loss(trial)[0])
        return minimize(compute_penalized_loss, start, 200, 1e-4, np.hstack([root[:, ~is_degenerate], basis]))[0]

    @cached_property
    def anchor(self) -> Expansion:
        """The center of the draws, with its degenerate and weak columns aligned to features."""
        anchor = self.optimum
        if anchor.is_degenerate.any():
            point = self._find_anchor()
            anchor = self._expand_loss(point, self._compute_hessian(point))
        root = anchor.root.copy()
        for group in (anchor.is_degenerate, anchor.is_weak):
            root[:, group] = self._align_columns(anchor.point, root[:, group])
        return anchor._replace(root=root)

    def _trace_profiles(self, selected: np.ndarray) -> list[Profile]:
        point, value, gradient, root, is_degenerate, _ = self.anchor
        nuisance = root[:, ~is_degenerate & ~self._is_skewed]
        # An optimizer that stopped early leaves a slope, whose removal must not count as a fall in the profile.
        origin, losses = point, [value]
        if selected.any() and np.square(gradient @ nuisance).sum() > 1e-4:
            origin, losses, _ = minimize(self.loss, point, 50, 1e-4, nuisance)

        def trace_one_side(column: np.ndarray) -> ProfileSide:
            sd = float(np.linalg.norm(column / self._scale))
            side = trace_side(self.loss, origin, losses[-1], column / sd, sd, nuisance)
            if side.is_closed:
                return side
            sizes = np.array([self.objective.compute_log_sizes(origin + offset) for offset in side.offsets])
            return side.limit_growth(np.nan_to_num(sizes - sizes[0]).max(1, initial=0))

        with self._make_bar("Profile likelihoods", int(selected.sum())) as bar:

            def trace_profile(column: np.ndarray) -> Profile:
                profile = Profile(trace_one_side(-column), trace_one_side(column))
                bar.update()
                return profile

            return self._map_columns(trace_profile, root[:, selected])

    @cached_property
    def _is_skewed(self) -> np.ndarray:
        point, value, _, root, _, is_weak = self.anchor
        is_skewed = is_weak.copy()
        is_quadratic = self._map_columns(lambda column: self._is_quadratic(point, value, column, 1.2), root[:, is_weak])
        is_skewed[is_weak] = np.logical_not(is_quadratic)
        return is_skewed

    @cached_property
    def _degenerate_profiles(self) -> list[Profile]:
        return self._trace_profiles(self.anchor.is_degenerate)

    @cached_property
    def profiles(self) -> list[Profile]:
        return self._degenerate_profiles + self._trace_profiles(self._is_skewed)

    def _follows_boundary(self, profile: Profile) -> bool:
        """Whether `profile` mainly moves a probability that is near 0 or 1, where the loss is flat but no ridge."""
        compute, point = self.objective.compute_features, self.anchor.point
        features = compute(point)
        changes = np.abs(compute(point + profile.upper.interpolate_offsets(np.full(1, 0.5))[0]) - features)
        return bool((changes[np.abs(features) > _BOUNDARY_LOGIT] > max(0.1, 0.5 * changes.max(initial=0))).any())

    @cached_property
    def ridges(self) -> np.ndarray:
        """The two ends of each direction along which the loss is flat: (directions, 2, coordinates)."""
        tolerance = _FLAT_RISE + 4 * precision() * abs(self.optimum.value)
        profiles = self._degenerate_profiles if self.optimum.is_degenerate.any() else []
        ends = [
            [self.anchor.point + side.interpolate_offsets(side.find_distances(np.full(1, 0.02)))[0] for side in profile]
            for profile in profiles
            if any(side.is_flat(tolerance) for side in profile) and not self._follows_boundary(profile)
        ]
        return np.reshape(ends, (len(ends), 2, len(self._scale)))

    @cached_property
    def extremes(self) -> np.ndarray:
        """Points of the 95% likelihood region that draws do not reach: the far end of each open side."""
        sides = [side for profile in self.profiles for side in profile if not side.is_closed]
        ends = [side.interpolate_offsets(side.find_distances(np.full(1, RISE_AT_95)))[0] for side in sides]
        return self.anchor.point + np.reshape(ends, (len(ends), len(self._scale)))

    def _compute_points(self, scores: np.ndarray) -> np.ndarray:
        """The first columns of `scores` belong to the profiles."""
        normal = self.anchor.root[:, ~self.anchor.is_degenerate & ~self._is_skewed]
        points = self.anchor.point + scores[:, len(self.profiles) :] @ normal.T
        for profile, column in zip(self.profiles, scores.T, strict=False):
            points += profile.compute_offsets(column)
        return points

    def _find_implausible(self, scores: np.ndarray) -> np.ndarray:
        """Profiles are added as if independent. Return the draws at which the loss rises far more than that implies."""
        values = self._map_columns(lambda point: self.loss(point)[0], self._compute_points(scores).T)
        return ~(np.array(values) - self.anchor.value < 6 + np.square(scores).sum(1))

    def sample_points(self, rng: np.random.Generator, num_draws: int) -> np.ndarray:
        """Return (draws, coordinates) points, by Latin hypercube sampling."""
        scores = rng.permuted(np.tile(make_normal_scores(num_draws), (len(self._scale), 1)), axis=1).T
        if not self.profiles or self.objective.is_marginal:
            return self._compute_points(scores)
        farthest = np.argsort(-np.square(scores[:, : len(self.profiles)]).sum(1))[:_NUM_PILOT_DRAWS]
        pilot = np.concatenate([scores[farthest], scores[:_NUM_PILOT_DRAWS]])
        pending = np.arange(num_draws if self._find_implausible(pilot).any() else 0)
        for _ in range(10):
            pending = pending[self._find_implausible(scores[pending])]
            scores[pending] *= 0.75
        return self._compute_points(scores)


def make_normal_scores(count: int) -> np.ndarray:
    """Return the standard normal quantiles at the midpoints of `count` equal strata."""
    return ndtri((np.arange(count) + 0.5) / count)
