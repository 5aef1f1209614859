"""The moves between states: a graph for a few states, and a matrix for many."""

import itertools
import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.path import Path

from bayeshmm.plots import style
from bayeshmm.plots.pages import printable, short_number
from bayeshmm.plots.records import Graph

_MOST_ON_RING, _MOST_ARCS, _MOST_IN_LINE = 7, 18, 10
_NEGLIGIBLE = 1e-6  # as a share of the largest weight
_SLATE = np.array([0.16, 0.2, 0.28])  # one hue for a matrix, so that its cells compare
_SEE_EMISSIONS = "plot_emissions() shows the outputs on the arcs."
_RADIUS = 0.45  # of a node. Places are complex numbers, in inches.


class _Layout(NamedTuple):
    places: np.ndarray
    outward: np.ndarray  # the direction of each node's loop
    in_line: bool


def plot_transitions(graph: Graph, kind: str = "auto", ax: Axes | None = None) -> Figure:
    if kind == "matrix" or (kind == "auto" and not _suits_graph(graph)):
        return _plot_matrix(graph, ax)
    weights = _with_stop(graph)
    drawn, layout = _drawn(weights), _lay_out(graph)
    figure, (axes,) = style.panels(1, 1, (6, 4), ax)
    _draw_nodes(axes, graph, layout)
    for source, target in np.argwhere(drawn).tolist():
        lines = [short_number(weights[source, target]), *(graph.outputs or {}).get((source, target), [])]
        width = 0.7 + 2 * weights[source, target] / weights.max()
        colour = style.state_colours(source + 1)[source]
        if source == target:
            _draw_loop(axes, layout.places[source], layout.outward[source], lines, colour, width)
        else:
            _draw_move(axes, layout, source, target, drawn[target, source], lines, colour, width)
    _draw_starts(axes, graph.initial, layout)
    axes.set_aspect("equal")
    axes.set_axis_off()
    axes.margins(0.03)
    axes.autoscale_view()
    if ax is None:
        figure.set_size_inches(*np.maximum(axes.dataLim.size + np.array([0.4, 0.7]), (5.5, 2)))
    notes = [graph.note, "A double ring marks a final state." if graph.final is not None else ""]
    notes.append(_SEE_EMISSIONS if graph.outputs and not any(graph.outputs.values()) else "")
    notes.append("Moves that are all but impossible are left out." if (weights[~drawn] > 0).any() else "")
    style.footnote(ax or figure, " ".join(filter(None, notes)))
    return figure


def _with_stop(graph: Graph) -> np.ndarray:
    """The weights, with STOP as one more state that has no moves out."""
    if graph.stop is None:
        return graph.weights
    return np.pad(np.column_stack([graph.weights, graph.stop]), ((0, 1), (0, 0)))


def _drawn(weights: np.ndarray) -> np.ndarray:
    return weights > _NEGLIGIBLE * weights.max()


def _is_one_way(graph: Graph) -> bool:
    return not np.tril(_drawn(graph.weights), -1).any()


