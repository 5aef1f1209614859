"""Sampling from a model whose outputs are covariates of later rows, in time linear in the number of steps.

A compiled scan samples a window of steps for all draws and sequences at once, and computes plain lags itself.
Other terms in the outputs need formulaic. For those, the window is sampled again with the same random numbers and
the designs of the previous round. Each round makes at least one more step exact, and a stable model needs few.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.limits import check_memory
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.feedback_terms import DirectTerm, find_feedback_terms
from bayeshmm.declare.formulas.design import Design
from bayeshmm.declare.problem import Values
from bayeshmm.declare.rows import Rows
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference.posterior import random_keys
from bayeshmm.kernels.chain import push_rows
from bayeshmm.kernels.compiling import program
from bayeshmm.queries.drawing import Drawn, draw_fresh
from bayeshmm.queries.subject import Subject

_MAX_MAGNITUDE = 1e30
_MAX_WINDOW_STEPS = 1024
# Rows in one window, over all draws and sequences. An iterated window is evaluated up to once for each of its steps.
_MAX_WINDOW_ROWS, _MAX_ITERATED_WINDOW_ROWS = 2**16, 2**12
_MAX_ATTEMPTS = 200  # at a sequence that ends in a final state


class _Window(NamedTuple):
    """Consecutive scored steps of every sequence. Past a sequence's end, its last slot and row repeat."""

    steps: np.ndarray  # (steps,), counted from each sequence's first scored row
    slots: np.ndarray  # (steps, sequences)
    is_valid: np.ndarray  # (steps, sequences)
    rows: np.ndarray  # (sequences, max_lag + steps): rows of the table, from the first that supplies a lag


class _Plan(NamedTuple):
    """The static structure of the compiled scan."""

    terms: tuple[DirectTerm, ...]
    drives_transitions: bool
    is_forecast: bool


class _Carry(NamedTuple):
    """What one step passes to the next, for each sequence."""

    lagged: Values  # by output, its last `max_lag` centred values, oldest first
    states: Any  # of the chain
    log_probs: Any  # in a forecast, of the chain's states


def _select_slots(rows: Rows, slots: np.ndarray) -> Rows:
    """Return what sampling reads at `slots`."""
    designs = {name: design for name, design in rows.designs.items() if name != "initial"}
    gaps = rows.gaps if rows.gap_index is None else rows.gap_index
    selected = Rows(rows.start, rows.padding, rows.outputs, rows.inputs, designs, gaps=gaps)
    selected = jax.tree.map(lambda array: array[slots], selected)
    return selected if rows.gap_index is None else selected._replace(gaps=rows.gaps[selected.gaps])


def _insert_designs(rows: Rows, host_designs: dict[str, Design]) -> Rows:
    """The levels of random effects keep the numbering of the whole table."""
    designs = dict(rows.designs)
    for name, design in host_designs.items():
        pairs = zip(designs[name].random, design.random, strict=True)
        designs[name] = Design(design.fixed, tuple((level, matrix) for (level, _), (_, matrix) in pairs))
    return rows._replace(designs=designs)


def _insert_lags(rows: Rows, terms: tuple[DirectTerm, ...], offsets: Array, lagged: Values) -> Rows:
    designs = dict(rows.designs)
    for term, (inner_offset, outer_offset) in zip(terms, offsets, strict=True):
        values = lagged[term.output][:, -term.lag, term.output_column] + inner_offset
        values = values if term.function is None else getattr(jnp, term.function)(values)
        design = designs[term.design]
        designs[term.design] = design._replace(fixed=design.fixed.at[:, term.column].set(values + outer_offset))
    return rows._replace(designs=designs)


def _sample_outputs(problem: Declared, values: Values, key: Array, previous: Array, states: Array) -> Values:
    if all(stream.arcs is None for stream in problem.streams):
        return problem.emit(values, key, states)
    # An arc's source is read from the row before, so each sequence gets two rows.
    doubled = replace(problem, rows=jax.tree.map(lambda array: array.repeat(2, 0), problem.rows))
    outputs = doubled.emit(values, key, jnp.stack([previous, states], 1).ravel())
    return {name: output[1::2] for name, output in outputs.items()}


