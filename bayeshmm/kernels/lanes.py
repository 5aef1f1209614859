"""Tiling a trellis into stretches that lie side by side, so that each step of a recursion is one vector operation.

Tiled arrays have steps on the first axis and, where there is more than one, lanes on the last.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh, PartitionSpec

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.fusion import FUSED_TERMS, stored, stored_if_large
from bayeshmm.kernels.parallel import runs_in_parallel
from bayeshmm.kernels.platforms import is_cpu

Recursion = Callable[[Trellis], Array]  # from a tiled trellis to one tiled result a row

_LEAST_ROWS, _SHORTEST_STRETCH = 2048, 64
_CPU_LANES, _ACCELERATOR_LANES = 64, 4096


@dataclass(frozen=True)
class Lanes:
    """Each of the schedule's `whole` lanes begins a sequence, and is cut anywhere into `cuts` stretches."""

    rows: int
    whole: int = 1
    cuts: int = 1
    mesh: Mesh | None = None
    parallel: bool = False  # in time

    @classmethod
    def of(cls, trellis: Trellis, cut: bool = True) -> Lanes:
        (rows, states), (whole, _, mesh) = trellis.scores.shape, trellis.schedule
        parallel = runs_in_parallel(trellis)
        if parallel or not cut or rows < _LEAST_ROWS or not trellis.moves.suits_stretches:
            return cls(rows, whole, 1, mesh, parallel)
        most = _cpu_lanes(states) if is_cpu() else _ACCELERATOR_LANES
        cuts = min(rows // _SHORTEST_STRETCH, most * (mesh.size if mesh else 1)) // whole
        return cls(rows, whole, 2 ** max(cuts.bit_length() - 1, 0), mesh)

    @property
    def count(self) -> int:
        return self.whole * self.cuts

    def split(self, array: Array) -> Array:
        """Tile an array of rows. Spare rows are zero, or true."""
        if self.count == 1:
            return array
        by_lane = array.reshape(self.whole, -1, *array.shape[1:])
        if spare := -by_lane.shape[1] % self.cuts:
            by_lane = jnp.pad(
                by_lane, [(0, 0), (0, spare)] + [(0, 0)] * (array.ndim - 1), constant_values=array.dtype == bool
            )
        return _settled(jnp.moveaxis(by_lane.reshape(self.count, -1, *array.shape[1:]), 0, -1), array.ndim)

    def join(self, tiled: Array) -> Array:
        if self.count == 1:
            return tiled
        by_lane = _settled(stored_if_large(tiled).reshape(-1, self.count).T, tiled.ndim - 1)
        by_lane = by_lane.reshape(self.whole, -1, *tiled.shape[1:-1])
        return by_lane[:, : self.rows // self.whole].reshape(self.rows, *tiled.shape[1:-1])

    def tile(self, trellis: Trellis) -> Trellis:
        """Each spare row is a sequence of its own."""
        return _rearranged(trellis, self.split)

    def untile(self, tiled: Trellis) -> Trellis:
        return _rearranged(tiled, self.join)

    def previous(self, tiled: Array) -> Array:
        """For each row, the row before it."""
        return jnp.concatenate([tiled[-1:] if self.cuts == 1 else jnp.roll(tiled[-1:], 1, -1), tiled[:-1]])

    def run(self, recursion: Recursion, tiled: Trellis) -> Array:
        """On each device, for its own lanes."""
        if self.mesh is None or self.count == 1:
            return recursion(tiled)
        axis = self.mesh.axis_names

        def by_lane(array: Any) -> PartitionSpec:
            return PartitionSpec(*(None,) * (array.ndim - 1), axis)

        specs = _except_constant_moves(jax.tree.map(by_lane, tiled), tiled, PartitionSpec())
        result = by_lane(jax.eval_shape(recursion, tiled))
        return jax.shard_map(recursion, mesh=self.mesh, in_specs=(specs,), out_specs=result, check_vma=False)(tiled)

    def each(self, recursion: Recursion, tiled: Trellis) -> Array:
        """`run` for a recursion that is written for one whole lane."""
        axes = _except_constant_moves(jax.tree.map(lambda _: -1, tiled), tiled, None)
        return self.run(recursion if self.count == 1 else jax.vmap(recursion, (axes,), -1), tiled)


def _settled(transposed: Array, ndim: int) -> Array:
    """In its new order in memory. Left alone, XLA keeps the old order, and makes every use pay for it."""
    return stored(transposed) if ndim > 1 else stored_if_large(transposed)


def _cpu_lanes(states: int) -> int:
    """As many as leave XLA fusing a step: its whole push for few states, and otherwise its total."""
    fused = (FUSED_TERMS - 1) // states**2
    return min(_CPU_LANES, fused if fused >= _CPU_LANES // 2 else (FUSED_TERMS - 1) // states)


def _rearranged(trellis: Trellis, change: Callable[[Array], Array]) -> Trellis:
    moves = trellis.moves.with_weights(change(trellis.moves.weights)) if trellis.moves.per_step else trellis.moves
    frequency = None if trellis.frequency is None else change(trellis.frequency)
    scores, start = change(trellis.scores), change(trellis.start)
    return replace(trellis, moves=moves, scores=scores, start=start, frequency=frequency, path=None)


def _except_constant_moves(marks: Trellis, tiled: Trellis, mark: Any) -> Trellis:
    return marks if tiled.moves.per_step else replace(marks, moves=marks.moves.with_weights(mark))
