"""The distribution of a series whose hidden states are summed out."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints
from numpyro.distributions.batch_util import promote_batch_shape

from bayeshmm.distributions.missing import as_column, log_prob_or_zero
from bayeshmm.errors import ModelError
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.compiling import with_tracing_settings
from bayeshmm.kernels.forward_backward import total_log_likelihood
from bayeshmm.kernels.moves import Dense
from bayeshmm.kernels.paths import random_paths
from bayeshmm.kernels.semirings import safe_log

_SUM_TOLERANCE = 1e-5  # allows for the rounding of float32 probabilities


class _Integer(constraints.Constraint):
    is_discrete = True

    def __call__(self, value: Any) -> Any:
        return value % 1 == 0

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype)

    def tree_flatten(self) -> tuple[tuple[()], tuple[tuple[()], dict[str, Any]]]:
        return (), ((), {})


class HiddenMarkov(dist.Distribution):
    """A series emitted by a Markov chain. `log_prob` is the forward pass, and NaN is a missing value.

    Args:
        initial: probabilities of the first state, (*batch, K). Batch axes are read from here alone.
        transition: (K, K), (*batch, K, K), or (*batch, T-1, K, K) for moves that change; on arcs, T moves.
        emission: a distribution with batch shape (K,), (*batch, K) or (*batch, T, K); on arcs, K becomes
            (K, K). A list of them reads one column each.
        num_steps: the length T, needed to draw samples unless another argument shows it.
        lengths: the rows in each of several sequences stored end to end.
        final: a list of the states that a sequence may end in, or an array of one weight a state.
        emit_on: "states", or "arcs" for outputs that depend on the move. `initial` then precedes row 0.
        validate_args: whether to check that `initial` and `transition` hold probabilities, unless they are traced.
            By default it follows NumPyro's setting. False allows unnormalized weights.
    """

    arg_constraints: ClassVar = {"initial": constraints.simplex, "transition": constraints.simplex}  # type: ignore[misc]
    pytree_data_fields = ("initial", "transition", "emissions", "lengths", "final")
    pytree_aux_fields = ("num_steps", "emit_on", "in_columns")

    def __init__(
        self,
        initial: Any,
        transition: Any,
        emission: dist.Distribution | Sequence[dist.Distribution],
        *,
        num_steps: int | None = None,
        lengths: Any = None,
        final: Any = None,
        emit_on: str = "states",
        validate_args: bool | None = None,
    ) -> None:
        if emit_on not in ("states", "arcs"):
            raise ModelError(f"emit_on is {emit_on!r}, but it must be 'states' or 'arcs'.")
        self.in_columns = isinstance(emission, Sequence)
        self.emissions = tuple(emission) if isinstance(emission, Sequence) else (emission,)
        self.initial, self.transition = _floats(initial), _floats(transition)
        self.emit_on = emit_on
        self.lengths = lengths if lengths is None or isinstance(lengths, Array) else np.asarray(lengths)
        self.num_steps = self._checked_steps(num_steps)
        self.final = _final_weights(final, self.num_states)
        width = sum(math.prod(emission.event_shape) for emission in self.emissions)
        row_shape = (width,) if self.in_columns else self.emissions[0].event_shape
        # With no known length, an axis of one broadcasts against whatever is observed.
        super().__init__(self.initial.shape[:-1], (self.num_steps or 1, *row_shape), validate_args=validate_args)

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    @property
    def lead(self) -> int:
        return int(self.emit_on == "arcs")

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        """The emission's support where all states and columns share it; otherwise all integers, or all reals."""
        support = self.emissions[0].support
        if not self.in_columns and not any(np.ndim(bound) for bound in jax.tree.leaves(support)):
            return constraints.independent(support, self.event_dim - support.event_dim)
        is_discrete = all(emission.support.is_discrete for emission in self.emissions)
        return constraints.independent(_Integer() if is_discrete else constraints.real, self.event_dim)

    def validate_args(self, strict: bool = True) -> None:
        """Raise a `ModelError`, which is a `ValueError`, unless the arguments are probabilities.

        Args:
            strict: whether a traced argument, which cannot be checked, is a `RuntimeError`.
        """
        for name in ("initial", "transition", "final"):
            weights = getattr(self, name)
            if isinstance(weights, jax.core.Tracer) and strict:
                raise RuntimeError(f"Cannot validate {name} inside jitted code.")
            if weights is None or isinstance(weights, jax.core.Tracer):
                continue
            weights = np.asarray(weights)
            if not (weights >= 0).all():
                raise ModelError(f"{name} of HiddenMarkov holds {weights.min():g}, but it must be 0 or more.")
            sums = weights.sum(-1)
            # With `final`, the rest of a row of `transition` may be the probability of stopping.
            min_sum = 0 if name == "transition" and self.final is not None else 1 - _SUM_TOLERANCE
            invalid_sums = np.extract((sums < min_sum) | (sums > 1 + _SUM_TOLERANCE), sums)
            if name != "final" and len(invalid_sums):
                raise ModelError(
                    f"{name} of HiddenMarkov has a row that adds up to {invalid_sums[0]:g}, but probabilities must "
                    "add up to 1. For unnormalized weights, pass validate_args=False."
                )

    def _time_axis(self, leading: tuple[int, ...]) -> int | None:
        return leading[-1] if len(leading) >= self.initial.ndim else None

    def _checked_steps(self, num_steps: int | None) -> int | None:
        states = self.initial.shape[-1:]
        if not states or self.transition.shape[-2:] != states * 2:
            raise ModelError(
                f"initial has shape {self.initial.shape} and transition {self.transition.shape}, "
                "but they must end in (K,) and (K, K)."
            )
        claims = {"num_steps": num_steps}
        if (moves := self._time_axis(self.transition.shape[:-2])) is not None:
            claims["transition"] = moves + 1 - self.lead
        cells = states * (1 + self.lead)
        for index, emission in enumerate(self.emissions):
            if not isinstance(emission, dist.Distribution) or emission.batch_shape[-len(cells) :] != cells:
                raise ModelError(
                    f"An emission must be a NumPyro distribution whose batch shape ends in {cells}, but it is "
                    f"{getattr(emission, 'batch_shape', emission)}. Mark the axes of a vector with .to_event(1)."
                )
            if emission.support is None:
                raise ModelError(f"The emission {type(emission).__name__} must define its `support`.")
            claims[f"emission {index}"] = self._time_axis(emission.batch_shape[: -len(cells)])
        if self.lengths is not None and not isinstance(self.lengths, jax.core.Tracer):
            if np.min(self.lengths) < 1 - self.lead:
                raise ModelError(f"lengths holds {np.min(self.lengths)}, but every sequence needs a row.")
            claims["lengths"] = int(np.sum(np.asarray(self.lengths)))
        known = {name: int(steps) for name, steps in claims.items() if steps is not None}
        if len(set(known.values())) > 1:
            raise ModelError(f"The arguments of HiddenMarkov disagree on the number of steps: {known}.")
        return next(iter(known.values()), None)

    def split_shape(self, value: Any) -> tuple[tuple[int, ...], int]:
        """The batch shape that a value implies, and its number of steps."""
        axis = jnp.ndim(value) - self.event_dim
        shape = jnp.shape(value)
        if axis < 0 or shape[axis:] != (self.num_steps or shape[axis], *self.event_shape[1:]):
            raise ModelError(f"The observed value has shape {shape}, but it must end in {self.event_shape}.")
        return jnp.broadcast_shapes(shape[:axis], self.initial.shape[:-1]), shape[axis]

    def _timed(self, emission: dist.Distribution) -> bool:
        return self._time_axis(emission.batch_shape[: -1 - self.lead]) is not None

    def by_cell(self, measure: Callable[[dist.Distribution, Array], Array], value: Any) -> list[Array]:
        """`measure(emission, its columns)` for each emission, with axes (*batch, T, K) or (*batch, T, K, K)."""
        batch, steps = self.split_shape(value)
        value = jnp.broadcast_to(value, (*batch, steps, *self.event_shape[1:]))
        results, column = [], 0
        for emission in self.emissions:
            part = value
            if self.in_columns:
                width = math.prod(emission.event_shape)
                part = value[..., column : column + width]
                column += width
            part = part.reshape(*batch, steps, *(1,) * (1 + self.lead), *emission.event_shape)
            if self._timed(emission):
                results.append(measure(emission, part))
            else:  # time goes first, where it broadcasts against the emission's own batch axes
                results.append(jnp.moveaxis(measure(emission, jnp.moveaxis(part, len(batch), 0)), 0, len(batch)))
        return results

    def cell_scores(self, value: Any) -> Array:
        """Each row's log density in each state, or on each arc."""
        emission = self.emissions[0]
        if not self.in_columns and len(emission.batch_shape) == jnp.ndim(value) == 1 and not self.initial.shape[:-1]:
            self.split_shape(value)
            if (column := as_column(emission)) is not None:
                return log_prob_or_zero(column, value).T
        return reduce(jnp.add, self.by_cell(log_prob_or_zero, value))

    def _chains(self, scores: Array) -> Chain:
        """One chain for each member of the batch, stacked along a single leading axis."""
        *batch, steps = scores.shape[: -1 - self.lead]
        states = self.num_states

        def stacked(array: Array, ndim: int) -> Array:
            shape = array.shape[array.ndim - ndim :]
            return jnp.broadcast_to(array, (*batch, *shape)).reshape(-1, *shape)

        lengths = jnp.array([steps]) if self.lengths is None else jnp.asarray(self.lengths)
        slots = lengths + self.lead
        size = steps + self.lead * len(lengths)
        start = jnp.zeros(size, bool).at[slots.cumsum() - slots].set(True)
        per_step = self._time_axis(self.transition.shape[:-2]) is not None
        weights = stacked(safe_log(self.transition), 3 if per_step else 2)
        scores, arc_scores = stacked(scores, 2 + self.lead), None
        if self.lead:
            row = jnp.arange(size) - start.cumsum()
            weights = weights[:, row] if per_step else weights
            scores, arc_scores = jnp.zeros((len(scores), size, states), scores.dtype), scores[:, row]
        elif per_step:
            weights = jnp.pad(weights, ((0, 0), (1, 0), (0, 0), (0, 0)))
        final = None if self.final is None else stacked(safe_log(self.final), 1)
        return Chain(stacked(safe_log(self.initial), 1), Dense(weights), scores, stacked(start, 1), arc_scores, final)

    def chain(self, scores: Array) -> Chain:
        """The chain with these cell scores, and the members of a batch end to end."""
        chains = self._chains(scores)
        if len(chains.start) == 1:
            return jax.tree.map(lambda array: array[0], chains)

        def each_row(array: Array) -> Array:
            return jnp.repeat(array[:, None], chains.start.shape[1], 1)

        weights = chains.moves.weights
        final = None if chains.final is None else each_row(chains.final)
        moves = Dense(weights if weights.ndim == 4 else each_row(weights))
        spread = replace(chains, initial=each_row(chains.initial), moves=moves, final=final)
        joined = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), spread)
        return replace(joined, moves=Dense(weights[0])) if self.transition.ndim == 2 else joined

    @with_tracing_settings
    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        batch, _ = self.split_shape(value)
        scores = self.cell_scores(value)
        if not batch:
            return total_log_likelihood(self.chain(scores).fold())
        return jax.vmap(lambda chain: total_log_likelihood(chain.fold()))(self._chains(scores)).reshape(batch)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Series of the declared lengths, given that each one ends where `final` allows."""
        if self.num_steps is None:
            raise ModelError("HiddenMarkov needs num_steps= to draw samples.")
        shape = (*sample_shape, *self.initial.shape[:-1], self.num_steps)
        chain = self.chain(jnp.zeros((*shape, *(self.num_states,) * (1 + self.lead))))
        path_key, output_key = jax.random.split(key)
        return self.emit(output_key, chain, random_paths(chain.fold(), path_key[None])[0], shape)

    def emit(self, key: Array, chain: Chain, path: Array, shape: tuple[int, ...]) -> Array:
        """Outputs along a path through `chain`, as an array whose leading axes are `shape`: (*batch, T)."""
        if self.lead:
            path = (jnp.roll(path, 1) * self.num_states + path)[jnp.nonzero(~chain.start, size=math.prod(shape))]
        *batch, steps = shape
        cells = (self.num_states,) * (1 + self.lead)
        columns = []
        for emission, part_key in zip(self.emissions, jax.random.split(key, len(self.emissions)), strict=True):
            if self._timed(emission):
                drawn = emission.expand((*shape, *cells)).sample(part_key)
            else:
                drawn = jnp.moveaxis(emission.expand((steps, *batch, *cells)).sample(part_key), 0, len(batch))
            drawn = drawn.reshape(len(path), math.prod(cells), -1)
            columns.append(drawn[jnp.arange(len(path)), path])
        return jnp.concatenate(columns, -1).reshape(*shape, *self.event_shape[1:])


@promote_batch_shape.register
def _promote_scanned_batch_shape(hmm: HiddenMarkov) -> HiddenMarkov:
    """NumPyro's `scan` stacks the arrays of a site over its iterations, which become a batch axis."""
    if hmm.batch_shape or hmm.lengths is not None:
        raise ModelError("A HiddenMarkov site inside scan must be one sequence, with no batch axes and no lengths=.")
    promoted = copy.copy(hmm)
    promoted.emissions = tuple(map(promote_batch_shape, hmm.emissions))
    promoted._batch_shape = hmm.initial.shape[:-1]
    return promoted


def _floats(values: Any) -> Any:
    """NumPy input stays NumPy, so that it keeps its precision until it is used."""
    if any(isinstance(leaf, Array) for leaf in jax.tree.leaves(values)):
        return jnp.asarray(values) * 1.0
    return values if isinstance(values, np.ndarray) and values.dtype.kind == "f" else np.asarray(values, float)


def _final_weights(final: Any, num_states: int) -> Any:
    if final is None:
        return None
    if isinstance(final, list | tuple | set) and all(type(state) is int for state in final):
        if not final or not set(final) <= set(range(num_states)):
            raise ModelError(f"final is {final}, but the states are 0 to {num_states - 1}.")
        return np.isin(np.arange(num_states), list(final)) * 1.0
    if np.shape(final)[-1:] != (num_states,):
        raise ModelError(f"final must be a list of states, or an array of {num_states} weights.")
    return _floats(final)
