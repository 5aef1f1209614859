"""The last rows of a sequence, and the forecast that continues them."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayeshmm.data.frames import interval
from bayeshmm.plots import style
from bayeshmm.plots.records import Ahead, Series, Timeline
from bayeshmm.plots.states import cell_edges, draw_probabilities, draw_series, stacked_panels

_FAINT, _STRONG = "#dcdcdc", "#b0b0b0"


def plot_forecast(past: Timeline, ahead: Ahead, level: float = 0.9) -> Figure:
    assert past.x is not None
    figure, grid = stacked_panels(past)
    x, rows = style.positions_on(grid[-1], np.concatenate([past.x, ahead.x])), len(past.x)
    edges = cell_edges(x)
    colours = style.state_colours(len(past.states))[past.probabilities.argmax(1)]
    entries: dict[str, style.Entry] = {}
    for axes, series, draws in zip(grid, past.series, ahead.draws, strict=False):
        draw_series(axes, x[:rows], series, colours, past.lengths)
        if series.symbols is None:
            own = _draw_fan(axes, x[rows:], edges[rows:], draws, level)
        else:
            own = _draw_chances(axes, edges[rows:], series, draws)
        entries |= {entry[1]: entry for entry in own}
    draw_probabilities(grid[-1], edges, np.vstack([past.probabilities, ahead.probabilities]), past.states)
    for axes in grid:
        axes.axvline(edges[rows], color=style.INK, linewidth=0.8, linestyle="--")
    grid[-1].set(xlim=edges[[0, -1]], xlabel=style.label(past.x_label))
    style.legend(figure, [*style.state_entries(past.states), *entries.values()])
    style.footnote(figure, past.note)
    figure.align_ylabels()
    return figure


def _draw_fan(axes: Axes, x: np.ndarray, edges: np.ndarray, draws: np.ndarray, level: float) -> list[style.Entry]:
    entries: list[style.Entry] = []
    across = np.concatenate([edges[:1], x, edges[-1:]])  # so that even one step has a width
    for share, colour in zip(sorted({level, 0.5}, reverse=True), (_FAINT, _STRONG), strict=False):
        lower, upper = (np.pad(end, 1, "edge") for end in interval(draws, share))
        axes.fill_between(across, lower, upper, color=colour, linewidth=0)
        entries.append((Patch(color=colour), f"{100 * share:g}% interval"))
    axes.plot(across, np.pad(draws.mean(0), 1, "edge"), color=style.INK, linewidth=1.5)
    return [(Line2D([], [], color=style.INK), "forecast mean"), *entries[::-1]]


def _draw_chances(axes: Axes, edges: np.ndarray, series: Series, codes: np.ndarray) -> list[style.Entry]:
    assert series.symbols is not None
    count = max(len(series.symbols), int(codes.max()) + 1)
    chances = np.stack([np.bincount(step.astype(int), minlength=count) for step in codes.T], 1) / len(codes)
    axes.pcolormesh(edges, np.arange(count + 1) - 0.5, chances, cmap="Greys", vmin=0, vmax=1.2 * chances.max())
    return [(Patch(color="#555555"), f"darker is likelier, up to {chances.max():.2f}")]
