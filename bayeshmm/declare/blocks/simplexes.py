"""A block of probability vectors, some entries of which may be fixed, as forbidden moves are at zero."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from bayeshmm.declare.blocks.block import Block, Combine
from bayeshmm.declare.problem import Target
from bayeshmm.kernels.records import Frozen, record, static

STICKY_SHARE = 0.95


def from_zero_sum(free: Array, mask: np.ndarray) -> Array:
    """Logits that add up to zero in each row, from one coordinate fewer, by a length-preserving reflection."""
    others, count = _split_off_last(mask)
    padded = jnp.zeros(mask.shape, free.dtype).at[others].set(free)
    total = padded.sum(-1, keepdims=True)
    logits = jnp.where(others, padded - total / (count + np.sqrt(count)), -total / np.sqrt(count))
    return jnp.where(mask, logits, -1e30).astype(free.dtype)


def to_zero_sum(probabilities: Array, mask: np.ndarray) -> Array:
    others, count = _split_off_last(mask)
    tiny = jnp.finfo(probabilities.dtype).tiny ** 0.25
    logits = jnp.where(mask, jnp.log(jnp.maximum(probabilities, tiny)), 0)
    logits -= logits.sum(-1, keepdims=True) / count
    last = jnp.where(mask & ~others, logits, 0).sum(-1, keepdims=True)
    return (logits - last / (np.sqrt(count) + 1))[others]


def _split_off_last(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count = mask.sum(-1, keepdims=True)
    return mask & (mask.cumsum(-1) < count), np.maximum(count, 1)


@record
class Simplexes(Block):
    """The free entries of each row share what the fixed ones leave, under a Dirichlet prior.

    With `sticky`, each row's prior is a mixture: mostly a Dirichlet with that much more concentration, and
    partly the plain one, which takes over wherever the data shows that a state does not persist.
    """

    mask: Frozen = static()  # the free entries of the leading rows
    sticky: Any = None

    @property
    def has_fixed(self) -> bool:
        return super().has_fixed or not self.mask.array.all()

    def _from_shares(self, shares: Array) -> Array:
        if not self.has_fixed:
            return self.expand(shares)
        return self.expand(shares * (1 - jnp.nansum(self.select(self.fixed), -1, keepdims=True)))

    def _shares(self, value: Array) -> Array:
        free = jnp.where(self.mask.array, self.select(value), 0)
        return free / free.sum(-1, keepdims=True) if self.has_fixed else free

    def constrain(self, free: Array) -> tuple[Array, Array]:
        log_shares = jax.nn.log_softmax(from_zero_sum(free, self.mask.array))
        return self._from_shares(jnp.exp(log_shares)), jnp.where(self.mask.array, log_shares, 0).sum()

    def unconstrain(self, value: Array) -> Array:
        return to_zero_sum(self.select(value), self.mask.array)

    def _concentrations(self) -> Array:
        """One set for each component of the prior."""
        plain = self.select(self.prior.arguments["concentration"])
        return plain[None] if self.sticky is None else jnp.stack([plain, plain + self.select(self.sticky)])

    def _log_weights(self) -> Array:
        return jnp.log(jnp.array([[1.0]] if self.sticky is None else [[1 - STICKY_SHARE], [STICKY_SHARE]]))

    def _log_beta(self, concentration: Array) -> Array:
        mask = self.mask.array
        return jnp.where(mask, gammaln(concentration), 0).sum(-1) - gammaln((mask * concentration).sum(-1))

    def _component_scores(self, value: Array) -> Array:
        concentration = self._concentrations()
        shares = jnp.where(self.mask.array & (concentration != 1), self._shares(value), 1)
        return self._log_weights() + ((concentration - 1) * jnp.log(shares)).sum(-1) - self._log_beta(concentration)

    def log_prior(self, value: Array) -> Array:
        if self.prior.kind != "Dirichlet":
            return self.prior.build().log_prob(value).ravel()[self.leaders].sum()
        return jax.nn.logsumexp(self._component_scores(value), 0).sum()

    def sample(self, key: Array) -> Array:
        if self.prior.kind != "Dirichlet":
            return self.expand(self.select(self.prior.build().expand(self.site.shape[:-1]).sample(key)))
        return self.sample_posterior(key, jnp.zeros(self.site.shape), None)

    def sample_posterior(self, key: Array, above: Array, below: Any) -> Array:
        component_key, share_key = jax.random.split(key)
        before = self._concentrations()
        after = before + self.pooled(above)
        component = jax.random.categorical(
            component_key, self._log_weights() + self._log_beta(after) - self._log_beta(before), 0
        )
        concentration = jnp.take_along_axis(after, component[None, :, None], 0)[0]
        return self._from_shares(jax.nn.softmax(jax.random.loggamma(share_key, concentration), where=self.mask.array))

    def has_closed_form(self, target: Target, conjugate: str | None) -> bool:
        return super().has_closed_form(target, "Dirichlet")

    def maximize(self, value: Array, target: Target, above: Array, below: Any, combine: Combine) -> Array:
        counts = self.pooled(above)
        if target != "likelihood":
            responsibility = jax.nn.softmax(self._component_scores(value), 0)[..., None]
            counts += (responsibility * self._concentrations()).sum(0) - float(target == "posterior")
        counts = jnp.where(self.mask.array, jnp.maximum(counts, 0), 0)
        total = counts.sum(-1, keepdims=True)
        return self._from_shares(jnp.where(total > 0, counts / total, self._shares(value)))
