"""The M-step of a normal mean that is linear in its coefficients: generalised least squares, at any size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayeshmm.declare.blocks.scalars import Scalars
from bayeshmm.declare.families.family import Residuals
from bayeshmm.declare.problem import Target
from bayeshmm.kernels.fusion import by_block
from bayeshmm.kernels.matrices import each_matrix


def compute_ridge(information: Array, unit: Array | float) -> Array:
    """Return a diagonal term that leaves the coefficients of a state with no weight where they are."""
    return jnp.finfo(information.dtype).eps ** 0.75 * (unit**-2 + information)


def solve_regression(
    block: Scalars,
    value: Array,
    design: Float[Array, "rows terms"],
    weights: Float[Array, "rows cells"],
    terms: Residuals,
    target: Target,
) -> Array:
    """Return the block's value that maximises the weighted log density, under its prior, ties and fixed entries."""
    residual, observed, precision = terms
    if precision.ndim == 4 and target == "likelihood" and block.site.size == value.size:
        # With the same regressors in every column, least squares column by column is optimal (Zellner, 1962).
        precision = jnp.diagonal(precision, axis1=-2, axis2=-1)
    information, slope = _build_normal_equations(design, weights, residual, observed, precision)
    leading = block.select(value)
    prior_slope = prior_information = jnp.zeros_like(leading)
    if target != "likelihood":
        differentiate = jax.grad(lambda own: block.log_prior(block.expand(own)))
        prior_slope, prior_information = jax.jvp(differentiate, (leading,), (-jnp.ones_like(leading),))
    diagonal = block.pooled(jnp.diagonal(information, axis1=1, axis2=2).reshape(value.shape))
    diagonal = prior_information + compute_ridge(diagonal, block.select(block.unit))
    step = _solve_constrained(block, information, diagonal, block.pooled(slope.reshape(value.shape)) + prior_slope)
    return block.expand(leading + jnp.where(jnp.isfinite(step), step, 0))


def _build_normal_equations(
    design: Array, weights: Array, residual: Array, observed: Array, precision: Array
) -> tuple[Float[Array, "blocks size size"], Float[Array, "cells columns terms"]]:
    """Return the diagonal blocks of the information matrix, and the gradient."""
    num_terms, num_columns = design.shape[1], residual.shape[2]

    def sum_rows(design: Array, weights: Array, residual: Array, observed: Array, scale: Array) -> tuple[Array, Array]:
        trust = jnp.moveaxis(weights[..., None] * observed[:, None] * scale, 0, -1)
        gram = jnp.matmul(trust[:, :, None] * design.T, design, precision="highest")
        return gram, jnp.matmul(trust * jnp.moveaxis(residual, 0, -1), design, precision="highest")

    varies = len(precision) > 1
    scale = precision if varies else jnp.ones((1, 1, 1), design.dtype)
    width = weights.shape[1] * max(num_columns, num_terms)
    gram, slope = (part.sum(0) for part in by_block(sum_rows, width, design, weights, residual, observed, scale))
    if precision.ndim == 4:
        information = precision[0, :, :, None, :, None] * gram[:, :, :, None, :]
        size = num_columns * num_terms
        return information.reshape(-1, size, size), jnp.matmul(precision[0], slope, precision="highest")
    if not varies:
        gram, slope = gram * precision[0, :, :, None, None], slope * precision[0, :, :, None]
    return gram.reshape(-1, num_terms, num_terms), slope


def _solve_constrained(block: Scalars, information: Array, diagonal: Array, slope: Array) -> Array:
    """Solve for the block's free entries: block by block, or as one system where entries are tied."""
    leader, size = block.leader.array.reshape(information.shape[:2]), len(slope)
    is_free = leader >= 0
    index = np.where(is_free, np.searchsorted(block.leaders, leader), size).astype(np.int32)
    if is_free.sum() > size:
        matrix = jnp.diag(diagonal).at[index[:, :, None], index[:, None]].add(information, mode="drop")
        return jnp.linalg.solve(matrix, slope)
    diagonal, slope = jnp.append(diagonal, 1)[index], jnp.append(slope, 0)[index]
    matrices = information * (is_free[:, :, None] & is_free[:, None]) + jax.vmap(jnp.diag)(diagonal)
    augmented = jnp.concatenate([matrices, slope[..., None]], -1)
    return each_matrix(lambda system: jnp.linalg.solve(system[:, :-1], system[:, -1]), augmented)[is_free]
