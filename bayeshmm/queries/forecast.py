"""Forecasts of the states and the outputs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.data.frames import as_frame, interval
from bayeshmm.data.limits import check_memory
from bayeshmm.data.table import Table, blank_like, listed
from bayeshmm.data.times import check_even, read_times
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.continuation import (
    get_last_rows,
    has_even_steps,
    join_continuation,
    match_sequences,
    read_continuation,
)
from bayeshmm.declare.packing import Packing, pack
from bayeshmm.declare.transitions import ContinuousTime
from bayeshmm.errors import DataError, check_level
from bayeshmm.inference.mixing import unwrapped
from bayeshmm.inference.stays import compute_max_duration, extend_cut_off_for_sampling, pad_to_cut_off
from bayeshmm.queries.drawing import draw_missing
from bayeshmm.queries.feedback import draw_with_feedback
from bayeshmm.queries.history import bind_history, filter_last_rows
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.states import predicted
from bayeshmm.queries.subject import Subject, check_draws_size

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Forecast:
    """One row for each future step of each sequence."""

    states: np.ndarray  # (rows, states) probabilities
    paths: np.ndarray  # (draws, rows) states
    draws: dict[str, np.ndarray]  # for each output column: (draws, rows), or (draws, rows, columns)
    index: dict[str, np.ndarray]  # each row's step ahead and, where they apply, its sequence and time
    state_names: list[Any]
    kinds: dict[str, str]  # "symbols" or "angles", for columns that are not plain numbers

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Each output's mean and central interval (for symbols, the likeliest one), and the state probabilities."""
        check_level(level)
        columns = dict(self.index)
        for name, draws in self.draws.items():
            if self.kinds.get(name) == "symbols":
                columns[f"{name}_likeliest"] = as_frame({name: draws}).mode().iloc[0].to_numpy()
                continue
            draws = unwrapped(draws[None], "circle")[0] if self.kinds.get(name) == "angles" else draws
            lower, upper = interval(draws, level)
            columns |= {f"{name}_mean": draws.mean(0), f"{name}_lower": lower, f"{name}_upper": upper}
        return as_frame(
            columns | {f"p_{state}": values for state, values in zip(self.state_names, self.states.T, strict=True)}
        )

    def __repr__(self) -> str:
        table = self.summary().to_string(float_format="{:.4g}".format, max_rows=30)
        return f"Forecast from {len(self.paths)} draws, with 90% intervals\n{table}"


def _read_future(model: Any, history: Table, horizon: int, future: Any) -> Table:
    if future is None:
        return Table({}, np.full(len(history.lengths), horizon))
    later = read_continuation(model, future)
    if (later.lengths < horizon).any():
        raise DataError(f"The horizon is {horizon}, but future= has only {later.lengths.min()} rows for a sequence.")
    return later.take(np.flatnonzero(later.step < horizon))


def _find_continued_sequences(model: Any, history: Table, later: Table, num_lag_rows: int) -> np.ndarray:
    """Return the index in `history` of each sequence of `later`, all of which must have a scored row there."""
    sequences = match_sequences(model, history, later)
    if (is_new := sequences >= len(history.lengths)).any():
        ids = later[model.sequence[0]][get_last_rows(later)] if later.names is None else later.names
        raise DataError(
            f"future= continues the sequence {listed(ids[is_new])}, which the history does not have. "
            "Pass only the rows that continue the history."
        )
    shortest = sequences[history.lengths[sequences].argmin()]
    if history.lengths[shortest] <= num_lag_rows:
        raise DataError(f"Sequence {shortest} has {history.lengths[shortest]} rows, too few to continue from.")
    return sequences


def _check_covariates(model: Any, later: Table, horizon: int) -> None:
    needed = {column for formula in model.row_formulas for column, lag in formula.variables.values() if lag < horizon}
    needed |= {name for family in model.emissions.values() for name in family.input_columns}
    needed |= {model.time} if isinstance(model.transitions, ContinuousTime) else set()
    outputs = {column for columns, _ in model.outputs.values() for column in columns}
    if absent := sorted(needed - outputs - later.columns.keys()):
        raise DataError(
            f"A forecast needs the coming values of {listed(absent)}. Pass them as future=, one row a step."
        )


