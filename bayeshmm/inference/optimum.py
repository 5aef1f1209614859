"""Where a climb from one start ended."""

from typing import NamedTuple

import numpy as np

from bayeshmm.declare.problem import Values


class Discarded(NamedTuple):
    """A collapsed solution that the search passed over, although its objective was the highest."""

    values: Values
    collapsed: tuple[str, ...]
    advantage: float  # in nats, on the rows that the search used


class Optimum(NamedTuple):
    values: Values
    objective: float
    history: np.ndarray  # the objective after each iteration
    converged: bool
    collapsed: tuple[str, ...] = ()
    visits: np.ndarray | None = None  # the expected rows in each state, where the climb had them at hand
    discarded: Discarded | None = None

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Lower is better. A collapsed state is not an optimum, however high its likelihood."""
        finite = np.isfinite(self.objective)
        return not finite, bool(self.collapsed), -self.objective if finite else 0.0
