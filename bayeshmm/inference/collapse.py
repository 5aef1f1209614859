"""Solutions in which a state has collapsed onto single values: how they rank, and which rows cause them."""

import re
from collections.abc import Sequence

import numpy as np

from bayeshmm.declare.problem import Bound, Values
from bayeshmm.inference.em import Climber
from bayeshmm.inference.estimate import Finding
from bayeshmm.inference.optimum import Optimum

_MAX_GAIN_PER_VALUE = 20.0  # nats that a variance at its floor can add to the log-density of one value
_DECISIVE_GAIN = 50.0  # nats
_MAX_LISTED_ROWS = 3


def find_collapsed_states(collapsed: Sequence[str]) -> list[int]:
    """Return the states in the entries of `Problem.collapsed`, such as "y_sd[2, 0]" or "the density of state 2"."""
    matches = (re.search(r"(\d+)(?:, \d+)*\]?$", entry) for entry in collapsed)
    return sorted({int(match[1]) for match in matches if match})


def compute_collapse_penalty(optimum: Optimum, num_columns: int) -> float:
    """Return an upper bound on the part of the objective that is due to the collapse.

    A solution that leads even without that part fits the other rows better, as one that isolates a gross outlier does.
    """
    if not optimum.collapsed:
        return 0.0
    assert optimum.visits is not None
    states = find_collapsed_states(optimum.collapsed)
    num_rows = optimum.visits[np.isin(np.arange(len(optimum.visits)), states) if states else slice(None)].sum()
    return _DECISIVE_GAIN + _MAX_GAIN_PER_VALUE * num_columns * float(num_rows)


def describe_collapses(bound: Bound, climber: Climber, best: Optimum) -> list[Finding]:
    """Name the rows behind a collapse of `best`, or of the better solution that the search discarded."""
    if best.collapsed:
        rows = _describe_rows(bound, climber, best.values, best.collapsed)
        return [Finding("note", f"The collapsed state holds {rows}.", "collapsed_rows")]
    if best.discarded is None:
        return []
    values, collapsed, advantage = best.discarded
    message = (
        f"The search discarded a degenerate solution whose objective is higher by {advantage:.1f}: a state collapsed "
        f"onto {_describe_rows(bound, climber, values, collapsed)}. If those values are errors, rounded or censored, "
        "mark them as missing or use a family that allows for them."
    )
    return [Finding("doubt" if advantage > _DECISIVE_GAIN else "note", message, "collapsed_rows")]


def _describe_rows(bound: Bound, climber: Climber, values: Values, collapsed: Sequence[str]) -> str:
    if bound.processes > 1:
        return "rows that are spread over the processes"
    path = bound.layout.unpack(climber.likeliest(values))
    rows = np.flatnonzero(np.isin(path, find_collapsed_states(collapsed)) & bound.observed)
    if not len(rows):
        return "less than one row"
    locations = ", ".join(bound.table.place(row) for row in rows[:_MAX_LISTED_ROWS].tolist())
    description = f"{len(rows):,} rows, starting with {locations}" if len(rows) > _MAX_LISTED_ROWS else locations
    constants = [
        f"{name} is {output[rows[0], 0]:.6g}"
        for name, output in bound.outputs.items()
        if output.shape[1] == 1 and np.ptp(output[rows]) == 0
    ]
    return f"{description}, where {' and '.join(constants)}" if constants else description
