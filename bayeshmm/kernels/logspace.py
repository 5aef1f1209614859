"""Forward-backward on logarithms: right on any chain, at the price of one exponential an arc."""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.lanes import Lanes
from bayeshmm.kernels.results import Counts, Filtered, Smoothed
from bayeshmm.kernels.semirings import LOG, finite_or_zero, log_sum_exp
from bayeshmm.kernels.sweep import sweep


def log_beliefs(
    trellis: Trellis, reverse: bool = False
) -> tuple[Float[Array, "rows states"], Float[Array, " rows"], Float[Array, "rows states"]]:
    """Each row's message, the log total of the message times the row's scores, and that product normalised."""
    lanes = Lanes.of(trellis, cut=False)  # the chains that need logarithms are those that never forget
    message = lanes.join(sweep(lanes, lanes.tile(trellis), LOG, reverse))
    joint = message + trellis.scores
    total = log_sum_exp(joint)
    return message, total, LOG.divide(joint, total[:, None])


def log_space_filter(trellis: Trellis) -> Filtered:
    _, log_scores, forward = log_beliefs(trellis)
    return Filtered(log_scores, jnp.exp(forward))


def log_space_smooth(trellis: Trellis) -> Smoothed:
    _, log_scores, forward = log_beliefs(trellis)
    backward, _, after = log_beliefs(trellis, reverse=True)
    before = forward - finite_or_zero(log_sum_exp(forward + backward))[:, None]
    states = trellis.weight_rows(jnp.exp(before + backward))

    before = jnp.where(trellis.start[:, None], -jnp.inf, jnp.roll(before, 1, 0))
    moves = trellis.moves
    crossings = trellis.weight_rows(jnp.exp(moves.join(before, after) + moves.weights))
    return Smoothed(log_scores, Counts(states, crossings if moves.per_step else crossings.sum(0)))
