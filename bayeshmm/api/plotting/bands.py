"""Tables of estimates with intervals, as panels of curves."""

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.api.plotting.moves import time_unit
from bayeshmm.data.table import listed
from bayeshmm.declare.problem import Binding
from bayeshmm.declare.transitions import ContinuousTime
from bayeshmm.errors import ModelError
from bayeshmm.plots.pages import short_number, state_title
from bayeshmm.plots.records import Curve, Panel
from bayeshmm.queries import effects
from bayeshmm.queries.knowledge import Knowledge

if TYPE_CHECKING:
    import pandas as pd

_MOST_PANELS = 12
_CHANCES = {
    "initial": "probability of the first state",
    "transition": "probability of the next state",
    "stationary": "long-run probability",
}
_ZERO_TO_ONE, _FROM_ZERO = (-0.02, 1.02), (0, None)


def band_note(knowledge: Knowledge, level: float) -> str:
    return f"With {100 * level:g}% intervals." if knowledge.is_uncertain else ""


def _curve(state: int, x: Any, table: "pd.DataFrame") -> Curve:
    return Curve(state, np.asarray(x), *(table[name].to_numpy() for name in ("estimate", "lower", "upper")))


def _by_state(states: list[Any], table: "pd.DataFrame", x: str) -> list[Curve]:
    own = (table[table["state"] == state] for state in states)
    return [_curve(number, part[x], part) for number, part in enumerate(own)]


def effect_panels(
    binding: Binding, table: "pd.DataFrame", covariate: str, parameter: str | None
) -> tuple[list[Panel], str]:
    """A panel for each parameter, split by any axis other than that of the state, which gives the colour."""
    names = list(dict.fromkeys(table["parameter"]))
    if parameter is not None and parameter not in names:
        raise ModelError(f"parameter is {parameter!r}, but {covariate!r} drives only {listed(names)}.")
    curves: dict[tuple[str, str], list[Curve]] = {}
    for name in names if parameter is None else [parameter]:
        dims = ("state",) if name == "stationary" else binding.reported[f"{name}_coef"].dims[:-1]
        axis = dims.index("state" if "state" in dims else "to_state")
        entries = dict(list(table[table["parameter"] == name].groupby("entry")))
        for labels in itertools.product(*(binding.coords[dim] for dim in dims)):
            if (own := entries.get(", ".join(map(str, labels)))) is not None:
                origin = [f"from {', '.join(map(state_title, labels[:axis]))}"] if axis else []
                title = ", ".join([*origin, *map(str, labels[axis + 1 :])])
                curve = _curve(binding.states.index(labels[axis]), own[covariate], own)
                curves.setdefault((name, title), []).append(curve)
    panels = [
        Panel(own, covariate, _CHANCES[name], title, y_range=_ZERO_TO_ONE)
        if name in _CHANCES
        else Panel(own, covariate, name, title)
        for (name, title), own in curves.items()
    ]
    note = f" The first {_MOST_PANELS} of {len(panels)} panels; choose others with parameter=."
    return panels[:_MOST_PANELS], note if len(panels) > _MOST_PANELS else ""


def dwell_panel(knowledge: Knowledge, level: float, data: Any) -> tuple[Panel, list[Any], str]:
    """The panel, each state's name with its mean stay, and which states are never left."""
    binding = knowledge.declared("plot_dwell_times()", data)
    means, states = effects.dwell_times(knowledge, level, data), binding.states
    ends = np.isfinite(means["estimate"].to_numpy())
    if not ends.any():
        raise ModelError("No state of this model is ever left, so there are no dwell times to draw.")
    note = "" if ends.all() else f" Never left: {listed(itertools.compress(states, ~ends))}."
    names = [
        f"{state_title(state)} (mean {short_number(mean, 3)})"
        for state, mean in zip(states, means["estimate"], strict=True)
    ]
    if binding.model.order > 1:  # a stay's length depends on the states before it, so only its mean is known
        points = [_curve(k, np.array([state], object), means.iloc[[k]]) for k, state in enumerate(states)]
        points = list(itertools.compress(points, ends))
        return Panel(points, "state", "mean stay (steps)", y_range=_FROM_ZERO), names, note
    table = effects.dwell_distribution(knowledge, level, data)
    heights = table["upper"].fillna(table["estimate"])
    visible = heights > 1e-3 * heights.groupby(table["state"], sort=False).transform("max")
    curves = _by_state(states, table[table["length"] <= table["length"][visible].max() + 1], "length")
    timed = isinstance(binding.model.transitions, ContinuousTime)
    unit, height = (time_unit(binding), "density") if timed else ("steps", "probability")
    labels = f"length of stay ({unit})", height
    far_apart = bool(means["estimate"][ends].max() > 30 * means["estimate"][ends].min())
    return (
        Panel(list(itertools.compress(curves, ends)), *labels, "", not timed, far_apart, _FROM_ZERO),
        names,
        note,
    )


def occupancy_panel(binding: Binding, table: "pd.DataFrame") -> Panel:
    curves = _by_state(binding.states, table, "time")
    x_label = f"time since the start ({time_unit(binding)})"
    return Panel(curves, x_label, "probability of the state", y_range=_ZERO_TO_ONE)
