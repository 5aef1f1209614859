"""Forward-backward on probabilities rescaled at each step, with a proof of whether the result is right.

Plain scaling can lose a state to underflow that later rows need. So the recursion runs on moves raised
by f = sqrt(K * tiny / eps). Every message is then at least f, and all that underflows in a step changes
it by less than K * tiny / f^2 = eps of itself: the raised chain is solved to rounding error. The true
likelihood is the raised one times the posterior probability that no step used the added f, and the
chance that one step did is f / (forward . backward). Where these chances add up to less than eps the
result is exact; otherwise it is thrown away.
"""

from dataclasses import replace
from functools import reduce

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.lanes import Lanes
from bayeshmm.kernels.results import Counts, Filtered, Smoothed
from bayeshmm.kernels.semirings import SCALED, finite_or_zero
from bayeshmm.kernels.sweep import sweep

_FEW_STATES = 16


def _inner(left: Array, right: Array) -> Array:
    """Summed over states: a few of them one by one, which XLA fuses with the products, as it does not a reduction."""
    if left.shape[1] > _FEW_STATES:
        return (left * right).sum(1, keepdims=True)
    return reduce(jnp.add, (left[:, state, None] * right[:, state, None] for state in range(left.shape[1])))


class ScaledPass:
    """The forward pass over a trellis, kept so that a backward pass can follow. Its arrays are tiled."""

    def __init__(self, trellis: Trellis) -> None:
        limits = jnp.finfo(trellis.scores.dtype)
        self.eps = float(limits.eps)
        self.floor = float(np.sqrt(trellis.scores.shape[1] * float(limits.tiny) / self.eps))
        self.ring, self.lanes = SCALED._replace(floor=self.floor), Lanes.of(trellis)

        self.tiled = tiled = self.lanes.tile(trellis)
        moves = tiled.moves
        arcs = tuple(range(moves.per_step, moves.per_step + moves.step_ndim))
        move_shift = finite_or_zero(lax.stop_gradient(moves.weights).max(arcs))
        moves = moves.with_weights(jnp.exp(moves.weights - jnp.expand_dims(move_shift, arcs)))
        row_shift = lax.stop_gradient(tiled.scores).max(1, keepdims=True)
        # A row that no state explains already has a shift of minus infinity; ones keep the rest finite.
        self.emission = jnp.exp(jnp.where(row_shift == -jnp.inf, 0, tiled.scores - row_shift))
        self.scaled = replace(tiled, moves=moves, scores=self.emission)

        self.predicted = sweep(self.lanes, self.scaled, self.ring)
        self.total = _inner(self.predicted, self.emission)
        self.log_scores = self.lanes.join(
            (jnp.log(self.total) + row_shift)[:, 0] + jnp.where(tiled.start, 0, move_shift)
        )
        self.forward = self.predicted * self.emission * (1 / self.total)

    @property
    def trellis(self) -> Trellis:
        """For a second try in log space. Taken from the tiled copy, it costs nothing unless it is used."""
        return self.lanes.untile(self.tiled)

    def filter(self) -> tuple[Filtered, Bool[Array, ""]]:
        """The filter, and whether the floor was negligible in every prediction, which proves it exact."""
        return Filtered(self.log_scores, self.lanes.join(self.forward)), self.predicted.min() >= self.floor / self.eps

    def smooth(self) -> tuple[Smoothed, Bool[Array, ""]]:
        """The expected counts, still tiled, and whether they are proved exact."""
        lanes, moves = self.lanes, self.scaled.moves
        ahead = self.emission * sweep(lanes, self.scaled, self.ring, reverse=True)
        scale = 1 / _inner(self.predicted, ahead)
        weight = self.tiled.weight_rows(scale)
        states = self.predicted * ahead * weight

        before, after = lanes.previous(self.forward), ahead * jnp.where(self.scaled.start[:, None], 0, weight)
        crossings = (
            moves.join(before, after, SCALED) if moves.per_step else moves.crossings(before, after)
        ) * moves.weights

        # No count of an impossible event can exceed this, so clearing up to it restores exact zeros.
        leak = 2 * self.floor * (self.total * weight).sum()
        counts = Counts(*(jnp.where(x <= leak, 0, x) for x in (states, crossings)))
        return Smoothed(self.log_scores, counts), leak <= self.eps
