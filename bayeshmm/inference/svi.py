"""Stochastic variational inference: a normal distribution in free coordinates, fitted on minibatches."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import optax
from scipy.linalg import solve_triangular

from bayeshmm.inference.gradient import Minibatches, take_step
from bayeshmm.inference.modes import Mode, colour, log_volume
from bayeshmm.inference.objective import on_host
from bayeshmm.inference.progress import ProgressBar

_SETTLED = 0.5  # standard deviations that the mean may still move between the last two quarters of the run


class Variational(NamedTuple):
    points: np.ndarray
    history: np.ndarray  # estimates of the evidence lower bound
    settled: bool


@lru_cache(maxsize=8)
def _default_optimizer(steps: int) -> Any:
    return optax.chain(optax.clip(5.0), optax.adam(optax.cosine_decay_schedule(0.03, steps, 0.02)))


def fit_normal(
    batches: Minibatches,
    mode: Mode,
    optimizer: Any,
    steps: int,
    shape: tuple[int, ...],
    rng: np.random.Generator,
    bar: ProgressBar,
) -> Variational:
    """Start from the mode's normal approximation, and raise the evidence lower bound.

    In whitened coordinates a draw is `shift + factor @ noise`, where the factor is lower triangular. Its
    entries below the diagonal are scaled down with the size, so that their noise cannot add up.
    """
    size, dense = len(mode.centre), mode.root.ndim == 2
    optimizer = optimizer or _default_optimizer(steps)
    below = np.tri(size, k=-1) / np.sqrt(max(size, 1)) if dense else np.zeros(1)
    params = {"shift": np.zeros(size), "log_scale": np.zeros(size), "mixing": 0 * below}

    def factor(params: dict[str, np.ndarray]) -> np.ndarray:
        scale = np.exp(params["log_scale"])
        return np.diag(scale) + below * params["mixing"] if dense else scale

    def points(params: dict[str, np.ndarray], noise: np.ndarray) -> np.ndarray:
        return mode.centre + colour(mode.root, params["shift"] + colour(factor(params), noise))

    batches.anchor(mode.centre)
    state, history = optimizer.init(params), []
    quarters: list[list[np.ndarray]] = [[], []]
    constant = size * (1 + np.log(2 * np.pi)) / 2 + log_volume(mode.root)
    bar.total = steps
    for step in range(steps):
        noise = rng.normal(size=size)
        loss, gradient = batches(points(params, noise))
        history.append(constant + params["log_scale"].sum() - loss)
        # Taking off the guide's own slope leaves no noise at all where the posterior is normal.
        own = solve_triangular(factor(params).T, noise) if dense else noise / factor(params)
        slope = (colour(mode.root.T, gradient) - own) * np.isfinite(loss)
        slopes = {"shift": slope, "log_scale": slope * noise * np.exp(params["log_scale"])}
        slopes["mixing"] = below * np.outer(slope, noise) if dense else below
        params, state = take_step(optimizer, params, np.nan_to_num(-history[-1]), slopes, state)
        params = on_host(params)
        if 2 * step >= steps:
            quarters[4 * step >= 3 * steps].append(params["shift"] / np.exp(params["log_scale"]))
        bar.update()
    settled = all(quarters) and np.abs(np.mean(quarters[0], 0) - np.mean(quarters[1], 0)).max(initial=0) < _SETTLED
    return Variational(points(params, rng.normal(size=(*shape, size))), np.array(history), bool(settled))
