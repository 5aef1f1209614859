"""The exponential of a rate matrix by uniformisation (Jensen, 1953), in arithmetic that never subtracts.

Matrices have their batch on the last axis, along which XLA vectorises.
"""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from bayeshmm.kernels.fusion import by_block, stored
from bayeshmm.kernels.semirings import LOG, log_sum_exp, safe_log

# The expected jumps in one part of a gap, and the terms of their Poisson series that reach rounding error. Up to
# 32 jumps, the probability of a self-transition cannot underflow in either precision.
_MAX_JUMPS, _NUM_TERMS = 32.0, 96
_SHORT_JUMPS, _NUM_SHORT_TERMS, _SHORT_SQUARINGS = 4.0, 32, 3
_STRIDE = 6
_MAX_HALVINGS = 93


def log_transition_over(rates: Float[Array, "blocks k k"], gaps: Float[Array, " gaps"]) -> Float[Array, "gaps k k"]:
    """Return log exp(Q * gap), where Q has these rates off its diagonal and rows that add up to zero.

    `gaps` is split into equal consecutive blocks, one for each matrix, whose powers are computed once.
    The result is a Poisson mixture of powers of a stochastic matrix, so zeros stay exact, tiny entries keep
    their digits, and repeated eigenvalues are nothing special. A long gap is halved, then squared back.
    """
    size, exit_rates = rates.shape[-1], rates.sum(-1)
    jump_rate = lax.stop_gradient(exit_rates).max(-1)
    jump_rate = jnp.where(jump_rate > 0, jump_rate, 1)[:, None]
    jump_matrix = (rates + jnp.eye(size) * (jump_rate - exit_rates)[..., None]) / jump_rate[..., None]
    jumps = jump_rate * gaps.reshape(len(rates), -1)
    halvings = jnp.clip(jnp.ceil(jnp.log2(jumps / _MAX_JUMPS)), 0, _MAX_HALVINGS)
    jumps = jnp.minimum(jumps / 2**halvings, _MAX_JUMPS)
    if jumps.shape[1] > 1:
        matrices = _exponentiate_shared(jump_matrix, jumps)
    else:
        blocks = by_block(_exponentiate_each, _STRIDE * 2 * size**2, jump_matrix, jumps[:, 0])
        matrices = jnp.moveaxis(blocks, 0, 2).reshape(size, size, -1)
    logs = lax.cond(
        halvings.max() > 0, _square_in_log_space, lambda logs, _: logs, safe_log(matrices), halvings.ravel()
    )
    return jnp.moveaxis(logs, -1, 0)


def _multiply_matrices(left: Array, right: Array) -> Array:
    """XLA fuses a sum that is written out term by term, and hands a reduction to a far slower library."""
    return reduce(jnp.add, (left[:, inner, None] * right[inner] for inner in range(len(right))))


def _compute_powers(matrices: Array, count: int) -> tuple[Array, Array]:
    """Return the power `count`, and the powers from 0 to `count - 1`."""
    identity = jnp.broadcast_to(jnp.eye(len(matrices), dtype=matrices.dtype)[..., None], matrices.shape)
    return lax.scan(lambda power, _: (_multiply_matrices(power, matrices), power), identity, length=count)


def _compute_poisson_weights(
    jumps: Float[Array, "... gaps"], max_jumps: float, num_terms: int
) -> Float[Array, "... strides stride gaps"]:
    """Return Poisson probabilities as products of two short lists of exponentials."""
    counts = np.arange(-(-num_terms // _STRIDE) * _STRIDE).reshape(-1, _STRIDE, 1)
    constants = np.cumprod(np.where(counts == 0, 1, max_jumps / np.maximum(counts, 1))).reshape(counts.shape)
    jumps = jumps[..., None, None, :]
    coarse, fine = (jnp.where(own == 0, 0, own * jnp.log(jumps / max_jumps)) for own in (counts[:, :1], counts[:1]))
    return stored(jnp.exp(coarse)) * constants.astype(jumps.dtype) * stored(jnp.exp(fine - jumps))


def _exponentiate_shared(jump_matrix: Array, jumps: Float[Array, "blocks gaps"]) -> Float[Array, "k k blocks*gaps"]:
    num_blocks, size, _ = jump_matrix.shape
    weights = _compute_poisson_weights(jumps, _MAX_JUMPS, _NUM_TERMS + size).reshape(num_blocks, -1, jumps.shape[1])
    powers = _compute_powers(jnp.moveaxis(jump_matrix, 0, -1), weights.shape[1])[1]
    return jnp.einsum("nijb,bng->ijbg", powers, weights, precision="highest").reshape(size, size, -1)


@jax.checkpoint
def _exponentiate_each(jump_matrix: Array, jumps: Float[Array, " gaps"]) -> Float[Array, "k k gaps"]:
    """With one gap a matrix, a short series by Paterson and Stockmeyer's (1973) scheme needs the fewest products."""
    halvings = jnp.clip(jnp.ceil(jnp.log2(jumps / _SHORT_JUMPS)), 0, _SHORT_SQUARINGS)
    weights = _compute_poisson_weights(jumps / 2**halvings, _SHORT_JUMPS, _NUM_SHORT_TERMS + jump_matrix.shape[-1])
    stride_power, powers = _compute_powers(jnp.moveaxis(jump_matrix, 0, -1), _STRIDE)

    def add_terms(total: Array, coefficients: Array) -> tuple[Array, None]:
        terms = (coefficient * power for coefficient, power in zip(coefficients, powers, strict=True))
        return reduce(jnp.add, terms, _multiply_matrices(total, stride_power)), None

    def square(matrices: Array, level: Array) -> tuple[Array, None]:
        return jnp.where(level < halvings, _multiply_matrices(matrices, matrices), matrices), None

    series = lax.scan(add_terms, jnp.zeros_like(stride_power), weights, reverse=True)[0]
    return lax.scan(square, series, jnp.arange(_SHORT_SQUARINGS))[0]


@jax.checkpoint
def _square_in_log_space(logs: Array, num_squarings: Array) -> Array:
    @jax.checkpoint
    def square(logs: Array, level: Array) -> Array:
        squared = LOG.normalize(log_sum_exp(logs[:, :, None] + logs[None], 1), 1)
        return jnp.where(level < num_squarings, squared, logs)

    def step(logs: Array, level: Array) -> tuple[Array, None]:
        return lax.cond(level < num_squarings.max(), square, lambda logs, _: logs, logs, level), None

    return lax.scan(step, logs, jnp.arange(_MAX_HALVINGS))[0]
