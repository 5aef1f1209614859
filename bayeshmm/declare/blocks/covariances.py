"""A block of covariance matrices, full, diagonal or spherical, kept above a floor."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax

from bayeshmm.declare.blocks.block import Block, Combine
from bayeshmm.declare.blocks.bounds import apply_link, invert_link, sample_truncated
from bayeshmm.declare.problem import Target
from bayeshmm.kernels.matrices import each_matrix
from bayeshmm.kernels.records import record, static


def coordinates_per_matrix(form: str, size: int) -> int:
    return {"full": size * (size + 1) // 2, "diag": size, "spherical": 1}[form]


def _diagonal(matrices: Array) -> Array:
    return jnp.diagonal(matrices, axis1=-2, axis2=-1)


@record
class Covariances(Block):
    """cov = diag(floor^2) + L L', where row d of L is typical[d] * exp(free) times a row with a unit diagonal.

    With nearly collinear columns L is premultiplied by `basis`, which keeps the free coordinates of order one.
    With `sd_bounds` the floor is part of the lower bound, and the sds of L L' are mapped into the bounds.
    By default the sds have the prior in `prior`, and the correlations are uniform (LKJ with concentration 1).
    """

    form: str = static()
    typical: Any
    floor: Any
    prior_on_sds: bool = static()
    default_prior: bool = static()
    basis: Any = None  # a unit lower triangular matrix and its inverse, stacked
    sd_bounds: tuple[Any, Any] | None = None  # where the prior bounds the sds; the upper one may be None

    @property
    def _size(self) -> int:
        return self.site.shape[-1]

    @property
    def _sds(self) -> int:
        return 1 if self.form == "spherical" else self._size

    def _embed(self, variances: Array) -> Array:
        return variances[..., None] * jnp.eye(self._size, dtype=variances.dtype)

    @property
    def _added_variances(self) -> Any:
        return self.floor**2 * (self.sd_bounds is None)

    def _select_sd_bounds(self) -> list[Any]:
        assert self.sd_bounds is not None
        return [None if bound is None else self.select(bound[..., None])[..., 0] for bound in self.sd_bounds]

    def _rescale(self, cov: Array, sds: Array) -> Array:
        ratios = sds / jnp.sqrt(_diagonal(cov))
        return ratios[:, :, None] * cov * ratios[:, None, :]

    def constrain(self, free: Array) -> tuple[Array, Array]:
        cov, log_jacobian = self._compute_matrices(free)
        if self.sd_bounds is not None:
            lower, upper = self._select_sd_bounds()
            log_sds = jnp.log(_diagonal(cov)) / 2
            sds, log_slopes = invert_link(log_sds - (0 if upper is None else jnp.log(self.typical)), lower, upper)
            # In terms of sds and correlations, the volume element has each sd to this power.
            power = self._size if self.form == "full" else 1
            log_jacobian += (power * (jnp.log(sds) - log_sds) + log_slopes - log_sds)[:, : self._sds].sum()
            cov = self._rescale(cov, sds)
        return self.expand(cov), log_jacobian

    def _compute_matrices(self, free: Array) -> tuple[Array, Array]:
        free = free.reshape(len(self.leaders), coordinates_per_matrix(self.form, self._size))
        log_sds = free[:, : self._sds]
        sds = self.typical * jnp.exp(log_sds)
        if self.form != "full":
            return self._embed(self._added_variances + sds**2), 2 * log_sds.sum()
        unit = self._embed(jnp.ones_like(sds)).at[:, *np.tril_indices(self._size, -1)].set(free[:, self._size :])
        root = sds[:, :, None] * unit
        root = root if self.basis is None else jnp.matmul(self.basis[0], root, precision="highest")
        cov = jnp.matmul(root, root.mT, precision="highest") + self._embed(self._added_variances)
        return cov, (self._size + 1) * log_sds.sum()

    def unconstrain(self, value: Array) -> Array:
        cov = self.select(value)
        if self.sd_bounds is not None:
            lower, upper = self._select_sd_bounds()
            sds = jnp.exp(apply_link(jnp.sqrt(_diagonal(cov)), lower, upper))
            cov = self._rescale(cov, sds if upper is None else sds * self.typical)
        # A matrix that sits on the floor is taken as a hair above it.
        excess = cov - (1 - jnp.finfo(value.dtype).eps ** 0.25) * self._embed(self._added_variances)
        if self.form != "full":
            return jnp.log(jnp.sqrt(_diagonal(excess)) / self.typical)[:, : self._sds].ravel()
        if self.basis is None:
            root = each_matrix(jnp.linalg.cholesky, excess)
        else:  # the floor may then be too low to outweigh rounding errors
            excess += self._embed(4 * jnp.finfo(value.dtype).eps * _diagonal(excess))
            root = jnp.matmul(self.basis[1], each_matrix(jnp.linalg.cholesky, excess), precision="highest")
        unit = (root / _diagonal(root)[:, :, None])[:, *np.tril_indices(self._size, -1)]
        return jnp.concatenate([jnp.log(_diagonal(root) / self.typical), unit], 1).ravel()

    def log_prior(self, value: Array) -> Array:
        if not self.prior_on_sds:
            return self.prior.build().log_prob(value).ravel()[self.leaders].sum()
        sds = jnp.sqrt(_diagonal(value))[..., : self._sds]
        jacobian = self._size if self.form == "full" else 1
        return (self.prior.build().log_prob(sds) - jacobian * jnp.log(sds)).sum(-1).ravel()[self.leaders].sum()

    def sample(self, key: Array) -> Array:
        units = self.site.shape[:-2]
        if not self.prior_on_sds:
            return self.expand(self.select(self.prior.build().expand(units).sample(key)))
        sd_key, correlation_key = jax.random.split(key)
        prior, shape = self.prior.build(), (*units, self._sds)
        if self.default_prior:  # its mass below the floor is negligible
            sds = jnp.maximum(prior.expand(shape).sample(sd_key), 1.01 * self.floor)
        else:
            sds = sample_truncated(sd_key, prior, shape, *(self.sd_bounds or (self.floor[: self._sds], None)))
            sds = jnp.broadcast_to(sds, (*units, self._size))
        correlation = jnp.eye(self._size)
        if self.form == "full" and self._size > 1:
            correlation = dist.LKJ(self._size).sample(correlation_key, units)
        return self.expand(self.select(sds[..., :, None] * sds[..., None, :] * correlation))

    def maximize(self, value: Array, target: Target, above: Array, below: Any, combine: Combine) -> Array:
        """`above` is the weighted scatter of each unit, and `below` the weight of each of its columns."""
        scatter, weight = self.pooled(above), self.pooled(below)
        if self.form == "full":
            weight = weight.max(-1)[:, None, None]
            best = self._lifted(jnp.where(weight > 0, scatter / weight, self.select(value)))
            return self.expand(best)
        squares = _diagonal(scatter)
        if self.form == "spherical":
            squares, weight = squares.sum(-1, keepdims=True), weight.sum(-1, keepdims=True)
        variances = jnp.where(weight > 0, squares / weight, _diagonal(self.select(value)))
        return self.expand(self._embed(jnp.maximum(variances, self.floor**2)))

    def _lifted(self, cov: Array) -> Array:
        """The most likely matrices above the floor: in units of it, eigenvalues are raised to one."""
        units = self.floor[:, None] * self.floor
        cov = (cov + cov.mT) / 2

        def lift() -> Array:
            eigenvalues, vectors = each_matrix(jnp.linalg.eigh, cov / units)
            shortfall = jnp.maximum(1 - eigenvalues, 0)
            return cov + units * jnp.einsum("uik,uk,ujk->uij", vectors, shortfall, vectors, precision="highest")

        above_floor = jnp.isfinite(each_matrix(jnp.linalg.cholesky, cov - self._embed(self.floor**2))).all()
        return lax.cond(above_floor, lambda: cov, lift)

    def collapsed(self, value: np.ndarray) -> np.ndarray:
        relative = np.nan_to_num(value / np.outer(self.floor, self.floor))
        smallest = np.linalg.eigvalsh(relative) if self.form == "full" else np.diagonal(relative, 0, -2, -1)
        return (smallest.min(-1) <= 2) & (self.leader.array >= 0)

    def _prior_arrays(self) -> list[np.ndarray]:
        """An argument speaks of each sd, of each matrix, or is a matrix itself."""
        return [
            np.expand_dims(array, -1 if self.prior_on_sds else () if name == "scale_tril" else (-2, -1))
            for name, array in self.prior.arguments.items()
        ]
