"""The reference for every kernel: score each path of one sequence, one at a time."""

import itertools

import numpy as np


def path_probabilities(initial, transition, emission, final=None):
    """All paths and their joint probabilities. `transition[t]` leads into row t."""
    steps, states = emission.shape
    transition = np.broadcast_to(transition, (steps, states, states))
    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    rows = np.arange(steps)
    weights = initial[paths[:, 0]] * emission[rows, paths].prod(1)
    weights *= transition[rows[1:], paths[:, :-1], paths[:, 1:]].prod(1)
    return paths, weights if final is None else weights * final[paths[:, -1]]


def marginals(paths, weights, states):
    """Each row's state probabilities, and those of the arc into it."""
    visits = np.eye(states)[paths]
    weights = weights / weights.sum()
    arcs = np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:])
    return np.einsum("p,ptk->tk", weights, visits), np.concatenate([np.zeros((1, states, states)), arcs])
