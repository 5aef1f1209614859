"""Parameters as one flat list of named entries, such as "transition[0, 1]"."""

import itertools

import numpy as np

from bayeshmm.declare.problem import Binding, Params


def entry_names(binding: Binding) -> np.ndarray:
    names = []
    for name, reported in binding.reported.items():
        labels = itertools.product(*(binding.coords[dim] for dim in reported.dims))
        names += [f"{name}[{', '.join(map(str, label))}]" if label else name for label in labels]
    return np.array(names, object)


def entry_scales(binding: Binding) -> np.ndarray:
    """Each entry's scale, where a covariance is positive on its diagonal and real elsewhere."""
    scales = []
    for reported in binding.reported.values():
        shape = [len(binding.coords[dim]) for dim in reported.dims]
        scale = np.where(np.eye(shape[-1]), "positive", "real") if reported.scale == "covariance" else reported.scale
        scales.append(np.broadcast_to(scale, shape).ravel())
    return np.concatenate(scales)


def find_effect_entries(binding: Binding) -> np.ndarray:
    """Return which entries are random effects."""
    sizes = [int(np.prod([len(binding.coords[dim]) for dim in item.dims])) for item in binding.reported.values()]
    return np.repeat([name in binding.training.problem.integrated for name in binding.reported], sizes)


def flattened(binding: Binding, params: Params, leading: int = 0) -> np.ndarray:
    return np.concatenate([params[name].reshape(*params[name].shape[:leading], -1) for name in binding.reported], -1)
