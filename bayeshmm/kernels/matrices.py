"""Linear algebra on stacks of matrices that is safe to call from several threads."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from bayeshmm.kernels.platforms import is_cpu


def each_matrix(function: Callable[[Array], Any], matrices: Array) -> Any:
    """Apply a factorisation or a solve to one matrix at a time.

    On a CPU, jaxlib splits a batched LAPACK call over its thread pool and blocks until the pieces are done,
    so two such calls at once can wait on each other for ever.
    """
    flat = matrices.reshape(-1, *matrices.shape[-2:])
    in_turn = is_cpu() and len(flat) > 1
    results = jax.lax.map(function, flat) if in_turn else jax.vmap(function)(flat)
    return jax.tree.map(lambda result: result.reshape(*matrices.shape[:-2], *result.shape[1:]), results)
