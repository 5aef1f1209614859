"""Whether the cut-off of a semi-Markov model's stays matters."""

import warnings
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.dynamics.stays import Stays
from bayeshmm.declare.packing import check_trellis_size
from bayeshmm.declare.problem import Binding, Bound, Params, Values
from bayeshmm.errors import DataError, FitWarning
from bayeshmm.inference.estimate import Finding
from bayeshmm.kernels.compiling import program
from bayeshmm.kernels.forward_backward import run_filter, run_smoother

LONGEST_STAY = 2048
# Expected numbers of rows at the cut-off: one that changes no result visibly, and one that needs no report.
_NEGLIGIBLE_ROWS, _HARMLESS_ROWS = 1e-9, 0.002
_NEGLIGIBLE_SAMPLED_TAIL = 1e-4  # far below the Monte Carlo error of a forecast
_NEGLIGIBLE_FILTERED_PROB = 1e-20  # a stream cannot revisit earlier rows, so it extends its cut-off early


@program
def _tail_mass(problem: Declared, values: Values) -> Array:
    dynamics = problem.dynamics
    assert isinstance(dynamics, Stays)
    longer = dynamics.log_masses(values, problem.rows)[1][..., -1]
    return jnp.where(dynamics.find_truncated_states(values, problem.rows), jnp.exp(longer), 0).max()


def _sum_at_cut_off(problem: Declared, values: Values, states: Array) -> Array:
    dynamics = problem.dynamics
    assert isinstance(dynamics, Stays)
    last = states.reshape(len(states), dynamics.num_states, -1)[..., -1]
    is_counted = ~problem.rows.padding[:, None] & dynamics.find_truncated_states(values, problem.rows)
    return jnp.where(is_counted, last, 0).sum()


@program
def _stays_at_cut_off(problem: Declared, values: Values) -> Array:
    return _sum_at_cut_off(problem, values, run_smoother(problem.chain(values).fold()).counts.states)


@program
def _count_query_rows_at_cut_off(problem: Declared, values: Values) -> Array:
    """Count under the filter too: later rows can rule out a long duration that a filtered result depends on."""
    chain = problem.chain(values)
    smoothed, filtered = run_smoother(chain.fold()).counts.states, run_filter(chain.unfinished().fold()).states
    return _sum_at_cut_off(problem, values, jnp.maximum(jnp.nan_to_num(smoothed), jnp.nan_to_num(filtered)))


@program
def _find_truncated_states(problem: Declared, values: Values) -> Array:
    assert isinstance(problem.dynamics, Stays)
    return problem.dynamics.find_truncated_states(values, problem.rows)


def tail_mass(binding: DeclaredBinding, values: Values) -> float:
    """The largest chance, in any state, that a stay outlasts the cut-off."""
    bound = binding.training
    return float(_tail_mass(bound.problem, bound.widen(values)))


def rows_at_cut_off(binding: DeclaredBinding, params: Params) -> float:
    """The expected number of training rows on which a stay has reached the cut-off."""
    problem = binding.training.problem
    return float(_stays_at_cut_off(problem, problem.recover(params)))


def cut_off_findings(binding: Binding, params: Params) -> list[Finding]:
    if not isinstance(binding, DeclaredBinding) or not isinstance(binding.dynamics, Stays):
        return []
    rows, longest = rows_at_cut_off(binding, params), binding.dynamics.longest
    # A free distribution always keeps some weight on its last entry, and one that was given has no cut-off.
    harmless = _HARMLESS_ROWS if "duration_probs" not in params else 0.5 if longest == binding.longest_stay else np.inf
    if rows <= harmless:
        return []
    message = f"The cut-off of {longest} steps on stays matters: about {rows:.2g} rows reach it. Raise max_duration=."
    return [Finding("fault" if rows > 1 else "doubt", message)]


def _get_cut_off(bound: Bound) -> int | None:
    """Return the cut-off, or None unless the model is semi-Markov with parametric durations."""
    dynamics = bound.problem.dynamics if isinstance(bound.problem, Declared) else None
    return dynamics.longest if isinstance(dynamics, Stays) and dynamics.is_parametric else None


def _set_cut_off(bound: Bound, cut_off: int) -> Bound:
    problem = bound.problem
    assert isinstance(problem, Declared) and isinstance(problem.dynamics, Stays)
    dynamics = replace(problem.dynamics, longest=cut_off)
    check_trellis_size(dynamics, bound.layout.size)
    return replace(bound, problem=replace(problem, dynamics=dynamics))


def _make_cut_off_error(cut_off: int) -> DataError:
    return DataError(
        f"Durations in these rows can exceed {cut_off:,} steps, the largest automatic cut-off. "
        "Declare the model with a larger bh.SemiMarkov(max_duration=...)."
    )


