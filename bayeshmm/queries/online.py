"""A filter that takes one row at a time, at a cost that does not grow."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeshmm.data.table import Table, blank_like, concatenate
from bayeshmm.data.times import check_even, read_times
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.continuation import (
    find_sequence,
    get_sequence_keys,
    has_even_steps,
    index_sequence_keys,
    join_continuation,
    read_continuation,
    take_last_rows,
)
from bayeshmm.declare.packing import Packing, pack
from bayeshmm.declare.problem import Problem, Values
from bayeshmm.errors import DataError
from bayeshmm.inference.stays import extend_cut_off_for_step, pad_durations, pad_to_cut_off
from bayeshmm.kernels.arrays import impossible_sequence
from bayeshmm.queries.drawing import resumed
from bayeshmm.queries.history import bind_history, filter_last_rows
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.states import filter_states, filtered, is_possible

_NUM_TIME_ROWS = 32  # enough to show the step and the calendar that a new row's time is checked against
_ONLY_SEQUENCE = np.zeros(1, int)


def _one_step(problem: Problem, values: Values, belief: Array) -> tuple[Array, Array, Array]:
    chain = resumed(problem.chain(values), belief)
    log_scores, states = filtered(chain)
    return states[1:], chain.pool(states[1]), is_possible(log_scores)


class FilterState(NamedTuple):
    """The state of one or more sequences, as a stream's file stores it."""

    context: Table | None  # the last rows of each sequence, which supply the next row's lags and time step
    filtered_probs: np.ndarray | None  # (draws, sequences, chain states); None or zeros before a scored row


