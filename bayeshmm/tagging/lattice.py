"""The compiled programs: score the arcs between candidate tags, and hand them to the kernels.

A state is the candidate slots of the last `order` words. Only the arcs between real candidates are
scored, as one flat list, and then spread over a trellis with `slots` places for each word.
"""

from functools import lru_cache, partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.forward_backward import row_terms, run_smoother
from bayeshmm.kernels.moves import EdgeList
from bayeshmm.kernels.paths import best_path
from bayeshmm.kernels.ranked_paths import ranked_paths
from bayeshmm.kernels.records import Frozen, record
from bayeshmm.kernels.semirings import Semiring
from bayeshmm.tagging.candidates import SLOTS, WIDTH, WORD
from bayeshmm.tagging.events import BOUNDARY
from bayeshmm.tagging.model import Scorer, arc_variables

# A piece is too small to repay waking other threads for its parts.
_compiled = partial(
    jax.jit,
    compiler_options={
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_prefer_vector_width": 512,
        "xla_cpu_enable_fast_min_max": True,
    },
)


class Shape(NamedTuple):
    """With the number of rows, all that a program is compiled for."""

    order: int
    slots: int
    arcs: int


@record
class Shift(EdgeList):
    """The arcs that drop a state's oldest slot and add a new one: so regular that no look-up is needed."""

    @property
    def suits_stretches(self) -> bool:
        """These steps take no lanes."""
        return False

    def push(self, vector: Array, weights: Array, ring: Semiring, reverse: bool = False) -> Array:
        slots = len(weights) // self.num_states
        arcs = weights.reshape(slots, -1, slots)  # the oldest slot, those that stay, and the new one
        if reverse:
            return ring.total(ring.times(arcs, vector.reshape(-1, slots)), 2).ravel()
        return ring.total(ring.times(arcs, vector.reshape(slots, -1, 1)), 0).ravel()

    def leaving(self, state: Array, weights: Array) -> Array:
        slots = len(weights) // self.num_states
        kept = self.num_states // slots
        follows = jnp.arange(kept)[:, None] == state % kept
        return jnp.where(follows, weights.reshape(-1, slots)[state], -jnp.inf).ravel()


@lru_cache(maxsize=16)
def _shift_arcs(order: int, slots: int) -> tuple[Frozen, Frozen, int]:
    arcs = np.arange(slots ** (order + 1))
    return Frozen(arcs // slots), Frozen(arcs % slots**order), slots**order


def _arcs(widths: Array, shape: Shape) -> tuple[Array, list[Array]]:
    """The row that each arc enters, and its slot in that row and in those before it, the oldest first."""
    earlier = [jnp.roll(widths, back) for back in range(shape.order, -1, -1)]
    arcs_into = reduce(jnp.multiply, earlier).astype(jnp.uint32)
    ends = jnp.cumsum(arcs_into, dtype=jnp.uint32)
    # Spare arcs fall after the last row, and are dropped when the scores are spread.
    steps = jnp.zeros(shape.arcs, jnp.uint32).at[ends].add(jnp.minimum(arcs_into, 1), mode="drop")
    row = lax.optimization_barrier(jnp.cumsum(steps, dtype=jnp.uint32))
    rest = (jnp.arange(shape.arcs, dtype=jnp.uint32) - (ends - arcs_into)[row]).astype(jnp.float32)
    slots = []
    for width in earlier[:-1]:
        # Division is vectorised only for floats, and is exact on numbers this small.
        quotient = jnp.floor((rest + 0.5) / width[row])
        slots.append(rest - quotient * width[row])
        rest = quotient
    return row, [slot.astype(jnp.uint32) for slot in (*slots, rest)]


def _trellis(scorer: Scorer, rows: Array, shape: Shape, dtype: DTypeLike = jnp.float64) -> Trellis:
    order, slots, _ = shape
    row, arc_slots = _arcs(rows[:, WIDTH], shape)

    def read(back: int, column: Array | int) -> Array:
        # An arc that would reach back past row 0 enters an anchor, where its score makes no difference.
        return rows.ravel()[(jnp.maximum(row, back) - back) * rows.shape[1] + column]

    places = list(zip(range(order, -1, -1), arc_slots, strict=True))
    traits = [[read(back, column).astype(jnp.int32) for column in range(WIDTH)] for back, _ in places]
    tags = [read(back, SLOTS + 2 * slot).astype(jnp.int32) for back, slot in places]
    joint = read(0, SLOTS + 2 * arc_slots[-1] + 1).astype(dtype)
    scores = scorer.log_score(arc_variables(traits, tags), joint)
    cell = reduce(lambda index, slot: index * slots + slot, arc_slots, row)
    weights = jnp.full(len(rows) * slots ** (order + 1), -jnp.inf, scores.dtype).at[cell].set(scores, mode="drop")

    edge = rows[:, WORD] == BOUNDARY
    start = (edge & jnp.roll(edge, 1)) | (jnp.arange(len(rows)) == 0)
    state_scores = jnp.where(start[:, None] & (jnp.arange(slots**order) > 0), -jnp.inf, jnp.zeros((), scores.dtype))
    return Trellis(Shift(weights.reshape(len(rows), -1), *_shift_arcs(order, slots)), state_scores, start)


def _tags(rows: Array, states: Array, shape: Shape) -> Array:
    return jnp.take_along_axis(rows[:, SLOTS::2], states % shape.slots, 1).astype(jnp.int32)


@partial(_compiled, static_argnums=2)
def best_tags(scorer: Scorer, rows: Array, shape: Shape) -> Array:
    """The Viterbi tag of each row. Single precision is that of the tables, and enough to compare paths."""
    return _tags(rows, best_path(_trellis(scorer, rows, shape, jnp.float32))[:, None], shape)[:, 0]


@partial(_compiled, static_argnums=(2, 3))
def ranked_tags(scorer: Scorer, rows: Array, shape: Shape, k: int) -> tuple[Array, Array]:
    """The k best tags of each row, and on each STOP row their paths' log scores."""
    paths, totals = ranked_paths(_trellis(scorer, rows, shape), k)
    return _tags(rows, paths, shape), totals


@partial(_compiled, static_argnums=2)
def log_terms(scorer: Scorer, rows: Array, shape: Shape) -> Array:
    """Terms that add up, over a sentence, to the log of the summed probability of its paths."""
    return row_terms(_trellis(scorer, rows, shape))


@partial(_compiled, static_argnums=(2, 3))
def slot_probabilities(scorer: Scorer, rows: Array, shape: Shape, temperature: float) -> Array:
    trellis = _trellis(scorer, rows, shape)
    tempered = trellis.moves.with_weights(trellis.moves.weights / temperature)
    states = run_smoother(Trellis(tempered, trellis.scores, trellis.start)).counts.states
    return states.reshape(len(rows), -1, shape.slots).sum(1)


@partial(_compiled, static_argnums=2)
def arc_counts(scorer: Scorer, rows: Array, shape: Shape) -> tuple[Array, Array]:
    """The terms of the log-likelihood, and each row's expected arcs, with an axis for each word's slot."""
    terms, counts = run_smoother(_trellis(scorer, rows, shape))
    return terms, counts.moves.reshape(len(rows), *[shape.slots] * (shape.order + 1))
