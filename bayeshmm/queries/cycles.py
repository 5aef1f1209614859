"""Covariates that repeat with the step, such as the hour of the day, and the periodic chain that they drive.

Such a chain never reaches the stationary distribution of one step's matrix, since the matrix has changed by then.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.data.table import Table, factorize, is_missing
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.dynamics.base import stationary
from bayeshmm.declare.dynamics.rates import Rates
from bayeshmm.declare.formulas.design import Encoding
from bayeshmm.declare.problem import Values
from bayeshmm.errors import DataError

Cycle = dict[str, np.ndarray]  # for each column, its values over one period

_MAX_PERIOD = 9000  # steps: a year of hours
_MIN_AGREEMENT = 0.9  # the share of the data that must follow a cycle, which leaves room for leap days and gaps
_MIN_UNREPEATED_VALUES = 4


def _list_transition_encodings(binding: DeclaredBinding) -> list[Encoding]:
    names = {item.name for item in binding.dynamics.parameters} - {"initial"}
    return [use.encoding for name, use in binding.formulas.items() if name in names]


def _encode_rows(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Return a code for each distinct combination of `columns`, in sequence order."""
    arrays = [table[column].ravel()[table.sorted_rows] for column in columns]
    codes = [factorize(array.round(9) + 0.0 if array.dtype.kind == "f" else array)[0] for array in arrays]
    return np.unique(np.transpose(codes), axis=0, return_inverse=True)[1].ravel()


def _find_observed_cycle(table: Table, columns: Sequence[str]) -> Cycle | None:
    """The values must succeed each other in one fixed order, and each must last a regular number of steps."""
    codes, is_first = _encode_rows(table, columns), table.step[table.sorted_rows] == 0
    num_codes = codes.max() + 1
    if not 2 <= num_codes <= _MAX_PERIOD:
        return None
    starts = np.flatnonzero(is_first | (codes != np.roll(codes, 1)))
    run_codes, run_lengths = codes[starts], np.diff(starts, append=len(codes))
    is_followed = np.append(~is_first[starts[1:]], False)
    sources, targets = run_codes[is_followed], np.roll(run_codes, -1)[is_followed]
    successor = _find_commonest(sources, targets, num_codes)
    order = [int(np.bincount(run_codes).argmax())]
    while successor[order[-1]] not in (order[0], -1) and len(order) <= num_codes:
        order.append(int(successor[order[-1]]))
    if successor[order[-1]] != order[0] or np.isin(codes, order).mean() < _MIN_AGREEMENT:
        return None
    is_whole = is_followed & ~is_first[starts]
    durations = _find_commonest(run_codes[is_whole], run_lengths[is_whole], num_codes)
    # Two values always alternate, so a short cycle must be seen to repeat.
    if len(order) < _MIN_UNREPEATED_VALUES and np.bincount(run_codes[is_whole], minlength=num_codes)[order].min() < 3:
        return None
    is_regular = np.abs(run_lengths[is_whole] / durations[run_codes[is_whole]] - 1) < 0.1
    if not is_whole.any() or min(is_regular.mean(), (successor[sources] == targets).mean()) < _MIN_AGREEMENT:
        return None
    durations = np.where(durations > 0, durations, int(np.median(run_lengths)))
    first_rows = table.sorted_rows[np.unique(codes, return_index=True)[1]]
    rows = np.repeat(first_rows[order], durations[order])
    return {column: table[column][rows] for column in columns} if len(rows) <= _MAX_PERIOD else None


def _find_commonest(keys: np.ndarray, values: np.ndarray, num_keys: int) -> np.ndarray:
    """Return the commonest of the `values` beside each key, or -1 for a key that does not occur."""
    pairs, counts = np.unique(np.stack([keys, values], 1), axis=0, return_counts=True)
    commonest = np.full(num_keys, -1)
    for key, value in pairs[np.argsort(counts, kind="stable")]:
        commonest[key] = value
    return commonest


def _find_formula_cycle(binding: DeclaredBinding, column: str) -> Cycle | None:
    """The column must advance evenly, and the formulas be periodic in it, as `sin(2 * pi * t / 24)` is."""
    table = binding.training.table
    if table[column].dtype.kind not in "fiu" or not (table.step > 0).any():
        return None
    differences = (table[column] - table[column][table.earlier(1)])[table.step > 0]
    increment = np.median(differences)
    if increment == 0 or np.isclose(differences, increment).mean() < _MIN_AGREEMENT:
        return None
    num_rows = 2 * _MAX_PERIOD + binding.max_lag
    values = table[column].min() + increment * np.arange(num_rows)
    constant = {name: np.repeat(array[-1:], num_rows, 0) for name, array in table.columns.items() if array.ndim == 1}
    probe = Table(constant | {column: values}, np.array([num_rows]))
    try:
        designs = [
            item.design(probe, probe.step >= binding.max_lag, False)[0] for item in _list_transition_encodings(binding)
        ]
    except DataError:  # a term that is undefined beyond the training range is not periodic
        return None
    matrix = np.hstack([array for item in designs for array in (item.fixed, *(pair[1] for pair in item.random))])
    matrix = matrix[binding.max_lag :]
    tolerance = 1e-6 * np.ptp(matrix, axis=0)
    for period in np.flatnonzero((np.abs(matrix[2 : _MAX_PERIOD + 1] - matrix[0]) <= tolerance).all(1)) + 2:
        if (np.abs(matrix[period:] - matrix[:-period]) <= tolerance).all():
            return {column: values[:period]} if tolerance.any() else None
    return None


