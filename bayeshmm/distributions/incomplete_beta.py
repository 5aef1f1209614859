"""The regularized incomplete beta function, at a cost that is bounded for all shape parameters.

JAX's `betainc` and `gammainc` need more iterations, and lose more digits, as their shape parameters grow.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, ndtr
from jax.typing import ArrayLike

_MIN_ASYMPTOTIC_SHAPE = 1e4  # from here the absolute error of the asymptotic expansion is below 1e-8
_MAX_ASYMPTOTIC_DISTANCE = 4.0  # standard deviations from the mean; beyond it the continued fraction is short
_MAX_FRACTION_TERMS = 400
_MAX_SERIES_ARGUMENT = 0.05
_LOG_SERIES = [2 * (-1) ** power / power for power in range(14, 2, -1)]
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


def compute_incomplete_beta(a: ArrayLike, b: ArrayLike, x: ArrayLike, complement: ArrayLike) -> Array:
    """Return I_x(a, b), the cdf of Beta(a, b) at `x`.

    It uses the continued fraction of DiDonato and Morris, and the Lugannani-Rice saddlepoint approximation near the
    mean when both shapes are large.

    Args:
        a: the first shape parameter, above 0.
        b: the second shape parameter, above 0.
        x: the upper limit, in [0, 1].
        complement: 1 - x, computed without cancellation.
    """
    a, b, x, y = jnp.broadcast_arrays(*(jnp.asarray(value, float) for value in (a, b, x, complement)))
    # The continued fraction converges quickly only in the lower tail, and I_x(a, b) = 1 - I_y(b, a).
    is_reflected = (b + 1) * x > (a + 1) * y
    a, b, x, y = (jnp.where(is_reflected, other, own) for own, other in ((a, b), (b, a), (x, y), (y, x)))
    share_a, share_b = a / (a + b), b / (a + b)
    deviation, sd = b * x - a * y, jnp.sqrt(a * share_b)
    distance = deviation / sd

    skew = (share_b**2 * _sum_log_series(deviation / a) - share_a**2 * _sum_log_series(-deviation / b)) / sd
    stretch = jnp.sqrt(1 + distance * skew)
    signed_root = distance * stretch
    asymptotic = ndtr(signed_root) - jnp.exp(-(signed_root**2) / 2 - _LOG_ROOT_TWO_PI) * skew / (stretch + stretch**2)
    is_asymptotic = (jnp.minimum(a, b) > _MIN_ASYMPTOTIC_SHAPE) & (jnp.abs(distance) < _MAX_ASYMPTOTIC_DISTANCE)

    # x^a y^b / B(a, b), with the large terms of Stirling's formula cancelled analytically.
    deviance = a * _compute_deviance(deviation / a, x / share_a) + b * _compute_deviance(-deviation / b, y / share_b)
    stirling_errors = _compute_stirling_error(jnp.stack([a + b, a, b]))
    power_term = sd * jnp.exp(stirling_errors[0] - stirling_errors[1:].sum(0) - deviance - _LOG_ROOT_TWO_PI)
    fraction = _evaluate_fraction(a, b, x, y, is_asymptotic | (power_term == 0))
    tail = jnp.where(is_asymptotic, asymptotic, power_term / fraction)
    return jnp.where(is_reflected, 1 - tail, tail)


def _sum_log_series(u: Array) -> Array:
    """Return h(u) for small `u`, where u - log(1 + u) = u^2 (1 + u h(u)) / 2."""
    total = jnp.zeros_like(u)
    for coefficient in _LOG_SERIES:
        total = total * u + coefficient
    return total


def _compute_deviance(u: Array, ratio: Array) -> Array:
    """Return u - log(1 + u), where `ratio` is 1 + u computed without cancellation."""
    return jnp.where(jnp.abs(u) < _MAX_SERIES_ARGUMENT, u**2 * (1 + u * _sum_log_series(u)) / 2, u - jnp.log(ratio))


def _compute_stirling_error(z: Array) -> Array:
    """Return log Gamma(z) minus Stirling's approximation to it."""
    inverse_square = 1 / z**2
    series = (1 / 12 - (1 / 360 - (1 / 1260 - inverse_square / 1680) * inverse_square) * inverse_square) / z
    return jnp.where(z > 15, series, gammaln(z) - (z - 0.5) * jnp.log(z) + z - _LOG_ROOT_TWO_PI)


def _evaluate_fraction(a: Array, b: Array, x: Array, y: Array, is_skipped: Array) -> Array:
    """Return x^a y^b / (B(a, b) I_x(a, b)) by Lentz's method, for the entries where `is_skipped` is false."""
    type State = tuple[Array, Array, Array, Array, Array]
    offset, tolerance = a * y - b * x + 1, 8 * np.finfo(a.dtype).eps

    def add_term(state: State) -> State:
        index, value, forward, backward, is_converged = state
        # Ratios come before products, which would overflow float32.
        common = index * ((b - index) / (a + (2 * index - 1)) * x)
        numerator = (a + (index - 1)) / (a + (2 * index - 1)) * ((a + b + (index - 1)) * x) * common
        denominator = index + common + (a + index) / (a + (2 * index + 1)) * (offset + index * (1 + y))
        forward, backward = denominator + numerator / forward, 1 / (denominator + numerator * backward)
        value = jnp.where(is_converged, value, value * forward * backward)
        return index + 1, value, forward, backward, is_converged | ~(jnp.abs(forward * backward - 1) > tolerance)

    def is_running(state: State) -> Array:
        return (state[0] <= _MAX_FRACTION_TERMS) & ~state[-1].all()

    first = a / (a + 1) * offset
    return lax.while_loop(is_running, add_term, (jnp.ones((), a.dtype), first, first, jnp.zeros_like(a), is_skipped))[1]
