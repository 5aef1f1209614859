"""Numbers within bounds, either of which may be None: the map to the real line, and draws from a truncated prior."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

_NUM_CANDIDATES = 64
_GRID_STEP = 0.05
_GRID = np.arange(-40, 40, _GRID_STEP)


def apply_link(value: Array, lower: Any, upper: Any) -> Array:
    if lower is None and upper is None:
        return value
    tiny = jnp.finfo(value.dtype).tiny ** 0.25
    above = jnp.zeros(()) if lower is None else jnp.log(jnp.maximum(value - lower, tiny))
    return above - (0 if upper is None else jnp.log(jnp.maximum(upper - value, tiny)))


def invert_link(linked: Array, lower: Any, upper: Any) -> tuple[Array, Array]:
    """Return the value and the logarithm of its derivative."""
    if lower is None:
        return (linked, jnp.zeros_like(linked)) if upper is None else (upper - jnp.exp(-linked), -linked)
    if upper is None:
        return lower + jnp.exp(linked), linked
    slope = jnp.log(upper - lower) + jax.nn.log_sigmoid(linked) + jax.nn.log_sigmoid(-linked)
    return lower + (upper - lower) * jax.nn.sigmoid(linked), slope


def sample_truncated(key: Array, prior: dist.Distribution, shape: tuple[int, ...], lower: Any, upper: Any) -> Array:
    """Draw from `prior` conditioned on the bounds, by rejection. An improper prior gives NaN.

    Where every candidate is rejected the bounds hold only a tail of the prior, which is sampled on a grid of the
    link scale. For a multivariate prior the result is then NaN.
    """
    if isinstance(prior, dist.ImproperUniform):
        return jnp.full(shape, jnp.nan)
    prior = prior.expand(shape[: len(shape) - prior.event_dim])
    if lower is None and upper is None:
        return prior.sample(key)
    candidate_key, grid_key = jax.random.split(key)
    candidates = prior.sample(candidate_key, (_NUM_CANDIDATES,))
    is_inside = (candidates == jnp.clip(candidates, lower, upper)).all(range(-prior.event_dim, 0), keepdims=True)
    accepted = jnp.take_along_axis(candidates, is_inside.argmax(0)[None], 0)[0]
    return jnp.where(
        is_inside.any(0), accepted, jnp.nan if prior.event_dim else _sample_on_grid(grid_key, prior, lower, upper)
    )


def _sample_on_grid(key: Array, prior: dist.Distribution, lower: Any, upper: Any) -> Array:
    cell_key, offset_key = jax.random.split(key)
    grid = jnp.asarray(_GRID).reshape(-1, *(1,) * len(prior.batch_shape))
    values, log_slopes = invert_link(grid, lower, upper)
    log_weights = prior.log_prob(values) + log_slopes
    cell = jax.random.categorical(cell_key, jnp.where(jnp.isfinite(log_weights), log_weights, -jnp.inf), 0)
    offset = jax.random.uniform(offset_key, prior.batch_shape) - 0.5
    return invert_link(_GRID[0] + (cell + offset) * _GRID_STEP, lower, upper)[0]
