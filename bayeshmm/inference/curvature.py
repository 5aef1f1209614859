"""Second derivatives by central differences of the compiled gradient, which need no compilation of their own."""

from collections.abc import Callable

import numpy as np
import scipy.optimize

from bayeshmm.inference.objective import precision
from bayeshmm.inference.workers import in_parallel

# A point -> the loss there, and its gradient.
Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]


def along(loss: Loss, point: np.ndarray, direction: np.ndarray, step: float | None = None) -> np.ndarray:
    """The Hessian times a direction."""
    step = step or 10 * precision() ** (1 / 3)
    return (loss(point + step * direction)[1] - loss(point - step * direction)[1]) / (2 * step)


def hessian(
    loss: Loss,
    point: np.ndarray,
    step: float | None = None,
    threads: int | None = None,
    on_column: Callable[[], object] = lambda: None,
) -> np.ndarray:
    first_step = step or 10 * precision() ** (1 / 3)

    def column(index: int) -> np.ndarray:
        axis = (np.arange(len(point)) == index).astype(float)
        result = along(loss, point, axis, first_step)
        width = 1 / np.sqrt(abs(result[index]) + 1e-300)
        on_column()
        return result if first_step < 0.3 * width else along(loss, point, axis, 0.03 * width)

    matrix = np.array(in_parallel(column, range(len(point)), threads=threads)).reshape(len(point), len(point))
    return (matrix + matrix.T) / 2


def compute_coordinate_scales(matrix: np.ndarray, unscaled: np.ndarray) -> np.ndarray:
    """Return a unit for each coordinate of a Hessian: 1, unless it is `unscaled` or its curvature is huge.

    A huge diagonal entry, as from counts of 1e10, would leave the small eigenvalues with no correct digit.
    """
    widths = 1 / np.sqrt(np.abs(np.diagonal(matrix)) + 1e-300)
    return np.where(unscaled, np.sqrt(1e3) * widths, np.minimum(1, 1e4 * widths))


def covariance_root(matrix: np.ndarray, unscaled: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Columns R with R R' the inverse of a Hessian, and the curvature along each, raised to at least `least`.

    Coordinates marked `unscaled` are in the data's own units, where no curvature is small in itself.
    """
    scale = compute_coordinate_scales(matrix, unscaled)
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(matrix * scale * scale[:, None]))
    eigenvalues = np.maximum(np.abs(eigenvalues), least)
    return scale[:, None] * vectors / np.sqrt(eigenvalues), eigenvalues


def minimize(
    loss: Loss, start: np.ndarray, max_iter: int, tol: float, root: np.ndarray | None = None
) -> tuple[np.ndarray, list[float], bool]:
    """L-BFGS on the host, over the columns of `root`: the point, the losses, and whether they settled."""
    history, size = [loss(start)[0]], len(start) if root is None else root.shape[1]
    if not size or not np.isfinite(history[0]):
        return start, history, not size

    def point(x: np.ndarray) -> np.ndarray:
        return start + (x if root is None else root @ x)

    def shifted(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(point(x))
        return min(value - history[0], 1e10), gradient if root is None else root.T @ gradient

    def note(intermediate_result: scipy.optimize.OptimizeResult) -> None:
        history.append(history[0] + intermediate_result.fun)
        if len(history) > 5 and history[-6] - history[-1] < tol:
            raise StopIteration

    options = {"maxiter": max_iter, "ftol": 0, "gtol": 1e-6, "maxcor": 30}
    result = scipy.optimize.minimize(
        shifted, np.zeros(size), jac=True, method="L-BFGS-B", callback=note, options=options
    )
    return point(result.x), history, result.nit < max_iter
