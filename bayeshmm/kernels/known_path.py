"""The likelihood and counts of a trellis whose every state is observed, which need no recursion."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.results import Counts


def score_known_path(trellis: Trellis) -> Float[Array, " rows"]:
    """Return each row's log weight along `trellis.path`, and zero where the path is -1."""
    path, transitions = trellis.path, trellis.moves
    assert path is not None
    rows, matrix = jnp.arange(len(path)), transitions.matrix(transitions.weights)
    arc = jnp.roll(path, 1), path
    log_transition = matrix[rows, *arc] if transitions.per_step else matrix[arc]
    return jnp.where(path < 0, 0, trellis.scores[rows, path] + jnp.where(trellis.start, 0, log_transition))


def count_known_path(trellis: Trellis) -> Counts:
    def sum_log_weights(scores: Array, weights: Array) -> Array:
        varied = replace(trellis, scores=scores, moves=trellis.moves.with_weights(weights))
        return trellis.weight_rows(score_known_path(varied)).sum()

    return Counts(*jax.grad(sum_log_weights, (0, 1))(trellis.scores, trellis.moves.weights))