def _add_placeholder_outputs(model: Any, history: Table, later: Table, sequences: np.ndarray) -> Table:
    """Give `later` outputs that are valid as lags until the drawn ones replace them: each sequence's last."""
    last_rows = get_last_rows(history)[sequences][later.sequence]
    lagged = {variable.column for formula in model.formulas for variable in formula.variables.values()}
    placeholders = {}
    for columns, family in model.outputs.values():
        for column in columns:
            values = history[column][last_rows]
            if family.input_columns:  # the last count may exceed a later row's trials
                values = np.zeros_like(values) if column in lagged else blank_like(values, len(values))
            placeholders[column] = values
    return later.with_columns(placeholders)


def _check_size(knowledge: Knowledge, history: Table, num_rows: int, num_draws: int) -> None:
    outputs = [column for columns, _ in knowledge.model.outputs.values() for column in columns]
    width = 1 + len(knowledge.states) + sum(history[column][:1].size for column in outputs)
    check_draws_size(num_draws, num_rows, width, {})
    check_memory(4.0 * num_rows * (1 + len(history.columns)), f"{num_rows:,} future rows", "Lower the horizon")


def forecast(
    knowledge: Knowledge, horizon: int, future: Any, after: Any, num_draws: int, rng: np.random.Generator
) -> Forecast:
    if not knowledge.is_declared:
        return _of_handwritten(knowledge, horizon, future, after, num_draws, rng)
    model = knowledge.model
    history = knowledge.bind(knowledge.binding_for(None), None).table if after is None else model.reader.read(after)
    if not history.num_rows:
        raise DataError("The history is empty: it has no rows.")
    later = _read_future(model, history, horizon, future)
    _check_size(knowledge, history, horizon * len(later.lengths), num_draws)
    num_lag_rows = knowledge.binding.lags if isinstance(knowledge.binding, DeclaredBinding) else model.lags
    sequences = _find_continued_sequences(model, history, later, num_lag_rows)
    _check_covariates(model, later, horizon)
    joined = join_continuation(model, history, _add_placeholder_outputs(model, history, later, sequences))
    if has_even_steps(model, joined):
        check_even(joined, model.time)
    binding = knowledge.declared("forecast()", joined)

    num_context_rows = max(binding.max_lag, 1)
    ends = history.lengths.cumsum()[sequences, None]
    context_rows = history.sorted_rows[ends + np.arange(-num_context_rows, 0)].ravel()
    table = joined.take(np.concatenate([context_rows, np.arange(history.num_rows, joined.num_rows)]))
    past = knowledge.on(
        bind_history(knowledge, binding, None if after is None else history), num_draws, rng, True, binding
    )
    bound = pack(binding, table, Packing(lanes=1, draw="all", context=num_context_rows, timed=False))
    values = knowledge.values(binding)
    max_duration = compute_max_duration(binding, int(joined.lengths.max()))
    bound = extend_cut_off_for_sampling(binding, bound, values, max_duration, past.bound)
    ahead = Subject(binding, bound, bound.widen(values), bound.widen(past.draws, rng))
    drawn = draw_with_feedback(ahead, rng, belief=pad_to_cut_off(bound, filter_last_rows(past, sequences)))

    new = slice(len(context_rows), None)
    index = {}
    if len(history.lengths) > 1:
        index["sequence"] = (sequences if history.names is None else history.names[sequences])[later.sequence]
    index["step"] = later.step + 1
    if model.time in table.columns:
        index[model.time] = read_times(table, model.time)[new]
    draws = binding.as_columns({name: values[:, new] for name, values in drawn.outputs.items()})
    kinds = {column: output.kind for output in binding.outputs.values() for column in output.columns if output.kind}
    return Forecast(
        drawn.probabilities[:, new].mean(0, float),
        ahead.state_names(drawn.states[:, new]),
        draws,
        index,
        binding.states,
        kinds,
    )


def _of_handwritten(
    knowledge: Knowledge, horizon: int, future: Any, after: Any, num_draws: int, rng: np.random.Generator
) -> Forecast:
    """The model is run on its data with rows of missing outputs added."""
    binding: Any = knowledge.binding_for(after)
    check_draws_size(num_draws, horizon, 2, {})
    bound = binding.bind(binding.extended(after, horizon, future))
    subject = knowledge.on(bound, num_draws, rng, True, binding)
    drawn = draw_missing(subject, rng, finished=False)
    draws = binding.as_columns({name: values[:, -horizon:] for name, values in drawn.outputs.items()})
    if any(np.isnan(values).any() for values in draws.values()):
        raise DataError("This model reads earlier outputs, which a forecast can feed back only in a bh.HMM with lag().")
    index = {"step": np.arange(1, horizon + 1)}
    return Forecast(
        predicted(subject)[-horizon:], drawn.states[:, -horizon:], draws, index, binding.states, binding.output_kinds
    )
