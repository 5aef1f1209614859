"""What all blocks share: a name, a shape, and entries that are fixed or tied to others."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.priors import Prior
from bayeshmm.declare.problem import Params, Site, Target, Values, permute_states
from bayeshmm.kernels.records import Frozen, record, static

Combine = Callable[[Array, Array], Array]


@record
class Block(ABC):
    """An array of units (numbers, simplexes or matrices), each of which is fixed or copies a leader.

    A block is also the simplest kind of parameter: one that is the same on every row.
    """

    site: Site = static()
    leader: Frozen = static()  # for each unit, the flat index of the unit it copies, or -1 where it is fixed
    fixed: Any  # in the shape of the value, NaN where free
    prior: Prior

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self,)

    @property
    def leaders(self) -> np.ndarray:
        """The flat indices of the units that carry free coordinates."""
        return leading_units(self.leader.array)

    def units(self, value: Any) -> Any:
        return value.reshape(self.leader.array.size, *self.site.shape[self.leader.array.ndim :])

    def select(self, value: Any) -> Any:
        """The leading units of an array that broadcasts to the shape of the value."""
        units = self.units(jnp.broadcast_to(value, self.site.shape))
        return units if len(self.leaders) == len(units) else units[self.leaders]

    def expand(self, leading: Array) -> Array:
        """The whole value from its leading units."""
        if len(leading) == 0:
            return jnp.asarray(self.fixed)
        if len(leading) < self.leader.array.size:
            leading = leading[np.searchsorted(self.leaders, self.leader.array.ravel())]
        value = leading.reshape(self.site.shape)
        return jnp.where(jnp.isnan(self.fixed), value, self.fixed) if self.has_fixed else value

    @property
    def has_fixed(self) -> bool:
        return bool((self.leader.array < 0).any())

    def pooled(self, statistic: Array) -> Array:
        """Add up a statistic of each unit over the units that share a leader."""
        units = statistic.reshape(self.leader.array.size, *statistic.shape[self.leader.array.ndim :])
        if len(self.leaders) == len(units):
            return units
        group = np.where(self.leader.array < 0, -1, np.searchsorted(self.leaders, self.leader.array)).ravel()
        return jax.ops.segment_sum(units, group, len(self.leaders))

    @abstractmethod
    def constrain(self, free: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def unconstrain(self, value: Array) -> Array: ...

    @abstractmethod
    def log_prior(self, value: Array) -> Array: ...

    @abstractmethod
    def sample(self, key: Array) -> Array: ...

    def has_closed_form(self, target: Target, conjugate: str | None) -> bool:
        return target == "likelihood" or (self.prior.kind == conjugate and self.prior.custom is None)

    @abstractmethod
    def maximize(self, value: Array, target: Target, above: Array, below: Any, combine: Combine) -> Array:
        """The M-step from the sufficient statistics `above` and `below`. Units with no weight keep their value."""

    def collapsed(self, value: np.ndarray) -> np.ndarray:
        return np.zeros(self.leader.array.shape, bool)

    def is_symmetric(self, order: np.ndarray) -> bool:
        shape, leader = self.site.shape, self.leader.array
        arrays = [np.broadcast_to(array, shape) for array in (self.fixed, *self._prior_arrays())]
        if not all(np.array_equal(a, permute_states(a, self.site, order), equal_nan=True) for a in arrays):
            return False
        axes = tuple(axis for axis in self.site.state_axes if axis < leader.ndim)
        moved = permute_states(leader, self.site._replace(shape=leader.shape, state_axes=axes), order)
        return len(np.unique((leader + 1) * (leader.size + 1) + moved)) == len(np.unique(leader))

    def _prior_arrays(self) -> list[np.ndarray]:
        """The prior's arguments, each lined up with the value's axes."""
        return [array for array in self.prior.arrays() if array.ndim and broadcasts(array.shape, self.site.shape)]

    def at_rows(self, values: Values, designs: Mapping[str, Any]) -> Array:
        return values[self.name][None]

    def report(self, values: Values) -> Params:
        return {self.name: values[self.name]}

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        return {self.name: params[self.name]}


def leading_units(leader: np.ndarray) -> np.ndarray:
    return np.flatnonzero(leader.ravel() == np.arange(leader.size))


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(a in (1, b) for a, b in zip(shape[::-1], target[::-1], strict=False))
