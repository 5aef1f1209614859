"""Multivariate normal densities of rows that may be partly missing."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jaxtyping import Bool, Float, Int

from bayeshmm.kernels.matrices import each_matrix

LOG_ROOT_TWO_PI = float(0.5 * np.log(2 * np.pi))


def whitener(cov: Float[Array, "... d d"]) -> tuple[Float[Array, "... d d"], Float[Array, "..."]]:
    """The inverse Cholesky factor, and its log determinant."""

    def of_one(matrix: Array) -> tuple[Array, Array]:
        root = jnp.linalg.cholesky(matrix)
        return solve_triangular(root, jnp.eye(len(root), dtype=root.dtype), lower=True), -jnp.log(jnp.diag(root)).sum()

    return each_matrix(of_one, cov)


def observed_part(cov: Float[Array, "... d d"], observed: Bool[Array, "... d"]) -> Float[Array, "... d d"]:
    """The covariance with each missing coordinate replaced by an independent one of unit variance."""
    return jnp.where(observed[..., :, None] & observed[..., None, :], cov, jnp.eye(cov.shape[-1], dtype=cov.dtype))


def multiply_by_block(
    matrices: Float[Array, "blocks cells d d"], vectors: Float[Array, "rows cells d"]
) -> Float[Array, "rows cells d"]:
    """Multiply equal consecutive blocks of rows, each by its own matrices."""
    if len(matrices) == len(vectors):
        return (matrices * vectors[:, :, None]).sum(-1)
    blocks = vectors.reshape(len(matrices), -1, *vectors.shape[1:])
    return jnp.einsum("bcij,btcj->btci", matrices, blocks, precision="highest").reshape(vectors.shape)


def marginal_log_density(
    residual: Float[Array, "rows cells d"],
    cov: Float[Array, "#patterns cells d d"],
    patterns: Bool[Array, "patterns d"],
    pattern: Int[Array, " blocks"],
) -> Float[Array, "rows cells"]:
    """The density of each row's observed part. Rows that miss the same coordinates share a factorisation.

    `pattern` has an entry for each row, or for each of several equal consecutive blocks of rows.
    """
    inverse, log_determinant = whitener(observed_part(cov, patterns[:, None]))
    by_row = jnp.repeat(pattern, len(residual) // len(pattern))
    observed = patterns[by_row][:, None]
    white = multiply_by_block(inverse[pattern], jnp.where(observed, residual, 0))
    return log_determinant[by_row] - 0.5 * (white**2).sum(-1) - LOG_ROOT_TWO_PI * observed.sum(-1)
