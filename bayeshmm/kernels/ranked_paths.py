"""The k best paths: Viterbi with a list of the k best scores at each state."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from bayeshmm.kernels.chain import Trellis


def ranked_paths(trellis: Trellis, k: int) -> tuple[Int[Array, "rows k"], Float[Array, "rows k"]]:
    """Each sequence's k best paths, and on its last row their log scores: minus infinity for want of paths."""
    moves = trellis.moves
    num_states = trellis.scores.shape[1]
    fresh = jnp.where(jnp.arange(k) == 0, 0, -jnp.inf).astype(trellis.scores.dtype)

    def extend(best: Array, row: Any) -> tuple[Array, Any]:
        scores, start, weights = row
        matrix = moves.matrix(moves.weights if weights is None else weights)
        candidates = (matrix.T[:, :, None] + best[None]).reshape(num_states, -1)
        best, pointers = lax.top_k(candidates, k)
        best = jnp.where(start, fresh, best) + scores[:, None]
        return best, (pointers.ravel(), *lax.top_k(best.ravel(), k))

    def retrace(following: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        pointers, winners, end = row
        entries = jnp.where(end, winners, following)
        return pointers[entries], entries // k

    rows = (trellis.scores, trellis.start, moves.weights if moves.per_step else None)
    _, (pointers, totals, winners) = lax.scan(extend, jnp.tile(fresh, (num_states, 1)), rows)
    _, paths = lax.scan(retrace, winners[-1], (pointers, winners, jnp.roll(trellis.start, -1)), reverse=True)
    return paths, totals
