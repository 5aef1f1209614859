"""A declared model in words, with every prior."""

from typing import Any

import numpy as np

from bayeshmm.data.table import listed
from bayeshmm.declare.param import Param
from bayeshmm.declare.priors import brief
from bayeshmm.declare.roles import ROLES
from bayeshmm.declare.transitions import ContinuousTime, SemiMarkov

STICKY_DEFAULT = "Dirichlet(1), with 4 more on staying put unless the data says otherwise"


def _prior(param: Param, default: str) -> str:
    if param.fixed is not None and not np.isnan(param.fixed).any():
        return f"fixed at {brief(param.fixed)}"
    if param.formula:
        return f"{param.formula}, coefficients {param.prior or 'Normal, scaled to the data'}"
    notes = {"shared": param.shared, "ordered": param.ordered, "partly fixed": param.fixed is not None}
    return ", ".join([str(param.prior or default), *(note for note, applies in notes.items() if applies)])


def describe(model: Any) -> str:
    states = f"{model.states} states" if isinstance(model.states, int) else f"states {listed(model.states)}"
    options = {"final": model.final, "emit_on": model.emit_on, "order": model.order, "order_by": model.order_by}
    options |= {"sequence": model.sequence, "time": model.time, "known_states": model.known_states}
    changed = [f"{name}={value!r}" for name, value in options.items() if value not in (None, "states", 1, ())]
    moves = model.transitions
    lines = [", ".join([f"HMM with {states}", repr(moves), *changed])]

    start = model.initial if isinstance(model.initial, str) else _prior(model.initial, "Dirichlet(1)")
    estimated = "Dirichlet(1)" if getattr(moves, "max_skip", None) is None else "fixed in the first state"
    priors = {"initial": estimated if start == "estimated" else start}
    families = {name: family for name, (_, family) in model.outputs.items()}
    if isinstance(moves, ContinuousTime):
        priors["transition_rate"] = _prior(moves.param, "LogNormal, scaled to the gaps between rows")
    elif isinstance(moves, SemiMarkov):
        priors["transition"] = _prior(moves.param, "Dirichlet(1)")
        families["duration"] = moves.durations
    else:
        sticky = f" plus {moves.sticky:g} on staying put" if moves.sticky else ""
        default = "Dirichlet(1)" if moves.sticky or model.known_states else STICKY_DEFAULT
        priors["transition"] = _prior(moves.param, default) + sticky
    for output, family in families.items():
        lines.append(f"  {output} ~ {family!r}")
        for name, (param, role, _) in family.parameters.items():
            priors[f"{output}_{name}"] = _prior(param, ROLES[role].described)
    width = max(map(len, priors))
    return "\n".join([*lines, "Priors", *(f"  {name:<{width}}  {text}" for name, text in priors.items())])
