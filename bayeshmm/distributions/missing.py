"""Scoring values that may be missing under any NumPyro distribution."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.distributions import constraints

from bayeshmm.distributions.cdfs import compute_cdf
from bayeshmm.distributions.gaussian import marginal_log_density
from bayeshmm.errors import ModelError

_ELEMENTWISE = (dist.Normal, dist.StudentT, dist.LogNormal, dist.Gamma, dist.Exponential, dist.Poisson, dist.VonMises)


def unexpanded(distribution: dist.Distribution) -> dist.Distribution:
    while isinstance(distribution, dist.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def as_column(distribution: dist.Distribution) -> dist.Distribution | None:
    """A common scalar distribution with a last batch axis of one, or None for any other.

    That lets rows lie along the last axis, where XLA vectorises the density and the sums in its gradient.
    """
    if type(distribution) not in _ELEMENTWISE:
        return None
    return type(distribution)(**{name: jnp.expand_dims(value, -1) for name, value in distribution.get_args().items()})


def log_prob_or_zero(distribution: dist.Distribution, values: Array) -> Array:
    """`log_prob`, with zero where a value is NaN and minus infinity outside the support.

    A missing value is replaced before the density sees it: masking afterwards would leave a NaN gradient.
    A partly missing vector scores its observed part, or NaN where that has no closed form.
    """
    base = unexpanded(distribution)
    if isinstance(base, dist.Independent):
        scores = log_prob_or_zero(base.base_dist, values).sum(tuple(range(-base.reinterpreted_batch_ndims, 0)))
        return jnp.broadcast_to(scores, jnp.broadcast_shapes(scores.shape, distribution.batch_shape))
    if isinstance(base, dist.MaskedDistribution):  # a masked value is a missing one, even outside the support
        mask = jnp.expand_dims(base._mask, range(-base.event_dim, 0))
        return log_prob_or_zero(base.base_dist.expand(distribution.batch_shape), jnp.where(mask, values, jnp.nan))
    support = distribution.support
    if support is constraints.circular:
        values = jnp.arctan2(jnp.sin(values), jnp.cos(values))
    if any(np.ndim(bound) for bound in jax.tree.leaves(support)):  # the bounds may differ by state
        values = _broadcast_values(distribution, values)
    event_axes = tuple(range(-distribution.event_dim, 0))
    missing = jnp.isnan(values)
    valid = support.check(values) & ~missing.any(event_axes)
    safe = jnp.where(jnp.expand_dims(valid, event_axes), values, support.feasible_like(values))
    scores = distribution.log_prob(safe.astype(int) if support.is_discrete else safe)
    scores = jnp.where(valid, scores, jnp.where(missing.all(event_axes), 0, -jnp.inf))
    if not event_axes:
        return scores
    partial = missing.any(event_axes) & ~missing.all(event_axes)
    if isinstance(base, dist.MultivariateNormal):
        return lax.cond(partial.any(), lambda: _marginal_normal(base, values, scores), lambda: scores)
    return jnp.where(partial, jnp.nan, scores)


def _marginal_normal(normal: dist.MultivariateNormal, values: Array, like: Array) -> Array:
    size = values.shape[-1]
    observed = jnp.broadcast_to(~jnp.isnan(values), (*like.shape, size)).reshape(-1, size)
    residual = jnp.broadcast_to(jnp.nan_to_num(values) - normal.loc, (*like.shape, size)).reshape(-1, 1, size)
    cov = normal.scale_tril @ normal.scale_tril.mT
    cov = jnp.broadcast_to(cov, (*like.shape, size, size)).reshape(-1, 1, size, size)
    return marginal_log_density(residual, cov, observed, jnp.arange(len(observed))).reshape(like.shape)


def cdf_bounds(distribution: dist.Distribution, values: Array) -> Array:
    """P(Y < y) and P(Y <= y) of each independent column, along two new last axes of shape (columns, 2)."""
    base, support = distribution, distribution.support
    while isinstance(base, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        base = base.base_dist
    if base.event_dim:
        raise ModelError(f"Residuals need a cdf, and {type(base).__name__} has none.")
    y = _broadcast_values(distribution, jnp.asarray(values, float))
    y = jnp.where(jnp.isnan(y), support.feasible_like(y), y)
    if support.is_discrete:
        lower, upper = compute_cdf(base, jnp.stack([y - 1, y]))
    else:
        upper = compute_cdf(base, y)
        lower = jnp.where((y == 0) & (base.support is constraints.nonnegative), 0, upper)
    return jnp.stack([lower, upper], -1).reshape(*y.shape[: y.ndim - distribution.event_dim], -1, 2)


def _broadcast_values(distribution: dist.Distribution, values: Array) -> Array:
    return jnp.broadcast_to(values, jnp.broadcast_shapes(values.shape, distribution.shape()))
