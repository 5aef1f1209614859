"""Steering what XLA fuses, where its own choice is slow."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap

from bayeshmm.kernels.platforms import is_cpu

FUSED_TERMS = 4096  # from this size up XLA hands a reduction to a library, at a cost that a step cannot bear
_CACHED_NUMBERS = 2**16
_FEWEST_BLOCK_ROWS = 16


@custom_vmap
def across_batch(holds: Array) -> Array:
    """One verdict for a whole `vmap`, since `lax.cond` runs both branches on a batched predicate."""
    return holds


@across_batch.def_vmap
def _reduce_over_batch(axis_size: int, in_batched: object, holds: Array) -> tuple[Array, bool]:
    return across_batch(holds.all()), False


@jax.custom_jvp
def stored(array: Array) -> Array:
    """The array, worked out once. XLA would fuse its formula into every use, but cannot see through a loop.

    The loop never runs. `lax.optimization_barrier` would not do, as on a CPU it is dropped before fusion.
    """
    return lax.while_loop(lambda x: across_batch(x[(0,) * x.ndim] > jnp.inf), jnp.zeros_like, array)


stored.defjvp(lambda primals, tangents: (stored(primals[0]), tangents[0]))


def stored_if_large(array: Array) -> Array:
    """Out of the cache, a transposition or a look-up is several times as fast alone as fused with other work."""
    return stored(array) if array.size >= _CACHED_NUMBERS else array


def gather_rows(table: Array, index: Array) -> Array:
    """Return `table[index]` for valid indices. Fused with the work on either side, a look-up is 20 times as slow."""
    flat = stored(table.reshape(len(table), -1))
    return stored(flat.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)).reshape(
        -1, *table.shape[1:]
    )


def by_block(function: Callable[..., Any], width: int, *arrays: Array) -> Any:
    """The function's results, stacked, on blocks of rows whose `width` numbers each stay in a CPU's cache.

    An array of one row serves every block. Accelerators, and rows spread over devices, get a single block.
    """
    rows = len(arrays[0])
    size = math.gcd(rows, 2 ** (_CACHED_NUMBERS // width).bit_length() // 2)
    one_cpu = is_cpu() and jax.device_count() == 1
    if not one_cpu or size < _FEWEST_BLOCK_ROWS or rows * width <= _CACHED_NUMBERS:
        return jax.tree.map(lambda result: result[None], function(*arrays))
    blocks = [None if len(array) == 1 else array.reshape(-1, size, *array.shape[1:]) for array in arrays]
    return jax.lax.map(
        lambda own: function(*(a if block is None else block for a, block in zip(arrays, own, strict=True))),
        blocks,
    )
