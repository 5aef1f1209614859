"""A forecast, set after the last rows of the sequence that it continues."""

from typing import Any

import numpy as np

from bayeshmm.api.plotting import rows
from bayeshmm.data.columns import lookup
from bayeshmm.data.table import Table, listed
from bayeshmm.data.times import next_times
from bayeshmm.errors import DataError
from bayeshmm.inference.mixing import unwrapped
from bayeshmm.plots.records import Ahead, Series, Timeline
from bayeshmm.queries.forecast import Forecast
from bayeshmm.queries.subject import Subject


def continuation(
    subject: Subject, forecast: Forecast, history: int, columns: Any, sequence: Any
) -> tuple[Timeline, Ahead]:
    keys = forecast.index.get("sequence")
    names = rows.sequence_names(subject.bound.table) if keys is None else list(dict.fromkeys(keys.tolist()))
    chosen = names[0] if sequence is None else sequence
    if chosen not in names:
        raise DataError(f"sequence is {sequence!r}, but the forecast is of {listed(names)}.")
    past = rows.timeline(subject, None, "filter", columns=columns, sequence=chosen)
    if sequence is None and len(names) > 1:
        note = f"Sequence {chosen}, the first of {len(names)}; choose another with sequence=. {past.note}"
        past = past._replace(note=note)
    own = slice(None) if keys is None else keys == chosen
    x, coming, x_label = _times(past, forecast.index.get(past.x_label), own, len(forecast.states[own]))
    recent = slice(-history, None)
    past = past._replace(
        series=[series._replace(values=series.values[recent]) for series in past.series],
        probabilities=past.probabilities[recent],
        lengths=np.minimum(past.lengths, history),
        x=x[recent],
        x_label=x_label,
    )
    draws = rows.split_columns(forecast.draws, 2)
    numbers = [_as_numbers(series, draws[series.name][:, own]) for series in past.series]
    return past, Ahead(coming, numbers, forecast.states[own])


def _times(past: Timeline, known: Any, own: Any, horizon: int) -> tuple[np.ndarray, np.ndarray, str]:
    """The times of the past and of the coming rows, and their name; row numbers where times cannot go on."""
    if past.x is not None and known is not None:
        return past.x, known[own], past.x_label
    if past.x is not None and len(past.x) > 1:
        try:
            return past.x, next_times(Table({"x": past.x}, past.lengths), "x", horizon)[0], past.x_label
        except DataError:  # dates that merely came with the table may be uneven
            pass
    count = len(past.probabilities)
    return np.arange(count), count + np.arange(horizon), "row"


def _as_numbers(series: Series, draws: np.ndarray) -> np.ndarray:
    if not isinstance(series.symbols, range | None):
        return lookup(draws, series.symbols)
    return unwrapped(draws[None], "circle")[0] if series.is_angle else draws
