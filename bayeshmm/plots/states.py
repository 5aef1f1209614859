"""The outputs coloured by state, above the probability of each state."""

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayeshmm.plots import style
from bayeshmm.plots.records import Series, Timeline

_MOST_BINS = 1000
_MOST_JOINED = 2000  # rows that a line can join without becoming a smear
_MOST_DOTS = 20_000
_MOST_STRIPS = 24
_MOST_NAMED_SEQUENCES, _MOST_MARKED_SEQUENCES = 12, 60


def stacked_panels(timeline: Timeline) -> tuple[Figure, list[Axes]]:
    """One for each series, and a last one for the states."""
    heights = [max(1.2, 2.8 / len(timeline.series) ** 0.5) for _ in timeline.series]
    heights.append(float(np.clip(0.55 * len(timeline.states), 1.0, 3.6)))
    return style.panels(len(heights), 1, (10, sum(heights) + 0.9), sharex=True, height_ratios=heights)


def plot_states(timeline: Timeline) -> Figure:
    (figure, grid), num_rows = stacked_panels(timeline), len(timeline.probabilities)
    x = _place_rows(grid[-1], timeline)
    edges = cell_edges(x)
    colours = style.state_colours(len(timeline.states))[timeline.probabilities.argmax(1)]
    for axes, series in zip(grid, timeline.series, strict=False):
        draw_series(axes, x, series, colours, timeline.lengths)
    firsts = _bin_firsts(num_rows)
    bin_edges = edges[np.append(firsts, num_rows)]
    draw_probabilities(grid[-1], bin_edges, _bin_means(timeline.probabilities, firsts), timeline.states)
    _mark_sequences(grid, edges, timeline)

    entries = style.state_entries(timeline.states)
    if timeline.shade is not None:
        for axes in grid:
            _shade(axes, edges, timeline.shade)
        entries.append((Patch(color=style.PALE), timeline.shade_label))
    if any(np.isnan(series.values).any() for series in timeline.series):
        entries.append((Line2D([], [], color=style.GREY, marker="|", linestyle=""), "missing"))
    grid[-1].set_xlim(edges[0], edges[-1])
    style.legend(figure, entries)
    style.footnote(figure, f"{timeline.note} {_thinning_note(num_rows)}".strip())
    figure.align_ylabels()
    return figure


def _thinning_note(num_rows: int) -> str:
    if num_rows <= _MOST_JOINED:
        return ""
    dots = " Dots are a sample of the rows, with each bin's extremes." if num_rows > _MOST_DOTS else ""
    return f"Probabilities are means over bins of about {round(num_rows / _MOST_BINS):,} rows.{dots}"


def _place_rows(axes: Axes, timeline: Timeline) -> np.ndarray:
    """Each row at its own time; or, where times overlap, the rows side by side under their times."""
    x, rows = timeline.x, np.arange(len(timeline.probabilities))
    if x is not None and (x[1:] >= x[:-1]).all() and x[-1] > x[0]:
        axes.set_xlabel(style.label(timeline.x_label))
        return style.positions_on(axes, x)
    name = "row" if x is None else style.label(timeline.x_label or "date")
    axes.set_xlabel(name + ", one sequence after another" * (len(timeline.lengths) > 1))
    places = style.positions_on(axes, rows)
    if x is not None:

        def time_at(place: float, _: int) -> str:
            value = x[int(np.clip(place, 0, len(x) - 1))]
            return str(np.datetime_as_string(value, "auto")) if x.dtype.kind == "M" else f"{value:.6g}"

        axes.xaxis.set_major_formatter(ticker.FuncFormatter(time_at))
    return places


def cell_edges(x: np.ndarray) -> np.ndarray:
    """Each row reaches half way to its neighbours."""
    reach = np.diff(x)[[0, -1]] / 2 if len(x) > 1 else (0.5, 0.5)
    return np.concatenate([[x[0] - reach[0]], (x[1:] + x[:-1]) / 2, [x[-1] + reach[1]]])


def _bin_firsts(num_rows: int) -> np.ndarray:
    bins = num_rows if num_rows <= _MOST_JOINED else _MOST_BINS
    return np.arange(bins) * num_rows // bins


def _bin_means(values: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, firsts, dtype=float) / np.diff(firsts, append=len(values))[:, None]


