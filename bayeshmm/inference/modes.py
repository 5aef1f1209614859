"""The modes of the posterior in free coordinates, each with its curvature and approximate mass."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayeshmm.declare.problem import Problem, Values
from bayeshmm.inference.centering import Centering, fit_centering, index_effects, make_identity_centering
from bayeshmm.inference.curvature import Loss, covariance_root, hessian, minimize
from bayeshmm.inference.group_search import improve_groups
from bayeshmm.inference.laplace import unscaled_coordinates
from bayeshmm.inference.marginal import integrate_out
from bayeshmm.inference.objective import nudged_inside, to_free, to_values
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.relabel import Labeller, single, stacked

COMPARABLE_MASS = 0.05
_FAR_BELOW = 20.0  # nats below the best density, past which no width could give a mode comparable mass
_SAME_MODE = 1.0  # standard deviations
MOST_DENSE = 2000  # coordinates, above which no Hessian is formed
_LEAST_CURVATURE = 0.05
_MIN_BARRIER = 0.25  # nats by which the density must dip between two points for them to be separate modes
_MAX_CENTERING_ROUNDS = 5
_MAX_GROUP_ROUNDS = 4
_LOG_SCALE_TOLERANCE = 0.2  # change in the log sd of random effects, below which their centering still holds


class Mode(NamedTuple):
    """`root` is in the coordinates of `centering`. At `centre` those equal the free coordinates."""

    centering: Centering
    centre: np.ndarray
    root: np.ndarray  # of the covariance: a matrix, or a vector for a diagonal one
    loss: float
    mass: float = 1.0


def colour(root: np.ndarray, white: np.ndarray) -> np.ndarray:
    """From whitened coordinates, along the last axis, to offsets from the mode."""
    return white * root if root.ndim == 1 else white @ root.T


def whiten(root: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return offsets / root if root.ndim == 1 else np.linalg.solve(root, offsets.T).T


def log_volume(root: np.ndarray) -> float:
    return float(np.log(root).sum() if root.ndim == 1 else np.linalg.slogdet(root)[1])


def _summit(problem: Problem, device: Problem, loss: Loss, values: Values, rows: int) -> tuple[np.ndarray, float]:
    """Return a rough mode and its loss, with random effects integrated out, which compares it with other modes.

    The Jacobian of partial centering is the determinant in Laplace's approximation with a diagonal Hessian,
    so the joint mode in those coordinates is close to the marginal one, at one gradient a step.
    """
    values = nudged_inside(device, values, min(0.02, 1 / rows))
    centering = make_identity_centering(problem)
    if problem.integrated and not len(centering.effect_index):
        optimum = integrate_out(problem, values, 30, 0.05)
        return to_free(device, optimum.values), -optimum.objective
    point = to_free(device, values)
    for _ in range(_MAX_CENTERING_ROUNDS):
        centering = fit_centering(centering, loss, point)
        point, losses, _ = minimize(centering.transform_loss(loss), point, 300, 1e-2 if problem.integrated else 1e-3)
        point = centering.to_free(point)
        if np.abs(point[centering.scale_index] - centering.reference).max(initial=0) < _LOG_SCALE_TOLERANCE:
            break
    return point, losses[-1] - 0.5 * np.log1p(-centering.weight).sum()


def _search_groups(
    problem: Problem, device: Problem, loss: Loss, point: np.ndarray, rows: int
) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the modes, as `_summit` returns them, that are reached by moving groups to better effects."""
    groups, rng = index_effects(problem)[2], np.random.default_rng(0)
    for _ in range(_MAX_GROUP_ROUNDS if len(groups) else 0):
        improved = improve_groups(
            loss, point, fit_centering(make_identity_centering(problem), loss, point), groups, rng
        )
        if improved is point:
            return
        point, depth = _summit(problem, device, loss, to_values(device, improved), rows)
        yield point, depth


def measure_mode(device: Problem, loss: Loss, point: np.ndarray, centering: Centering) -> Mode:
    """Return the normal approximation at `point` in the coordinates of `centering`, which must be fitted there."""
    transformed = centering.transform_loss(loss)
    if len(point) > MOST_DENSE:
        root = np.full(len(point), 0.1)
        root[centering.effect_index] = np.sqrt(1 - centering.weight)
        return Mode(centering, point, root, transformed(point)[0])
    for _ in range(3):
        root = covariance_root(hessian(transformed, point), unscaled_coordinates(device), _LEAST_CURVATURE)[0]
        if device.integrated or np.abs(root.T @ transformed(point)[1]).max(initial=0) < 0.3:
            break
        point = minimize(transformed, point, 100, 1e-3, root)[0]
    # The symmetric root keeps each whitened coordinate close to one parameter, which suits diagonal adaptation.
    scale = np.linalg.norm(root, axis=1)
    left, sizes, _ = np.linalg.svd(root / scale[:, None])
    return Mode(centering, point, scale[:, None] * (left * sizes) @ left.T, transformed(point)[0])


def _is_separate(loss: Loss, mode: Mode, free: np.ndarray) -> bool:
    """Whether `free` is far from the mode, with lower density between the two."""
    offset = mode.centering.from_free(free) - mode.centre
    if np.linalg.norm(whiten(mode.root, offset)) <= _SAME_MODE:
        return False
    transformed = mode.centering.transform_loss(loss)
    losses = [transformed(mode.centre + share * offset)[0] for share in np.linspace(0, 1, 9)]
    return max(losses) > max(losses[0], losses[-1]) + _MIN_BARRIER


def find_modes(
    problem: Problem, device: Problem, loss: Loss, optima: Sequence[Optimum], labeller: Labeller, rows: int
) -> list[Mode]:
    """The distinct modes of comparable mass near these optima, heaviest first, numbered like the first."""
    best = optima[0]
    summits = []
    for optimum in optima[: 2 if problem.integrated else None]:
        if optimum is best or (optimum.rank[:2] == best.rank[:2] and optimum.objective > best.objective - _FAR_BELOW):
            values = single(labeller.aligned(stacked(optimum.values), stacked(best.values)))
            summits.append(_summit(problem, device, loss, values, rows))

    def rank_summit(summit: tuple[np.ndarray, float]) -> tuple[bool, float]:
        return bool(problem.collapsed(to_values(device, summit[0]))), summit[1]

    summits += _search_groups(problem, device, loss, min(summits, key=rank_summit)[0], rows)
    summits.sort(key=rank_summit)

    modes: list[Mode] = []
    for point, depth in summits:
        if modes and not abs(depth - summits[0][1]) < _FAR_BELOW:
            continue
        values = stacked(to_values(device, point))
        views = (
            to_free(device, single(labeller.aligned(values, stacked(to_values(device, mode.centre))))) for mode in modes
        )
        if all(_is_separate(loss, mode, view) for mode, view in zip(modes, views, strict=True)):
            centering = fit_centering(make_identity_centering(problem), loss, point)
            modes.append(measure_mode(device, loss, point, centering))
    log_masses = np.array([log_volume(mode.root) - mode.loss for mode in modes])
    masses = np.exp(log_masses - np.logaddexp.reduce(log_masses)) if len(modes) > 1 else np.ones(1)
    ranked = sorted(
        (mode._replace(mass=mass) for mode, mass in zip(modes, masses, strict=True)), key=lambda mode: -mode.mass
    )
    return [mode for mode in ranked if mode.mass >= COMPARABLE_MASS * ranked[0].mass]
