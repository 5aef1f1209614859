"""What each state, or each arc, puts out.

Symbols come with their probabilities. All else is drawn from the model along paths given the data, which
serves any family, hand-written or not, and averages over the covariates and lags that each state meets.
"""

from typing import Any

import jax
import numpy as np
from jax import Array

from bayeshmm.api.plotting.rows import choose, output_series, split_columns
from bayeshmm.data.tracks import wrap_angle
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.problem import Params, Problem, Values
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference.objective import report
from bayeshmm.inference.posterior import random_keys
from bayeshmm.kernels.paths import random_paths
from bayeshmm.plots.pages import state_title
from bayeshmm.plots.records import Emissions, Series
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.subject import Subject

_MOST_NUMBERS, _FEWEST_ROWS, _MOST_ROWS = 10_000_000, 20_000, 400_000


def subject_and_params(knowledge: Knowledge, data: Any) -> tuple[Subject, Params]:
    """Known parameters that were given no data are set against their binding's blank rows."""
    binding = knowledge.binding_for(data)
    bound = binding.training if data is None else knowledge.bind(binding, data)
    params = knowledge.estimate.params
    if knowledge.binding is None:  # only now are the shapes known, and the values that the model fixes
        params = report(binding, knowledge.values(binding))
    return knowledge.on_bound(binding, bound, False), params


def _along_paths(problem: Problem, values: Values, keys: Array, more_keys: Array) -> tuple[Array, Values]:
    chain = problem.chain(values)
    paths = random_paths(chain.fold(), keys)
    return chain.user_states(paths), jax.vmap(lambda *own: problem.emit(values, *own))(more_keys, paths)


def _along_given(problem: Problem, values: Values, keys: Array, paths: Array) -> Values:
    return jax.vmap(lambda *own: problem.emit(values, *own))(keys, paths)


def _rows_affordable(subject: Subject) -> int:
    width = sum(values.shape[1] for values in subject.bound.outputs.values())
    cells = len(subject.binding.states) ** (1 + subject.bound.layout.lead)
    return int(np.clip(_MOST_NUMBERS // (width * cells), _FEWEST_ROWS, _MOST_ROWS))


def _draw_on_data(subject: Subject, rng: np.random.Generator) -> tuple[np.ndarray, Values]:
    """The cell of each (draw, row), which is its state or its arc's flat index; and the outputs there."""
    layout, count = subject.bound.layout, max(1, _rows_affordable(subject) // subject.bound.layout.size)
    cells, drawn = subject.ask(_along_paths, random_keys(rng, count), random_keys(rng, count), drawing=True)
    subject.require(cells >= 0)
    cells = cells + layout.lead * len(subject.binding.states) * np.roll(cells, 1, 1)
    return layout.unpack(cells, 1), {name: layout.unpack(values, 1) for name, values in drawn.items()}


def _draw_alone(subject: Subject, cells: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Values]:
    """`_draw_on_data` where there is no data: each of the cells in turn."""
    problem, layout, model = subject.bound.problem, subject.bound.layout, subject.binding.model
    assert isinstance(problem, Declared)
    if model.lags or any(family.input_columns for family in model.emissions.values()):
        raise DataError("These outputs depend on earlier rows or on other columns. Pass data=.")
    cells = np.resize(cells, max(len(cells), 2 * _rows_affordable(subject) // layout.size))
    pairs = np.stack(np.divmod(cells, model.num_states) if layout.lead else (cells, cells), 1)
    chain_states = np.unique(problem.dynamics.owners, return_index=True)[1]
    paths = chain_states[pairs[:, np.arange(layout.size) % 2]]
    drawn = subject.ask(_along_given, random_keys(rng, len(paths)), paths, drawing=True)
    kept = slice(layout.lead, None, 1 + layout.lead)
    return cells[:, None], {name: values[:, kept] for name, values in drawn.items()}


def _symbol_tables(sizes: dict[str, int], params: Params) -> dict[str, np.ndarray]:
    """(cells, symbols) probabilities, for the outputs that have them as a parameter."""
    return {
        name: params[f"{name}_probs"].reshape(-1, size) for name, size in sizes.items() if f"{name}_probs" in params
    }


def _cells(subject: Subject) -> tuple[np.ndarray, list[str]]:
    states, binding = subject.binding.states, subject.binding
    if not subject.bound.layout.lead:
        return np.arange(len(states)), [state_title(state) for state in states]
    arcs = np.flatnonzero(binding.allowed if isinstance(binding, DeclaredBinding) else np.ones(len(states) ** 2))
    return arcs, [f"{states[arc // len(states)]} → {states[arc % len(states)]}" for arc in arcs]


def _drawn_groups(
    subject: Subject, columns: list[Series], cells: np.ndarray, has_data: bool, rng: np.random.Generator
) -> dict[str, list[np.ndarray]]:
    """For each column, the values drawn in each cell; on data, only from the rows that observe it."""
    binding = subject.binding
    where, drawn = _draw_on_data(subject, rng) if has_data else _draw_alone(subject, cells, rng)
    centred = {name: values.astype(float) + binding.centre(name) for name, values in drawn.items()}
    draws, groups = split_columns(binding.by_column(centred), 2), {}
    for name, values, *_ in columns:
        own = np.broadcast_to(np.where(np.isnan(values), -1, where) if has_data else where, draws[name].shape)
        groups[name] = [draws[name][own == cell] for cell in cells]
    return groups


def emissions(knowledge: Knowledge, data: Any, columns: Any) -> tuple[list[Emissions], str]:
    subject, params = subject_and_params(knowledge, data)
    binding, series = subject.binding, output_series(subject.binding, subject.bound)
    if not series:
        raise ModelError("This model has only known states, and no outputs to draw.")
    chosen, note = choose(list(series), columns)
    (cells, names), tables = _cells(subject), _symbol_tables(binding.alphabet_sizes, params)
    has_data = data is not None or knowledge.estimate.method != "known"
    groups = {name: list(tables[name][cells]) for name in chosen if name in tables}
    for name in chosen:
        values = np.where(subject.bound.observed, series[name].values, np.nan)
        if has_data and name not in tables and np.isnan(values).all():
            raise DataError(f"Every value of {name!r} is missing here. Choose other outputs with columns=.")
        series[name] = series[name]._replace(values=values)
    if rest := [series[name] for name in chosen if name not in tables]:
        groups |= _drawn_groups(subject, rest, cells, has_data, np.random.default_rng(knowledge.seed))
    colours = (cells % len(binding.states)).tolist()
    found = [Emissions(series[name], names, colours, groups[name]) for name in chosen]
    return [column if column.series.name in tables else _in_own_terms(column) for column in found], note


def _in_own_terms(column: Emissions) -> Emissions:
    """Angles within one turn, and drawn symbols as their frequencies."""
    series, groups = column.series, column.groups
    if series.is_angle:
        series, groups = series._replace(values=wrap_angle(series.values)), list(map(wrap_angle, groups))
    if series.symbols is not None:
        size = max(len(series.symbols), *(int(codes.max(initial=0)) + 1 for codes in groups))
        series = series._replace(symbols=[*series.symbols, *range(len(series.symbols), size)])
        groups = [np.bincount(codes.astype(int), minlength=size) / max(len(codes), 1) for codes in groups]
    return column._replace(series=series, groups=groups)
