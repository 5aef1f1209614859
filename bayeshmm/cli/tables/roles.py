"""What a model takes each of its columns to be."""

from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

import bayeshmm as bh
from bayeshmm.data.columns import distinct

Kind = Literal["numbers", "labels", "ids", "times", "numeric times", "covariate", "unknown"]


class Role(NamedTuple):
    kind: Kind
    known: Collection[Any] = ()  # the labels that the model has already
    is_output: bool = False
    is_optional: bool = False


def roles_of(model: Any, training: Mapping[str, np.ndarray]) -> dict[str, Role]:
    """A hand-written model does not say what it reads, so it has none. New data is read as `training` was."""
    if not isinstance(model, bh.HMM):
        return {}
    formulas = model.formulas
    optional = (name for formula in formulas for name in formula.optional_columns)
    roles = dict.fromkeys(optional, Role("covariate", is_optional=True))
    for formula in formulas:
        roles |= dict.fromkeys(formula.columns - formula.optional_columns, Role("covariate"))
    for formula in formulas:
        roles |= {formula.variables[name].column: Role("labels") for name in formula.categorical}
        roles |= {group: Role("ids") for term in formula.grouped for group in term.groups}
    roles |= dict.fromkeys(model.sequence, Role("ids"))
    for names, family in model.outputs.values():
        roles |= dict.fromkeys(family.input_columns, Role("numbers"))
        kind: Kind = "labels" if isinstance(family, bh.Categorical) else "numbers"
        roles |= dict.fromkeys(names, Role(kind, set(getattr(family, "symbols", None) or ()), is_output=True))
    if model.known_states is not None:
        states = () if isinstance(model.states, int) else set(model.states)
        roles[model.known_states] = Role("labels", states, is_output=True)
    if model.time is not None:
        roles[model.time] = Role("times")
    return {name: _as_trained(role, training[name]) if name in training else role for name, role in roles.items()}


def _as_trained(role: Role, values: np.ndarray) -> Role:
    if role.kind == "times" and values.dtype.kind in "iuf":
        return role._replace(kind="numeric times")
    if role.kind in ("numbers", "times"):
        return role
    if values.dtype.kind == "M":
        return role._replace(kind="times")
    if values.dtype.kind != "O" and (role.kind == "covariate" or values.dtype == bool or (values % 1 > 0).any()):
        return role._replace(kind="numbers")
    return role._replace(kind="ids" if role.kind == "ids" else "labels", known={*role.known, *distinct(values)})
