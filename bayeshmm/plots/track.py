"""A map of a track, coloured by state."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from bayeshmm.plots import style

_MOST_MARKED_STARTS = 60
_MOST_STEPS = 40_000


def plot_track(
    points: np.ndarray,
    path: np.ndarray,
    lengths: np.ndarray,
    states: Sequence[Any],
    names: tuple[str, str] = ("x", "y"),
    ax: Axes | None = None,
) -> Figure:
    """`points` is (rows, 2), one sequence after another. The step out of a row has that row's colour."""
    figure, (axes,) = style.panels(1, 1, (7, 6), ax)
    sequence, stride = np.repeat(np.arange(len(lengths)), lengths), -(-len(points) // _MOST_STEPS)
    firsts = (lengths.cumsum() - lengths)[lengths > 0]
    starts, points, path, sequence = points[firsts], points[::stride], path[::stride], sequence[::stride]
    colours = style.state_colours(len(states))[path]
    steps = np.stack([points[:-1], points[1:]], 1)
    joined = (np.diff(sequence) == 0) & ~np.isnan(steps).any((1, 2))
    width = float(np.clip(50 / len(points) ** 0.5, 0.5, 1.5))
    axes.add_collection(LineCollection(list(steps[joined]), colors=colours[:-1][joined], linewidths=width))
    axes.scatter(points[:, 0], points[:, 1], s=4 * width**2, c=colours, linewidths=0, zorder=2)
    entries = style.state_entries(states)
    if len(starts) <= _MOST_MARKED_STARTS:
        entries.append((axes.plot(*starts.T, "^", color=style.INK, markerfacecolor="white")[0], "start"))
    axes.set_aspect("equal", "datalim")
    axes.set(xlabel=style.label(names[0]), ylabel=style.label(names[1]))
    style.legend(ax or figure, entries)
    style.footnote(ax or figure, f"One row in {stride} is drawn." if stride > 1 else "")
    return figure
