"""The multivariate normal family, and mixtures of it."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from numpyro.distributions import constraints

from bayeshmm.declare.families.family import Arrays, Family, Residuals, Update, parameter
from bayeshmm.declare.param import Setting
from bayeshmm.distributions.gaussian import (
    LOG_ROOT_TWO_PI,
    marginal_log_density,
    multiply_by_block,
    observed_part,
    whitener,
)
from bayeshmm.errors import ModelError
from bayeshmm.kernels.fusion import across_batch, by_block
from bayeshmm.kernels.matrices import each_matrix
from bayeshmm.kernels.semirings import log_sum_exp, safe_log

_FORMS = ("full", "diag", "tied", "spherical")
_MANY_COLUMNS = 8


def _matmul(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")


def _sum_columns(terms: Array) -> Array:
    """As a product, which XLA vectorises where it does not a sum over the last axis."""
    size = terms.shape[-1]
    return _matmul(terms.reshape(-1, size), jnp.ones(size, terms.dtype)).reshape(terms.shape[:-1])


def _get_block_patterns(params: Arrays) -> Array:
    return params.get("block_patterns", params["pattern"])


class _Gaussians(Family):
    """Normal densities for "units": cells, or the components of cells."""

    support = constraints.real
    multivariate = True
    centred = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.options["covariance"] not in _FORMS:
            raise ModelError(f"covariance is {self.options['covariance']!r}, but it must be one of {_FORMS}.")

    @property
    def correlated(self) -> bool:
        return self.options["covariance"] in ("full", "tied")

    @staticmethod
    def _units(params: Arrays) -> tuple[Array, Array]:
        """Means of shape (1 or rows, units, columns), and covariances of shape (units, columns, columns)."""
        size = params["cov"].shape[-1]
        return params["mean"].reshape(len(params["mean"]), -1, size), params["cov"].reshape(-1, size, size)

    def _unit_scores(self, values: Array, params: Arrays) -> Array:
        mean, cov = self._units(params)
        if "patterns" in params and self.correlated:
            residual = self.filled(values)[0] - mean
            return marginal_log_density(residual, cov[None], params["patterns"], _get_block_patterns(params))
        scores = self._correlated_scores if self.correlated else self._independent_scores
        return scores(values, mean, cov).reshape(len(values), len(cov))

    def _independent_scores(self, values: Array, mean: Array, cov: Array) -> Array:
        """Residuals come before squares: expanding the square loses a narrow state far from the origin."""
        variances = jnp.diagonal(cov, axis1=1, axis2=2)
        slopes, constants = -0.5 / variances, 0.5 * jnp.log(variances) + LOG_ROOT_TWO_PI

        def scores(values: Array, mean: Array) -> Array:
            y, observed = self.filled(values)
            return _sum_columns(jnp.where(observed, (y - mean) ** 2 * slopes - constants, 0))

        return by_block(scores, mean[0].size, values, mean)

    def _correlated_scores(self, values: Array, mean: Array, cov: Array) -> Array:
        inverse, log_determinant = whitener(cov)
        size = cov.shape[-1]
        if len(mean) > 1:
            y, observed = self.filled(values)
            white = _matmul(inverse, jnp.moveaxis(y - mean, 0, -1))
            return jnp.where(observed[..., 0], log_determinant - 0.5 * (white**2).sum(1).T - size * LOG_ROOT_TWO_PI, 0)
        side_by_side = inverse.reshape(-1, size).T

        def scores(values: Array) -> Array:
            y, observed = self.filled(values)
            white = _matmul(y[:, 0], side_by_side).reshape(len(y), -1, size) - white_mean
            scores = log_determinant - 0.5 * _sum_columns(white**2) - size * LOG_ROOT_TWO_PI
            return jnp.where(observed[..., 0], scores, 0)

        white_mean = jnp.einsum("uij,tuj->tui", inverse, mean, precision="highest")
        return by_block(scores, mean[0].size, values)

    def _impute_residuals(self, values: Array, params: Arrays) -> tuple[Array, Array]:
        """Return each unit's residuals, with missing entries at their conditional means, and for each pattern of
        missing entries their conditional covariance."""
        (y, observed), (mean, cov) = self.filled(values), self._units(params)
        patterns = params["patterns"][:, None]
        inverse = whitener(observed_part(cov, patterns))[0]
        gain = _matmul(cov, _matmul(inverse.mT, inverse)) * patterns[:, :, None]
        residual = jnp.where(observed, y - mean, 0)
        imputed = multiply_by_block(gain[_get_block_patterns(params)], residual)
        conditional = jnp.where(patterns[..., None] | patterns[:, :, None], 0, cov - _matmul(gain, cov))
        return jnp.where(observed, residual, imputed), conditional

    def _estimate_partly_missing(self, update: Update, values: Array, weights: Array) -> None:
        """The EM step that treats missing entries as latent (Dempster, Laird and Rubin, 1977, section 4.1.3)."""
        weights = weights * ~jnp.isnan(values).all(-1, keepdims=True)
        shape, mean = update.params["mean"].shape[1:], self._units(update.params)[0]
        residual, conditional = self._impute_residuals(values, update.params)
        totals = jnp.broadcast_to(weights.sum(0)[:, None], mean.shape[1:]).reshape(shape)
        update("mean", (weights[..., None] * (mean + residual)).sum(0).reshape(shape), totals)
        residual += mean - self._units(update.params)[0]
        pattern_weights = jax.ops.segment_sum(weights, update.params["pattern"], len(conditional))
        scatters = jnp.einsum("tui,tuj->uij", weights[..., None] * residual, residual, precision="highest")
        scatters += (pattern_weights[..., None, None] * conditional).sum(0)
        update("cov", scatters.reshape(*shape, -1), totals)

    def _estimate_units(self, update: Update, values: Array, weights: Array) -> None:
        if "patterns" in update.params and self.correlated:
            self._estimate_partly_missing(update, values, weights)
            return

        def moments(values: Array, weights: Array) -> list[Array]:
            y, observed = (part[:, 0] for part in self.filled(values))
            return [_matmul(weights.T, power) for power in (observed.astype(y.dtype), y, y**2)]

        shape = update.params["mean"].shape[1:]
        totals, sums, squares = (part.sum(0) for part in by_block(moments, 4 * shape[-1], values, weights))
        precision = 1 / jnp.diagonal(self._units(update.params)[1], axis1=1, axis2=2)
        update("mean", (precision * sums).reshape(shape), (precision * totals).reshape(shape))

        mean = self._units(update.params)[0]

        def from_residuals() -> Array:
            return by_block(self._scatters, 4 * shape[-1], values, weights, mean).sum(0)

        if self.correlated or len(mean) > 1 or shape[-1] < _MANY_COLUMNS:
            scatters = from_residuals()
        else:
            # The expanded square needs no second pass, but serves only where it keeps three quarters of the digits.
            expanded = squares - 2 * mean[0] * sums + mean[0] ** 2 * totals
            safe = (squares * jnp.finfo(squares.dtype).eps ** 0.25 <= expanded).all()
            scatters = jax.lax.cond(across_batch(safe), lambda: expanded, from_residuals)
        scatters = scatters if self.correlated else jax.vmap(jnp.diag)(scatters)
        update("cov", scatters.reshape(*shape, -1), totals.reshape(shape))

    def _scatters(self, values: Array, weights: Array, mean: Array) -> Array:
        """Each unit's weighted products of residuals; only the squares, for independent columns."""
        y, observed = self.filled(values)

        def scatter(unit: tuple[Array, Array]) -> Array:
            mean, weight = unit
            residual = jnp.where(observed[:, 0], y[:, 0] - mean, 0)
            if self.correlated:
                return _matmul((weight[:, None] * residual).T, residual)
            return _matmul(weight, residual**2)

        return jax.lax.map(scatter, (mean.swapaxes(0, 1), weights.T))

    def _sample_units(self, key: Array, values: Array, params: Arrays) -> Array:
        (y, observed), (mean, cov) = self.filled(values), self._units(params)
        noise = jax.random.normal(key, values.shape, values.dtype)
        roots = each_matrix(jnp.linalg.cholesky, cov)
        drawn = mean + jnp.einsum("uij,tj->tui", roots, noise, precision="highest")
        if "patterns" not in params:
            return drawn
        gain = _matmul(cov, jnp.linalg.inv(observed_part(cov, params["patterns"][:, None])))[params["pattern"]]
        return drawn + (gain * jnp.where(observed, y - drawn, 0)[:, :, None]).sum(-1)

    def _unit_cdfs(self, values: Array, params: Arrays) -> Array:
        """Those of each column alone."""
        mean, cov = self._units(params)
        return ndtr((self.filled(values)[0] - mean) / jnp.sqrt(jnp.diagonal(cov, axis1=1, axis2=2)))


