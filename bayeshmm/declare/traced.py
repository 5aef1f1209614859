"""A hand-written NumPyro model as a `Problem`."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from bayeshmm.declare.collapse import find_spiked_states
from bayeshmm.declare.problem import Params, Problem, Site, Target, Values
from bayeshmm.declare.programs import call_frozen, freeze, run
from bayeshmm.kernels.chain import Chain
from bayeshmm.kernels.compiling import program
from bayeshmm.kernels.forward_backward import expected_score
from bayeshmm.kernels.records import record, static
from bayeshmm.kernels.results import Counts

_WIDTH_TOLERANCE = 1e-3  # nats
_MIN_COUNT = 1e-3
_SATURATED_COORDINATE = 8.0  # beyond it, a bounded site's gradient in free coordinates all but vanishes


@record
class Traced(Problem):
    evaluate: Partial  # values -> the chain, and all else that the model computes
    to_values: Partial
    to_free: Partial
    source: Any = static()  # traces the model afresh, for what only simulation needs
    arrays: Any
    site_list: tuple[Site, ...] = static()
    state_count: int = static()
    target: Target = static()
    random_effects: tuple[str, ...] = static(default=())
    held: tuple[str, ...] = static(default=())
    deterministic: bool = static(default=False)  # whether the model has such sites
    identity: Any = static(default=None)

    @property
    def sites(self) -> tuple[Site, ...]:
        return self.site_list

    @property
    def num_states(self) -> int:
        return self.state_count

    def _own(self, values: Mapping[str, Any]) -> Values:
        return {site.name: values[site.name] for site in self.sites}

    def constrain(self, free: Values) -> tuple[Values, Values]:
        return self.to_values(free)

    def unconstrain(self, values: Values) -> Values:
        return self.to_free(values)

    def chain(self, values: Values) -> Chain:
        return self.evaluate(values).chain

    def log_prior(self, values: Values) -> Array:
        priors = self.evaluate(values).priors
        return sum(
            (priors[name] for name in (self.integrated if self.target == "likelihood" else priors)), jnp.zeros(())
        )

    def other_log_likelihood(self, values: Values) -> Array:
        return self.evaluate(values).other

    @property
    def has_derived(self) -> bool:
        return self.deterministic

    def derived(self, values: Values) -> Values:
        return self.evaluate(values).derived

    def sample_prior(self, key: Array) -> Values:
        return call_frozen(self.source.sample_prior, self.arrays, key)

    def emit(self, values: Values, key: Array, path: Array, given: bool = False) -> Values:
        return call_frozen(partial(self.source.emit, given=given), self.arrays, values, key, path)

    def cell_cdfs(self, values: Values) -> dict[str, tuple[Array, Array]]:
        return call_frozen(self.source.cell_cdfs, self.arrays, values)

    @property
    def numerical(self) -> tuple[str, ...]:
        return tuple(site.name for site in self.sites if site.name not in self.held)

    def closed_form(self, values: Values, counts: Counts, guess: bool) -> Values:
        """The guess for a vector of probabilities p is p times the slope of the expected score, normalised,
        which is the Baum-Welch update wherever p is used as it stands. Entries that are stuck on a bound move
        off it where the slope points inward."""
        simplexes = [site.name for site in self.sites if site.is_simplex]
        bounded = [] if self.target == "sampler" else list(self.source.bounded_sites)
        if not guess or not simplexes + bounded:
            return values
        score = self.expected_score(counts)
        slopes = jax.grad(lambda own: score(values | own) + self.log_prior(values | own))(
            {name: values[name] for name in simplexes + bounded}
        )
        guessed = {}
        if bounded:
            interior = self._move_off_bounds(values)
            for name in bounded:
                guessed[name] = jnp.where(
                    slopes[name] * (interior[name] - values[name]) > 0, interior[name], values[name]
                )
        for name in simplexes:
            weights = values[name] * slopes[name]
            # The Jacobian adds one count to each entry, and keeps the sampler's mode off the boundary.
            weights = jnp.maximum(weights + 1, _MIN_COUNT) if self.target == "sampler" else jnp.maximum(weights, 0)
            total = weights.sum(-1, keepdims=True)
            guessed[name] = jnp.where(total > 0, weights / total, values[name])
        return values | guessed

    def _move_off_bounds(self, values: Values) -> Values:
        free = self.unconstrain(values)
        for name, num_bounds in self.source.bounded_sites.items():
            # A single bound, lower or upper, lies at minus infinity.
            is_saturated = (jnp.abs(free[name]) if num_bounds == 2 else -free[name]) > _SATURATED_COORDINATE
            free[name] = jnp.where(is_saturated, jnp.sign(free[name]) * _SATURATED_COORDINATE / 2, free[name])
        return self.constrain(free)[0]

    def expected_score(self, counts: Counts) -> Callable[[Values], Array]:
        def score(values: Values) -> Array:
            evaluated = self.evaluate(values)
            return expected_score(evaluated.chain.fold(), counts) + evaluated.other

        return score

    @property
    def integrated(self) -> tuple[str, ...]:
        return self.random_effects

    @property
    def spreads(self) -> tuple[str, ...]:
        return self.held

    def for_drawing(self) -> Traced:
        return replace(self, identity=self.source.call)

    def start_region(self) -> tuple[np.ndarray, np.ndarray]:
        def draw(arrays: Any, keys: Array) -> Array:
            return jax.lax.map(
                lambda key: self.join(self.source.unconstrain(arrays, self.source.sample_prior(arrays, key))), keys
            )

        keys = np.random.default_rng(0).integers(2**32, size=(64, 2), dtype=np.uint32)
        draws = run(freeze(draw, self.arrays, keys), keys)
        low, middle, high = np.nan_to_num(np.quantile(draws, [0.16, 0.5, 0.84], 0))
        bounded = self.coordinates_of([site.name for site in self.sites if site.scale != "real"])
        return np.where(bounded, middle.clip(-10, 10), middle), np.clip((high - low) / 2, 1e-12, 1)

    def report(self, values: Values) -> Params:
        return self._own(values)

    def recover(self, params: Mapping[str, np.ndarray]) -> Values:
        return self._own(params)

    def collapsed(self, values: Values) -> list[str]:
        """With no floor to watch, a collapse shows as a spike in a density whose width is estimated."""
        if not self.source.continuous_columns:
            return []
        scores, is_start = jax.device_get(_compute_emission_scores(self, values))
        scores = scores if scores.ndim == 2 else scores[~is_start].max(1)
        heights = scores - self.source.reference_scores[:, None]
        is_spiked = find_spiked_states(heights, self.source.continuous_columns)
        if is_spiked.any() and self.source.has_estimated_width is None:
            self.source.has_estimated_width = self._find_estimated_widths()
        return [
            f"the density of state {state}"
            for state in np.flatnonzero(is_spiked)
            if self.source.has_estimated_width[state]
        ]

    def _find_estimated_widths(self) -> np.ndarray:
        """Return whether any parameter changes the width of each state's emission."""

        def score_own_samples(arrays: Any, free: Array) -> Array:
            return self.source.score_own_samples(arrays, self.constrain(self.split(free))[0])

        points = np.random.default_rng(0).uniform(-1, 1, (2, self.size))
        try:
            frozen = freeze(score_own_samples, self.arrays, points[0])
        except NotImplementedError:  # a user-defined emission with no sampler
            return np.ones(self.num_states, bool)
        first, second = (np.asarray(run(frozen, point)) for point in points)
        return ~np.isclose(first, second, rtol=0, atol=_WIDTH_TOLERANCE)


@program
def _compute_emission_scores(problem: Traced, values: Values) -> tuple[Array, Array]:
    chain = problem.chain(values)
    return chain.scores if chain.arc_scores is None else chain.arc_scores, chain.start
