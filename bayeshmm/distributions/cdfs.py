"""Cumulative distribution functions of NumPyro distributions, at a cost that does not grow with the counts."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from jax.typing import ArrayLike
from numpyro.distributions import conjugate, discrete

from bayeshmm.distributions import densities
from bayeshmm.distributions.incomplete_beta import compute_incomplete_beta
from bayeshmm.errors import ModelError

_SINH_GRID = np.linspace(-5, 5, 101)


def compute_cdf(distribution: Any, value: Array) -> Array:
    """Return P(Y <= value), which is 0 below the support and 1 above it.

    Args:
        distribution: a NumPyro distribution with a scalar event.
        value: floats, which are whole numbers if `distribution` is discrete.
    """
    while isinstance(distribution, dist.ExpandedDistribution | dist.MaskedDistribution):
        distribution = distribution.base_dist
    if isinstance(distribution, dist.MixtureSameFamily):
        return (
            distribution.mixing_distribution.probs * compute_cdf(distribution.component_distribution, value[..., None])
        ).sum(-1)
    if isinstance(distribution, dist.MixtureGeneral):
        weights, components = distribution.mixing_distribution.probs, distribution.component_distributions
        return sum(
            (weights[..., index] * compute_cdf(item, value) for index, item in enumerate(components)), jnp.zeros(())
        )
    support = distribution.support
    low, high = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    if type(distribution) in _CDFS:
        cdf = _CDFS[type(distribution)](distribution, jnp.clip(value, low, high))
    elif type(distribution).cdf is not dist.Distribution.cdf:
        cdf = distribution.cdf(jnp.clip(value, low, high))
    elif support.is_discrete:
        cdf = _sum_masses(distribution, jnp.minimum(value, high))
    else:
        raise ModelError(f"Residuals need a cdf, and {type(distribution).__name__} has none.")
    return jnp.where(value < low, 0, jnp.where(value >= high, 1, cdf))


def _compute_gamma_poisson_cdf(concentration: ArrayLike, rate: ArrayLike, count: Array) -> Array:
    rate = jnp.asarray(rate, float)
    return compute_incomplete_beta(concentration, count + 1, 1 / (1 + 1 / rate), 1 / (1 + rate))


def _compute_poisson_cdf(poisson: Any, count: Array) -> Array:
    """A negative binomial whose overdispersion is below the rounding error is a Poisson distribution."""
    concentration = jnp.add(1, poisson.rate) / np.finfo(count.dtype).eps
    return _compute_gamma_poisson_cdf(concentration, concentration / poisson.rate, count)


def _compute_negative_binomial_cdf(distribution: Any, count: Array) -> Array:
    return _compute_gamma_poisson_cdf(distribution.concentration, distribution.rate, count)


def _get_probabilities(distribution: Any) -> tuple[Array, Array]:
    """Return the success and failure probabilities, from the argument that the distribution was given."""
    if "logits" in distribution.arg_constraints:
        return jax.nn.sigmoid(distribution.logits), jax.nn.sigmoid(-distribution.logits)
    return distribution.probs, 1 - distribution.probs


def _compute_binomial_cdf(binomial: Any, count: Array) -> Array:
    success, failure = _get_probabilities(binomial)
    return compute_incomplete_beta(jnp.maximum(binomial.total_count - count, 1), count + 1, failure, success)


def _compute_bernoulli_cdf(bernoulli: Any, count: Array) -> Array:
    return jnp.where(count < 0, 0, jnp.where(count < 1, _get_probabilities(bernoulli)[1], 1))


def _compute_geometric_cdf(geometric: Any, count: Array) -> Array:
    return -jnp.expm1((count + 1) * jnp.log1p(-_get_probabilities(geometric)[0]))


def _compute_categorical_cdf(categorical: Any, code: Array) -> Array:
    return jnp.where(jnp.arange(categorical.probs.shape[-1]) <= code[..., None], categorical.probs, 0).sum(-1)


def _compute_zero_inflated_cdf(distribution: Any, count: Array) -> Array:
    return distribution.gate * (count >= 0) + (1 - distribution.gate) * compute_cdf(distribution.base_dist, count)


def _compute_hurdle_cdf(hurdle: Any, value: Array) -> Array:
    base = hurdle.base_dist
    at_zero = jnp.exp(base.log_prob(0)) if base.support.is_discrete else 0.0
    return hurdle.gate + (1 - hurdle.gate) * jnp.maximum(compute_cdf(base, value) - at_zero, 0) / (1 - at_zero)


def _compute_beta_binomial_cdf(distribution: Any, count: Array) -> Array:
    failures = jnp.maximum(distribution.total_count - count, 1)
    return _compare_betas(distribution.concentration1, distribution.concentration0, count + 1, failures)


def _compute_beta_negative_binomial_cdf(distribution: Any, count: Array) -> Array:
    return _compare_betas(distribution.concentration1, distribution.concentration0, count + 1, distribution.n)


def _compare_betas(*shapes: ArrayLike) -> Array:
    """Return P(U < V) for independent U ~ Beta(*shapes[:2]) and V ~ Beta(*shapes[2:]).

    The cdf of the wider variable is integrated over the logit of the narrower, by the trapezoidal rule on a sinh grid.
    """
    a, b, c, d = jnp.broadcast_arrays(*(jnp.asarray(shape, float) for shape in shapes))
    # P(U < V) = P(1 - V < 1 - U), so V can be made the narrower.
    is_swapped = 1 / a + 1 / b < 1 / c + 1 / d
    a, b, c, d = (jnp.where(is_swapped, other, own) for own, other in ((a, d), (b, c), (c, b), (d, a)))
    mode, width = jnp.log(c / d), jnp.sqrt(1 / c + 1 / d)

    def add_node(totals: Array, node: Array) -> tuple[Array, None]:
        offset = width * jnp.sinh(node)
        log_density = -c * jnp.log1p(d / (c + d) * jnp.expm1(-offset)) - d * jnp.log1p(c / (c + d) * jnp.expm1(offset))
        weight = jnp.cosh(node) * jnp.exp(log_density)
        cdf = compute_incomplete_beta(a, b, jax.nn.sigmoid(mode + offset), jax.nn.sigmoid(-mode - offset))
        return totals + jnp.stack([weight * cdf, weight]), None

    totals, _ = lax.scan(add_node, jnp.zeros((2, *a.shape)), jnp.asarray(_SINH_GRID, float))
    return totals[0] / totals[1]


def _sum_masses(distribution: Any, value: Array) -> Array:
    """Return the cdf of a user-defined discrete distribution that has only `log_prob`, in one pass for each count."""
    low = getattr(distribution.support, "lower_bound", 0)

    def add_mass(count: Array, total: Array) -> Array:
        return total + jnp.where((low <= count) & (count <= value), jnp.exp(distribution.log_prob(count)), 0)

    total = jnp.zeros(jnp.broadcast_shapes(value.shape, distribution.batch_shape))
    return lax.fori_loop(jnp.min(low).astype(int), value.max().astype(int) + 1, add_mass, total)


# By exact type, since a subclass may define another distribution.
_CDFS: dict[type, Callable[[Any, Array], Array]] = {
    **dict.fromkeys((discrete.Poisson, densities.Poisson), _compute_poisson_cdf),
    conjugate.BetaBinomial: _compute_beta_binomial_cdf,
    conjugate.BetaNegativeBinomial: _compute_beta_negative_binomial_cdf,
    **dict.fromkeys((discrete.BernoulliProbs, discrete.BernoulliLogits), _compute_bernoulli_cdf),
    **dict.fromkeys((discrete.BinomialProbs, discrete.BinomialLogits), _compute_binomial_cdf),
    **dict.fromkeys((discrete.GeometricProbs, discrete.GeometricLogits), _compute_geometric_cdf),
    **dict.fromkeys(
        (discrete.CategoricalProbs, discrete.CategoricalLogits, discrete.OrderedLogistic), _compute_categorical_cdf
    ),
    **dict.fromkeys(
        (discrete.ZeroInflatedProbs, discrete.ZeroInflatedLogits, discrete.ZeroInflatedPoisson),
        _compute_zero_inflated_cdf,
    ),
    **dict.fromkeys((discrete.HurdleProbs, discrete.HurdleLogits, discrete.HurdlePoisson), _compute_hurdle_cdf),
    **dict.fromkeys(
        (
            conjugate.GammaPoisson,
            conjugate.NegativeBinomialProbs,
            conjugate.NegativeBinomialLogits,
            conjugate.NegativeBinomial2,
            densities.NegativeBinomial,
        ),
        _compute_negative_binomial_cdf,
    ),
}
