"""What every picture shares: a colour for each state, text that stays text, and the frame."""

import colorsys
import io
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import dates, ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from bayeshmm.plots.pages import printable, short_number, state_title

INK, GREY, PALE = "#222222", "#8a8a8a", "#dddddd"
MOST_IN_LEGEND = 12
# Okabe and Ito's colours, which stay apart under colour blindness, then three of Paul Tol's.
_FIRST_COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#999933", "#882255",
)  # fmt: skip
_GOLDEN = (5**0.5 - 1) / 2
_LONGEST_LABEL = 40
_LUMINANCE = np.array([0.3, 0.59, 0.11])

Entry = tuple[Artist, Any]  # of a legend


def state_colours(count: int) -> np.ndarray:
    """(count, 3) RGB. A state's colour depends only on its number."""
    later = (
        colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.65, 0.55 + 0.15 * (number % 3))
        for number in range(len(_FIRST_COLOURS), count)
    )
    return np.array([*map(to_rgb, _FIRST_COLOURS), *later])[:count]


def literal(text: Any) -> str:
    """Text that matplotlib shows as it is written."""
    return str(text).replace("$", r"\$") if plt.rcParams["text.parse_math"] else str(text)


def label(name: Any, longest: int = _LONGEST_LABEL) -> str:
    """A user's name for something, cut short where it would crowd the picture out."""
    text = str(name) and printable(name)
    return literal(text if len(text) <= longest else text[: longest - 1] + "…")


def panels(
    rows: int, columns: int, size: tuple[float, float], ax: Axes | None = None, **options: Any
) -> tuple[Figure, list[Axes]]:
    """A new grid of panels in reading order, or else the one panel that the user gave."""
    if ax is not None:
        return ax.figure.figure, [ax]  # type: ignore[return-value]
    figure, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False, **options)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, list(grid.flat)


def wrapped_panels(count: int, ax: Axes | None = None) -> tuple[Figure, list[Axes]]:
    """Panels of one size, at most three abreast."""
    columns = 2 if count == 4 else min(count, 3)
    rows = -(-count // columns)
    size = (7.0, 4.0) if count == 1 else (min(4.5 * columns, 11), 0.4 + 3.0 * rows)
    figure, grid = panels(rows, columns, size, ax)
    for spare in grid[count:]:
        spare.remove()
    return figure, grid[:count]


def state_entries(states: Sequence[Any]) -> list[Entry]:
    """None where there are too many for a legend to help."""
    if len(states) > MOST_IN_LEGEND:
        return []
    colours = state_colours(len(states))
    return [(Patch(color=colour), state_title(state)) for colour, state in zip(colours, states, strict=True)]


def legend(owner: Figure | Axes, entries: Sequence[Entry]) -> None:
    """Above a figure's panels, or inside one panel."""
    if not entries:
        return
    handles, names = zip(*entries, strict=True)
    place: dict[str, Any] = {"loc": "best", "framealpha": 0.85, "edgecolor": "none"}
    if isinstance(owner, Figure):
        widest = 7 + max(len(label(name)) for name in names)
        fitting = max(1, int(owner.get_figwidth() * 14 // widest))
        lines = -(-len(names) // fitting)
        place = {"loc": "outside upper center", "frameon": False, "ncols": -(-len(names) // lines)}
    # matplotlib drops a label that starts with an underscore, so the names go in afterwards.
    box = owner.legend(handles, ["name"] * len(names), fontsize="small", **place)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(label(name))


def footnote(owner: Figure | Axes, text: str) -> None:
    """Under a figure of our own; over a panel of the user's figure, which may hold others."""
    look: dict[str, Any] = {"fontsize": "small", "color": "#555555"}
    if text and isinstance(owner, Figure):
        owner.supxlabel(literal(textwrap.fill(text, int(15 * owner.get_figwidth()))), **look)
    elif text and isinstance(owner, Axes):
        owner.set_title(literal(textwrap.fill(text, 60)), loc="left", **look)


def tinted_table(axes: Axes, table: np.ndarray, colours: np.ndarray) -> None:
    """Cells that deepen with their values, which are written in where there is room."""
    depth = np.sqrt(table / (table.max() or 1))[..., None]  # the root keeps small values visible
    cells = 1 - depth * (1 - colours)
    axes.imshow(cells, aspect="auto", interpolation="nearest")
    if table.shape[0] <= 20 and table.shape[1] <= 14:
        axes.hlines(np.arange(1, table.shape[0]) - 0.5, -0.5, table.shape[1] - 0.5, "white")
        axes.vlines(np.arange(1, table.shape[1]) - 0.5, -0.5, table.shape[0] - 0.5, "white")
        axes.set(xlim=(-0.5, table.shape[1] - 0.5), ylim=(table.shape[0] - 0.5, -0.5))
        size = 10 if table.shape[1] <= 5 else 8
        for row, column in np.argwhere(table > 0).tolist():
            value, ink = table[row, column], "white" if cells[row, column] @ _LUMINANCE < 0.5 else INK
            text = short_number(value) if value >= 1e-3 * min(table.max(), 1) else "≈0"
            axes.text(column, row, text, ha="center", va="center", fontsize=size, color=ink)


def as_png(draw: Callable[[], Figure]) -> bytes:
    """A picture for a page: it opens no window, and leaves no figure behind."""
    with plt.ioff(), io.BytesIO() as file:
        figure = draw()
        try:
            figure.savefig(file, format="png", dpi=144)
        finally:
            plt.close(figure)
        return file.getvalue()


def name_ticks(axis: Axis, names: Sequence[Any], most: int = 30, offset: float = 0.0) -> None:
    """Name the positions 0, 1, ...: every one, or an even few where they would collide."""
    positions = np.arange(0, len(names), -(-len(names) // most))
    texts = [label(names[position], 18) for position in positions.tolist()]
    axis.set_ticks(positions + offset, texts)
    if axis.axis_name == "x" and len(texts) * max(map(len, texts)) > 45:  # type: ignore[attr-defined]
        plt.setp(axis.get_ticklabels(), rotation=60, ha="right", rotation_mode="anchor")


def whole_ticks(axis: Axis) -> None:
    axis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def positions_on(axes: Axes, x: np.ndarray) -> np.ndarray:
    """Numbers or dates as places along a horizontal axis, which gets ticks to suit."""
    if x.dtype.kind != "M":
        if (x == np.round(x)).all():
            whole_ticks(axes.xaxis)
        axes.ticklabel_format(axis="x", style="plain", useOffset=False)
        return x.astype(float)
    locator = dates.AutoDateLocator()
    axes.xaxis_date()
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    return dates.date2num(x)
