"""The M-step: closed forms where they exist, and L-BFGS on the frozen counts' expected score elsewhere."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from bayeshmm.declare.problem import Problem, Values
from bayeshmm.inference.objective import log_penalty
from bayeshmm.kernels.results import Counts

_MEMORY = 12
_LBFGS = optax.scale_by_lbfgs(_MEMORY)


class Effort(NamedTuple):
    evaluations: Any
    enough: Any  # stop once the next step promises less than this share of what was gained


def blank_curvature(problem: Problem) -> Any:
    """The optimiser's memory. It is kept from one M-step to the next, as their curvatures barely differ."""
    size = sum(site.size for site in problem.sites if site.name in problem.numerical)
    return _LBFGS.init(jnp.zeros(size)) if size else None


def maximize(problem: Problem, values: Values, counts: Counts, curvature: Any, effort: Effort) -> tuple[Values, Any]:
    if curvature is not None:
        values, curvature = _numerical_step(problem, values, counts, curvature, effort)
    return problem.closed_form(values, counts, guess=False), curvature


def _numerical_step(
    problem: Problem, values: Values, counts: Counts, curvature: Any, effort: Effort
) -> tuple[Values, Any]:
    names, score = problem.numerical, problem.expected_score(counts)
    free = problem.unconstrain(values)

    def flatten(free: Values) -> Array:
        return jnp.concatenate([free[name] for name in names])

    def moved(vector: Array) -> tuple[Values, Values]:
        ends = itertools.accumulate(len(free[name]) for name in names)
        own = {name: vector[end - len(free[name]) : end] for name, end in zip(names, ends, strict=True)}
        constrained, log_jacobians = problem.constrain(free | own)
        return values | {name: constrained[name] for name in names}, log_jacobians

    def loss(vector: Array) -> Array:
        candidate, log_jacobians = moved(vector)
        return -score(candidate) - log_penalty(problem, candidate, log_jacobians)

    guess = flatten(problem.unconstrain(problem.closed_form(values, counts, guess=True)))
    best, curvature = _descend(loss, flatten(free), guess, curvature, effort)
    return moved(best)[0], curvature


class _Search(NamedTuple):
    point: Array
    value: Array
    gradient: Array
    trial: Array
    curvature: Any
    first_value: Array
    radius: Array
    tried: Array


def _direction(curvature: Any, point: Array, gradient: Array, usable: Array) -> tuple[Array, Any]:
    """The L-BFGS step. Where the move to this point says nothing of the curvature, the last pair stands in."""
    last = (curvature.count - 2) % _MEMORY
    repeated = curvature._replace(
        count=jnp.maximum(curvature.count - 1, 0),
        params=point - curvature.diff_params_memory[last],
        updates=gradient - curvature.diff_updates_memory[last],
    )
    step, curvature = _LBFGS.update(gradient, optax.tree.where(usable, curvature, repeated), point)
    descends = step @ gradient > 0
    restarted = _LBFGS.init(point)._replace(count=jnp.ones_like(curvature.count), params=point, updates=gradient)
    return -jnp.where(descends, step, gradient / (1 + jnp.abs(gradient).max())), optax.tree.where(
        descends, curvature, restarted
    )


def _descend(
    loss: Callable[[Array], Array], start: Array, guess: Array, curvature: Any, effort: Effort
) -> tuple[Array, Any]:
    """Try the start, the guess, then backtracking L-BFGS steps, keeping only improvements.

    It is one loop with one evaluation in it, so that the loss is compiled once.
    """

    def step(search: _Search) -> _Search:
        value, gradient = jax.value_and_grad(loss)(search.trial)
        move, opening = search.trial - search.point, search.tried < 2
        better = jnp.isfinite(gradient).all() & (
            value < search.value + jnp.where(opening, 0, 1e-4 * move @ search.gradient)
        )
        convex = move @ (gradient - search.gradient) > 0
        point, value, gradient = optax.tree.where(better, (search.trial, value, gradient), search[:3])
        direction, curvature = _direction(search.curvature, point, gradient, convex & ~opening)
        direction = jnp.where(convex | opening, direction, 4 * move)
        length = jnp.abs(move).max()
        radius = jnp.where(opening, search.radius, jnp.where(better, jnp.maximum(search.radius, 3 * length), length))
        direction *= jnp.minimum(1, radius / jnp.abs(direction).max())
        turning = (search.tried == 1) | (better & ~opening)
        trial = jnp.where(search.tried == 0, guess, point + jnp.where(turning, direction, 0.25 * move))
        curvature = optax.tree.where(turning, curvature, search.curvature)
        first_value = jnp.where(search.tried == 0, value, search.first_value)
        return _Search(point, value, gradient, trial, curvature, first_value, radius, search.tried + 1)

    def promising(search: _Search) -> Array:
        promise = (search.point - search.trial) @ search.gradient
        noise = 2 * jnp.finfo(start.dtype).eps * jnp.abs(search.value)
        worthwhile = promise > jnp.maximum(noise, effort.enough * (search.first_value - search.value))
        return (search.tried < 2) | (worthwhile & (search.tried < effort.evaluations))

    worst = jnp.full((), jnp.inf, start.dtype)
    begun = _Search(
        start, worst, jnp.zeros_like(start), start, curvature, worst, jnp.full((), 2, start.dtype), jnp.int32(0)
    )
    ended = lax.while_loop(promising, step, begun)
    return ended.point, ended.curvature
