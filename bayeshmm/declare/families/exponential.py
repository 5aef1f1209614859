"""Exponential families, whose log density is a product of statistics of the data and natural parameters."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from bayeshmm.declare.families.family import Arrays, Family, Update, over_rows

_MIN_MATRIX_PRODUCT_COLUMNS = 3  # XLA fuses fewer into one loop


def pack_statistics(*statistics: Any, log_base: Any = None) -> dict[str, Any]:
    """Pack arrays of shape (rows, columns), which are zero where a value is missing, with rows on the last axis.

    On the host, a statistic that is the same in every column, as "is observed" usually is, keeps only one.
    """
    xp = statistics[0].__array_namespace__()
    dtype = xp.result_type(*statistics)
    if xp is np:
        statistics = tuple(own[:, :1] if (own == own[:, :1]).all() else own for own in statistics)
    packed = {"statistics": tuple(statistic.T.astype(dtype) for statistic in statistics)}
    return packed | ({} if log_base is None else {"log_base": log_base})


def sum_weighted(
    weights: Float[Array, "rows cells"], factor: Float[Array, "#rows cells columns"], statistic: Array
) -> Float[Array, "cells columns"]:
    """Sum `weights * factor * statistic` over the rows, for a statistic of shape (columns, rows)."""
    if len(factor) == 1:
        return factor[0] * jnp.matmul(statistic, weights, precision="highest").T
    return over_rows(weights[..., None] * factor * statistic.T[:, None])


class ExponentialFamily(Family):
    """log p(y) = log_base(y) + the sum over statistics and columns of statistic(y) * natural parameter.

    A subclass defines `compute_statistics` with `pack_statistics`, and `compute_natural_parameters`. A natural
    parameter may be minus infinity only where its statistic is a count.
    """

    def compute_natural_parameters(self, params: Arrays) -> list[Array]:
        """Return one array for each statistic. `params` also has each `log_<name>`, and `log1m_<name>` = log(1 - x)."""
        raise TypeError(f"{type(self).__name__} must define compute_natural_parameters().")

    def compute_partial_correction(self, values: Array, natural: Sequence[Array]) -> Array | float:
        """Return what a partly missing row adds to its log density, in a family whose columns are dependent."""
        return 0.0

    def estimate_from_totals(self, update: Update, totals: Float[Array, "statistics cells columns"]) -> None:
        """`estimate`, from the weighted sums of the statistics."""

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        totals = self.sum_statistics(update.statistics, weights)
        self.estimate_from_totals(update, jnp.broadcast_to(totals, (*totals.shape[:2], values.shape[1])))

    @staticmethod
    def sum_statistics(terms: Arrays, weights: Float[Array, "rows cells"]) -> Float[Array, "statistics cells columns"]:
        totals = (jnp.matmul(statistic, weights, precision="highest").T for statistic in terms["statistics"])
        return jnp.stack(jnp.broadcast_arrays(*totals))

    @staticmethod
    def score_statistics(terms: Arrays, natural: Sequence[Array]) -> Float[Array, "rows cells"]:
        # A huge number stands for an infinite one, whose product with a count of zero would be NaN.
        huge = jnp.finfo(natural[0].dtype).max ** 0.5
        total = jnp.zeros(())
        for statistic, parameter in zip(terms["statistics"], natural, strict=True):
            parameter = jnp.maximum(parameter, -huge).T
            if len(statistic) == 1:
                total += statistic * parameter.sum(0)
            elif parameter.shape[-1] == 1 and len(statistic) >= _MIN_MATRIX_PRODUCT_COLUMNS:
                total += jnp.matmul(parameter[..., 0].T, statistic, precision="highest")
            else:
                total += (statistic[:, None] * parameter).sum(0)
        return (jnp.where(total <= -huge / 2, -jnp.inf, total) + terms.get("log_base", 0)).T
