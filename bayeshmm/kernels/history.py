"""Summing out what a chain's first state says of the time before the data, so that it can be decoded."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeshmm.kernels.chain import Chain, Trellis
from bayeshmm.kernels.moves import EdgeList
from bayeshmm.kernels.records import Frozen
from bayeshmm.kernels.semirings import LOG, finite_or_zero, safe_log


def sum_out_history(chain: Chain) -> Trellis:
    """A trellis with one path for each path of the user's states, scored over all that could have gone before it.

    On a sequence's opening rows, states that the user's path so far cannot tell apart are merged into one of them,
    their leader. Its moves average theirs, by each one's share. Once every state leads itself, the rest stands.
    """
    assert chain.owners is not None and chain.successors is not None
    owners, successors = chain.owners.array, chain.successors.array
    trellis = chain.fold()
    assert isinstance(trellis.moves, EdgeList)
    moves, rows, states = _completed(trellis.moves, owners, successors), len(trellis.start), jnp.arange(len(owners))
    first_leaders = np.unique(owners, return_index=True)[1][owners]
    opens = chain.start if chain.padding is None else chain.start & ~chain.padding
    next_opening = lax.cummin(jnp.append(jnp.where(opens, jnp.arange(rows), rows), rows), reverse=True)

    def merge(carry: Any) -> Any:
        row, leaders, shares, all_scores, all_weights = carry
        first, scores = trellis.start[row], trellis.scores[row]
        weights = moves.weights[row] if moves.per_step else moves.weights
        merged = _pooled(shares[:, None] + weights.reshape(successors.shape) + scores[successors], leaders)
        arriving = scores + jnp.where(first, 0, moves.push(shares, weights, LOG))
        leaders = jnp.where(first, first_leaders, states.at[successors].set(jnp.asarray(successors)[leaders]))
        totals = _pooled(arriving, leaders)
        return (
            jnp.where((leaders == states).all() | chain.end[row], next_opening[row + 1], row + 1),
            leaders,
            arriving - finite_or_zero(totals)[leaders],
            all_scores.at[row].set(jnp.where(first, totals, 0)),
            all_weights.at[row].set(jnp.where(first, weights, merged.ravel())),
        )

    by_row = jnp.broadcast_to(moves.weights, (rows, successors.size))
    *_, scores, weights = lax.while_loop(
        lambda carry: carry[0] < rows,
        merge,
        (next_opening[0], states, jnp.zeros_like(trellis.scores[0]), trellis.scores, by_row),
    )
    return replace(trellis, scores=scores, moves=moves.with_weights(weights))


def _completed(moves: EdgeList, owners: np.ndarray, successors: np.ndarray) -> EdgeList:
    """With an arc to every successor, as a leader may have to make a move that is forbidden to itself."""
    sources, entered = np.indices(successors.shape).reshape(2, -1)
    listed = np.ravel_multi_index((moves.sources.array, owners[moves.targets.array]), successors.shape)
    forbidden = jnp.full((*moves.weights.shape[:-1], successors.size), -jnp.inf, moves.weights.dtype)
    weights = forbidden.at[..., listed].set(moves.weights)
    return EdgeList(weights, Frozen(sources), Frozen(successors[sources, entered]), moves.num_states)


def _pooled(logs: Array, leaders: Array) -> Array:
    """The log of each leader's total over the states that it leads."""
    shift = finite_or_zero(jax.ops.segment_max(logs, leaders, len(leaders)))
    return safe_log(jax.ops.segment_sum(jnp.exp(logs - shift[leaders]), leaders, len(leaders))) + shift
