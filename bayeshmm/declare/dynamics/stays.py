"""A semi-Markov chain, as a Markov chain on (state, steps spent in it so far)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.dynamics.base import Dynamics, one_or_per_row, stationary
from bayeshmm.declare.formulas.predictor import Parameter, log_at_rows
from bayeshmm.declare.problem import Values
from bayeshmm.declare.rows import Rows
from bayeshmm.declare.stream import Stream
from bayeshmm.kernels.moves import EdgeList, Moves
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import finite_or_zero, log_sum_exp, safe_log

_FAR_BELOW = -1e30
_HAZARD_TOLERANCE = 1e-6  # in the log hazard, above the rounding error of `_tail`


@record
class Stays(Dynamics):
    """A stay ends with its hazard, so the last one is censored. Past `longest` steps the hazard is constant."""

    durations: Stream  # the distribution of a stay's length less one
    longest: int = static()
    allowed: Frozen = static()  # K x K, without the diagonal; a state with no way out is absorbing

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (*super().parameters, *self.durations.parameters.values())

    @property
    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(self.num_states), self.longest)

    @property
    def successors(self) -> np.ndarray:
        owners, entered = self.owners[:, None], np.arange(self.num_states)
        older = np.minimum(np.arange(len(owners))[:, None] % self.longest + 1, self.longest - 1)
        return entered * self.longest + np.where(owners == entered, older, 0)

    @property
    def num_arcs(self) -> int:
        return self.longest * (self.num_states + int(self.allowed.array.sum()))

    def _evaluate_params(self, values: Values, rows: Rows) -> dict[str, Array]:
        return {name: item.at_rows(values, rows.designs) for name, item in self.durations.parameters.items()}

    @property
    def is_parametric(self) -> bool:
        """Whether durations follow a count family, so that `longest` can change without changing any parameter."""
        return "probs" not in self.durations.parameters

    def log_masses(self, values: Values, rows: Rows) -> tuple[Array, Array]:
        """log P(a stay lasts d steps) and log P(it lasts more), for d from 1 to `longest`: (1 or rows, K, d)."""
        params = self._evaluate_params(values, rows)
        if not self.is_parametric:
            masses = safe_log(params["probs"])
            tail = jnp.full_like(masses[..., :1], -jnp.inf)
        else:
            family = self.durations.family.distribution(**{name: value[..., None] for name, value in params.items()})
            masses = family.log_prob(jnp.arange(2.0 * self.longest))
            tail = _tail(masses)
        terms = jnp.maximum(jnp.concatenate([masses[..., 1:], tail], -1), _FAR_BELOW)
        later = jax.lax.cumlogsumexp(terms, terms.ndim - 1, reverse=True)
        return masses[..., : self.longest], jnp.where(later < _FAR_BELOW / 2, -jnp.inf, later)[..., : self.longest]

    def _log_hazards(self, values: Values, rows: Rows) -> tuple[Array, Array]:
        """The log chances of ending, and of going on, after each number of steps."""
        exactly, longer = self.log_masses(values, rows)
        reached = finite_or_zero(log_sum_exp(jnp.stack([exactly, longer], -1)))
        absorbing = ~self.allowed.array.any(1, keepdims=True)
        return exactly - reached, jnp.where(absorbing, 0, longer - reached)

    def find_truncated_states(self, values: Values, rows: Rows) -> Array:
        """Flag the states that the cut-off affects: all but the absorbing ones, and those with a constant hazard."""
        has_exit = jnp.asarray(self.allowed.array.any(1))
        if not self.is_parametric:
            return has_exit
        log_hazards = self._log_hazards(values, rows)[0]
        is_geometric = (jnp.abs(log_hazards - log_hazards[..., :1]) < _HAZARD_TOLERANCE).all((0, 2))
        return has_exit & ~is_geometric

    def moves(self, values: Values, rows: Rows) -> Moves:
        ending, going_on = self._log_hazards(values, rows)
        cells = np.arange(len(self.owners)).reshape(self.num_states, self.longest)
        left, entered = np.nonzero(self.allowed.array)
        exits = ending[:, left] + log_at_rows(self.transition, values, rows.designs)[:, left, entered, None]
        going_on = jnp.broadcast_to(going_on, (len(exits), *cells.shape))
        sources = np.concatenate([cells, cells[left]]).ravel()
        targets = self.successors[sources, np.concatenate([self.owners, np.repeat(entered, self.longest)])]
        weights = jnp.concatenate([going_on, exits], 1).reshape(len(exits), -1)
        return EdgeList(one_or_per_row(weights), Frozen(sources), Frozen(targets), cells.size)

    def enter(self, log_initial: Array, values: Values, rows: Rows) -> Array:
        """The first stay begins on the first row."""
        fresh = np.arange(len(self.owners)) % self.longest == 0
        return jnp.where(fresh, log_initial[:, self.owners], -jnp.inf)

    def _visits(self, values: Values, rows: Rows) -> Array:
        """The expected steps that one stay spends in each cell."""
        ending, going_on = self._log_hazards(values, rows)
        reached = jnp.pad(going_on[..., :-1].cumsum(-1), ((0, 0), (0, 0), (1, 0)))
        return jnp.exp(reached.at[..., -1].add(-finite_or_zero(ending[..., -1])))

    def equilibrium(self, values: Values, rows: Rows) -> Array:
        entries = stationary(self.transition.at_rows(values, rows.designs))
        weights = entries[..., None] * self._visits(values, rows)
        return weights.reshape(len(weights), -1) / weights.sum((1, 2))[:, None]

    def mean_dwell(self, values: Values, rows: Rows) -> Array:
        if self.is_parametric:
            means = 1 + self.durations.family.distribution(**self._evaluate_params(values, rows)).mean
        else:
            means = self._visits(values, rows).sum(-1)
        return jnp.where(self.allowed.array.any(1), means, jnp.inf)


def _tail(masses: Array) -> Array:
    """The log of what the masses leave over; where rounding hides that, a geometric tail at their last ratio."""
    rest = -jnp.expm1(log_sum_exp(masses))[..., None]
    visible = rest > jnp.finfo(masses.dtype).eps ** 0.5
    ratio = jnp.minimum(masses[..., -1:] - finite_or_zero(masses[..., -2:-1]), -1e-3)
    geometric = masses[..., -1:] + ratio - jnp.log1p(-jnp.exp(ratio))
    return jnp.where(visible, jnp.log(jnp.where(visible, rest, 1)), geometric)
