"""What every kind of dynamics shares: the start, the final states and the stationary distribution."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.sparse.csgraph import connected_components

from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.formulas.predictor import Parameter, Predictor, log_at_rows
from bayeshmm.declare.problem import Params, Values
from bayeshmm.declare.rows import Rows
from bayeshmm.kernels.matrices import each_matrix
from bayeshmm.kernels.moves import Moves
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import safe_log

DEGENERATE_FRACTION = 0.01  # an initial probability below this fraction of `Rows.blend` triggers smoothing


class Parts(NamedTuple):
    initial: Array
    moves: Moves
    arc_scores: Array | None = None
    final: Array | None = None


def stationary(flows: Array) -> Array:
    """The long-run distribution under probabilities or rates of moving. The diagonal is ignored."""
    size = flows.shape[-1]
    flows = flows * (1 - jnp.eye(size))
    balance = flows - jnp.eye(size) * flows.sum(-1, keepdims=True)
    balance /= jnp.maximum(flows.max((-2, -1), keepdims=True), jnp.finfo(flows.dtype).tiny)
    weights = jnp.maximum(each_matrix(lambda matrix: jnp.linalg.solve(matrix, jnp.ones(size)), balance.mT + 1), 0)
    return weights / weights.sum(-1, keepdims=True)


def has_one_closed_class(allowed: np.ndarray) -> bool:
    """Whether these moves leave one long-run distribution."""
    count, component = connected_components(allowed, connection="strong")
    sources, targets = component[np.array(np.nonzero(allowed))]
    return count - len(set(sources[sources != targets])) == 1


def at_first_rows(array: Array, rows: Rows) -> Array:
    """From (1 or slots, ...) to (1 or sequences, ...)."""
    return array if len(array) == 1 else array[rows.first]


def one_or_per_row(array: Array) -> Array:
    return array[0] if len(array) == 1 else array


@record
class Dynamics(ABC):
    """The chain's states may be more than the user's; `owners` then says which stands for which."""

    num_states: int = static()
    initial: Parameter | None  # None for a stationary start
    transition: Parameter
    final: Frozen | None = static()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        return (self.transition,) if self.initial is None else (self.initial, self.transition)

    @property
    def owners(self) -> np.ndarray:
        return np.arange(self.num_states)

    @property
    def successors(self) -> np.ndarray:
        """The chain state that follows each one on entering each of the user's states, allowed or not."""
        return np.tile(np.arange(self.num_states), (self.num_states, 1))

    @property
    def hides_history(self) -> bool:
        """Whether a first state may tell of the time before the data."""
        return self.initial is None

    @property
    def num_arcs(self) -> int:
        return self.num_states**2

    @property
    def varies(self) -> bool:
        """Whether the moves differ from row to row."""
        return any(isinstance(item, Predictor) for item in self.parameters if item is not self.initial)

    @property
    def counted(self) -> tuple[Block, ...]:
        """The probabilities that every path's score is linear in the logarithms of: their M-step is counting."""
        plain = (self.initial, self.transition)
        return tuple(item for item in plain if isinstance(item, Block) and item.site.scale == "probability")

    @abstractmethod
    def moves(self, values: Values, rows: Rows) -> Moves: ...

    @abstractmethod
    def equilibrium(self, values: Values, rows: Rows) -> Array:
        """The stationary distribution of the chain's states under each row's covariates: (1 or rows, states)."""

    @abstractmethod
    def mean_dwell(self, values: Values, rows: Rows) -> Array:
        """The expected length of a stay under each row's covariates: (1 or rows, user's states)."""

    def enter(self, log_initial: Array, values: Values, rows: Rows) -> Array:
        """Spread log probabilities of the user's first state over the chain's states."""
        return log_initial

    def _log_initial(self, values: Values, rows: Rows) -> Array:
        if self.initial is None:
            return self.compute_log_stationary_initial(values, rows)
        logs = log_at_rows(self.initial, values, rows.designs)
        return self.enter(logs if rows.blend is None else self._smooth_initial(logs, rows.blend), values, rows)

    def compute_log_stationary_initial(self, values: Values, rows: Rows) -> Array:
        """Return the log stationary distribution under each sequence's first covariates: (1 or sequences, states)."""
        opening = {} if rows.first is None else jax.tree.map(lambda array: array[rows.first], rows.designs)
        return safe_log(self.equilibrium(values, rows._replace(designs=opening)))

    def _smooth_initial(self, log_initial: Array, weights: Array) -> Array:
        """Mix a uniform distribution over the free entries into each sequence's, where one of them is negligible."""
        fixed = self.initial.fixed if isinstance(self.initial, Block) else jnp.full(self.num_states, jnp.nan)
        is_free, probs = jnp.isnan(fixed), jnp.exp(log_initial)
        uniform = jnp.where(is_free, (1 - jnp.nansum(fixed)) / is_free.sum(), fixed)
        weights = weights[:, None]
        is_degenerate = (is_free & (probs < DEGENERATE_FRACTION * weights)).any(-1, keepdims=True)
        return jnp.where(is_degenerate, safe_log((1 - weights) * probs + weights * uniform), log_initial)

    def parts(self, values: Values, rows: Rows) -> Parts:
        logs = self._log_initial(values, rows)
        final = None if self.final is None else jnp.where(self.final.array[self.owners], 0.0, -jnp.inf)
        return Parts(logs[0] if len(logs) == 1 else logs[rows.sequence], self.moves(values, rows), None, final)

    def is_symmetric(self, order: np.ndarray) -> bool:
        return self.final is None or np.array_equal(self.final.array, self.final.array[order])

    def report(self, values: Values) -> Params:
        return {name: value for item in self.parameters for name, value in item.report(values).items()}

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        return {name: value for item in self.parameters for name, value in item.recover(params).items()}
