"""What the parameters mean: their values along a covariate, dwell times, and occupancy over time."""

import itertools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.frames import as_frame, interval
from bayeshmm.data.table import as_column, listed
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.dynamics.base import has_one_closed_class
from bayeshmm.declare.dynamics.rates import Rates
from bayeshmm.declare.dynamics.stays import Stays
from bayeshmm.declare.formulas.design import Encoding
from bayeshmm.declare.formulas.predictor import Predictor
from bayeshmm.declare.problem import Bound, Values
from bayeshmm.errors import DataError, ModelError
from bayeshmm.inference.relabel import stacked
from bayeshmm.kernels.exponential import log_transition_over
from bayeshmm.queries.cycles import (
    Cycle,
    compute_periodic_dwell,
    compute_periodic_stationary,
    compute_phase_weights,
    count_phases,
    find_cycle,
)
from bayeshmm.queries.intervals import compute_band
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.reference_rows import find_known_values, list_categorical_columns, pack_reference_rows
from bayeshmm.queries.subject import Question, Subject

if TYPE_CHECKING:
    import pandas as pd

_DRAWS = 2000
_GRID = 50


def _make_subject(knowledge: Knowledge, binding: DeclaredBinding, bound: Bound) -> Subject:
    values = bound.widen(knowledge.values(binding))
    draws = bound.widen(knowledge.thinned(_DRAWS)) if knowledge.is_uncertain else stacked(values)
    return Subject(binding, bound, values, draws)


def _at_usual_rows(knowledge: Knowledge, binding: DeclaredBinding, varied: dict[str, np.ndarray]) -> Subject:
    """One short sequence for each varied value, with other covariates at their usual values and no group's effect."""
    return _make_subject(knowledge, binding, pack_reference_rows(binding, varied))


def _make_cycle_subject(knowledge: Knowledge, binding: DeclaredBinding, cycle: Cycle) -> tuple[Subject, np.ndarray]:
    """Return a sequence that runs through `cycle`, and the slot of each phase."""
    bound = pack_reference_rows(binding, cycle, count_phases(cycle))
    return _make_subject(knowledge, binding, bound), bound.layout.last[0] + 1 + np.arange(-count_phases(cycle), 0)


def _banded(
    knowledge: Knowledge, subject: Subject, question: Question, level: float, *more: Any
) -> dict[str, tuple[np.ndarray, ...]]:
    """For each answer: its estimate, and the ends of its interval."""
    estimates, num_draws = subject.ask(question, *more), subject.num_draws
    if knowledge.extremes is not None:
        extremes = subject.bound.widen(knowledge.extremes)
        subject = replace(
            subject, draws={name: np.concatenate([subject.draws[name], extremes[name]]) for name in extremes}
        )
    draws = subject.stack(question, *(np.broadcast_to(array, (subject.num_draws, *array.shape)) for array in more))
    if knowledge.estimate.draws is not None:
        return {name: (estimate, *interval(draws[name], level)) for name, estimate in estimates.items()}
    return {
        name: (estimate, *compute_band(estimate, draws[name][:num_draws], draws[name][num_draws:], level))
        for name, estimate in estimates.items()
    }


def _compute_cycle_stationary(problem: Declared, values: Values, slots: Array, weights: Array) -> Values:
    return {"stationary": weights @ compute_periodic_stationary(problem, values, slots)}


def _driven(problem: Declared, values: Values, slots: Array, settles: Array) -> Values:
    def at_slots(array: Array, sequences: bool = False) -> Array:
        return (
            array[: len(slots)]
            if sequences
            else jnp.broadcast_to(array, (len(problem.rows.start), *array.shape[1:]))[slots]
        )

    dynamics, designs = problem.dynamics, problem.rows.designs
    answers = {
        item.name: at_slots(item.at_rows(values, designs), item is dynamics.initial)
        for item in problem.parameters
        if isinstance(item, Predictor)
    }
    if dynamics.varies and len(settles):
        answers["stationary"] = (
            at_slots(dynamics.equilibrium(values, problem.rows)) @ np.eye(dynamics.num_states)[dynamics.owners]
        )
    return answers


