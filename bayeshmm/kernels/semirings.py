"""The three arithmetics that one recursion runs in, and logarithms that keep gradients finite at zero."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from bayeshmm.kernels.fusion import FUSED_TERMS


def safe_log(x: ArrayLike) -> Array:
    """log(x), with a gradient of zero instead of NaN where x is exactly zero."""
    zero = jnp.equal(x, 0)
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, x)))


def finite_or_zero(x: Array) -> Array:
    return jnp.where(x == -jnp.inf, 0, x)


def log_sum_exp(x: Array, axis: int = -1) -> Array:
    """log(sum(exp(x))), with finite derivatives when every term is minus infinity."""
    shift = finite_or_zero(lax.stop_gradient(x).max(axis, keepdims=True))
    return safe_log(jnp.exp(x - shift).sum(axis)) + shift.squeeze(axis)


class Semiring(NamedTuple):
    zero: float
    one: float
    times: Callable[[Array, Array], Array]
    total: Callable[[Array, int], Array]
    divide: Callable[[Array, Array], Array]
    floor: float = 0.0  # added to every message, as if by a move between any two states

    def normalize(self, x: Array, axis: int = -1) -> Array:
        return self.divide(x, jnp.expand_dims(self.total(x, axis), axis))


def _greatest(x: Array, axis: int) -> Array:
    """Many terms are folded in halves, which XLA fuses and vectorises."""
    if x.size < FUSED_TERMS:
        return x.max(axis)
    x, odd = jnp.moveaxis(x, axis, 0), []
    while (half := len(x) // 2) > 0:
        odd += [x[-1]] if len(x) % 2 else []
        x = jnp.maximum(x[:half], x[half : 2 * half])
    return reduce(jnp.maximum, odd, x[0])


def _subtract(x: Array, total: Array) -> Array:
    return x - finite_or_zero(total)


SCALED = Semiring(0.0, 1.0, jnp.multiply, jnp.sum, jnp.divide)
LOG = Semiring(-jnp.inf, 0.0, jnp.add, log_sum_exp, _subtract)
MAX = Semiring(-jnp.inf, 0.0, jnp.add, _greatest, _subtract)