class OnlineFilter:
    """Continues each sequence of `state`. A row without an ID continues the latest one, and a new ID starts another."""

    def __init__(self, knowledge: Knowledge, state: FilterState, binding: DeclaredBinding | None = None) -> None:
        self.knowledge, self._binding, self._initial_state = knowledge, binding, state
        self._updated: dict[int, FilterState] = {}
        context = state.context
        keys = None if context is None else get_sequence_keys(knowledge.model, context)
        self._indices = index_sequence_keys(keys or [])
        self._num_sequences = 0 if context is None else len(context.lengths)
        self._latest = max(self._num_sequences - 1, 0)
        self._longest_context = None if context is None else self._get_state(int(context.lengths.argmax())).context

    @classmethod
    def after(cls, knowledge: Knowledge, history: Any) -> OnlineFilter:
        """A filter that goes on from the history, or from the training data."""
        if history is None and knowledge.estimate.method == "known":
            return cls(knowledge, FilterState(None, None))
        binding = knowledge.declared("stream()", history)
        subject = knowledge.on_bound(binding, bind_history(knowledge, binding, history), averaged=True)
        table = subject.bound.table
        sequences = np.arange(len(table.lengths))
        if not binding.model.sequence:
            sequences = sequences[-1:]  # no row can address the others
        context = _take_context(binding, table, sequences)
        is_scored = table.lengths[sequences, None] > binding.lags
        return cls(knowledge, FilterState(context, filter_last_rows(subject, sequences) * is_scored), binding)

    def _get_state(self, index: int) -> FilterState:
        if index in self._updated:
            return self._updated[index]
        context, probs = self._initial_state
        if context is None or index >= len(context.lengths):
            return FilterState(None, None)
        context = take_last_rows(context, np.array([index]), context.num_rows)
        return FilterState(context, probs[:, [index]] if probs is not None and probs[:, index].any() else None)

    def export_state(self) -> FilterState:
        """Return the state of all sequences, with the latest one last."""
        context, probs = self._initial_state
        if context is None and not self._updated:
            return self._initial_state
        separate = sorted({*self._updated, self._latest}, key=lambda index: index == self._latest)
        states = [self._get_state(index) for index in separate]
        if context is not None and len(rest := np.setdiff1d(np.arange(len(context.lengths)), separate)):
            rest_probs = None if probs is None else probs[:, rest]
            states.insert(0, FilterState(take_last_rows(context, rest, context.num_rows), rest_probs))
        return _concatenate_states(states, len(self.knowledge.states))

    def _read(self, row: Any) -> Table:
        model = self.knowledge.model
        if isinstance(row, Mapping) or (hasattr(row, "to_dict") and not hasattr(row, "columns")):
            table = read_continuation(model, {name: [value] for name, value in dict(row).items()})
        elif hasattr(row, "columns"):
            table = read_continuation(model, row)
        else:
            table = model.reader.read_one([row])
        if table.num_rows != 1:
            raise DataError(f"update() takes one row, but it was given {table.num_rows}.")
        return table

    def _append(self, context: Table | None, new: Table) -> Table:
        """Return `context` followed by `new`, validated. An output that `new` leaves out is a missing value."""
        model = self.knowledge.model
        outputs = [column for columns, _ in model.outputs.values() for column in columns]
        is_observed = new.columns.keys() & {*outputs, model.known_states}
        if outputs and not is_observed and set(new.available) - new.columns.keys():
            new[outputs[0]]  # raises: a key that the model does not read is probably a misspelt output
        if context is not None:
            new = _fill_absent_columns(new, {name: context[name] for name in outputs})
        table = new if context is None else join_continuation(model, context, new)
        if has_even_steps(model, table):
            # A short sequence does not show its step, so the longest one is checked along with it.
            tables = [own for own in (table, self._longest_context) if own is not None and model.time in own.columns]
            times = [Table({model.time: read_times(own, model.time)}, own.lengths) for own in tables]
            check_even(times[0] if table.num_rows > _NUM_TIME_ROWS else concatenate(times), model.time)
        return table

    def update(self, row: Any) -> np.ndarray:
        """The state probabilities after this row: a value, a vector, or a dict of columns. An error changes nothing."""
        knowledge = self.knowledge
        if not knowledge.is_declared:
            knowledge.declared("stream()")  # raises
        new = self._read(row)
        keys = get_sequence_keys(knowledge.model, new)
        index = self._latest if keys is None or not self._indices else find_sequence(self._indices, keys[0])
        index = self._num_sequences if index is None else index
        context, probs = self._get_state(index)
        table = self._append(context, new)
        binding = self._binding or knowledge.declared("stream()", table)

        if probs is None:
            subject = knowledge.on_bound(binding, bind_history(knowledge, binding, table), averaged=True)
            result = filter_states(subject)[-1]
            probs = filter_last_rows(subject, _ONLY_SEQUENCE) if table.num_rows > binding.lags else None
        else:
            result, probs = self._advance(binding, table, probs)

        context = _take_context(binding, table, _ONLY_SEQUENCE)
        self._updated[index], self._latest, self._binding = FilterState(context, probs), index, binding
        self._num_sequences = max(self._num_sequences, index + 1)
        self._indices |= dict.fromkeys(keys or (), index)
        if self._longest_context is None or context.num_rows > self._longest_context.num_rows:
            self._longest_context = context
        return result

    def _advance(self, binding: DeclaredBinding, table: Table, probs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Filter the last row of `table`: the mean state probabilities, and each draw's over the chain's states."""
        num_context_rows = max(binding.max_lag, 1)
        table = take_last_rows(table, _ONLY_SEQUENCE, num_context_rows + 1)
        bound = pack(binding, table, Packing(lanes=1, size=2, context=num_context_rows, timed=False))
        bound = extend_cut_off_for_step(binding, bound, self.knowledge.values(binding), probs)
        subject = self.knowledge.on_bound(binding, bound, averaged=True)
        probs, states, possible = subject.stack(_one_step, pad_to_cut_off(bound, probs))
        if not possible.all():
            raise impossible_sequence("this row")
        return states.mean(0, float), probs


def _take_context(binding: DeclaredBinding, table: Table, sequences: np.ndarray) -> Table:
    num_time_rows = _NUM_TIME_ROWS if has_even_steps(binding.model, table) else 0
    return replace(take_last_rows(table, sequences, max(binding.max_lag, num_time_rows, 1)), stamps=None)


def _concatenate_states(states: list[FilterState], num_states: int) -> FilterState:
    """Join the states of several sequences, whose columns and semi-Markov cut-offs may differ."""
    contexts = [context for context, _ in states if context is not None]
    columns = {name: values for context in contexts for name, values in context.columns.items()}
    joined = concatenate([_fill_absent_columns(context, columns) for context in contexts])
    scored = [probs for _, probs in states if probs is not None]
    if not scored:
        return FilterState(joined, None)
    num_draws, _, width = max((probs.shape for probs in scored), key=lambda shape: shape[-1])
    parts = [
        np.zeros((num_draws, len(context.lengths), width), scored[0].dtype)
        if probs is None
        else pad_durations(probs, num_states, width // num_states)
        for context, (_, probs) in zip(contexts, states, strict=True)
    ]
    return FilterState(joined, np.concatenate(parts, 1))


def _fill_absent_columns(table: Table, examples: Mapping[str, np.ndarray]) -> Table:
    absent = examples.keys() - table.columns
    return table.with_columns({name: blank_like(examples[name], table.num_rows) for name in absent})