def _rows_to_dot(values: np.ndarray) -> np.ndarray:
    """A random sample, as an even one could fall in step with a cycle, and each bin's extremes."""
    if len(values) <= _MOST_DOTS:
        return np.arange(len(values))
    firsts = _bin_firsts(len(values))
    extremes = [
        first + pick(part)
        for first, part in zip(firsts, np.split(values, firsts[1:]), strict=True)
        if not np.isnan(part).all()
        for pick in (np.nanargmin, np.nanargmax)
    ]
    sample = np.random.default_rng(0).choice(len(values), _MOST_DOTS, replace=False)
    return np.union1d(sample, np.array(extremes, int))


def draw_series(axes: Axes, x: np.ndarray, series: Series, colours: np.ndarray, lengths: np.ndarray) -> None:
    """One dot a row, in that row's colour."""
    values = series.values
    if series.symbols is not None:
        style.name_ticks(axes.yaxis, series.symbols, 14)
        axes.set_ylim(-0.6, len(series.symbols) - 0.4)
    elif series.is_count:
        style.whole_ticks(axes.yaxis)
    if series.symbols is None and not series.is_angle and len(values) <= _MOST_JOINED:
        breaks = lengths.cumsum()[:-1]
        line = np.insert(np.stack([x, values]), breaks, np.nan, 1)
        axes.plot(*line, color=style.GREY, linewidth=0.6, alpha=0.7, zorder=2)
    rows = _rows_to_dot(values)
    size = float(np.clip(260 / len(rows) ** 0.5, 1.5, 22))
    axes.scatter(x[rows], values[rows], size, colours[rows], linewidths=0, zorder=3, rasterized=size < 4)
    _mark_missing(axes, x, np.flatnonzero(np.isnan(values)))
    axes.set_ylabel(style.label(series.name, 24))


def _mark_missing(axes: Axes, x: np.ndarray, rows: np.ndarray) -> None:
    if len(rows):
        rows = rows[np.unique(rows * 2 * _MOST_JOINED // len(x), return_index=True)[1]]
        foot = axes.get_xaxis_transform()
        axes.plot(x[rows], np.full(len(rows), 0.02), "|", color=style.GREY, markersize=5, transform=foot)


def draw_probabilities(axes: Axes, edges: np.ndarray, probabilities: np.ndarray, states: list) -> None:
    """One strip a state, filled to its probability; with many states, tinted by it."""
    count, colours = len(states), style.state_colours(len(states))
    if count <= _MOST_STRIPS:
        for number, heights in enumerate(probabilities.T):
            floor = number + 0.94
            axes.stairs(floor - 0.88 * heights, edges, baseline=floor, fill=True, color=colours[number], lw=0)
            axes.axhline(floor, color=colours[number], linewidth=0.6)
    else:
        tints = np.dstack([np.repeat(colours[:, None], len(probabilities), 1), probabilities.T.clip(0, 1)])
        axes.pcolormesh(edges, np.arange(count + 1), tints, rasterized=True)
    style.name_ticks(axes.yaxis, states, _MOST_STRIPS, offset=0.5)
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(count + 0.05, 0), ylabel="P(state)")


def _shade(axes: Axes, edges: np.ndarray, shade: np.ndarray) -> None:
    turns = np.flatnonzero(np.diff(shade, prepend=False, append=False))
    corners = np.stack(np.broadcast_arrays(edges[turns].reshape(-1, 2).repeat(2, 1), [0, 1, 1, 0]), -1)
    periods = PolyCollection(
        list(corners), facecolors=style.PALE, linewidths=0, zorder=0, transform=axes.get_xaxis_transform()
    )
    axes.add_collection(periods, autolim=False)


def _mark_sequences(grid: list[Axes], edges: np.ndarray, timeline: Timeline) -> None:
    if not 1 < len(timeline.lengths) <= _MOST_MARKED_SEQUENCES:
        return
    ends = edges[np.append(0, timeline.lengths.cumsum())]
    for axes in grid:
        axes.vlines(ends[1:-1], 0, 1, style.INK, linewidth=0.6, transform=axes.get_xaxis_transform())
    if len(timeline.lengths) <= _MOST_NAMED_SEQUENCES:
        room = np.maximum(110 * np.diff(ends) / (ends[-1] - ends[0]), 2).astype(int)
        names = [style.label(name, most) for name, most in zip(timeline.sequence_names, room, strict=True)]
        above = grid[0].secondary_xaxis("top")
        above.set_xticks((ends[1:] + ends[:-1]) / 2, names, fontsize="small")
        above.tick_params(length=0)
        above.spines["top"].set_visible(False)
