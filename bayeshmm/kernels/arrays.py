"""The kernels as functions of three arrays of logarithms.

`log_initial` is (K,), `log_transition` is (K, K) or (T-1, K, K), and `log_emission` is (T, K). Concrete
input gives NumPy output in the input's precision. Under `jit`, where nothing can be raised, an impossible
sequence gives probabilities of NaN and a path of -1.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayeshmm.errors import DataError, ModelError
from bayeshmm.kernels.chain import Chain, Trellis
from bayeshmm.kernels.forward_backward import run_filter, run_smoother, total_log_likelihood
from bayeshmm.kernels.moves import Dense
from bayeshmm.kernels.paths import best_path


def log_likelihood(log_initial: ArrayLike, log_transition: ArrayLike, log_emission: ArrayLike) -> Any:
    """log P(all rows), summed over paths: minus infinity where no path explains them."""
    return _call(_log_likelihood, log_initial, log_transition, log_emission)


def filter(log_initial: ArrayLike, log_transition: ArrayLike, log_emission: ArrayLike) -> Any:
    """P(state on row t | rows up to t), of shape (T, K)."""
    return _decode(_filter, log_initial, log_transition, log_emission)


def smooth(log_initial: ArrayLike, log_transition: ArrayLike, log_emission: ArrayLike) -> Any:
    """P(state on row t | all rows), of shape (T, K)."""
    return _decode(_smooth, log_initial, log_transition, log_emission)


def viterbi(log_initial: ArrayLike, log_transition: ArrayLike, log_emission: ArrayLike) -> Any:
    """The most probable path, of shape (T,)."""
    return _decode(_viterbi, log_initial, log_transition, log_emission)


def _trellis(*arrays: Array) -> Trellis:
    initial, transition, emission = (x.astype(jnp.result_type(*arrays, float)) for x in arrays)
    steps, states = emission.shape if emission.ndim == 2 else (0, 0)
    allowed = [(states, states), (steps - 1, states, states)]
    if steps == 0 or initial.shape != (states,) or transition.shape not in allowed:
        raise ModelError(
            "Expected log_initial (K,), log_transition (K, K) or (T-1, K, K), and log_emission (T, K) with "
            f"T >= 1, but the shapes are {initial.shape}, {transition.shape} and {emission.shape}."
        )
    if transition.ndim == 3:
        transition = jnp.pad(transition, ((1, 0), (0, 0), (0, 0)))
    return Chain(initial, Dense(transition), emission, jnp.arange(steps) == 0).fold()


@jax.jit
def _log_likelihood(*arrays: Array) -> Array:
    return total_log_likelihood(_trellis(*arrays))


@jax.jit
def _log_scores(*arrays: Array) -> Array:
    return run_filter(_trellis(*arrays)).log_scores


@jax.jit
def _filter(*arrays: Array) -> tuple[Array, Array]:
    log_scores, states = run_filter(_trellis(*arrays))
    possible = log_scores.cumsum() > -jnp.inf
    return jnp.where(possible[:, None], states, jnp.nan), possible[-1]


@jax.jit
def _smooth(*arrays: Array) -> tuple[Array, Array]:
    log_scores, counts = run_smoother(_trellis(*arrays))
    possible = log_scores.sum() > -jnp.inf
    return jnp.where(possible, counts.states, jnp.nan), possible


@jax.jit
def _viterbi(*arrays: Array) -> tuple[Array, Array]:
    path = best_path(_trellis(*arrays))
    return jnp.where(path.min() < 0, -1, path), path.min() >= 0


def _call(kernel: Callable[..., Any], *arrays: Any) -> Any:
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(arrays)):
        return kernel(*map(jnp.asarray, arrays))
    inputs = [x if isinstance(x, Array) else np.asarray(x) for x in arrays]
    with jax.core.eval_context(), jax.enable_x64(True):
        return jax.tree.map(lambda x: np.asarray(x)[()], kernel(*inputs))


def _decode(kernel: Callable[..., Any], *arrays: Any) -> Any:
    result, possible = _call(kernel, *arrays)
    if isinstance(possible, jax.core.Tracer) or possible:
        return result
    log_scores = _call(_log_scores, *arrays)
    row = int(np.argmin(log_scores > -np.inf))
    if np.isnan(log_scores[row]):
        raise DataError(f"The scores of row {row} hold NaN. Give a missing row a log emission of 0.")
    raise impossible_sequence(f"row {row} (counting from 0)")


def impossible_sequence(place: str) -> DataError:
    return DataError(
        f"The sequence is impossible: it has probability zero under the model, and {place} is the first "
        "step that no path explains. Check that row, and the model's zeros and final states."
    )
