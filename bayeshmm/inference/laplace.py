"""The uncertainty of a point fit, in free coordinates."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logit

from bayeshmm.data.limits import check_memory
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.formulas.predictor import Predictor
from bayeshmm.declare.problem import Problem, Values
from bayeshmm.inference.approximation import Approximation, Objective
from bayeshmm.inference.conditional_effects import compute_joint_root, sample_effects
from bayeshmm.inference.marginal import Marginal
from bayeshmm.inference.objective import loss_and_gradient, to_free, to_values
from bayeshmm.kernels.compiling import program

MOST_PARAMETERS = 3000  # for which uncertainty is worked out without being asked for
DRAW_SHAPE = (4, 500)
_NUM_DRAWS = DRAW_SHAPE[0] * DRAW_SHAPE[1]


def unscaled_coordinates(problem: Problem) -> np.ndarray:
    real = [site.name for site in problem.sites if site.scale == "real"]
    return problem.coordinates_of([] if problem.standardised else real)


def _list_positive_predictors(problem: Problem) -> list[Predictor]:
    parameters = problem.parameters if isinstance(problem, Declared) else ()
    return [item for item in parameters if isinstance(item, Predictor) and item.scale == "positive"]


@program
def _compute_predictor_maxima(problem: Declared, values: Values) -> Array:
    designs, maxima = problem.rows.designs, []
    for item in _list_positive_predictors(problem):
        is_used = designs[item.name].fixed.any(1)  # the design is zero on other rows
        maxima.append(jnp.where(is_used, item.at_rows(values, designs).T, 0).max(-1).ravel())
    return jnp.concatenate(maxima)


class Laplace:
    """Laplace's approximation at an optimum, corrected by profile likelihood. Each part is computed on first use.

    Args:
        problem: The model with its training data.
        values: The optimum.
        seed: The seed of `points`.
        progress: Whether to show progress bars. With None they are shown on a terminal or in a notebook.
    """

    def __init__(self, problem: Problem, values: Values, seed: int = 0, progress: bool | None = None) -> None:
        what = f"Standard errors for {problem.size:,} parameters"
        check_memory(12 * float(problem.size) ** 2, what, "Use fit.params without them")
        self._problem, self._seed = problem.for_inference(), seed
        self.center = to_free(self._problem, values)
        self._is_outer = ~problem.coordinates_of(problem.integrated)
        self._marginal = Marginal(self._problem, self.center) if problem.integrated else None
        if self._marginal is not None:
            self._marginal(self.center[self._is_outer])  # later inner optimizations start from the best point so far
        objective = Objective(
            self._marginal or partial(loss_and_gradient, self._problem),
            unscaled_coordinates(problem)[self._is_outer],
            lambda: problem.start_region()[0][self._is_outer],
            self._compute_features,
            self._compute_log_sizes,
            self._marginal is not None,
            progress,
        )
        self._approximation = Approximation(objective, self.center[self._is_outer])

    def _compute_values(self, outer: np.ndarray) -> Values:
        point = self.center.copy()
        point[self._is_outer] = outer
        return to_values(self._problem, point)

    def _select_entries(self, values: Values, scale: str) -> np.ndarray:
        return np.concatenate([[], *(values[site.name].ravel() for site in self._problem.sites if site.scale == scale)])

    def _compute_features(self, outer: np.ndarray) -> np.ndarray:
        """Logits of the probabilities, since the free coordinates of a simplex each move all of its entries."""
        return logit(self._select_entries(self._compute_values(outer), "probability").clip(1e-300, 1 - 1e-6))

    def _compute_log_sizes(self, outer: np.ndarray) -> np.ndarray:
        values = self._compute_values(outer)
        variances = [
            np.diagonal(values[site.name], 0, -2, -1) for site in self._problem.sites if site.scale == "covariance"
        ]
        sizes = [self._select_entries(values, "positive"), *(np.sqrt(array).ravel() for array in variances)]
        if _list_positive_predictors(self._problem):
            sizes.append(np.asarray(_compute_predictor_maxima(self._problem, values)))
        return np.log(np.abs(np.concatenate(sizes)) + np.finfo(float).tiny)

    def _add_effects(self, outer: np.ndarray) -> np.ndarray:
        """Complete points, along any leading axes, with the random effects at their conditional mode."""
        if self._marginal is None:
            return outer
        points = [self._marginal.settle(row) for row in outer.reshape(-1, outer.shape[-1])]
        return np.reshape(points, (*outer.shape[:-1], len(self.center)))

    @cached_property
    def root(self) -> np.ndarray:
        """A column for each independent direction, one standard deviation long unless it is degenerate."""
        optimum = self._approximation.optimum
        return (
            optimum.root if self._marginal is None else compute_joint_root(self._marginal, optimum.point, optimum.root)
        )

    @property
    def is_degenerate(self) -> np.ndarray:
        """Which columns of `root` lead along a boundary or a ridge."""
        is_degenerate = self._approximation.optimum.is_degenerate
        return np.pad(is_degenerate, (0, self.root.shape[1] - len(is_degenerate)))

    @property
    def is_normal(self) -> bool:
        """Whether `points` are normal draws from `center` and `root`."""
        return self._marginal is None and not self._approximation.profiles and not self.is_degenerate.any()

    @cached_property
    def ridges(self) -> np.ndarray:
        """The two ends of each unidentified direction: (directions, 2, coordinates)."""
        return self._add_effects(self._approximation.ridges)

    @cached_property
    def extremes(self) -> np.ndarray:
        """(points, coordinates) that the data supports, beyond the reach of `points`."""
        return self._add_effects(self._approximation.extremes)

    @cached_property
    def points(self) -> np.ndarray:
        """(draws, coordinates)."""
        rng = np.random.default_rng(self._seed)
        outer = self._approximation.sample_points(rng, _NUM_DRAWS)
        if self._marginal is None:
            return outer
        is_scale = self._problem.coordinates_of(self._problem.spreads)[self._is_outer]
        return sample_effects(self._marginal, self._approximation.anchor.point, outer, is_scale, rng)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Compute every part now, for `StoredLaplace.from_arrays`."""
        return {name: np.asarray(getattr(self, name)) for name in StoredLaplace._fields}


class StoredLaplace(NamedTuple):
    """The parts of a `Laplace`, for a fit whose training data was shared between processes."""

    center: np.ndarray
    root: np.ndarray
    is_degenerate: np.ndarray
    is_normal: bool
    ridges: np.ndarray
    extremes: np.ndarray
    points: np.ndarray

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray] | Sequence[np.ndarray]) -> StoredLaplace:
        """A file of format 1 holds a sequence: the center, the root, and which of its columns are degenerate."""
        if isinstance(arrays, Mapping):
            return cls(*(arrays[name] for name in cls._fields))  # type: ignore[arg-type]
        center, root, is_degenerate = arrays
        normal = root[:, ~is_degenerate]
        points = center + np.random.default_rng(0).normal(size=(_NUM_DRAWS, normal.shape[1])) @ normal.T
        return cls(center, root, is_degenerate, True, np.zeros((0, 2, len(center))), points[:0], points)
