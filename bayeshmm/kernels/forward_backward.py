"""Likelihood, filter and smoother: the scaled recursion where it is proved right, log space elsewhere."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from bayeshmm.kernels.blocks import count_blocks, smooth_in_blocks
from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.fusion import across_batch
from bayeshmm.kernels.known_path import count_known_path, score_known_path
from bayeshmm.kernels.logspace import log_space_filter, log_space_smooth
from bayeshmm.kernels.parallel import runs_in_parallel
from bayeshmm.kernels.results import Counts, Filtered, Smoothed
from bayeshmm.kernels.scaled import ScaledPass


def _if_exact[T](result: T, exact: Array, otherwise: Callable[[], T]) -> T:
    return lax.cond(across_batch(exact), lambda: result, otherwise)


def run_filter(trellis: Trellis) -> Filtered:
    if runs_in_parallel(trellis):
        return log_space_filter(trellis)
    scaled = ScaledPass(trellis)
    return _if_exact(*scaled.filter(), lambda: log_space_filter(scaled.trellis))


def run_smoother(trellis: Trellis) -> Smoothed:
    if trellis.path is not None:
        smoothed = Smoothed(score_known_path(trellis), count_known_path(trellis))
    elif count_blocks(trellis) > 1:
        smoothed = smooth_in_blocks(_smooth_whole, trellis)
    else:
        smoothed = _smooth_whole(trellis)
    return smoothed._replace(log_scores=trellis.weight_rows(smoothed.log_scores))


def _smooth_whole(trellis: Trellis) -> Smoothed:
    if runs_in_parallel(trellis):
        return log_space_smooth(trellis)
    scaled = ScaledPass(trellis)

    def rearranged(smoothed: Smoothed, change: Callable[[Array], Array]) -> Smoothed:
        states, moves = smoothed.counts
        return smoothed._replace(counts=Counts(change(states), change(moves) if trellis.moves.per_step else moves))

    # Joining after the choice saves a copy of the counts.
    tiled = _if_exact(*scaled.smooth(), lambda: rearranged(log_space_smooth(scaled.trellis), scaled.lanes.split))
    return rearranged(tiled, scaled.lanes.join)


def row_terms(trellis: Trellis) -> Float[Array, " rows"]:
    """Terms that add up, over the rows of a sequence, to its log-likelihood."""
    if trellis.path is not None:
        return score_known_path(trellis)
    if runs_in_parallel(trellis):
        return log_space_filter(trellis).log_scores
    scaled = ScaledPass(trellis)

    def look_back() -> Array:
        """A backward pass can prove the sum right where single terms are in doubt, and costs less than log space."""
        return _if_exact(scaled.log_scores, scaled.smooth()[1], lambda: log_space_filter(scaled.trellis).log_scores)

    return _if_exact(scaled.log_scores, scaled.filter()[1], look_back)


def weighted_score(counts: Array, scores: Array) -> Array:
    """sum(counts * scores), where a count of zero cancels even an infinite score."""
    return (counts * jnp.where(counts == 0, 0, scores)).sum()


def expected_score(trellis: Trellis, counts: Counts) -> Array:
    """The expected log score of a path under frozen counts: what an M-step raises."""
    return weighted_score(counts.states, trellis.scores) + weighted_score(counts.moves, trellis.moves.weights)


@jax.custom_jvp
def total_log_likelihood(trellis: Trellis) -> Array:
    """The log of the summed score of all paths. Its gradient is the expected counts."""
    return trellis.weight_rows(row_terms(trellis)).sum()


@total_log_likelihood.defjvp
def _backward_pass(primals: tuple[Trellis], tangents: tuple[Trellis]) -> tuple[Array, Array]:
    log_scores, counts = run_smoother(primals[0])
    change = tangents[0]
    return log_scores.sum(), (counts.moves * change.moves.weights).sum() + (counts.states * change.scores).sum()