def effects(knowledge: Knowledge, covariate: str, grid: Any, level: float, data: Any) -> "pd.DataFrame":
    import pandas as pd

    binding = knowledge.declared("effects()", data)
    variables = {name: use.encoding.formula.variables.values() for name, use in binding.formulas.items()}
    known = {
        key: variable.column
        for own in variables.values()
        for variable in own
        for key in (variable.column, str(variable))
    }
    if covariate not in known:
        raise ModelError(f"No formula uses {covariate!r}. The covariates are {listed(known) or 'none'}.")
    column = known[covariate]
    affected = [name for name, own in variables.items() if column in {variable.column for variable in own}]
    encodings = {name: binding.formulas[name].encoding for name in affected}
    is_categorical = any(column in list_categorical_columns(encoding) for encoding in encodings.values())
    grid = _make_grid(binding.training.table[column], grid, column, list(encodings.values()), is_categorical)
    is_known = {name: find_known_values(encoding, column, grid) for name, encoding in encodings.items()}

    moves = [item.name for item in binding.dynamics.parameters if item.name in affected and item.name != "initial"]
    has_stationary = bool(moves) and has_one_closed_class(binding.allowed)
    cycle = find_cycle(binding, column) if has_stationary else None
    subject = _at_usual_rows(knowledge, binding, {column: grid})
    settles = np.zeros(int(has_stationary and cycle is None))
    bands = _banded(knowledge, subject, _driven, level, subject.bound.layout.last, settles)
    if cycle is not None:
        subject, slots = _make_cycle_subject(knowledge, binding, cycle)
        weights = compute_phase_weights(cycle[column], grid, is_categorical)
        bands |= _banded(knowledge, subject, _compute_cycle_stationary, level, slots, weights)
    if has_stationary:
        is_known["stationary"] = np.all([is_known[name] for name in moves], 0)

    parts = []
    for name, rows in is_known.items():
        dims = ("state",) if name == "stationary" else binding.reported[f"{name}_coef"].dims[:-1]
        estimate, lower, upper = (array + binding.centre_of_parameter(name) for array in bands[name])
        for index, label in zip(
            np.ndindex(estimate.shape[1:]), itertools.product(*(binding.coords[dim] for dim in dims)), strict=True
        ):
            at = (rows, *index)
            if estimate[at].any() or upper[at].any():
                columns = {"parameter": name, "entry": ", ".join(map(str, label)), covariate: grid[rows]}
                parts.append(pd.DataFrame(columns | {"estimate": estimate[at], "lower": lower[at], "upper": upper[at]}))
    return pd.concat(parts, ignore_index=True)


def _make_grid(
    seen: np.ndarray, given: Any, column: str, encodings: list[Encoding], is_categorical: bool
) -> np.ndarray:
    """By default the range of a covariate, or each category that some formula acts on."""
    if given is None and not is_categorical:
        return np.linspace(np.nanmin(seen), np.nanmax(seen), _GRID)
    if given is None:
        levels = [
            level
            for encoding in encodings
            for name, own in encoding.levels.items()
            if encoding.formula.variables[name].column == column
            for level in own
        ]
        return as_column(list(dict.fromkeys(levels)), "values")
    grid = as_column(given, "values")
    is_known = np.any([find_known_values(encoding, column, grid) for encoding in encodings], 0)
    if not is_known.all():
        raise DataError(
            f"values= holds {listed(grid[~is_known])}, which no formula saw in the column {column!r} during training. "
            "Leave values= out to get every category that was seen."
        )
    return grid


def _dwell(problem: Declared, values: Values, slot: Array) -> Values:
    means = problem.dynamics.mean_dwell(values, problem.rows)
    return {"dwell": means[jnp.minimum(slot[0], len(means) - 1)]}


def _compute_cycle_dwell(problem: Declared, values: Values, slots: Array) -> Values:
    return {"dwell": compute_periodic_dwell(problem, values, slots, 0)[0]}


def _compute_cycle_masses(problem: Declared, values: Values, slots: Array, lengths: Array) -> Values:
    return {"mass": compute_periodic_dwell(problem, values, slots, len(lengths))[1]}


