"""A block of numbers, each within its own bounds."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.tracks import wrap_angle
from bayeshmm.declare.blocks.block import Block, Combine
from bayeshmm.declare.blocks.bounds import apply_link, invert_link, sample_truncated
from bayeshmm.declare.problem import Params, Target, Values
from bayeshmm.kernels.records import record, static

_NUM_ORDERED_DRAWS = 32


@record
class Scalars(Block):
    """value = inverse link(link(typical) + unit * free), where the link follows from the bounds."""

    typical: Any
    unit: Any
    lower: Any = None
    upper: Any = None
    offset: Any = None  # the centre that was taken from the data, and that reported values get back
    ordered: bool = static(default=False)
    collapses: str | None = static(default=None)  # the bound, "lower" or "upper", that a collapsed state reaches
    default_prior: bool = static(default=True)

    def _bounds(self) -> tuple[Any, Any]:
        return tuple(None if bound is None else self.select(bound) for bound in (self.lower, self.upper))  # type: ignore[return-value]

    def _by_state(self, leading: Array) -> Array:
        return leading.reshape(self.site.shape[0], -1)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        log_jacobian = jnp.zeros(())
        if self.ordered:
            first, steps = jnp.split(self._by_state(free), [1])
            free = jnp.concatenate([first, jnp.exp(steps)]).cumsum(0).ravel()
            log_jacobian = steps.sum()
        bounds = self._bounds()
        linked = apply_link(self.select(self.typical), *bounds) + self.select(self.unit) * free
        leading, slopes = invert_link(linked, *bounds)
        return self.expand(leading), log_jacobian + slopes.sum()

    def unconstrain(self, value: Array) -> Array:
        leading, typical = self.select(value), self.select(self.typical)
        if self.site.scale == "circle":
            leading = typical + wrap_angle(leading - typical)
        bounds = self._bounds()
        free = (apply_link(leading, *bounds) - apply_link(typical, *bounds)) / self.select(self.unit)
        if self.ordered:
            rising = jnp.sort(self._by_state(free), 0)
            return jnp.concatenate([rising[:1], jnp.log(jnp.maximum(jnp.diff(rising, axis=0), 1e-12))]).ravel()
        return free

    def _counted(self) -> np.ndarray:
        """The entries that the prior is evaluated at: one of each shared group."""
        return self.leader.array == np.arange(self.leader.array.size).reshape(self.site.shape)

    def _get_prior_center(self) -> Any:
        """Return the middle of the turn that an angle's prior is defined on, such as pi for 0 to 2 pi."""
        low, high = self.prior.bounds()
        if self.default_prior or low is None or high is None:
            return 0.0
        return jnp.where(jnp.isfinite(high - low), (low + high) / 2, 0)

    def _in_prior_units(self, value: Array) -> Array:
        if self.site.scale == "circle":
            center = self._get_prior_center()
            return center + wrap_angle(value - center)
        return value if self.default_prior or self.offset is None else value + self.offset

    def log_prior(self, value: Array) -> Array:
        prior = self.prior.build()
        counted = self._counted().any(tuple(range(-prior.event_dim, 0)))
        if not prior.event_dim:  # a fixed entry may lie where the prior's gradient is not finite
            value = jnp.where(counted, value, self.typical)
        if self.site.scale == "positive":  # at a mode of exactly 0, NumPyro's Gamma(1, rate) computes 0 * log(0)
            value = jnp.maximum(value, jnp.finfo(value.dtype).tiny ** 0.5)
        return jnp.where(counted, prior.log_prob(self._in_prior_units(value)), 0).sum()

    def _draw_all(self, key: Array) -> Array:
        prior, shape = self.prior.build(), self.site.shape
        if self.default_prior:  # its mass beyond a floor or a ceiling is negligible
            drawn = prior.expand(shape).sample(key)
            return drawn if self.site.scale == "circle" else jnp.clip(drawn, self.lower, self.upper)
        if self.site.scale == "circle":
            center = self._get_prior_center()
            return sample_truncated(key, prior, shape, center - np.pi, center + np.pi)
        offset = 0.0 if self.offset is None else self.offset
        lower, upper = (None if bound is None else bound + offset for bound in (self.lower, self.upper))
        return sample_truncated(key, prior, shape, lower, upper) - offset

    def _draw_ordered(self, key: Array) -> Array:
        """Sorting conditions on the order only where all states have one prior, so rejection comes first."""
        candidates = jax.vmap(self._draw_all)(jax.random.split(key, 1 if self.default_prior else _NUM_ORDERED_DRAWS))
        is_ordered = (jnp.diff(candidates, axis=1) > 0).all(1, keepdims=True)
        return jnp.sort(jnp.take_along_axis(candidates, is_ordered.argmax(0)[None], 0)[0], 0)

    def sample(self, key: Array) -> Array:
        return self.expand(self.select(self._draw_ordered(key) if self.ordered else self._draw_all(key)))

    def has_closed_form(self, target: Target, conjugate: str | None) -> bool:
        return not self.ordered and super().has_closed_form(target, conjugate)

    def _pseudo_counts(self, target: Target) -> tuple[Any, Any]:
        """What a conjugate prior adds above and below the ratio. A Jacobian adds one to each exponent."""
        if target == "likelihood":
            return 0.0, 0.0
        given, less = self.prior.arguments, float(target == "posterior")
        if self.prior.kind == "Gamma":
            return given["concentration"] - less, given["rate"]
        if self.prior.kind == "Beta":
            return given["concentration1"] - less, given["concentration1"] + given["concentration0"] - 2 * less
        loc = given["loc"] if self.default_prior or self.offset is None else given["loc"] - self.offset
        return loc / given["scale"] ** 2, 1 / given["scale"] ** 2

    def _totals(self, target: Target, above: Array, below: Array) -> list[Array]:
        return [
            self.pooled(jnp.broadcast_to(statistic, self.site.shape)) + self.select(pseudo)
            for statistic, pseudo in zip((above, below), self._pseudo_counts(target), strict=True)
        ]

    def maximize(self, value: Array, target: Target, above: Array, below: Any, combine: Combine) -> Array:
        above, below = self._totals(target, above, below)
        used = jnp.abs(above) + jnp.abs(below) > jnp.finfo(above.dtype).tiny ** 0.75
        best = combine(above, below)
        best = best if self.site.scale == "circle" else jnp.clip(best, *self._bounds())
        return self.expand(jnp.where(used & jnp.isfinite(best), best, self.select(value)))

    def sample_posterior(self, key: Array, above: Array, below: Array) -> Array:
        above, below = self._totals("sampler", above, below)
        if self.prior.kind == "Gamma":
            return self.expand(jax.random.gamma(key, above) / below)
        if self.prior.kind == "Beta":
            return self.expand(jax.random.beta(key, above, below - above))
        return self.expand(above / below + jax.random.normal(key, above.shape) / jnp.sqrt(below))

    def collapsed(self, value: np.ndarray) -> np.ndarray:
        if self.collapses is None:
            return super().collapsed(value)
        reached = value <= 1.5 * self.lower if self.collapses == "lower" else value >= 0.5 * self.upper
        return reached & (self.leader.array >= 0)

    def is_symmetric(self, order: np.ndarray) -> bool:
        return not self.ordered and super().is_symmetric(order)

    def report(self, values: Values) -> Params:
        value = values[self.name]
        if self.site.scale == "circle":
            return {self.name: wrap_angle(value)}
        return {self.name: value if self.offset is None else value + self.offset}

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        return {self.name: params[self.name] if self.offset is None else params[self.name] - self.offset}


@record
class Contrasts(Scalars):
    """Logits over the states. They add up to zero inside, which keeps the prior the same for every state,
    and are reported against state 0."""

    def expand(self, leading: Array) -> Array:
        value = super().expand(leading)
        return value - value.mean(0)

    def unconstrain(self, value: Array) -> Array:
        return super().unconstrain(value - value[0])

    def _counted(self) -> np.ndarray:
        return np.ones(self.site.shape, bool)

    def sample(self, key: Array) -> Array:
        drawn = self._draw_all(key)
        return drawn - drawn.mean(0)

    def is_symmetric(self, order: np.ndarray) -> bool:
        return True

    def report(self, values: Values) -> Params:
        value = values[self.name]
        return {self.name: value - value[..., :1, :]}

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        return {self.name: params[self.name] - params[self.name].mean(-2, keepdims=True)}
