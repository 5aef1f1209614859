"""The compiled programs that every method shares: the objective, and the maps to and from free coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.sizes import padded_size
from bayeshmm.declare.problem import Binding, Params, Problem, Values
from bayeshmm.kernels.compiling import program
from bayeshmm.kernels.forward_backward import total_log_likelihood


def log_penalty(problem: Problem, values: Values, log_jacobians: Values) -> Array:
    """The priors and Jacobians that the target counts. Random effects are integrated in free coordinates."""
    counted = log_jacobians if problem.target == "sampler" else problem.integrated
    return problem.log_prior(values) + sum(log_jacobians[name] for name in counted)


@jax.jit  # traced once, for all the programs that contain it
def loss(problem: Problem, vector: Array, weight: Any) -> Array:
    """Minus the log target. `weight` scales the chain's likelihood, for a batch that stands for all the data."""
    values, log_jacobians = problem.constrain(problem.split(vector))
    likelihood = weight * total_log_likelihood(problem.chain(values).fold()) + problem.other_log_likelihood(values)
    return -likelihood - log_penalty(problem, values, log_jacobians)


_loss_and_gradient = program(jax.value_and_grad(loss, 1))


def loss_and_gradient(problem: Problem, vector: np.ndarray, weight: float = 1.0) -> tuple[float, np.ndarray]:
    return finite_or_worst(*_loss_and_gradient(problem, np.asarray(vector, float), np.float64(weight)))


def finite_or_worst(value: Any, gradient: Any) -> tuple[float, np.ndarray]:
    value, gradient = float(value), np.asarray(gradient, float)
    return (
        (value, gradient) if np.isfinite(value) and np.isfinite(gradient).all() else (np.inf, np.zeros_like(gradient))
    )


@program
def _to_values(problem: Problem, vector: Array) -> Values:
    return problem.constrain(problem.split(vector))[0]


@program
def _to_free(problem: Problem, values: Values) -> Array:
    return problem.join(problem.unconstrain(values))


@program
def _many_to_values(problem: Problem, vectors: Array) -> Values:
    return jax.vmap(lambda vector: problem.constrain(problem.split(vector))[0])(vectors)


@program
def _many_derived(problem: Problem, values: Values) -> Values:
    return jax.lax.map(problem.derived, values)


def on_host(tree: Any) -> Any:
    return jax.tree.map(lambda array: np.array(array, float), tree)


def to_values(problem: Problem, vector: np.ndarray) -> Values:
    """Of one vector of free coordinates, or of many along leading axes."""
    problem = problem.parameters_alone()
    if vector.ndim == 1:
        return on_host(_to_values(problem, np.asarray(vector, float)))
    return _over_leading_axes(_many_to_values, problem, vector, vector.shape[:-1])


def to_free(problem: Problem, values: Values) -> np.ndarray:
    return on_host(_to_free(problem.parameters_alone(), values))


def report(binding: Binding, values: Values) -> Params:
    """All that users see of these values, which may have leading axes."""
    problem = binding.training.problem
    params = problem.report(values)
    if problem.has_derived:
        shapes = [values[site.name].shape[: values[site.name].ndim - len(site.shape)] for site in problem.sites]
        params |= _over_leading_axes(_many_derived, problem, values, shapes[0] if shapes else ())
    return {name: np.array(params[name], float) for name in binding.reported}


def _over_leading_axes(compiled: Any, problem: Problem, tree: Any, leading: tuple[int, ...]) -> Values:
    count = int(np.prod(leading))
    index = np.arange(padded_size(count) if leading else 1) % count
    flat = jax.tree.map(lambda array: array.reshape(count, *array.shape[len(leading) :])[index], tree)
    return jax.tree.map(
        lambda array: array[:count].reshape(leading + array.shape[1:]), on_host(compiled(problem, flat))
    )


def nudged_inside(problem: Problem, values: Values, share: float) -> Values:
    """Move probabilities off the boundary, where gradients in free coordinates vanish. Those well inside stay."""
    middle = to_values(problem, np.zeros(problem.size))

    def is_near_boundary(name: str) -> bool:
        return bool(((values[name] < share * middle[name]) | (1 - values[name] < share * (1 - middle[name]))).any())

    near = [site.name for site in problem.sites if site.scale == "probability" and is_near_boundary(site.name)]
    return values | {name: values[name] + share * (middle[name] - values[name]) for name in near}


def precision() -> float:
    return float(jnp.finfo(jnp.result_type(float)).eps)
