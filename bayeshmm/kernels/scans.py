"""Scanning a tiled trellis with a step that starts afresh in each sequence, and whose result decides its next carry."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.fusion import across_batch
from bayeshmm.kernels.lanes import Lanes
from bayeshmm.kernels.platforms import is_cpu

_SPARE_STEPS = 32


class Scan(NamedTuple):
    step: Callable[[Array, Array, Array, Array], tuple[Array, Array]]  # (carry, scores, start, weights): carry, result
    first: Array  # the carry of one lane
    agree: Callable[[Array, Array], Array]  # whether a result is as good as the one that it replaces
    reverse: bool = False

    def over(self, lanes: Lanes, tiled: Trellis) -> Array:
        """The tiled results.

        A stretch begins from `first`, which is wrong if it was cut in mid-sequence. So it begins again from where
        its neighbour ended, until all the results agree with the ones that they replace. A chain forgets where it
        began, so that is usually soon. If it is not, the lanes are run end to end instead.
        """
        carry, results = self._plain(tiled)
        if lanes.cuts == 1:
            return results
        results, doubtful = self._mended(tiled, carry, results, _patience(lanes, tiled))
        return lax.cond(doubtful, lambda: self.row_by_row(tiled), lambda: results)

    def row_by_row(self, tiled: Trellis) -> Array:
        own = Lanes(tiled.start.size, cuts=tiled.start.shape[-1])
        return own.split(self._plain(own.untile(tiled))[1])

    def _advance(self, tiled: Trellis, carry: Array, row: Sequence[Array]) -> tuple[Array, Array]:
        return self.step(carry, row[0], row[1], row[2] if tiled.moves.per_step else tiled.moves.weights)

    def _plain(self, tiled: Trellis) -> tuple[Array, Array]:
        first = lax.broadcast_in_dim(self.first, self.first.shape + tiled.start.shape[1:], range(self.first.ndim))
        return lax.scan(lambda carry, row: self._advance(tiled, carry, row), first, _rows(tiled), reverse=self.reverse)

    def _mended(self, tiled: Trellis, carry: Array, results: Array, most_steps: int) -> tuple[Array, Array]:
        steps, begin = len(results), jnp.int32(0)

        def place(taken: Array) -> Array:
            turn = lax.rem(taken, jnp.int32(steps))
            return steps - 1 - turn if self.reverse else turn

        def read(array: Array, taken: Array) -> Array:
            return lax.dynamic_index_in_dim(array, place(taken), 0, False, allow_negative_indices=False)

        def mend(state: Any) -> Any:
            taken, carry, stale, results, _ = state
            carry = jnp.where(place(taken) == place(begin), jnp.roll(carry, -1 if self.reverse else 1, -1), carry)
            carry, result = self._advance(tiled, carry, [read(array, taken) for array in _rows(tiled)])
            # Reading only after writing lets XLA update the results in place.
            results = lax.dynamic_update_index_in_dim(results, result, place(taken), 0, allow_negative_indices=False)
            return taken + 1, carry, read(results, taken + 1), results, ~across_batch(self.agree(result, stale).all())

        state = begin, carry, read(results, begin), results, jnp.array(True)
        return lax.while_loop(lambda state: state[-1] & (state[0] < most_steps), mend, state)[-2:]


def _rows(tiled: Trellis) -> list[Array]:
    return [tiled.scores, tiled.start, *([tiled.moves.weights] if tiled.moves.per_step else [])]


def _patience(lanes: Lanes, tiled: Trellis) -> int:
    """The steps of mending that cost a little less than going row by row, which a CPU does fast for few states."""
    steps, states = tiled.scores.shape[:2]
    return steps * (1 + states // 5 if is_cpu() else lanes.cuts) + _SPARE_STEPS
