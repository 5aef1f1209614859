"""The pictures and the report of a `Fit`. matplotlib loads when the first picture is drawn."""

import os
from typing import TYPE_CHECKING, Any, cast

from bayeshmm.api.arguments import in_own_precision
from bayeshmm.api.plotting import ahead, bands, moves, outputs, rows
from bayeshmm.api.plotting.overview import overview
from bayeshmm.errors import ModelError, check_choice, check_count, check_level
from bayeshmm.plots.pages import overview_html, overview_text
from bayeshmm.queries.knowledge import Knowledge

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from bayeshmm.api.result import Fit


class Plots:
    """The drawing half of `Fit`."""

    _knowledge: Knowledge

    @property
    def _fit(self) -> "Fit":
        return cast("Fit", self)

    def __repr__(self) -> str:
        return overview_text(overview(self._knowledge))

    def _repr_html_(self) -> str:
        return overview_html(overview(self._knowledge))

    @in_own_precision
    def plot_states(
        self,
        data: Any = None,
        *,
        x: Any = None,
        shade: Any = None,
        shade_label: str | None = None,
        kind: str = "smooth",
        columns: Any = None,
        sequence: Any = None,
        num_draws: int | None = None,
    ) -> "Figure":
        """The outputs, coloured by each row's likeliest state, above the probability of each state.

        Args:
            x: a number or date for each row, or a column's name. By default, any times that the data has.
            shade: True or False for each row, or a column's name, to mark periods such as dated recessions.
            kind: "smooth", "filter" or "predicted".
            columns: the outputs to draw; by default the first six.
            sequence: the one sequence to draw; by default all, one after another.
            num_draws: how many posterior draws to average; by default, fewer as the data grows.
        """
        from bayeshmm.plots.states import plot_states

        subject = rows.thinned_subject(self._knowledge, data, num_draws)
        return plot_states(
            rows.timeline(
                subject,
                data,
                kind,
                x=x,
                shade=shade,
                shade_label=shade_label,
                columns=columns,
                sequence=sequence,
            )
        )

    @in_own_precision
    def plot_emissions(self, data: Any = None, *, columns: Any = None, ax: "Axes | None" = None) -> "Figure":
        """Each output's distribution in each state or on each arc, at `params`, over that of the data."""
        from bayeshmm.plots.emissions import plot_emissions

        found, note = outputs.emissions(self._knowledge, data, columns)
        rows.check_one_panel(ax, len(found), "columns")
        return plot_emissions(found, note, ax)

    @in_own_precision
    def plot_transitions(self, data: Any = None, *, kind: str = "auto", ax: "Axes | None" = None) -> "Figure":
        """The starts, moves and ends at `params`, as a "graph" or, where that would be crowded, a "matrix".

        Moves that depend on covariates are averaged over the rows of the data.
        """
        from bayeshmm.plots.transitions import plot_transitions

        check_choice("kind", kind, ("auto", "graph", "matrix"))
        graph = moves.graph(self._knowledge, data)
        if kind == "graph" and len(graph.weights) != len(graph.states):
            raise ModelError("With order above 1 a move depends on several states. Use kind='matrix'.")
        return plot_transitions(graph, kind, ax)

    @in_own_precision
    def plot_forecast(
        self,
        horizon: int = 10,
        future: Any = None,
        *,
        after: Any = None,
        level: float = 0.9,
        history: int | None = None,
        columns: Any = None,
        sequence: Any = None,
        num_draws: int = 1000,
        seed: int = 0,
    ) -> "Figure":
        """`forecast()` for one sequence, by default the first, after its last `history` rows."""
        from bayeshmm.plots.forecast import plot_forecast

        check_level(level)
        check_count("history", 1 if history is None else history, 1)
        forecast = self._fit.forecast(horizon, future, after=after, num_draws=num_draws, seed=seed)
        subject = rows.thinned_subject(self._knowledge, after, None)
        history = history or max(40, 4 * horizon)
        return plot_forecast(*ahead.continuation(subject, forecast, history, columns, sequence), level)

    @in_own_precision
    def plot_residuals(self, data: Any = None, *, lags: int = 20, columns: Any = None, seed: int = 0) -> "Figure":
        """`residuals()` against normal quantiles, and their autocorrelation within sequences."""
        from bayeshmm.plots.residuals import plot_residuals

        check_count("lags", lags, 1)
        residuals, step, note = rows.residuals(self._knowledge.subject(data), columns, seed)
        return plot_residuals(residuals, step, lags, note)

    @in_own_precision
    def plot_effects(
        self,
        covariate: str,
        values: Any = None,
        *,
        parameter: str | None = None,
        level: float = 0.95,
        data: Any = None,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """`effects()`: all that a covariate drives, or one `parameter` such as "stationary"."""
        from bayeshmm.plots.curves import plot_curves

        table = self._fit.effects(covariate, values, level=level, data=data)
        binding = self._knowledge.binding_for(data)
        panels, note = bands.effect_panels(binding, table, covariate, parameter)
        rows.check_one_panel(ax, len(panels), "parameter")
        return plot_curves(panels, binding.states, bands.band_note(self._knowledge, level) + note, ax)

    @in_own_precision
    def plot_dwell_times(self, *, level: float = 0.95, data: Any = None, ax: "Axes | None" = None) -> "Figure":
        """The distribution of the length of a stay in each state; with order above 1, only its mean."""
        from bayeshmm.plots.curves import plot_curves

        check_level(level)
        panel, names, note = bands.dwell_panel(self._knowledge, level, data)
        return plot_curves([panel], names, bands.band_note(self._knowledge, level) + note, ax)

    @in_own_precision
    def plot_occupancy(
        self, times: Any, *, level: float = 0.95, data: Any = None, ax: "Axes | None" = None
    ) -> "Figure":
        """`occupancy()`: in continuous time, the probability of each state this long after the start."""
        from bayeshmm.plots.curves import plot_curves

        table, binding = self._fit.occupancy(times, level=level, data=data), self._knowledge.binding_for(data)
        note = bands.band_note(self._knowledge, level)
        return plot_curves([bands.occupancy_panel(binding, table)], binding.states, note, ax)

    @in_own_precision
    def plot_track(
        self, x: Any, y: Any, data: Any = None, *, sequence: Any = None, ax: "Axes | None" = None
    ) -> "Figure":
        """A map coloured by the most probable path. `x` and `y` are one value a row, or columns of `data`."""
        from bayeshmm.plots.track import plot_track

        points, path, lengths, states, names = rows.track(self._knowledge.subject(data), x, y, data, sequence)
        return plot_track(points, path, lengths, states, names, ax)

    @in_own_precision
    def report(self, path: str | os.PathLike[str], data: Any = None) -> None:
        """Write one self-contained HTML page. With `data`, its states and residuals are of that data."""
        from bayeshmm.api.plotting.report import write_report

        write_report(self._fit, path, data)
