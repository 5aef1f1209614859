"""Multi-start optimization of each group's random effects.

A group's effects can have several modes, such as one for each way of assigning its rows to the states. The number
of combinations over groups is exponential, but given the other parameters the groups are independent. So one
restart of all groups gives each a candidate, which it accepts or rejects alone.
"""

import numpy as np

from bayeshmm.inference.centering import Centering
from bayeshmm.inference.curvature import Loss, minimize

_NUM_RESTARTS = 8
_START_SCALE = 1.5  # of the starts, in standard deviations of the effects' prior
_MAX_ITERATIONS = 40
_MIN_DISTANCE = 2.0  # conditional standard deviations, within which a candidate is the current mode
_MIN_GAIN = 0.1  # nats


def improve_groups(
    loss: Loss, point: np.ndarray, centering: Centering, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `point` with each group's effects at the best conditional mode found, or `point` itself if none gains.

    `centering` is fitted at `point`, and `groups` has a label for each of its effects.
    """
    index, scale = centering.effect_index, np.sqrt(1 - centering.weight)
    best_loss = loss(point)[0]

    def replace_effects(effects: np.ndarray) -> np.ndarray:
        moved = point.copy()
        moved[index] = effects
        return moved

    def evaluate_scaled(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = loss(replace_effects(scale * scaled))
        return value, scale * gradient[index]

    for _ in range(_NUM_RESTARTS):
        start = rng.normal(0, _START_SCALE, len(index))
        effects = scale * minimize(evaluate_scaled, start / scale, _MAX_ITERATIONS, _MIN_GAIN)[0]
        for group in np.unique(groups[np.abs(effects - point[index]) > _MIN_DISTANCE * scale]):
            candidate = replace_effects(np.where(groups == group, effects, point[index]))
            if (candidate_loss := loss(candidate)[0]) < best_loss - _MIN_GAIN:
                point, best_loss = candidate, candidate_loss
    return point
