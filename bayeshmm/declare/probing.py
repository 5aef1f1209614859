"""What a hand-written model does not say of itself, found by evaluating it at a random point."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from bayeshmm.data.table import listed, shown
from bayeshmm.declare.mixtures import ComponentAxes, Mixture, permute_components
from bayeshmm.declare.problem import Bound, Site, Target, Values, permute_states
from bayeshmm.declare.programs import freeze, run
from bayeshmm.declare.traced import Traced
from bayeshmm.declare.tracing import Evaluated
from bayeshmm.errors import DataError, ModelError
from bayeshmm.kernels.compiling import program

_MOST_GUESSES = 512


@program
def _evaluate(problem: Traced, values: Values) -> Evaluated:
    return problem.evaluate(values)


@program
def _constrain(problem: Traced, free: Values) -> Values:
    return problem.constrain(free)[0]


def _same(first: Any, second: Any) -> bool:
    tolerance = 1e4 * np.finfo(np.asarray(jax.tree.leaves(first)[0]).dtype).eps
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.allclose(a, b, rtol=tolerance, atol=tolerance) for a, b in pairs)


class Probe:
    def __init__(self, problem: Traced) -> None:
        self.problem = problem.on_device()
        rng = np.random.default_rng(0)
        self.values, self.others = (
            jax.device_get(_constrain(self.problem, problem.split(rng.uniform(-1, 1, problem.size)))) for _ in range(2)
        )
        self.evaluated = self._at({})

    def _at(self, changes: Values) -> Evaluated:
        return jax.device_get(_evaluate(self.problem, self.values | changes))

    def _likelihood(self, evaluated: Evaluated) -> tuple[Any, ...]:
        return evaluated.other, evaluated.chain

    def check_observations(self, bound: Bound) -> None:
        chain = self.evaluated.chain
        scores: Any = chain.scores if chain.arc_scores is None else chain.arc_scores.reshape(len(chain.start), -1)
        (name, values), scores = next(iter(bound.outputs.items())), bound.layout.unpack(np.asarray(scores))
        bad = np.isinf(values).any(1) | np.isnan(scores).any(1)
        source = self.problem.source
        if not source.continuous_columns or (not source.has_support_bounds and (scores == -np.inf).all()):
            bad |= (scores == -np.inf).all(1)
        if bad.any():
            row = int(bad.argmax())
            raise DataError(
                f"The site {name!r} holds {', '.join(map(shown, values[row]))} on {bound.table.place(row)}, which no "
                "state can score. Check that row and its covariates against the emission's support."
            )

    def check_deterministic(self) -> None:
        """Raise a `ModelError` if the log-density depends on the random key, which NumPyro's MCMC does not supply."""
        if not self.problem.source.requests_keys:
            return
        keys = np.array([[0, 1], [2, 3]], np.uint32)
        frozen = freeze(self.problem.source.compute_log_probs, self.problem.arrays, self.values, keys[0])
        first, second = (jax.device_get(run(frozen, self.values, key)) for key in keys)
        if names := [name for name in first if not np.array_equal(first[name], second[name], equal_nan=True)]:
            raise ModelError(
                f"The log-density of {listed(names)} depends on a random draw that is not a visible site: one from "
                "numpyro.prng_key(), a subsample, or a site under handlers.block. Make it a sample site, or fix its "
                "value with handlers.seed."
            )

    def _has_equal_priors(self, moved: Evaluated, integrated: Collection[str]) -> bool:
        """Return whether the priors that the target counts are the same as at the probe's own values."""
        counted = integrated if self.problem.target == "likelihood" else self.evaluated.priors
        return all(_same(self.evaluated.priors[name], moved.priors[name]) for name in counted)

    def _has_permuted_supports(self, moved: Evaluated, sites: Sequence[Site], order: np.ndarray) -> bool:
        """Return whether each site's support is permuted with its value, so that no relabelled value can leave it."""
        original = self.evaluated.supports
        expected = {
            site.name: permute_states(np.asarray(original[site.name]), site, order)
            for site in sites
            if site.name in original and original[site.name].ndim
        }
        # Bounds are copied, not computed, so any difference in them counts.
        return all(
            np.allclose(support, moved.supports[name], rtol=8 * np.finfo(support.dtype).eps, atol=0)
            for name, support in (original | expected).items()
        )

    def is_symmetric(
        self, sites: Sequence[Site], order: np.ndarray, likelihood_only: bool = False, integrated: Collection[str] = ()
    ) -> bool:
        """Whether renumbering the sites' states renumbers the chain's, and changes nothing else."""
        moved = self._at({site.name: permute_states(self.values[site.name], site, order) for site in sites})
        chain = self.evaluated.chain

        def renumbered(array: Any, axes: int) -> Any:
            return array if array is None else array[..., order] if axes == 1 else array[..., order, :][..., order]

        expected = [renumbered(x, 1) for x in (chain.initial, chain.scores, chain.final)]
        expected += [renumbered(x, 2) for x in (chain.moves.weights, chain.arc_scores)]
        found = [
            moved.chain.initial,
            moved.chain.scores,
            moved.chain.final,
            moved.chain.moves.weights,
            moved.chain.arc_scores,
        ]
        return _same([self.evaluated.other, expected], [moved.other, found]) and (
            likelihood_only
            or (self._has_equal_priors(moved, integrated) and self._has_permuted_supports(moved, sites, order))
        )

    def _is_likelihood_unchanged(self, moved: Evaluated) -> bool:
        return _same(self._likelihood(self.evaluated), self._likelihood(moved))

    def find_component_axes(self, sizes: Collection[int]) -> list[dict[str, int]]:
        """Return, for each mixture with one of these numbers of components, the component axis of each of its sites."""
        if not sizes:
            return []
        found: list[dict[str, int]] = []
        sites = [site for site in self.problem.sites if self._changes_emissions(site.name)]
        for size in sizes:
            choices = ([None, *(axis for axis, length in enumerate(site.shape) if length == size)] for site in sites)
            guesses = (
                {site.name: axis for site, axis in zip(sites, axes, strict=True) if axis is not None}
                for axes in itertools.islice(itertools.product(*choices), 1, _MOST_GUESSES)
            )
            for guess in sorted(guesses, key=len):  # the smallest sets first, which keeps two mixtures apart
                if any(guess.keys() & other.keys() for other in found):
                    continue
                rolled = {name: np.roll(self.values[name], 1, axis) for name, axis in guess.items()}
                if self._is_likelihood_unchanged(self._at(rolled)):
                    found.append(guess)
        return found

    def build_mixture(
        self, component_axes: Mapping[str, int], sites: Sequence[Site], integrated: Collection[str]
    ) -> Mixture:
        """Return the mixture with these component axes. Its states form one group unless each can be permuted alone."""
        num_states, axes = self.problem.num_states, {}
        for site in (site for site in sites if site.name in component_axes):
            component_axis = component_axes[site.name]
            candidates = site.state_axes or [axis for axis, length in enumerate(site.shape) if length == num_states]
            state_axis = next((axis for axis in candidates if axis != component_axis), None)
            axes[site.name], size = ComponentAxes(state_axis, component_axis), site.shape[component_axis]

        def evaluate_permuted(order: np.ndarray, is_permuted: np.ndarray) -> Evaluated:
            orders = np.where(is_permuted[:, None], order, np.arange(size))
            values = permute_components({name: self.values[name][None] for name in axes}, axes, orders[None])
            return self._at({name: value[0] for name, value in values.items()})

        rolled = map(partial(evaluate_permuted, np.roll(np.arange(size), 1)), np.eye(num_states, dtype=bool))
        is_separable = all(own.state is not None for own in axes.values()) and all(
            map(self._is_likelihood_unchanged, rolled)
        )
        groups = np.arange(num_states) * is_separable
        along_components = [
            site._replace(state_axes=(axes[site.name].component,)) for site in sites if site.name in axes
        ]

        def is_symmetric(order: np.ndarray) -> bool:
            by_group = (evaluate_permuted(order, groups == group) for group in np.unique(groups))
            return self._has_permuted_supports(evaluate_permuted(order, groups >= 0), along_components, order) and all(
                self._is_likelihood_unchanged(moved) and self._has_equal_priors(moved, integrated) for moved in by_group
            )

        return Mixture(axes, size, groups, is_symmetric)

    def state_axes(
        self, given: Mapping[str, Any] | None, component_axes: Mapping[str, int]
    ) -> dict[str, tuple[int, ...]]:
        size = self.problem.num_states
        if given is not None:
            shapes = {site.name: site.shape for site in self.problem.sites}
            axes = {name: tuple(np.atleast_1d(axis).tolist()) for name, axis in given.items()}
            for name, own in axes.items():
                if any(
                    not -len(shapes[name]) <= axis < len(shapes[name]) or shapes[name][axis] != size for axis in own
                ):
                    raise ModelError(
                        f"state_axes gives {name!r} the axes {own}, "
                        f"but its shape is {shapes[name]} and there are {size} states."
                    )
            return {name: tuple(axis % len(shapes[name]) for axis in own) for name, own in axes.items()}
        choices = []
        for site in self.problem.sites:
            candidates = [axis for axis, length in enumerate(site.shape) if length == size]
            candidates = [axis for axis in candidates if axis != component_axes.get(site.name)]
            subsets = (itertools.combinations(candidates, count) for count in range(len(candidates), -1, -1))
            choices.append([site._replace(state_axes=axes) for axes in itertools.chain(*subsets)])
        for sites in itertools.islice(itertools.product(*choices), _MOST_GUESSES):
            if self.is_symmetric(sites, np.roll(np.arange(size), 1), likelihood_only=True):
                return {site.name: site.state_axes for site in sites if site.state_axes}
        return {}

    def _changes_emissions(self, name: str) -> bool:
        chains = self.evaluated.chain, self._at({name: self.others[name]}).chain
        return not _same(*((chain.scores, chain.arc_scores) for chain in chains))

    def emission_sites(self, sites: Sequence[Site], integrated: Collection[str]) -> list[str]:
        candidates = [site.name for site in sites if site.state_axes and site.name not in integrated]
        return list(filter(self._changes_emissions, candidates))

    def reads_other_rows(self, bound: Bound) -> bool:
        (observed,) = bound.outputs.values()
        y = observed[:, 0]
        pair = [int(np.nanargmin(y)), int(np.nanargmax(y))]

        def swapped(leaf: Any) -> Any:
            # Rows that only supply lags may come before those that are observed.
            array, extra = np.array(leaf), np.shape(leaf)[0] - len(y) if np.ndim(leaf) else -1
            if extra < 0 or not np.array_equal(array.reshape(len(array), -1)[extra:, 0], y, equal_nan=True):
                return leaf
            array[extra:][pair] = array[extra:][pair[::-1]]
            return array

        changed = jax.device_get(_evaluate(jax.tree.map(swapped, self.problem), self.values)).chain
        by_row = [
            np.delete(bound.layout.unpack(np.asarray(array)), pair, 0)
            for chain in (self.evaluated.chain, changed)
            for array in (chain.scores, chain.arc_scores, chain.moves.weights if chain.moves.per_step else None)
            if array is not None
        ]
        return not _same(by_row[: len(by_row) // 2], by_row[len(by_row) // 2 :])

    def _hierarchy(self) -> dict[str, str]:
        """Each random effect, with the site that sets its spread."""
        found: dict[str, str] = {}
        for spread in (site.name for site in self.problem.sites if site.scale == "positive"):
            doubled = self._at({spread: 2 * self.values[spread]})
            only_in_priors = self._is_likelihood_unchanged(doubled)
            for effect in (site for site in self.problem.sites if site.name != spread):
                name = effect.name
                if only_in_priors:
                    linked = not _same(self.evaluated.priors[name], doubled.priors[name])
                else:  # non-centred: only the product of the two matters
                    halved = self._at({spread: 2 * self.values[spread], name: self.values[name] / 2})
                    linked = effect.size > self.values[spread].size and self._is_likelihood_unchanged(halved)
                found |= {name: spread} if linked else {}
        return found

    def random_effects(
        self, integrate: Sequence[str] | None, target: Target
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The sites to integrate out of an optimum, and those that set their spreads."""
        hierarchy = self._hierarchy()
        if integrate is None and hierarchy and target != "sampler":
            raise ModelError(
                f"{listed(hierarchy)} looks like a random effect, "
                f"with its spread in {listed(set(hierarchy.values()))}, which a joint "
                f"optimum would collapse. Pass integrate={list(hierarchy)} to integrate it out, "
                "or integrate=[] to go on."
            )
        effects = tuple(hierarchy if integrate is None else integrate)
        return effects, tuple(sorted({hierarchy[name] for name in effects if name in hierarchy}))