def _sample_states(
    plan: _Plan, problem: Declared, values: Values, key: Array, carry: _Carry
) -> tuple[Array, Array | None, Array | None]:
    """Return the next states and, in a forecast, their probabilities and the log probabilities to carry on."""
    moves, owners = problem.dynamics.moves(values, problem.rows), problem.dynamics.owners

    def encode(states: Array) -> Array:
        return jnp.where(states[:, None] == np.arange(len(owners)), 0.0, -jnp.inf)

    states = jax.random.categorical(key, push_rows(moves, encode(carry.states))).astype(carry.states.dtype)
    if not plan.is_forecast:
        return states, None, None
    log_probs = jax.nn.log_softmax(push_rows(moves, carry.log_probs))
    probs = jnp.exp(log_probs) @ np.eye(problem.num_states)[owners]
    # An output that drives the next transition is informative about its own state.
    return states, probs, encode(states).astype(log_probs.dtype) if plan.drives_transitions else log_probs


@partial(program, static_argnums=0)
def _sample_window(plan: _Plan, problem: Declared, shared: Any, by_draw: Any) -> tuple[Array | None, Any]:
    """Return the last `_Carry.log_probs`, and centred outputs, states and probabilities by (draw, step, sequence).

    `problem.rows` holds the window alone, as (steps, sequences, ...), so the horizon does not affect compilation.
    """
    offsets, steps = shared

    def sample_step(values: Values, key: Array, carry: _Carry, inputs: Any) -> tuple[_Carry, Any]:
        step, rows, given_states, host_designs = inputs
        state_key, output_key = jax.random.split(jax.random.fold_in(key, step))
        rows = _insert_lags(_insert_designs(rows, host_designs), plan.terms, offsets, carry.lagged)
        step_problem = replace(problem, rows=rows)
        states, probs, log_probs = given_states, None, None
        if plan.is_forecast or plan.drives_transitions:
            states, probs, log_probs = _sample_states(plan, step_problem, values, state_key, carry)
            states = jnp.where(plan.is_forecast | (step > 0), states, given_states)
        outputs = _sample_outputs(step_problem, values, output_key, carry.states, states)
        lagged = {name: jnp.concatenate([old, outputs[name][:, None]], 1)[:, 1:] for name, old in carry.lagged.items()}
        return _Carry(lagged, states, log_probs), (outputs, states, probs)

    def sample_draw(values: Values, key: Array, carry: _Carry, given_states: Array, host_designs: Any) -> Any:
        inputs = steps, problem.rows, given_states, host_designs
        carry, results = jax.lax.scan(partial(sample_step, values, key), carry, inputs)
        return carry.log_probs, results

    return jax.vmap(sample_draw)(*by_draw)


