"""A Markov chain in discrete steps, of any order, which may learn when to stop."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.dynamics.base import Dynamics, Parts, at_first_rows, one_or_per_row, stationary
from bayeshmm.declare.formulas.predictor import log_at_rows
from bayeshmm.declare.problem import Params, Values
from bayeshmm.declare.rows import Rows
from bayeshmm.kernels.moves import Dense, EdgeList, Moves
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import LOG, safe_log


@record
class Markov(Dynamics):
    """A chain state is a run of `span` of the user's, numbered in base K with the latest as the last digit."""

    order: int = static(default=1)
    memory: int = static(default=1)  # the states that an output depends on
    stop: bool = static(default=False)  # STOP is one more column of the transition matrix
    allowed: Frozen | None = static(default=None)  # where only the allowed arcs are to be computed

    @property
    def span(self) -> int:
        return max(self.order, self.memory)

    @property
    def owners(self) -> np.ndarray:
        return np.arange(self.num_states**self.span) % self.num_states

    @property
    def successors(self) -> np.ndarray:
        runs = len(self.owners)
        return np.arange(runs * self.num_states).reshape(runs, -1) % runs

    @property
    def hides_history(self) -> bool:
        return self.initial is None or self.memory > 1

    @property
    def num_arcs(self) -> int:
        return self.num_states ** (self.span + 1) if self.allowed is None else int(self.allowed.array.sum())

    def _log_rows(self, values: Values, rows: Rows) -> Array:
        logs = log_at_rows(self.transition, values, rows.designs)
        return logs.reshape(len(logs), self.num_states**self.order, -1)

    def _as_moves(self, logs: Array) -> Moves:
        """Moves whose weights keep a leading axis, even of one."""
        states, runs = self.num_states, self.num_states**self.span
        logs = logs[..., :states]
        if self.span == 1 and self.allowed is None:
            return Dense(logs)
        possible = np.ones((runs, states), bool) if self.allowed is None else self.allowed.array
        sources, entered = np.nonzero(possible)
        targets = self.successors[sources, entered]
        return EdgeList(logs[:, sources % states**self.order, entered], Frozen(sources), Frozen(targets), runs)

    def moves(self, values: Values, rows: Rows) -> Moves:
        moves = self._as_moves(self._log_rows(values, rows))
        return moves.with_weights(one_or_per_row(moves.weights))

    def _advance(self, logs: Array, log_rows: Array, steps: int) -> Array:
        moves = self._as_moves(log_rows)
        count = max(len(logs), len(log_rows))
        weights = jnp.broadcast_to(moves.weights, (count, *moves.weights.shape[1:]))
        push = jax.vmap(lambda vector, step: moves.push(vector, step, LOG))
        return jax.lax.fori_loop(
            0, steps, lambda _, x: push(x, weights), jnp.broadcast_to(logs, (count, logs.shape[1]))
        )

    def enter(self, log_initial: Array, values: Values, rows: Rows) -> Array:
        """Before a sequence, the chain is taken to have stood in its first state."""
        if self.span == 1:
            return log_initial
        runs = np.arange(self.num_states) * sum(self.num_states**digit for digit in range(self.span))
        logs = jnp.full((len(log_initial), len(self.owners)), -jnp.inf).at[:, runs].set(log_initial)
        if rows.opening_design is not None:
            return self._advance_through(logs, self._compute_opening_log_rows(values, rows)[1:])
        return self._advance(logs, at_first_rows(self._log_rows(values, rows), rows), self.memory - 1)

    def _compute_opening_log_rows(self, values: Values, rows: Rows) -> Array:
        """Return the log transitions into the rows up to the first scored one: (memory, sequences, runs, states)."""
        design = jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), rows.opening_design)
        log_rows = self._log_rows(values, rows._replace(designs={self.transition.name: design}))
        return log_rows.reshape(-1, self.memory, *log_rows.shape[1:]).swapaxes(0, 1)

    def _advance_through(self, logs: Array, log_rows_by_step: Array) -> Array:
        logs = jnp.broadcast_to(logs, (log_rows_by_step.shape[1], logs.shape[1]))
        return jax.lax.scan(lambda logs, log_rows: (self._advance(logs, log_rows, 1), None), logs, log_rows_by_step)[0]

    def _compute_stationary_runs(self, log_rows: Array) -> Array:
        """Return the stationary distribution of runs of `order` states, with zeros for the chain's longer runs."""
        shortest = Markov(self.num_states, None, self.transition, None, self.order)._as_moves(log_rows)
        weights = stationary(jnp.exp(shortest.matrix(shortest.weights)))
        return jnp.pad(weights, ((0, 0), (0, len(self.owners) - weights.shape[1])))

    def compute_log_stationary_initial(self, values: Values, rows: Rows) -> Array:
        if rows.opening_design is None:
            return super().compute_log_stationary_initial(values, rows)
        log_rows = self._compute_opening_log_rows(values, rows)[self.order - self.span - 1 :]
        return self._advance_through(safe_log(self._compute_stationary_runs(log_rows[0])), log_rows[1:])

    def equilibrium(self, values: Values, rows: Rows) -> Array:
        log_rows = self._log_rows(values, rows)
        weights = self._compute_stationary_runs(log_rows)
        if self.span == self.order:
            return weights
        return jnp.exp(self._advance(safe_log(weights), log_rows, self.span - self.order))

    def mean_dwell(self, values: Values, rows: Rows) -> Array:
        probabilities = jnp.exp(self._log_rows(values, rows))
        latest = np.arange(self.num_states**self.order) % self.num_states
        leaving = (probabilities * (latest[:, None] != np.arange(probabilities.shape[-1]))).sum(-1)
        if self.order == 1:
            return 1 / leaving
        share = self.equilibrium(values, rows).reshape(len(leaving), -1, leaving.shape[1]).sum(1)
        members = np.eye(self.num_states)[latest]
        return (share @ members) / ((share * leaving) @ members)

    def parts(self, values: Values, rows: Rows) -> Parts:
        parts = super().parts(values, rows)
        if not self.stop:
            return parts
        stops = self._log_rows(values, rows)[0, :, -1]
        return parts._replace(final=stops[np.arange(len(self.owners)) % len(stops)])

    def report(self, values: Values) -> Params:
        params = super().report(values)
        if self.stop:
            params |= {"transition": params["transition"][..., :-1], "stop": params["transition"][..., -1]}
        return params

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        if self.stop:
            params = {**params, "transition": np.concatenate([params["transition"], params["stop"][..., None]], -1)}
        return super().recover(params)
