"""The rows of some data with their states, as the pictures take them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayeshmm.data.columns import numbers, refuse
from bayeshmm.data.reader import Reader
from bayeshmm.data.table import Table, as_column, listed
from bayeshmm.data.times import axis_times, read_times
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.problem import Binding, Bound
from bayeshmm.errors import DataError, ModelError, check_choice, check_count
from bayeshmm.plots.records import Series, Timeline
from bayeshmm.queries import checks, paths, states
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.subject import Subject

MOST_COLUMNS = 6
_NUMBERS_AVERAGED, _FEWEST_DRAWS = 20_000_000, 8
_PROBABILITIES = {"smooth": states.smooth, "filter": states.filter_states, "predicted": states.predicted}


def thinned_subject(knowledge: Knowledge, data: Any, num_draws: int | None) -> Subject:
    """Every posterior draw on short data, and fewer as it grows."""
    binding = knowledge.binding_for(data)
    bound = knowledge.bind(binding, data)
    if not bound.table.num_rows:
        raise DataError("The data is empty: it has no rows to draw.")
    if num_draws is None:
        num_draws = max(_FEWEST_DRAWS, _NUMBERS_AVERAGED // (bound.layout.size * len(binding.states)))
    check_count("num_draws", num_draws, 1)
    return knowledge.on_bound(binding, bound, True, num_draws)


def split_columns(columns: dict[str, np.ndarray], axes: int = 1) -> dict[str, np.ndarray]:
    """An output y with more than this many axes becomes y[0], y[1], ..."""
    split = {}
    for name, values in columns.items():
        if values.ndim == axes:
            split[name] = values
        else:
            split |= {f"{name}[{number}]": values[..., number] for number in range(values.shape[-1])}
    return split


def output_series(binding: Binding, bound: Bound) -> dict[str, Series]:
    series = {}
    for output, values in bound.outputs.items():
        kind, symbols = binding.output_kinds.get(output), None
        if kind == "symbols":
            declared = isinstance(binding, DeclaredBinding) and binding.outputs[output].symbols
            symbols = declared or range(int(np.nanmax(values, initial=0)) + 1)
        for name, column in split_columns(binding.by_column({output: values})).items():
            series[name] = Series(name, column, symbols, output in binding.whole_outputs, kind == "angles")
    return series


def choose(available: Sequence[str], columns: Any, most: int = MOST_COLUMNS) -> tuple[list[str], str]:
    """The columns that were asked for, or else the first few; and a note of any left out unasked."""
    if columns is None:
        note = f"The first {most} of {len(available)} columns; choose others with columns=."
        return list(available[:most]), note if len(available) > most else ""
    chosen = list(columns) if np.ndim(columns) else [columns]
    if not chosen or any(name not in available for name in chosen):
        raise DataError(f"columns is {columns!r}, but it must name some of the outputs {listed(available)}.")
    return chosen, ""


def sequence_names(table: Table) -> list[Any]:
    return list(range(len(table.lengths))) if table.names is None else table.names.tolist()


def rows_of(table: Table, sequence: Any) -> tuple[np.ndarray, np.ndarray, list[Any]]:
    """The rows of one sequence, or of all in turn, with each one's length and name."""
    names = sequence_names(table)
    if sequence is None:
        return table.sorted_rows, table.lengths, names
    if sequence not in names:
        raise DataError(f"sequence is {sequence!r}, but the sequences are {listed(names)}.")
    rows = np.flatnonzero(table.sequence == names.index(sequence))
    if not len(rows):
        raise DataError(f"The sequence {sequence!r} is empty: it has no rows to draw.")
    return rows, np.array([len(rows)]), [sequence]


def per_row(argument: str, given: Any, table: Table, data: Any) -> tuple[Table, str]:
    """The table with one more column, which was given as values or by its name; and that name."""
    if not isinstance(given, str):
        name, values = argument, as_column(given, argument)
    elif given in table.columns:
        name, values = given, table[given]
    elif data is None:
        raise DataError(
            f"{argument} is {given!r}, but a fit keeps only the columns that its model reads: "
            f"{listed(table.columns)}. Pass the values themselves, or the whole table as data=."
        )
    else:
        name, values = given, Reader({given}, ("",), False).read(data)[given]
    if values.shape != (table.num_rows,):
        raise DataError(f"{argument} has shape {values.shape}, but it needs one value a row, {table.num_rows} in all.")
    return table.with_columns({name: values}), name


def _own_name(given: Any) -> str:
    return given if isinstance(given, str) else str(getattr(given, "name", None) or "")


def _horizontal(subject: Subject, x: Any, data: Any) -> tuple[np.ndarray | None, str]:
    table, time = subject.bound.table, getattr(subject.binding.model, "time", None)
    if x is not None:
        return read_times(*per_row("x", x, table, data)), _own_name(x)
    times = axis_times(table, time)
    usable = times is not None and not np.isnan(times).any()
    return (times, time if time in table.columns else "") if usable else (None, "")


def _shaded(shade: Any, table: Table, data: Any) -> np.ndarray:
    table, name = per_row("shade", shade, table, data)
    values = np.nan_to_num(numbers(table, name))
    refuse(table, name, (values != 0) & (values != 1), "shade= takes True or False for each row")
    return values == 1


def timeline(
    subject: Subject,
    data: Any,
    kind: str = "smooth",
    *,
    x: Any = None,
    shade: Any = None,
    shade_label: str | None = None,
    columns: Any = None,
    sequence: Any = None,
) -> Timeline:
    check_choice("kind", kind, _PROBABILITIES)
    table, series = subject.bound.table, output_series(subject.binding, subject.bound)
    chosen, note = choose(list(series), columns)
    rows, lengths, names = rows_of(table, sequence)
    times, x_label = _horizontal(subject, x, data)
    shaded = None if shade is None else _shaded(shade, table, data)[rows]
    return Timeline(
        [series[name]._replace(values=series[name].values[rows]) for name in chosen],
        _PROBABILITIES[kind](subject)[rows],
        subject.binding.states,
        lengths,
        names,
        None if times is None else times[rows],
        x_label,
        shaded,
        str(shade_label or _own_name(shade) or "shaded"),
        note,
    )


def check_one_panel(ax: Any, count: int, argument: str) -> None:
    if ax is not None and count > 1:
        raise ModelError(f"ax= holds one panel, but this picture has {count}. Choose one with {argument}=.")


def residuals(subject: Subject, columns: Any, seed: int) -> tuple[dict[str, np.ndarray], np.ndarray, str]:
    """Each column's residuals and each row's step, one sequence after another; and what was left out."""
    table = subject.bound.table
    if not subject.bound.outputs or not subject.bound.observed.any():
        raise DataError("Residuals need observed outputs, and there are none here.")
    every = split_columns(subject.binding.by_column(checks.residuals(subject, np.random.default_rng(seed))))
    chosen, note = choose(list(every), columns)
    return {name: every[name][table.sorted_rows] for name in chosen}, table.step[table.sorted_rows], note


def track(subject: Subject, x: Any, y: Any, data: Any, sequence: Any) -> tuple[Any, ...]:
    """The points, the most probable path, the lengths of the sequences, the states and the axes' names."""
    table = subject.bound.table
    rows, lengths, _ = rows_of(table, sequence)
    points = np.stack([numbers(*per_row(name, given, table, data)) for name, given in (("x", x), ("y", y))], 1)
    names = _own_name(x) or "x", _own_name(y) or "y"
    return points[rows], paths.viterbi(subject)[rows], lengths, subject.binding.states, names
