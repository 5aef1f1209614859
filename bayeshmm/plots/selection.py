"""Information criteria against the number of states."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayeshmm.plots import style

if TYPE_CHECKING:
    import pandas as pd

# Greys, since colours stand for states.
_LOOKS = {
    "aic": ("o--", style.GREY),
    "bic": ("s-", style.INK),
    "icl": ("^:", style.GREY),
    "loo": ("D-.", style.INK),
}


def plot_selection(table: "pd.DataFrame", best: Mapping[str, int], ax: Axes | None = None) -> Figure:
    """`table` has a row for each number of states, and `best` is the number that each criterion picks."""
    figure, (axes,) = style.wrapped_panels(1, ax)
    table = table.sort_index()
    entries: list[style.Entry] = []
    for name, count in best.items():
        look, colour = _LOOKS[name]
        (line,) = axes.plot(table.index, table[name], look, color=colour, linewidth=1.2, markersize=5)
        axes.plot(count, table.loc[count, name], "o", color=colour, markersize=14, markerfacecolor="none")
        entries.append((line, f"{name.upper()} picks {count}"))
    doubtful = table[table["collapsed"] | ~table["converged"]]
    for count in doubtful.index:
        axes.axvspan(count - 0.15, count + 0.15, color=style.PALE, linewidth=0, zorder=0)
    if len(doubtful):
        entries.append((Line2D([], [], color=style.PALE, linewidth=8), "collapsed or not converged"))
    axes.set(xticks=table.index, xlabel="number of states", ylabel="criterion (lower is better)")
    axes.margins(0.08)
    style.legend(ax or figure, entries)
    return figure
