"""Linear dependence among the columns of an output, which sets the floor and coordinates of a full covariance."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from bayeshmm.data.table import listed
from bayeshmm.declare.roles import Summary, compute_moments
from bayeshmm.errors import DataError

_SINGULAR_EIGENVALUE = 1e-13  # of the correlation matrix; rounding to float32 leaves less than this
_COLLINEAR_EIGENVALUE = 0.01


class Dependence(NamedTuple):
    floor: np.ndarray  # for each column, well below its sd given all the others
    basis: np.ndarray | None  # the unit Cholesky factor of the covariance of the data, and its inverse
    residual_fractions: np.ndarray  # each column's sd given the earlier columns, over its own sd
    null_vectors: np.ndarray  # (columns, rank deficiency)


def measure_dependence(summary: Summary) -> Dependence | None:
    """Return None unless the complete rows of the bulk of the data are nearly collinear."""
    rows = summary.bulk[~np.isnan(summary.bulk).any(1)]
    if len(rows) <= rows.shape[1] + 1:
        return None
    mean, sd = compute_moments(rows)
    is_varying = sd > 1e-13 * np.abs(mean)
    sd = np.where(is_varying, sd, summary.sd)
    standardized = (rows - mean) / sd * is_varying
    correlation = standardized.T @ standardized / len(rows) + np.diag(~is_varying)
    eigenvalues, vectors = np.linalg.eigh(correlation)
    if eigenvalues[0] > _COLLINEAR_EIGENVALUE:
        return None
    clipped = np.maximum(eigenvalues, _SINGULAR_EIGENVALUE)
    conditional_fractions = (vectors**2 / clipped).sum(1) ** -0.5
    min_floor = float(jnp.finfo(jnp.result_type(float)).eps) ** 0.4  # so that a matrix on the floor still factorizes
    factor = np.linalg.cholesky((vectors * clipped) @ vectors.T)
    unit_factor, units = factor / np.diagonal(factor), sd[:, None] / sd
    return Dependence(
        sd * np.maximum(0.02 * conditional_fractions, min_floor),
        np.tril([unit_factor, np.linalg.inv(unit_factor)]) * units,
        np.diagonal(factor),
        vectors[:, eigenvalues < _SINGULAR_EIGENVALUE],
    )


def check_full_rank(dependence: Dependence, name: str, columns: Sequence[object]) -> None:
    num_columns, deficiency = dependence.null_vectors.shape
    if not deficiency:
        return
    is_involved = np.linalg.norm(dependence.null_vectors, axis=1) > 1e-4
    involved = listed(list(compress(columns, is_involved)))
    raise DataError(
        f"The columns {involved} are linearly dependent: the data has rank {num_columns - deficiency} of "
        f"{num_columns}, so {name} would be singular. Drop {deficiency} of these columns, fit the leading "
        f"{num_columns - deficiency} principal components, or use covariance='diag'."
    )
