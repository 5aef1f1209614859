"""How a fit got where it is: the chains of a sampler, or the climb of an optimiser."""

from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from bayeshmm.plots import style


def plot_traces(draws: Mapping[str, np.ndarray]) -> Figure:
    """Each entry is (chains, draws). Chains keep clear of the colours of the first states."""
    figure, grid = style.panels(len(draws), 1, (9, 0.6 + 1.3 * len(draws)), sharex=True)
    for axes, (name, chains) in zip(grid, draws.items(), strict=True):
        axes.set_prop_cycle(color=colormaps["magma"](np.linspace(0, 0.8, len(chains))))
        axes.plot(chains.T, linewidth=0.5, alpha=0.8)
        axes.set_title(style.label(name, 80), fontsize="medium", loc="left")
        axes.margins(x=0)
    grid[-1].set_xlabel("draw")
    return figure


def plot_history(objective: np.ndarray) -> Figure:
    figure, (axes,) = style.panels(1, 1, (7, 2.6))
    axes.plot(objective, color=style.INK, marker="." if len(objective) < 60 else "")
    style.whole_ticks(axes.xaxis)
    axes.set(xlabel="iteration", ylabel="objective")
    return figure
