"""Partial centering of random effects: a change of coordinates that only the sampler sees.

Models hold an effect as `sd * x` with a standard normal prior on `x`. If the data gives the effect a normal
likelihood, then with `d = log(sd / reference sd)` and `q = 1 - weight + weight * exp(2 d)`,

    x | sd ~ Normal(mean * exp(d) / q, (1 - weight) / q),

where `weight` is the data's share of the effect's precision at the reference sd. The sampler moves `y`, with

    x = mean * exp(d) / q + (y - mean) / sqrt(q),

whose distribution does not depend on the sd. That is the non-centered form where the prior dominates and the
centered form where the data does, for each effect and at each sd, so neither funnel arises.
"""

from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from bayeshmm.declare.declared import Declared
from bayeshmm.declare.formulas.predictor import Predictor
from bayeshmm.declare.problem import Problem
from bayeshmm.inference.curvature import Loss
from bayeshmm.inference.objective import finite_or_worst, precision

# Effects of one group lie a whole number of levels apart, so a prime count rarely puts two of them in one probe.
_NUM_PROBES = 61


class Centering(NamedTuple):
    """One entry for each random effect. With `weight` and `mean` zero, the change of coordinates is the identity."""

    effect_index: Any  # among the free coordinates
    scale_index: Any  # of the free coordinate that is the logarithm of the effect's sd
    reference: Any  # that coordinate's value where `weight` and `mean` hold
    weight: Any
    mean: Any

    def _compute_terms(self, points: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """Return the conditional mean of `x`, and `q`."""
        ratio = xp.exp(points[..., self.scale_index] - self.reference)
        relative_precision = 1 - self.weight + self.weight * ratio**2
        return self.mean * ratio / relative_precision, relative_precision

    def trace_to_free(self, point: Any) -> tuple[Any, Any]:
        """Return the free coordinates of one point and the log Jacobian, inside a jitted function."""
        if not len(self.effect_index):
            return point, 0.0
        mean, relative_precision = self._compute_terms(point, jnp)
        effects = mean + (point[self.effect_index] - self.mean) / jnp.sqrt(relative_precision)
        return point.at[self.effect_index].set(effects), -0.5 * jnp.log(relative_precision).sum()

    def to_free(self, points: np.ndarray) -> np.ndarray:
        """Convert from the sampler's coordinates, along the last axis."""
        mean, relative_precision = self._compute_terms(points)
        free = points.copy()
        free[..., self.effect_index] = mean + (points[..., self.effect_index] - self.mean) / np.sqrt(relative_precision)
        return free

    def from_free(self, free: np.ndarray) -> np.ndarray:
        """Convert to the sampler's coordinates, along the last axis."""
        mean, relative_precision = self._compute_terms(free)
        points = free.copy()
        points[..., self.effect_index] = self.mean + (free[..., self.effect_index] - mean) * np.sqrt(relative_precision)
        return points

    def transform_loss(self, loss: Loss) -> Loss:
        """Return the loss in the sampler's coordinates, Jacobian included, given that in free coordinates."""
        if not len(self.effect_index):
            return loss

        @np.errstate(all="ignore")  # a line search may try an sd that overflows
        def evaluate(point: np.ndarray) -> tuple[float, np.ndarray]:
            free = self.to_free(point)
            value, free_gradient = loss(free)
            mean, relative_precision = self._compute_terms(point)
            weight = 1 - (1 - self.weight) / relative_precision  # at this sd
            effect_slopes = mean * (1 - weight) - weight * free[self.effect_index]
            scale_terms = free_gradient[self.effect_index] * effect_slopes + weight
            gradient = free_gradient + np.bincount(self.scale_index, scale_terms, len(point))
            gradient[self.effect_index] /= np.sqrt(relative_precision)
            return finite_or_worst(value + 0.5 * np.log(relative_precision).sum(), gradient)

        return evaluate


def index_effects(problem: Problem) -> np.ndarray:
    """Return three rows: each random effect's free coordinate, its sd's, and a label for its group.

    A NumPyro model has none, and keeps the parameterization that its author chose.
    """
    coordinates = problem.split(np.arange(problem.size))
    columns = [np.zeros((3, 0), int)]
    parameters = problem.parameters if isinstance(problem, Declared) else ()
    for effects in (effects for item in parameters if isinstance(item, Predictor) for effects in item.random):
        shape, leaders = effects.standard.site.shape, effects.standard.leaders
        scale_leaders = np.broadcast_to(effects.sizes(effects.sd.leader.array), shape).ravel()[leaders]
        scale_index = coordinates[effects.sd.name][np.searchsorted(effects.sd.leaders, scale_leaders)]
        # Terms with the same number of levels are taken to share a grouping column; others get other labels.
        groups = np.unravel_index(leaders, shape)[effects.level_axis] + shape[effects.level_axis] ** 2
        columns.append(np.stack([coordinates[effects.standard.name], scale_index, groups]))
    return np.concatenate(columns, 1)


def make_identity_centering(problem: Problem) -> Centering:
    effect_index, scale_index, _ = index_effects(problem)
    return Centering(effect_index, scale_index, *np.zeros((3, len(effect_index))))


def fit_centering(centering: Centering, loss: Loss, free: np.ndarray) -> Centering:
    """Set each effect's weight from its conditional curvature at `free`, which both coordinates then share."""
    index = centering.effect_index
    if not len(index):
        return centering
    gradient, step = loss(free)[1], 10 * precision() ** (1 / 3)
    curvature = np.ones(len(free))
    for probe in range(min(_NUM_PROBES, len(index))):
        probed, moved = index[probe::_NUM_PROBES], free.copy()
        moved[probed] += step
        curvature[probed] = (loss(moved)[1] - gradient)[probed] / step
    weight = 1 - 1 / np.clip(curvature[index], 1, 0.01 / precision())
    return centering._replace(reference=free[centering.scale_index], weight=weight, mean=free[index])
