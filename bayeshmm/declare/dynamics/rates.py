"""A Markov chain in continuous time, seen at uneven moments."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.dynamics.base import Dynamics, Parts, stationary
from bayeshmm.declare.formulas.predictor import Predictor
from bayeshmm.declare.problem import Params, Values
from bayeshmm.declare.rows import NOT_ENTERED, Rows
from bayeshmm.kernels.exponential import log_transition_over
from bayeshmm.kernels.fusion import gather_rows
from bayeshmm.kernels.moves import Dense, Moves
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import finite_or_zero, log_sum_exp, safe_log


@record
class Rates(Dynamics):
    """Over a gap d the moves are exp(Q d). Values hold Q with a zero diagonal, and `report` fills it in."""

    allowed: Frozen = static()
    exact_entry: Frozen = static()  # one flag a state

    def rates(self, values: Values, rows: Rows) -> Array:
        return self.transition.at_rows(values, rows.designs) * self.allowed.array

    def _per_slot(self, array: Array, rows: Rows) -> Array:
        return array if rows.gap_index is None else gather_rows(array, rows.gap_index)

    def moves(self, values: Values, rows: Rows) -> Moves:
        return Dense(self._per_slot(log_transition_over(self.rates(values, rows), rows.gaps), rows))

    def parts(self, values: Values, rows: Rows) -> Parts:
        """A row that records the moment of entering a state scores the density of that entry, not its mass.

        `arc_scores` holds the difference for every row. The caller keeps it on the rows that observe something.
        """
        parts = super().parts(values, rows)
        exact = np.flatnonzero(self.exact_entry.array)
        if not len(exact):
            return parts
        rates = self.rates(values, rows)
        logs = log_transition_over(rates, rows.gaps)
        log_entry_rates = jnp.repeat(safe_log(rates[:, None][..., exact]), len(logs) // len(rates), 0)
        density = log_sum_exp(logs[..., None] + log_entry_rates, -2)
        change = jnp.where(self.exact_entry.array[:, None], 0, density - finite_or_zero(logs[..., exact]))
        return parts._replace(arc_scores=self._per_slot(jnp.zeros_like(logs).at[..., exact].set(change), rows))

    def forbid_unrecorded_entries(self, scores: Array, arc_scores: Array, rows: Rows) -> tuple[Array, Array]:
        """An exact entry is recorded by a label, or by an observation that no other state can emit."""
        exact = self.exact_entry.array
        forbidden = ((rows.labels == NOT_ENTERED) & jnp.isfinite(scores[:, ~exact]).any(1))[:, None] & exact
        scores = jnp.where(forbidden & rows.start[:, None], -jnp.inf, scores)
        return scores, jnp.where(forbidden[:, None] & ~exact[:, None], -jnp.inf, arc_scores)

    def equilibrium(self, values: Values, rows: Rows) -> Array:
        return stationary(self.rates(values, rows))

    def mean_dwell(self, values: Values, rows: Rows) -> Array:
        return 1 / self.rates(values, rows).sum(-1)

    def is_symmetric(self, order: np.ndarray) -> bool:
        return super().is_symmetric(order) and np.array_equal(self.exact_entry.array, self.exact_entry.array[order])

    def report(self, values: Values) -> Params:
        params = super().report(values)
        if not isinstance(self.transition, Predictor):
            rates = params[self.transition.name]
            params[self.transition.name] = rates - np.eye(self.num_states) * rates.sum(-1, keepdims=True)
        return params

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        if not isinstance(self.transition, Predictor):
            name = self.transition.name
            params = {**params, name: np.where(np.eye(self.num_states, dtype=bool), 0.0, params[name])}
        return super().recover(params)
