"""The recursions as prefix scans over time: K times the arithmetic, in far fewer sequential steps.

Every scan here is a loop with one body. `lax.associative_scan` unrolls into two levels for each doubling of the
sequence length, each with shapes of its own, and so takes many times as long to compile.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from bayeshmm.kernels.chain import Trellis
from bayeshmm.kernels.platforms import is_cpu
from bayeshmm.kernels.semirings import MAX, Semiring

_MIN_STEPS = 512
_MAX_PRODUCT_TERMS = 2**28
_MIN_CHUNK_LENGTH = 4
_TERMS_PER_STEP = 2**23


def runs_in_parallel(trellis: Trellis) -> bool:
    """An accelerator waits on every step of a long scan, and has cores to spare for small matrices."""
    if trellis.schedule.parallel is not None:
        return trellis.schedule.parallel
    rows, states = trellis.scores.shape
    long_enough = rows // trellis.schedule.lanes >= _MIN_STEPS
    return not is_cpu() and long_enough and rows * states**3 <= _MAX_PRODUCT_TERMS


def parallel_sweep(trellis: Trellis, ring: Semiring, reverse: bool) -> Float[Array, "rows states"]:
    """The messages of `sweep`, in the log or the max semiring."""
    log_transition = trellis.moves.matrix(trellis.moves.weights)
    if not reverse:
        return _compute_messages(ring, log_transition, trellis.scores, trellis.start)
    if trellis.moves.per_step:
        log_transition = jnp.roll(log_transition, -1, 0)[::-1]
    return _compute_messages(ring, log_transition.mT, trellis.scores[::-1], jnp.roll(trellis.start, -1)[::-1])[::-1]


def parallel_follow(trellis: Trellis) -> Int[Array, " rows"]:
    """The greedy path of `follow`, by composing each row's map from one state to the next."""
    log_transition = jnp.where(trellis.start[:, None, None], 0, trellis.moves.matrix(trellis.moves.weights))
    successors = lax.argmax(log_transition + trellis.scores[:, None], 2, jnp.int32)
    # The map of a sequence's first row is constant, so it discards whatever precedes it.
    return _scan_by_doubling(lambda earlier, later: jnp.take_along_axis(later, earlier, 0), successors.T)[0]


def _choose_chunk_length(num_rows: int, num_states: int) -> int:
    """Return the chunk length at which one step over all chunks has about `_TERMS_PER_STEP` product terms."""
    return min(max(num_rows * num_states**3 // _TERMS_PER_STEP, _MIN_CHUNK_LENGTH), num_rows)


def _compute_messages(
    semiring: Semiring,
    log_transition: Float[Array, "*rows states states"],
    log_emission: Float[Array, "rows states"],
    is_sequence_start: Bool[Array, " rows"],
) -> Float[Array, "rows states"]:
    """Multiply the matrices within each chunk, scan those products across chunks, then run each chunk from its prefix.

    Chunks lie on the last axis, so that adjacent threads read adjacent memory.
    """
    num_rows, num_states = log_emission.shape
    chunk_length = _choose_chunk_length(num_rows, num_states)

    def split_into_chunks(array: Array) -> Array:
        padded = jnp.pad(array, [(0, -num_rows % chunk_length)] + [(0, 0)] * (array.ndim - 1))
        return jnp.moveaxis(padded.reshape(-1, chunk_length, *array.shape[1:]), 0, -1)

    chunk_emission, chunk_starts = split_into_chunks(log_emission), split_into_chunks(is_sequence_start)
    chunk_transition = split_into_chunks(log_transition) if log_transition.ndim == 3 else None

    def propagate(left: Array, transition: Array | None, is_start: Array) -> Array:
        right = log_transition[..., None] if transition is None else transition
        return jnp.where(is_start, 0, _multiply_matrices(semiring, left, right))

    def extend_product(product: Array, step: tuple[Array | None, Array, Array]) -> tuple[Array, None]:
        transition, emission, is_start = step
        return _rescale_matrices(propagate(product, transition, is_start) + emission), None

    def combine_chunks(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        product = _rescale_matrices(_multiply_matrices(semiring, earlier[0], later[0]))
        return jnp.where(later[1], later[0], product), earlier[1] | later[1]

    def advance_filter(filtered: Array, step: tuple[Array | None, Array, Array]) -> tuple[Array, Array]:
        transition, emission, is_start = step
        message = propagate(semiring.normalize(filtered, 0)[None], transition, is_start)[0]
        return message + emission, message

    steps = chunk_transition, chunk_emission, chunk_starts
    identity = jnp.log(jnp.eye(num_states, dtype=log_emission.dtype))[..., None]
    products, _ = lax.scan(extend_product, jnp.repeat(identity, chunk_starts.shape[1], -1), steps)
    prefixes, _ = _scan_by_doubling(combine_chunks, (products, chunk_starts.any(0)))
    # Each prefix includes a sequence start, which makes all rows of its matrix equal.
    _, messages = lax.scan(advance_filter, jnp.roll(prefixes[0], 1, -1), steps)
    return jnp.moveaxis(messages, -1, 0).reshape(-1, num_states)[:num_rows]


def _multiply_matrices(semiring: Semiring, left: Array, right: Array) -> Array:
    return semiring.total(left[:, :, None] + right, 1)


def _rescale_matrices(matrices: Float[Array, "states states chunks"]) -> Float[Array, "states states chunks"]:
    return MAX.divide(matrices, lax.stop_gradient(matrices).max((0, 1)))


def _scan_by_doubling[T](combine: Callable[[T, T], T], elements: T) -> T:
    """Return the inclusive prefixes along the last axis, by the Hillis-Steele algorithm.

    Indices wrap around, so `combine(earlier, later)` must ignore `earlier` once `later` includes element 0.
    """

    def double_span(level: Array, prefixes: T) -> T:
        return combine(jax.tree.map(lambda array: jnp.roll(array, 1 << level, -1), prefixes), prefixes)

    length = jax.tree.leaves(elements)[0].shape[-1]
    return lax.fori_loop(0, (length - 1).bit_length(), double_span, elements)
