"""The most probable path, and random paths: look ahead with a backward sweep, then walk forward."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.lanes import Lanes
from bayeshmm.kernels.parallel import parallel_follow
from bayeshmm.kernels.scans import Scan
from bayeshmm.kernels.semirings import LOG, MAX, Semiring
from bayeshmm.kernels.sweep import sweep


def best_path(trellis: Trellis) -> Int[Array, " rows"]:
    """The Viterbi path of every sequence. An impossible sequence gets -1 on its first row, as does any NaN."""
    lanes = Lanes.of(trellis)
    return _follow(lanes, _outlook(lanes, trellis, MAX))


def random_paths(trellis: Trellis, keys: Array) -> Int[Array, "paths rows"]:
    """One path a key from the posterior. An impossible sequence gets -1 on its first row."""
    lanes = Lanes.of(trellis)
    return lax.map(partial(_wander, lanes, _outlook(lanes, trellis, LOG)), keys)


def run_forward(trellis: Trellis, key: Array) -> Int[Array, " rows"]:
    """A random path that takes each move in proportion to its weight, looking no further ahead."""
    lanes = Lanes.of(trellis)
    return _wander(lanes, lanes.tile(trellis), key)


def _outlook(lanes: Lanes, trellis: Trellis, ring: Semiring) -> Trellis:
    """The tiled trellis, in which each row's scores count the later rows too."""
    tiled = lanes.tile(trellis)
    return replace(tiled, scores=tiled.scores + sweep(lanes, tiled, ring, reverse=True))


def _wander(lanes: Lanes, ahead: Trellis, key: Array) -> Array:
    noise = jax.random.gumbel(key, (lanes.rows, ahead.scores.shape[1]), ahead.scores.dtype)
    return _follow(lanes, replace(ahead, scores=ahead.scores + lanes.split(noise)))


def _follow(lanes: Lanes, ahead: Trellis) -> Array:
    """From each state, take the move whose score plus the outlook from its target is highest."""
    path = lanes.each(parallel_follow, ahead) if lanes.parallel else lanes.run(partial(_in_turn, lanes), ahead)
    best = MAX.total(ahead.scores, 1)
    return lanes.join(jnp.where(jnp.isnan(best) | (ahead.start & (best == -jnp.inf)), -1, path))


def _in_turn(lanes: Lanes, ahead: Trellis) -> Array:
    def step(previous: Array, outlook: Array, start: Array, weights: Array) -> tuple[Array, Array]:
        state = _first_best(outlook + jnp.where(start, 0, ahead.moves.leaving(previous, weights)))
        return state, state

    return Scan(step, jnp.int32(0), jnp.equal).over(lanes, ahead)


def _first_best(scores: Array) -> Array:
    """`argmax` over states. XLA vectorises two plain reductions across lanes, but not that one."""
    if scores.ndim == 1:
        return lax.argmax(scores, 0, jnp.int32)
    states = jnp.arange(len(scores), dtype=jnp.int32)[:, None]
    return jnp.where(scores < scores.max(0), len(scores) - 1, states).min(0)
