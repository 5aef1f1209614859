"""The distribution of each output in each state, over that of the data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.ndimage import gaussian_filter1d

from bayeshmm.plots import style
from bayeshmm.plots.pages import short_number
from bayeshmm.plots.records import Emissions

_TAIL = 0.002
_MOST_WHOLE_BINS, _MOST_SYMBOLS, _MOST_BARS = 80, 30, 64
_CURVE_BINS = 400
_DASHES = ("-", "--", ":", "-.")


def plot_emissions(columns: Sequence[Emissions], note: str = "", ax: Axes | None = None) -> Figure:
    figure, grid = style.wrapped_panels(len(columns), ax)
    entries: dict[str, style.Entry] = {}
    for axes, column in zip(grid, columns, strict=True):
        draw = _draw_numbers if column.series.symbols is None else _draw_symbols
        entries = {name: (handle, name) for handle, name in draw(axes, column)} | entries
    style.legend(ax or figure, list(entries.values()))
    style.footnote(ax or figure, note)
    return figure


def _colours(column: Emissions) -> np.ndarray:
    return style.state_colours(max(column.states) + 1)[column.states]


def _repeats(column: Emissions) -> list[int]:
    """How many earlier groups have each one's colour."""
    return [column.states[:place].count(state) for place, state in enumerate(column.states)]


def _draw_symbols(axes: Axes, column: Emissions) -> list[style.Entry]:
    assert column.series.symbols is not None
    table, colours = np.array(column.groups), _colours(column)
    shown = np.sort(np.argsort(-table.max(0), kind="stable")[:_MOST_SYMBOLS])
    part = f" (the likeliest {len(shown)} of {table.shape[1]:,})" if len(shown) < table.shape[1] else ""
    axes.set_xlabel(style.label(column.series.name) + part)
    style.name_ticks(axes.xaxis, [column.series.symbols[code] for code in shown], _MOST_SYMBOLS)
    table = table[:, shown]
    if table.size > _MOST_BARS or len(table) > style.MOST_IN_LEGEND or any(_repeats(column)):
        style.tinted_table(axes, table, colours[:, None])
        style.name_ticks(axes.yaxis, column.names)
        axes.set_title(f"Deeper is likelier, up to {short_number(table.max())}.", fontsize="small", loc="right")
        return []
    width = 0.8 / len(table)
    places = np.arange(len(shown)) - 0.4 + width / 2
    axes.set_ylabel("probability")
    return [
        (axes.bar(places + group * width, heights, width, color=colours[group])[0], column.names[group])
        for group, heights in enumerate(table)
    ]


def _draw_numbers(axes: Axes, column: Emissions) -> list[style.Entry]:
    """Beside data, each curve's area is its group's share of the rows; alone, each has an area of one."""
    series, groups, title = column.series, column.groups, style.label(column.series.name)
    data = series.values[~np.isnan(series.values)]
    if not series.is_count and any((draws == 0).mean() > _TAIL for draws in groups if len(draws)):
        title += f" (without its zeros: {(data == 0).mean():.0%})" if len(data) else " (without its zeros)"
        data, groups = data[data != 0], [draws[draws != 0] for draws in groups]
    edges = _bin_edges(column, data, groups)
    by_value = series.is_count and edges[1] - edges[0] == 1
    x = (edges[1:] + edges[:-1]) / 2 if series.is_count else _fine_grid(edges, groups)
    curves = np.array([_heights(draws, edges) if series.is_count else _density(draws, x) for draws in groups])
    if len(data):
        sizes = np.array([len(draws) for draws in groups])
        curves *= (sizes / max(int(sizes.sum()), 1))[:, None]
    look: dict[str, Any] = {"linewidth": 1.8, "marker": "o" if by_value else "", "markersize": 3}
    entries: list[style.Entry] = [
        (axes.plot(x, curve, _DASHES[repeat % len(_DASHES)], color=colour, **look)[0], name)
        for curve, colour, repeat, name in zip(curves, _colours(column), _repeats(column), column.names, strict=True)
    ]
    entries = entries if len(entries) <= style.MOST_IN_LEGEND else []
    if len(data):
        bars = _heights(data, edges)
        axes.stairs(bars, edges, fill=True, color=style.PALE, zorder=0)
        # A spike runs off the top rather than flatten everything else.
        axes.set_ylim(0, 1.05 * np.clip(curves.sum(0).max(), bars.max(), 3 * bars.max()))
        axes.plot(x, curves.sum(0), color=style.INK, linewidth=0.8, zorder=1)
        entries.append((Line2D([], [], color=style.INK, linewidth=0.8), "all together"))
        entries.append((Patch(color=style.PALE), "data"))
    if series.is_count:
        style.whole_ticks(axes.xaxis)
    axes.set(xlabel=title, ylabel="probability" if by_value else "density", xlim=edges[[0, -1]], ylim=(0, None))
    return entries


def _bin_edges(column: Emissions, data: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    reach = [data] if len(data) else []
    ends = [np.quantile(values, [_TAIL, 1 - _TAIL]) for values in [*reach, *groups] if len(values)]
    ends = ends or [np.zeros(1)]
    low, high = (-np.pi, np.pi) if column.series.is_angle else (np.min(ends), np.max(ends))
    if column.series.is_count:
        width = np.ceil((high - low + 1) / _MOST_WHOLE_BINS)
        return np.arange(np.floor(low), np.ceil(high) + width + 0.5, width) - 0.5
    bins = int(np.clip(2 * len(data) ** 0.5, 8, _MOST_WHOLE_BINS))
    return np.histogram_bin_edges([low, high], bins)


def _heights(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.histogram(values, edges)[0] / (max(len(values), 1) * np.diff(edges))


def _fine_grid(edges: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """Points across the picture, and more wherever a narrow group lies."""
    own = [np.linspace(draws.min(), np.quantile(draws, 1 - _TAIL / 10), 100) for draws in groups if len(draws)]
    return np.unique(np.concatenate([np.linspace(edges[0], edges[-1], 300), *own]).clip(*edges[[0, -1]]))


def _density(draws: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A kernel estimate on the draws' own range, mirrored at its ends so that a bound stays sharp."""
    if len(draws) < 2:
        return np.zeros(len(x))
    low, first, third, high = np.quantile(draws, [0, 0.25, 0.75, 1])
    spread = third - first
    edges = np.histogram_bin_edges([max(low, first - 20 * spread), min(high, third + 20 * spread)], _CURVE_BINS)
    kernel = max(0.85 * spread * len(draws) ** -0.2 / (edges[1] - edges[0]), 0.3)
    smooth = gaussian_filter1d(_heights(draws, edges), kernel, mode="reflect")
    width = edges[1] - edges[0]
    return np.interp(x, edges[1:] - width / 2, smooth) * ((x > edges[0] - width) & (x < edges[-1] + width))
