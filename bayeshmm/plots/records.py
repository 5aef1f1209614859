"""What the pictures are drawn from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Series(NamedTuple):
    """One column of outputs."""

    name: str
    values: np.ndarray  # numbers, or positions among the symbols; NaN where missing
    symbols: Sequence[Any] | None = None
    is_count: bool = False
    is_angle: bool = False


class Timeline(NamedTuple):
    """Rows in the order that they are drawn in: one sequence after another."""

    series: list[Series]
    probabilities: np.ndarray  # (rows, states)
    states: list[Any]
    lengths: np.ndarray  # rows in each sequence
    sequence_names: Sequence[Any]
    x: np.ndarray | None = None  # numbers or dates
    x_label: str = ""
    shade: np.ndarray | None = None
    shade_label: str = ""
    note: str = ""  # what was left out


class Emissions(NamedTuple):
    """What one column looks like in each group of rows. A group is a state, or an arc that enters one."""

    series: Series  # the data: no values where there is none
    names: list[str]
    states: list[int]  # the state that gives each group its colour
    # For each group, the probability of each symbol; or, for numbers, values drawn from the model.
    groups: list[np.ndarray]


class Graph(NamedTuple):
    states: list[Any]
    weights: np.ndarray  # (states, states); for a higher order, one row for each run of past states
    initial: np.ndarray
    final: np.ndarray | None = None  # which states a sequence may end in
    stop: np.ndarray | None = None  # the chance of ending, for each row of weights
    outputs: dict[tuple[int, int], list[str]] | None = None  # lines of text on each arc
    are_rates: bool = False
    note: str = ""


class Ahead(NamedTuple):
    """The forecast of one sequence."""

    x: np.ndarray
    draws: list[np.ndarray]  # (draws, steps) for each series of the timeline that it continues
    probabilities: np.ndarray  # (steps, states)


class Curve(NamedTuple):
    state: int
    x: np.ndarray  # numbers, or objects for categories
    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Panel(NamedTuple):
    curves: list[Curve]
    x_label: str
    y_label: str
    title: str = ""
    stepped: bool = False  # whether x takes only whole values
    log_x: bool = False
    y_range: tuple[float | None, float | None] = (None, None)


class Sheet(NamedTuple):
    """A table of text. The first cell of a row names it."""

    header: list[str]
    rows: list[list[str]]
    note: str = ""


class Picture(NamedTuple):
    png: bytes
    caption: str


class Code(NamedTuple):
    text: str


class Overview(NamedTuple):
    """What can be said of a fit without computing anything."""

    title: str
    facts: list[str]
    verdict: str
    converged: bool
    findings: Sequence[tuple[str, str, str]]  # severity, message and kind
    sheets: list[Sheet]


Block = str | Sheet | Picture | Code  # of a report; a string is a paragraph