def find_cycle(binding: DeclaredBinding, column: str | None = None) -> Cycle | None:
    """Return one period of the cyclic covariates of the transitions in discrete time, or None if there are none.

    Args:
        binding: The model, with the data that shows how its covariates advance.
        column: The only covariate to consider. By default those that vary within a sequence are tried together, and
            then the one with the shortest period is taken.
    """
    if isinstance(binding.dynamics, Rates):
        return None
    table = binding.training.table
    used = {item.column for own in _list_transition_encodings(binding) for item in own.formula.variables.values()}
    used -= {name for output in binding.outputs.values() for name in output.columns}
    columns = [
        name
        for name in sorted(used if column is None else used & {column})
        if ((table[name] != table[name][table.earlier(1)]) & ~is_missing(table[name]))[table.step > 0].any()
    ]
    if len(columns) > 1 and (cycle := _find_observed_cycle(table, columns)):
        return cycle
    cycles = [_find_observed_cycle(table, [name]) or _find_formula_cycle(binding, name) for name in columns]
    return min(filter(None, cycles), key=count_phases, default=None)


def count_phases(cycle: Cycle) -> int:
    return len(next(iter(cycle.values())))


def compute_phase_weights(phases: np.ndarray, grid: np.ndarray, is_categorical: bool) -> np.ndarray:
    """Return (grid, phases) weights that average over the steps at each value, and interpolate between values."""
    if is_categorical:
        weights = (grid[:, None] == phases).astype(float)
    else:
        levels, level_index = np.unique(phases.astype(float), return_inverse=True)
        period = np.ptp(levels) + np.median(np.diff(levels))
        wrapped = levels[0] + np.mod(grid.astype(float) - levels[0], period)
        position = np.interp(wrapped, np.append(levels, levels[0] + period), np.arange(len(levels) + 1))
        distance = np.abs(position[:, None] - level_index)
        weights = (
            np.maximum(1 - np.minimum(distance, len(levels) - distance), 0) / np.bincount(level_index)[level_index]
        )
    with np.errstate(invalid="ignore"):  # a category outside the cycle has no periodic distribution
        return weights / weights.sum(1, keepdims=True)


def _compute_matrices(problem: Declared, values: Values, slots: Array) -> Array:
    moves = problem.dynamics.moves(values, problem.rows)
    return jnp.exp(moves.matrix(moves.weights[slots]))


def _solve_periodic(matrices: Array) -> Array:
    """Return the long-run distribution after each of the (phases, from, to) `matrices`."""

    def multiply(left: Array, right: Array) -> tuple[Array, Array]:
        return (jnp.matmul(left, right, precision="highest"),) * 2

    product = jax.lax.scan(lambda left, right: (multiply(left, right)[0], None), jnp.eye(matrices.shape[-1]), matrices)[
        0
    ]
    return jax.lax.scan(multiply, stationary(product[None])[0], matrices)[1]


def compute_periodic_stationary(problem: Declared, values: Values, slots: Array) -> Array:
    """Return (phases, states) long-run probabilities, where `slots` are one period of rows."""
    dynamics = problem.dynamics
    return _solve_periodic(_compute_matrices(problem, values, slots)) @ np.eye(dynamics.num_states)[dynamics.owners]


def compute_periodic_dwell(problem: Declared, values: Values, slots: Array, num_lengths: int) -> tuple[Array, Array]:
    """Return each state's mean dwell time, and (`num_lengths`, states) probabilities of lasting 1, 2, ... steps.

    Both average over the phase at which a visit begins, weighted by the long-run rate of entry. A state that is not
    entered in the long run is taken to be entered equally at every phase.
    """
    dynamics, matrices = problem.dynamics, _compute_matrices(problem, values, slots)
    owners = dynamics.owners
    members, is_exit = np.eye(dynamics.num_states)[owners], owners[:, None] != owners
    restarts = np.zeros(is_exit.shape)
    restarts[np.arange(len(owners))[:, None], dynamics.successors] = 1 / dynamics.num_states
    share = jnp.finfo(matrices.dtype).eps ** 0.5
    ergodic = (1 - share) * matrices + share * restarts
    before = jnp.roll(_solve_periodic(ergodic), 1, 0)  # at the step before each matrix
    exits = (matrices * is_exit).sum(-1)
    entries = jnp.einsum("ti,tij->tj", before, ergodic * is_exit, precision="highest")

    def advance(alive: Array, _: None) -> tuple[Array, Array]:
        alive = jnp.roll(alive, 1, 0)
        return jnp.einsum("ti,tij->tj", alive, matrices * ~is_exit, precision="highest"), (alive * exits).sum(0)

    masses = jax.lax.scan(advance, entries, length=num_lengths)[1] @ members / (entries.sum(0) @ members)
    return (before.sum(0) @ members) / ((before * exits).sum(0) @ members), masses