class MultivariateNormal(_Gaussians):
    """`covariance` is "full", "diag", "tied" (full, and the same in all states) or "spherical"."""

    mean: Setting = parameter("location")
    cov: Setting = parameter("covariance", axes=("column", "other_column"))
    covariance: str = "full"

    closed_forms: ClassVar = {"mean": None, "cov": None}
    quadratic = ("mean",)

    def log_density(self, values: Array, params: Arrays) -> Array:
        return self._unit_scores(values, params)

    def compute_residuals(self, values: Array, params: Arrays) -> Residuals:
        (y, observed), (mean, cov) = self.filled(values), self._units(params)
        residual = jnp.where(observed, y - mean, 0)
        if not self.correlated:
            return Residuals(residual, observed[:, 0], 1 / jnp.diagonal(cov, axis1=1, axis2=2)[None])
        if "patterns" in params:
            residual = self._impute_residuals(values, params)[0]
        inverse = whitener(cov)[0]
        return Residuals(residual, observed.any(-1), _matmul(inverse.mT, inverse)[None])

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        self._estimate_units(update, values, weights)

    def sample(self, key: Array, values: Array, params: Arrays) -> Array:
        return self._sample_units(key, values, params)

    def cdfs(self, values: Array, params: Arrays) -> tuple[Array, Array]:
        return (self._unit_cdfs(values, params),) * 2


