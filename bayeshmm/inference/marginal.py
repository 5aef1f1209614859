"""Integrating random effects out by Laplace's approximation."""

from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
from scipy.linalg import block_diag

from bayeshmm.data.limits import check_memory
from bayeshmm.declare.problem import Problem, Values
from bayeshmm.inference.curvature import along
from bayeshmm.inference.gradient import descend_on_host
from bayeshmm.inference.objective import loss_and_gradient, precision, to_free, to_values
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.progress import ProgressBar
from bayeshmm.inference.workers import stop_if_cancelled

_NEWTON_STEPS = 100
_MAX_SCORING_STEPS = 12
_MIN_SCORING_GAIN = 1.0  # nats, below which BFGS takes over
_MAX_LOG_STEP = 1.5
_MIN_CURVATURE = 1e-6
_SOFT_FLOOR = 0.5  # of the eigenvalues of H, where the effects' prior precision is 1


class Marginal:
    """F(x) = f(x, u) + log det(H / 2 pi) / 2, where u minimises the joint loss f and H is its Hessian in u.

    Effects of separate groups do not interact, so H is made of blocks, and one difference of the gradient
    finds a column of every block at once: the cost follows the largest block, not the number of groups.
    """

    def __init__(self, problem: Problem, point: np.ndarray) -> None:
        self.joint = partial(loss_and_gradient, problem)
        self.inner = problem.coordinates_of(problem.integrated)
        self.point, self.best = point.copy(), np.inf
        self.floor = _SOFT_FLOOR if problem.standardised else 1e-8
        self.index = self._blocks()
        self.used = self.index >= 0
        self._best_roots: np.ndarray | None = None  # at `self.point`, where they precondition Newton's method

    def _blocks(self) -> np.ndarray:
        """The coordinates in each block, padded with -1."""
        where, rng = np.flatnonzero(self.inner), np.random.default_rng(0)
        probe = self.point + 0.1 * rng.normal(size=len(self.point))
        base = self.joint(probe)[1][where]
        block, count = np.full(len(where), -1), 0
        while (block < 0).any():  # a breadth-first search, with one gradient for each frontier
            frontier = np.flatnonzero(block < 0)[:1]
            while len(frontier):
                block[frontier] = count
                moved = probe.copy()
                moved[where[frontier]] += rng.uniform(0.01, 0.02, len(frontier))
                touched = np.abs(self.joint(moved)[1][where] - base) > 1e3 * precision() * (1 + np.abs(base))
                block[np.isin(block, block[touched & (block >= 0)])] = count
                frontier = np.flatnonzero(touched & (block < 0))
            count += 1
        block = np.unique(block, return_inverse=True)[1]
        sizes = np.bincount(block)
        count = len(sizes)
        check_memory(
            5 * count * float(sizes.max()) ** 2, f"{sizes.max():,} random effects that interact", "Use method='nuts'"
        )
        index = np.full((count, sizes.max()), -1)
        index[np.arange(sizes.max()) < sizes[:, None]] = where[np.argsort(block, kind="stable")]
        return index

    def _spread(self, by_block: np.ndarray) -> np.ndarray:
        vector = np.zeros(len(self.point))
        vector[self.index[self.used]] = by_block[self.used]
        return vector

    def roots(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """For each block, columns R with R R' the inverse of H; and log det H."""
        width = self.index.shape[1]
        columns = [
            along(self.joint, point, self._spread(self.used * (np.arange(width) == j)))[self.index]
            for j in range(width)
        ]
        blocks = np.where(self.used[:, :, None] & self.used[:, None], np.stack(columns, -1), np.eye(width))
        eigenvalues, vectors = np.linalg.eigh((blocks + blocks.mT) / 2)
        eigenvalues = np.maximum(np.abs(eigenvalues), 1e-8)
        return vectors / np.sqrt(eigenvalues)[:, None], float(np.log(eigenvalues).sum())

    def _solve(self, roots: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return self._spread(np.einsum("bik,bjk,bj->bi", roots, roots, vector[self.index] * self.used))

    def settle(self, outer: np.ndarray) -> np.ndarray:
        """The whole point, with the effects at their mode. Newton's method starts from the best point so far."""
        point = self.point.copy()
        point[~self.inner] = outer
        value, gradient = self.joint(point)
        roots, last = self._best_roots, np.inf
        for _ in range(_NEWTON_STEPS):
            stop_if_cancelled()
            roots = self.roots(point)[0] if roots is None else roots
            step = self._solve(roots, gradient)
            promise = step @ gradient
            if not promise > 100 * precision():
                return point - np.nan_to_num(step)
            for length in 0.3 ** np.arange(12):
                trial = self.joint(point - length * step)
                if trial[0] <= value + 10 * precision() * abs(value):
                    break
            else:
                break
            point, (value, gradient) = point - length * step, trial
            # New roots cost two gradients a column, and a step with the old ones costs one.
            is_fast = length == 1 and promise < (1 - 1 / (1 + self.index.shape[1] / 20)) * last
            roots, last = (roots, promise) if is_fast else (None, np.inf)
        return point

    def __call__(self, outer: np.ndarray) -> tuple[float, np.ndarray]:
        point = self.settle(outer)
        value, gradient = self.joint(point)
        roots, log_determinant = self.roots(point)
        # Where a group's mode is about to vanish, an eigenvalue tends to 0 and its logarithm would reward that
        # without limit. Below the floor, a parabola with the same value and slope replaces the logarithm.
        ratio = np.minimum(1 / (self.floor * (roots**2).sum(1)), 1)
        log_determinant += float(((ratio**2 - 1) / 2 - np.log(ratio)).sum())
        value += (log_determinant - self.inner.sum() * np.log(2 * np.pi)) / 2
        if value < self.best:
            self.best, self.point, self._best_roots = value, point, roots
        # The slope of log det H is the sum of the gradient's second derivatives along the columns of R.
        step, third = 10 * precision() ** 0.25, np.zeros(len(point))
        for column in np.moveaxis(roots * ratio[:, None], -1, 0):
            move = step * self._spread(column)
            third += (self.joint(point + move)[1] + self.joint(point - move)[1] - 2 * gradient) / (2 * step**2)
        response = self._solve(roots, third)
        size = np.abs(response).max() + 1e-300
        return value, (gradient + third - size * along(self.joint, point, response / size))[~self.inner]

    def compute_profile_hessian(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the Hessian and gradient of f(x, u(x)), without the log determinant, at the best point so far."""
        assert self._best_roots is not None
        gradient, step = self.joint(self.point)[1], 10 * precision() ** 0.5
        columns = []
        for index in np.flatnonzero(~self.inner):
            moved = self.point + step * (np.arange(len(self.point)) == index)
            columns.append((self.joint(moved)[1] - gradient) / step)
        joint = np.array(columns).reshape(-1, len(self.point))
        responses = np.array([self._solve(self._best_roots, column) for column in joint]).reshape(joint.shape)
        profile = joint[:, ~self.inner] - joint @ responses.T
        return (profile + profile.T) / 2, gradient[~self.inner]


class _MarginalSolver:
    """Minimises a `Marginal` by Fellner-Schall steps (Wood and Fasiolo, 2017), then by preconditioned BFGS.

    An evaluation costs four gradients for each effect in a block, so both phases are built to need few.
    """

    def __init__(self, problem: Problem, marginal: Marginal, bar: ProgressBar | None) -> None:
        self.marginal, self.bar = marginal, bar
        self.is_scale = problem.coordinates_of(problem.spreads)[~marginal.inner]
        self.outer = marginal.point[~marginal.inner]
        values = to_values(problem, marginal.point)
        halved = to_free(problem, values | {name: values[name] / 2 for name in problem.spreads})[~marginal.inner]
        unit = np.abs(self.outer - halved)[self.is_scale] / np.log(2)
        self.unit = np.where((unit > 1e-3) & (unit < 1e3), unit, 1)  # of each scale's coordinate, per log sd
        value, self.gradient = marginal(self.outer)
        self.losses = [value]

    def _record_iteration(self, value: float) -> None:
        self.losses.append(value)
        if self.bar is not None:
            self.bar.update()

    def _approximate_curvature(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a covariance root of the other coordinates, and each log sd's Fellner-Schall step and curvature."""
        profile, joint_gradient = self.marginal.compute_profile_hessian()
        others = profile[np.ix_(~self.is_scale, ~self.is_scale)]
        eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(others))
        # Where the loss is far from quadratic, as near a boundary, the slope bounds the step to about one unit.
        slopes = np.abs(vectors.T @ self.gradient[~self.is_scale])
        root = vectors / np.sqrt(np.maximum(np.abs(eigenvalues), slopes / _MAX_LOG_STEP) + _MIN_CURVATURE)
        # In log sd, the joint loss falls by the effects' sum of squares, and the log determinant rises by their
        # effective degrees of freedom.
        squares = np.maximum(-joint_gradient[self.is_scale] * self.unit, 1e-12)
        freedom = np.maximum((self.gradient - joint_gradient)[self.is_scale] * self.unit, 1e-12)
        informed_share = np.clip(0.5 + np.diagonal(profile)[self.is_scale] * self.unit**2 / (4 * squares), 0.05, 1)
        curvature = 2 * freedom * informed_share + np.abs(self.gradient[self.is_scale] * self.unit) + _MIN_CURVATURE
        return root, np.clip(np.log(squares / freedom) / 2, -_MAX_LOG_STEP, _MAX_LOG_STEP), curvature

    def take_scoring_steps(self, max_iter: int) -> None:
        for _ in range(min(max_iter, _MAX_SCORING_STEPS)):
            root, log_steps, _ = self._approximate_curvature()
            step = np.zeros(len(self.outer))
            step[self.is_scale] = self.unit * log_steps
            step[~self.is_scale] = -root @ (root.T @ self.gradient[~self.is_scale])
            if -step @ self.gradient < _MIN_SCORING_GAIN:
                return
            for length in (1, 0.3):
                value, gradient = self.marginal(self.outer + length * step)
                if value < self.losses[-1]:
                    break
            else:
                return
            self.outer, self.gradient = self.outer + length * step, gradient
            self._record_iteration(value)

    def run_bfgs(self, max_iter: int, tol: float) -> bool:
        """Return whether the run converged. It moves each sd, not its logarithm: the loss is quadratic near sd = 0."""
        root, _, curvature = self._approximate_curvature()
        order = np.argsort(self.is_scale, kind="stable")
        root = block_diag(root, np.diag(curvature**-0.5))[np.argsort(order)]
        start, start_value, start_gradient = self.outer, self.losses[-1], self.gradient

        def unwhiten(white: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            offset, slope = root @ white, np.ones(len(start))
            ratio = 1 + offset[self.is_scale]
            ratio = np.copysign(np.maximum(np.abs(ratio), 1e-8), ratio)
            offset[self.is_scale], slope[self.is_scale] = self.unit * np.log(np.abs(ratio)), self.unit / ratio
            return start + offset, slope

        def compute_loss(white: np.ndarray) -> tuple[float, np.ndarray]:
            outer, slope = unwhiten(white)
            value, gradient = self.marginal(outer) if white.any() else (start_value, start_gradient)
            return min(value - start_value, 1e10), root.T @ (slope * gradient)

        def check_convergence(intermediate_result: scipy.optimize.OptimizeResult) -> None:
            self._record_iteration(start_value + intermediate_result.fun)
            if len(self.losses) > num_earlier + 1 and self.losses[-3] - self.losses[-1] < tol:
                raise StopIteration

        num_earlier = len(self.losses)
        options = {"maxiter": max_iter, "gtol": min(tol, 0.1 * tol**0.5)}
        result = scipy.optimize.minimize(
            compute_loss, np.zeros(len(start)), jac=True, method="BFGS", callback=check_convergence, options=options
        )
        self.outer = unwhiten(result.x)[0]
        return result.nit < max_iter


def integrate_out(
    problem: Problem, values: Values, max_iter: int, tol: float, optimizer: Any = None, bar: ProgressBar | None = None
) -> Optimum:
    """Maximise the marginal objective from these values, with the optax `optimizer` if there is one."""
    device = problem.for_inference()
    marginal = Marginal(device, to_free(device, values))
    if optimizer is None:
        solver = _MarginalSolver(device, marginal, bar)
        settled = bool(np.isfinite(solver.losses[0]))
        if settled and len(solver.outer):
            solver.take_scoring_steps(max_iter)
            remaining = max_iter + 1 - len(solver.losses)
            settled = remaining > 0 and solver.run_bfgs(remaining, tol)
        outer, losses = solver.outer, solver.losses
    else:
        outer, losses, settled = descend_on_host(
            marginal, lambda x: marginal(x)[0], marginal.point[~marginal.inner], optimizer, 1, max_iter, tol, bar
        )
    values = to_values(device, marginal.settle(outer))
    return Optimum(values, -min(losses), -np.array(losses[1:]), settled, tuple(problem.collapsed(values)))
