"""Parameters that the user supplies, as a start or as the truth: checked against the model."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from bayeshmm.data.table import listed
from bayeshmm.declare.blocks.build import Slot, check_range, check_sums
from bayeshmm.declare.blocks.simplexes import Simplexes
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.param import frozen_numbers
from bayeshmm.declare.priors import brief
from bayeshmm.declare.problem import Params, Values
from bayeshmm.errors import ModelError


def as_params(given: Any, argument: str) -> Params:
    if not isinstance(given, Mapping):
        raise ModelError(f"{argument} must be a dict from parameter names to numbers, not a {type(given).__name__}.")
    return {name: frozen_numbers(value, f"{argument}[{name!r}]") for name, value in given.items()}


def check_names(given: Mapping[str, Any], reported: Collection[str]) -> None:
    unknown = [name for name in given if name not in reported]
    if unknown:
        raise ModelError(f"The model has no parameter {listed(unknown)}. Its parameters are {listed(reported, 40)}.")


def structural_zeros(given: Params) -> dict[str, np.ndarray]:
    """The exact zeros among given numbers. Only probabilities and rates of moving heed them."""
    zeros = {name: value == 0 for name, value in given.items() if (value == 0).any()}
    if "stop" in given and "transition" in given and given["transition"].shape[:-1] == given["stop"].shape:
        zeros["transition"] = np.concatenate([given["transition"], given["stop"][..., None]], -1) == 0
    return zeros


def given_values(problem: Declared, slots: Mapping[str, Slot], given: Params) -> Values:
    """The values of the given parameters, completed by what the model fixes, and NaN where neither speaks."""
    params = problem.report({name: block.fixed for name, block in problem.blocks.items()})
    for name in given.keys() & params.keys():
        shape = params[name].shape
        try:
            params[name] = np.broadcast_to(given[name], shape)
        except ValueError:
            raise ModelError(f"{name} has shape {given[name].shape}, but the model needs {shape}.") from None
    values = problem.recover(params)
    for name, block in problem.blocks.items():
        value = np.where(slots[name].spread_out(slots[name].inactive), block.fixed, values[name])
        check_range(name, value, block.site.scale)
        if isinstance(block, Simplexes):
            check_sums(name, value)
        elif getattr(block, "collapses", None) == "lower" and (value == 0).any():
            raise ModelError(f"{name} holds 0, but it must be above zero.")
        values[name] = value
        if name != "initial_coef":  # logits that add up to zero inside
            values[name] = _constrained(name, value, block)
    return values


def _constrained(name: str, value: np.ndarray, block: Any) -> np.ndarray:
    units = block.units(value)[block.leader.array.ravel()]
    expected = np.where(np.isnan(block.fixed), units.reshape(value.shape), block.fixed)
    if not (np.isclose(value, expected, rtol=1e-6, atol=1e-9 * (expected == 0)) | np.isnan(value)).all():
        raise ModelError(
            f"{name} breaks the model's constraints: its forbidden, fixed and shared entries need {brief(expected)}, "
            f"but it is {brief(value)}."
        )
    return expected