def _prepare_dwell_queries(
    knowledge: Knowledge, binding: DeclaredBinding
) -> tuple[Subject, np.ndarray, Question, Question]:
    """Return the rows and slots to evaluate, and the questions for the mean and the distribution of dwell times."""
    if (cycle := find_cycle(binding)) is not None:
        return *_make_cycle_subject(knowledge, binding, cycle), _compute_cycle_dwell, _compute_cycle_masses
    subject = _at_usual_rows(knowledge, binding, {})
    return subject, subject.bound.layout.last, _dwell, _dwell_masses


def dwell_times(knowledge: Knowledge, level: float, data: Any) -> "pd.DataFrame":
    binding = knowledge.declared("dwell_times()", data)
    subject, slots, compute_means, _ = _prepare_dwell_queries(knowledge, binding)
    band = _banded(knowledge, subject, compute_means, level, slots)["dwell"]
    return as_frame(dict(zip(("estimate", "lower", "upper"), band, strict=True)), binding.states).rename_axis("state")


def _dwell_masses(problem: Declared, values: Values, slot: Array, lengths: Array) -> Values:
    dynamics = problem.dynamics
    if isinstance(dynamics, Stays):
        masses = jnp.exp(dynamics.log_masses(values, problem.rows)[0])
        return {"mass": masses[jnp.minimum(slot[0], len(masses) - 1), :, : len(lengths)].T}
    leaving = 1 / _dwell(problem, values, slot)["dwell"]
    if isinstance(dynamics, Rates):
        return {"mass": leaving * jnp.exp(-leaving * lengths[:, None])}
    return {"mass": leaving * (1 - leaving) ** (lengths[:, None] - 1)}


def _by_state(binding: DeclaredBinding, name: str, grid: np.ndarray, band: tuple[np.ndarray, ...]) -> "pd.DataFrame":
    index = {"state": np.repeat(np.array(binding.states, object), len(grid)), name: np.tile(grid, len(binding.states))}
    return as_frame(
        index | {key: array.T.ravel() for key, array in zip(("estimate", "lower", "upper"), band, strict=True)}
    )


def dwell_distribution(knowledge: Knowledge, level: float, data: Any) -> "pd.DataFrame":
    binding = knowledge.declared("dwell_distribution()", data)
    if binding.model.order > 1:
        raise ModelError("With order above 1 a stay's length depends on the states before it. Use dwell_times().")
    subject, slots, compute_means, compute_masses = _prepare_dwell_queries(knowledge, binding)
    means = subject.ask(compute_means, slots)["dwell"]
    reach = 4 * means[np.isfinite(means)].max(initial=1)
    if isinstance(binding.dynamics, Rates):
        lengths = np.linspace(0, reach, 4 * _GRID)
    else:
        lengths = np.arange(1.0, 1 + min(np.ceil(reach), getattr(binding.dynamics, "longest", 2000)))
    band = _banded(knowledge, subject, compute_masses, level, slots, lengths)["mass"]
    return _by_state(binding, "length", lengths, band)


def _occupancy(problem: Declared, values: Values, slot: Array, times: Array) -> Values:
    dynamics, rows = problem.dynamics, problem.rows
    assert isinstance(dynamics, Rates)
    rates, initial = dynamics.rates(values, rows), jnp.exp(dynamics.parts(values, rows).initial)
    moves = jnp.exp(log_transition_over(rates[jnp.minimum(slot, len(rates) - 1)], times))
    return {"occupancy": jnp.einsum("i,tij->tj", initial if initial.ndim == 1 else initial[0], moves)}


def occupancy(knowledge: Knowledge, times: Any, level: float, data: Any) -> "pd.DataFrame":
    binding = knowledge.declared("occupancy()", data)
    times = np.atleast_1d(np.asarray(times, float))
    if not isinstance(binding.dynamics, Rates) or not (np.isfinite(times) & (times >= 0)).all():
        raise ModelError("occupancy() takes times of 0 or more, for a ContinuousTime model. For steps, use forecast().")
    subject = _at_usual_rows(knowledge, binding, {})
    band = _banded(knowledge, subject, _occupancy, level, subject.bound.layout.last, times)["occupancy"]
    return _by_state(binding, "time", times, band)
