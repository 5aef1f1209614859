"""One curve a state, with its band: effects of a covariate, dwell times and occupancy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayeshmm.plots import style
from bayeshmm.plots.records import Panel

_MOST_MARKED = 40


def plot_curves(panels: Sequence[Panel], states: Sequence[Any], note: str = "", ax: Axes | None = None) -> Figure:
    figure, grid = style.wrapped_panels(len(panels), ax)
    colours = style.state_colours(len(states))
    for axes, panel in zip(grid, panels, strict=True):
        pointwise = any(curve.x.dtype.kind in "Ob" or len(curve.x) == 1 for curve in panel.curves)
        (_draw_points if pointwise else _draw_lines)(axes, panel, colours)
        axes.set(xlabel=style.label(panel.x_label), ylabel=style.label(panel.y_label), ylim=panel.y_range)
        axes.set_title(style.label(panel.title), fontsize="medium")
    used = {curve.state for panel in panels for curve in panel.curves}
    entries = [entry for state, entry in enumerate(style.state_entries(states)) if state in used]
    style.legend(ax or figure, entries)
    style.footnote(ax or figure, note)
    return figure


def _draw_lines(axes: Axes, panel: Panel, colours: np.ndarray) -> None:
    for state, *columns in panel.curves:
        x, estimate, lower, upper = (values[np.argsort(columns[0])] for values in columns)
        marker = "o" if panel.stepped and len(x) <= _MOST_MARKED else ""
        axes.fill_between(x, lower, upper, color=colours[state], alpha=0.18, linewidth=0)
        axes.plot(x, estimate, color=colours[state], linewidth=1.8, marker=marker, markersize=3.5)
    if panel.log_x:
        axes.set_xscale("log")
    elif panel.stepped:
        style.whole_ticks(axes.xaxis)
    axes.margins(x=0.02)


def _draw_points(axes: Axes, panel: Panel, colours: np.ndarray) -> None:
    categories = list(dict.fromkeys(value for curve in panel.curves for value in curve.x.tolist()))
    shared = len(categories) < sum(len(curve.x) for curve in panel.curves)
    shifts = (np.arange(len(panel.curves)) + 0.5) / len(panel.curves) - 0.5
    for curve, shift in zip(panel.curves, 0.5 * shared * shifts, strict=True):
        x = np.array([categories.index(value) for value in curve.x.tolist()]) + shift
        axes.vlines(x, curve.lower, curve.upper, color=colours[curve.state], linewidth=1.8)
        axes.plot(x, curve.estimate, "o", color=colours[curve.state])
    style.name_ticks(axes.xaxis, categories)
    axes.set_xlim(-0.6, len(categories) - 0.4)
