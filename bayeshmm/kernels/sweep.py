"""The one recursion behind the forward, backward and Viterbi passes."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.lanes import Lanes
from bayeshmm.kernels.parallel import parallel_sweep
from bayeshmm.kernels.scans import Scan
from bayeshmm.kernels.semirings import Semiring


def sweep(lanes: Lanes, tiled: Trellis, ring: Semiring, reverse: bool = False) -> Float[Array, "steps states *lanes"]:
    """The message that reaches each row from the earlier rows of its sequence, or from the later ones.

    Going forward, message[t] = push(normalize(message[t-1] * scores[t-1])), and one on a first row.
    A message leaves out its own row's scores.
    """
    if lanes.parallel:
        return lanes.each(partial(parallel_sweep, ring=ring, reverse=reverse), tiled)
    return lanes.run(partial(_in_turn if lanes.cuts == 1 else _in_stretches, lanes, ring, reverse), tiled)


def _scan(ring: Semiring, reverse: bool, tiled: Trellis) -> Scan:
    def step(carry: Array, scores: Array, start: Array, weights: Array) -> tuple[Array, Array]:
        def move(belief: Array) -> Array:
            # Dividing after the push lets the processor work out the two at once.
            pushed = ring.divide(tiled.moves.push(belief, weights, ring, reverse), ring.total(belief, 0))
            return jnp.where(start, ring.one, pushed + ring.floor if ring.floor else pushed)

        message = carry if reverse else move(carry)
        belief = ring.times(message, scores)
        return move(belief) if reverse else belief, message

    rounding = 32 * float(jnp.finfo(tiled.scores.dtype).eps)

    def agree(new: Array, old: Array) -> Array:
        """Logarithms agree to a difference, and probabilities to a ratio. NaN has nothing left to mend."""
        return ~(jnp.abs(new - old) > rounding * (new if ring.one else 1 + jnp.minimum(jnp.abs(new), jnp.abs(old))))

    return Scan(step, jnp.full(tiled.scores.shape[1], ring.one, tiled.scores.dtype), agree, reverse)


def _in_turn(lanes: Lanes, ring: Semiring, reverse: bool, tiled: Trellis) -> Array:
    return _scan(ring, reverse, tiled).over(lanes, tiled)


_in_stretches = jax.custom_jvp(_in_turn, nondiff_argnums=(0, 1, 2))


@_in_stretches.defjvp
def _row_by_row(lanes: Lanes, ring: Semiring, reverse: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Messages that agree say nothing of their derivatives, and a loop of unknown length cannot be reversed."""
    return jax.jvp(lambda tiled: _scan(ring, reverse, tiled).row_by_row(tiled), primals, tangents)
