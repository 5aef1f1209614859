"""Densities that NumPyro lacks, or has to fewer digits than a long series needs."""

from functools import reduce
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from bayeshmm.kernels.semirings import safe_log

_LARGE_POISSON_RATE = 1000
_STIRLING_SHIFT = 6  # from here up, these terms of the series are within 1e-13
_STIRLING_SERIES = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


class WrappedCauchy(dist.Distribution):
    """f(x) = (1 - r^2) / (2 pi (1 + r^2 - 2 r cos(x - loc))), where r is the concentration."""

    arg_constraints: ClassVar = {"loc": constraints.real, "concentration": constraints.unit_interval}  # type: ignore[misc]
    support = constraints.circular

    def __init__(self, loc: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        self.loc, self.concentration = loc, concentration
        super().__init__(jnp.broadcast_shapes(jnp.shape(loc), jnp.shape(concentration)), validate_args=validate_args)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        r = self.concentration
        distance = (1 - r) ** 2 + 4 * r * jnp.sin((value - self.loc) / 2) ** 2
        return jnp.log1p(-(r**2)) - jnp.log(2 * jnp.pi * distance)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        r = self.concentration
        angle = self.loc + 2 * jnp.arctan((1 - r) / (1 + r) * jax.random.cauchy(key, self.shape(sample_shape)))
        return jnp.arctan2(jnp.sin(angle), jnp.cos(angle))


class ZeroMass(dist.Distribution):
    """Exactly zero with probability `mass`, and otherwise a draw from a positive distribution."""

    arg_constraints: ClassVar = {"mass": constraints.unit_interval}  # type: ignore[misc]
    pytree_data_fields = ("positive", "mass")
    support = constraints.nonnegative

    def __init__(self, positive: dist.Distribution, mass: Any) -> None:
        self.positive, self.mass = positive, mass
        super().__init__(jnp.broadcast_shapes(positive.batch_shape, jnp.shape(mass)), validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        zero = value == 0
        density = jnp.where(zero, 0, self.positive.log_prob(jnp.where(zero, 1, value)))
        return density + jnp.log(jnp.where(zero, self.mass, 1 - self.mass))

    def cdf(self, value: Any) -> Array:
        return self.mass + (1 - self.mass) * jnp.where(value == 0, 0, self.positive.cdf(value))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        zero_key, positive_key = jax.random.split(key)
        zero = jax.random.bernoulli(zero_key, self.mass, self.shape(sample_shape))
        return jnp.where(zero, 0, self.positive.expand(self.batch_shape).sample(positive_key, sample_shape))


def _compute_stirling_error(x: Array) -> Array:
    """Return log Gamma(x) less Stirling's approximation, which is small where log Gamma has lost its digits.

    It and its derivative also cost a fraction of XLA's log Gamma and digamma.
    """
    is_small = x < _STIRLING_SHIFT
    small, inverse = jnp.where(is_small, x, 1), 1 / jnp.where(is_small, x + _STIRLING_SHIFT, x)
    series = reduce(lambda total, coefficient: total * inverse**2 + coefficient, _STIRLING_SERIES, 0 * x) * inverse
    shifted = small + _STIRLING_SHIFT
    rising = reduce(jnp.multiply, (shifted / (small + step) for step in range(1, _STIRLING_SHIFT)))
    recurrence = (small + 0.5) * jnp.log(shifted / small) + jnp.log(rising) - _STIRLING_SHIFT
    return series + jnp.where(is_small, recurrence, 0)


def compute_negative_binomial_kernel(count: Array, mean: Array, size: Array) -> Array:
    """Return the log mass plus log(count!), in a form that keeps its digits as `size` tends to infinity."""
    is_above = count > mean
    relative_gap = jnp.where(is_above, count - mean, mean - count) / (size + jnp.where(is_above, mean, count))
    log_ratio = jnp.where(is_above, 1, -1) * jnp.log1p(relative_gap)  # of count + size to mean + size
    correction = _compute_stirling_error(count + size) - _compute_stirling_error(size) - 0.5 * jnp.log1p(count / size)
    return (count + size) * log_ratio + count * (jnp.where(count == 0, 0, safe_log(mean)) - 1) + correction


class Poisson(dist.Poisson):
    """JAX's exact sampler works in float32, which distorts it at large rates, where its approximate one is sharp."""

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        shape, is_large = self.shape(sample_shape), self.rate > _LARGE_POISSON_RATE
        exact = jax.random.poisson(key, jnp.where(is_large, 0, self.rate), shape)
        return jnp.where(is_large, jax.random.poisson(key, self.rate, shape, method="approximate"), exact)


class NegativeBinomial(dist.NegativeBinomial2):
    """By its mean and concentration. NumPyro's density loses its digits as it tends to the Poisson distribution."""

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        size = jnp.asarray(self.concentration, float)
        return compute_negative_binomial_kernel(value, jnp.asarray(self.mean), size) - gammaln(value + 1)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        gamma_key, poisson_key = jax.random.split(key)
        rate = dist.Gamma(self.concentration, self.rate, validate_args=False).sample(gamma_key, sample_shape)
        return Poisson(rate, validate_args=False).sample(poisson_key)
