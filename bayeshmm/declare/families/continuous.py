"""Families for real, positive and fractional measurements."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from bayeshmm.data.columns import refuse
from bayeshmm.data.table import Table
from bayeshmm.declare.families.exponential import ExponentialFamily, pack_statistics
from bayeshmm.declare.families.family import Arrays, Family, Residuals, Update, over_rows, parameter, root_of_ratio
from bayeshmm.declare.param import Setting
from bayeshmm.declare.roles import Summary
from bayeshmm.distributions.densities import ZeroMass
from bayeshmm.distributions.gaussian import LOG_ROOT_TWO_PI
from bayeshmm.kernels.semirings import safe_log


class Normal(Family):
    mean: Setting = parameter("location")
    sd: Setting = parameter("spread")

    support = constraints.real
    centred = True
    closed_forms: ClassVar = {"mean": "Normal", "sd": None}
    quadratic = ("mean",)

    def distribution(self, mean: Array, sd: Array) -> dist.Distribution:
        return dist.Normal(mean, sd, validate_args=False)

    def compute_residuals(self, values: Array, params: Arrays) -> Residuals:
        observed = ~jnp.isnan(values)
        return Residuals(
            jnp.where(observed[:, None], values[:, None] - params["mean"], 0), observed, params["sd"] ** -2
        )

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        observed = ~jnp.isnan(values)
        y, precision = jnp.where(observed, values, 0), update.params["sd"] ** -2
        # Matrix products, so that only the squares need an array of every row and state.
        total = jnp.matmul(weights.T, observed.astype(y.dtype), precision="highest")
        if len(precision) == 1:
            update("mean", jnp.matmul(weights.T, y, precision="highest") * precision[0], total * precision[0])
        else:
            trust = weights[..., None] * observed[:, None] * precision
            update("mean", over_rows(trust * y[:, None]), over_rows(trust))
        squares = jnp.where(observed[:, None], y[:, None] - update.params["mean"], 0) ** 2
        update("sd", over_rows(weights[..., None] * squares), total, root_of_ratio)


class StudentT(Family):
    mean: Setting = parameter("location")
    scale: Setting = parameter("spread")
    df: Setting = parameter("shape")

    support = constraints.real
    centred = True

    def distribution(self, mean: Array, scale: Array, df: Array) -> dist.Distribution:
        return dist.StudentT(df, mean, scale, validate_args=False)

    def estimate_columns(self, update: Update, y: Array, weights: Array) -> None:
        update("mean", over_rows(weights * y), over_rows(weights))
        update("scale", over_rows(weights * (y - update.params["mean"]) ** 2), over_rows(weights), root_of_ratio)


class LogNormal(Normal):
    """`mean` and `sd` are those of the logarithm."""

    support = constraints.positive
    expects = "values above zero"
    centred = False

    def distribution(self, mean: Array, sd: Array) -> dist.Distribution:
        return dist.LogNormal(mean, sd, validate_args=False)

    def summarize(self, values: np.ndarray) -> Summary:
        return Summary(np.log(values))

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        super().estimate(update, update.statistics["logs"].T, weights)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        return {"logs": values.__array_namespace__().log(values.T)}

    def compute_residuals(self, values: Array, params: Arrays) -> Residuals:
        return super().compute_residuals(params["logs"].T, params)

    def log_density(self, values: Array, params: Arrays) -> Array:
        observed, sd = ~jnp.isnan(params["logs"][:, None]), params["sd"].T
        logs = jnp.where(observed, params["logs"][:, None], 0)
        densities = -0.5 * ((logs - params["mean"].T) / sd) ** 2 - jnp.log(sd) - logs - LOG_ROOT_TWO_PI
        return jnp.where(observed, densities, 0).sum(0).T


class _MaybeZero(Family):
    """Positive values and, with `zero_mass`, exact zeros."""

    support = constraints.nonnegative
    expects = "no value below zero"
    closed_forms: ClassVar = {"zero_mass": "Beta"}

    def check(self, table: Table, column: str, values: np.ndarray) -> None:
        super().check(table, column, values)
        if "zero_mass" not in self.parameters:
            refuse(table, column, values == 0, f"{type(self).__name__} takes exact zeros only with zero_mass=True")

    def distribution(self, zero_mass: Array | None = None, **params: Array) -> dist.Distribution:
        positive = self.positive(**params)
        return positive if zero_mass is None else ZeroMass(positive, zero_mass)

    def positive(self, *args: Any, **params: Any) -> dist.Distribution:
        return super().distribution()


class Gamma(_MaybeZero, ExponentialFamily):
    mean: Setting = parameter("magnitude")
    sd: Setting = parameter("spread")
    zero_mass: Setting = parameter("probability", default=False)

    def positive(self, mean: Array, sd: Array) -> dist.Distribution:
        return dist.Gamma((mean / sd) ** 2, mean / sd**2, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        xp, positive = values.__array_namespace__(), values > 0
        zeros = [values == 0] if "zero_mass" in self.parameters else []
        return pack_statistics(positive, xp.where(positive, values, 0), xp.log(xp.where(positive, values, 1)), *zeros)

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        shape = (params["mean"] / params["sd"]) ** 2
        constant = shape * (params["log_mean"] - 2 * params["log_sd"]) - gammaln(shape)
        natural = [constant + params.get("log1m_zero_mass", 0), -shape / params["mean"], shape - 1]
        return natural + ([params["log_zero_mass"]] if "zero_mass" in params else [])

    def estimate_from_totals(self, update: Update, totals: Array) -> None:
        count, total, total_log, *zeros = totals
        if zeros:
            update("zero_mass", zeros[0], zeros[0] + count)
        update("mean", total, count)
        # Thom's (1958) approximation of the maximum likelihood shape.
        spread = jnp.maximum(jnp.log(total / count) - total_log / count, 0)
        variance = (total / count) ** 2 * 4 * spread / (1 + jnp.sqrt(1 + 4 * spread / 3))
        update("sd", jnp.where(count > 0, count * variance, 0), count, root_of_ratio)


class Weibull(_MaybeZero):
    shape: Setting = parameter("precision")
    scale: Setting = parameter("magnitude")
    zero_mass: Setting = parameter("probability", default=False)

    def positive(self, shape: Array, scale: Array) -> dist.Distribution:
        return dist.Weibull(scale, shape, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        xp = values.__array_namespace__()
        return {"logs": xp.log(xp.where(values > 0, values, 1).T)}

    def log_density(self, values: Array, params: Arrays) -> Array:
        y, logs, shape = values.T[:, None], params["logs"][:, None], params["shape"].T
        exponent = jnp.where(y > 0, shape * (logs - jnp.log(params["scale"].T)), 0)
        # An overflow on a row of no weight would make the whole gradient NaN.
        exponent = jnp.minimum(exponent, np.log(jnp.finfo(exponent.dtype).max) / 2)
        densities = jnp.log(shape) + exponent - jnp.exp(exponent) - logs
        zero_mass = params["zero_mass"].T if "zero_mass" in params else 0.0
        at_zero = jnp.where(y == 0, safe_log(zero_mass), 0)
        return jnp.where(y > 0, densities + safe_log(1 - zero_mass), at_zero).sum(0).T

    def estimate_columns(self, update: Update, y: Array, weights: Array) -> None:
        update("zero_mass", over_rows(weights * (y == 0)), over_rows(weights))
        update("scale", over_rows(weights * y), over_rows(weights * (y > 0)))


class Exponential(ExponentialFamily):
    rate: Setting = parameter("inverse_magnitude")

    support = constraints.nonnegative
    expects = "no value below zero"
    closed_forms: ClassVar = {"rate": "Gamma"}

    def distribution(self, rate: Array) -> dist.Distribution:
        return dist.Exponential(rate, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        return pack_statistics(values >= 0, values.__array_namespace__().nan_to_num(values))

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        return [params["log_rate"], -params["rate"]]

    def estimate_from_totals(self, update: Update, totals: Array) -> None:
        update("rate", *totals)


class Beta(ExponentialFamily):
    """The shapes are `mean * concentration` and `(1 - mean) * concentration`."""

    mean: Setting = parameter("probability")
    concentration: Setting = parameter("precision")

    support = constraints.open_interval(0.0, 1.0)
    expects = "values strictly between 0 and 1"

    def distribution(self, mean: Array, concentration: Array) -> dist.Distribution:
        return dist.Beta(mean * concentration, (1 - mean) * concentration, validate_args=False)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        xp, observed = values.__array_namespace__(), values > 0
        return pack_statistics(observed, xp.log(xp.where(observed, values, 1)), xp.log1p(-xp.nan_to_num(values)))

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        concentration = params["concentration"]
        first, second = params["mean"] * concentration, (1 - params["mean"]) * concentration
        return [gammaln(concentration) - gammaln(first) - gammaln(second), first - 1, second - 1]

    def estimate_from_totals(self, update: Update, totals: Array) -> None:
        """The geometric means of y and 1 - y approximate the maximum likelihood shapes."""
        count = totals[0]
        first, second = jnp.exp(jnp.nan_to_num(totals[1:] / count))
        update("mean", count * (1 - second), count * (2 - first - second))
        update("concentration", count * (2 - first - second), 2 * count * jnp.maximum(1 - first - second, 0))