def compute_max_duration(binding: Binding, num_steps: int) -> float:
    """Return the longest duration possible in `num_steps` rows. A stationary start begins before the first row."""
    return np.inf if binding.model.initial == "stationary" else num_steps


def extend_cut_off(binding: Binding, bound: Bound, values: Values) -> Bound:
    """Return `bound` with a cut-off that no duration in its rows reaches with more than negligible probability.

    An explicit `max_duration` is kept, with a `FitWarning` where it matters.
    """
    cut_off = _get_cut_off(bound)
    if cut_off is None:
        return bound
    is_explicit = binding.model.transitions.max_duration is not None
    max_duration = compute_max_duration(binding, int(bound.table.lengths.max()))
    while cut_off < max_duration:
        num_rows = float(_count_query_rows_at_cut_off(bound.problem, bound.widen(values)))
        can_grow = not is_explicit and cut_off < LONGEST_STAY
        if num_rows <= (_NEGLIGIBLE_ROWS if can_grow else _HARMLESS_ROWS):
            break
        if is_explicit:
            message = f"The cut-off of {cut_off} steps on stays matters: about {num_rows:.2g} rows reach it."
            warnings.warn(f"{message} Raise max_duration=.", FitWarning, stacklevel=2)
            break
        if not can_grow:
            raise _make_cut_off_error(cut_off)
        # Every cut-off costs a compilation, so one that is far too short grows faster.
        cut_off = min(cut_off * (4 if num_rows > cut_off else 2), LONGEST_STAY)
        bound = _set_cut_off(bound, cut_off)
    return bound


def extend_cut_off_for_sampling(
    binding: Binding, bound: Bound, values: Values, max_duration: float, history: Bound | None = None
) -> Bound:
    """Return `bound` with a cut-off that sampled durations, of at most `max_duration` steps, do not reach.

    With `history`, the first duration is already under way, and may be as long as the cut-off of `history`.
    """
    cut_off = _get_cut_off(bound)
    if cut_off is None or binding.model.transitions.max_duration is not None:
        return bound
    if history is not None and (history_cut_off := _get_cut_off(history)) is not None:
        cut_off = min(2 * history_cut_off, LONGEST_STAY) if history_cut_off < max_duration else history_cut_off
        bound = _set_cut_off(bound, cut_off)
    while cut_off < max_duration and _tail_mass(bound.problem, bound.widen(values)) > _NEGLIGIBLE_SAMPLED_TAIL:
        if cut_off >= LONGEST_STAY:
            raise _make_cut_off_error(cut_off)
        cut_off *= 2
        bound = _set_cut_off(bound, cut_off)
    return bound


def extend_cut_off_for_step(binding: Binding, bound: Bound, values: Values, filtered_probs: np.ndarray) -> Bound:
    """Return `bound` with a cut-off that the next row after `filtered_probs`, over the chain's states, cannot pass."""
    if _get_cut_off(bound) is None or binding.model.transitions.max_duration is not None:
        return bound
    by_duration = filtered_probs.reshape(-1, bound.problem.num_states, filtered_probs.shape[-1] // len(binding.states))
    cut_off, last_probs = by_duration.shape[-1], by_duration[..., -1].max(0)
    bound = _set_cut_off(bound, cut_off)
    threshold = _NEGLIGIBLE_FILTERED_PROB if cut_off < LONGEST_STAY else _HARMLESS_ROWS
    is_reached = last_probs > threshold
    if is_reached.any():
        is_reached &= np.asarray(_find_truncated_states(bound.problem, bound.widen(values)))
    if not is_reached.any():
        return bound
    if cut_off >= LONGEST_STAY:
        raise _make_cut_off_error(cut_off)
    return _set_cut_off(bound, 2 * cut_off)


def pad_to_cut_off(bound: Bound, filtered_probs: np.ndarray) -> np.ndarray:
    """Return probabilities over the chain's states under a shorter cut-off, with zeros for the added durations."""
    cut_off = _get_cut_off(bound)
    return filtered_probs if cut_off is None else pad_durations(filtered_probs, bound.problem.num_states, cut_off)


def pad_durations(filtered_probs: np.ndarray, num_states: int, cut_off: int) -> np.ndarray:
    """Pad the last axis of `filtered_probs`, which runs over (state, duration), to `cut_off` durations a state."""
    leading_shape = filtered_probs.shape[:-1]
    by_duration = filtered_probs.reshape(-1, filtered_probs.shape[-1] // num_states)
    return np.pad(by_duration, ((0, 0), (0, cut_off - by_duration.shape[1]))).reshape(*leading_shape, -1)
