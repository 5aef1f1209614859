"""Pseudo-residuals, against the independent standard normals that a right model gives."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.special import betaincinv, ndtr, ndtri

from bayeshmm.plots import style

_MOST_DOTS = 1500
_BAND = np.array([[0.025], [0.975]])


def plot_residuals(residuals: Mapping[str, np.ndarray], step: np.ndarray, lags: int, note: str = "") -> Figure:
    """The rows run one sequence after another, and `step` is each one's position in its own."""
    figure, grid = style.panels(len(residuals), 2, (9, 0.7 + 2.7 * len(residuals)), width_ratios=[2, 3])
    for left, right, (name, values) in zip(grid[::2], grid[1::2], residuals.items(), strict=True):
        _draw_quantiles(left, np.sort(values[~np.isnan(values)]))
        left.set(xlabel="normal quantile", ylabel=f"residual of {style.label(name, 20)}")
        _draw_autocorrelation(right, *autocorrelation(values, step, lags))
    style.legend(figure, [(Patch(color=style.PALE), "holds 95% of points under the model")])
    style.footnote(figure, note)
    return figure


def _draw_quantiles(axes: Axes, ordered: np.ndarray) -> None:
    count = len(ordered)
    ranks = np.arange(count)
    if count > _MOST_DOTS:  # evenly along the axis, which keeps the whole of each tail
        reach = -ndtri(0.5 / count)
        ranks = np.unique((ndtr(np.linspace(-reach, reach, _MOST_DOTS)) * count).astype(int))
    expected = ndtri((ranks + 0.5) / count)
    lower, upper = ndtri(betaincinv(ranks + 1, count - ranks, _BAND))
    axes.fill_between(expected, lower, upper, color=style.PALE, linewidth=0)
    axes.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8, zorder=1)
    axes.scatter(expected, ordered[ranks], 8, style.INK, linewidths=0, zorder=2)


def autocorrelation(values: np.ndarray, step: np.ndarray, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """At lags 1, 2, ..., over pairs of observed rows in one sequence; and the number of such pairs."""
    seen = ~np.isnan(values)
    centred = np.where(seen, values - np.nansum(values) / max(seen.sum(), 1), 0)
    sums, pairs = [], []
    for lag in range(1, min(lags, step.max()) + 1):
        paired = (step[lag:] >= lag) & seen[lag:] & seen[:-lag]
        sums.append((centred[lag:] * centred[:-lag])[paired].sum())
        pairs.append(paired.sum())
    with np.errstate(invalid="ignore"):
        return np.array(sums) / pairs / (centred @ centred / seen.sum()), np.array(pairs)


def _draw_autocorrelation(axes: Axes, correlations: np.ndarray, pairs: np.ndarray) -> None:
    lags = np.arange(1, len(pairs) + 1)
    reach = np.minimum(ndtri(_BAND[1]) / np.sqrt(np.maximum(pairs, 1)), 1)
    axes.bar(lags, 2 * reach, 1, -reach, color=style.PALE, linewidth=0, antialiased=False)
    axes.axhline(0, color=style.GREY, linewidth=0.8)
    axes.vlines(lags, 0, correlations, style.INK, linewidth=1)
    axes.scatter(lags, correlations, 12, style.INK, zorder=3)
    axes.use_sticky_edges = False
    style.whole_ticks(axes.xaxis)
    axes.set(xlabel="lag", ylabel="autocorrelation", xlim=(0.5, max(len(lags), 1) + 0.5))
