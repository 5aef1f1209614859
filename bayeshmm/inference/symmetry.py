"""Groups of permutations of states or mixture components, and matching draws to a reference within one."""

import itertools
from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment

_MOST_STATES_TO_LIST = 6
_MAX_FEATURES = 200
_MIN_VARIANCE = 1e-12


class Symmetry:
    """The renumberings that leave the target as it is. In an order, new state k is old state `order[k]`."""

    def __init__(self, size: int, holds: Callable[[np.ndarray], bool]) -> None:
        self.size, self.listed = size, None
        self.classes = np.zeros(size, int)
        if size == 1 or (holds(self.swap(0, 1)) and holds(np.roll(np.arange(size), 1))):
            return
        self.classes = np.arange(size)
        if size <= _MOST_STATES_TO_LIST:  # a ring, say, has rotations but no swaps
            orders = map(np.array, itertools.permutations(range(size)))
            self.listed = np.array([next(orders), *filter(holds, orders)])
            return
        for state in range(size):
            alike = (first for first in np.unique(self.classes[:state]).tolist() if holds(self.swap(first, state)))
            self.classes[state] = next(alike, state)

    def swap(self, first: int, second: int) -> np.ndarray:
        order = np.arange(self.size)
        order[[first, second]] = second, first
        return order

    @property
    def is_complete(self) -> bool:
        return not self.classes.any()

    @property
    def is_trivial(self) -> bool:
        return len(self.listed) == 1 if self.listed is not None else len(set(self.classes)) == self.size

    def cheapest(self, costs: np.ndarray) -> np.ndarray:
        """For each matrix of costs[new, old], the allowed order with the least total."""
        costs = np.nan_to_num(costs, nan=0, posinf=1e300, neginf=-1e300)
        if self.listed is not None:
            return self.listed[costs[:, np.arange(self.size), self.listed].sum(-1).argmin(-1)]
        costs = costs + np.where(self.classes[:, None] == self.classes, 0, np.inf)
        orders = costs.argmin(-1)  # optimal wherever it is a permutation, as it is for most draws
        for draw in np.flatnonzero((np.sort(orders) != np.arange(self.size)).any(-1)):
            orders[draw] = linear_sum_assignment(costs[draw])[1]
        return orders

    def sort_keys(self, keys: np.ndarray) -> np.ndarray:
        """Return, for each row of `keys`, the allowed order that comes closest to sorting it."""
        return self.cheapest(-np.arange(self.size)[:, None] * keys.argsort().argsort()[:, None])


def match_features(
    features: np.ndarray, center: np.ndarray, symmetry: Symmetry, max_rounds: int, is_standardized: bool
) -> np.ndarray:
    """Return, for each draw, the allowed permutation that brings its features closest to a center.

    Later rounds compare with the mean of the matched draws, weighing each feature by its precision.

    Args:
        features: (draws, labels, features), where a label is a state or a mixture component.
        center: the features of the reference, (labels, features).
        symmetry: the allowed permutations of the labels.
        max_rounds: the maximum number of rounds.
        is_standardized: whether the features share one unit.
    """
    selected = np.argsort(-center.std(0), kind="stable")[:_MAX_FEATURES]
    origin = center[:, selected].mean(0)  # expanding the squares below loses digits far from it
    features, center = features.take(selected, -1) - origin, center[:, selected] - origin
    initial_variance = 1.0 if is_standardized else center.var(0) + features.var((0, 1)) + _MIN_VARIANCE
    variance = np.broadcast_to(initial_variance, center.shape)
    squares, draws = features**2, np.arange(len(features))[:, None]
    orders = np.zeros(0, int)
    for remaining in reversed(range(max_rounds)):
        # The squares of the center add the same cost to every permutation.
        costs = (squares @ (1 / variance).T - 2 * features @ (center / variance).T).mT
        previous, orders = orders, symmetry.cheapest(costs)
        if not remaining or np.array_equal(previous, orders):
            break
        aligned = features[draws, orders]
        center, variance = aligned.mean(0), aligned.var(0) + _MIN_VARIANCE
    return orders
