"""Carrying one fit's state numbers, or its estimate, over to another."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayeshmm.declare.problem import Binding, Scale, Values
from bayeshmm.errors import ModelError
from bayeshmm.inference.objective import nudged_inside, report
from bayeshmm.inference.point import completed
from bayeshmm.inference.relabel import Labeller, Symmetry, stacked
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.known import KnownParameters


def aligned(own: Knowledge, other: Knowledge) -> Knowledge:
    binding, params = own.binding_for(None), own.estimate.params
    problem, labeller = binding.training.problem, Labeller(binding)
    common = {
        name: value
        for name, value in other.estimate.params.items()
        if name in params and value.shape == params[name].shape
    }
    if len(other.states) != len(own.states) or not common.keys() & (binding.emission_sites or common):
        raise ModelError("The two fits need the same number of states, and an emission parameter in common.")
    if isinstance(own, KnownParameters):  # its zeros are numbers like any other, and move with their states
        labeller.symmetry = Symmetry(len(own.states), lambda order: True)
    values = own.values(binding)
    order = labeller.matched(stacked(values), stacked(problem.recover(params | common)))[0]
    params = report(binding, problem.permute(values, order))
    if isinstance(own, KnownParameters):
        return KnownParameters(own.model, params)
    draws = own.estimate.draws and report(binding, problem.permute(problem.recover(own.estimate.draws), order))
    return Knowledge(
        own.model, binding, replace(own.estimate, params=params, draws=draws), own.seed, own.dtype, own.options
    )


def carried_over(earlier: Knowledge, binding: Binding) -> Values:
    """An earlier estimate as a start. Symbols and groups are matched by name, and no estimated zero is final."""
    old = earlier.binding_for(None)
    if len(old.states) != len(binding.states):
        raise ModelError(f"init= has {len(old.states)} states, but the model has {len(binding.states)}.")
    params = {}
    for name in binding.reported.keys() & old.reported.keys():
        value, (dims, scale) = earlier.estimate.params[name], binding.reported[name]
        if value.ndim != len(dims):
            continue
        for axis, (dim, old_dim) in enumerate(zip(dims, old.reported[name].dims, strict=True)):
            if not dim.endswith("state") and binding.coords[dim] != old.coords[old_dim]:
                value = _reindexed(value, axis, old.coords[old_dim], binding.coords[dim], scale)
        params[name] = value
    problem = binding.training.problem
    return nudged_inside(problem, completed(problem, binding.given_values(params)), 1e-6)


def _reindexed(value: np.ndarray, axis: int, old: list[Any], new: list[Any], scale: Scale) -> np.ndarray:
    position = {label: index for index, label in enumerate(old)}
    padded = np.insert(value, len(old), {"probability": 1e-3, "real": 0}.get(scale, np.nan), axis)
    value = padded.take([position.get(label, -1) for label in new], axis)
    return value / value.sum(axis, keepdims=True) if scale == "probability" else value
