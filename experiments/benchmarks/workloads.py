"""Simulated data, with the parameters that made it."""

from typing import NamedTuple

import numpy as np


class Workload(NamedTuple):
    form: str  # "normal", "diag", "full" or "categorical"
    params: dict
    data: np.ndarray
    lengths: np.ndarray


def sticky(rng, states):
    return 0.85 * np.eye(states) + 0.15 * rng.dirichlet(np.full(states, 3.0), states)


def paths(rng, transition, lengths):
    """`transition` is one matrix, or one for each row."""
    rows, states = int(np.sum(lengths)), transition.shape[-1]
    cumulative = np.broadcast_to(transition.cumsum(-1), (rows, states, states))
    path, levels, starts = np.empty(rows, int), rng.uniform(size=rows), set(np.cumsum(lengths) - lengths)
    for row, level in enumerate(levels):
        path[row] = level * states if row in starts else cumulative[row, path[row - 1]].searchsorted(level)
    return path


def simulate(form, states, lengths, width=1, seed=0):
    rng, lengths = np.random.default_rng(seed), np.asarray(lengths)
    params = {"initial": np.full(states, 1 / states), "transition": sticky(rng, states)}
    path = paths(rng, params["transition"], lengths)
    if form == "categorical":
        params["y_probs"] = rng.dirichlet(np.full(width, 0.3), states)
        draws = np.array([rng.choice(width, len(path), p=row) for row in params["y_probs"]])
        return Workload(form, params, draws[path, np.arange(len(path))], lengths)
    if form == "normal":
        params |= {"y_mean": 2.5 * np.arange(states), "y_sd": rng.uniform(0.7, 1.2, states)}
        return Workload(form, params, rng.normal(params["y_mean"][path], params["y_sd"][path]), lengths)
    roots = np.eye(width) * rng.uniform(0.7, 1.2, (states, width, 1))
    if form == "full":
        roots = roots + np.tril(rng.normal(0, 0.2, (states, width, width)), -1)
    params |= {"y_mean": rng.normal(0, 3 / np.sqrt(width), (states, width)), "y_cov": roots @ roots.mT}
    noise = np.einsum("tij,tj->ti", roots[path], rng.normal(size=(len(path), width)))
    return Workload(form, params, params["y_mean"][path] + noise, lengths)
