"""Families for angles, in radians."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import i0e, i1e
from numpyro.distributions import constraints

from bayeshmm.data.columns import refuse
from bayeshmm.data.table import Table
from bayeshmm.data.tracks import wrap_angle
from bayeshmm.declare.families.exponential import ExponentialFamily, pack_statistics, sum_weighted
from bayeshmm.declare.families.family import Arrays, Family, Update, parameter
from bayeshmm.declare.param import Setting
from bayeshmm.distributions.densities import WrappedCauchy as WrappedCauchyDistribution

_TURN = 2 * np.pi + 0.02  # with room for angles that were rounded


class _Circular(Family, ABC):
    support = constraints.circular

    def check(self, table: Table, column: str, values: np.ndarray) -> None:
        """Radians may lie on any branch, but angles that spread over several turns are degrees."""
        seen = values[~np.isnan(values)]
        if len(seen):
            whole = (seen == seen.round()).all()
            turns = 1 if whole else 4 if np.ptp(seen) <= _TURN else 2.5
            advice = "angles must be radians, and these look like degrees. Convert them with numpy.radians"
            refuse(table, column, np.abs(values) > turns * _TURN, advice)

    def _estimate(self, update: Update, weights: Array, pull: Array) -> tuple[Array, Array]:
        """Update the mean, and return the resultant about it and the total weight."""
        observed, cos, sin = update.statistics["statistics"]
        update("mean", sum_weighted(weights, pull, sin), sum_weighted(weights, pull, cos), jnp.arctan2)
        mean = update.params["mean"]
        resultant = sum_weighted(weights, jnp.cos(mean), cos) + sum_weighted(weights, jnp.sin(mean), sin)
        return resultant, sum_weighted(weights, jnp.ones_like(mean[:1]), observed)

    def compute_statistics(self, values: Any, inputs: Arrays) -> dict[str, Any]:
        xp = values.__array_namespace__()
        return pack_statistics(~xp.isnan(values), xp.nan_to_num(xp.cos(values)), xp.nan_to_num(xp.sin(values)))

    @abstractmethod
    def _cdf_about_mean(self, angle: Array, concentration: Array) -> Array:
        """The mass between the mean and an angle within half a turn of it: negative below the mean."""

    def cdfs(self, values: Array, params: Arrays) -> tuple[Array, Array]:
        """Counted from -pi."""
        y, _ = self.filled(values)
        ends = (self._cdf_about_mean(wrap_angle(x - params["mean"]), params["concentration"]) for x in (y, -jnp.pi))
        cdf = jnp.mod(next(ends) - next(ends), 1)
        return cdf, cdf


class VonMises(_Circular, ExponentialFamily):
    mean: Setting = parameter("angle")
    concentration: Setting = parameter("precision")

    closed_forms: ClassVar = {"mean": None, "concentration": None}

    def distribution(self, mean: Array, concentration: Array) -> dist.Distribution:
        return dist.VonMises(mean, concentration, validate_args=False)

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        mean, concentration = params["mean"], params["concentration"]
        constant = -concentration - jnp.log(2 * jnp.pi * i0e(concentration))
        return [constant, concentration * jnp.cos(mean), concentration * jnp.sin(mean)]

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        update("concentration", *self._estimate(update, weights, update.params["concentration"]), _concentration)

    def _cdf_about_mean(self, angle: Array, concentration: Array) -> Array:
        nodes, weights = np.polynomial.legendre.leggauss(32)
        reach = 12 / jnp.sqrt(concentration)  # no mass lies further out
        half = jnp.clip(angle, -reach, reach) / 2
        terms = jnp.exp(concentration[..., None] * (jnp.cos(half[..., None] * (nodes + 1)) - 1))
        return half * (terms @ weights) / (2 * jnp.pi * i0e(concentration))


def _concentration(above: Array, below: Array) -> Array:
    """Solve I1(k) / I0(k) = the mean resultant length, by Newton's method from a close guess."""
    length = jnp.clip(above / below, 1e-8, 1 - 4 * jnp.finfo(above.dtype).eps)

    def refine(_: int, k: Array) -> Array:
        ratio = i1e(k) / i0e(k)
        return jnp.where(k < 1e4, k - (ratio - length) / (1 - ratio**2 - ratio / k), k)

    guess = jnp.where(length < 0.9999, length * (2 - length**2) / (1 - length**2), 0.5 / (1 - length) + 0.25)
    return jax.lax.fori_loop(0, 4, refine, guess)


class WrappedCauchy(_Circular):
    """`concentration` is the mean resultant length, between 0 and 1."""

    mean: Setting = parameter("angle")
    concentration: Setting = parameter("probability")

    def distribution(self, mean: Array, concentration: Array) -> dist.Distribution:
        return WrappedCauchyDistribution(mean, concentration, validate_args=False)

    def log_density(self, values: Array, params: Arrays) -> Array:
        (observed, cos, sin), mean, length = (
            (statistic[:, None] for statistic in params["statistics"]),
            params["mean"].T,
            params["concentration"].T,
        )
        distance = (cos - length * jnp.cos(mean)) ** 2 + (sin - length * jnp.sin(mean)) ** 2
        distance = jnp.where(observed > 0, distance, 1)
        return jnp.where(observed > 0, jnp.log1p(-(length**2)) - jnp.log(2 * jnp.pi * distance), 0).sum(0).T

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        resultant, total = self._estimate(update, weights, jnp.ones_like(update.params["concentration"][:1]))
        update("concentration", jnp.clip(resultant, 0.01 * total, 0.99 * total), total)

    def _cdf_about_mean(self, angle: Array, concentration: Array) -> Array:
        ratio = (1 + concentration) / (1 - concentration)
        return jnp.arctan(ratio * jnp.tan(angle / 2)) / jnp.pi
