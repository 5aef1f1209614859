"""Simulated series, drawn with NumPy alone so that they owe nothing to the code under test."""

import numpy as np

STICKY = np.array([[0.92, 0.08], [0.12, 0.88]])


def markov_path(rng, steps, transition=STICKY, first=0):
    cumulative, path = np.cumsum(transition, -1), [first]
    for level in rng.uniform(size=steps - 1):
        path.append(int(np.searchsorted(cumulative[path[-1]], level)))
    return np.array(path)


def two_regimes(seed=0, steps=120, means=(0.0, 3.0), sds=(1.0, 0.7)):
    rng = np.random.default_rng(seed)
    path = markov_path(rng, steps)
    return rng.normal(np.take(means, path), np.take(sds, path)), path


def forward_log_likelihood(initial, transition, emission):
    """The textbook scaled recursion. `transition[t]` leads into row t."""
    transition = np.broadcast_to(transition, (len(emission), len(initial), len(initial)))
    total, belief = 0.0, np.asarray(initial, float)
    for step, row in enumerate(emission):
        belief = (belief @ transition[step] if step else belief) * row
        total += np.log(belief.sum())
        belief = belief / belief.sum()
    return total
