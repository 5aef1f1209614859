"""Adapting the sampler's metric to warm-up draws and their gradients, by minimizing the Fisher divergence.

The covariance S that brings a posterior closest to a standard normal in that divergence solves
`S cov(gradients) S = cov(draws)`, as in nutpie. For a normal posterior it is exact from few draws.
"""

import numpy as np

_MIN_PRIOR_DRAWS = 5.0
_PRIOR_DRAWS_PER_COORDINATE = 0.25


def _compute_matrix_power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    eigenvalues, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(eigenvalues, 1e-14 * eigenvalues[-1]) ** exponent @ vectors.T


def adapt_root(root: np.ndarray, positions: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Return a new factor of the covariance, regularized towards `root`, and diagonal if that is a vector.

    `positions` and `gradients` have shape (chains, draws, size), in the coordinates that `root` whitens. Each
    chain is centered at its own mean, so that the distance between chains does not count as width.
    """
    size = positions.shape[-1]
    draws, slopes = ((array - array.mean(1, keepdims=True)).reshape(-1, size) for array in (positions, gradients))
    scale = (((draws**2).sum(0) + _MIN_PRIOR_DRAWS) / ((slopes**2).sum(0) + _MIN_PRIOR_DRAWS)) ** 0.25
    if root.ndim == 1:
        return root * scale
    draws, slopes = draws / scale, slopes * scale
    prior = (_MIN_PRIOR_DRAWS + _PRIOR_DRAWS_PER_COORDINATE * size) * np.eye(size)
    draw_factor = np.linalg.cholesky(draws.T @ draws + prior)
    middle = _compute_matrix_power(draw_factor.T @ (slopes.T @ slopes + prior) @ draw_factor, -0.5)
    return root * scale @ _compute_matrix_power(draw_factor @ middle @ draw_factor.T, 0.5)
