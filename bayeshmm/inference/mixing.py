"""Rank-normalised split R-hat and effective sample sizes (Vehtari and others, 2021), from arviz-stats."""

import importlib
from typing import NamedTuple

import numpy as np

from bayeshmm.data.tracks import wrap_angle
from bayeshmm.declare.problem import Scale

_MIN_DRAWS = 8


class Mixing(NamedTuple):
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def mean_of(draws: np.ndarray, scale: Scale) -> np.ndarray:
    """Over chains and draws. An entry that never varies keeps every bit."""
    if scale == "circle":
        mean = np.arctan2(np.sin(draws).mean((0, 1)), np.cos(draws).mean((0, 1)))
    else:
        mean = draws.mean((0, 1))
    return np.where((draws == draws[0, 0]).all((0, 1)), draws[0, 0], mean)


def unwrapped(draws: np.ndarray, scale: Scale) -> np.ndarray:
    """Angles on the branch around their mean, where ordinary statistics make sense."""
    if scale != "circle":
        return draws
    mean = mean_of(draws, scale)
    return mean + wrap_angle(draws - mean)


def preload_arviz_stats() -> None:
    """Import arviz-stats, which takes about a second. A sampler calls this on a thread while XLA compiles."""
    importlib.import_module("arviz_stats.base")


def mixing(draws: np.ndarray) -> Mixing:
    """For draws of shape (chains, draws, parameters). Too few draws give NaN, as does the R-hat of a constant."""
    from arviz_stats.base import array_stats

    num_chains, num_draws, num_parameters = draws.shape
    if num_draws < _MIN_DRAWS or not num_parameters:
        return Mixing(*np.full((3, num_parameters), np.nan))
    columns = np.ascontiguousarray(np.moveaxis(draws, -1, 0), float)
    # ArviZ's R-hat needs two chains, so the halves of a single chain stand in for them.
    chains = columns if num_chains > 1 else columns[..., : num_draws // 2 * 2].reshape(num_parameters, 2, -1)
    with np.errstate(invalid="ignore", divide="ignore"):
        tail = array_stats.ess(columns, method="tail", prob=(0.05, 0.95))
        return Mixing(array_stats.rhat(chains), array_stats.ess(columns), tail)
