"""Smoothing a very long trellis a block at a time, so that only its scores and its result are ever whole."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.logspace import log_beliefs
from bayeshmm.kernels.results import Counts, Smoothed
from bayeshmm.kernels.semirings import finite_or_zero, safe_log

LARGEST_WHOLE = 2**25  # scores; above this, memory matters more than the second forward pass that blocks cost
_MOST_BLOCKS = 256


def count_blocks(trellis: Trellis) -> int:
    plain = trellis.schedule.lanes == 1 and not trellis.moves.per_step
    return math.gcd(len(trellis.start), _MOST_BLOCKS) if plain and trellis.scores.size > LARGEST_WHOLE else 1


def smooth_in_blocks(smoother: Callable[[Trellis], Smoothed], trellis: Trellis) -> Smoothed:
    """A block needs two things from outside: the filter on the row before it, and the smoother on its last row."""
    rows, states = trellis.scores.shape
    by_row = trellis.scores, trellis.start, trellis.frequency
    blocks = jax.tree.map(lambda array: array.reshape(count_blocks(trellis), -1, *array.shape[1:]), by_row)

    def after(belief: Array, scores: Array, start: Array, frequency: Array | None) -> Trellis:
        start, frequency = jax.tree.map(lambda array: jnp.pad(array, (1, 0), constant_values=1), (start, frequency))
        return replace(trellis, scores=jnp.vstack([belief, scores]), start=start, frequency=frequency)

    def forward(belief: Array, block: Any) -> tuple[Array, Any]:
        _, log_scores, beliefs = log_beliefs(after(belief, *block))
        return beliefs[-1], (belief, log_scores[1:])

    def backward(carry: Any, block: Any) -> tuple[Any, Array]:
        (later, crossings), (belief, scores, start, frequency) = carry, block
        counts = smoother(after(belief, scores.at[-1].add(later), start, frequency)).counts
        return (safe_log(counts.states[0]) - finite_or_zero(belief), crossings + counts.moves), counts.states[1:]

    nothing = jnp.zeros_like(trellis.scores[0])
    beliefs, log_scores = lax.scan(forward, nothing, blocks)[1]
    carry = nothing, jnp.zeros_like(trellis.moves.weights)
    (_, crossings), smoothed = lax.scan(backward, carry, (beliefs, *blocks), reverse=True)
    return Smoothed(log_scores.ravel(), Counts(smoothed.reshape(rows, states), crossings))
