"""Gradient ascent with optax, on all the data or on minibatches of sequences."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from bayeshmm.declare.problem import Problem, Values
from bayeshmm.errors import ModelError
from bayeshmm.inference.objective import loss, loss_and_gradient, precision, to_free, to_values
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.progress import ProgressBar
from bayeshmm.inference.workers import stop_if_cancelled
from bayeshmm.kernels.compiling import program

LBFGS = optax.lbfgs(memory_size=20)
_BUFFER = 16
_ROWS_PER_CALL = 1e7


@partial(program, static_argnums=0)
def _begin(optimizer: Any, vector: Array) -> Any:
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), optimizer.init(vector))


def _compute_update(optimizer: Any, gradient: Any, state: Any, params: Any, **extras: Any) -> tuple[Any, Any]:
    try:
        return optax.with_extra_args_support(optimizer).update(gradient, state, params, **extras)
    except TypeError as error:
        raise ModelError(
            f"optimizer= cannot be updated with the arguments that this fit supplies ({', '.join(extras)}): {error}. "
            "With minibatches, random effects or method='svi', use one without a line search, such as optax.adam."
        ) from error


@partial(program, static_argnums=0)
def _advance(
    optimizer: Any, problem: Problem, vector: Array, state: Any, steps: Array
) -> tuple[Array, Any, Array, Array]:
    """Take some steps, and return the loss, the steepest slope and the point before each."""

    def objective(vector: Array) -> Array:
        return jnp.nan_to_num(loss(problem, vector, np.float64(1)), nan=jnp.inf, posinf=jnp.inf)

    def step(index: Array, carry: Any) -> Any:
        vector, state, losses, points = carry
        if optax.tree.get(state, "grad") is None:
            value, gradient = jax.value_and_grad(objective)(vector)
        else:  # a line search has been here already
            value, gradient = optax.value_and_grad_from_state(objective)(vector, state=state)
        extras = {"value": value, "grad": gradient, "value_fn": objective}
        update, state = _compute_update(optimizer, gradient, state, vector, **extras)
        return (
            vector + update,
            state,
            losses.at[index].set(jnp.stack([value, jnp.abs(gradient).max()])),
            points.at[index].set(vector),
        )

    return lax.fori_loop(0, steps, step, (vector, state, jnp.zeros((_BUFFER, 2)), jnp.zeros((_BUFFER, len(vector)))))


def _has_settled(losses: Sequence[float], tol: float, window: int) -> bool:
    noise = 8 * precision() * abs(losses[-1])
    return tol > 0 and len(losses) > window and np.ptp(losses[-window - 1 :]) < max(tol, noise)


def _ended(problem: Problem, device: Problem, best: np.ndarray, losses: list[float], settled: bool) -> Optimum:
    values = to_values(device, best)
    return Optimum(
        values, -min(losses, default=np.inf), -np.array(losses[1:]), settled, tuple(problem.collapsed(values))
    )


def ascend(
    problem: Problem, slots: int, values: Values, optimizer: Any, max_iter: int, tol: float, bar: ProgressBar
) -> Optimum:
    """The best point on the optimiser's way."""
    device = problem.for_inference()
    best = vector = to_free(device, values)
    if not problem.size:
        return _ended(problem, device, best, [loss_and_gradient(device, best)[0]], True)
    state = _begin(optimizer, vector)
    chunk = int(np.clip(_ROWS_PER_CALL / (slots * problem.num_states), 1, _BUFFER))
    losses: list[float] = []
    while len(losses) <= max_iter:
        stop_if_cancelled()
        steps = min(chunk, max_iter + 1 - len(losses))
        vector, state, values_seen, points = _advance(optimizer, device, np.asarray(vector, float), state, steps)
        bar.update(steps)
        for (value, slope), point in zip(
            np.asarray(values_seen)[:steps].tolist(), np.asarray(points, float), strict=False
        ):
            if not np.isfinite(value):
                return _ended(problem, device, best, losses, _has_settled(losses, tol, 1) if losses else False)
            best = point if value < min(losses, default=np.inf) else best
            losses.append(value)
            # On the way to a boundary the slope is about what is left to gain, though the steps gain little.
            if _has_settled(losses, tol, 3 if slope < 10 * tol else 30):
                return _ended(problem, device, best, losses, True)
    return _ended(problem, device, best, losses, False)


class Minibatches:
    """Unbiased gradients from one batch each, with the noise that the batch shows at an anchor taken off."""

    def __init__(self, batches: Sequence[Problem], rng: np.random.Generator) -> None:
        self.batches = [batch.on_device() for batch in batches] if len(batches) > 1 else [batches[0].for_inference()]
        self.rng = rng
        self.queue: list[int] = []
        self.remaining = np.inf  # roughly what the loss could still fall by, from the anchor
        self.noise, self.offsets = np.zeros((len(batches), batches[0].size)), np.zeros(len(batches))

    def anchor(self, vector: np.ndarray) -> float:
        """Pass over all the data once, and return the loss."""
        losses, gradients = zip(
            *(loss_and_gradient(batch, vector, len(self.batches)) for batch in self.batches), strict=True
        )
        self.noise = np.array(gradients) - np.mean(gradients, 0)
        self.offsets = np.array(losses) - np.mean(losses)
        information = self.noise.var(0) / len(self.batches)
        self.remaining = 0.5 * (np.mean(gradients, 0) ** 2 / (1 + information)).sum()
        return float(np.mean(losses))

    def __call__(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        stop_if_cancelled()
        self.queue = self.queue or self.rng.permutation(len(self.batches)).tolist()
        index = self.queue.pop()
        value, gradient = loss_and_gradient(self.batches[index], vector, len(self.batches))
        return value - self.offsets[index], gradient - self.noise[index]


@partial(program, static_argnums=0)
def take_step(optimizer: Any, params: Any, value: Any, gradient: Any, state: Any) -> tuple[Any, Any]:
    update, state = _compute_update(optimizer, gradient, state, params, value=value)
    return optax.apply_updates(params, update), state


def descend_on_host(
    estimate: Any,
    measure: Any,
    vector: np.ndarray,
    optimizer: Any,
    steps: int,
    max_iter: int,
    tol: float,
    bar: ProgressBar | None,
) -> tuple[np.ndarray, list[float], bool]:
    """Iterations of `steps` updates from `estimate`'s gradients, with the loss from `measure` between them."""
    state, best, losses = _begin(optimizer, vector), vector, [measure(vector)]
    while len(losses) <= max_iter and np.isfinite(losses[-1]) and not _has_settled(losses, tol, 5):
        for _ in range(steps):
            vector, state = take_step(optimizer, vector, *estimate(vector), state)
            vector = np.asarray(vector, float)
        losses.append(measure(vector))
        if bar is not None:
            bar.update()
        best = vector if losses[-1] <= min(losses) else best
    return best, losses, _has_settled(losses, tol, 5)


def ascend_in_batches(
    problem: Problem, batches: Minibatches, values: Values, optimizer: Any, max_iter: int, tol: float, bar: ProgressBar
) -> Optimum:
    """An iteration is one pass over the batches."""
    device = batches.batches[0]
    steps = len(batches.batches)
    best, losses, settled = descend_on_host(
        batches, batches.anchor, to_free(device, values), optimizer, steps, max_iter, tol, bar
    )
    # A step size that has decayed to nothing would look settled anywhere.
    return _ended(problem, device, best, losses, settled and batches.remaining < 10 * tol)
