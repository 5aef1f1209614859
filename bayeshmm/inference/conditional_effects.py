"""Draws of random effects, and of spline coefficients, given draws of the other parameters.

Given their scales, the effects and the other parameters are close to jointly normal. They are far from linear in the
scales, so the joint Hessian is formed anew at each of a stratified sample of scales.
"""

from typing import NamedTuple

import numpy as np

from bayeshmm.inference.curvature import along
from bayeshmm.inference.marginal import Marginal
from bayeshmm.inference.workers import stop_if_cancelled

_NUM_SCALE_DRAWS = 50


class Conditional(NamedTuple):
    """The normal approximation of the effects, at one value of the other parameters."""

    mode: np.ndarray  # all coordinates
    block_roots: np.ndarray  # for each block of effects, a root of its covariance
    response: np.ndarray  # (directions, coordinates): each given direction, with the shift that it causes in the mode
    precision: np.ndarray  # (directions, directions), with the effects integrated out


def condition_effects(marginal: Marginal, outer: np.ndarray, directions: np.ndarray) -> Conditional:
    """Return the effects' distribution at `outer`, and its dependence on the columns of `directions`."""
    mode = marginal.settle(outer)
    block_roots, used = marginal.roots(mode)[0], marginal.index >= 0
    response = np.zeros((directions.shape[1], len(mode)))
    response[:, ~marginal.inner] = directions.T
    products = np.reshape([along(marginal.joint, mode, row) for row in response], response.shape)
    whitened = np.einsum("bjk,dbj->dbk", block_roots, products[:, marginal.index] * used)
    response[:, marginal.index[used]] = -np.einsum("bik,dbk->dbi", block_roots, whitened)[:, used]
    return Conditional(mode, block_roots, response, response @ products.T)


def compute_joint_root(marginal: Marginal, outer: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Extend a root of the covariance of `outer` to all coordinates. Its own columns come first."""
    conditional = condition_effects(marginal, outer, root)
    blocks = conditional.block_roots
    scatter = np.zeros((len(conditional.mode) + 1, *blocks.shape[::2]))  # the last row takes the padding
    scatter[marginal.index, np.arange(len(blocks))[:, None]] = blocks
    return np.hstack([conditional.response.T, scatter[:-1].reshape(len(conditional.mode), -1)])


def _compute_matrix_power(precision: np.ndarray, power: float) -> np.ndarray:
    """A ridge keeps the directions that the data does not determine as they are."""
    eigenvalues, vectors = np.linalg.eigh((precision + precision.T) / 2)
    return vectors * (np.abs(eigenvalues) + 0.1) ** power @ vectors.T


def _compute_restricted_quantiles(
    marginal: Marginal, center: np.ndarray, index: int, offsets: np.ndarray, directions: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Return quantiles of the `offsets` of the scale at `index`, reweighted to the restricted (REML) likelihood.

    Maximizing over the parameters along `directions` understates a scale where groups are few. Integrating over them
    multiplies the likelihood by det(precision) ** -0.5, which is interpolated between three values of the scale.
    The weights also make the measure uniform in the scale, not in its logarithm, which would pile draws up near zero.
    """
    nodes, log_weights = np.quantile(offsets, [0.001, 0.5, 0.999]), []
    for node in nodes:
        outer = center + node * (np.arange(len(center)) == index)
        precision = condition_effects(marginal, outer, directions).precision
        log_weights.append(np.linalg.slogdet(_compute_matrix_power(precision, -0.5))[1])
    weights = np.exp(offsets + np.interp(offsets, nodes, np.subtract(log_weights, max(log_weights))))
    return np.quantile(offsets, levels, weights=weights, method="inverted_cdf")


def sample_effects(
    marginal: Marginal, center: np.ndarray, draws: np.ndarray, is_scale: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (draws, coordinates) points of the whole model.

    Args:
        marginal: The objective with the effects integrated out.
        center: The parameters other than the effects, at the center of `draws`.
        draws: (draws, parameters) values of those parameters.
        is_scale: Which of them set the scales of the effects.
        rng: The source of the effects' scatter.
    """
    scales, others = (draws - center)[:, is_scale], (draws - center)[:, ~is_scale]
    slopes = np.linalg.lstsq(scales - scales.mean(0), others)[0]
    sds = others.std(0) + np.finfo(float).tiny
    residuals, directions = (others - scales @ slopes) / sds, np.eye(len(center))[:, ~is_scale] * sds
    whitening = _compute_matrix_power(condition_effects(marginal, center, directions).precision, 0.5)

    count = _NUM_SCALE_DRAWS if is_scale.any() else 1
    ranks = scales[:count].argsort(0).argsort(0)
    strata, levels = np.empty(ranks.shape), (ranks + 0.5) / count
    for column, index in enumerate(np.flatnonzero(is_scale).tolist()):
        strata[:, column] = _compute_restricted_quantiles(
            marginal, center, index, scales[:, column], directions, levels[:, column]
        )
    points, used = np.empty((len(draws), len(marginal.inner))), marginal.index >= 0
    for offset, rows in zip(strata, np.array_split(rng.permutation(len(draws)), count), strict=True):
        stop_if_cancelled()
        outer = center.copy()
        outer[is_scale] += offset
        outer[~is_scale] += offset @ slopes
        conditional = condition_effects(marginal, outer, directions)
        rescaled = residuals[rows] @ whitening @ _compute_matrix_power(conditional.precision, -0.5)
        noise = rng.normal(size=(len(rows), *marginal.index.shape))
        points[rows] = conditional.mode + rescaled @ conditional.response
        points[rows[:, None], marginal.index[used]] += np.einsum("bik,dbk->dbi", conditional.block_roots, noise)[
            :, used
        ]
    return points