def _suits_graph(graph: Graph) -> bool:
    if len(graph.weights) != len(graph.states):
        return False
    drawn = _drawn(_with_stop(graph))
    few = drawn.sum() - drawn.trace() <= (_MOST_ARCS // 2 if graph.outputs else _MOST_ARCS)
    return few and len(drawn) <= (_MOST_IN_LINE if _is_one_way(graph) else _MOST_ON_RING)


def _lay_out(graph: Graph) -> _Layout:
    count = len(_with_stop(graph))
    lines = [line for text in (graph.outputs or {}).values() for line in text]
    gap = max(1.9, 1.7 + 0.07 * max(map(len, lines), default=0))
    if _is_one_way(graph):
        return _Layout(gap * np.arange(count) + 0j, np.full(count, 1j), True)
    outward = -np.exp(-2j * np.pi * (np.arange(count) + 0.5 * (count > 2)) / count)
    gap *= 1.35 if count < 3 or not lines else 1.75
    return _Layout(outward * gap / (2 * np.sin(np.pi / count)), outward, False)


def _xy(points: Any) -> Any:
    return np.stack([np.real(points), np.imag(points)], -1)


def _draw_nodes(axes: Axes, graph: Graph, layout: _Layout) -> None:
    colours = [*style.state_colours(len(graph.states)), np.full(3, 0.35)]
    names = [*map(printable, graph.states), "STOP"][: len(layout.places)]
    wrapped = [textwrap.wrap(name, 12, max_lines=3, placeholder="…") for name in names]
    size = float(np.clip(90 / max(len(line) for lines in wrapped for line in lines), 8, 12))
    for number, (lines, place) in enumerate(zip(wrapped, layout.places, strict=True)):
        colour = colours[number]
        axes.add_patch(Circle(_xy(place), _RADIUS, fc=0.8 + 0.2 * colour, ec=colour, lw=2, zorder=3))
        if graph.final is not None and graph.final[number]:
            axes.add_patch(Circle(_xy(place), _RADIUS - 0.06, fill=False, ec=colour, lw=1.2, zorder=3))
        text = "\n".join(style.label(line) for line in lines)
        axes.text(place.real, place.imag, text, ha="center", va="center", fontsize=size, zorder=4)


def _arrow(axes: Axes, points: np.ndarray, colour: Any, width: float) -> None:
    """Along the points. The last stretch is left straight, to seat the head."""
    shaft = np.abs(points - points[-1]) > 0.14
    corners = _xy(np.append(points[: np.flatnonzero(shaft)[-1] + 1], points[-1]))
    head = "-|>,head_length=0.55,head_width=0.25"
    axes.add_patch(FancyArrowPatch(path=Path(corners), arrowstyle=head, mutation_scale=11, color=colour, lw=width))


def _write(axes: Axes, place: complex, lines: list[str], side: complex, ink: Any = style.INK) -> None:
    """Centred on a place, or pushed clear of it towards one side."""
    half = complex(0.036 * max(map(len, lines)) + 0.05, 0.075 * len(lines) + 0.04)
    side /= abs(side) or 1
    place += side * (abs(side.real) * half.real + abs(side.imag) * half.imag)
    box = {"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.9}
    text = "\n".join(style.label(line) for line in lines)
    axes.text(place.real, place.imag, text, ha="center", va="center", fontsize=9, color=ink, bbox=box, zorder=5)
    axes.update_datalim(_xy(np.array([place - half, place + half])))


def _draw_loop(axes: Axes, place: complex, outward: complex, lines: list[str], colour: Any, width: float) -> None:
    points = place + outward * (_RADIUS + 0.14 - 0.26 * np.exp(-1j * np.linspace(0, 2 * np.pi, 120)))
    _arrow(axes, points[np.abs(points - place) > _RADIUS + 0.01], colour, width)
    _write(axes, place + outward * (_RADIUS + 0.42), lines, outward, 0.7 * colour)


def _draw_move(
    axes: Axes,
    layout: _Layout,
    source: int,
    target: int,
    two_way: bool,
    lines: list[str],
    colour: Any,
    width: float,
) -> None:
    start, end, count = layout.places[source], layout.places[target], len(layout.places)
    crosses = not layout.in_line and (target - source) % count not in (1, count - 1)
    bend = -0.3 * (target - source > 1) if layout.in_line else two_way * (0.08 if count > 2 else 0.2)
    where = 0.3 if crosses else 0.5
    control = (start + end) / 2 + 1j * bend * (end - start)
    along = np.append(np.linspace(0, 1, 300), where)
    curve = (1 - along) ** 2 * start + 2 * along * (1 - along) * control + along**2 * end
    points = curve[:-1]
    _arrow(axes, points[np.minimum(abs(points - start), abs(points - end)) > _RADIUS + 0.01], colour, width)
    beside = layout.in_line or (two_way and not crosses)
    side = 1j * (end - start) * (np.sign(bend) or 1) if beside else 0
    _write(axes, curve[-1], lines, side, 0.7 * colour)


def _draw_starts(axes: Axes, initial: np.ndarray, layout: _Layout) -> None:
    for state in np.flatnonzero(initial >= 0.005):
        side = layout.outward[state] * np.exp(1.25j)
        if layout.in_line:
            side = np.exp(2.5j) if state else -1
        points = layout.places[state] + side * np.linspace(_RADIUS + 0.45, _RADIUS + 0.01, 10)
        _arrow(axes, points, style.GREY, 1.2)
        _write(axes, points[0], ["start" if initial[state] > 0.995 else f"start {initial[state]:.2f}"], side)


def _plot_matrix(graph: Graph, ax: Axes | None) -> Figure:
    count, table, columns = len(graph.states), graph.weights, list(graph.states)
    order = 1 if count == 1 else round(np.log(len(table)) / np.log(count))
    rows = [", ".join(map(str, run)) for run in itertools.product(graph.states, repeat=order)]
    if graph.stop is not None:
        table, columns = np.column_stack([table, graph.stop]), [*columns, "STOP"]
    if not graph.are_rates:
        table, rows = np.vstack([np.pad(graph.initial, (0, len(columns) - count)), table]), ["start", *rows]
    if graph.final is not None:
        columns = [f"{name} (final)" if end else name for name, end in zip(columns, graph.final, strict=True)]
    size = np.clip(0.5 * np.array(table.shape[::-1]) + 1.6, (5, 3), 8.5)
    figure, (axes,) = style.panels(1, 1, tuple(size), ax)
    style.tinted_table(axes, table, _SLATE)
    style.name_ticks(axes.xaxis, columns)
    style.name_ticks(axes.yaxis, rows)
    axes.set(xlabel="to", ylabel="from" if order == 1 else "from, with the latest state last")
    notes = [graph.note, f"Deeper is larger, up to {short_number(table.max())}."]
    notes += [_SEE_EMISSIONS] if graph.outputs else []
    style.footnote(ax or figure, " ".join(notes).strip())
    return figure
