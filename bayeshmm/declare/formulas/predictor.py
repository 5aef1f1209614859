"""A parameter that a formula drives: coefficients and random effects, through a link."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.blocks.scalars import Scalars
from bayeshmm.declare.formulas.design import Design
from bayeshmm.declare.problem import Params, Scale, Values
from bayeshmm.kernels.records import Frozen, record, static
from bayeshmm.kernels.semirings import safe_log


@record
class RandomEffects:
    """effect = sd * standard normal, so that a sampler meets no funnel as the sd shrinks."""

    standard: Scalars  # (*shape, levels), or (*shape, levels, terms) with slopes; for a smooth (*shape, pieces)
    sd: Scalars  # (*shape) or (*shape, terms)
    level_axis: int = static()  # the axis of `standard` that `sd` lacks, counted from the end

    def sizes(self, sd: Any) -> Any:
        return sd[..., None] if self.level_axis == -1 else sd[..., None, :]

    def at_rows(self, values: Values, level: Array, matrix: Array, cells: int) -> Array:
        effects = values[self.standard.name] * self.sizes(values[self.sd.name])
        effects = effects.reshape(cells, -1, matrix.shape[1]).swapaxes(0, 1)
        if len(effects) == 1:
            return jnp.matmul(matrix, effects[0].T, precision="highest")
        return (effects[level] * matrix[:, None]).sum(-1)


@record
class Predictor:
    """value = inverse link(design @ coefficients + random effects), on every row."""

    name: str = static()
    scale: Scale = static()
    coef: Scalars
    random: tuple[RandomEffects, ...]
    means: Any  # what was subtracted from each term; the reported intercept gets it back
    intercept: int | None = static()
    allowed: Frozen | None = static(default=None)  # for a softmax over the last axis: the entries above zero
    floor: Any = None

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.coef, *(block for effects in self.random for block in (effects.standard, effects.sd)))

    def _linear(self, values: Values, design: Design) -> Array:
        """With rows on the last axis, along which XLA vectorises."""
        coef = values[self.coef.name]
        flat = coef.reshape(-1, coef.shape[-1])
        total = jnp.matmul(flat, design.fixed.T, precision="highest")
        for effects, (level, matrix) in zip(self.random, design.random, strict=True):
            total += effects.at_rows(values, level, matrix, len(flat)).T
        return total.reshape(*coef.shape[:-1], -1)

    def log_softmax(self, values: Values, designs: Mapping[str, Design], allowed: np.ndarray) -> Array:
        logits = jnp.where(allowed[..., None], self._linear(values, designs[self.name]), -1e30)
        return jnp.moveaxis(jnp.where(allowed[..., None], jax.nn.log_softmax(logits, -2), -jnp.inf), -1, 0)

    def at_rows(self, values: Values, designs: Mapping[str, Design]) -> Array:
        if self.allowed is not None:
            return jnp.exp(self.log_softmax(values, designs, self.allowed.array))
        linear = jnp.moveaxis(self._linear(values, designs[self.name]), -1, 0)
        if self.scale == "positive":
            return jnp.exp(linear) if self.floor is None else jnp.maximum(jnp.exp(linear), self.floor)
        return jax.nn.sigmoid(linear) if self.scale == "probability" else linear

    def compute_logs(self, values: Values, designs: Mapping[str, Design]) -> dict[str, Array]:
        """Return log(value) as "log", and for a probability log(1 - value) as "log1m", from the linear predictor."""
        if self.allowed is not None:
            return {"log": self.log_softmax(values, designs, self.allowed.array)}
        linear = jnp.moveaxis(self._linear(values, designs[self.name]), -1, 0)
        if self.scale == "probability":
            log = jax.nn.log_sigmoid(linear)
            return {"log": log, "log1m": log - linear}
        if self.scale == "positive":
            return {"log": linear if self.floor is None else jnp.maximum(linear, safe_log(self.floor))}
        return {}

    def _uncentred(self, coef: np.ndarray, sign: int) -> np.ndarray:
        if self.intercept is None:
            return coef
        return coef - sign * (coef @ self.means)[..., None] * (np.arange(coef.shape[-1]) == self.intercept)

    def report(self, values: Values) -> Params:
        params = {self.coef.name: self._uncentred(self.coef.report(values)[self.coef.name], 1)}
        for effects in self.random:
            sd = values[effects.sd.name]
            params |= {effects.standard.name: values[effects.standard.name] * effects.sizes(sd), effects.sd.name: sd}
        return params

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        values = self.coef.recover({self.coef.name: self._uncentred(params[self.coef.name], -1)})
        for effects in self.random:
            sd = params[effects.sd.name]
            standard = params[effects.standard.name] / effects.sizes(np.where(sd == 0, 1, sd))
            values |= {effects.standard.name: standard, effects.sd.name: sd}
        return values


Parameter = Block | Predictor


def log_at_rows(parameter: Parameter, values: Values, designs: Mapping[str, Design]) -> Array:
    """The logarithm of a parameter made of probabilities, of shape (1 or rows, ...)."""
    if isinstance(parameter, Predictor) and parameter.allowed is not None:
        return parameter.log_softmax(values, designs, parameter.allowed.array)
    return safe_log(parameter.at_rows(values, designs))
