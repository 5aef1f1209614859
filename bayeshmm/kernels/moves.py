"""The moves of a chain, as a full matrix or as a list of arcs; either may differ from row to row.

`weights` holds log scores. With a leading row axis, `weights[t]` scores the move into row t.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.kernels.fusion import FUSED_TERMS, by_block, stored
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import LOG, SCALED, Semiring

# Below this many states XLA fuses a broadcast product into the loop, which beats calling a matrix kernel.
_MATRIX_PRODUCT_STATES = 20
_FEW_STATES = 3  # too few to repay starting a product for each step
_MATRIX_PRODUCT_GAIN = 32  # how many of a matrix product's terms cost as much as one that is gathered


class _Moves:
    weights: Array
    step_ndim: ClassVar[int]

    @property
    def per_step(self) -> bool:
        return self.weights.ndim > self.step_ndim

    @property
    def suits_stretches(self) -> bool:
        return True

    def with_weights(self, weights: Array) -> Self:
        return replace(self, weights=weights)  # type: ignore[type-var]


@record
class Dense(_Moves):
    """Every move i -> j, with weights of shape (K, K) or (rows, K, K)."""

    weights: Array
    step_ndim: ClassVar[int] = 2

    def push(self, vector: Array, weights: Array, ring: Semiring, reverse: bool = False) -> Array:
        """Carry one score a state across one step: to the arcs' targets, or back to their sources.

        The vector may end in an axis of lanes, and then so may the weights.
        """
        large = len(vector) >= _MATRIX_PRODUCT_STATES or len(vector) * vector.size >= FUSED_TERMS
        if ring.times is SCALED.times and large and weights.ndim == 2:
            if vector.ndim == 1 and not reverse:
                return jnp.matmul(vector, weights, precision="highest")
            return jnp.matmul(weights if reverse else weights.T, vector, precision="highest")
        weights = _lined_up(weights.swapaxes(0, 1) if reverse else weights, vector.ndim + 1)
        return ring.total(ring.times(vector[:, None], weights), 0)

    def join(self, at_source: Array, at_target: Array, ring: Semiring = LOG) -> Array:
        """On each row, combine a score at each arc's source with one at its target. Lanes may follow the states."""
        return ring.times(at_source[:, :, None], at_target[:, None])

    def crossings(self, at_source: Array, at_target: Array) -> Array:
        """The products of probabilities at the two ends of each arc, added up over rows and lanes."""
        if at_source.ndim == 2:
            return jnp.matmul(at_source.T, at_target, precision="highest")

        def added_up(at_source: Array, at_target: Array) -> Array:
            if at_source.shape[1] <= _FEW_STATES:
                return self.join(at_source, at_target, SCALED).sum((0, 3))
            return stored(jnp.matmul(at_source, stored(at_target).mT, precision="highest")).sum(0)

        return by_block(added_up, math.prod(at_source.shape[1:]), at_source, at_target).sum(0)

    def matrix(self, weights: Array, fill: float = -np.inf) -> Array:
        return weights

    def leaving(self, state: Array, weights: Array) -> Array:
        """The score of the move from one state, or from one in each lane, to each state."""
        return weights[state].T if weights.ndim == 2 else weights[state, :, np.arange(len(state))].T


@record
class EdgeList(_Moves):
    """Only the listed arcs, each at most once, with weights of shape (arcs,) or (rows, arcs)."""

    weights: Array
    sources: Frozen = static()
    targets: Frozen = static()
    num_states: int = static()
    step_ndim: ClassVar[int] = 1

    @property
    def suits_stretches(self) -> bool:
        """Not where every arc leads onward: such a chain never forgets where it began."""
        return bool((self.targets.array < self.sources.array).any())

    def push(self, vector: Array, weights: Array, ring: Semiring, reverse: bool = False) -> Array:
        origins, ends = (self.targets, self.sources) if reverse else (self.sources, self.targets)
        tables, order = _arcs_by_end(ends, self.num_states)
        totals = []
        for arcs in tables:
            terms = ring.times(vector[origins.array[arcs]], _lined_up(weights[arcs], vector.ndim + 1))
            totals.append(ring.total(jnp.where(_lined_up(arcs < 0, terms.ndim), ring.zero, terms), 0))
        return totals[0] if len(totals) == 1 else jnp.concatenate(totals)[order]

    def join(self, at_source: Array, at_target: Array, ring: Semiring = LOG) -> Array:
        return ring.times(at_source[:, self.sources.array], at_target[:, self.targets.array])

    def crossings(self, at_source: Array, at_target: Array) -> Array:
        if self.num_states**2 > _MATRIX_PRODUCT_GAIN * len(self.sources.array):
            return self.join(at_source, at_target, SCALED).sum((0, *range(2, at_source.ndim)))
        return Dense(self.weights).crossings(at_source, at_target)[self.sources.array, self.targets.array]

    def matrix(self, weights: Array, fill: float = -np.inf) -> Array:
        empty = jnp.full((*weights.shape[:-1], self.num_states, self.num_states), fill, weights.dtype)
        return empty.at[..., self.sources.array, self.targets.array].set(weights)

    def leaving(self, state: Array, weights: Array) -> Array:
        arc = np.full((self.num_states, self.num_states), -1, np.int32)
        arc[self.sources.array, self.targets.array] = np.arange(len(self.sources.array))
        arcs = jnp.asarray(arc)[state].T
        return jnp.where(
            arcs < 0, -jnp.inf, weights[arcs] if weights.ndim == 1 else jnp.take_along_axis(weights, arcs, 0)
        )


Moves = Dense | EdgeList


def _lined_up(array: Any, ndim: int) -> Any:
    return array if array.ndim == ndim else array[..., None]


@lru_cache(maxsize=64)
def _arcs_by_end(ends: Frozen, num_states: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Tables of the arcs that meet at each state, padded with -1, and the order that rejoins them.

    States of similar degree share a table, so one state with many arcs does not pad all the others.
    They outlive a trace, so they are 32-bit, as in `Frozen`.
    """
    arcs = [np.flatnonzero(ends.array == state) for state in range(num_states)]
    degrees = np.array([max(len(meeting), 1) for meeting in arcs])
    groups = np.log2(degrees).astype(int) // 2
    tables = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        table = np.full((degrees[members].max(), len(members)), -1, np.int32)
        for column, state in enumerate(members):
            table[: len(arcs[state]), column] = arcs[state]
        tables.append(table)
    return tables, np.argsort(np.argsort(groups, kind="stable")).astype(np.int32)
