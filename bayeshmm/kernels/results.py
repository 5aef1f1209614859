"""What the forward and backward passes return."""

from typing import NamedTuple

from jax import Array
from jaxtyping import Float


class Filtered(NamedTuple):
    log_scores: Float[Array, " rows"]  # log density of each row given the earlier rows of its sequence
    states: Float[Array, "rows states"]


class Counts(NamedTuple):
    """Expected visits and crossings: the gradient of the log-likelihood in the scores and in the weights."""

    states: Float[Array, "rows states"]
    moves: Array  # in the shape of the weights, so summed over rows where these are constant


class Smoothed(NamedTuple):
    log_scores: Float[Array, " rows"]
    counts: Counts
