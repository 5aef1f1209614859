"""A declared model as a plain NumPyro function."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.problem import Values
from bayeshmm.kernels.forward_backward import total_log_likelihood
from bayeshmm.kernels.paths import random_paths


class _OverBatch(dist.Distribution):
    """A distribution that is written for one draw, and mapped over any leading axes."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        signature = f"({','.join('ab'[: self.event_dim])})->()"
        return jnp.vectorize(self.score, signature=signature)(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        drawn = jax.lax.map(self.draw, jax.random.split(key, int(np.prod(sample_shape))))
        return drawn.reshape(*sample_shape, *self.event_shape)


class FreeCoordinates(_OverBatch):
    """A block's prior, carried over to its unconstrained coordinates."""

    pytree_data_fields = ("block",)
    support = constraints.real_vector

    def __init__(self, block: Block) -> None:
        self.block = block
        super().__init__(event_shape=(block.site.size,), validate_args=False)

    def score(self, free: Array) -> Array:
        value, log_jacobian = self.block.constrain(free)
        return self.block.log_prior(value) + log_jacobian

    def draw(self, key: Array) -> Array:
        return self.block.unconstrain(self.block.sample(key))


class PackedOutputs(_OverBatch):
    """All outputs side by side, one row a slot, with the states summed out."""

    pytree_data_fields = ("problem", "values")
    support = constraints.independent(constraints.real, 2)

    def __init__(self, problem: Declared, values: Values) -> None:
        self.problem, self.values = problem, values
        super().__init__(event_shape=_side_by_side(problem, problem.rows.outputs).shape, validate_args=False)

    def _observing(self, value: Array) -> Declared:
        names = [stream.name for stream in self.problem.streams]
        ends = np.cumsum([self.problem.rows.outputs[name].shape[1] for name in names])
        outputs = dict(zip(names, jnp.split(value, ends, 1), strict=False))
        return replace(self.problem, rows=self.problem.rows._replace(outputs=outputs))

    def score(self, value: Array) -> Array:
        return total_log_likelihood(self._observing(value).chain(self.values).fold())

    def draw(self, key: Array) -> Array:
        blank = self._observing(jnp.full(self.event_shape, jnp.nan))
        path_key, output_key = jax.random.split(key)
        path = random_paths(blank.chain(self.values).fold(), path_key[None])[0]
        return _side_by_side(blank, blank.emit(self.values, output_key, path))


def _side_by_side(problem: Declared, outputs: Values) -> Array:
    return jnp.hstack([jnp.zeros((len(problem.rows.start), 0)), *(outputs[stream.name] for stream in problem.streams)])


def model_function(problem: Declared, observed: bool = True) -> None:
    """Each parameter is sampled as `<name>_free`, and recorded in the data's units under its own name."""
    values = {}
    for name, block in problem.blocks.items():
        free = numpyro.sample(f"{name}_free", FreeCoordinates(block)) if block.site.size else jnp.zeros(0)
        values[name] = block.constrain(free)[0]
    for name, value in (problem.report(values) | problem.derived(values)).items():
        numpyro.deterministic(name, value)
    outputs = _side_by_side(problem, problem.rows.outputs) if observed else None
    numpyro.sample("outputs", PackedOutputs(problem, values), obs=outputs)


def numpyro_model(binding: Any) -> tuple[Callable[..., None], tuple[Any, ...]]:
    problem = binding.training.problem
    return model_function, (
        problem.around({name: np.zeros(block.site.shape) for name, block in problem.blocks.items()}),
    )
