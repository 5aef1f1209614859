"""A chain: all that the algorithms know of a model and its data."""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int

from bayeshmm.kernels.moves import Moves
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import LOG


class Schedule(NamedTuple):
    """How to run the recursions. It changes their speed, never their results."""

    lanes: int = 1  # equal stretches of rows, each beginning a sequence, that run side by side
    parallel: bool | None = None  # parallel in time; None decides by device and size
    mesh: Mesh | None = None  # the devices that share the lanes


SEQUENTIAL = Schedule()


@record
class Trellis:
    """A chain with every score folded into its rows and moves. A row marked `start` has no move into it."""

    moves: Moves
    scores: Float[Array, "rows states"]
    start: Bool[Array, " rows"]
    schedule: Schedule = static(default=SEQUENTIAL)
    frequency: Float[Array, " rows"] | None = None  # how often each row's sequence counts, in likelihood and counts
    path: Int[Array, " rows"] | None = None  # the only possible path, where it is known; -1 on padding

    def weight_rows(self, array: Array) -> Array:
        """Multiply an array that has one entry a row by the rows' frequencies. Both may be tiled."""
        if self.frequency is None:
            return array
        return array * jnp.expand_dims(self.frequency, range(1, 1 + array.ndim - self.frequency.ndim))


@record
class Chain:
    """Log scores for sequences packed end to end. Nothing has to be normalised.

    A path scores `initial` on its first row, `scores` on every row, `moves` and `arc_scores` on every
    move, and `final` on its last row. Padding rows are marked `start` too, and score nothing.
    """

    initial: Float[Array, "*rows states"]
    moves: Moves
    scores: Float[Array, "rows states"]
    start: Bool[Array, " rows"]
    arc_scores: Float[Array, "rows ..."] | None = None
    final: Float[Array, "*rows states"] | None = None
    padding: Bool[Array, " rows"] | None = None
    owners: Frozen | None = static(default=None)  # the user's state behind each state, where they differ
    schedule: Schedule = static(default=SEQUENTIAL)
    # Only where a first state tells of the time before the data: where each state goes on entering each of the user's.
    successors: Frozen | None = static(default=None)
    frequency: Float[Array, " rows"] | None = None
    path: Int[Array, " rows"] | None = None

    @property
    def end(self) -> Bool[Array, " rows"]:
        return jnp.roll(self.start, -1)

    def fold(self) -> Trellis:
        scores = self.scores + jnp.where(self.start[:, None], self.initial, 0)
        if self.final is not None:
            scores += jnp.where(self.end[:, None], self.final, 0)
        if self.padding is not None:
            scores = jnp.where(self.padding[:, None], -float(np.log(scores.shape[1])), scores)
        moves = self.moves
        if self.arc_scores is not None:
            moves = moves.with_weights(moves.weights + self.arc_scores)
        return Trellis(moves, scores, self.start, self.schedule, self.frequency, self.path)

    def unfinished(self) -> Chain:
        """The same chain for sequences that may go on: without final scores."""
        return replace(self, final=None)

    def pool(self, probabilities: Float[Array, "... states"]) -> Float[Array, "... user_states"]:
        """Add up the probabilities of the states that stand for one state of the user's."""
        if self.owners is None:
            return probabilities
        members = np.eye(self.owners.array.max() + 1, dtype=probabilities.dtype)[self.owners.array]
        return jnp.matmul(probabilities, members, precision="highest")

    def spread(self, scores: Float[Array, "... user_states"]) -> Float[Array, "... states"]:
        return scores if self.owners is None else scores[..., self.owners.array]

    def user_states(self, path: Array) -> Array:
        return path if self.owners is None else jnp.where(path < 0, -1, jnp.asarray(self.owners.array)[path])


def push_rows(moves: Moves, previous: Float[Array, "rows states"]) -> Float[Array, "rows states"]:
    """Carry log scores on the states of each row's predecessor into that row."""
    push = jax.vmap(lambda vector, weights: moves.push(vector, weights, LOG), (0, 0 if moves.per_step else None))
    return push(previous, moves.weights)


def sum_out_first_rows(trellis: Trellis) -> Trellis:
    """Fold each sequence's first row into its second, so that paths range over the later rows only."""
    second = jnp.roll(trellis.start, 1) & ~trellis.start
    arriving = push_rows(trellis.moves, jnp.roll(trellis.scores, 1, 0))
    scores = trellis.scores + jnp.where(second[:, None], arriving, 0)
    scores = jnp.where(jnp.roll(second, -1)[:, None], 0, scores)
    return replace(trellis, scores=scores, start=trellis.start | second)
