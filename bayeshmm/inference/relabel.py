"""Numbering the states and mixture components, in every draw, among the numberings that change nothing."""

import numpy as np

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.declare.mixtures import Mixture, find_declared_mixtures, permute_components
from bayeshmm.declare.problem import Binding, Site, Values
from bayeshmm.inference.objective import report
from bayeshmm.inference.symmetry import Symmetry, match_features

_CLEAR = 0.4  # a spread across the states, in units of the data, that no noise would reorder
_LOCATION_RANKS = {"real": 0, "positive": 1}  # which scale is likeliest to hold a component's location


def _find_mixtures(binding: Binding) -> list[Mixture]:
    if isinstance(binding, HandwrittenBinding):
        return binding.mixtures
    assert isinstance(binding, DeclaredBinding)
    problem = (binding.unsharded or binding).training.problem
    assert isinstance(problem, Declared)
    return find_declared_mixtures(problem.blocks, binding.reported, problem.num_states)


class Labeller:
    """Values passed here have one leading axis, of draws."""

    def __init__(self, binding: Binding) -> None:
        self.binding, self.problem = binding, binding.training.problem
        self.sites = {site.name: site for site in self.problem.sites}
        self.symmetry = Symmetry(self.problem.num_states, binding.is_symmetric)
        mixtures = _find_mixtures(binding)
        self._component_axes = {name: own.component for mixture in mixtures for name, own in mixture.axes.items()}
        symmetries = ((mixture, Symmetry(mixture.num_components, mixture.is_symmetric)) for mixture in mixtures)
        self._mixtures = [(mixture, symmetry) for mixture, symmetry in symmetries if not symmetry.is_trivial]

    def _by_state(self, site: Site, value: np.ndarray) -> np.ndarray:
        """(draws, states, features), in a form that a renumbering only shuffles."""
        size, count = self.problem.num_states, len(site.state_axes)
        value = np.moveaxis(value, [axis + 1 for axis in site.state_axes], range(1, count + 1))
        if count == 1:
            return value.reshape(len(value), size, -1)
        value = value[(slice(None),) + (slice(size),) * count].reshape(len(value), *(size,) * count, -1)
        staying = value[(slice(None),) + (np.arange(size),) * count]
        return np.concatenate([staying, value.mean(tuple(range(1, count)))], -1)

    def _standardize(self, name: str, values: Values) -> np.ndarray:
        """Return the site's values on a scale where distances are comparable."""
        site, value = self.sites[name], values[name]
        if site.scale == "covariance":
            sds = np.sqrt(np.diagonal(value, 0, -2, -1))
            value = np.concatenate([np.log(sds), (value / sds[..., None] / sds[..., None, :])[..., 0, 1:]], -1)
        elif site.scale == "circle":
            value = np.stack([np.cos(value), np.sin(value)], -1)
        elif site.scale == "positive":
            value = np.log(np.maximum(value, 1e-300))
        elif site.scale == "real":
            value = value / self.binding.emission_sites.get(name, 1.0)
        return value

    def _features(self, name: str, values: Values) -> np.ndarray:
        value = self._standardize(name, values)
        if name in self._component_axes:  # a mixture's components come in no particular order
            value = np.sort(value, self._component_axes[name] + 1)
        return self._by_state(self.sites[name], value)

    def _get_component_features(self, mixture: Mixture, values: Values) -> np.ndarray:
        """Return (draws, states, components, features), with the locations first."""
        parts = []
        for name in sorted(mixture.axes, key=lambda name: _LOCATION_RANKS.get(self.sites[name].scale, 2)):
            value, (state_axis, component_axis) = self._standardize(name, values), mixture.axes[name]
            if state_axis is None:
                value = np.moveaxis(value, component_axis + 1, 1)[:, None].repeat(self.problem.num_states, 1)
            else:
                value = np.moveaxis(value, (state_axis + 1, component_axis + 1), (1, 2))
            parts.append(value.reshape(*value.shape[:3], -1))
        return np.concatenate(parts, -1)

    def _align_components(self, values: Values, reference: Values, rounds: int) -> Values:
        """Return the values with each draw's components matched to the reference's, in each group of states."""
        for mixture, symmetry in self._mixtures:
            features, center = (self._get_component_features(mixture, own) for own in (values, reference))
            orders = np.empty(features.shape[:3], int)
            for group in np.unique(mixture.state_groups):
                states = np.flatnonzero(mixture.state_groups == group)
                pooled, pooled_center = (
                    np.concatenate([own[:, state] for state in states], -1) for own in (features, center)
                )
                orders[:, states] = match_features(
                    pooled, pooled_center[0], symmetry, rounds, self.problem.standardised
                )[:, None]
            values = permute_components(values, mixture.axes, orders)
        return values

    def _sort_components(self, values: Values) -> Values:
        """Return the values with the components of all draws permuted alike, by their mean first location."""
        for mixture, symmetry in self._mixtures:
            locations = self._get_component_features(mixture, values)[..., 0].mean(0)
            keys = (mixture.state_groups[:, None] == mixture.state_groups) @ locations
            values = permute_components(values, mixture.axes, symmetry.sort_keys(keys)[None])
        return values

    def emission_features(self, values: Values) -> np.ndarray:
        """The emission parameters, in units of the data: (draws, states, features)."""
        draws = len(next(iter(values.values()), [0]))
        empty = np.zeros((draws, self.problem.num_states, 0))
        return np.concatenate([empty, *(self._features(name, values) for name in self.binding.emission_sites)], -1)

    def features(self, values: Values) -> np.ndarray:
        """The emission features, then each state's persistence."""
        moves = [
            name
            for name, site in self.sites.items()
            if len(site.state_axes) > 1 and name not in self.binding.emission_sites
        ]
        persistence = [self._features(name, values)[..., :1] for name in moves if self.sites[name].scale != "real"]
        return np.concatenate([self.emission_features(values), *persistence], -1)

    def renumbered(self, values: Values, orders: np.ndarray) -> Values:
        """Return the values with new state k of draw d being old state `orders[d, k]`."""
        result = dict(values)
        for name, site in self.sites.items():
            for axis in site.state_axes:
                extra = np.arange(orders.shape[1], site.shape[axis])  # STOP keeps its index
                index = np.hstack([orders, np.tile(extra, (len(orders), 1))])
                by_state = np.moveaxis(result[name], axis + 1, 1)
                result[name] = np.moveaxis(by_state[np.arange(len(orders))[:, None], index], 1, axis + 1)
        return result

    def sorted(self, values: Values, judged_by: Values | None = None) -> Values:
        """Renumber all draws alike, by `order_by` or else by the first feature that clearly separates the states."""
        values = self._sort_components(values)
        if self.symmetry.is_trivial:
            return values
        if self.binding.order_by is not None:
            name = self.binding.order_by
            reported = self.binding.reported[name]
            axes = tuple(axis for axis, dim in enumerate(reported.dims) if dim.endswith("state"))
            value = report(self.binding, values)[name]
            key = self._by_state(Site(name, value.shape[1:], 0, reported.scale, axes), value).mean(0)[:, 0]
        else:
            gaps = np.diff(np.sort(self.features(judged_by or values).mean(0), 0), axis=0)
            separation = gaps.min(0) * len(gaps)
            choice = (
                (separation >= _CLEAR).argmax()
                if (separation >= _CLEAR).any()
                else (separation + 1e-3 * gaps.sum(0)).argmax()
            )
            key = self.features(values).mean(0)[:, choice]
        return self.problem.permute(values, self.symmetry.sort_keys(key[None])[0])

    def matched(self, values: Values, reference: Values, rounds: int = 1) -> np.ndarray:
        """For each draw, the order of the states that brings it closest to a reference."""
        features, center = self.features(values), self.features(reference)[0]
        return match_features(features, center, self.symmetry, rounds, self.problem.standardised)

    def aligned(self, values: Values, reference: Values, rounds: int = 1) -> Values:
        """Return the values with each draw's states, and then its mixture components, matched to the reference's."""
        if not self.symmetry.is_trivial:
            values = self.renumbered(values, self.matched(values, reference, rounds))
        return self._align_components(values, reference, rounds)


def stacked(values: Values) -> Values:
    return {name: value[None] for name, value in values.items()}


def single(values: Values) -> Values:
    return {name: value[0] for name, value in values.items()}