class _FeedbackSampler:
    """Overwrites placeholder draws, window by window."""

    def __init__(self, subject: Subject, binding: DeclaredBinding) -> None:
        self.subject, self.binding, self.terms = subject, binding, find_feedback_terms(binding)
        assert isinstance(subject.bound.problem, Declared)
        self.problem, self.draws = subject.bound.problem, jax.device_put(subject.draws)
        layout = subject.bound.layout
        self.table, self.first_slots = subject.bound.table, layout.first + layout.lead
        self.num_scored = self.table.lengths
        if layout.unscored is not None:
            self.num_scored = np.bincount(self.table.sequence[~layout.unscored], minlength=len(layout.first))

    def sample(self, drawn: Drawn, keys: np.ndarray, log_probs: np.ndarray | None = None) -> Drawn:
        """A forecast passes `log_probs`, those of the chain's states before its first step."""
        layout = self.subject.bound.layout
        max_rows = _MAX_ITERATED_WINDOW_ROWS if self.terms.indirect else _MAX_WINDOW_ROWS
        num_steps = int(np.clip(max_rows // (len(keys) * len(layout.first)), 1, _MAX_WINDOW_STEPS))
        for first_step in range(0, self.num_scored.max(), num_steps):
            window = self._make_window(np.arange(first_step, first_step + num_steps))
            log_probs = self._fill_window(drawn, keys, window, log_probs)
        return drawn._replace(states=layout.unpack(self.problem.dynamics.owners[drawn.chain_states], 1))

    def _make_window(self, steps: np.ndarray) -> _Window:
        lengths = self.table.lengths[:, None]
        slots = np.minimum(self.first_slots + steps[:, None], self.subject.bound.layout.last)
        positions = lengths - self.num_scored[:, None] + np.arange(steps[0] - self.binding.max_lag, steps[-1] + 1)
        indices = lengths.cumsum(0) - lengths + np.clip(positions, 0, lengths - 1)
        return _Window(
            steps, slots, steps[:, None] < self.num_scored, self.table.sorted_rows.take(indices, mode="clip")
        )

    def _fill_window(self, drawn: Drawn, keys: np.ndarray, window: _Window, log_probs: Any) -> Any:
        """Sample the window into `drawn`, and return `log_probs` for the next one."""
        binding, terms, max_lag = self.binding, self.terms, self.binding.max_lag
        plan = _Plan(terms.direct, terms.drives_transitions, log_probs is not None)
        problem = replace(self.problem, rows=_select_slots(self.problem.rows, window.slots))
        lagged = {
            name: drawn.outputs[name][:, window.rows[:, :max_lag]] - binding.centre(name)
            for name in {term.output for term in terms.direct}
        }
        carry = _Carry(lagged, drawn.chain_states[:, window.slots[0] - 1], log_probs)
        given_states = drawn.chain_states[:, window.slots]
        rows = window.rows[:, max_lag:].T[window.is_valid]
        for _ in range(self._count_max_rounds(window)):
            by_draw = self.draws, keys, carry, given_states, self._evaluate_designs(drawn, window, plan)
            results = _sample_window(plan, problem, (terms.offsets, window.steps), by_draw)
            log_probs, (outputs, states, probs) = jax.device_get(results)
            has_converged = True
            for name, centered in outputs.items():
                values = centered[:, window.is_valid].astype(float) + binding.centre(name)
                has_converged &= not terms.indirect or _is_close(drawn.outputs[name][:, rows], values)
                drawn.outputs[name][:, rows] = values
            if has_converged:
                break
        _check_bounded(binding, {name: values[:, rows] for name, values in drawn.outputs.items()})
        drawn.chain_states[:, window.slots[window.is_valid]] = states[:, window.is_valid]
        if probs is not None:
            drawn.probabilities[:, rows] = probs[:, window.is_valid]
        return log_probs

    def _count_max_rounds(self, window: _Window) -> int:
        """A step is exact after one round, or one for each output where outputs read each other on the same row."""
        outputs = {column for output in self.binding.outputs.values() for column in output.columns}
        reads_same_row = any(column in outputs and not lag for column, lag in self.binding.variables)
        return len(window.steps) * (len(self.binding.outputs) if reads_same_row else 1)

    def _evaluate_designs(self, drawn: Drawn, window: _Window, plan: _Plan) -> dict[str, Design]:
        """Return the indirect formulas' designs at the current outputs, as (draws, steps, sequences, ...) arrays."""
        if not self.terms.indirect:
            return {}
        num_draws, max_lag, (num_sequences, num_rows) = len(drawn.chain_states), self.binding.max_lag, window.rows.shape
        outputs = {name: values[:, window.rows].reshape(-1, values.shape[-1]) for name, values in drawn.outputs.items()}
        # Rows that have not converged yet may hold anything, and must not stop the round.
        outputs = {name: np.where(np.abs(values) < _MAX_MAGNITUDE, values, 1) for name, values in outputs.items()}
        table = self.table.take(np.tile(window.rows.ravel(), num_draws), np.full(num_draws * num_sequences, num_rows))
        table = table.with_columns(self.binding.as_columns(outputs))

        def arrange(array: np.ndarray) -> np.ndarray:
            return array.reshape(num_draws, num_sequences, num_rows, *array.shape[1:])[:, :, max_lag:].swapaxes(1, 2)

        designs = {}
        for name in self.terms.indirect:
            use = self.binding.formulas[name]
            needed = window.is_valid.T & ((window.steps > 0) | (use.rows != "moves") | plan.is_forecast)
            needed = np.tile(np.pad(needed, ((0, 0), (max_lag, 0))).ravel(), num_draws)
            designs[name] = jax.tree.map(arrange, use.encoding.design(table, needed, use.centred)[0])
        return designs


def _check_bounded(binding: DeclaredBinding, outputs: dict[str, np.ndarray]) -> None:
    max_count = np.iinfo(jax.dtypes.canonicalize_dtype(int)).max  # where samplers of counts saturate
    for name, values in outputs.items():
        if not (np.abs(values) < (max_count if name in binding.whole_outputs else _MAX_MAGNITUDE)).all():
            raise DataError(
                "The drawn outputs grow without bound: these parameters make an explosive autoregression. "
                "Ask for fewer steps."
            )


def _is_close(before: np.ndarray, after: np.ndarray) -> bool:
    """Compare two rounds on the scale of each column's change from row to row."""
    with np.errstate(invalid="ignore"):
        changes = np.nan_to_num(np.abs(np.diff(after[:, :20], axis=1)), posinf=0)  # early rows converge first
        scale = np.median(changes, (0, 1)) if changes.size else 0.0
        return bool(np.isclose(before, after, rtol=1e-14, atol=1e-11 * scale, equal_nan=True).all())


def _draw_placeholders(subject: Subject, rng: np.random.Generator, belief: np.ndarray | None, stopping: bool) -> Drawn:
    """`draw_fresh`, with the given outputs kept on the rows that only supply lags."""
    drawn = draw_fresh(subject, random_keys(rng, subject.num_draws), belief=belief, stopping=stopping)
    unscored = subject.bound.layout.unscored
    if unscored is not None:
        for name, values in drawn.outputs.items():
            values[:, unscored] = subject.bound.outputs[name][unscored]
    return drawn


def _make_forecast_placeholders(subject: Subject, rng: np.random.Generator, belief: np.ndarray) -> Drawn:
    """Return the packed outputs for each draw, with a state from `belief` in each sequence's leading slot."""
    bound, num_draws = subject.bound, subject.num_draws
    cumulative = belief.cumsum(-1)
    levels = rng.uniform(size=belief.shape[:-1]) * cumulative[..., -1]
    chain_states = np.zeros((num_draws, bound.layout.size), np.int32)
    chain_states[:, bound.layout.first] = (cumulative <= levels[..., None]).sum(-1)
    outputs = {name: np.tile(values, (num_draws, 1, 1)) for name, values in bound.outputs.items()}
    probs = np.zeros((num_draws, bound.table.num_rows, bound.problem.num_states))
    return Drawn(None, outputs, None, probs, chain_states)


def draw_with_feedback(subject: Subject, rng: np.random.Generator, *, belief: np.ndarray | None = None) -> Drawn:
    """Sample states and outputs, with lags taken from the sampled outputs themselves.

    Args:
        subject: the rows to sample, packed with `draw="all"`, and the draws of the parameters.
        belief: for a forecast, each sequence's filter before its first sampled row: (draws, sequences, chain states).
    """
    binding = subject.binding
    assert isinstance(binding, DeclaredBinding)
    if not binding.feeds_back:
        return _draw_placeholders(subject, rng, belief, binding.model.stops)
    sampler = _FeedbackSampler(subject, binding)
    if belief is not None:
        check_memory(
            6.0 * belief.size, f"{subject.num_draws:,} draws of {belief.shape[1]:,} sequences", "Lower num_draws="
        )
        with np.errstate(divide="ignore"):
            log_probs = np.log(belief)
        drawn = _make_forecast_placeholders(subject, rng, belief)
        return sampler.sample(drawn, random_keys(rng, subject.num_draws), log_probs)
    if sampler.terms.drives_transitions and binding.dynamics.final is not None:
        return _sample_by_rejection(sampler, binding.dynamics.final.array, rng)
    drawn = _draw_placeholders(subject, rng, None, binding.model.stops)
    return sampler.sample(drawn, random_keys(rng, subject.num_draws))


def _sample_by_rejection(sampler: _FeedbackSampler, is_final: np.ndarray, rng: np.random.Generator) -> Drawn:
    """No backward pass can steer transitions that depend on outputs yet to be drawn, so sequences are redrawn."""
    subject = sampler.subject
    table, last_slots = subject.bound.table, subject.bound.layout.last
    is_pending = np.ones((subject.num_draws, len(last_slots)), bool)
    result = None
    for _ in range(_MAX_ATTEMPTS):
        drawn = sampler.sample(_draw_placeholders(subject, rng, None, True), random_keys(rng, subject.num_draws))
        result = result or drawn._replace(stops=None)
        rows = is_pending[:, table.sequence]
        result.states[rows] = drawn.states[rows]
        for name, values in drawn.outputs.items():
            result.outputs[name][rows] = values[rows]
        is_pending &= ~is_final[sampler.binding.dynamics.owners[drawn.chain_states[:, last_slots]]]
        if not is_pending.any():
            return result
    raise ModelError(f"A sequence ended in no final state in {_MAX_ATTEMPTS} attempts. Change num_steps, or final=.")