class GaussianMixture(_Gaussians):
    """A mixture of `components` multivariate normals in each state."""

    components: int = 2
    covariance: str = "diag"
    weights: Setting = parameter("simplex", axes=("component",))
    mean: Setting = parameter("location", axes=("component", "column"))
    cov: Setting = parameter("covariance", axes=("component", "column", "other_column"))

    closed_forms: ClassVar = {"weights": "Dirichlet", "mean": None, "cov": None}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.components, int | np.integer) or self.components < 1:
            raise ModelError(f"components is {self.components!r}, but it must be a whole number above 0.")

    def labels(self, axis: str) -> list[Any]:
        return list(range(self.components))

    def _by_component(self, array: Array) -> Array:
        return array.reshape(len(array), -1, self.components, *array.shape[2:])

    def _joint(self, values: Array, params: Arrays) -> Array:
        return self._by_component(self._unit_scores(values, params)) + safe_log(params["weights"])

    def log_density(self, values: Array, params: Arrays) -> Array:
        return log_sum_exp(self._joint(values, params))

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        seen = ~jnp.isnan(values).all(-1, keepdims=True)
        shares = (weights * seen)[..., None] * jax.nn.softmax(self._joint(values, update.params))
        update("weights", shares.sum(0))
        self._estimate_units(update, values, shares.reshape(len(values), -1))

    def sample(self, key: Array, values: Array, params: Arrays) -> Array:
        component_key, noise_key = jax.random.split(key)
        component = jax.random.categorical(component_key, self._joint(values, params))
        drawn = self._by_component(self._sample_units(noise_key, values, params))
        return jnp.take_along_axis(drawn, component[..., None, None], 2)[:, :, 0]

    def cdfs(self, values: Array, params: Arrays) -> tuple[Array, Array]:
        return ((self._by_component(self._unit_cdfs(values, params)) * params["weights"][..., None]).sum(2),) * 2
